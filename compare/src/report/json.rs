//! The report for programs. Keys may be added; none is ever removed or given another meaning.

use anyhow::Result;
use launch_probe::driver::Gpu;
use schemars::JsonSchema;
use serde::Serialize;

use super::Report;
use crate::design::Cell;
use crate::judge::explain::KernelRow;
use crate::judge::{Gate, Judgement};
use crate::result::{Bisection, Ending, Machine, Shard, Step};

#[derive(Serialize, JsonSchema)]
#[schemars(title = "cuda-compare report")]
pub struct Document<'a> {
    schema: u32,
    answer: String,
    gate: &'a Gate,
    #[serde(flatten)]
    judgement: &'a Judgement,
    kernels: Vec<&'a KernelRow>,
    steps: Vec<&'a Step>,
    bisections: Vec<&'a Bisection>,
    cells: Vec<&'a Cell>,
    runs: Vec<RunSummary<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct RunSummary<'a> {
    started: &'a Option<String>,
    gpu: &'a Option<Gpu>,
    shard: Option<Shard>,
    machine: &'a Option<Machine>,
    rounds: u32,
    seconds: f64,
    ending: &'a Ending,
    runtimes: &'a std::collections::BTreeMap<String, String>,
}

pub fn render(report: &Report) -> Result<String> {
    let runs = report.records.iter().flat_map(|record| &record.runs).map(|run| RunSummary {
        started: &run.started,
        gpu: &run.gpu,
        shard: run.shard,
        machine: &run.machine,
        rounds: run.rounds,
        seconds: run.seconds,
        ending: &run.ending,
        runtimes: &run.runtimes,
    });
    let bisections = || report.records.iter().flat_map(|record| &record.bisections);
    let document = Document {
        schema: 1,
        answer: report.headline(),
        gate: report.gate,
        judgement: report.judgement,
        kernels: report.judgement.code.iter().flat_map(|findings| &findings.kernels).collect(),
        steps: bisections().flat_map(|bisection| &bisection.steps).collect(),
        bisections: bisections().collect(),
        cells: report.records.iter().flat_map(|record| &record.design.cells).collect(),
        runs: runs.collect(),
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}
