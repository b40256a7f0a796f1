//! Bencher's metric format: benchmark → measure → value and bounds. It has no place for a verdict,
//! and what was not measured is left out.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use model::files;
use model::result::NANOSECONDS;
use serde::Serialize;

use super::input::Report;

/// Bencher's limits on the names of benchmarks and measures.
const LONGEST_BENCHMARK: usize = 1024;
const LONGEST_MEASURE: usize = 64;

#[derive(Serialize)]
struct Metric {
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    lower_value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upper_value: Option<f64>,
}

pub fn render(report: &Report) -> Result<String> {
    let judgement = report.judgement;
    // One GPU is Bencher's testbed, and stays out of the names.
    let one_gpu = judgement.timings.iter().map(|timing| &timing.gpu).all_equal();
    let mut benchmarks: IndexMap<String, IndexMap<String, Metric>> = IndexMap::new();
    let mut add = |name: String, gpu: &Option<String>, measure: &str, value: f64, ends: [Option<f64>; 2]| {
        let gpu = gpu.as_ref().filter(|_| !one_gpu).map_or(String::new(), |gpu| format!(" on {gpu}"));
        let [lower_value, upper_value] = ends.map(|end| end.filter(|end| end.is_finite()));
        let measures = benchmarks.entry(within(name + &gpu, LONGEST_BENCHMARK)).or_default();
        measures.insert(within(measure.into(), LONGEST_MEASURE), Metric { value, lower_value, upper_value });
    };
    for it in &judgement.timings {
        // `latency` is built in, and in nanoseconds. A measure must have a name.
        let measure = match it.unit.trim() {
            NANOSECONDS => "latency",
            "" => "value",
            unit => unit,
        };
        add(
            format!("{} {} [{}]", it.benchmark, it.metric, it.cell),
            &it.gpu,
            measure,
            it.value,
            [it.low, it.high],
        );
    }
    for it in &judgement.comparisons {
        if let (Some(metric), Some(ratio)) = (&it.metric, it.ratio()) {
            let name = format!("{} {metric} [{} vs {}]", it.benchmark, it.cell, it.baseline);
            add(name.clone(), &it.gpu, "ratio", ratio, [it.low(), it.high()]);
            if let Some(ceiling) = it.accepted.as_ref().and_then(|accepted| accepted.ceiling) {
                add(name, &it.gpu, "ceiling", 1.0 + ceiling, [None; 2]);
            }
        }
    }
    Ok(serde_json::to_string_pretty(&benchmarks)? + "\n")
}

/// A name that must be cut ends in a digest, so that it stays unlike the others.
fn within(name: String, limit: usize) -> String {
    if name.len() <= limit {
        return name;
    }
    format!("{} {}", &name[..name.floor_char_boundary(limit - 9)], &files::digest([&name])[..8])
}
