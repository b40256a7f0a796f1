//! Compares what a program prints in different cells. docs/programs.md says what counts as a result.

pub mod figures;
mod lines;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use indexmap::IndexMap;
use itertools::Itertools;
use model::bundle::BuiltProgram;
use model::cell::CellId;
use model::design::Design;
use model::program::Check;
use model::result::Agreement;

use crate::measure::library::close;
use lines::{Line, Reader, Role, Value};

/// With no `check` set, a number may move by this share, or by one in its last digit.
const USUAL_TOLERANCE: f64 = 1e-3;
/// And by so many times what it moves between the baseline's own runs.
const WOBBLES: f64 = 10.0;
/// Errors below this size agree while they are within this factor.
const SMALL_ERROR: f64 = 1e-2;
const ERROR_FACTOR: f64 = 100.0;
const LONGEST_QUOTE: usize = 80;
/// Of lines that only later runs print.
const MOST_STRAYS: usize = 1000;

/// One run's lines by their wording, so that a line more or less does not shift the others.
#[derive(Default)]
struct Printout {
    lines: IndexMap<String, Vec<Rc<Line>>>,
    /// Each line's place in `lines`.
    order: Vec<usize>,
}

/// A cell's first printout, and how its other runs differed from that.
struct Transcript {
    first: Printout,
    /// Wordings that some runs print more often than others, each with an example.
    irregular: IndexMap<String, Rc<Line>>,
    /// By wording, line and position: the line in which that value was furthest from the first run's.
    furthest: HashMap<[usize; 3], Rc<Line>>,
    /// Whether lines came in different orders, as those of threads and ranks do.
    shuffled: bool,
}

pub struct Transcripts<'a> {
    reader: Reader<'a>,
    check: Option<Check>,
    cells: BTreeMap<CellId, Transcript>,
}

impl<'a> Transcripts<'a> {
    pub fn new(program: &'a BuiltProgram, design: &Design) -> Self {
        Self { reader: Reader::new(program, design), check: program.check, cells: BTreeMap::new() }
    }

    /// One run's standard output and standard error.
    pub fn add(&mut self, cell: &CellId, streams: [&str; 2]) {
        let mut printout = Printout::default();
        for (wording, line) in streams.into_iter().flat_map(|stream| self.reader.read(stream)) {
            let entry = printout.lines.entry(wording);
            printout.order.push(entry.index());
            entry.or_default().push(Rc::new(line));
        }
        match self.cells.get_mut(cell) {
            Some(transcript) => transcript.add(printout),
            None => {
                let (irregular, furthest) = Default::default();
                self.cells.insert(
                    cell.clone(),
                    Transcript { first: printout, irregular, furthest, shuffled: false },
                );
            }
        }
    }

    /// On all runs so far: a later one can show that a line varies by itself.
    pub fn compare(&self, cell: &CellId, baseline: &CellId) -> Option<Agreement> {
        let (cell, baseline) = (self.cells.get(cell)?, self.cells.get(baseline)?);
        let mut pair =
            Pairing { cell, baseline, check: self.check, found: Vec::new(), unsteady: None, compared: 0 };
        pair.compare_wordings();
        let others =
            |found: usize| if found > 1 { format!(" ({found} lines differ)") } else { String::new() };
        Some(match (pair.found.first(), pair.unsteady) {
            (Some(how), _) => Agreement::Differs(format!("{how}{}", others(pair.found.len()))),
            (None, Some(line)) if pair.compared == 0 && self.check.is_some() => {
                Agreement::Unchecked(format!(
                    "the baseline prints no result that is steady, so `check` has nothing to compare; \
                 {} varies between its runs",
                    quote(line)
                ))
            }
            _ => Agreement::Agrees,
        })
    }
}

impl Transcript {
    fn add(&mut self, mut run: Printout) {
        let count = |printout: &Printout, wording: &str| printout.lines.get(wording).map_or(0, Vec::len);
        for (wording, lines) in self.first.lines.iter().chain(run.lines.iter().take(MOST_STRAYS)) {
            if count(&self.first, wording) != count(&run, wording) {
                self.irregular.entry(wording.clone()).or_insert_with(|| lines[0].clone());
            }
        }
        let is_regular = |wording: &String| !self.irregular.contains_key(wording);
        self.shuffled |= !self.first.wordings(is_regular).eq(run.wordings(is_regular));

        for (index, (wording, first)) in self.first.lines.iter().enumerate().filter(|it| is_regular(it.1.0)) {
            let Some(again) = run.lines.get_mut(wording) else { continue };
            self.shuffled |= put_in_order_of(first, again);
            for (number, (first, again)) in first.iter().zip(again.iter()).enumerate() {
                for (position, (old, new)) in first.values.iter().zip(&again.values).enumerate() {
                    let distance = |it: &Value| (it.number - old.number).abs();
                    let place = [index, number, position];
                    let is_further = |known: &Rc<Line>| {
                        distance(new).total_cmp(&distance(&known.values[position])).is_gt()
                    };
                    if old.spelling != new.spelling && self.furthest.get(&place).is_none_or(is_further) {
                        self.furthest.insert(place, again.clone());
                    }
                }
            }
        }
    }
}

impl Printout {
    fn wordings(&self, wanted: impl Fn(&String) -> bool) -> impl Iterator<Item = &String> {
        self.order
            .iter()
            .filter_map(|index| Some(self.lines.get_index(*index)?.0))
            .filter(move |it| wanted(it))
    }
}

/// Where `lines` are those of `model` in another order, gives them its order, and says so.
fn put_in_order_of(model: &[Rc<Line>], lines: &mut [Rc<Line>]) -> bool {
    let key = |line: &Rc<Line>| {
        line.values.iter().filter(|it| it.role != Role::Circumstance).map(|it| it.spelling).collect_vec()
    };
    if model.iter().map(key).eq(lines.iter().map(key)) {
        return false;
    }
    let mut by_key = lines.iter().cloned().into_group_map_by(key);
    let ordered: Option<Vec<_>> = model.iter().map(|line| by_key.get_mut(&key(line))?.pop()).collect();
    ordered.inspect(|ordered| lines.clone_from_slice(ordered)).is_some()
}

struct Pairing<'a> {
    cell: &'a Transcript,
    baseline: &'a Transcript,
    check: Option<Check>,
    found: Vec<String>,
    /// A line that could not be compared, since the baseline's own runs disagree on it.
    unsteady: Option<&'a Line>,
    /// Values, and lines that are only words.
    compared: usize,
}

impl<'a> Pairing<'a> {
    fn compare_wordings(&mut self) {
        let Self { cell, baseline, .. } = *self;
        self.unsteady = baseline.irregular.values().next().map(Rc::as_ref);
        let is_regular =
            |it: &String| !baseline.irregular.contains_key(it) && !cell.irregular.contains_key(it);
        let surplus = |ours: &'a Transcript, theirs: &'a Transcript| {
            let regular = ours.first.lines.iter().filter(|(wording, _)| is_regular(wording));
            regular.flat_map(|(it, lines)| lines.iter().skip(theirs.first.lines.get(it).map_or(0, Vec::len)))
        };
        for lines in surplus(cell, baseline).zip_longest(surplus(baseline, cell)) {
            let (new, old) = lines.left_and_right();
            let [new, old] = [new, old].map(|line| line.map_or("no such line".into(), |line| quote(line)));
            self.found.push(format!("it prints {new}, against {old}"));
        }
        for (wording, line) in cell.irregular.iter().filter(|it| !baseline.irregular.contains_key(it.0)) {
            // A baseline with stray lines of its own may have this one in other words.
            if baseline.irregular.is_empty() || baseline.first.lines.contains_key(wording) {
                self.found.push(format!("it prints {} more often in some runs than in others", quote(line)));
            }
        }
        for wording in baseline.first.lines.keys().filter(|it| is_regular(it)) {
            self.compare_lines(wording);
        }
        let orders = || cell.first.wordings(is_regular).zip(baseline.first.wordings(is_regular));
        if self.found.is_empty()
            && !(cell.shuffled || baseline.shuffled)
            && let Some((new, old)) = orders().find(|(new, old)| new != old)
        {
            let [new, old] = [new, old].map(|wording| quote(&cell.first.lines[wording][0]));
            self.found.push(format!("it prints {new} before {old}, and not after it"));
        }
    }

    fn compare_lines(&mut self, wording: &str) {
        let Self { cell, baseline, .. } = *self;
        let Some(((old_index, _, olds), (new_index, _, news))) =
            baseline.first.lines.get_full(wording).zip(cell.first.lines.get_full(wording))
        else {
            return;
        };
        let is_shuffled = (cell.shuffled || baseline.shuffled)
            && olds.len() == news.len()
            && put_in_order_of(olds, &mut news.clone());
        for (number, (old, mut new)) in olds.iter().zip(news).enumerate() {
            let old_furthest = |at: usize| Some(baseline.furthest.get(&[old_index, number, at])?.values[at]);
            let is_steady =
                |at: usize| old_furthest(at).is_none_or(|it| self.agree(&it, &old.values[at], 0.0));
            // Beside a number that varies and has no name, others without one are likely times too.
            let is_of_times =
                (0..old.values.len()).any(|at| old.values[at].role == Role::Bare && !is_steady(at));
            if is_shuffled {
                new = old;
            }
            let (mut compared, mut unsteady, mut how) =
                (usize::from(!wording.contains(['#', '~'])), false, None);
            for (at, expected) in old.values.iter().enumerate() {
                let other = cell.furthest.get(&[new_index, number, at]);
                let is_doubtful = expected.role == Role::Circumstance
                    || is_of_times && expected.role == Role::Bare && expected.last_place > 0.0;
                if is_doubtful && (self.check.is_none() || other.is_some()) {
                    continue;
                }
                let wobble = old_furthest(at).map_or(0.0, |it| (it.number - expected.number).abs());
                let differs = |line: &&Rc<Line>| match is_steady(at) {
                    true => !self.agree(&line.values[at], expected, WOBBLES * wobble),
                    false => wobble.is_finite() && !line.values[at].number.is_finite(),
                };
                (compared, unsteady) = (compared + usize::from(is_steady(at)), unsteady || !is_steady(at));
                how = how.or(match (differs(&new), other.filter(differs)) {
                    (true, _) => Some(format!("it prints {}, against {}", quote(new), quote(old))),
                    (_, Some(other)) => Some(format!(
                        "it prints {} in some runs, against {} in all of the baseline's",
                        quote(other),
                        quote(old)
                    )),
                    _ => None,
                });
            }
            self.compared += compared;
            self.unsteady = self.unsteady.or(unsteady.then_some(old));
            self.found.extend(how);
        }
    }

    fn agree(&self, new: &Value, old: &Value, wobble: f64) -> bool {
        if new.spelling == old.spelling || new.is_release && old.is_release {
            return true;
        }
        let (a, b) = (new.number, old.number);
        let (least, most) = (a.abs().min(b.abs()), a.abs().max(b.abs()));
        // An error of exactly zero has no magnitude, and stands for that of a float's rounding.
        let least = if least > 0.0 { least } else { f32::EPSILON.into() };
        let is_rounding = old.role == Role::Error && most < SMALL_ERROR && most <= ERROR_FACTOR * least;
        match self.check {
            _ if a.is_nan() || b.is_nan() => false,
            Some(Check::Exact) => false,
            _ if is_rounding => true,
            Some(Check::Within(tolerance)) => close(a, b, tolerance, 0.0),
            _ if new.last_place == 0.0 && old.last_place == 0.0 && a.fract() == 0.0 && b.fract() == 0.0 => {
                false
            }
            _ => {
                let finest =
                    [new, old].map(|it| it.last_place).into_iter().filter(|it| *it > 0.0).reduce(f64::min);
                // A last digit that is most of the number is no rounding: 0.0 against 0.1.
                let last_digit =
                    finest.filter(|digit| 5.0 * digit <= most).map_or(0.0, |digit| 1.001 * digit);
                close(a, b, USUAL_TOLERANCE, last_digit + wobble)
            }
        }
    }
}

fn quote(line: &Line) -> String {
    format!("`{}`", console::truncate_str(&line.text.split_whitespace().join(" "), LONGEST_QUOTE, "…"))
}
