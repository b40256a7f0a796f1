//! The report for programs. Keys may be added; none is ever removed or given another meaning.

use anyhow::Result;
use judge::explain::KernelRow;
use judge::{Gate, Judgement};
use model::cell::{Cell, Participant};
use model::cuda::Gpu;
use model::result::{Bisection, Ending, Machine, Shard, Step};
use schemars::JsonSchema;
use serde::Serialize;

use super::compose::headline;
use super::input::Report;

#[derive(Serialize, JsonSchema)]
#[schemars(title = "cuda-compare report")]
pub struct JsonReport<'a> {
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
    runtimes: &'a std::collections::BTreeMap<Participant, String>,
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
    let document = JsonReport {
        schema: 1,
        answer: headline(report),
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
