//! What is measured of a benchmark, or searched for in a bisection.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// What is measured of a benchmark, or searched for in a bisection. It is stored as its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Metric {
    /// The host's time to issue the work, while the GPU is held back.
    Enqueue,
    /// The GPU's time for work that is already queued.
    Device,
    /// The time to issue the work and wait for it.
    RoundTrip,
    /// The time of the first use, in a fresh process.
    Cold,
    /// The CPU time that is spent during a round trip.
    Cpu,
    /// The GPU memory that is taken.
    Memory,
    /// How long the GPU ran any of a program's kernels or copies, with overlap counted once.
    GpuTime,
    /// A program's `gpu_time` without its copies.
    KernelTime,
    /// The time from a program's first GPU work to its last.
    Span,
    /// The host's time for the steps that a script repeats, with each part at its quickest.
    QuickestSteps,
    /// The most GPU memory that a program held, on its fullest GPU.
    PeakMemory,
    /// The time that a program's whole process takes, or a server's load.
    Wall,
    /// The time from a server's start until it is ready.
    TimeToReady,
    /// Whether what the benchmark computes is right.
    Output,
    /// Whether a user's command passes.
    Command,
    /// The registers of each of a kernel's threads.
    Registers,
    /// The bytes that a kernel spills from registers to the stack.
    SpillBytes,
    /// The stack of each of a kernel's threads.
    StackBytes,
    /// The number of instructions in a kernel's code.
    Instructions,
    /// A figure that a program prints, that another tool measured, or that is of a whole build.
    Named(String),
}

/// The name of the metric for the size of a binary.
pub const SIZE: &str = "size";
/// The name of the metric for the CPU time of a build.
pub const BUILD_TIME: &str = "build_time";
/// The figures of a whole build. A program's own figures may have these names too.
pub const OF_BUILDS: [&str; 3] = [SIZE, BUILD_TIME, "build_memory"];

/// The name of each metric that has a variant of its own.
const NAMES: &[(Metric, &str)] = &[
    (Metric::Enqueue, "enqueue"),
    (Metric::Device, "device"),
    (Metric::RoundTrip, "round_trip"),
    (Metric::Cold, "cold"),
    (Metric::Cpu, "cpu"),
    (Metric::Memory, "memory"),
    (Metric::GpuTime, "gpu_time"),
    (Metric::KernelTime, "kernel_time"),
    (Metric::Span, "span"),
    (Metric::QuickestSteps, "quickest_steps"),
    (Metric::PeakMemory, "peak_memory"),
    (Metric::Wall, "wall"),
    (Metric::TimeToReady, "time_to_ready"),
    (Metric::Output, "output"),
    (Metric::Command, "command"),
    (Metric::Registers, "registers"),
    (Metric::SpillBytes, "spill_bytes"),
    (Metric::StackBytes, "stack_bytes"),
    (Metric::Instructions, "instructions"),
];

impl Metric {
    /// The figures of a kernel's code.
    pub const OF_CODE: [Self; 4] = [
        Self::Registers,
        Self::SpillBytes,
        Self::StackBytes,
        Self::Instructions,
    ];

    /// The name that users type, reports show and results store.
    pub fn name(&self) -> &str {
        if let Self::Named(name) = self {
            return name;
        }
        let entry = NAMES.iter().find(|(metric, _)| metric == self);
        entry.expect("every variant is in NAMES").1
    }

    /// Whether the metric has the name of a figure of whole builds, such as `size`.
    pub fn is_of_builds(&self) -> bool {
        OF_BUILDS.contains(&self.name())
    }

    /// Whether the metric is a time that the GPU spent, and not the host.
    pub fn is_on_device(&self) -> bool {
        matches!(self, Self::Device | Self::GpuTime | Self::KernelTime)
            || self.name().ends_with("_device")
    }

    /// Whether the metric is one of a program's totals that only a trace gives.
    pub fn is_traced(&self) -> bool {
        matches!(
            self,
            Self::GpuTime | Self::KernelTime | Self::Span | Self::QuickestSteps | Self::PeakMemory
        )
    }
}

impl<T: AsRef<str>> From<T> for Metric {
    /// The built-in metric of this name, or else a metric that is known only by its name.
    fn from(text: T) -> Self {
        let text = text.as_ref();
        match NAMES.iter().find(|(_, name)| *name == text) {
            Some((metric, _)) => metric.clone(),
            None => Self::Named(text.into()),
        }
    }
}

impl From<Metric> for String {
    fn from(metric: Metric) -> Self {
        metric.name().into()
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl JsonSchema for Metric {
    fn schema_name() -> Cow<'static, str> {
        "Metric".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string" })
    }
}
