//! The sentences and figures that every format for people shares.

use std::collections::HashSet;

use itertools::Itertools;
use launch_probe::units;

use super::{Report, bisection, code, programs};
use crate::judge::{Answer, Attribution, Comparison, Reading, Timing, Trouble, Verdict};
use crate::matrix::selects;
use crate::problem::ProblemKind;
use crate::quantity::{change, count, some_of};
use crate::result::{BYTES, Ending, NANOSECONDS, PartKind, Run};

/// The first thing that a report says.
pub fn answer(report: &Report) -> String {
    let breached = report.judgement.code.iter().any(|findings| !findings.breaches.is_empty());
    match (report.explaining, breached) {
        (true, _) => code::answer(&report.judgement.code),
        (_, true) => format!("The generated code is over its limits. {}", answer_on_timings(report)),
        _ => bisection::answer(report.records).unwrap_or_else(|| answer_on_timings(report)),
    }
}

fn answer_on_timings(report: &Report) -> String {
    match &report.judgement.gaps[..] {
        [] => findings(report),
        gaps => format!("Incomplete: {}. {}", some_of(gaps), findings(report)),
    }
}

fn findings(report: &Report) -> String {
    let judgement = report.judgement;
    let runs = report.records.iter().flat_map(|record| &record.runs).collect_vec();
    if let [Run { ending: Ending::NotMeasured(reason), .. }] = runs[..] {
        let record = &report.records[0];
        let cells = record.design.cells.len();
        let failed = record.contents.failures().map(|(cell, _)| cell).unique().count();
        return format!(
            "Timing was not measured ({reason}). Built {} of {}.",
            cells.saturating_sub(failed),
            count(cells, "cell")
        );
    }
    let wrong = judgement.problems.iter().any(|trouble| trouble.problem.kind == ProblemKind::Wrong);
    if judgement.timings.is_empty() && !wrong {
        return "Nothing was measured.".into();
    }
    if judgement.comparisons.is_empty() {
        let timed =
            count(judgement.timings.iter().map(|timing| &timing.benchmark).unique().count(), "benchmark");
        let wrong = if wrong { "Some output is wrong. " } else { "" };
        return format!("{wrong}Timed {timed}, with no second cell to compare.");
    }

    let listed = judgement.comparisons.iter().filter(|it| !it.skipped && !is_detail(it));
    let (gated, informing): (Vec<_>, Vec<_>) = listed.partition(|it| it.gated || it.is_accepted());
    let (main, aside) = if gated.is_empty() { (informing, Vec::new()) } else { (gated, informing) };
    let mut sentences = main_findings(&main);
    let in_main = |it: &&Attribution| {
        let is_its = |row: &&&Comparison| row.cell == it.cell && row.baseline == it.baseline;
        let is_known = |row: &&Comparison| row.is_accepted() && selects(&it.program, &row.benchmark);
        main.iter().any(|row| is_its(&row)) && !main.iter().filter(is_its).any(is_known)
    };
    let blames = judgement.programs.iter().filter(in_main).filter_map(programs::blame);
    sentences.splice(0..0, blames.take(1));
    let changed =
        aside.iter().filter(|it| it.verdict <= Verdict::Slower).map(|it| &it.benchmark).unique().count();
    if changed > 0 {
        sentences.push(format!("Outside the gate, {} got worse.", count(changed, "benchmark")));
    }
    sentences.join(" ")
}

/// A program's copies and calls are shown with the program, and not among the comparisons.
pub fn is_detail(comparison: &Comparison) -> bool {
    matches!(comparison.part, Some(PartKind::Copy | PartKind::Call))
}

fn main_findings(comparisons: &[&Comparison]) -> Vec<String> {
    let (accepted, others): (Vec<&Comparison>, Vec<_>) = comparisons.iter().partition(|it| it.is_accepted());
    let with = |verdict| others.iter().copied().filter(move |it| it.verdict == verdict).collect_vec();
    let cells = |found: &[&Comparison]| some_of(found.iter().map(|it| &it.cell).unique());
    let mut sentences = Vec::new();
    if let found @ [_, ..] = &with(Verdict::Wrong)[..] {
        let benchmarks = some_of(found.iter().map(|it| &it.benchmark).unique());
        sentences.push(format!("Wrong output under {}: {benchmarks}.", cells(found)));
    }
    let slower = with(Verdict::Slower);
    if let Some(worst) = slower.iter().max_by(|a, b| size(a).total_cmp(&size(b))) {
        let (benchmark, metric) = (&worst.benchmark, worst.metric.as_deref().unwrap_or_default());
        let finding = format!(
            "{benchmark} {metric}, {} from {} to {}",
            worst.ratio.map(change).unwrap_or_default(),
            worst.baseline,
            worst.cell
        );
        sentences.push(match slower.len() {
            1 => format!("Slower: {finding}."),
            many => format!(
                "Slower in {many} of {}. The worst is {finding}.",
                count(comparisons.len(), "comparison")
            ),
        });
    }
    let open = [Verdict::Undecided, Verdict::Unmeasured].map(|verdict| with(verdict).len());
    if sentences.is_empty() {
        let baselines = some_of(comparisons.iter().map(|it| &it.baseline).unique());
        let nothing = if accepted.is_empty() { "Nothing" } else { "Nothing else" };
        sentences.push(match open {
            [_, unmeasured] if unmeasured == comparisons.len() => {
                return vec!["Nothing could be compared.".into()];
            }
            [0, 0] => format!("{nothing} is slower than in {baselines}."),
            _ => format!("{nothing} was found slower than in {baselines}."),
        });
    }
    if !accepted.is_empty() {
        sentences.push(format!("Accepted: {}.", count(accepted.len(), "known regression")));
    }
    let faster = with(Verdict::Faster).len();
    let others = [(faster, "faster"), (open[0], "undecided"), (open[1], "unmeasured")].into_iter();
    let others =
        others.filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}")).join(", ");
    if !others.is_empty() {
        sentences.push(format!("Of {}: {others}.", count(comparisons.len(), "comparison")));
    }
    sentences
}

/// What follows a comparison's name where it does not decide `--gate`.
pub fn role(comparison: &Comparison) -> &'static str {
    match comparison.gated {
        true => "",
        false if comparison.is_accepted() => " (accepted)",
        false => " (not gated)",
    }
}

/// How far the ratio is from 1, in either direction.
pub fn size(comparison: &Comparison) -> f64 {
    comparison.ratio.map_or(0.0, |ratio| ratio.ln().abs())
}

/// The GPU, the driver and the length of a run.
pub fn circumstances(run: &Run) -> Option<String> {
    let rounds = count(run.rounds as usize, "round");
    let Some(gpu) = &run.gpu else { return (run.rounds > 0).then_some(rounds) };
    let driver = run.machine.as_ref().and_then(|machine| machine.driver.as_ref());
    let driver = driver.map_or(String::new(), |version| format!(", driver {version}"));
    let shard = run.shard.map_or(String::new(), |shard| format!(", {}", shard.title()));
    Some(match run.ending {
        Ending::NotMeasured(_) => format!("{}{shard}; not measured", gpu.name),
        _ => format!("{}{shard}{driver}; {rounds} in {:.0} s", gpu.name, run.seconds),
    })
}

pub fn amount(value: f64, unit: &str) -> String {
    match unit {
        NANOSECONDS => units::time(value),
        BYTES => units::bytes(value),
        _ => format!("{} {unit}", units::scaled(value, &["", "k", "M", "G", "T"]).replace(' ', ""))
            .trim_end()
            .into(),
    }
}

pub fn interval(comparison: &Comparison) -> String {
    let ends = comparison.low.zip(comparison.high);
    ends.map_or(String::new(), |(low, high)| format!("[{}, {}]", change(low), change(high)))
}

pub fn percent(fraction: f64) -> String {
    let percent = 100.0 * fraction;
    if percent.abs() < 9.95 { format!("{percent:.1}%").replace(".0%", "%") } else { format!("{percent:.0}%") }
}

/// Half the width of a value's interval, as "±2%".
pub fn margin(value: f64, high: Option<f64>) -> String {
    high.map_or(String::new(), |high| format!("±{}", percent(high / value - 1.0)))
}

pub fn throughput(timing: &Timing) -> String {
    let bytes = timing.bytes_per_second.map(|rate| units::bytes(rate) + "/s");
    bytes.or(timing.items_per_second.map(|rate| amount(rate, "items/s"))).unwrap_or_default()
}

/// A derived answer with its uncertainty, or that the sweep has no crossing.
pub fn reading(answer: &Answer) -> String {
    let value = match (answer.reading, answer.value) {
        (Reading::Always, _) => return "whole sweep".into(),
        (_, None) => return "not in sweep".into(),
        (_, Some(value)) => value,
    };
    let show = |value: f64| match answer.unit {
        NANOSECONDS => units::time(value),
        "fraction" => format!("{:.0}%", 100.0 * value + 0.0).replace("-0%", "0%"),
        "factor" => format!("{value:.2}×"),
        _ if (9.95..9999.5).contains(&value) || value.fract() == 0.0 => format!("{value:.0}"),
        _ if value < 9.95 => format!("{value:.1}"),
        _ => amount(value, ""),
    };
    let end =
        |end: Option<f64>| end.map_or("…".into(), |end| show(end).trim_end_matches(['%', '×']).to_owned());
    let doubt = match (answer.low, answer.high) {
        (None, None) => String::new(),
        (Some(_), Some(_)) if answer.unit == NANOSECONDS => margin(value, answer.high),
        (low, high) if end(low) == end(high) => String::new(),
        (low, high) => format!("[{}, {}]", end(low), end(high)),
    };
    let rank = answer.rank.map_or(String::new(), |rank| format!("#{rank} "));
    format!("{rank}{} {doubt}", show(value)).trim_end().into()
}

pub const PROBLEM_TITLES: [(ProblemKind, &str); 3] = [
    (ProblemKind::Wrong, "Failed its own check"),
    (ProblemKind::Failed, "Unmeasured"),
    (ProblemKind::Skipped, "Skipped"),
];

pub fn trouble(trouble: &Trouble) -> String {
    format!("{} in {}: {}", some_of(&trouble.benchmarks), some_of(&trouble.cells), trouble.problem.reason)
}

/// A line for each reason why some of these have no verdict, though neither cell failed.
pub fn otherwise_unmeasured<'a>(
    comparisons: impl Iterator<Item = &'a Comparison>,
    problems: &[Trouble],
) -> Vec<String> {
    let known: HashSet<&str> = problems.iter().map(|it| it.problem.reason.as_str()).collect();
    let is_known = |reason: &str| {
        known.contains(reason) || reason.match_indices(": ").any(|(at, _)| known.contains(&reason[at + 2..]))
    };
    let unmeasured = comparisons.filter(|it| it.verdict == Verdict::Unmeasured && !it.skipped);
    let by_reason = unmeasured.into_group_map_by(|it| it.reason.as_deref().unwrap_or_default());
    let line = |(reason, found): (&str, Vec<&Comparison>)| {
        let benchmarks = some_of(found.iter().map(|it| &it.benchmark).unique());
        format!("{benchmarks} in {}: {reason}", some_of(found.iter().map(|it| &it.cell).unique()))
    };
    by_reason.into_iter().filter(|it| !is_known(it.0)).sorted_by_key(|it| it.0).map(line).collect()
}

/// Before, after, the change, its interval, and the threshold.
pub fn figures(it: &Comparison) -> [Option<String>; 5] {
    let value = |value: Option<f64>| value.map(|value| amount(value, &it.unit));
    [
        value(it.baseline_value),
        value(it.cell_value),
        it.ratio.map(change),
        Some(interval(it)),
        it.threshold.map(percent),
    ]
}

pub fn pair_name(comparison: &Comparison) -> String {
    format!("{} → {}{}", comparison.baseline, comparison.cell, role(comparison))
}

/// "24", or "24 → 32".
pub fn step(old: Option<u32>, new: Option<u32>) -> String {
    [old, new].map(|it| it.map_or("?".into(), |it| it.to_string())).into_iter().dedup().join(" → ")
}

/// The answers to one question: a header, and then a row for each cell.
pub fn answer_rows(answers: &[&Answer]) -> Vec<Vec<String>> {
    // The fullest row gives the order, which a row with gaps would muddle.
    let sizes = answers.iter().map(|it| &it.cell).counts();
    let ordered = answers.iter().sorted_by_key(|it| std::cmp::Reverse(sizes[&it.cell]));
    let cases = ordered.map(|it| it.case.clone()).unique().collect_vec();
    let row = |cell: &String| {
        let found = |case: &String| answers.iter().find(|it| it.cell == *cell && it.case == *case);
        let readings = cases.iter().map(|case| found(case).map_or("-".into(), |it| reading(it)));
        [cell.clone()].into_iter().chain(readings).collect()
    };
    let header = [vec![String::new()], cases.clone()].concat();
    [header].into_iter().chain(answers.iter().map(|it| &it.cell).unique().map(row)).collect()
}
