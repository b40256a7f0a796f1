//! Says which of a program's kernels, copies and other parts its change in time comes from.

mod account;
mod usage;

use itertools::Itertools;
use model::cell::CellId;
use model::design::{Design, Pair};
use model::metric::Metric;
use model::result::{Agreement, Benchmark, PartKind, Run, SampleMean};
use schemars::JsonSchema;
use serde::Serialize;

use crate::comparison::Comparison;
use crate::provenance::SameCode;
use crate::rule::Verdict;
use crate::sharing;
use account::GpuTimeKind;
use usage::{Side, Usage};

/// One program in one cell, against a baseline.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Attribution {
    pub program: String,
    pub gpu: Option<String>,
    pub cell: CellId,
    pub baseline: CellId,
    /// The verdict on the program's `wall`, or on its `gpu_time` if it has no `wall`.
    pub verdict: Verdict,
    pub ratio: Option<f64>,
    pub gpu_time: Option<Total>,
    pub kernel_time: Option<Total>,
    /// The time from the first GPU work to the last. What it lost beyond `gpu_time` is idle time.
    pub span: Option<Total>,
    /// For a script that is bound by the host, the time of its repeated steps at their quickest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quickest_steps: Option<Total>,
    /// For a server, the time from its start until it was ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_to_ready: Option<Total>,
    /// The contributions that add up to what `gpu_time` lost, with the most time lost first.
    pub account: Vec<Contribution>,
    /// The parts that both cells run, with the most time lost first.
    pub parts: Vec<Share>,
    /// The kernels that only the cell launches, the longest-running first.
    pub only_in_cell: Vec<String>,
    /// The kernels that only the baseline launches, the longest-running first.
    pub only_in_baseline: Vec<String>,
    /// The share of the cell's GPU work that lies in PyTorch's operators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_operators: Option<f64>,
    /// How much of the kernels' time ran code that is the same in both cells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_code: Option<SameCode>,
    /// How what the program prints differs between the cells.
    pub printed: Option<String>,
    /// What else differed in what the program printed or wrote, and was not judged.
    pub unjudged: Vec<String>,
    /// The work in a run that was left out as a library's autotuning: in the baseline, and in the
    /// cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autotuning_ns: Option<[u64; 2]>,
    /// The mean time in a script's run for which the GPU waited before first uses of kernels and
    /// operators, which `span` leaves out: in the baseline, and in the cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_use_ns: Option<[f64; 2]>,
}

/// The change in one of a program's totals. Times are means over runs.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Total {
    pub verdict: Verdict,
    pub ratio: f64,
    pub baseline_ns: f64,
    pub lost_ns: f64,
}

/// One entry in the account of what a program's `gpu_time` lost. Times are per run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Contribution {
    #[serde(flatten)]
    pub loss: Loss,
    pub baseline_ns: f64,
    pub lost_ns: f64,
}

/// A way in which a program can lose, or gain, time on the GPU.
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

/// The change in one part of a program that both cells run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Share {
    pub benchmark: String,
    pub kind: PartKind,
    pub verdict: Verdict,
    /// The ratio of the time per launch or call.
    pub ratio: f64,
    pub baseline_calls: f64,
    pub calls: f64,
    /// The part's time in one run of the program in the baseline.
    pub baseline_ns: f64,
    pub lost_ns: f64,
    /// The time lost, in percent of the baseline's wall time.
    pub points: Option<f64>,
    /// For an operator, the kernels that take most of its time: in the baseline, and in the cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<[Vec<String>; 2]>,
}

impl Share {
    /// Whether the part loses time in a run, and is launched or called more often than before.
    pub fn loses_by_more_calls(&self) -> bool {
        self.lost_ns > 0.0 && self.calls.round() > self.baseline_calls.round()
    }
}

/// Says, for each program of `run` and each pair of cells, which kernels and copies its change in
/// time comes from and how its output differs. A program with neither to tell is left out.
/// `comparisons` must be those of `run`.
pub(crate) fn attribute(
    design: &Design,
    run: &Run,
    comparisons: &[Comparison],
) -> Vec<Attribution> {
    let by_program_and_pair = comparisons
        .iter()
        .filter_map(|comparison| {
            let program = traced_program(run, comparison)?;
            Some((
                (program, &comparison.cell, &comparison.baseline),
                comparison,
            ))
        })
        .into_group_map();

    let mut attributions = Vec::new();
    for headline in comparisons
        .iter()
        .filter(|comparison| is_headline(run, comparison))
    {
        let key = (&headline.benchmark, &headline.cell, &headline.baseline);
        if let Some(related) = by_program_and_pair.get(&key) {
            let program = ComparedProgram {
                design,
                run,
                benchmark: &run.benchmarks[&headline.benchmark],
                headline,
                comparisons: related,
            };
            attributions.extend(program.attribution());
        }
    }
    attributions
}

/// The name of the program whose time a comparison helps to break down: its own benchmark, or the
/// program that holds its kernel or other part. It is `None` for a part that no trace gives, such
/// as a replayed launch, since that is no share of the program's time.
fn traced_program<'a>(run: &'a Run, comparison: &'a Comparison) -> Option<&'a String> {
    match &run.benchmarks.get(&comparison.benchmark)?.part {
        Some(part) if part.kind.is_traced() => Some(&part.program),
        Some(_) => None,
        None => Some(&comparison.benchmark),
    }
}

/// Whether a comparison has a ratio and speaks for a whole program. That is the one on `wall`, or
/// on `gpu_time` for a profile from elsewhere, which has no `wall`.
fn is_headline(run: &Run, comparison: &Comparison) -> bool {
    if comparison.part.is_some() || comparison.ratio().is_none() {
        return false;
    }
    let has_wall = run.benchmarks[&comparison.benchmark]
        .metrics
        .contains_key(&Metric::Wall);
    let metric = if has_wall {
        Metric::Wall
    } else {
        Metric::GpuTime
    };
    comparison.metric == Some(metric)
}

/// One program in one pair of cells, with all the comparisons that were made of it.
struct ComparedProgram<'a> {
    design: &'a Design,
    run: &'a Run,
    benchmark: &'a Benchmark,
    /// The comparison that speaks for the whole program.
    headline: &'a Comparison,
    /// The comparisons of the program's totals and of its traced parts.
    comparisons: &'a [&'a Comparison],
}

impl ComparedProgram<'_> {
    /// What a report says of this program: how its totals moved, which kernels and copies account
    /// for that, and how its output differs. It is `None` if there is none of that to tell,
    /// nor a server's start.
    fn attribution(&self) -> Option<Attribution> {
        let usages = Usage::all(self);
        let printed = self.printed_difference();
        let unjudged = self.unjudged_differences();
        let time_to_ready = self.total(&Metric::TimeToReady);
        if usages.is_empty() && printed.is_none() && unjudged.is_empty() && time_to_ready.is_none()
        {
            return None;
        }
        let headline = self.headline;
        let gpu_time = self.total(&Metric::GpuTime);
        let span = self.total(&Metric::Span);
        // `span` is known only where the trace has the start and the end of each piece of work.
        let kind = if span.is_some() {
            GpuTimeKind::BusyTime
        } else {
            GpuTimeKind::SumOfKernels
        };
        Some(Attribution {
            program: headline.benchmark.clone(),
            gpu: headline.gpu.clone(),
            cell: headline.cell.clone(),
            baseline: headline.baseline.clone(),
            verdict: headline.verdict(),
            ratio: headline.ratio(),
            gpu_time,
            kernel_time: self.total(&Metric::KernelTime),
            span,
            quickest_steps: self.total(&Metric::QuickestSteps),
            time_to_ready,
            account: gpu_time.map_or(Vec::new(), |total| account::of(&usages, total, kind)),
            parts: usage::shares(&usages, headline),
            only_in_cell: usage::names(&usage::kernels_only_in(&usages, Side::Cell)),
            only_in_baseline: usage::names(&usage::kernels_only_in(&usages, Side::Baseline)),
            in_operators: usage::share_in_operators(&usages),
            // This needs the whole record, so it is filled in later.
            same_code: None,
            printed,
            unjudged,
            autotuning_ns: self.autotuning_ns(),
            first_use_ns: self.first_use_ns(),
        })
    }

    /// The change in one of the program's totals, such as `gpu_time`, against which a report sets
    /// the losses of single kernels. It is `None` if either cell lacks any of its samples.
    fn total(&self, metric: &Metric) -> Option<Total> {
        let Comparison { baseline, cell, .. } = self.headline;
        let comparison = self.comparisons.iter().find(|comparison| {
            comparison.part.is_none() && comparison.metric.as_ref() == Some(metric)
        })?;
        let series = self.benchmark.metrics.get(metric)?;
        if series.lacking.contains_key(baseline) || series.lacking.contains_key(cell) {
            return None;
        }
        let blocks = if *metric == Metric::GpuTime {
            // The parts are means over all rounds, and must add up to this total.
            series.blocks.iter().collect()
        } else {
            sharing::trusted_blocks(
                self.design,
                &self.headline.benchmark,
                self.benchmark,
                metric,
            )
        };
        let baseline_ns = SampleMean::of(blocks.iter().copied(), baseline)?.value;
        let cell_ns = SampleMean::of(blocks, cell)?.value;
        Some(Total {
            verdict: comparison.verdict(),
            ratio: comparison.ratio()?,
            baseline_ns,
            lost_ns: cell_ns - baseline_ns,
        })
    }

    /// The two cells in which the program is compared, in the form by which the check of their
    /// outputs is looked up.
    fn pair(&self) -> Pair<'_> {
        Pair {
            cell: &self.headline.cell,
            baseline: &self.headline.baseline,
            axis: &self.headline.axis,
            gated: self.headline.gated,
        }
    }

    /// How the two cells' outputs differ, or why they could not be checked. It is `None` if they
    /// agree.
    fn printed_difference(&self) -> Option<String> {
        match &self.benchmark.output_objection(&self.pair())?.agreement {
            Agreement::Differs(how) | Agreement::Unchecked(how) => Some(how.clone()),
            Agreement::Agrees => None,
        }
    }

    /// The differences between the two cells' outputs that the check noticed, but that do not make
    /// the verdict `wrong`. The report lists them for the user to weigh.
    fn unjudged_differences(&self) -> Vec<String> {
        let pair = self.pair();
        let check = self
            .benchmark
            .outputs
            .iter()
            .find(|check| check.is_of(&pair));
        check.map_or(Vec::new(), |check| check.unjudged.clone())
    }

    /// The mean wait before first uses in the baseline and in the cell, if there was any in either.
    fn first_use_ns(&self) -> Option<[f64; 2]> {
        let of = |cell: &CellId| {
            let runs = self.benchmark.first_use_ns.get(cell);
            let runs = runs.map_or(&[][..], Vec::as_slice);
            runs.iter().map(|ns| *ns as f64).sum::<f64>() / runs.len().max(1) as f64
        };
        let both = [of(&self.headline.baseline), of(&self.headline.cell)];
        if both == [0.0, 0.0] { None } else { Some(both) }
    }

    /// The GPU time that libraries spent trying out kernels in the baseline and in the cell, if
    /// there was any in either. It is left out of the totals, so the report says how much it was.
    fn autotuning_ns(&self) -> Option<[u64; 2]> {
        let of = |cell: &CellId| self.benchmark.autotuning_ns.get(cell).copied().unwrap_or(0);
        let both = [of(&self.headline.baseline), of(&self.headline.cell)];
        if both == [0, 0] { None } else { Some(both) }
    }
}
