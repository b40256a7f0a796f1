//! Groups each run's lines by their wording, so that a line more or less does not shift the others.
//!
//! A word that varies between the baseline's runs, such as a temporary folder's name, would make its line new every
//! time. Such words are found first, and left out of the wording, so that they hide only themselves.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use crate::labels::Label;
use crate::line::{Field, Line, Number, Printout};

/// Stands for a word that varies.
const ANY_WORD: &str = "\u{2}";
/// Each is tried on every line of its length.
const MOST_SHAPES_OF_A_LENGTH: usize = 16;

/// The positions of the fields that vary in a line.
type Gaps = BTreeSet<usize>;

/// The lines that have words that vary.
#[derive(Default)]
pub struct Templates {
    /// By the number of fields and the gaps: the wordings.
    by_length: HashMap<usize, BTreeMap<Gaps, HashSet<String>>>,
    /// The wordings that all of the baseline's runs have, to which no template applies.
    steady: HashSet<String>,
}

/// One run's lines.
pub struct Grouped<'a> {
    pub by_wording: IndexMap<Cow<'a, str>, Vec<Row<'a>>>,
    /// Each line's place in `by_wording`.
    order: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: &'a Line,
    gaps: Option<&'a Gaps>,
}

impl Templates {
    pub fn learn(baseline: &[Printout]) -> Self {
        let wordings =
            baseline.iter().map(|run| run.lines.iter().map(|line| &*line.wording).collect::<HashSet<_>>());
        let steady = wordings.reduce(|all, own| &all & &own).unwrap_or_default();
        let strays = |run: &'_ Printout| -> HashMap<usize, Vec<usize>> {
            let own = run.lines.iter().enumerate().filter(|(_, line)| !steady.contains(&*line.wording));
            own.map(|(index, line)| (line.fields.len(), index)).into_group_map()
        };
        let Some((first, others)) = baseline.split_first() else { return Self::default() };
        let first_strays = strays(first);

        // Stray lines of one length are paired in their order.
        let mut gaps_by_line: BTreeMap<usize, Gaps> = BTreeMap::new();
        for other in others {
            for (length, theirs) in strays(other) {
                for (&ours, theirs) in first_strays.get(&length).into_iter().flatten().zip(theirs) {
                    if let Some(gaps) = gaps_between(&first.lines[ours], &other.lines[theirs]) {
                        gaps_by_line.entry(ours).or_default().extend(gaps);
                    }
                }
            }
        }
        let mut templates =
            Self { steady: steady.into_iter().map(String::from).collect(), ..Self::default() };
        for (index, gaps) in gaps_by_line {
            let line = &first.lines[index];
            let shapes = templates.by_length.entry(line.fields.len()).or_default();
            if shapes.len() < MOST_SHAPES_OF_A_LENGTH || shapes.contains_key(&gaps) {
                let wording = wording_with(line, &gaps);
                shapes.entry(gaps).or_default().insert(wording);
            }
        }
        templates
    }

    /// It takes those of the run's optional lines that have one of the wordings in `shared`.
    pub fn group<'a>(&'a self, run: &'a Printout, shared: &HashSet<&str>) -> Grouped<'a> {
        let mut grouped = Grouped { by_wording: IndexMap::new(), order: Vec::new() };
        for line in run.lines.iter().chain(run.optional.iter().filter(|line| shared.contains(&*line.wording)))
        {
            let (wording, gaps) = match self.find(line) {
                Some((wording, gaps)) => (Cow::Owned(wording), Some(gaps)),
                None => (Cow::Borrowed(&*line.wording), None),
            };
            let entry = grouped.by_wording.entry(wording);
            grouped.order.push(entry.index());
            entry.or_default().push(Row { line, gaps });
        }
        grouped
    }

    fn find(&self, line: &Line) -> Option<(String, &Gaps)> {
        let shapes =
            self.by_length.get(&line.fields.len()).filter(|_| !self.steady.contains(&line.wording))?;
        // The shape with most gaps comes first, so that lines of one kind all get the same.
        let mut by_size = shapes.iter().sorted_by_key(|(gaps, _)| std::cmp::Reverse(gaps.len()));
        by_size.find_map(|(gaps, wordings)| {
            Some(wording_with(line, gaps)).filter(|own| wordings.contains(own)).zip(Some(gaps))
        })
    }
}

/// `None` unless the two lines are alike but for a few words.
fn gaps_between(one: &Line, other: &Line) -> Option<Gaps> {
    let pairs =
        one.fields.iter().zip(&other.fields).map(|(ours, theirs)| (one.word(ours), other.word(theirs)));
    let gaps: Gaps = pairs.positions(|(ours, theirs)| ours != theirs).collect();
    (!gaps.is_empty() && gaps.len() <= one.fields.len().div_ceil(2)).then_some(gaps)
}

fn wording_with(line: &Line, gaps: &Gaps) -> String {
    let word = |(position, field)| if gaps.contains(&position) { ANY_WORD } else { line.word(field) };
    line.fields.iter().enumerate().map(word).join(" ")
}

impl<'a> Row<'a> {
    pub fn of(line: &'a Line) -> Self {
        Self { line, gaps: None }
    }

    pub fn has_varying_words(&self) -> bool {
        self.gaps.is_some()
    }

    /// Each field, or `None` for one that varies.
    pub fn fields(&self) -> impl Iterator<Item = Option<&'a Field>> + use<'a> {
        let gaps = self.gaps;
        let is_steady = move |position: usize| gaps.is_none_or(|gaps| !gaps.contains(&position));
        self.line.fields.iter().enumerate().map(move |(position, field)| is_steady(position).then_some(field))
    }

    /// Each with its position among the fields.
    pub fn numbers(&self) -> impl Iterator<Item = (usize, Number)> + use<'a> {
        self.fields().enumerate().filter_map(|(position, field)| Some((position, field?.number?)))
    }

    /// Tells it from the other lines of its wording, whatever times it holds.
    pub fn identity(&self) -> Vec<&'a str> {
        let line = self.line;
        let results = self.numbers().filter(|(_, number)| number.label == Label::Other);
        results.map(|(position, _)| line.spelling(&line.fields[position])).collect()
    }
}

impl<'a> Grouped<'a> {
    pub fn rows(&self, wording: &str) -> &[Row<'a>] {
        self.by_wording.get(wording).map_or(&[], Vec::as_slice)
    }

    /// The wording of each line, in the order in which they were printed.
    pub fn sequence(&self) -> impl Iterator<Item = &str> {
        self.order.iter().filter_map(|index| self.by_wording.get_index(*index)).map(|(wording, _)| &**wording)
    }
}
