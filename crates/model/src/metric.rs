//! What is measured of a benchmark, or searched for in a bisection.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Metric {
    Enqueue,
    Device,
    RoundTrip,
    Cold,
    Cpu,
    Memory,
    GpuTime,
    /// `gpu_time` without copies.
    KernelTime,
    Span,
    Wall,
    /// Whether what it computes is right.
    Output,
    /// Whether a user's command passes.
    Command,
    Registers,
    SpillBytes,
    StackBytes,
    Instructions,
    /// A program's own figure, or another tool's.
    Named(String),
}

pub const SIZE: &str = "size";
pub const BUILD_TIME: &str = "build_time";
/// The figures of a whole build. A program's own figures may have these names too.
pub const OF_BUILDS: [&str; 3] = [SIZE, BUILD_TIME, "build_memory"];

const NAMES: [(Metric, &str); 16] = [
    (Metric::Enqueue, "enqueue"),
    (Metric::Device, "device"),
    (Metric::RoundTrip, "round_trip"),
    (Metric::Cold, "cold"),
    (Metric::Cpu, "cpu"),
    (Metric::Memory, "memory"),
    (Metric::GpuTime, "gpu_time"),
    (Metric::KernelTime, "kernel_time"),
    (Metric::Span, "span"),
    (Metric::Wall, "wall"),
    (Metric::Output, "output"),
    (Metric::Command, "command"),
    (Metric::Registers, "registers"),
    (Metric::SpillBytes, "spill_bytes"),
    (Metric::StackBytes, "stack_bytes"),
    (Metric::Instructions, "instructions"),
];

impl Metric {
    /// The figures of a kernel's code.
    pub const OF_CODE: [Self; 4] = [Self::Registers, Self::SpillBytes, Self::StackBytes, Self::Instructions];

    pub fn name(&self) -> &str {
        match self {
            Self::Named(name) => name,
            known => NAMES.into_iter().find(|(metric, _)| metric == known).map_or("", |(_, name)| name),
        }
    }

    pub fn is_of_builds(&self) -> bool {
        OF_BUILDS.contains(&self.name())
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self, Self::Device | Self::GpuTime | Self::KernelTime) || self.name().ends_with("_device")
    }

    /// Whether it is a total of a program's that only a trace gives.
    pub fn is_traced(&self) -> bool {
        matches!(self, Self::GpuTime | Self::KernelTime | Self::Span)
    }
}

impl<T: AsRef<str>> From<T> for Metric {
    fn from(text: T) -> Self {
        let known = NAMES.into_iter().find(|(_, name)| *name == text.as_ref());
        known.map_or_else(|| Self::Named(text.as_ref().into()), |(metric, _)| metric)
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
