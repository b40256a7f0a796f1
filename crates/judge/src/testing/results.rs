//! Generated results.

use itertools::Itertools;
use model::cell::CellId;
use model::design::Design;
use model::metric::Metric;
use model::problem::Problem;
use model::result::{Agreement, Benchmark, Block, Ending, NANOSECONDS, Part, PartKind, Record, Run};
use proptest::prelude::*;
use proptest::sample::select;

pub const CELLS: [&str; 3] = ["old", "mid", "new"];
pub const PROGRAM: &str = "program";
pub const KERNEL: &str = "program/kernel";

pub fn record(cells: &[&str], run: Run) -> Record {
    Record { runs: vec![run], ..Record::new(Design::of_names(cells.iter().copied())) }
}

/// Each cell and the control, for `rounds` rounds. `log` gives a cell's next deviation from `ns`.
pub fn timed(
    metric: Metric,
    ns: f64,
    cells: &[&str],
    rounds: u32,
    mut log: impl FnMut(usize) -> f64,
) -> Benchmark {
    let participants = cells
        .iter()
        .map(|cell| CellId::from(*cell).itself())
        .zip(0..)
        .chain([(CellId::from(cells[0]).control(), 0)])
        .collect_vec();
    let mut benchmark = Benchmark::default();
    for round in 1..=rounds {
        let times = participants.iter().map(|(participant, cell)| (participant, vec![ns * log(*cell).exp()]));
        benchmark.series(metric.clone(), NANOSECONDS).add(Block::of(round, times));
    }
    benchmark
}

/// Two benchmarks and a program with one kernel, in three cells, with every kind of trouble.
pub fn results() -> impl Strategy<Value = Record> {
    let change = select(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.04, 0.15, 0.9, -0.2][..]);
    let benchmark =
        ([change.clone(), change], select(&[0.001, 0.02, 0.1][..]), 0..30_usize, 0..3_usize, 0..20_usize);
    (prop::collection::vec(benchmark, 4), select(&[1, 2, 6][..]), any::<u64>()).prop_map(
        |(all, rounds, seed)| {
            let (mut rng, design) = (fastrand::Rng::with_seed(seed), Design::of_names(CELLS));
            let mut run = Run { rounds, ending: Ending::Complete, ..Run::default() };
            for (name, (changes, noise, fault, cell, output)) in
                ["a", "b", PROGRAM, KERNEL].into_iter().zip(all)
            {
                let log = |cell: usize| {
                    cell.checked_sub(1).map_or(0.0, |at| changes[at]) + noise * (rng.f64() - 0.5)
                };
                let mut benchmark = timed(
                    if name == PROGRAM { Metric::GpuTime } else { Metric::Device },
                    1e6,
                    &CELLS,
                    rounds,
                    log,
                );
                let wrong = Problem::Wrong { reason: "its own check failed".into(), log: String::new() };
                let problem =
                    [Problem::Skipped("no".into()), Problem::failed("crashed"), wrong].into_iter().nth(fault);
                if name == KERNEL {
                    benchmark.part = Some(Part::new(PROGRAM, PartKind::Kernel, name));
                } else {
                    benchmark.problems.extend(problem.map(|problem| (CELLS[cell].into(), problem)));
                    for (index, pair) in design.pairs().iter().enumerate() {
                        let differs = Agreement::Differs("it prints 1, against 2".into());
                        benchmark.set_output(pair, if output == index { differs } else { Agreement::Agrees });
                    }
                }
                run.benchmarks.insert(name.into(), benchmark);
            }
            record(&CELLS, run)
        },
    )
}
