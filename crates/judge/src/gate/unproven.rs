//! Tells of the gated comparisons that have not ruled out a large slowdown, and of what would settle them.

use std::time::Duration;

use itertools::Itertools;
use model::quantity::{Span, change, count};
use model::result::{Ending, Run};

use crate::Comparison;
use crate::looks::LAST_ROUND;

/// Each is named, with its bound.
const MOST_NAMED: usize = 3;
/// The advice rests on an estimate of the noise, and must hold if that was a little low.
const MARGIN: f64 = 1.25;

/// `unproven` are of `runs`, which are those of one GPU. `place` names that GPU, where there are several.
pub fn sentence(unproven: &[&Comparison], runs: &[&Run], place: &str) -> String {
    let worst_loss = |comparison: &Comparison| comparison.worst_loss().unwrap_or_default();
    let by_size = unproven.iter().sorted_by(|a, b| worst_loss(b).total_cmp(&worst_loss(a)));
    // A kernel's metrics mostly move together, but a program's totals each say something else.
    let by_size = by_size.unique_by(|comparison| {
        (&comparison.benchmark, &comparison.cell, comparison.is_total().then_some(&comparison.metric))
    });
    let named = by_size.take(MOST_NAMED).collect_vec();
    let describe = |comparison: &&Comparison| {
        let Comparison { benchmark, cell, .. } = comparison;
        let loss = comparison.ratio().map_or(0.0, |ratio| comparison.loss(ratio));
        let [loss, bound] = [loss, worst_loss(comparison)].map(|loss| change(1.0 + loss));
        format!("{benchmark} {} in {cell} ({loss}, at worst {bound})", comparison.metric_name())
    };
    let others = unproven.len() - named.len();
    let mut named = named.into_iter().map(describe).join(", ");
    if others > 0 {
        named += &format!(", and {others} more");
    }
    format!("a slowdown is not ruled out{place}: {named}; {}", advice(unproven, runs))
}

fn advice(unproven: &[&Comparison], runs: &[&Run]) -> String {
    let needed: Option<Vec<usize>> =
        unproven.iter().map(|comparison| comparison.rounds_to_settle()).collect();
    let needed = needed.into_iter().flatten().max().filter(|rounds| *rounds <= LAST_ROUND as usize);
    let Some(needed) = needed else {
        return "it is too noisy for more rounds to help, so try a quieter machine, or raise `threshold` for it".into();
    };
    let measured = runs.iter().filter(|run| run.ending != Ending::Imported && run.seconds > 0.0);
    let seconds_per_round = measured.map(|run| run.seconds / f64::from(run.rounds.max(1))).reduce(f64::max);
    match seconds_per_round {
        None => format!("about {} a side would settle it", count(needed, "run")),
        Some(seconds) => {
            let minutes = (MARGIN * seconds * needed as f64 / 60.0).ceil() as u64;
            let budget = Span(Duration::from_secs(minutes.saturating_mul(60)));
            format!(
                "about {} would settle it: --budget {}",
                count(needed, "round"),
                budget.to_string().replace(' ', "")
            )
        }
    }
}
