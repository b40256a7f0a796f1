//! All the rounds on one GPU.

use super::benchmark::Benchmark;
use super::part::PartKind;
use super::shard::Shard;
use crate::cell::Participant;
use crate::cuda::Gpu;
use crate::metric::Metric;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The share of `kernel_time` under which a kernel only informs.
const MINOR_SHARE: f64 = 0.001;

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
    pub runtimes: BTreeMap<Participant, String>,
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
            totals.for_each(|(participant, runs)| {
                runs.truncate(blocks().filter(|it| it.turns.contains_key(participant)).count())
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

    pub fn find_minor_kernels(&mut self, program: &str) {
        let totals = self.benchmarks.get(program).map(|own| &own.metrics);
        let total =
            totals.and_then(|totals| totals.get(&Metric::KernelTime).or(totals.get(&Metric::GpuTime)));
        let Some(total) = total.cloned() else { return };
        let parts = self.benchmarks.values_mut().filter_map(|it| it.part.as_mut());
        for part in parts.filter(|it| {
            it.program == program
                && matches!(
                    it.kind,
                    PartKind::Kernel | PartKind::Shape | PartKind::Range | PartKind::Operator
                )
        }) {
            let is_minor = |(it, runs): &(&Participant, &Vec<u64>)| {
                !it.is_control
                    && total
                        .mean(&it.cell)
                        .is_some_and(|(total, _)| runs.iter().all(|it| (*it as f64) < MINOR_SHARE * total))
            };
            part.minor_in = part.nanoseconds.iter().filter(is_minor).map(|(it, _)| it.cell.clone()).collect();
        }
    }
}
