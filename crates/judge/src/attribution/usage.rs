//! How often each part of a program runs, and for how long, in a cell and in its baseline.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::cell::{CellId, Participant};
use model::metric::Metric;
use model::result::{Part, PartKind};

use super::{ComparedProgram, Share};
use crate::comparison::Comparison;

/// One of the two cells of a pair.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Baseline,
    Cell,
}

/// What a part does in one run of its program in one cell, averaged over the runs.
#[derive(Clone, Copy)]
pub(super) struct PerRun {
    pub calls: f64,
    pub nanoseconds: f64,
}

/// A part of a program, with what it does in the baseline and in the cell.
pub(super) struct Usage<'a> {
    pub comparison: &'a Comparison,
    pub part: &'a Part,
    pub baseline: PerRun,
    pub cell: PerRun,
}

impl<'a> Usage<'a> {
    /// How often and for how long each kernel, copy or other traced part of a program runs in both
    /// cells, from which its change in time is broken down. There are none unless both cells were
    /// traced.
    pub fn all(program: &ComparedProgram<'a>) -> Vec<Self> {
        let Comparison { baseline, cell, .. } = program.headline;
        let (Some(baseline_runs), Some(cell_runs)) =
            (traced_runs(program, baseline), traced_runs(program, cell))
        else {
            return Vec::new();
        };
        let mut usages = Vec::new();
        for &comparison in program.comparisons {
            if let Some(part) = part_of(program, comparison) {
                usages.push(Self {
                    comparison,
                    part,
                    baseline: PerRun::of(part, baseline, baseline_runs),
                    cell: PerRun::of(part, cell, cell_runs),
                });
            }
        }
        usages
    }

    pub fn on(&self, side: Side) -> PerRun {
        match side {
            Side::Baseline => self.baseline,
            Side::Cell => self.cell,
        }
    }

    /// The time that the part lost in one run of its program. It is negative for a gain.
    pub fn lost_ns(&self) -> f64 {
        self.cell.nanoseconds - self.baseline.nanoseconds
    }

    /// The part's entry in a report, or `None` if it has no ratio, as when only one cell runs it.
    /// `wall_ns` is the program's wall time in the baseline, if that is known.
    fn share(&self, wall_ns: Option<f64>) -> Option<Share> {
        let Comparison {
            benchmark,
            baseline,
            cell,
            ..
        } = self.comparison;
        let kernels_in = |cell| self.part.kernels.get(cell).cloned().unwrap_or_default();
        // A PyTorch operator may have changed its kernels, so those of both cells are listed.
        let kernels = if self.part.kind == PartKind::Operator {
            Some([kernels_in(baseline), kernels_in(cell)])
        } else {
            None
        };
        Some(Share {
            benchmark: benchmark.clone(),
            kind: self.part.kind,
            verdict: self.comparison.verdict(),
            ratio: self.comparison.ratio()?,
            baseline_calls: self.baseline.calls,
            calls: self.cell.calls,
            baseline_ns: self.baseline.nanoseconds,
            lost_ns: self.lost_ns(),
            points: wall_ns.map(|wall_ns| 100.0 * self.lost_ns() / wall_ns),
            kernels,
        })
    }
}

impl PerRun {
    /// Averages a part's calls and time over all `runs` of its program in `cell`, including any
    /// runs in which the part did not appear. The averages of its kernels and copies can then be
    /// added up and set against the program's total.
    fn of(part: &Part, cell: &CellId, runs: usize) -> Self {
        let participant = cell.itself();
        let mean = |by_cell: &BTreeMap<Participant, Vec<u64>>| {
            let mut sum = 0.0;
            for amount in by_cell.get(&participant).into_iter().flatten() {
                sum += *amount as f64;
            }
            sum / runs.max(1) as f64
        };
        Self {
            calls: mean(&part.calls),
            nanoseconds: mean(&part.nanoseconds),
        }
    }
}

/// The kernel, copy or other traced part of a program that a comparison is of, or `None` if it is
/// of the whole program.
fn part_of<'a>(program: &ComparedProgram<'a>, comparison: &Comparison) -> Option<&'a Part> {
    program
        .run
        .benchmarks
        .get(&comparison.benchmark)?
        .part
        .as_ref()
}

/// The number of traced runs of a program in a cell, over which the time of each kernel or other
/// part is averaged, or `None` if there were none. A part need not appear in every run, so it is
/// the most that any part or the program's `gpu_time` has seen.
fn traced_runs(program: &ComparedProgram, cell: &CellId) -> Option<usize> {
    let gpu_time = program.benchmark.metrics.get(&Metric::GpuTime);
    let mut most = gpu_time
        .and_then(|series| series.mean(cell))
        .map(|mean| mean.count);
    for comparison in program.comparisons {
        if let Some(part) = part_of(program, comparison)
            && let Some(calls_by_run) = part.calls.get(&cell.itself())
        {
            most = most.max(Some(calls_by_run.len()));
        }
    }
    most
}

/// The entries in a report for the parts that both cells run, with the most time lost first.
/// `headline` is the comparison that speaks for their program.
pub(super) fn shares(usages: &[Usage], headline: &Comparison) -> Vec<Share> {
    // If that is of wall time, each part's loss is also given as a percentage of it.
    let wall_ns = match headline.metric {
        Some(Metric::Wall) => headline.values.baseline,
        _ => None,
    };
    usages
        .iter()
        .filter_map(|usage| usage.share(wall_ns))
        .sorted_by(|one, other| other.lost_ns.total_cmp(&one.lost_ns))
        .collect()
}

/// The kernels that one side launches and the other does not, the longest-running first. They have
/// no ratio, so a report lists them apart, as kernels that were replaced.
pub(super) fn kernels_only_in<'u, 'a>(usages: &'u [Usage<'a>], side: Side) -> Vec<&'u Usage<'a>> {
    let other_side = match side {
        Side::Baseline => Side::Cell,
        Side::Cell => Side::Baseline,
    };
    usages
        .iter()
        .filter(|usage| usage.part.kind == PartKind::Kernel)
        .filter(|usage| usage.on(side).calls > 0.0 && usage.on(other_side).calls == 0.0)
        .sorted_by(|one, other| {
            other
                .on(side)
                .nanoseconds
                .total_cmp(&one.on(side).nanoseconds)
        })
        .collect()
}

/// The names that these parts have as benchmarks.
pub(super) fn names(usages: &[&Usage]) -> Vec<String> {
    usages
        .iter()
        .map(|usage| usage.comparison.benchmark.clone())
        .collect()
}

/// The share of the cell's kernels and copies, by time, that lies in PyTorch's operators. It is
/// `None` if none does. It tells a reader how much of the GPU's work the report's list of operators
/// covers.
pub(super) fn share_in_operators(usages: &[Usage]) -> Option<f64> {
    let operators = time_in_cell(usages, &[PartKind::Operator]);
    let share = operators / time_in_cell(usages, &[PartKind::Kernel, PartKind::Copy]);
    if share > 0.0 { Some(share) } else { None }
}

/// The nanoseconds that a program's parts of these kinds, such as its kernels and copies, take in
/// one run in the cell. The share of the GPU's work that lies in PyTorch operators is a ratio of
/// two such sums.
fn time_in_cell(usages: &[Usage], kinds: &[PartKind]) -> f64 {
    usages
        .iter()
        .filter(|usage| kinds.contains(&usage.part.kind))
        .map(|usage| usage.cell.nanoseconds)
        .sum()
}
