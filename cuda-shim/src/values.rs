//! What crosses the cell's boundary, as plain Rust values.

use std::collections::BTreeMap;
use std::path::PathBuf;

use model::bundle::Process;
use serde::{Deserialize, Serialize};

use crate::bindings as abi;

/// A quantity that a turn can measure. Its value is its index in the ABI's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u32)]
pub enum Metric {
    Enqueue = abi::CUDA_COMPARE_ENQUEUE,
    Device = abi::CUDA_COMPARE_DEVICE,
    RoundTrip = abi::CUDA_COMPARE_ROUND_TRIP,
    Cold = abi::CUDA_COMPARE_COLD,
    Cpu = abi::CUDA_COMPARE_CPU,
    Memory = abi::CUDA_COMPARE_MEMORY,
}

impl Metric {
    pub const ALL: [Self; abi::CUDA_COMPARE_METRICS as usize] = [
        Self::Enqueue,
        Self::Device,
        Self::RoundTrip,
        Self::Cold,
        Self::Cpu,
        Self::Memory,
    ];

    /// The metric's name in results and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enqueue => "enqueue",
            Self::Device => "device",
            Self::RoundTrip => "round_trip",
            Self::Cold => "cold",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// The bit that stands for this metric in the ABI's sets of metrics.
    pub(crate) fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// A benchmark of a cell, and what it needs of its process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Benchmark {
    pub name: String,
    pub process: Process,
}

/// What a cell's library records of its own build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// The major, minor and patch numbers of nvcc's version.
    pub compiler: [u32; 3],
    pub flags: String,
    pub host_compiler: String,
}

/// The CUDA runtime that a process really loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runtime {
    /// The version as `CUDART_VERSION` gives it, such as 12040 for 12.4.
    pub number: u32,
    pub path: PathBuf,
}

/// What a benchmark says of itself once it has been set up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    /// The metrics that its turns can measure.
    pub metrics: Vec<Metric>,
    /// The most calls of the work that one turn may make.
    pub largest_batch: u32,
    /// How many buffers it has marked as outputs.
    pub outputs: u32,
    /// The operations in one call of the work. Samples are divided by this.
    pub operations: f64,
    /// The steps on the GPU in one operation, if the benchmark gives them.
    pub gpu_steps: Option<f64>,
    /// The bytes that one operation handles, if the benchmark gives them.
    pub bytes: Option<f64>,
    /// The items that one operation handles, if the benchmark gives them.
    pub items: Option<f64>,
}

/// An order to time one batch of calls of the open benchmark's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub metrics: Vec<Metric>,
    /// How many calls to make.
    pub batch: u32,
    /// Whether to run the work once, untimed, first.
    pub warm_up: bool,
}

/// What one turn measured, in nanoseconds per operation, or in bytes for [`Metric::Memory`].
pub type Sample = BTreeMap<Metric, f64>;

/// The kind of number that an output's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ElementKind {
    Signed,
    Unsigned,
    Float,
    BFloat,
}

/// A buffer that a benchmark marked for comparison with the baseline's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub kind: ElementKind,
    pub element_bytes: u32,
    pub elements: u64,
    /// The relative and the absolute tolerance, if the benchmark chose them.
    pub tolerance: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The toolkit, flags or GPU lack a feature.
    Skipped,
    /// Something went wrong, and the process cannot be trusted afterwards.
    Failed,
    /// The benchmark's own check of its output failed.
    Wrong,
    /// The kernel that holds the stream back timed out, so the turn gave no sample.
    BlockerTimedOut,
    /// The GPU is out of memory, or admits no more contexts.
    NoRoom,
}

/// Why a call into a cell did not succeed.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    /// A fault after which the process cannot be trusted.
    pub fn failed(message: impl ToString) -> Self {
        Self {
            kind: FaultKind::Failed,
            message: message.to_string(),
        }
    }
}
