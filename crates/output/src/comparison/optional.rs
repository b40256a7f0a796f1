//! Compares the lines that may come and go: warnings, and text that was overwritten.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::tally::{Difference, MOST_LISTED, Tally};
use crate::alignment::Row;
use crate::line::{Line, Printout};
use crate::messages::quote;
use crate::warnings;

/// Picks out the logged warnings and overwritten lines that every run of both cells prints equally
/// often, by their text without its numbers. Such lines may come and go, but these may hold
/// results, so they are compared like any other.
pub(super) fn steady_wordings<'a>(
    baseline: &'a [Printout],
    cell: &'a [Printout],
) -> HashSet<&'a str> {
    let mut counts_by_run = Vec::new();
    for run in baseline.iter().chain(cell) {
        counts_by_run.push(run.optional.iter().map(|line| &*line.wording).counts());
    }
    let mut steady = HashSet::new();
    for &wording in counts_by_run[0].keys() {
        if counts_by_run
            .iter()
            .map(|counts| counts.get(wording))
            .all_equal()
        {
            steady.insert(wording);
        }
    }
    steady
}

/// Lists the warnings that are new in the cell, those that are gone, and those with other numbers.
/// Libraries change their warnings from release to release, so the report shows these, but they do
/// not make the output wrong.
pub(super) fn changed_warnings(baseline: &[Printout], cell: &[Printout]) -> Tally {
    let mut changes = Tally::new();
    for line in warnings_not_in(baseline, &cell[0]) {
        changes.add(|| format!("a new warning: {}", quote_warning(line)));
    }
    for line in warnings_not_in(cell, &baseline[0]) {
        changes.add(|| format!("a warning that is gone: {}", quote_warning(line)));
    }
    for line in warnings_with_other_numbers(baseline, &cell[0]) {
        changes.add(|| format!("a warning with other numbers: {}", quote(line, 0)));
    }
    changes
}

/// The warnings that `run` printed and none of the `other_runs` did, whatever their numbers, each
/// once. The report lists them as new or as gone.
fn warnings_not_in<'a>(other_runs: &[Printout], run: &'a Printout) -> Vec<&'a Line> {
    let known: HashSet<&str> = other_runs
        .iter()
        .flat_map(|other| &other.warnings)
        .map(|line| &*line.wording)
        .collect();
    run.warnings
        .iter()
        .filter(|line| !known.contains(&*line.wording))
        // The indented lines of a warning only show its source.
        .filter(|line| !line.text.starts_with("  "))
        .unique_by(|line| &line.wording)
        .collect()
}

/// The warnings of `run` that the baseline prints too, but never with the same numbers, for the
/// report to list. Times and sizes are not compared.
fn warnings_with_other_numbers<'a>(baseline: &[Printout], run: &'a Printout) -> Vec<&'a Line> {
    let mut usual_numbers: HashMap<&str, HashSet<String>> = HashMap::new();
    for line in baseline.iter().flat_map(|run| &run.warnings) {
        let usual = usual_numbers.entry(&line.wording).or_default();
        usual.insert(Row::of(line).identity().join(" "));
    }
    let mut changed = Vec::new();
    for line in &run.warnings {
        if let Some(usual) = usual_numbers.get(&*line.wording)
            && !usual.contains(&Row::of(line).identity().join(" "))
        {
            changed.push(line);
        }
    }
    changed
}

/// Quotes a warning. Of a long one it shows the part around the category, such as `FutureWarning`.
fn quote_warning(line: &Line) -> String {
    let category = line
        .fields
        .iter()
        .position(|field| line.spelling(field).ends_with("Warning"));
    quote(line, category.unwrap_or(0))
}

/// Describes a warning or an overwritten line of the cell's that has a NaN or an infinity, if none
/// of the baseline's has one. That is the only way in which such a line is wrong by itself.
pub(super) fn new_nan(baseline: &[Printout], cell: &[Printout]) -> Option<Difference> {
    let line = line_with_nan(cell)?;
    if line_with_nan(baseline).is_some() {
        return None;
    }
    let sentence = format!("it prints {}, against no such line", quote(line, 0));
    Some(Difference::new(sentence, &[Row::of(line)], 0))
}

/// The first warning or optional line of any of the runs that has a NaN or an infinity.
fn line_with_nan(runs: &[Printout]) -> Option<&Line> {
    runs.iter()
        .flat_map(|run| run.warnings.iter().chain(&run.optional))
        .find(|line| line.has_nan_or_infinity())
}

/// An example, for the report, of text that a run overwrote after a carriage return, as a progress
/// bar does, and that was not compared since it is not among the `steady` lines that all runs
/// print. Only the first few such lines are looked at.
pub(super) fn overwritten_example<'a>(
    run: &'a Printout,
    steady: &HashSet<&str>,
) -> Option<&'a Line> {
    run.optional
        .iter()
        .filter(|line| !steady.contains(&*line.wording))
        .take(MOST_LISTED)
        .find(|line| !is_logged_warning(line, run))
}

/// Whether an optional line of a run is the copy of one of its warnings.
fn is_logged_warning(line: &Line, run: &Printout) -> bool {
    run.warnings
        .iter()
        .any(|warning| warnings::without_source_lines(&warning.text) == line.text)
}
