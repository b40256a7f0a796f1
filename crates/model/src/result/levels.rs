//! Reduces the turns that a cell took in a round to one number, which is called its level.

use std::collections::{BTreeMap, HashSet};

use super::series::Block;
use crate::cell::Participant;

/// The logarithm of each participant's value in each of its rounds.
pub type Levels<'a> = BTreeMap<&'a Participant, Vec<f64>>;

/// The samples among `turns` that have a logarithm: those that are present, finite and positive.
pub fn present(turns: &[Option<f32>]) -> impl Iterator<Item = f64> {
    turns
        .iter()
        .flatten()
        .map(|value| f64::from(*value))
        .filter(|value| value.is_finite() && *value > 0.0)
}

/// The trimmed mean of the logarithms of the samples in `turns`, or `None` if there are none. This
/// one number stands for a cell's timed batches in a round. Logarithms turn the ratio of two cells
/// into a difference.
pub fn level(turns: &[Option<f32>]) -> Option<f64> {
    let mut logarithms: Vec<f64> = present(turns).map(f64::ln).collect();
    if logarithms.is_empty() {
        return None;
    }
    Some(trimmed_mean(&mut logarithms))
}

/// Reduces the samples to one number for each participant in each round, the trimmed mean of their
/// logarithms, since it is rounds that are compared. A participant is a cell, or a cell's second
/// run as the control. One that is in several blocks of a round, as a baseline can be, counts only
/// in the first.
pub fn levels<'a>(blocks: &[&'a Block]) -> Levels<'a> {
    let mut levels = Levels::new();
    let mut seen = HashSet::new();
    for block in blocks {
        for (participant, turns) in &block.turns {
            let is_first_in_round = seen.insert((block.round, participant));
            if is_first_in_round && let Some(level) = level(turns) {
                levels.entry(participant).or_default().push(level);
            }
        }
    }
    levels
}

/// The mean of `values` without the lowest and the highest tenth. It reorders them.
///
/// A median would hide a slowdown that hits a fifth of the turns, and spikes wreck a plain mean.
pub fn trimmed_mean(values: &mut [f64]) -> f64 {
    let cut = values.len() / 10;
    if cut > 0 {
        // Moving the lowest tenth to the front and the highest to the back is cheaper than sorting.
        let (_, _, rest) = values.select_nth_unstable_by(cut - 1, f64::total_cmp);
        rest.select_nth_unstable_by(rest.len() - cut, f64::total_cmp);
    }
    mean(&values[cut..values.len() - cut])
}

/// The arithmetic mean of `values`, which is NaN if there are none.
pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
