//! Bencher's metric format: benchmark → measure → value and bounds. It has no place for a verdict,
//! and what was not measured is left out.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use judge::{Comparison, Timing};
use model::files;
use model::result::NANOSECONDS;
use serde::Serialize;

use crate::input::Report;

/// Bencher's limits on the names of benchmarks and measures, in bytes.
const LONGEST_BENCHMARK: usize = 1024;
const LONGEST_MEASURE: usize = 64;
/// A name that was cut ends in this many characters of its digest.
const DIGEST_LENGTH: usize = 8;

#[derive(Serialize)]
struct BoundedValue {
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    lower_value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upper_value: Option<f64>,
}

impl BoundedValue {
    /// A value with those ends of its interval that are finite, since JSON has no infinity.
    fn new(value: f64, low: Option<f64>, high: Option<f64>) -> Self {
        Self {
            value,
            lower_value: low.filter(|end| end.is_finite()),
            upper_value: high.filter(|end| end.is_finite()),
        }
    }
}

/// The file that is being put together.
struct BencherFile {
    /// The value of each measure of each benchmark.
    benchmarks: IndexMap<String, IndexMap<String, BoundedValue>>,
    /// Whether the benchmarks' names end in their GPU. A single GPU is Bencher's testbed, and stays
    /// out of the names.
    names_gpus: bool,
}

/// The timings and the ratios as input for Bencher's `json` adapter.
pub fn render(report: &Report) -> Result<String> {
    let judgement = report.judgement;
    let mut file = BencherFile {
        benchmarks: IndexMap::new(),
        names_gpus: !judgement
            .timings
            .iter()
            .map(|timing| &timing.gpu)
            .all_equal(),
    };
    for timing in &judgement.timings {
        file.add_timing(timing);
    }
    for comparison in &judgement.comparisons {
        file.add_comparison(comparison);
    }
    Ok(serde_json::to_string_pretty(&file.benchmarks)? + "\n")
}

impl BencherFile {
    /// Adds one cell's own value, under a measure that is named after its unit. Bencher, a service
    /// that tracks benchmarks over time, files each value under a benchmark and a measure.
    fn add_timing(&mut self, timing: &Timing) {
        // Bencher has `latency` built in, in nanoseconds. A measure must have a name.
        let measure = match timing.unit.trim() {
            NANOSECONDS => "latency",
            "" => "value",
            unit => unit,
        };
        let name = format!("{} {} [{}]", timing.benchmark, timing.metric, timing.cell);
        let value = BoundedValue::new(timing.value, timing.low, timing.high);
        self.add(name, timing.gpu.as_deref(), measure, value);
    }

    /// Adds a comparison's ratio, if it has one, for the Bencher service to track. For a known
    /// regression it also adds the largest ratio that the user has accepted.
    fn add_comparison(&mut self, comparison: &Comparison) {
        let (Some(metric), Some(ratio)) = (&comparison.metric, comparison.ratio()) else {
            return;
        };
        let Comparison {
            benchmark,
            cell,
            baseline,
            ..
        } = comparison;
        let name = format!("{benchmark} {metric} [{cell} vs {baseline}]");
        let gpu = comparison.gpu.as_deref();
        let value = BoundedValue::new(ratio, comparison.low(), comparison.high());
        self.add(name.clone(), gpu, "ratio", value);
        if let Some(acceptance) = &comparison.accepted
            && let Some(ceiling) = acceptance.ceiling
        {
            self.add(
                name,
                gpu,
                "ceiling",
                BoundedValue::new(1.0 + ceiling, None, None),
            );
        }
    }

    /// Sets one measure of one benchmark, with both names kept within Bencher's limits.
    fn add(
        &mut self,
        mut benchmark: String,
        gpu: Option<&str>,
        measure: &str,
        value: BoundedValue,
    ) {
        if self.names_gpus
            && let Some(gpu) = gpu
        {
            benchmark += &format!(" on {gpu}");
        }
        self.benchmarks
            .entry(shortened(benchmark, LONGEST_BENCHMARK))
            .or_default()
            .insert(shortened(measure.into(), LONGEST_MEASURE), value);
    }
}

/// Cuts a name to `limit` bytes. One that must be cut ends in a digest, so that it stays unlike the
/// others.
fn shortened(name: String, limit: usize) -> String {
    if name.len() <= limit {
        return name;
    }
    let suffix = format!(" {}", &files::digest([&name])[..DIGEST_LENGTH]);
    let end = name.floor_char_boundary(limit - suffix.len());
    format!("{}{suffix}", &name[..end])
}
