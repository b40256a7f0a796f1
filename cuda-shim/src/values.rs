//! What crosses the cell's boundary, as plain Rust values.

use std::collections::BTreeMap;
use std::path::PathBuf;

use model::bundle::Process;
use serde::{Deserialize, Serialize};

use crate::bindings as abi;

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
    pub const ALL: [Self; abi::CUDA_COMPARE_METRICS as usize] =
        [Self::Enqueue, Self::Device, Self::RoundTrip, Self::Cold, Self::Cpu, Self::Memory];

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

    pub(crate) fn bit(self) -> u32 {
        1 << self as u32
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Benchmark {
    pub name: String,
    pub process: Process,
}

/// What the binary records of its own build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub compiler: [u32; 3],
    pub flags: String,
    pub host_compiler: String,
}

/// The CUDA runtime that a process really loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runtime {
    /// As `CUDART_VERSION` counts.
    pub number: u32,
    pub path: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub metrics: Vec<Metric>,
    pub largest_batch: u32,
    pub outputs: u32,
    /// Per call of the work.
    pub operations: f64,
    /// Per operation.
    pub gpu_steps: Option<f64>,
    pub bytes: Option<f64>,
    pub items: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub metrics: Vec<Metric>,
    pub batch: u32,
    pub warm_up: bool,
}

/// Nanoseconds per operation, or bytes for [`Metric::Memory`].
pub type Sample = BTreeMap<Metric, f64>;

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
    /// Relative and absolute, where the benchmark chose them.
    pub tolerance: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The toolkit, flags or GPU lack a feature.
    Skipped,
    /// The process cannot be trusted afterwards.
    Failed,
    /// The benchmark's own check of its output failed.
    Wrong,
    BlockerTimedOut,
    /// Out of GPU memory, or the GPU admits no more contexts.
    NoRoom,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    pub fn failed(message: impl ToString) -> Self {
        Self { kind: FaultKind::Failed, message: message.to_string() }
    }
}
