//! Where a program's change in time comes from.

use itertools::Itertools;
use model::cell::CellId;
use model::design::Pair;
use model::metric::Metric;
use model::result::{Agreement, Part, PartKind, Run};
use schemars::JsonSchema;
use serde::Serialize;

use super::comparison::Comparison;
use super::provenance::SameCode;
use super::rule::Verdict;

/// One program in one cell, against a baseline.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Attribution {
    pub program: String,
    pub gpu: Option<String>,
    pub cell: CellId,
    pub baseline: CellId,
    /// Of the wall time, or with none, of `gpu_time`.
    pub verdict: Verdict,
    pub ratio: Option<f64>,
    pub gpu_time: Option<Total>,
    pub kernel_time: Option<Total>,
    /// What it lost beyond `gpu_time` is idle time.
    pub span: Option<Total>,
    /// Adds up to what `gpu_time` lost. Most time lost first.
    pub account: Vec<Entry>,
    /// Those that both cells run. Most time lost first.
    pub parts: Vec<Share>,
    pub only_in_cell: Vec<String>,
    pub only_in_baseline: Vec<String>,
    /// The share of the cell's GPU work that lies in PyTorch's operators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_operators: Option<f64>,
    /// How much of the kernels' time ran code that is the same in both cells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_code: Option<SameCode>,
    /// How what it prints differs between the cells.
    pub printed: Option<String>,
    /// What else differed in what it printed or wrote, and was not judged.
    pub unjudged: Vec<String>,
    /// The work in a run that was left out as a library's autotuning: in the baseline, and in the cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autotuning_ns: Option<[u64; 2]>,
}

/// Times are means over runs.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Total {
    pub verdict: Verdict,
    pub ratio: f64,
    pub baseline_ns: f64,
    pub lost_ns: f64,
}

/// Times are per run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Entry {
    #[serde(flatten)]
    pub loss: Loss,
    pub baseline_ns: f64,
    pub lost_ns: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Loss {
    /// The baseline's launches of a kernel take another time.
    Speed {
        benchmark: String,
    },
    /// A kernel is launched more or less often, or at other shapes.
    Launches {
        benchmark: String,
    },
    /// The kernels that only one of the cells launches.
    Replaced {
        old: Vec<String>,
        new: Vec<String>,
    },
    Copies {
        benchmark: String,
    },
    /// Less of the work runs side by side.
    Overlap,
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
    /// For an operator: those that take most of its time in the baseline, and in the cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<[Vec<String>; 2]>,
}

/// A part, with its mean calls and time per run in the baseline and in the cell.
struct Usage<'a> {
    row: &'a Comparison,
    kind: PartKind,
    calls: [f64; 2],
    ns: [f64; 2],
    kernels: Option<[Vec<String>; 2]>,
}

/// `comparisons` are those of `run`.
pub fn attribute(run: &Run, comparisons: &[Comparison]) -> Vec<Attribution> {
    let program_of = |row: &Comparison| match &run.benchmarks.get(&row.benchmark)?.part {
        Some(part) => part.kind.is_traced().then(|| part.program.clone()),
        None => Some(row.benchmark.clone()),
    };
    let keyed =
        comparisons.iter().filter_map(|row| Some(((program_of(row)?, &row.cell, &row.baseline), row)));
    let groups = keyed.into_group_map();
    // A profile from elsewhere has no `wall`.
    let has_wall = |name: &String| run.benchmarks[name].metrics.contains_key(&Metric::Wall);
    let leads = |row: &&Comparison| {
        row.metric == Some(if has_wall(&row.benchmark) { Metric::Wall } else { Metric::GpuTime })
    };
    let walls = comparisons.iter().filter(|row| row.part.is_none()).filter(leads);
    let attribution = |wall: &Comparison| {
        of_program(run, wall, groups.get(&(wall.benchmark.clone(), &wall.cell, &wall.baseline))?)
    };
    walls.filter(|wall| wall.ratio().is_some()).filter_map(attribution).collect()
}

fn of_program(run: &Run, wall: &Comparison, rows: &[&Comparison]) -> Option<Attribution> {
    let (program, cells) = (run.benchmarks.get(&wall.benchmark)?, [&wall.baseline, &wall.cell]);
    let parts = rows
        .iter()
        .filter_map(|row| Some((*row, run.benchmarks.get(&row.benchmark)?.part.as_ref()?)))
        .collect_vec();
    let runs = cells.map(|cell| {
        let totals =
            program.metrics.get(&Metric::GpuTime).and_then(|series| series.mean(cell)).map(|(_, runs)| runs);
        parts.iter().filter_map(|(_, part)| part.calls.get(&cell.itself())).map(Vec::len).chain(totals).max()
    });
    let usages = match runs {
        [Some(old), Some(new)] => {
            parts.iter().map(|(row, part)| Usage::of(row, part, [old, new])).collect_vec()
        }
        _ => Vec::new(),
    };
    let total = |metric: Metric| {
        let row = rows.iter().find(|row| row.part.is_none() && row.metric.as_ref() == Some(&metric))?;
        let series = program
            .metrics
            .get(&metric)
            .filter(|it| cells.iter().all(|cell| !it.lacking.contains_key(*cell)))?;
        let [(old, _), (new, _)] = [series.mean(cells[0])?, series.mean(cells[1])?];
        Some(Total { verdict: row.verdict(), ratio: row.ratio()?, baseline_ns: old, lost_ns: new - old })
    };
    let (gpu_time, span) = (total(Metric::GpuTime), total(Metric::Span));
    let only_in = |side: usize| {
        let kernels = usages.iter().filter(|it| it.kind == PartKind::Kernel);
        let alone = kernels.filter(|it| it.calls[side] > 0.0 && it.calls[1 - side] == 0.0);
        alone.sorted_by(|a, b| b.ns[side].total_cmp(&a.ns[side])).collect_vec()
    };
    let alone = [only_in(0), only_in(1)];
    let pair = Pair { cell: &wall.cell, baseline: &wall.baseline, axis: &wall.axis, gated: wall.gated };
    let printed = program.output_objection(&pair).and_then(|check| match &check.agreement {
        Agreement::Differs(how) | Agreement::Unchecked(how) => Some(how.clone()),
        Agreement::Agrees => None,
    });
    let work = |kinds: &[PartKind]| {
        usages.iter().filter(|it| kinds.contains(&it.kind)).map(|it| it.ns[1]).sum::<f64>()
    };
    let in_operators =
        Some(work(&[PartKind::Operator]) / work(&[PartKind::Kernel, PartKind::Copy])).filter(|it| *it > 0.0);
    let shares = usages.iter().filter_map(|usage| usage.share(wall));
    let check = program.outputs.iter().find(|check| check.is_of(&pair));
    let unjudged = check.map(|check| check.unjudged.clone()).unwrap_or_default();
    let autotuning_ns = cells.map(|cell| program.autotuning_ns.get(cell).copied().unwrap_or(0));
    (!usages.is_empty() || printed.is_some() || !unjudged.is_empty()).then(|| Attribution {
        program: wall.benchmark.clone(),
        gpu: wall.gpu.clone(),
        cell: wall.cell.clone(),
        baseline: wall.baseline.clone(),
        verdict: wall.verdict(),
        ratio: wall.ratio(),
        gpu_time,
        kernel_time: total(Metric::KernelTime),
        span,
        account: gpu_time.map(|total| account(&usages, &alone, total, span.is_some())).unwrap_or_default(),
        parts: shares.sorted_by(|a, b| b.lost_ns.total_cmp(&a.lost_ns)).collect(),
        only_in_cell: names(&alone[1]),
        only_in_baseline: names(&alone[0]),
        in_operators,
        same_code: None,
        printed,
        unjudged,
        autotuning_ns: Some(autotuning_ns).filter(|both| *both != [0, 0]),
    })
}

fn names(usages: &[&Usage]) -> Vec<String> {
    usages.iter().map(|usage| usage.row.benchmark.clone()).collect()
}

/// With no intervals, `gpu_time` is the sum over kernels, and holds neither copies nor overlap.
fn account(
    usages: &[Usage],
    [gone, come]: &[Vec<&Usage>; 2],
    total: Total,
    has_intervals: bool,
) -> Vec<Entry> {
    let mut entries = Vec::new();
    for Usage { row, kind, calls, ns: [old, new], .. } in usages {
        let benchmark = row.benchmark.clone();
        let mut add = |loss, lost_ns| {
            let baseline_ns = if matches!(loss, Loss::Launches { .. }) { 0.0 } else { *old };
            entries.push(Entry { loss, baseline_ns, lost_ns })
        };
        if *kind == PartKind::Copy && has_intervals {
            add(Loss::Copies { benchmark }, new - old);
        } else if *kind == PartKind::Kernel && !calls.contains(&0.0) {
            let by_speed = row.ratio().map_or(0.0, |ratio| old * (ratio - 1.0));
            let is_shape = |it: &&Usage| {
                it.kind == PartKind::Shape && it.row.benchmark.starts_with(&format!("{benchmark}/"))
            };
            let is_same_work =
                calls[0] == calls[1] && usages.iter().filter(is_shape).all(|it| it.calls[0] == it.calls[1]);
            if !is_same_work {
                add(Loss::Launches { benchmark: benchmark.clone() }, new - old - by_speed);
            }
            add(Loss::Speed { benchmark }, if is_same_work { new - old } else { by_speed });
        }
    }
    if !(gone.is_empty() && come.is_empty()) {
        let [old, new] =
            [(gone, 0), (come, 1)].map(|(usages, side)| usages.iter().fold(0.0, |sum, it| sum + it.ns[side]));
        let loss = Loss::Replaced { old: names(gone), new: names(come) };
        entries.push(Entry { loss, baseline_ns: old, lost_ns: new - old });
    }
    if has_intervals {
        let on_gpu = usages.iter().filter(|it| matches!(it.kind, PartKind::Kernel | PartKind::Copy));
        let baseline_ns = total.baseline_ns - on_gpu.map(|it| it.ns[0]).sum::<f64>();
        let lost_ns = total.lost_ns - entries.iter().map(|it| it.lost_ns).sum::<f64>();
        entries.push(Entry { loss: Loss::Overlap, baseline_ns, lost_ns });
    }
    entries.sort_by(|a, b| b.lost_ns.total_cmp(&a.lost_ns));
    entries
}

impl<'a> Usage<'a> {
    fn of(row: &'a Comparison, part: &Part, runs: [usize; 2]) -> Self {
        let [calls, ns] = [&part.calls, &part.nanoseconds].map(|by_cell| {
            let sum = |cell: &CellId| {
                by_cell.get(&cell.itself()).into_iter().flatten().fold(0.0, |sum, it| sum + *it as f64)
            };
            [sum(&row.baseline) / runs[0].max(1) as f64, sum(&row.cell) / runs[1].max(1) as f64]
        });
        let kernels =
            [&row.baseline, &row.cell].map(|cell| part.kernels.get(cell).cloned().unwrap_or_default());
        Self {
            row,
            kind: part.kind,
            calls,
            ns,
            kernels: (part.kind == PartKind::Operator).then_some(kernels),
        }
    }

    fn share(&self, wall: &Comparison) -> Option<Share> {
        let lost_ns = self.ns[1] - self.ns[0];
        Some(Share {
            benchmark: self.row.benchmark.clone(),
            kind: self.kind,
            verdict: self.row.verdict(),
            ratio: self.row.ratio()?,
            baseline_calls: self.calls[0],
            calls: self.calls[1],
            baseline_ns: self.ns[0],
            lost_ns,
            points: wall
                .values
                .baseline
                .filter(|_| wall.metric == Some(Metric::Wall))
                .map(|wall| 100.0 * lost_ns / wall),
            kernels: self.kernels.clone(),
        })
    }
}
