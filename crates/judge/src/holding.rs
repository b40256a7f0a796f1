//! Decides whether the rounds in which a program's runs were held can be trusted.
//!
//! A held run starts early, and waits for its turn just before it creates its context. Whatever it
//! would have waited for later, such as a timer or another program, may be over by then. It may also
//! be slowed by those that wait beside it. So such rounds count only while they agree with those in
//! which no run was held.

use model::cell::Participant;
use model::design::Design;
use model::metric::Metric;
use model::result::levels::{Levels, levels, mean};
use model::result::{Benchmark, Block};

use crate::evidence::{self, Rounds};
use crate::stats::t_quantile;
use crate::threshold;

/// The note on a comparison whose held rounds do not count.
pub(crate) const SET_ASIDE_NOTE: &str = "the rounds in which runs started side by side are left \
                                         out, since they disagree with the others";

/// The chance, on each side, that noise alone makes the two kinds of round disagree. It is generous,
/// since that only costs a round in which nothing is held.
const TAIL: f64 = 0.025;
/// The largest factor by which holding may move a total in all cells alike. Time that is added to
/// both cells leaves their difference as it is, but shrinks it as a percentage.
const LARGEST_SHIFT: f64 = 1.25;

/// Whether all of a program's held rounds count so far. While they do not, no more runs should be
/// held, so that the other rounds can settle the matter.
pub fn held_rounds_count(design: &Design, name: &str, benchmark: &Benchmark) -> bool {
    benchmark.metrics.iter().all(|(metric, series)| {
        series.informs
            || trusted_blocks(design, name, benchmark, metric).len() == series.blocks.len()
    })
}

/// The samples of one of a program's metrics that count. Those of held rounds are left out unless
/// they are about as large as the others, and show the same change for every pair of cells.
pub(crate) fn trusted_blocks<'a>(
    design: &Design,
    name: &str,
    benchmark: &'a Benchmark,
    metric: &Metric,
) -> Vec<&'a Block> {
    let all: Vec<&Block> = benchmark.metrics[metric].blocks.iter().collect();
    let (held, unheld): (Vec<&Block>, Vec<&Block>) = all.iter().partition(|block| block.held);
    let unheld_levels = levels(&unheld);
    if shift(&levels(&held), &unheld_levels).abs() > LARGEST_SHIFT.ln() {
        return unheld;
    }
    let mut of_control = Vec::new();
    for control in unheld_levels.keys().filter(|one| one.is_control) {
        of_control.extend(log_ratios(&all, control, &control.cell.itself()));
    }
    for pair in design.pairs() {
        let cell = pair.cell.itself();
        let baseline = pair.baseline.itself();
        let when_held = log_ratios(&held, &cell, &baseline);
        let when_unheld = log_ratios(&unheld, &cell, &baseline);
        if when_held.is_empty() {
            continue;
        }
        if when_unheld.is_empty() {
            // There is nothing to check this pair's held rounds against.
            return unheld;
        }
        let baseline_value = mean(&unheld_levels[&baseline]).exp();
        let threshold = threshold::of(design, name, benchmark, metric, baseline_value);
        let gap = (mean(&when_held) - mean(&when_unheld)).abs();
        let by_chance = gap_by_chance(&when_held, &when_unheld, &of_control);
        if gap > by_chance.max(threshold.ln_1p() / 2.0) {
            return unheld;
        }
    }
    all
}

/// The logarithm of held ÷ unheld, as a mean over the participants that have both kinds of round.
fn shift(held: &Levels, unheld: &Levels) -> f64 {
    let shifts: Vec<f64> = held
        .iter()
        .filter_map(|(participant, own)| Some(mean(own) - mean(unheld.get(participant)?)))
        .collect();
    if shifts.is_empty() {
        0.0
    } else {
        mean(&shifts)
    }
}

/// The logarithm of `cell` ÷ `baseline` in each of the `blocks` that has both.
fn log_ratios(blocks: &[&Block], cell: &Participant, baseline: &Participant) -> Vec<f64> {
    let evidence = evidence::gather(blocks, &levels(blocks), cell, baseline);
    match evidence.map(|evidence| evidence.typical) {
        Some(Rounds::Paired(log_ratios)) => log_ratios,
        _ => Vec::new(),
    }
}

/// How far apart noise may put the means of two sets of log ratios. It is pooled from the scatter
/// within each set, and from the control's ratios, whose true mean is zero.
fn gap_by_chance(one: &[f64], other: &[f64], of_control: &[f64]) -> f64 {
    let squares_about = |centre: f64, values: &[f64]| -> f64 {
        values.iter().map(|value| (value - centre).powi(2)).sum()
    };
    let squares = squares_about(mean(one), one)
        + squares_about(mean(other), other)
        + squares_about(0.0, of_control);
    let freedom = (one.len() + other.len() + of_control.len() - 2) as f64;
    if freedom == 0.0 {
        return 0.0;
    }
    let variance = squares / freedom * (1.0 / one.len() as f64 + 1.0 / other.len() as f64);
    t_quantile(TAIL, freedom) * variance.sqrt()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::testing::results::timed;

    const CELLS: [&str; 2] = ["old", "new"];

    /// Of 200 made-up programs, how many have held rounds that count. Each has six rounds, of which
    /// all but the first are held. The new cell's `span` has the first log ratio in that round and
    /// the second in the others, and every sample has up to 1% of noise.
    fn trusted_programs(when_unheld: f64, when_held: f64) -> usize {
        let design = Design::of_names(CELLS);
        let mut rng = Rng::with_seed(1);
        let mut trusted = 0;
        for _ in 0..200 {
            let mut changes = [when_unheld].into_iter();
            let mut benchmark = timed(Metric::Span, 1e9, &CELLS, 6, |cell| {
                let noise = 0.02 * (rng.f64() - 0.5);
                match cell {
                    0 => noise,
                    _ => noise + changes.next().unwrap_or(when_held),
                }
            });
            for block in &mut benchmark.metrics[&Metric::Span].blocks {
                block.held = block.round > 1;
            }
            trusted += usize::from(held_rounds_count(&design, "program", &benchmark));
        }
        trusted
    }

    #[test]
    fn held_rounds_count_where_they_show_the_same_change() {
        assert!(trusted_programs(0.0, 0.0) >= 190);
        assert!(trusted_programs(0.1, 0.1) >= 190);
    }

    /// On an H200, a script's `span` was 1.5 s by itself, and 2.7 s in every cell while it was held.
    #[test]
    fn held_rounds_that_move_every_cell_alike_do_not_count() {
        for (factor, counts) in [(1.1_f64, true), (1.8, false), (0.5, false)] {
            let mut samples = 0;
            let mut benchmark = timed(Metric::Span, 1.5e9, &CELLS, 3, |_| {
                samples += 1;
                if samples > 3 { factor.ln() } else { 0.0 }
            });
            for block in &mut benchmark.metrics[&Metric::Span].blocks {
                block.held = block.round > 1;
            }
            let design = Design::of_names(CELLS);
            assert_eq!(held_rounds_count(&design, "program", &benchmark), counts);
        }
    }

    #[test]
    fn held_rounds_that_hide_a_change_or_invent_one_do_not_count() {
        assert_eq!(trusted_programs(0.05, 0.0), 0);
        assert_eq!(trusted_programs(0.0, 0.05), 0);
    }
}
