//! Generates results for tests.

use fastrand::Rng;
use model::cell::CellId;
use model::design::Design;
use model::metric::Metric;
use model::problem::Problem;
use model::result::{
    Agreement, Benchmark, Block, Ending, NANOSECONDS, Part, PartKind, Record, Run,
};
use proptest::prelude::*;
use proptest::sample::select;

/// The cells of the results that [`results`] generates. The first is the baseline.
pub const CELLS: [&str; 3] = ["old", "mid", "new"];
/// The name of the program in those results.
pub const PROGRAM: &str = "program";
/// The name of that program's one kernel.
pub const KERNEL: &str = "program/kernel";
const BENCHMARKS: [&str; 4] = ["a", "b", PROGRAM, KERNEL];

/// A result with one run, in which each of `cells` is compared with the first.
pub fn record(cells: &[&str], run: Run) -> Record {
    Record {
        runs: vec![run],
        ..Record::new(Design::of_names(cells.iter().copied()))
    }
}

/// A made-up benchmark for tests, with one sample a round for each of `cells`, and then one for the
/// control, which is the first cell run again.
///
/// `log_deviation` is called for each sample, with the index of its cell. It returns the logarithm
/// of the sample's ratio to `nanoseconds`.
pub fn timed(
    metric: Metric,
    nanoseconds: f64,
    cells: &[&str],
    rounds: u32,
    mut log_deviation: impl FnMut(usize) -> f64,
) -> Benchmark {
    let participants: Vec<_> = cells
        .iter()
        .map(|cell| CellId::from(*cell).itself())
        .collect();
    let control = CellId::from(cells[0]).control();
    let mut sample = |cell: usize| vec![nanoseconds * log_deviation(cell).exp()];
    let mut benchmark = Benchmark::default();
    for round in 1..=rounds {
        let mut turns = Vec::new();
        for (cell, participant) in participants.iter().enumerate() {
            turns.push((participant, sample(cell)));
        }
        turns.push((&control, sample(0)));
        benchmark
            .series(metric.clone(), NANOSECONDS)
            .add(Block::of(round, turns));
    }
    benchmark
}

/// Generates results for property tests, such as those of the gate. Each has two benchmarks and a
/// program with one kernel, in three cells, and may have slowdowns, skips, crashes or wrong output.
pub fn results() -> impl Strategy<Value = Record> {
    let plans = prop::collection::vec(benchmark_plans(), BENCHMARKS.len());
    let rounds = select(&[1, 2, 6][..]);
    (plans, rounds, any::<u64>()).prop_map(|(plans, rounds, seed)| {
        let mut rng = Rng::with_seed(seed);
        let mut run = Run {
            rounds,
            ending: Ending::Complete,
            ..Run::default()
        };
        for (name, plan) in BENCHMARKS.into_iter().zip(plans) {
            run.benchmarks
                .insert(name.into(), plan.benchmark(name, rounds, &mut rng));
        }
        record(&CELLS, run)
    })
}

/// What is to be true of one generated benchmark.
#[derive(Debug)]
struct BenchmarkPlan {
    /// The true log ratio of each cell to the baseline.
    changes: [f64; 3],
    /// The width of the uniform noise on the logarithm of each sample.
    noise: f64,
    problem: Option<Problem>,
    /// The index of the cell that has the problem.
    problem_cell: usize,
    /// The index of the pair whose outputs differ. Mostly there is no pair with that index.
    differing_pair: usize,
}

/// Generates what is to be true of one made-up benchmark in a property test: its slowdowns, its
/// noise, and any failure or wrong output. Most have no change and no trouble.
fn benchmark_plans() -> impl Strategy<Value = BenchmarkPlan> {
    let change = select(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.04, 0.15, 0.9, -0.2][..]);
    let changes = [change.clone(), change].prop_map(|[mid, new]| [0.0, mid, new]);
    let noise = select(&[0.001, 0.02, 0.1][..]);
    let problem = (0..30_usize).prop_map(|draw| match draw {
        0 => Some(Problem::Skipped("no".into())),
        1 => Some(Problem::failed("crashed")),
        2 => Some(Problem::Wrong {
            reason: "its own check failed".into(),
            log: String::new(),
        }),
        _ => None,
    });
    // The last number picks the pair of cells whose outputs differ. Most are too high to pick one.
    (changes, noise, problem, 0..CELLS.len(), 0..20_usize).prop_map(
        |(changes, noise, problem, problem_cell, differing_pair)| BenchmarkPlan {
            changes,
            noise,
            problem,
            problem_cell,
            differing_pair,
        },
    )
}

impl BenchmarkPlan {
    /// Makes up the samples, the failure and the output checks that this plan calls for, as the
    /// benchmark `name` of a result for property tests. A kernel has no problems or outputs of its
    /// own, so it gets only the plan's timings.
    fn benchmark(self, name: &str, rounds: u32, rng: &mut Rng) -> Benchmark {
        let metric = if name == PROGRAM {
            Metric::GpuTime
        } else {
            Metric::Device
        };
        let log_deviation = |cell: usize| self.changes[cell] + self.noise * (rng.f64() - 0.5);
        let mut benchmark = timed(metric, 1e6, &CELLS, rounds, log_deviation);
        if name == KERNEL {
            benchmark.part = Some(Part::new(PROGRAM, PartKind::Kernel, name));
            return benchmark;
        }
        if let Some(problem) = self.problem {
            benchmark
                .problems
                .insert(CELLS[self.problem_cell].into(), problem);
        }
        for (index, pair) in Design::of_names(CELLS).pairs().iter().enumerate() {
            let agreement = if index == self.differing_pair {
                Agreement::Differs("it prints 1, against 2".into())
            } else {
                Agreement::Agrees
            };
            benchmark.set_output(pair, agreement);
        }
        benchmark
    }
}
