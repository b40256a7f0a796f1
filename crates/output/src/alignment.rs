//! Groups each run's lines by their wording, so that a line more or less does not shift the others.
//!
//! A word that varies between the baseline's runs, such as a temporary folder's name, would make
//! its line new every time. Such words are found first, and left out of the wording, so that they
//! hide only themselves.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use crate::line::{Field, Label, Line, Number, Printout};

/// Stands for a word that varies.
const ANY_WORD: &str = "\u{2}";
/// The most sets of gaps that are kept for lines with one number of fields. Each is tried on every
/// such line.
const MOST_SHAPES_OF_A_LENGTH: usize = 16;

/// The positions of the fields that vary in a line.
type Gaps = BTreeSet<usize>;

/// The kinds of line in which some words vary between the baseline's runs.
#[derive(Default)]
pub(crate) struct Templates {
    /// The wordings of such lines, with a mark in each gap, by their number of fields and their
    /// gaps.
    by_length: HashMap<usize, BTreeMap<Gaps, HashSet<String>>>,
    /// The wordings that all of the baseline's runs have, to which no template applies.
    steady: HashSet<String>,
}

/// One run's lines, grouped by their wording.
pub(crate) struct Grouped<'a> {
    pub by_wording: IndexMap<Cow<'a, str>, Vec<Row<'a>>>,
    /// The index in `by_wording` of each line's wording, in the order in which they were printed.
    order: Vec<usize>,
}

/// A line, with the positions of any words in it that vary.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub line: &'a Line,
    gaps: Option<&'a Gaps>,
}

/// The template that a line fits.
struct Template<'a> {
    /// The line's wording, with a mark in each gap.
    wording: String,
    gaps: &'a Gaps,
}

impl Templates {
    /// Finds the words that vary by themselves between the baseline's runs of a program, such as a
    /// temporary folder's name, and makes a template with gaps of each line of the first run that
    /// has some. The rest of such a line can then still be compared between cells.
    pub fn learn(baseline: &[Printout]) -> Self {
        let Some((first, others)) = baseline.split_first() else {
            return Self::default();
        };
        let mut steady = wordings_of(first);
        for other in others {
            steady = &steady & &wordings_of(other);
        }

        let mut by_length: HashMap<usize, BTreeMap<Gaps, HashSet<String>>> = HashMap::new();
        for (index, gaps) in find_gaps(first, others, &steady) {
            let line = &first.lines[index];
            let shapes = by_length.entry(line.fields.len()).or_default();
            // Each set of gaps is later tried on every line of this length, so few are kept.
            if shapes.len() < MOST_SHAPES_OF_A_LENGTH || shapes.contains_key(&gaps) {
                let wording = wording_with_gaps(line, &gaps);
                shapes.entry(gaps).or_default().insert(wording);
            }
        }
        Self {
            by_length,
            steady: steady.into_iter().map(String::from).collect(),
        }
    }

    /// Groups the lines that a run printed by their wording, which is their text without numbers
    /// and words that vary. Lines are compared within these groups, so that one more or less does
    /// not shift the others. Of the optional lines, which are logged warnings and overwritten text,
    /// it takes those whose wording is in `steady_optional`.
    pub fn group<'a>(&'a self, run: &'a Printout, steady_optional: &HashSet<&str>) -> Grouped<'a> {
        let mut grouped = Grouped {
            by_wording: IndexMap::new(),
            order: Vec::new(),
        };
        let optional = run
            .optional
            .iter()
            .filter(|line| steady_optional.contains(&*line.wording));
        for line in run.lines.iter().chain(optional) {
            let mut row = Row::of(line);
            let mut wording = Cow::Borrowed(&*line.wording);
            if let Some(template) = self.template_for(line) {
                row.gaps = Some(template.gaps);
                wording = Cow::Owned(template.wording);
            }
            let entry = grouped.by_wording.entry(wording);
            grouped.order.push(entry.index());
            entry.or_default().push(row);
        }
        grouped
    }

    /// The template that a printed line fits, which has a gap for each word that varies between
    /// runs, so that the rest can be compared. A line whose words are the same in all of the
    /// baseline's runs needs none. If it fits several, the one with most gaps is taken, so that
    /// lines of one kind all get the same.
    fn template_for(&self, line: &Line) -> Option<Template<'_>> {
        let shapes = self.by_length.get(&line.fields.len())?;
        if self.steady.contains(&line.wording) {
            return None;
        }
        for (gaps, wordings) in shapes.iter().sorted_by_key(|(gaps, _)| Reverse(gaps.len())) {
            let wording = wording_with_gaps(line, gaps);
            if wordings.contains(&wording) {
                return Some(Template { wording, gaps });
            }
        }
        None
    }
}

fn wordings_of(run: &Printout) -> HashSet<&str> {
    run.lines.iter().map(|line| &*line.wording).collect()
}

/// Finds the words that vary by themselves between runs of one program, such as a temporary
/// folder's name, so that they are not taken for a changed result. Returns their positions by the
/// index of each line of the `first` run. A line is a stray unless its wording, its text without
/// the numbers, is among the `steady` ones that all runs print. The first run's strays are paired,
/// in their order, with those of each other run that have as many fields.
fn find_gaps(
    first: &Printout,
    others: &[Printout],
    steady: &HashSet<&str>,
) -> BTreeMap<usize, Gaps> {
    let first_strays = strays_by_length(first, steady);
    let mut gaps_by_line: BTreeMap<usize, Gaps> = BTreeMap::new();
    for other in others {
        for (length, other_indices) in strays_by_length(other, steady) {
            let Some(first_indices) = first_strays.get(&length) else {
                continue;
            };
            for (&index, other_index) in first_indices.iter().zip(other_indices) {
                if let Some(gaps) = gaps_between(&first.lines[index], &other.lines[other_index]) {
                    gaps_by_line.entry(index).or_default().extend(gaps);
                }
            }
        }
    }
    gaps_by_line
}

/// The indices of a run's lines whose wording, their text without the numbers, is not among the
/// `steady` ones that all runs print. They are grouped by their number of fields, so that each can
/// be paired with a like line of another run to find the word that varies.
fn strays_by_length(run: &Printout, steady: &HashSet<&str>) -> HashMap<usize, Vec<usize>> {
    let mut strays: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, line) in run.lines.iter().enumerate() {
        if !steady.contains(&*line.wording) {
            strays.entry(line.fields.len()).or_default().push(index);
        }
    }
    strays
}

/// The positions at which two lines have different words. Returns `None` if there are none, or if
/// more than half of the fields differ, since the lines are then of different kinds. The lines come
/// from two runs of the baseline, so these words vary by themselves and are not compared.
fn gaps_between(one: &Line, other: &Line) -> Option<Gaps> {
    let gaps: Gaps = one
        .fields
        .iter()
        .zip(&other.fields)
        .positions(|(field, other_field)| one.word(field) != other.word(other_field))
        .collect();
    let are_alike = !gaps.is_empty() && gaps.len() <= one.fields.len().div_ceil(2);
    are_alike.then_some(gaps)
}

/// A line's words, with one mark for each number and another at each of the positions in `gaps`,
/// where a word varies between runs. Lines that differ only in those places get the same text, by
/// which they are matched for comparison.
fn wording_with_gaps(line: &Line, gaps: &Gaps) -> String {
    let mut words = line.fields.iter().enumerate().map(|(position, field)| {
        if gaps.contains(&position) {
            ANY_WORD
        } else {
            line.word(field)
        }
    });
    words.join(" ")
}

impl<'a> Row<'a> {
    /// The row of a line in which no word varies.
    pub fn of(line: &'a Line) -> Self {
        Self { line, gaps: None }
    }

    pub fn has_varying_words(&self) -> bool {
        self.gaps.is_some()
    }

    /// The text of the field at this position, as it was printed.
    pub fn spelling_at(&self, position: usize) -> &'a str {
        self.line.spelling(&self.line.fields[position])
    }

    /// Each word or number of a printed line, with `None` in place of a word that varies between
    /// the baseline's own runs, and so is not to be compared between cells.
    pub fn fields(&self) -> impl Iterator<Item = Option<&'a Field>> + use<'a> {
        let gaps = self.gaps;
        let fields = self.line.fields.iter().enumerate();
        fields.map(move |(position, field)| match gaps {
            Some(gaps) if gaps.contains(&position) => None,
            _ => Some(field),
        })
    }

    /// The position and the value of each of the line's numbers, apart from those in its gaps.
    pub fn numbers(&self) -> impl Iterator<Item = (usize, Number)> + use<'a> {
        self.fields()
            .enumerate()
            .filter_map(|(position, field)| Some((position, field?.number?)))
    }

    /// The text of each of the line's numbers that is not labelled as a time or a size. These tell
    /// the line from the others of its wording, whatever times it holds.
    pub fn identity(&self) -> Vec<&'a str> {
        self.numbers()
            .filter(|(_, number)| number.label == Label::Other)
            .map(|(position, _)| self.spelling_at(position))
            .collect()
    }
}

impl<'a> Grouped<'a> {
    /// The lines that have this wording, in the order in which they were printed.
    pub fn rows(&self, wording: &str) -> &[Row<'a>] {
        self.by_wording.get(wording).map_or(&[], Vec::as_slice)
    }

    /// The wording, which is the text without its numbers, of each line that has one of these
    /// `wordings`, in the order in which the lines were printed. It shows whether two runs print
    /// their lines in the same order.
    pub fn order_of(&self, wordings: &HashSet<&str>) -> impl Iterator<Item = &str> {
        self.order
            .iter()
            .filter_map(|index| self.by_wording.get_index(*index))
            .map(|(wording, _)| &**wording)
            .filter(|wording| wordings.contains(wording))
    }
}
