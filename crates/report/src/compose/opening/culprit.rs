//! The opening's line on the one thing that is most to blame.

use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::metric::Metric;

use super::differences;
use super::scope::{Scope, is_in};
use super::totals::subject;
use crate::compose::{memory, programs, verified};
use crate::input::Report;
use crate::words;

/// How many further cells that are slower get a line.
const MOST_OTHER_CELLS: usize = 2;

/// Names what is wrong or, if nothing is, what lost most time and what took more memory.
pub fn lines(report: &Report, scope: &Scope) -> Vec<String> {
    if let Some(sentence) = verified::wrong_kernel(report) {
        return vec![sentence];
    }
    if let Some(wrong) = scope.having(Verdict::Wrong).first() {
        return vec![format!(
            "{}: {}",
            wrong.benchmark,
            wrong.reason().unwrap_or_default()
        )];
    }
    let Some(focus) = scope.focus() else {
        return Vec::new();
    };
    // Other cells get lines of their own.
    let (larger, slower): (Vec<_>, Vec<_>) = scope
        .having(Verdict::Slower)
        .into_iter()
        .filter(|comparison| comparison.cell == focus.cell)
        .partition(|comparison| comparison.is_of_memory());
    let mut lines = Vec::from_iter(of_time(report, &slower, focus));
    lines.extend(
        larger
            .first()
            .and_then(|worst| memory::what_grew(report, worst)),
    );
    lines
}

/// A line for each further cell that is slower, beside the one that the culprit is in.
pub fn other_slower_cells(report: &Report, scope: &Scope) -> Vec<String> {
    let slower = scope.having(Verdict::Slower);
    let worst_of_each = slower.iter().unique_by(|comparison| &comparison.cell);
    let told = scope.worst().map(|worst| &worst.cell);
    let others = worst_of_each.filter(|comparison| Some(&comparison.cell) != told);
    let mut lines = Vec::new();
    for comparison in others.take(MOST_OTHER_CELLS) {
        let change = words::figures(comparison).change;
        let mut line = format!("The {} is {change}", subject(comparison));
        let differences = differences::of_pair(report, &comparison.baseline, &comparison.cell);
        if !differences.is_empty() {
            line += &format!(" ({differences})");
        }
        lines.push(line + ".");
    }
    lines
}

/// Names the cause in the program that lost most, or else the benchmark that did. `slower` has the
/// largest loss first.
fn of_time(report: &Report, slower: &[&Comparison], focus: &Comparison) -> Option<String> {
    let worst = slower.first()?;
    if programs::is_in_a_program(worst) {
        let mut candidates = slower.to_vec();
        // The cause of a slower total does not name its program, so it must be that of the line on time.
        if focus.is_total() && !focus.is_of_memory() {
            candidates.retain(|comparison| is_in(comparison, &focus.benchmark));
        }
        if is_wall_beyond_gpu_work(focus, &candidates) {
            candidates = vec![focus];
        }
        if let Some(slowdown) = programs::worst_slowdown(report, &candidates) {
            return slowdown.culprit();
        }
    }
    // The line on time has this one's figures.
    if worst.is_total() {
        return None;
    }
    let figures = words::figures(worst);
    let mut line = format!(
        "The {}: {} → {} ({}).",
        subject(worst),
        figures.before,
        figures.after,
        figures.change
    );
    let others = slower
        .iter()
        .map(|comparison| &comparison.benchmark)
        .unique()
        .count()
        - 1;
    if others > 0 {
        line += &format!(" It is the worst of {}.", others + 1);
    }
    Some(line)
}

/// Whether `focus` is a wall time whose loss is over twice that of any other total that is `slower`.
/// The GPU's work takes only a part of the wall time, so it cannot have lost most of that.
fn is_wall_beyond_gpu_work(focus: &Comparison, slower: &[&Comparison]) -> bool {
    let is_wall = |comparison: &Comparison| comparison.metric == Some(Metric::Wall);
    let largest_other = slower
        .iter()
        .find(|other| other.is_total() && !is_wall(other));
    is_wall(focus)
        && largest_other.is_some_and(|other| 2.0 * other.estimated_loss() < focus.estimated_loss())
}
