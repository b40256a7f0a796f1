//! What the page's scripts draw. Figures come worded, so that they read as in every other format.

use judge::explain::{Findings, KernelTiming};
use judge::{Comparison, Timing, Verdict};
use model::cell::CellId;
use model::code::Diff;
use serde::Serialize;

use crate::compose::{diff_lines, diff_of, stories};
use crate::input::Report;
use crate::words;

/// Of those whose time did not move. Each may bring a diff.
const MOST_KERNELS: usize = 300;

#[derive(Serialize)]
pub struct Data<'a> {
    comparisons: Vec<Compared<'a>>,
    timings: Vec<Timed<'a>>,
    code: Vec<Coded<'a>>,
}

/// What is known of the code behind a benchmark, or of a kernel by its own name.
#[derive(Serialize)]
struct Coded<'a> {
    name: &'a str,
    cells: [&'a CellId; 2],
    sentences: Vec<String>,
    diff: Vec<String>,
}

#[derive(Serialize)]
struct Compared<'a> {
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
    /// The low end, the ratio and the high end.
    span: Option<[f32; 3]>,
    threshold: Option<f32>,
    rounds: usize,
    ratios: Vec<f32>,
    remarks: Vec<String>,
    /// Before, after, change, interval and threshold.
    words: [String; 5],
}

#[derive(Serialize)]
struct Timed<'a> {
    benchmark: &'a str,
    metric: &'a str,
    gpu: &'a str,
    cell: &'a CellId,
    unit: &'a str,
    value: f32,
    /// Only where some cells were not paired, and so have no ratios to show.
    rounds: Vec<f32>,
    /// Value, margin and throughput.
    words: [String; 3],
}

impl<'a> Data<'a> {
    pub fn of(report: &Report<'a>) -> Self {
        let judgement = report.judgement;
        let unpaired = judgement.comparisons.iter().any(|it| it.rounds() > 0 && it.round_ratios().is_empty());
        Self {
            comparisons: judgement.comparisons.iter().map(compared).collect(),
            code: judgement.code.iter().flat_map(coded).collect(),
            timings: judgement.timings.iter().map(|timing| timed(timing, unpaired)).collect(),
        }
    }
}

fn coded(findings: &Findings) -> Vec<Coded<'_>> {
    let lines = |diff: Option<&Diff>| diff.map(|it| diff_lines(it, usize::MAX)).unwrap_or_default();
    let moved = [Verdict::Slower, Verdict::Faster].into_iter().flat_map(|it| stories(findings, it));
    let moved = moved.map(|it| Coded {
        name: &it.timing.benchmark,
        cells: it.cells,
        sentences: it.sentences,
        diff: lines(it.diff),
    });
    let others = findings.kernels.iter().filter(|row| !row.timing.as_ref().is_some_and(KernelTiming::moved));
    let others = others.take(MOST_KERNELS).map(|row| {
        let cells = [&row.baseline, &row.cell];
        let causes = findings
            .causes
            .iter()
            .filter(|it| it.kernel.as_ref() == Some(&row.name) && [&it.baseline, &it.cell] == cells);
        let same = row.same_code.then(|| format!("The machine code of {} is identical.", row.short_name));
        Coded {
            name: row.timing.as_ref().map_or(&row.short_name, |it| &it.benchmark),
            cells,
            sentences: causes.map(|it| it.sentence.clone()).chain(same).collect(),
            diff: lines(diff_of(findings, &row.name, cells)),
        }
    });
    moved.chain(others).collect()
}

fn compared(it: &Comparison) -> Compared<'_> {
    // JSON has no infinity, and a logarithmic scale no zero.
    let drawable = |ratio: f64| rounded(ratio.clamp(1e-30, 1e30));
    Compared {
        benchmark: &it.benchmark,
        metric: it.metric_name(),
        gpu: it.gpu.as_deref().unwrap_or_default(),
        cell: &it.cell,
        baseline: &it.baseline,
        verdict: it.verdict(),
        gated: it.gated,
        accepted: it.is_accepted(),
        skipped: it.is_skipped(),
        aside: it.is_aside(),
        span: it
            .ratio()
            .map(|ratio| [it.low().unwrap_or(ratio), ratio, it.high().unwrap_or(ratio)].map(drawable)),
        threshold: it.threshold().map(rounded),
        rounds: it.rounds(),
        ratios: it.round_ratios().iter().copied().map(drawable).collect(),
        remarks: it.reason().into_iter().chain(it.notes.clone()).collect(),
        words: words::figures(it),
    }
}

fn timed(it: &Timing, with_rounds: bool) -> Timed<'_> {
    Timed {
        benchmark: &it.benchmark,
        metric: it.metric.name(),
        gpu: it.gpu.as_deref().unwrap_or_default(),
        cell: &it.cell,
        unit: &it.unit,
        value: rounded(it.value),
        rounds: it.round_values.iter().copied().filter(|_| with_rounds).map(rounded).collect(),
        words: [words::amount(it.value, &it.unit), words::margin(it.value, it.high), words::throughput(it)],
    }
}

/// Enough to draw with, and a third as long in the file.
pub fn rounded(value: f64) -> f32 {
    value as f32
}
