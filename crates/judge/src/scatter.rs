//! The noise that more turns can average away. What differs between processes is no part of it.

use itertools::Itertools;
use model::design::Design;
use model::metric::Metric;
use model::result::Benchmark;
use model::result::levels::{mean, present};

use crate::threshold;

/// How far a turn is from the one before, in thresholds. Stalls count in full, and slow drift does not.
/// `None` until a round has had two turns.
pub fn scatter(design: &Design, name: &str, benchmark: &Benchmark, metric: &Metric) -> Option<f64> {
    let all = benchmark.metrics.get(metric)?.blocks.iter().flat_map(|block| block.turns.values());
    let logs = all.map(|turns| present(turns).map(f64::ln).collect_vec()).collect_vec();
    let steps =
        logs.iter().flat_map(|it| it.iter().tuple_windows()).map(|(a, b)| (a - b).powi(2)).collect_vec();
    let threshold = || threshold::of(design, name, benchmark, metric, mean(&logs.concat()).exp());
    (!steps.is_empty()).then(|| mean(&steps).sqrt() / threshold())
}

#[cfg(test)]
mod tests {
    use model::cell::CellId;
    use model::result::{Block, NANOSECONDS};

    use super::*;

    fn of(rounds: &[&[f64]]) -> Option<f64> {
        let (mut benchmark, cell) = (Benchmark::default(), CellId::from("a").itself());
        for (round, turns) in (1..).zip(rounds) {
            let turns = turns.iter().map(|it| it * 1e6).collect();
            benchmark.series(Metric::Device, NANOSECONDS).add(Block::of(round, [(&cell, turns)]));
        }
        scatter(&Design::of(Vec::new()), "b", &benchmark, &Metric::Device)
    }

    #[test]
    fn stalls_count_and_the_levels_of_processes_do_not() {
        assert_eq!(of(&[&[1.0; 5], &[2.0; 5]]), Some(0.0));
        assert_eq!(of(&[&[1.0], &[2.0]]), None);
        let one_stall = [vec![1.0; 50], vec![2.0], vec![1.0; 50]].concat();
        assert!((of(&[&one_stall]).unwrap() - 2f64.ln() / 50f64.sqrt() / 0.02).abs() < 1e-6);
    }
}
