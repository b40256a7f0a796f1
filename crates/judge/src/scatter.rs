//! Measures the noise between turns, which more turns can average away. What differs between
//! processes is no part of it.

use itertools::Itertools;
use model::design::Design;
use model::metric::Metric;
use model::result::Benchmark;
use model::result::levels::{mean, present};

use crate::threshold;

/// How far a turn's value is from that of the turn before, as a multiple of the metric's threshold.
/// Benchmarks that scatter more are given more turns.
///
/// It is the root mean square of the log ratios of neighbouring turns, so stalls count in full and
/// slow drift does not. It is `None` until a round has had two turns.
pub fn scatter(design: &Design, name: &str, benchmark: &Benchmark, metric: &Metric) -> Option<f64> {
    let mut all_logs = Vec::new();
    let mut squared_steps = Vec::new();
    for block in &benchmark.metrics.get(metric)?.blocks {
        for turns in block.turns.values() {
            let logs = present(turns).map(f64::ln).collect_vec();
            for (earlier, later) in logs.iter().tuple_windows() {
                squared_steps.push((earlier - later).powi(2));
            }
            all_logs.extend(logs);
        }
    }
    if squared_steps.is_empty() {
        return None;
    }
    let typical_value = mean(&all_logs).exp();
    let threshold = threshold::of(design, name, benchmark, metric, typical_value);
    Some(mean(&squared_steps).sqrt() / threshold)
}

#[cfg(test)]
mod tests {
    use model::cell::CellId;
    use model::result::{Block, NANOSECONDS};

    use super::*;

    /// How much one cell's `device` time jumps between timed batches, as a multiple of its
    /// threshold, given each round's batches in milliseconds. The tests check which kinds of noise
    /// count in that.
    fn scatter_of(rounds: &[&[f64]]) -> Option<f64> {
        let mut benchmark = Benchmark::default();
        let cell = CellId::from("a").itself();
        for (round, turns) in (1..).zip(rounds) {
            let turns = turns
                .iter()
                .map(|milliseconds| milliseconds * 1e6)
                .collect();
            benchmark
                .series(Metric::Device, NANOSECONDS)
                .add(Block::of(round, [(&cell, turns)]));
        }
        scatter(&Design::of(Vec::new()), "b", &benchmark, &Metric::Device)
    }

    /// Benchmarks that scatter more get more timed batches in each process. Those average out a
    /// stall, but not a difference between processes, so only the first may count.
    #[test]
    fn stalls_count_and_the_levels_of_processes_do_not() {
        assert_eq!(scatter_of(&[&[1.0; 5], &[2.0; 5]]), Some(0.0));
        assert_eq!(scatter_of(&[&[1.0], &[2.0]]), None);

        // Two of the 100 steps are by a factor of 2, and the threshold is 2%.
        let one_stall = [vec![1.0; 50], vec![2.0], vec![1.0; 50]].concat();
        let expected = 2f64.ln() / 50f64.sqrt() / 0.02;
        assert!((scatter_of(&[&one_stall]).unwrap() - expected).abs() < 1e-6);
    }
}
