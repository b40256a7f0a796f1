//! A row for each comparison, for a spreadsheet or a data frame.

use anyhow::Result;
use judge::{Comparison, Timing, Verdict};
use model::terminal::printable;
use serde::Serialize;

use crate::input::Report;

/// The names of the fields of [`Row`], in order. It is written even if no row follows.
const HEADER: &str = "benchmark,metric,gpu,cell,baseline,unit,baseline_value,cell_value,ratio,\
                      low,high,threshold,rounds,verdict,gated,skipped,reason,accepted\n";

#[derive(Default, Serialize)]
struct Row {
    benchmark: String,
    metric: Option<String>,
    gpu: Option<String>,
    cell: String,
    baseline: Option<String>,
    unit: String,
    baseline_value: Option<f64>,
    cell_value: Option<f64>,
    ratio: Option<f64>,
    low: Option<f64>,
    high: Option<f64>,
    threshold: Option<f64>,
    rounds: usize,
    verdict: Option<Verdict>,
    gated: bool,
    skipped: bool,
    reason: Option<String>,
    accepted: Option<String>,
}

/// The report as CSV: a row for each comparison or, if there is none, for each timing.
pub fn render(report: &Report) -> Result<String> {
    let judgement = report.judgement;
    let mut writer = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(Vec::from(HEADER));
    for comparison in &judgement.comparisons {
        writer.serialize(comparison_row(comparison))?;
    }
    if judgement.comparisons.is_empty() {
        for timing in &judgement.timings {
            writer.serialize(timing_row(timing))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Makes text safe as a field. A spreadsheet runs a field that starts like a formula, quoted or
/// not, so such text gets an apostrophe in front.
fn inert(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@', ':']) {
        format!("'{text}")
    } else {
        text.into_owned()
    }
}

/// The CSV row of a comparison. Its text goes through `inert`, so that a spreadsheet cannot take a
/// name for a formula.
fn comparison_row(comparison: &Comparison) -> Row {
    Row {
        benchmark: inert(&comparison.benchmark),
        metric: comparison
            .metric
            .as_ref()
            .map(|metric| inert(metric.name())),
        gpu: comparison.gpu.as_deref().map(inert),
        cell: inert(&comparison.cell),
        baseline: Some(inert(&comparison.baseline)),
        unit: inert(&comparison.values.unit),
        baseline_value: comparison.values.baseline,
        cell_value: comparison.values.cell,
        ratio: comparison.ratio(),
        low: comparison.low(),
        high: comparison.high(),
        threshold: comparison.threshold(),
        rounds: comparison.rounds(),
        verdict: Some(comparison.verdict()),
        gated: comparison.gated,
        skipped: comparison.is_skipped(),
        reason: comparison.reason().as_deref().map(inert),
        accepted: comparison
            .accepted
            .as_ref()
            .map(|accepted| inert(&accepted.sentence())),
    }
}

/// The row of a timing that has no baseline, so the columns of a comparison stay empty.
fn timing_row(timing: &Timing) -> Row {
    Row {
        benchmark: inert(&timing.benchmark),
        metric: Some(inert(timing.metric.name())),
        gpu: timing.gpu.as_deref().map(inert),
        cell: inert(&timing.cell),
        unit: inert(&timing.unit),
        cell_value: Some(timing.value),
        rounds: timing.rounds,
        ..Row::default()
    }
}
