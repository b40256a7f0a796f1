//! One metric of one benchmark, with its samples reduced to rounds.

use model::cell::CellId;
use model::design::{Design, Pair};
use model::metric::Metric;
use model::result::levels::{Levels, levels, mean};
use model::result::{Benchmark, Block, SampleMean, Series};

use crate::sharing;

/// Lost turns in fewer rounds than this are put down to chance.
const FEWEST_LOSSY_ROUNDS: usize = 3;

/// One metric of one benchmark, with its samples reduced to rounds.
pub(crate) struct ObservedMetric<'a> {
    pub name: &'a Metric,
    pub series: &'a Series,
    /// The blocks of the series that count. Rounds in a shared process may have been set aside.
    pub blocks: Vec<&'a Block>,
    /// The logarithm of each participant's value in each of those blocks' rounds.
    pub levels: Levels<'a>,
}

impl<'a> ObservedMetric<'a> {
    /// Reduces the samples of `metric` to one value for each cell and round, since samples within a
    /// process are not independent. Rounds that cannot be trusted are left out. `benchmark` must
    /// have that metric.
    pub(super) fn new(
        design: &Design,
        benchmark_name: &str,
        benchmark: &'a Benchmark,
        metric: &'a Metric,
    ) -> Self {
        let blocks = sharing::trusted_blocks(design, benchmark_name, benchmark, metric);
        Self {
            name: metric,
            series: &benchmark.metrics[metric],
            levels: levels(&blocks),
            blocks,
        }
    }

    /// The geometric mean of a cell's rounds, or `None` if it has no samples.
    pub(super) fn value(&self, cell: &CellId) -> Option<f64> {
        let levels = self.levels.get(&cell.itself())?;
        Some(mean(levels).exp())
    }

    /// The plain mean of a cell's turns in the rounds that count, in which stalls count.
    pub(super) fn plain_mean(&self, cell: &CellId) -> Option<f64> {
        SampleMean::of(self.blocks.iter().copied(), cell).map(|mean| mean.value)
    }

    /// Whether shared or held rounds were left out, for disagreeing with the others.
    pub(super) fn has_rounds_set_aside(&self) -> bool {
        self.blocks.len() < self.series.blocks.len()
    }

    pub(super) fn has_samples(&self, cell: &CellId) -> bool {
        self.levels.contains_key(&cell.itself())
    }

    /// Why some or all of the samples of one of the pair's cells are missing, if any are. The
    /// missing samples may be the slow ones, so the rest cannot clear the cell.
    pub(super) fn why_samples_lack(&self, pair: &Pair) -> Option<String> {
        for cell in [pair.cell, pair.baseline] {
            if let Some(why) = self.series.lacking.get(cell) {
                return Some(format!("{cell}: {why}"));
            }
            // A turn is one timed batch. If the baseline loses turns too, the cell is not to blame.
            if cell == pair.cell && self.loses_turns(cell) && !self.loses_turns(pair.baseline) {
                return Some(format!(
                    "{cell}: in most rounds a turn gave no time, as a long stall would"
                ));
            }
            if !self.has_samples(cell) {
                return Some(format!("there are no samples for {cell}"));
            }
        }
        None
    }

    /// Whether, in most of a cell's rounds, at least one timed batch gave no sample. A long stall
    /// does that, so the samples that are left cannot clear the cell.
    fn loses_turns(&self, cell: &CellId) -> bool {
        let participant = cell.itself();
        let rounds = self
            .blocks
            .iter()
            .filter_map(|block| block.turns.get(&participant));
        let lossy_rounds = rounds.clone().filter(|turns| turns.contains(&None)).count();
        lossy_rounds >= FEWEST_LOSSY_ROUNDS && 2 * lossy_rounds > rounds.count()
    }

    /// The metric that this one is pooled with to estimate noise. `kernel_time` is as noisy as a
    /// kernel's `device` time. `gpu_time` is not, since it also holds copies.
    pub(super) fn noise_kind(&self) -> &'a Metric {
        if *self.name == Metric::KernelTime {
            &Metric::Device
        } else {
            self.name
        }
    }
}
