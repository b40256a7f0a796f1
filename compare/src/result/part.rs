//! What was found inside a program.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GPU_TIME, Run, Series};

/// The share of `gpu_time` under which a kernel only informs.
const MINOR_SHARE: f64 = 0.001;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub program: String,
    pub kind: PartKind,
    /// In full, and the same in every toolkit.
    pub name: String,
    /// By cell: how many times it ran, in each traced run that it was in.
    pub calls: BTreeMap<String, Vec<u64>>,
    /// The same, for how long it ran in all.
    #[serde(default)]
    pub nanoseconds: BTreeMap<String, Vec<u64>>,
    /// The cells in which it takes under 0.1% of `gpu_time`.
    #[serde(default)]
    pub minor_in: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    Kernel,
    /// The launches of a kernel that have one grid, block and amount of shared memory.
    Shape,
    Copy,
    Call,
    /// A benchmark that the program timed itself, and wrote to a file.
    Reported,
}

impl PartKind {
    pub fn is_traced(self) -> bool {
        self != Self::Reported
    }
}

impl Part {
    pub fn new(program: &str, kind: PartKind, name: &str) -> Self {
        let (calls, nanoseconds, minor_in) = Default::default();
        Self { program: program.into(), kind, name: name.into(), calls, nanoseconds, minor_in }
    }
}

impl Series {
    /// The plain mean of a cell's samples, and how many there are.
    pub fn mean(&self, cell: &str) -> Option<(f64, usize)> {
        let samples = self.blocks.iter().filter_map(|block| block.turns.get(cell)).flatten().flatten();
        let (sum, count) = samples.fold((0.0, 0), |(sum, count), it| (sum + f64::from(*it), count + 1));
        (count > 0).then(|| (sum / count as f64, count))
    }
}

impl Run {
    pub fn find_minor_kernels(&mut self, program: &str) {
        let Some(total) = self.benchmarks.get(program).and_then(|it| it.metrics.get(GPU_TIME)).cloned()
        else {
            return;
        };
        let parts = self.benchmarks.values_mut().filter_map(|it| it.part.as_mut());
        for part in
            parts.filter(|it| it.program == program && matches!(it.kind, PartKind::Kernel | PartKind::Shape))
        {
            let is_minor = |(cell, runs): &(&String, &Vec<u64>)| {
                total
                    .mean(cell)
                    .is_some_and(|(total, _)| runs.iter().all(|it| (*it as f64) < MINOR_SHARE * total))
            };
            part.minor_in = part.nanoseconds.iter().filter(is_minor).map(|(cell, _)| cell.clone()).collect();
        }
    }
}
