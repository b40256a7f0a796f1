//! How large each benchmark's turns are, and how many of them a round holds.

use std::collections::HashMap;
use std::time::Duration;

use cuda_shim::{Metric, Turn};
use itertools::Itertools;
use judge::next_round::{PendingWork, Wanted};
use model::design::Design;
use model::result::{Benchmark, Run};

use crate::experiment::Experiment;

/// The least time that one process spends on turns in a round: about half of what its context
/// costs.
const LEAST_TIME: Duration = Duration::from_millis(100);
/// The most time that one process spends on turns: a little over twice what its context costs.
const MOST_TIME: Duration = Duration::from_millis(400);
/// Half of the budget is spread over this many rounds. The default matrix gets to about so many, and
/// its recorded noise decides most comparisons when turns take nearly as long as contexts.
const PLANNED_ROUNDS: u32 = 20;
const MOST_TURNS: u32 = 90;
/// Where turns are short, a round has at least this many, so that one spike can be trimmed away.
const FEWEST_TURNS: u32 = 10;
/// The time that [`FEWEST_TURNS`] may take. A benchmark that has proved steady gets less.
const TIME_FOR_FEWEST: Duration = Duration::from_millis(60);
/// This many turns that are each a threshold off give a mean that is a tenth of one off. More would
/// gain nothing.
const ENOUGH_TURNS: f64 = 100.0;
/// The least weight of a benchmark, so that a steady one's rare stalls are still seen.
const LIGHTEST: f64 = 0.25;
/// The greatest weight of a benchmark, so that a disturbed one cannot take the whole allowance.
const HEAVIEST: f64 = 16.0;

/// The size of a benchmark's turn. It is found once, and used by every cell in every round.
#[derive(Clone)]
pub struct Pace {
    pub turn: Turn,
    /// What a turn takes in all, resets and the switch between workers included.
    pub cost: Duration,
}

/// The time that a cell has for turns in one round, shared out among the benchmarks by weight.
pub struct Allowance<'a> {
    /// The time for a benchmark whose weight is 1.
    time_per_weight: Duration,
    /// The weight of each benchmark, by name.
    weights: HashMap<&'a str, f64>,
}

impl<'a> Allowance<'a> {
    /// Shares out the next round's time among the undecided benchmarks, so that the noisier ones
    /// get more samples. Each of `suites` names benchmarks that share a process.
    pub fn new(
        experiment: &Experiment,
        suites: &[Vec<&'a str>],
        wanted: &Wanted,
        run: &Run,
    ) -> Self {
        let design = experiment.design();
        let mut weights = HashMap::new();
        for &name in suites.iter().flatten() {
            let metrics = open_metrics(&wanted[name]);
            weights.insert(name, weight(design, name, &run.benchmarks[name], &metrics));
        }
        let total_weight = weights.values().sum::<f64>().max(LIGHTEST);
        let processes = suites.iter().filter(|suite| !suite.is_empty()).count();
        let time = turn_time(experiment.budget(), design.cells.len(), processes as u32);
        Self {
            time_per_weight: time.div_f64(total_weight),
            weights,
        }
    }

    /// How many turns each participant takes in the benchmark `name` in this round.
    pub fn turns(&self, name: &str, pace: &Pace) -> u32 {
        pace.turns(self.weights[name], self.time_per_weight)
    }
}

/// The metrics of a turn that are still to be decided.
pub fn open_metrics(pending: &PendingWork) -> Vec<Metric> {
    Metric::ALL
        .into_iter()
        .filter(|metric| pending.wants(&metric.name().into()))
        .collect()
}

/// The time that one cell has for turns in one round, over all its processes.
///
/// Half the budget is spread over the rounds, the cells and their control. With more than half, a
/// short budget would hold too few rounds to decide what varies between processes.
fn turn_time(budget: Duration, cells: usize, processes: u32) -> Duration {
    let participants = cells as u32 + 1;
    (budget / 2 / PLANNED_ROUNDS / participants)
        .clamp(LEAST_TIME * processes, MOST_TIME * processes)
}

/// A benchmark's claim on the round's time, which the noisiest of its `open` metrics decides.
///
/// The turns that it takes to decide a metric grow with the square of their scatter. The scatter is
/// that of earlier rounds alone, so it cannot bias this one.
fn weight(design: &Design, name: &str, benchmark: &Benchmark, open: &[Metric]) -> f64 {
    let widest_scatter = open
        .iter()
        .filter_map(|metric| judge::scatter(design, name, benchmark, &metric.name().into()))
        .reduce(f64::max);
    // Scatter is in multiples of the threshold. Until it is known, a benchmark has a weight of 1.
    match widest_scatter {
        Some(scatter) => scatter.powi(2).clamp(LIGHTEST, HEAVIEST),
        None => 1.0,
    }
}

impl Pace {
    /// This pace, without the half of its turn that none of the `open` (undecided) metrics needs,
    /// which saves about half the time. A whole turn times one batch of calls that is queued while
    /// a blocking kernel holds the GPU, and then another batch of round trips.
    pub fn narrowed(&self, open: &[Metric]) -> Self {
        // The metrics before `RoundTrip`, which are enqueue and device, come from the queued batch.
        let is_blocked = |metric: &Metric| *metric < Metric::RoundTrip;
        let mut narrowed = self.clone();
        if let Ok(all_are_blocked) = open.iter().map(is_blocked).all_equal_value() {
            let metrics = &mut narrowed.turn.metrics;
            metrics.retain(|metric| is_blocked(metric) == all_are_blocked);
        }
        if narrowed.turn != self.turn {
            narrowed.cost /= 2;
        }
        narrowed
    }

    /// How many turns, or timed batches, a benchmark gets in a round. A noisier one has a greater
    /// `weight`, and gets more. Where turns are short, it gets enough for a spike to be trimmed
    /// away.
    fn turns(&self, weight: f64, time_per_weight: Duration) -> u32 {
        let turns_in = |time: Duration| time.div_duration_f64(self.cost);
        let fewest = (weight.min(1.0) * turns_in(TIME_FOR_FEWEST)) as u32;
        let share = (weight * turns_in(time_per_weight).min(ENOUGH_TURNS)) as u32;
        share.clamp(fewest.clamp(1, FEWEST_TURNS), MOST_TURNS)
    }
}

#[cfg(test)]
mod tests {
    use model::cell::CellId;
    use model::result::{Block, NANOSECONDS};

    use super::*;

    fn pace(metrics: &[Metric], milliseconds: u64) -> Pace {
        Pace {
            turn: launch_probe::sizing::trial(metrics.into()),
            cost: Duration::from_millis(milliseconds),
        }
    }

    #[test]
    fn turns_share_the_allowance_and_end_where_more_would_gain_nothing() {
        // A turn, or timed batch, costs `cost` ms. Benchmarks whose weights add up to `total` share
        // a round's 400 ms.
        let turns =
            |cost, weight, total: f64| pace(&[], cost).turns(weight, MOST_TIME.div_f64(total));
        assert_eq!(
            // The share is kept between 10 and 90 turns.
            [1.0, 10.0, 1000.0].map(|total| turns(1, 1.0, total)),
            [90, 40, 10]
        );
        assert_eq!(
            // With time to spare, a steady benchmark stops at 100 turns times its weight.
            [0.5, LIGHTEST].map(|weight| turns(1, weight, weight)),
            [50, 25]
        );
        assert_eq!(
            // With no time to spare, only a steady one gets fewer than 10.
            [LIGHTEST, 1.0, HEAVIEST].map(|weight| turns(4, weight, 1000.0)),
            [3, 10, 10]
        );
        assert_eq!(turns(3000, 1.0, 1.0), 1);
    }

    #[test]
    fn a_short_budget_shortens_the_rounds_until_contexts_are_most_of_them() {
        let time = |seconds| turn_time(Duration::from_secs(seconds), 5, 2).as_millis();
        assert_eq!([0, 60, 120, u64::MAX].map(time), [200, 250, 500, 800]);
    }

    #[test]
    fn the_noisiest_open_metric_claims_the_turns() {
        let mut benchmark = Benchmark::default();
        let cell = CellId::from("a").itself();
        // Each metric's times jump by `step` from batch to batch. The benchmark's share of a round
        // goes by the square of that, in thresholds, for the noisiest metric that is undecided.
        for (metric, step) in [
            (Metric::Enqueue, 0.06),
            (Metric::Device, 0.0),
            (Metric::RoundTrip, 1.0),
        ] {
            let turns = [1e6, 1e6 * f64::exp(step)].repeat(5);
            benchmark
                .series(metric.name().into(), NANOSECONDS)
                .add(Block::of(1, [(&cell, turns)]));
        }
        let weight = |open: &[Metric]| weight(&Design::of(Vec::new()), "b", &benchmark, open);
        assert_eq!(weight(&[Metric::Device]), LIGHTEST);
        assert_eq!(weight(&[Metric::Enqueue, Metric::Device]).round(), 4.0);
        assert_eq!(weight(&Metric::ALL), HEAVIEST);
        // A metric with no samples yet gives the default weight.
        assert_eq!(weight(&[Metric::Cold]), 1.0);
    }

    /// A turn times one batch for the enqueue and device times, and another for the round trip. To
    /// save time, a batch is dropped once none of its metrics is `open`, or undecided.
    #[test]
    fn a_turn_sheds_its_decided_half() {
        let all = [Metric::Enqueue, Metric::Device, Metric::RoundTrip];
        let timed = |open: &[Metric]| pace(&all, 4).narrowed(open).turn.metrics;
        assert_eq!(timed(&[Metric::Enqueue]), all[..2]);
        assert_eq!(timed(&[Metric::RoundTrip]), all[2..]);
        assert_eq!(timed(&[Metric::Device, Metric::RoundTrip]), all);
    }
}
