//! What was found inside a program.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::{CellId, Participant};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub program: String,
    pub kind: PartKind,
    /// In full, and the same in every toolkit.
    pub name: String,
    /// By cell: how many times it ran, in each traced run that it was in.
    pub calls: BTreeMap<Participant, Vec<u64>>,
    /// The same, for how long it ran in all.
    #[serde(default)]
    pub nanoseconds: BTreeMap<Participant, Vec<u64>>,
    /// The cells in which it takes under 0.1% of `kernel_time`.
    #[serde(default)]
    pub minor_in: BTreeSet<CellId>,
    /// By cell, for an operator: the kernels that take most of its time, the longest first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kernels: BTreeMap<CellId, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    Kernel,
    /// The launches of a kernel that have one grid, block and amount of shared memory.
    Shape,
    Copy,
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
    pub fn is_traced(self) -> bool {
        !matches!(self, Self::Reported | Self::Replay)
    }
}

impl Part {
    pub fn new(program: &str, kind: PartKind, name: &str) -> Self {
        let (calls, nanoseconds, minor_in, kernels) = Default::default();
        Self { program: program.into(), kind, name: name.into(), calls, nanoseconds, minor_in, kernels }
    }

    /// The full name of the kernel that it is, or is a shape of.
    pub fn kernel(&self) -> Option<&str> {
        match self.kind {
            PartKind::Kernel => Some(&self.name),
            PartKind::Shape => self.name.rsplit_once(" <<<").map(|(kernel, _)| kernel),
            _ => None,
        }
    }
}
