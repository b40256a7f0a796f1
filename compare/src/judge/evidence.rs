//! From turns to rounds. Samples within a process are not independent, so each round gives one number.

use std::collections::{BTreeMap, HashSet};

use super::stats::trimmed_mean;
use crate::result::Series;

/// Logarithms, one for each round.
#[derive(Clone, Debug)]
pub enum Rounds {
    /// Of the ratio, cell to baseline.
    Paired(Vec<f64>),
    /// Of the values of cells that never ran together.
    Unpaired { cell: Vec<f64>, baseline: Vec<f64> },
}

#[derive(Clone, Debug)]
pub struct Evidence {
    pub rounds: Rounds,
    /// The logarithm of the ratio of plain means, in which rare stalls count.
    pub plain: f64,
}

/// The logarithm of each cell's value in each of its rounds.
pub type Levels<'a> = BTreeMap<&'a str, Vec<f64>>;

fn present(turns: &[Option<f32>]) -> impl Iterator<Item = f64> {
    turns.iter().flatten().map(|value| f64::from(*value)).filter(|value| value.is_finite() && *value > 0.0)
}

fn level(turns: &[Option<f32>]) -> Option<f64> {
    let mut logs: Vec<f64> = present(turns).map(f64::ln).collect();
    (!logs.is_empty()).then(|| trimmed_mean(&mut logs))
}

pub fn levels(series: &Series) -> Levels<'_> {
    let (mut levels, mut seen) = (Levels::new(), HashSet::new());
    for block in &series.blocks {
        for (cell, turns) in block.turns.iter().filter(|(cell, _)| seen.insert((block.round, *cell))) {
            if let Some(level) = level(turns) {
                levels.entry(cell).or_default().push(level);
            }
        }
    }
    levels
}

/// `None` unless both cells have samples.
pub fn gather(series: &Series, levels: &Levels, cell: &str, baseline: &str) -> Option<Evidence> {
    let (cell_levels, baseline_levels) = (levels.get(cell)?, levels.get(baseline)?);
    let (mut rounds, mut seen, mut shared) = (Vec::new(), HashSet::new(), Vec::new());
    for block in &series.blocks {
        let (Some(ours), Some(theirs)) = (block.turns.get(cell), block.turns.get(baseline)) else { continue };
        if let Some(ratio) = paired_level(ours, theirs).filter(|_| seen.insert(block.round)) {
            rounds.push(ratio);
            shared.push(block);
        }
    }
    if rounds.is_empty() {
        shared.extend(&series.blocks);
    }
    let plain_mean = |name: &str| {
        let values = shared.iter().filter_map(|block| block.turns.get(name)).flat_map(|turns| present(turns));
        let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
        sum / count
    };
    let plain = (plain_mean(cell) / plain_mean(baseline)).ln();
    let rounds = match rounds.is_empty() {
        true => Rounds::Unpaired { cell: cell_levels.clone(), baseline: baseline_levels.clone() },
        false => Rounds::Paired(rounds),
    };
    Some(Evidence { rounds, plain })
}

fn paired_level(cell: &[Option<f32>], baseline: &[Option<f32>]) -> Option<f64> {
    let ratio = |(cell, baseline): (&Option<f32>, &Option<f32>)| {
        Some((f64::from((*cell)?) / f64::from((*baseline)?)).ln())
    };
    let mut logs: Vec<f64> =
        cell.iter().zip(baseline).filter_map(ratio).filter(|log| log.is_finite()).collect();
    if logs.is_empty() { Some(level(cell)? - level(baseline)?) } else { Some(trimmed_mean(&mut logs)) }
}

impl Rounds {
    pub fn count(&self) -> usize {
        match self {
            Self::Paired(rounds) => rounds.len(),
            Self::Unpaired { cell, baseline } => cell.len().min(baseline.len()),
        }
    }
}
