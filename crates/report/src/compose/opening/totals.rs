//! The opening's lines on time and on memory, each as a whole.

use itertools::Itertools;
use judge::{Comparison, Outcome, Verdict};
use model::metric::Metric;
use model::quantity::{change, count, some_of};
use model::result::NANOSECONDS;
use model::units;

use super::scope::{Scope, is_in};
use crate::compose::programs;
use crate::compose::verdicts::looks_much_slower;
use crate::grouping::grouped;
use crate::input::Report;
use crate::words;

/// From this fraction on, a loss that has passed is given as a time, and not in percent. Only a
/// threshold's floor lets so much pass, and the time says how little that is.
const LARGE_LOSS: f64 = 0.10;
/// A second total gets a line if its change, as a fraction, exceeds the leading one's by this much.
const MUCH_LARGER: f64 = 0.10;
/// A gain gets such a line only if it saves this share of the time.
const GREAT_GAIN: f64 = 0.5;
/// From this fraction on, a bound names its program and cell, if they are not the leading total's.
const LEAST_BOUND_TO_PLACE: f64 = 0.01;

/// A program's totals of time, in the order in which they speak for it, each with its plain name.
const TOTALS: [(Metric, &str); 4] = [
    (Metric::GpuTime, "GPU time"),
    (Metric::KernelTime, "kernel time"),
    (Metric::Span, "start-to-end GPU time"),
    (Metric::Wall, "wall time"),
];

/// The lines on time: on the programs as a whole, on the other benchmarks, and on what is accepted
/// or outside the gate.
pub fn time(report: &Report, scope: &Scope) -> Vec<String> {
    let timed = scope
        .main
        .iter()
        .copied()
        .filter(|comparison| comparison.ratio().is_some() && !comparison.is_of_memory())
        // The time that it takes to compute something else says nothing.
        .filter(|comparison| comparison.verdict() != Verdict::Wrong);
    let (totals, others): (Vec<_>, Vec<_>) = timed.partition(|comparison| comparison.is_total());
    let benchmarks = others
        .into_iter()
        .filter(|comparison| comparison.part.is_none())
        .collect_vec();

    let mut lines = Vec::new();
    if let Some(lead) = leading_total(&totals, report.gate.outcome, scope.focus()) {
        lines.push(describe_total(lead));
        lines.extend(
            much_larger_changes(&totals, lead)
                .into_iter()
                .map(describe_total),
        );
        lines.extend(count_slower_programs(&totals));
        if report.gate.outcome != Outcome::Fail {
            lines.extend(other_bounds(&totals, lead));
        }
    }
    lines.extend(longer_first_uses(report));
    lines.extend(describe_benchmarks(&benchmarks));
    lines.extend(beyond_the_gate(scope));
    if lines.is_empty() && scope.having(Verdict::Wrong).is_empty() {
        lines.push("No total could be compared.".into());
    }
    lines
}

/// The totals that have changed far more than the `lead`, which would mislead by itself: the one
/// that lost most, and the one that gained most. A great gain may mean that work has left the GPU.
/// `totals` has the largest loss first.
fn much_larger_changes<'a>(totals: &[&'a Comparison], lead: &Comparison) -> Vec<&'a Comparison> {
    let beyond_lead = |total: &Comparison| total.estimated_loss() - lead.estimated_loss();
    let loss = totals
        .iter()
        .find(|total| total.verdict() == Verdict::Slower && beyond_lead(total) >= MUCH_LARGER);
    let gain = totals.iter().rfind(|total| {
        total.verdict() == Verdict::Faster
            && total.estimated_loss() <= -GREAT_GAIN
            && beyond_lead(total) <= -MUCH_LARGER
    });
    loss.into_iter().chain(gain).copied().collect()
}

/// A line on the first script that waits notably longer before its first uses, so that a pass does
/// not hide that.
fn longer_first_uses(report: &Report) -> Option<String> {
    let mut all = report.judgement.programs.iter();
    let script = all.find(|script| programs::have_first_uses_grown(script))?;
    let [before, after] = script.first_use_ns?.map(units::time);
    Some(format!(
        "{} in {} waits longer before first uses: {before} → {after}. That cannot fail the gate.",
        script.program, script.cell
    ))
}

/// Says how many programs are slower, if the leading one is not alone in that.
fn count_slower_programs(totals: &[&Comparison]) -> Option<String> {
    let all = totals.iter().unique_by(|total| &total.benchmark).count();
    let slower = totals
        .iter()
        .filter(|total| total.verdict() == Verdict::Slower);
    let slower = slower.unique_by(|total| &total.benchmark).count();
    (slower > 1).then(|| format!("Of {all} programs, {slower} are slower."))
}

/// The line on the programs' peak memory. There is none if no program was traced.
pub fn memory(report: &Report, scope: &Scope) -> Option<String> {
    let peaks = scope.main.iter().chain(&scope.accepted).copied();
    let peaks =
        peaks.filter(|comparison| comparison.is_of_memory() && comparison.ratio().is_some());
    let focus = scope.focus();
    if let Some(lead) = peaks.min_by_key(|comparison| rank(comparison, report.gate.outcome, focus))
    {
        return Some(describe_total(lead));
    }
    let has_programs = !report.judgement.programs.is_empty();
    has_programs.then(|| "It was not measured.".into())
}

/// How much a comparison needs the reader's attention, from most to least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Slower,
    Unproven,
    None,
}

/// How near a comparison is to the opening's focus, from nearest to farthest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Nearness {
    SameProgram,
    SameCell,
    Elsewhere,
}

/// Orders totals by which should speak for the others, the best first.
fn rank(total: &Comparison, outcome: Outcome, focus: Option<&Comparison>) -> (Urgency, Nearness) {
    let urgency = match total.verdict() {
        Verdict::Slower => Urgency::Slower,
        // Once the gate has failed, a wide bound may only mean that the rounds ended early.
        _ if total.is_unproven() && outcome != Outcome::Fail => Urgency::Unproven,
        _ => Urgency::None,
    };
    let nearness = match focus.filter(|focus| focus.cell == total.cell) {
        Some(focus) if is_in(focus, &total.benchmark) => Nearness::SameProgram,
        Some(_) => Nearness::SameCell,
        None => Nearness::Elsewhere,
    };
    (urgency, nearness)
}

/// The total that speaks for all programs. `totals` has the largest loss first.
fn leading_total<'a>(
    totals: &[&'a Comparison],
    outcome: Outcome,
    focus: Option<&Comparison>,
) -> Option<&'a Comparison> {
    let place = |comparison: &Comparison| {
        TOTALS
            .iter()
            .position(|(metric, _)| Some(metric) == comparison.metric.as_ref())
    };
    totals
        .iter()
        .copied()
        .min_by_key(|comparison| (rank(comparison, outcome, focus), place(comparison)))
}

/// A comparison's metric in plain words, if it has such.
fn plain_name(comparison: &Comparison) -> &str {
    let total = TOTALS
        .iter()
        .find(|(metric, _)| Some(metric) == comparison.metric.as_ref());
    match (total, &comparison.metric) {
        (Some((_, name)), _) => name,
        (None, Some(Metric::Enqueue)) => "launch overhead",
        (None, Some(Metric::Device)) => "GPU time",
        (None, Some(Metric::PeakMemory)) => "peak GPU memory",
        (None, _) => comparison.metric_name(),
    }
}

/// What a comparison is of, as in "launch overhead of `saxpy` in 13.0".
pub fn subject(comparison: &Comparison) -> String {
    let Comparison {
        benchmark, cell, ..
    } = comparison;
    format!("{} of `{benchmark}` in {cell}", plain_name(comparison))
}

/// Says how one total moved, as in "solver in 13.0: GPU time 69.5 ms → 91.9 ms (+32%), slower."
fn describe_total(total: &Comparison) -> String {
    let name = plain_name(total);
    let figures = words::figures(total);
    let (verdict, shows_bound) = match total.verdict() {
        Verdict::Same if !total.is_unproven() => ("unchanged".into(), true),
        Verdict::Slower | Verdict::Faster => (words::verdict_word(total), false),
        _ => ("no clear change".to_owned(), true),
    };
    let mut size = figures.change;
    if shows_bound && let Some(bound) = bound(total) {
        size += &format!("; {}", possible_loss(total, &bound));
    }
    format!(
        "{} in {}: {verdict}; {name} {} → {} ({size}).",
        total.benchmark, total.cell, figures.before, figures.after
    )
}

/// A clause on a comparison's `bound`. It reassures only if that is low enough for the gate.
fn possible_loss(comparison: &Comparison, bound: &str) -> String {
    if comparison.is_unproven() {
        format!("{bound} is not ruled out")
    } else {
        format!("at worst {bound}")
    }
}

/// The largest loss that a comparison has not ruled out, as in "+1.2%".
fn bound(comparison: &Comparison) -> Option<String> {
    let fraction = comparison.worst_loss()?;
    let is_under_a_floor = fraction >= LARGE_LOSS
        && comparison.values.unit == NANOSECONDS
        && !comparison.is_unproven();
    Some(match comparison.values.baseline {
        Some(before) if is_under_a_floor => format!("+{}", units::time(before * fraction)),
        _ => change(1.0 + fraction),
    })
}

/// The comparison that has ruled out least.
fn least_bounded<'a>(comparisons: &[&'a Comparison]) -> Option<&'a Comparison> {
    let loss = |comparison: &Comparison| comparison.worst_loss().unwrap_or(f64::MIN);
    comparisons.iter().copied().max_by(|one, other| {
        (one.is_unproven().cmp(&other.is_unproven())).then(loss(one).total_cmp(&loss(other)))
    })
}

/// Says, for each kind of total, the largest loss that any program has not ruled out. That of the
/// `lead` has been told.
fn other_bounds(totals: &[&Comparison], lead: &Comparison) -> Option<String> {
    let mut bounds = Vec::new();
    for (metric, name) in &TOTALS {
        let alike = totals
            .iter()
            .copied()
            .filter(|total| total.metric.as_ref() == Some(metric));
        if let Some(worst) = least_bounded(&alike.collect_vec())
            && !std::ptr::eq(worst, lead)
            && worst.worst_loss().is_some_and(|loss| loss >= 0.0)
            && (worst.metric != lead.metric || bound(worst) != bound(lead))
            && let Some(bound) = bound(worst)
        {
            let mut text = format!("{bound} in {name}");
            let is_elsewhere = worst.benchmark != lead.benchmark || worst.cell != lead.cell;
            if is_elsewhere && worst.worst_loss() >= Some(LEAST_BOUND_TO_PLACE) {
                text += &format!(" ({} in {})", worst.benchmark, worst.cell);
            }
            bounds.push(text);
        }
    }
    if bounds.is_empty() {
        return None;
    }
    Some(format!(
        "Upper bounds on the other totals: {}.",
        bounds.join(", ")
    ))
}

/// Sums up the comparisons of benchmarks that are no total of a program. Unless one is slower, it
/// names the one that has ruled out least.
fn describe_benchmarks(benchmarks: &[&Comparison]) -> Vec<String> {
    let Some(worst) = least_bounded(benchmarks) else {
        return Vec::new();
    };
    let mut counts = Vec::new();
    for verdict in [
        Verdict::Slower,
        Verdict::Faster,
        Verdict::Undecided,
        Verdict::Same,
    ] {
        let number = benchmarks
            .iter()
            .filter(|one| one.verdict() == verdict)
            .count();
        if number > 0 {
            counts.push(format!("{number} {}", words::verdict_name(verdict)));
        }
    }
    let mut lines = vec![format!(
        "Of {}: {}.",
        count(benchmarks.len(), "comparison"),
        counts.join(", ")
    )];
    let suspects = benchmarks
        .iter()
        .filter(|comparison| looks_much_slower(comparison));
    let suspects = suspects.count();
    if suspects > 1 {
        lines.push(format!(
            "{suspects} of the undecided look at least 10% slower."
        ));
    }
    if benchmarks
        .iter()
        .all(|comparison| comparison.verdict() != Verdict::Slower)
        && let Some(bound) = bound(worst)
    {
        lines.push(format!(
            "The largest possible slowdown is in the {} ({}; {}).",
            subject(worst),
            words::figures(worst).change,
            possible_loss(worst, &bound)
        ));
    }
    lines
}

/// Counts what `[[accept]]` entries excuse and what got worse outside the gate, so that a pass hides
/// neither.
fn beyond_the_gate(scope: &Scope) -> Option<String> {
    let mut sentences = Vec::new();
    let noun = |comparison: &&&Comparison| match comparison.verdict() {
        Verdict::Unmeasured => "missing comparison",
        _ => "known regression",
    };
    let accepted = grouped(&scope.accepted, noun);
    if !accepted.is_empty() {
        let counts = accepted
            .iter()
            .map(|(noun, alike)| count(alike.len(), noun));
        sentences.push(format!("Accepted: {}.", some_of(counts)));
    }
    let worse = scope
        .outside_gate
        .iter()
        .filter(|comparison| matches!(comparison.verdict(), Verdict::Wrong | Verdict::Slower))
        .count();
    if worse > 0 {
        sentences.push(format!(
            "{} got worse, but cannot fail the gate; see below.",
            count(worse, "other comparison")
        ));
    }
    if sentences.is_empty() {
        None
    } else {
        Some(sentences.join(" "))
    }
}
