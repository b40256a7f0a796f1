//! Reduces the turns of two cells to one number for each round. Samples within a process are not
//! independent, so only whole rounds count as samples.

use std::collections::HashSet;

use itertools::Itertools;
use model::cell::Participant;
use model::result::Block;
use model::result::levels::{Levels, level, mean, present, trimmed_mean};

/// What the rounds of one comparison gave, as logarithms.
#[derive(Clone, Debug)]
pub(crate) enum Rounds {
    /// The logarithm of cell ÷ baseline in each round in which the two ran together.
    Paired(Vec<f64>),
    /// The logarithm of each side's own value in each of its rounds, where they never ran together.
    Unpaired { cell: Vec<f64>, baseline: Vec<f64> },
}

/// The rounds of one comparison, with their turns averaged in two ways.
#[derive(Clone, Debug)]
pub(crate) struct Evidence {
    /// The rounds by trimmed means, which leave out spikes.
    pub typical: Rounds,
    /// The rounds by plain means, in which stalls count.
    pub plain: Rounds,
}

/// Reduces the timed batches of `cell` and `baseline` to one number a round for the statistical
/// test, since batches within a process are not independent. `levels` has the logarithm of each
/// one's own value in each round of `blocks`. The numbers are ratios if the two ever ran together,
/// and the result is `None` unless both have samples.
pub(crate) fn gather(
    blocks: &[&Block],
    levels: &Levels,
    cell: &Participant,
    baseline: &Participant,
) -> Option<Evidence> {
    let cell_levels = levels.get(cell)?;
    let baseline_levels = levels.get(baseline)?;
    if let Some(paired) = gather_paired(blocks, cell, baseline) {
        return Some(paired);
    }
    Some(Evidence {
        typical: Rounds::Unpaired {
            cell: cell_levels.clone(),
            baseline: baseline_levels.clone(),
        },
        plain: Rounds::Unpaired {
            cell: plain_levels(blocks, cell),
            baseline: plain_levels(blocks, baseline),
        },
    })
}

/// The log ratio of `cell` to `baseline` in each round in which they ran side by side, so that the
/// machine's drift cancels, or `None` if they never did. A block holds the samples of cells that
/// ran together. Where several of one round hold both, only the first counts, since a round is one
/// sample.
fn gather_paired(
    blocks: &[&Block],
    cell: &Participant,
    baseline: &Participant,
) -> Option<Evidence> {
    let mut typical = Vec::new();
    let mut plain = Vec::new();
    let mut counted_rounds = HashSet::new();
    for block in blocks {
        if let Some(cell_turns) = block.turns.get(cell)
            && let Some(baseline_turns) = block.turns.get(baseline)
            && let Some(log_ratio) = typical_log_ratio(cell_turns, baseline_turns)
            && counted_rounds.insert(block.round)
        {
            typical.push(log_ratio);
            plain.push(plain_log_ratio(cell_turns, baseline_turns).unwrap_or(log_ratio));
        }
    }
    if typical.is_empty() {
        return None;
    }
    Some(Evidence {
        typical: Rounds::Paired(typical),
        plain: Rounds::Paired(plain),
    })
}

/// The one number that a round gives the statistical test: the mean of the log ratios of its turns,
/// which are timed batches, trimmed so that spikes do not count. If no turn has a sample on both
/// sides, it is the difference between the two sides' own trimmed means.
fn typical_log_ratio(cell: &[Option<f32>], baseline: &[Option<f32>]) -> Option<f64> {
    let mut log_ratios = Vec::new();
    for turn in cell.iter().zip(baseline) {
        if let (Some(cell_value), Some(baseline_value)) = turn {
            let log_ratio = (f64::from(*cell_value) / f64::from(*baseline_value)).ln();
            if log_ratio.is_finite() {
                log_ratios.push(log_ratio);
            }
        }
    }
    if log_ratios.is_empty() {
        Some(level(cell)? - level(baseline)?)
    } else {
        Some(trimmed_mean(&mut log_ratios))
    }
}

/// The logarithm of the ratio of the plain means of one round's turns.
fn plain_log_ratio(cell: &[Option<f32>], baseline: &[Option<f32>]) -> Option<f64> {
    Some(plain_level(cell)? - plain_level(baseline)?)
}

/// The logarithm of a cell's untrimmed mean time in each of its rounds. It shows the stalls that a
/// trimmed mean hides, for cells that never ran together and so have no ratios.
fn plain_levels(blocks: &[&Block], participant: &Participant) -> Vec<f64> {
    blocks
        .iter()
        .filter(|block| block.turns.contains_key(participant))
        // A cell may run in several groups in a round, but a round is only one sample.
        .unique_by(|block| block.round)
        .filter_map(|block| plain_level(&block.turns[participant]))
        .collect()
}

/// The logarithm of the plain mean of one round's timed batches, or `None` if none gave a sample.
/// Nothing is trimmed, so that stalls count.
fn plain_level(turns: &[Option<f32>]) -> Option<f64> {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in present(turns) {
        sum += value;
        count += 1.0;
    }
    if count == 0.0 {
        return None;
    }
    Some((sum / count).ln())
}

impl Evidence {
    /// Evidence whose two kinds of mean agree, as where a round has one sample or no turn stalls.
    #[cfg(test)]
    pub fn without_stalls(rounds: Rounds) -> Self {
        Self {
            typical: rounds.clone(),
            plain: rounds,
        }
    }

    /// This evidence with every ratio inverted. For a metric that is better when higher, that makes
    /// an increase the worse, as it is for a time.
    pub fn inverted(&self) -> Self {
        Self {
            typical: self.typical.inverted(),
            plain: self.plain.inverted(),
        }
    }
}

impl Rounds {
    /// The mean change from the baseline to the cell, as a log ratio.
    pub fn change(&self) -> f64 {
        match self {
            Self::Paired(log_ratios) => mean(log_ratios),
            Self::Unpaired { cell, baseline } => mean(cell) - mean(baseline),
        }
    }

    /// These rounds with every value replaced by its reciprocal, which negates its logarithm. The
    /// test takes higher to be worse, so a metric such as a throughput is inverted first.
    fn inverted(&self) -> Self {
        match self {
            Self::Paired(log_ratios) => Self::Paired(negated(log_ratios)),
            Self::Unpaired { cell, baseline } => Self::Unpaired {
                cell: negated(cell),
                baseline: negated(baseline),
            },
        }
    }

    /// The number of rounds. For unpaired cells, it is that of the side with fewer.
    pub fn count(&self) -> usize {
        match self {
            Self::Paired(log_ratios) => log_ratios.len(),
            Self::Unpaired { cell, baseline } => cell.len().min(baseline.len()),
        }
    }
}

fn negated(logs: &[f64]) -> Vec<f64> {
    logs.iter().map(|log| -log).collect()
}
