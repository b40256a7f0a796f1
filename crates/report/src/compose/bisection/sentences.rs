//! The sentences that say what a bisection found.

use itertools::Itertools;
use model::cell::CellId;
use model::code::names;
use model::cuda::Version;
use model::metric::Metric;
use model::quantity::{change, some_of};
use model::result::{Bisection, Record, SearchAxis, Standing, Step};

use super::occupancy;
use crate::words;

/// Names what a bisection looked at: a command, or a metric of a kernel or a benchmark.
pub fn subject(bisection: &Bisection) -> String {
    let Bisection {
        subject, metric, ..
    } = bisection;
    if *metric == Metric::Command {
        format!("`{subject}`")
    } else if Metric::OF_CODE.contains(metric) {
        format!("{} {metric}", names::short(subject))
    } else {
        format!("{subject} {metric}")
    }
}

/// The headline for bisections that found no change, which says why. `bisection` speaks for all of
/// the report's `total` bisections.
pub fn no_step(bisection: &Bisection, total: usize) -> String {
    let good = bisection.candidates.first().map_or("?", |end| &end.name);
    let bad = bisection.candidates.last().map_or("?", |end| &end.name);
    if bisection.lacks_an_end() {
        return format!("Nothing was bisected: {good} and {bad} could not both be tested.");
    }
    let subject = if total == 1 {
        subject(bisection)
    } else {
        format!("any of {total} figures")
    };
    if !bisection.ends_agree {
        return format!("No step was confirmed from {good} to {bad} in {subject}.");
    }
    let mut sentence = format!("The ends, {good} and {bad}, do not differ in {subject}.");
    let passed_some_over = bisection
        .candidates
        .iter()
        .any(|candidate| candidate.standing == Standing::NotLookedAt);
    if passed_some_over && !matches!(bisection.over, SearchAxis::Flags | SearchAxis::Packages) {
        sentence += " --all looks between them.";
    }
    sentence
}

/// The report's sentence on a step, which is a change that a bisection found from one toolkit,
/// commit or the like to another. It says what changed and by how much, and which untested ones in
/// between may be the cause.
pub fn describe_step(records: &[Record], bisection: &Bisection, step: &Step) -> String {
    let Step { from, to, .. } = step;
    let event = format!("{} {}", subject(bisection), verb(&bisection.metric, step));
    let mut size = size_suffix(bisection, step);
    if let Some(effect) = occupancy::effect(records, bisection, step) {
        size += &effect.clause;
    }
    let untested = step.untested.iter().join(", ");
    // A runtime's or a driver's version would otherwise read as a toolkit's.
    let noun = match bisection.over {
        SearchAxis::Runtimes => "runtime ",
        SearchAxis::Drivers => "driver ",
        _ => "",
    };
    match bisection.over {
        SearchAxis::Flags | SearchAxis::Packages => format!("With `{to}` alone, {event}{size}."),
        SearchAxis::Commits if untested.is_empty() => {
            format!("{event} with {}{size}.", commit_title(records, to))
        }
        SearchAxis::Commits => format!(
            "{event} with {}, or with {}, which gave no answer{size}.",
            commit_title(records, to),
            some_of(&step.untested)
        ),
        _ if !untested.is_empty() => format!(
            "{event} somewhere in {noun}{from} → {to}{size}. It may have come with {untested} or \
             {to}."
        ),
        _ if is_a_fix_seen_backwards(step) => {
            format!("{event} at {noun}{from} → {to}{size}. So {from} fixed it.")
        }
        _ => format!("{event} at {noun}{from} → {to}{size}."),
    }
}

/// The words, such as "gets worse", for what a metric does at the change that a bisection found.
fn verb(metric: &Metric, step: &Step) -> &'static str {
    match metric {
        Metric::Command if step.worse => "starts to fail",
        Metric::Command => "starts to pass",
        Metric::Output if step.worse => "goes wrong",
        Metric::Output => "comes right",
        _ if step.worse => "gets worse",
        // Fewer registers are no gain if they bring spills.
        Metric::Registers => "falls",
        _ => "gets better",
    }
}

/// The size of a change that a bisection found, as the end of a sentence, such as ": 10 µs to 12
/// µs, +20% [+18%, +22%]". It has as much of that as is known, which may be nothing.
fn size_suffix(bisection: &Bisection, step: &Step) -> String {
    let mut figures = Vec::new();
    if let Some(before) = value_of(bisection, &step.from)
        && let Some(after) = value_of(bisection, &step.to)
    {
        figures.push(format!("{before} to {after}"));
    }
    if let Some(ratio) = step.ratio {
        let mut figure = change(ratio);
        if let (Some(low), Some(high)) = (step.low, step.high) {
            figure += &format!(" [{}, {}]", change(low), change(high));
        }
        figures.push(figure);
    }
    if figures.is_empty() {
        return String::new();
    }
    format!(": {}", figures.join(", "))
}

/// What a bisection measured for the toolkit or commit of this name, with its unit, for the
/// sentence that describes a change.
fn value_of(bisection: &Bisection, name: &CellId) -> Option<String> {
    let candidate = bisection
        .candidates
        .iter()
        .find(|candidate| candidate.name == *name)?;
    Some(amount(candidate.value?, &bisection.unit))
}

/// A value that a bisection measured, with its unit. Counts, such as of registers, are exact, so
/// they are not rounded.
pub fn amount(value: f64, unit: &str) -> String {
    if unit.is_empty() && value.fract() == 0.0 {
        format!("{value}")
    } else {
        words::amount(value, unit)
    }
}

/// The name of a commit that a bisection blames, followed by its subject if that is known, so that
/// the reader recognises it.
fn commit_title(records: &[Record], name: &CellId) -> String {
    let commit = records
        .iter()
        .find_map(|record| record.design.cell(name)?.commit.as_ref());
    match commit {
        Some(commit) => format!("{name} ({})", commit.subject),
        None => name.to_string(),
    }
}

/// Whether a bisection found a change for the worse in going from a newer release to an older one.
/// The report then says that the newer one fixed something.
fn is_a_fix_seen_backwards(step: &Step) -> bool {
    match (step.from.parse::<Version>(), step.to.parse::<Version>()) {
        (Ok(from), Ok(to)) => step.worse && from.release() > to.release(),
        _ => false,
    }
}
