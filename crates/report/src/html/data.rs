//! The data that the page's scripts draw. Figures come worded, so that they read as in every other
//! format. The scripts rely on the names of the fields here.

use itertools::Itertools;
use judge::explain::{Findings, KernelRow, KernelTiming};
use judge::{Comparison, Timing, Verdict};
use model::cell::CellId;
use model::code::Diff;
use serde::Serialize;

use crate::compose::{diff_lines, diff_of, stories};
use crate::input::Report;
use crate::words;

/// The page holds this many of the kernels whose time did not move, since each may bring a diff.
const MOST_KERNELS: usize = 300;

#[derive(Serialize)]
pub struct PageData<'a> {
    comparisons: Vec<ComparisonData<'a>>,
    timings: Vec<TimingData<'a>>,
    code: Vec<CodeData<'a>>,
}

/// What is known of the code behind a benchmark, or of a kernel by its own name.
#[derive(Serialize)]
struct CodeData<'a> {
    name: &'a str,
    /// The baseline and the cell.
    cells: [&'a CellId; 2],
    sentences: Vec<String>,
    diff: Vec<String>,
}

#[derive(Serialize)]
struct ComparisonData<'a> {
    benchmark: &'a str,
    metric: &'a str,
    gpu: &'a str,
    cell: &'a CellId,
    baseline: &'a CellId,
    verdict: Verdict,
    gated: bool,
    accepted: bool,
    skipped: bool,
    /// Whether it is shown only with its program.
    aside: bool,
    /// The low end of the interval, the ratio, and the high end.
    span: Option<[f32; 3]>,
    threshold: Option<f32>,
    rounds: usize,
    /// The ratio in each round.
    ratios: Vec<f32>,
    remarks: Vec<String>,
    /// The text of the value before, the value after, the change, its interval and the threshold.
    words: [String; 5],
}

#[derive(Serialize)]
struct TimingData<'a> {
    benchmark: &'a str,
    metric: &'a str,
    gpu: &'a str,
    cell: &'a CellId,
    unit: &'a str,
    value: f32,
    /// The value in each round. It is given only if some cells were not paired, and so have no
    /// ratios to show.
    rounds: Vec<f32>,
    /// The text of the value, its margin and the throughput.
    words: [String; 3],
}

impl<'a> PageData<'a> {
    /// Gathers all of a report's comparisons and timings, and the findings on its code. The HTML
    /// report embeds them as JSON, from which its scripts draw the charts.
    pub fn of(report: &Report<'a>) -> Self {
        let judgement = report.judgement;
        // Cells that did not run in the same rounds have no ratios, so their times are drawn.
        let has_unpaired_cells = judgement
            .comparisons
            .iter()
            .any(|comparison| comparison.rounds() > 0 && comparison.round_ratios().is_empty());
        Self {
            comparisons: judgement.comparisons.iter().map(comparison_data).collect(),
            timings: judgement
                .timings
                .iter()
                .map(|timing| timing_data(timing, has_unpaired_cells))
                .collect(),
            code: judgement.code.iter().flat_map(code_data).collect(),
        }
    }
}

/// What the HTML report shows of the machine code when a row is selected: the causes and the diff.
/// There is an entry for each benchmark that got slower or faster, and for a limited number of the
/// kernels whose time did not move, since each may bring a long diff.
fn code_data(findings: &Findings) -> Vec<CodeData<'_>> {
    let mut entries = Vec::new();
    for verdict in [Verdict::Slower, Verdict::Faster] {
        for story in stories(findings, verdict) {
            entries.push(CodeData {
                name: &story.timing.benchmark,
                cells: [story.baseline, story.cell],
                sentences: story.sentences,
                diff: whole_diff(story.diff),
            });
        }
    }
    let unmoved = findings
        .kernels
        .iter()
        .filter(|kernel| !kernel.timing.as_ref().is_some_and(KernelTiming::moved));
    for kernel in unmoved.take(MOST_KERNELS) {
        entries.push(kernel_data(findings, kernel));
    }
    entries
}

/// A kernel's possible causes of a slowdown and its diff. It goes by the name of the benchmark that
/// timed it, if one did. The HTML report looks it up by that name when a row is selected.
fn kernel_data<'a>(findings: &Findings, kernel: &'a KernelRow) -> CodeData<'a> {
    let KernelRow { baseline, cell, .. } = kernel;
    let mut sentences = findings
        .causes
        .iter()
        .filter(|cause| cause.kernel.as_ref() == Some(&kernel.name))
        .filter(|cause| cause.baseline == *baseline && cause.cell == *cell)
        .map(|cause| cause.sentence.clone())
        .collect_vec();
    if kernel.same_code {
        sentences.push(format!(
            "The machine code of {} is identical.",
            kernel.short_name
        ));
    }
    CodeData {
        name: match &kernel.timing {
            Some(timing) => &timing.benchmark,
            None => &kernel.short_name,
        },
        cells: [baseline, cell],
        sentences,
        diff: whole_diff(diff_of(findings, &kernel.name, baseline, cell)),
    }
}

/// All the lines of a diff, or none if there is no diff.
fn whole_diff(diff: Option<&Diff>) -> Vec<String> {
    match diff {
        Some(diff) => diff_lines(diff, usize::MAX),
        None => Vec::new(),
    }
}

/// What the HTML report's scripts need to draw one comparison of a cell with its baseline, and its
/// rounds.
fn comparison_data(comparison: &Comparison) -> ComparisonData<'_> {
    let span = comparison.ratio().map(|ratio| {
        let low = comparison.low().unwrap_or(ratio);
        let high = comparison.high().unwrap_or(ratio);
        [drawable(low), drawable(ratio), drawable(high)]
    });
    let mut remarks = Vec::from_iter(comparison.reason());
    remarks.extend_from_slice(&comparison.notes);
    ComparisonData {
        benchmark: &comparison.benchmark,
        metric: comparison.metric_name(),
        gpu: comparison.gpu.as_deref().unwrap_or_default(),
        cell: &comparison.cell,
        baseline: &comparison.baseline,
        verdict: comparison.verdict(),
        gated: comparison.gated,
        accepted: comparison.is_accepted(),
        skipped: comparison.is_skipped(),
        // A detail, such as a copy or an API call, is shown only with its program.
        aside: comparison.is_detail(),
        span,
        threshold: comparison.threshold().map(rounded),
        rounds: comparison.rounds(),
        ratios: comparison
            .round_ratios()
            .iter()
            .copied()
            .map(drawable)
            .collect(),
        remarks,
        words: figures_in_page_order(comparison),
    }
}

/// A comparison's figures as text, in the order in which the page's script reads them.
fn figures_in_page_order(comparison: &Comparison) -> [String; 5] {
    let figures = words::figures(comparison);
    [
        figures.before,
        figures.after,
        figures.change,
        figures.interval,
        figures.threshold,
    ]
}

/// What the HTML report's scripts need to draw one cell's timing of a benchmark. The value of each
/// round is given only if `with_rounds`, which is for cells that have no paired ratios to draw.
fn timing_data(timing: &Timing, with_rounds: bool) -> TimingData<'_> {
    let rounds = if with_rounds {
        timing.round_values.iter().copied().map(rounded).collect()
    } else {
        Vec::new()
    };
    TimingData {
        benchmark: &timing.benchmark,
        metric: timing.metric.name(),
        gpu: timing.gpu.as_deref().unwrap_or_default(),
        cell: &timing.cell,
        unit: &timing.unit,
        value: rounded(timing.value),
        rounds,
        words: [
            words::amount(timing.value, &timing.unit),
            words::margin(timing.value, timing.high),
            words::throughput(timing),
        ],
    }
}

/// A ratio that is kept finite and above zero, since JSON has no infinity and a logarithmic scale
/// has no zero.
fn drawable(ratio: f64) -> f32 {
    const SMALLEST: f64 = 1e-30;
    const LARGEST: f64 = 1e30;
    rounded(ratio.clamp(SMALLEST, LARGEST))
}

/// A value in single precision, which is enough to draw with and a third as long in the file.
pub fn rounded(value: f64) -> f32 {
    value as f32
}
