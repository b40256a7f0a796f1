//! pytest-benchmark, from `--benchmark-json` or `--benchmark-save`. Its times are in seconds.

use anyhow::Result;
use serde::Deserialize;

use crate::imported::{Imported, Time, Tool, by_name, times};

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
    median: Option<f64>,
}

pub fn parse(text: &str) -> Result<Imported> {
    let file: File = serde_json::from_str(text)?;
    let timed = |it: Test| (it.fullname, times([("wall", Time::median(it.stats.median.map(|it| it * 1e9)))]));
    Ok(Imported::new(Tool::Pytest, by_name(file.benchmarks.into_iter().map(timed))))
}
