//! How large each benchmark's turns are, and how many of them a round holds.

use std::collections::HashMap;
use std::time::Duration;

use cuda_shim::{Metric, Turn};
use itertools::Itertools;
use judge::MOST_ROUNDS;
use model::bundle::Manifest;
use model::design::Design;
use model::result::{Benchmark, Run};

use super::wanted::Wanted;

/// Turn time for each process in a round: from about half of what its context costs, to a little over twice.
const LEAST_TIME: Duration = Duration::from_millis(100);
const MOST_TIME: Duration = Duration::from_millis(400);
const MOST_TURNS: u32 = 90;
/// Enough for one spike to be trimmed away, where turns are short.
const FEWEST_TURNS: u32 = 10;
/// Less for a benchmark that has proved steady.
const TIME_FOR_FEWEST: Duration = Duration::from_millis(60);
/// Turns that are each a threshold off give a mean that is a tenth of one off. More would gain nothing.
const ENOUGH: f64 = 100.0;
/// So that a steady benchmark's rare stalls are seen, and a disturbed one cannot take the whole allowance.
const LIGHTEST: f64 = 0.25;
const HEAVIEST: f64 = 16.0;

/// Found once, and used by every cell in every round.
#[derive(Clone)]
pub struct Pace {
    pub turn: Turn,
    /// What a turn takes in all, resets and the switch between workers included.
    pub cost: Duration,
}

/// One round's turn time for a cell, and each benchmark's claim on it.
pub struct Allowance<'a> {
    for_each_weight: Duration,
    weights: HashMap<&'a str, f64>,
}

impl<'a> Allowance<'a> {
    /// Each of `suites` has the benchmarks that share a process.
    pub fn new(manifest: &Manifest, suites: &[Vec<&'a str>], wanted: &Wanted, run: &Run) -> Self {
        let Manifest { design, budget, .. } = manifest;
        let weigh =
            |name: &'a str| (name, weight(design, name, &run.benchmarks[name], &wanted[name].metrics));
        let weights: HashMap<_, _> = suites.concat().into_iter().map(weigh).collect();
        let processes = suites.iter().filter(|it| !it.is_empty()).count();
        let time = turn_time(budget.0, design.cells.len(), processes as u32);
        Self { for_each_weight: time.div_f64(weights.values().sum::<f64>().max(LIGHTEST)), weights }
    }

    pub fn turns(&self, name: &str, pace: &Pace) -> u32 {
        pace.turns(self.weights[name], self.for_each_weight)
    }
}

/// Half the budget, spread over all rounds, the cells and their control. With more, a short budget would
/// hold too few rounds to decide what varies between processes.
fn turn_time(budget: Duration, cells: usize, processes: u32) -> Duration {
    (budget / 2 / MOST_ROUNDS / (cells as u32 + 1)).clamp(LEAST_TIME * processes, MOST_TIME * processes)
}

/// A benchmark's claim on the round's allowance, for these metrics. The turns that it takes to decide grow with the
/// square of their scatter. That is of earlier rounds alone, so it cannot bias this one.
fn weight(design: &Design, name: &str, record: &Benchmark, open: &[Metric]) -> f64 {
    let scatters =
        open.iter().filter_map(|metric| judge::scatter(design, name, record, &metric.name().into()));
    scatters.reduce(f64::max).map_or(1.0, |scatter| scatter.powi(2).clamp(LIGHTEST, HEAVIEST))
}

impl Pace {
    /// A turn times a batch behind the blocker, and then another of round trips. Either can be left out.
    pub fn narrowed(&self, open: &[Metric]) -> Self {
        let is_blocked = |metric: &Metric| *metric < Metric::RoundTrip;
        let mut narrowed = self.clone();
        if let Ok(blocked) = open.iter().map(is_blocked).all_equal_value() {
            narrowed.turn.metrics.retain(|metric| is_blocked(metric) == blocked);
        }
        if narrowed.turn != self.turn {
            narrowed.cost /= 2;
        }
        narrowed
    }

    fn turns(&self, weight: f64, for_each_weight: Duration) -> u32 {
        let fitting = |time: Duration| time.div_duration_f64(self.cost);
        let fewest = ((weight.min(1.0) * fitting(TIME_FOR_FEWEST)) as u32).clamp(1, FEWEST_TURNS);
        ((weight * fitting(for_each_weight).min(ENOUGH)) as u32).clamp(fewest, MOST_TURNS)
    }
}

#[cfg(test)]
mod tests {
    use model::cell::CellId;
    use model::result::{Block, NANOSECONDS};

    use super::*;

    fn pace(metrics: &[Metric], milliseconds: u64) -> Pace {
        Pace { turn: launch_probe::sizing::trial(metrics.into()), cost: Duration::from_millis(milliseconds) }
    }

    #[test]
    fn turns_share_the_allowance_and_end_where_more_would_gain_nothing() {
        let turns = |cost, weight, total: f64| pace(&[], cost).turns(weight, MOST_TIME.div_f64(total));
        assert_eq!([1.0, 10.0, 1000.0].map(|total| turns(1, 1.0, total)), [90, 40, 10]);
        assert_eq!([0.5, LIGHTEST].map(|weight| turns(1, weight, weight)), [50, 25]);
        assert_eq!([LIGHTEST, 1.0, HEAVIEST].map(|weight| turns(4, weight, 1000.0)), [3, 10, 10]);
        assert_eq!(turns(3000, 1.0, 1.0), 1);
    }

    #[test]
    fn a_short_budget_shortens_the_rounds_until_contexts_are_most_of_them() {
        let time = |seconds| turn_time(Duration::from_secs(seconds), 5, 2).as_millis();
        assert_eq!([0, 90, 180, u64::MAX].map(time), [200, 250, 500, 800]);
    }

    #[test]
    fn the_noisiest_open_metric_claims_the_turns() {
        let (mut record, cell) = (Benchmark::default(), CellId::from("a").itself());
        for (metric, step) in [(Metric::Enqueue, 0.06), (Metric::Device, 0.0), (Metric::RoundTrip, 1.0)] {
            let turns = [1e6, 1e6 * f64::exp(step)].repeat(5);
            record.series(metric.name().into(), NANOSECONDS).add(Block::of(1, [(&cell, turns)]));
        }
        let weight = |open: &[Metric]| weight(&Design::of(Vec::new()), "b", &record, open);
        assert_eq!(weight(&[Metric::Device]), LIGHTEST);
        assert_eq!(weight(&[Metric::Enqueue, Metric::Device]).round(), 4.0);
        assert_eq!(weight(&Metric::ALL), HEAVIEST);
        assert_eq!(weight(&[Metric::Cold]), 1.0);
    }

    #[test]
    fn a_turn_sheds_its_decided_half() {
        let all = [Metric::Enqueue, Metric::Device, Metric::RoundTrip];
        let timed = |open: &[Metric]| pace(&all, 4).narrowed(open).turn.metrics;
        assert_eq!(timed(&[Metric::Enqueue]), all[..2]);
        assert_eq!(timed(&[Metric::RoundTrip]), all[2..]);
        assert_eq!(timed(&[Metric::Device, Metric::RoundTrip]), all);
    }
}
