//! Imports pytest-benchmark's JSON, from `--benchmark-json` or `--benchmark-save`.

use anyhow::Result;
use serde::Deserialize;

use crate::imported::{Imported, NS_PER_SECOND, NamedOutcome, Time, Tool, known_times};

#[derive(Deserialize)]
struct File {
    benchmarks: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    fullname: String,
    stats: Statistics,
}

#[derive(Deserialize)]
struct Statistics {
    /// The median time, in seconds.
    median: Option<f64>,
}

/// Imports pytest-benchmark's JSON. Each test becomes a benchmark, with its median as the metric
/// `wall`.
pub fn parse(text: &str) -> Result<Imported> {
    let file: File = serde_json::from_str(text)?;
    let mut found = Vec::new();
    for test in file.benchmarks {
        let wall = test
            .stats
            .median
            .and_then(|seconds| Time::median([seconds * NS_PER_SECOND]));
        found.push(NamedOutcome {
            name: test.fullname,
            outcome: known_times([("wall", wall)]),
        });
    }
    Ok(Imported::of_benchmarks(Tool::Pytest, found))
}
