//! Which of a program's kernels, copies and calls its change in time comes from.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::comparison::{Comparison, Subject};
use super::rule::Verdict;
use crate::result::{Part, PartKind};

/// One program in one cell, against a baseline.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Attribution {
    pub program: String,
    pub gpu: Option<String>,
    pub cell: String,
    pub baseline: String,
    /// Of the wall time.
    pub verdict: Verdict,
    pub ratio: Option<f64>,
    /// Most time lost first.
    pub parts: Vec<Share>,
    pub only_in_cell: Vec<String>,
    pub only_in_baseline: Vec<String>,
    /// Printed lines that are stable within each cell, and differ between them.
    pub printed: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Share {
    pub benchmark: String,
    pub kind: PartKind,
    pub verdict: Verdict,
    /// Of the time per launch or call.
    pub ratio: f64,
    pub baseline_calls: f64,
    pub calls: f64,
    /// In one run of the program.
    pub baseline_ns: f64,
    pub lost_ns: f64,
    /// The time lost, in percent of the baseline's wall time.
    pub points: Option<f64>,
}

/// `comparisons` are those of the run that `subjects` belong to.
pub fn attribute(subjects: &[Subject], comparisons: &[Comparison]) -> Vec<Attribution> {
    let Some(run) = subjects.first().map(|subject| subject.run) else { return Vec::new() };
    let part = |row: &Comparison| {
        run.benchmarks.get(&row.benchmark)?.part.as_ref().filter(|part| part.kind.is_traced())
    };
    let parts = comparisons.iter().filter_map(|row| Some((part(row)?, row)));
    let parts = parts.into_group_map_by(|(part, row)| (&part.program, &row.cell, &row.baseline));

    let walls = comparisons.iter().filter(|row| row.metric.as_deref() == Some("wall") && row.ratio.is_some());
    let attribution = |wall: &Comparison| {
        let parts = parts.get(&(&wall.benchmark, &wall.cell, &wall.baseline)).cloned().unwrap_or_default();
        let only = |ours: &String, theirs: &String| {
            let alone = |part: &Part| {
                part.kind == PartKind::Kernel
                    && part.calls.contains_key(ours)
                    && !part.calls.contains_key(theirs)
            };
            parts.iter().filter(|(part, _)| alone(part)).map(|(_, row)| row.benchmark.clone()).collect_vec()
        };
        let remarks = &run.benchmarks.get(&wall.benchmark)?.remarks;
        let printed = remarks.iter().find(|it| it.cell == wall.cell && it.baseline == wall.baseline);
        let shares = parts.iter().filter_map(|(part, row)| share(part, row, wall));
        (!parts.is_empty() || printed.is_some()).then(|| Attribution {
            program: wall.benchmark.clone(),
            gpu: wall.gpu.clone(),
            cell: wall.cell.clone(),
            baseline: wall.baseline.clone(),
            verdict: wall.verdict,
            ratio: wall.ratio,
            parts: shares.sorted_by(|a, b| b.lost_ns.total_cmp(&a.lost_ns)).collect(),
            only_in_cell: only(&wall.cell, &wall.baseline),
            only_in_baseline: only(&wall.baseline, &wall.cell),
            printed: printed.map(|remark| remark.reason.clone()),
        })
    };
    walls.filter_map(attribution).collect()
}

fn share(part: &Part, row: &Comparison, wall: &Comparison) -> Option<Share> {
    let calls = |cell| {
        part.calls
            .get(cell)
            .map(|counts| counts.iter().map(|count| *count as f64).sum::<f64>() / counts.len() as f64)
    };
    let (calls, baseline_calls, ratio, each) =
        (calls(&row.cell)?, calls(&row.baseline)?, row.ratio?, row.baseline_value?);
    let lost_ns = each * (ratio * calls - baseline_calls);
    Some(Share {
        benchmark: row.benchmark.clone(),
        kind: part.kind,
        verdict: row.verdict,
        ratio,
        baseline_calls,
        calls,
        baseline_ns: each * baseline_calls,
        lost_ns,
        points: wall.baseline_value.map(|wall| 100.0 * lost_ns / wall),
    })
}
