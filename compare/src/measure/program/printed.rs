//! What programs print: figures to time them by, and lines to compare between cells.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use itertools::{EitherOrBoth, Itertools};
use regex::Regex;

use crate::bundle::BuiltProgram;
use crate::design::{Design, cell_of};
use crate::matrix::Check;
use crate::measure::outputs::close;
use crate::result::{Benchmark, Mismatch};

/// With no check set, a line must repeat this often before it counts as stable.
const RUNS_FOR_STABLE: usize = 4;
const LONGEST_QUOTE: usize = 80;

/// The first group of every match. Commas are taken to group thousands.
pub fn numbers<'a>(pattern: &'a Regex, printed: &'a str) -> impl Iterator<Item = f64> {
    let matches = printed.lines().flat_map(|line| pattern.captures_iter(line));
    matches.filter_map(|found| found.get(1)?.as_str().trim().replace(',', "").parse().ok())
}

/// A cell's first output, and which of its lines other runs of that cell printed differently.
struct Transcript {
    lines: Vec<String>,
    varying: BTreeSet<usize>,
    runs: usize,
}

#[derive(Default)]
pub struct Transcripts(BTreeMap<String, Transcript>);

impl Transcripts {
    pub fn add(&mut self, seat: &str, printed: &str, program: &BuiltProgram) {
        let patterns = || program.ignore.iter().chain(program.figures.iter().map(|figure| &figure.pattern));
        let kept = printed.lines().filter(|line| !patterns().any(|pattern| pattern.0.is_match(line)));
        self.add_lines(cell_of(seat), kept.map(String::from).collect(), program.check);
    }

    fn add_lines(&mut self, cell: &str, lines: Vec<String>, check: Option<Check>) {
        match self.0.get_mut(cell) {
            Some(first) => {
                first.runs += 1;
                first.varying.extend(differing(&first.lines, &lines, check));
            }
            None => drop(self.0.insert(cell.into(), Transcript { lines, varying: BTreeSet::new(), runs: 1 })),
        }
    }

    /// Starts afresh each round, since a later run can show that a line varies by itself.
    pub fn compare(&self, design: &Design, check: Option<Check>, record: &mut Benchmark) {
        let mut found = Vec::new();
        for pair in design.pairs() {
            let (Some(cell), Some(baseline)) = (self.0.get(pair.cell), self.0.get(pair.baseline)) else {
                continue;
            };
            let stable = |line: &usize| !cell.varying.contains(line) && !baseline.varying.contains(line);
            let lines = differing(&cell.lines, &baseline.lines, check).filter(stable).collect_vec();
            if let (Some(first), true) =
                (lines.first(), check.is_some() || cell.runs.min(baseline.runs) >= RUNS_FOR_STABLE)
            {
                let others =
                    if lines.len() > 1 { format!(" ({} lines differ)", lines.len()) } else { String::new() };
                let reason =
                    format!("it prints {}, against {}{others}", quote(cell, *first), quote(baseline, *first));
                found.push(Mismatch { cell: pair.cell.into(), baseline: pair.baseline.into(), reason });
            }
        }
        if check.is_none() {
            record.remarks = found;
            return;
        }
        record.mismatches = found;
        let varying =
            self.0.values().find_map(|transcript| Some(quote(transcript, *transcript.varying.first()?)));
        let unchecked = "lines that differ between runs of one cell are not checked";
        if let Some(line) = varying.filter(|_| !record.notes.iter().any(|note| note.starts_with(unchecked))) {
            record.note(format!("{unchecked}, such as {line}; list them in `ignore`"));
        }
    }
}

fn quote(transcript: &Transcript, line: usize) -> String {
    let text = transcript.lines.get(line).map(|text| text.split_whitespace().join(" "));
    text.map_or("nothing more".into(), |text| {
        format!("`{}`", console::truncate_str(&text, LONGEST_QUOTE, "…"))
    })
}

fn differing(a: &[String], b: &[String], check: Option<Check>) -> impl Iterator<Item = usize> {
    a.iter().zip_longest(b).positions(move |lines| match (lines, check) {
        (EitherOrBoth::Both(a, b), Some(Check::Within(tolerance))) => a != b && !agree(a, b, tolerance),
        (EitherOrBoth::Both(a, b), _) => a != b,
        _ => true,
    })
}

/// The same words, whatever the spacing, around numbers that are close.
fn agree(a: &str, b: &str, tolerance: f64) -> bool {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?").expect("the pattern is valid"));
    let words = |line| NUMBER.split(line).map(|text: &str| text.split_whitespace().join(" ")).collect_vec();
    let values = |line| NUMBER.find_iter(line).map(|number| number.as_str().parse().unwrap_or(f64::NAN));
    words(a) == words(b) && values(a).zip(values(b)).all(|(a, b)| close(a, b, tolerance, 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compared(check: Option<Check>, runs: usize, output: impl Fn(&str, usize) -> String) -> Benchmark {
        let (mut transcripts, mut record) = (Transcripts::default(), Benchmark::default());
        for (run, cell) in (0..runs).cartesian_product(["old", "new"]) {
            transcripts.add_lines(cell, output(cell, run).lines().map(String::from).collect(), check);
            transcripts.compare(&Design::of_names(["old", "new"]), check, &mut record);
        }
        record
    }

    fn sums(new: &'static str) -> impl Fn(&str, usize) -> String {
        move |cell, run| {
            format!("took {}{run} ms\nsum = {}", cell.len(), if cell == "new" { new } else { "100.0" })
        }
    }

    #[test]
    fn numbers_may_differ_within_the_tolerance_and_words_may_not() {
        let mismatches = |check, new| compared(Some(check), 2, sums(new)).mismatches.len();
        assert_eq!(
            [" 1.000001e2", "100.1", "nan"].map(|new| mismatches(Check::Within(1e-5), new)),
            [0, 1, 1]
        );
        assert_eq!(["100.0", "100.00", "100.0\nextra"].map(|new| mismatches(Check::Exact, new)), [0, 1, 1]);
    }

    #[test]
    fn with_no_check_a_stable_difference_is_only_pointed_out() {
        let record = compared(None, RUNS_FOR_STABLE, sums("1.0"));
        assert!(record.mismatches.is_empty());
        assert_eq!(record.remarks[0].reason, "it prints `sum = 1.0`, against `sum = 100.0`");
        assert!(compared(None, 2, sums("1.0")).remarks.is_empty());
    }

    #[test]
    fn a_line_that_varies_by_itself_is_reported_as_that() {
        let record = compared(Some(Check::Exact), 2, |cell, run| format!("{cell} {run}"));
        assert!(
            record.mismatches.is_empty() && record.notes[0].contains("list them in `ignore`"),
            "{record:?}"
        );
    }

    #[test]
    fn figures_are_read_from_every_matching_line() {
        let pattern = Regex::new(r"^rate: +(\S+)").unwrap();
        assert_eq!(
            numbers(&pattern, "rate: 1,250.5\r\nno\nrate:  2e3\nrate: n/a").collect_vec(),
            [1250.5, 2000.0]
        );
    }
}
