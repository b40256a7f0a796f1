//! The samples of one metric.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::{CellId, Participant};

/// The unit of every time that this tool measures.
pub const NANOSECONDS: &str = "ns";

/// The unit of amounts of memory.
pub const BYTES: &str = "bytes";

/// The units of time, each with its length in nanoseconds. The micro sign and the Greek mu look
/// alike, so both are here.
pub const TIME_UNITS: [(&str, f64); 6] = [
    ("ns", 1.0),
    ("us", 1e3),
    ("\u{b5}s", 1e3),
    ("\u{3bc}s", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
];

/// All samples of one metric of one benchmark.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    /// The unit of the samples, such as `ns`.
    pub unit: String,
    /// Whether a larger value is an improvement, as for a rate.
    #[serde(default)]
    pub higher_is_better: bool,
    /// Whether the metric is there for context, and so never gates.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub informs: bool,
    /// The samples, in a block for each group of cells that ran together in a round.
    pub blocks: Vec<Block>,
    /// The cells in which some or all runs gave no sample though they did not fail, each with the
    /// reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lacking: BTreeMap<CellId, String>,
}

/// The samples of cells that ran together in one round. Turn `k` of one cell is paired with turn
/// `k` of another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Block {
    /// The number of the round.
    pub round: u32,
    /// Whether one process, and so one CUDA context, held all the cells.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_one_process: bool,
    /// Whether a program's runs started side by side, and were each held until its turn on the GPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// The sample of each turn of each cell. A turn that gave no sample is null.
    pub turns: BTreeMap<Participant, Vec<Option<f32>>>,
}

/// The plain mean of some samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SampleMean {
    pub value: f64,
    /// How many samples it is the mean of.
    pub count: usize,
}

impl SampleMean {
    /// The plain mean of a cell's samples in these `blocks` and how many there are, or `None` if there are none.
    /// Unlike trimmed means, plain ones add up, as they must where a program's time is split among
    /// its kernels.
    pub fn of<'a>(blocks: impl IntoIterator<Item = &'a Block>, cell: &CellId) -> Option<Self> {
        let participant = cell.itself();
        let mut sum = 0.0;
        let mut count = 0;
        for block in blocks {
            let Some(turns) = block.turns.get(&participant) else {
                continue;
            };
            for sample in turns.iter().flatten() {
                sum += f64::from(*sample);
                count += 1;
            }
        }
        if count == 0 {
            return None;
        }
        Some(Self {
            value: sum / count as f64,
            count,
        })
    }
}

impl Series {
    /// A series with no samples yet, in which lower is better.
    pub fn new(unit: &str) -> Self {
        Self {
            unit: unit.into(),
            ..Self::default()
        }
    }

    /// The plain mean of a cell's samples in all blocks, or `None` if there are none.
    pub fn mean(&self, cell: &CellId) -> Option<SampleMean> {
        SampleMean::of(&self.blocks, cell)
    }

    /// Adds a block, unless no cell has turns in it.
    pub fn add(&mut self, block: Block) {
        if !block.turns.is_empty() {
            self.blocks.push(block);
        }
    }
}

impl Block {
    /// Gathers the samples of one round for storing, from the value of each timed batch of each
    /// cell that took part. A value that no ratio can be taken of counts as a missing sample, and a
    /// cell that has only such values is left out.
    pub fn of<'a>(
        round: u32,
        values: impl IntoIterator<Item = (&'a Participant, Vec<f64>)>,
    ) -> Self {
        let mut turns = BTreeMap::new();
        for (participant, values) in values {
            let samples: Vec<Option<f32>> = values.into_iter().map(as_sample).collect();
            if samples.iter().any(Option::is_some) {
                turns.insert(participant.clone(), samples);
            }
        }
        Self {
            round,
            turns,
            in_one_process: false,
            held: false,
        }
    }
}

/// `value` in the precision in which samples are stored, if it is then a positive, normal number.
fn as_sample(value: f64) -> Option<f32> {
    let sample = value as f32;
    (sample.is_normal() && sample > 0.0).then_some(sample)
}
