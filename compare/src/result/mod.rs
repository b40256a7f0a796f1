//! A result: raw samples, and all that is known of where they came from. Every report is a pure
//! function of it.

mod csv;
mod problem;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use cuda_shim::Launch;
use indexmap::IndexMap;
use launch_probe::driver::Gpu;
use serde::{Deserialize, Serialize};

use crate::bundle::Contents;
use crate::design::Design;
use crate::files::{self, Stamp, Stored};
pub use problem::{Problem, ProblemKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: Stamp,
    pub design: Design,
    pub contents: Contents,
    /// One for each GPU. A comparison never spans two.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// In RFC 3339.
    pub started: Option<String>,
    pub machine: Option<Machine>,
    pub gpu: Option<Gpu>,
    pub rounds: u32,
    pub seconds: f64,
    pub ending: Ending,
    /// What NVML showed in each round.
    pub conditions: Vec<Conditions>,
    /// The runtime that each cell's workers really loaded.
    pub runtimes: BTreeMap<String, String>,
    pub benchmarks: IndexMap<String, Benchmark>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub os: String,
    pub kernel: String,
    pub cpu: String,
    pub cpus: usize,
    /// The NVIDIA driver's version.
    pub driver: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub sm_mhz: Option<u32>,
    pub memory_mhz: Option<u32>,
    pub celsius: Option<u32>,
    /// Why the clocks were held down, if they were.
    pub throttled: Vec<String>,
    /// Processes on the GPU before the round's workers started.
    pub other_processes: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Benchmark {
    /// Empty until it has run somewhere.
    pub metrics: IndexMap<String, Series>,
    /// Calls of the work in each turn.
    pub batch: Option<u32>,
    /// Per operation.
    pub bytes: Option<f64>,
    pub items: Option<f64>,
    /// The kernels that it launches, where that could be found out.
    pub launches: Vec<Launch>,
    /// Whether it is there for context, and so never gates.
    pub informs: bool,
    /// By cell.
    pub problems: BTreeMap<String, Problem>,
    pub mismatches: Vec<Mismatch>,
    /// How a cell's output differed from its own in another run, which clears the others of blame.
    pub unstable: Option<String>,
    pub notes: Vec<String>,
}

/// Two cells whose outputs differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    pub cell: String,
    pub baseline: String,
    pub reason: String,
}

pub const NANOSECONDS: &str = "ns";
pub const BYTES: &str = "bytes";

/// All samples of one metric of one benchmark.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub unit: String,
    #[serde(default)]
    pub higher_is_better: bool,
    pub blocks: Vec<Block>,
}

/// Cells that ran together in one round. Turn `k` of one is paired with turn `k` of another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub round: u32,
    /// By cell. A turn that gave no sample is null.
    pub turns: BTreeMap<String, Vec<Option<f32>>>,
}

impl Series {
    pub fn new(unit: &str) -> Self {
        Self { unit: unit.into(), ..Self::default() }
    }
}

impl Benchmark {
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Stored for Record {
    const KIND: &str = "result";
    const SCHEMA: u32 = 1;

    fn stamp(&self) -> &Stamp {
        &self.format
    }
}

/// A stored result, or a CSV of samples.
pub fn read(path: &Path) -> Result<Record> {
    let text = files::read_text(path, files::DATA_LIMIT)?;
    if text.trim_start().starts_with('{') { Record::parse(&text, path) } else { csv::parse(&text, path) }
}
