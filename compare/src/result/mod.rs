//! A result: raw samples, and all that is known of where they came from. Every report is a pure
//! function of it.

mod bisection;
mod csv;
mod merge;
pub mod migration;
mod outputs;
mod part;
mod shard;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use cuda_shim::Launch;
use cuda_shim::probes::DRIVER_LAUNCH;
use indexmap::IndexMap;
use launch_probe::driver::Gpu;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bundle::Contents;
use crate::design::Design;
use crate::files;
use crate::problem::Problem;
use crate::stored::{Stamp, Stored};
pub use bisection::{Bisection, Candidate, Over, Standing, Step};
pub use merge::merge;
pub use outputs::{Agreement, OutputCheck};
pub use part::{Part, PartKind};
pub use shard::Shard;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "cuda-compare result")]
pub struct Record {
    pub format: Stamp,
    pub design: Design,
    pub contents: Contents,
    /// A digest of the files that were measured.
    pub bundle: Option<String>,
    /// One for each GPU, or for each shard on it. A comparison never spans two.
    pub runs: Vec<Run>,
    /// Where the cells are the candidates of a search: one for each thing that was searched for.
    pub bisections: Vec<Bisection>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// In RFC 3339.
    pub started: Option<String>,
    pub machine: Option<Machine>,
    pub gpu: Option<Gpu>,
    pub shard: Option<Shard>,
    pub rounds: u32,
    pub seconds: f64,
    pub ending: Ending,
    /// What NVML and the kernel showed in each round.
    pub conditions: Vec<Conditions>,
    /// The runtime that each cell's workers really loaded.
    pub runtimes: BTreeMap<String, String>,
    pub benchmarks: IndexMap<String, Benchmark>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Saved between rounds, by a run that is still going or was killed.
    #[default]
    Unfinished,
    /// Everything was decided, or the last planned round was held.
    Complete,
    OutOfBudget,
    Interrupted,
    /// Nothing was timed, for this reason.
    NotMeasured(String),
    /// Taken by another harness, so no verdict ended it.
    Imported,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub os: String,
    pub kernel: String,
    pub cpu: String,
    pub cpus: usize,
    /// The NVIDIA driver's version.
    pub driver: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conditions {
    pub sm_mhz: Option<u32>,
    pub memory_mhz: Option<u32>,
    pub celsius: Option<u32>,
    /// Why the clocks were held down, if they were.
    pub throttled: Vec<String>,
    /// Processes on the GPU before the round's workers started.
    pub other_processes: Option<u32>,
    /// The share of the turns' time in which their CPU ran other programs.
    pub cpu_taken: Option<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Benchmark {
    /// Empty until it has run somewhere.
    pub metrics: IndexMap<String, Series>,
    /// Calls of the work in each turn.
    pub batch: Option<u32>,
    /// Per operation.
    pub bytes: Option<f64>,
    pub items: Option<f64>,
    /// The kernels or barriers in one operation. The floor of a threshold applies to each.
    pub gpu_steps: Option<f64>,
    /// The kernels that it launches, where that could be found out.
    pub launches: Vec<Launch>,
    /// Whether it is there for context, and so never gates.
    pub informs: bool,
    /// By cell.
    pub problems: BTreeMap<String, Problem>,
    /// One for each pair of cells whose outputs were set side by side.
    pub outputs: Vec<OutputCheck>,
    pub notes: Vec<String>,
    /// Set for what was found inside a program.
    pub part: Option<Part>,
}

pub const NANOSECONDS: &str = "ns";
pub const BYTES: &str = "bytes";
/// The metrics of a whole program.
pub const GPU_TIME: &str = "gpu_time";
pub const SPAN: &str = "span";
pub const WALL: &str = "wall";
/// Each with its length in nanoseconds. The micro sign and the Greek mu look alike.
pub const TIME_UNITS: [(&str, f64); 6] =
    [("ns", 1.0), ("us", 1e3), ("\u{b5}s", 1e3), ("\u{3bc}s", 1e3), ("ms", 1e6), ("s", 1e9)];

/// All samples of one metric of one benchmark.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    pub unit: String,
    #[serde(default)]
    pub higher_is_better: bool,
    pub blocks: Vec<Block>,
    /// By cell: why some or all of its runs gave no sample, though they did not fail.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lacking: BTreeMap<String, String>,
}

/// Cells that ran together in one round. Turn `k` of one is paired with turn `k` of another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Block {
    pub round: u32,
    /// By cell. A turn that gave no sample is null.
    pub turns: BTreeMap<String, Vec<Option<f32>>>,
}

impl Record {
    pub fn new(design: Design) -> Self {
        Self { format: Self::new_stamp(), design, ..Self::default() }
    }

    pub fn has_all_shards(&self) -> bool {
        let timed = self.runs.iter().filter(|run| run.rounds > 0).filter_map(|run| run.shard);
        let timed: BTreeSet<Shard> = timed.collect();
        timed.first().is_none_or(|shard| shard.count == timed.len())
    }
}

impl Run {
    /// Whether it ended by itself.
    pub fn has_ended(&self) -> bool {
        !matches!(self.ending, Ending::Unfinished | Ending::Interrupted)
    }

    /// Drops the samples of any round after `rounds`.
    pub fn forget_later_rounds(&mut self) {
        let series = self.benchmarks.values_mut().flat_map(|benchmark| benchmark.metrics.values_mut());
        series.for_each(|series| series.blocks.retain(|block| block.round <= self.rounds));
        for Benchmark { part, metrics, .. } in self.benchmarks.values_mut() {
            let blocks = || metrics.values().flat_map(|series| &series.blocks);
            let totals = part.iter_mut().flat_map(|part| part.calls.iter_mut().chain(&mut part.nanoseconds));
            totals.for_each(|(seat, runs)| {
                runs.truncate(blocks().filter(|it| it.turns.contains_key(seat)).count())
            });
        }
    }

    /// A part keeps the failures of its program, if that goes.
    pub fn retain(&mut self, wanted: impl Fn(&str) -> bool) {
        let (kept, gone): (IndexMap<_, _>, IndexMap<_, _>) =
            self.benchmarks.drain(..).partition(|it| wanted(&it.0));
        self.benchmarks = kept;
        for benchmark in self.benchmarks.values_mut() {
            if let Some(program) = benchmark.part.as_ref().and_then(|part| gone.get(&part.program)) {
                benchmark.problems.extend(program.problems.clone());
            }
        }
    }

    /// As happens with more shards than benchmarks.
    pub fn is_empty_shard(&self) -> bool {
        self.shard.is_some() && self.benchmarks.is_empty()
    }
}

impl Series {
    pub fn new(unit: &str) -> Self {
        Self { unit: unit.into(), ..Self::default() }
    }

    pub fn add(&mut self, block: Block) {
        self.blocks.extend((!block.turns.is_empty()).then_some(block));
    }
}

impl Block {
    /// Values that no ratio can be taken of become lost turns, and a cell with no others is left out.
    pub fn of<'a>(round: u32, cells: impl IntoIterator<Item = (&'a String, Vec<f64>)>) -> Self {
        let turn = |value: f64| Some(value as f32).filter(|value| value.is_normal() && *value > 0.0);
        let turns = cells
            .into_iter()
            .map(|(cell, values)| (cell.clone(), values.into_iter().map(turn).collect::<Vec<_>>()));
        Self { round, turns: turns.filter(|(_, turns)| turns.iter().any(Option::is_some)).collect() }
    }
}

impl Benchmark {
    pub fn named(name: &str) -> Self {
        Self { informs: name == DRIVER_LAUNCH, ..Self::default() }
    }

    pub fn series(&mut self, metric: &str, unit: &str) -> &mut Series {
        self.metrics.entry(metric.into()).or_insert_with(|| Series::new(unit))
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Stored for Record {
    const KIND: &str = "result";
    const SCHEMA: u32 = 2;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.format
    }

    fn migrate(&mut self, text: &str) -> serde_json::Result<()> {
        migration::from_schema_1(self, text)
    }
}

/// Whether the file starts as a result does, even if it is laid out anew, cut short or a little damaged.
pub fn is_at(path: &Path) -> bool {
    const START: &str = r#"{"format":{"kind":"result""#;
    const START_WITH_SORTED_KEYS: &str = r#"{"bisections":["#;
    let head = files::head_of(path).unwrap_or_default();
    let start: String = head.chars().filter(|letter| !letter.is_whitespace()).take(START.len()).collect();
    !start.is_empty() && START.starts_with(&start)
        || strsim::levenshtein(&start, START) <= 2
        || start.starts_with(START_WITH_SORTED_KEYS)
}

/// A stored result, or a CSV of samples.
pub fn read(path: &Path) -> Result<Record> {
    let text = files::read_text(path, files::DATA_LIMIT)?;
    if text.trim_start().starts_with('{') { Record::parse(&text, path) } else { csv::parse(&text, path) }
}
