//! The benchmarks that are found inside a program by running it, such as its kernels.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::{CellId, Participant};

/// Something that was found inside a program and has a time of its own, such as a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    /// The name of the program.
    pub program: String,
    /// What kind of thing it is.
    pub kind: PartKind,
    /// Its full name, which is the same under every toolkit.
    pub name: String,
    /// For each cell, how many times it ran in each traced run that it was in.
    pub calls: BTreeMap<Participant, Vec<u64>>,
    /// For each cell, how long it ran in all in each traced run that it was in.
    #[serde(default)]
    pub nanoseconds: BTreeMap<Participant, Vec<u64>>,
    /// The cells in which it takes under 0.1% of `kernel_time`.
    #[serde(default)]
    pub minor_in: BTreeSet<CellId>,
    /// For each cell of an operator, the kernels that take most of its time, the longest first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kernels: BTreeMap<CellId, Vec<String>>,
    /// The kernel and the shape, if the part is the launches of a kernel that have one shape.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<KernelShape>,
}

/// A kernel, and one of the shapes that it is launched with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KernelShape {
    /// The kernel's full name.
    pub kernel: String,
    /// The grid, the block and the shared memory that it is launched with.
    #[serde(flatten)]
    pub shape: Shape,
}

/// The grid, the block and the shared memory of a launch.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Shape {
    /// How reports write it, as in `<<<64,256>>>`.
    pub label: String,
    /// Whether it stands for many shapes whose grids have a similar size.
    pub is_approximate: bool,
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.label.fmt(formatter)
    }
}

/// The kinds of thing that are found inside a program.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// All launches of one kernel.
    Kernel,
    /// The launches of a kernel that have one grid, block and amount of shared memory.
    Shape,
    /// The copies of memory of one kind.
    Copy,
    /// The calls to one function of the CUDA runtime.
    Call,
    /// The GPU work that is launched in an NVTX range.
    Range,
    /// The GPU work of one of PyTorch's operators, on inputs of one size.
    Operator,
    /// One launch of a kernel, timed outside the program.
    Replay,
    /// A benchmark that the program timed itself, and wrote to a file.
    Reported,
}

impl PartKind {
    /// Whether the times of such a part come from the trace of a run of its program.
    pub fn is_traced(self) -> bool {
        !matches!(self, Self::Reported | Self::Replay)
    }
}

impl Part {
    /// A kernel, copy or other timed thing inside `program`, with no calls or times recorded yet.
    pub fn new(program: &str, kind: PartKind, name: &str) -> Self {
        Self {
            program: program.into(),
            kind,
            name: name.into(),
            calls: BTreeMap::new(),
            nanoseconds: BTreeMap::new(),
            minor_in: BTreeSet::new(),
            kernels: BTreeMap::new(),
            shape: None,
        }
    }

    /// The full name of the kernel that this part is, or is one shape of.
    pub fn kernel(&self) -> Option<&str> {
        match self.kind {
            PartKind::Kernel => Some(&self.name),
            _ => self.shape.as_ref().map(|shape| shape.kernel.as_str()),
        }
    }
}
