//! Measures the gate's error rates on whole simulated runs of a noisy program. They are stopped as
//! real ones are: at the first look that settles the gate, or when the budget is spent.

use fastrand::Rng;
use itertools::Itertools;
use model::metric::Metric;
use model::result::{Benchmark, Ending, Run};
use statrs::distribution::{ContinuousCDF, Normal};

use super::{Gate, Outcome, Policy};
use crate::testing::results::{record, timed};
use crate::{USUAL_NOISE, judge, looks};

const CELLS: [&str; 2] = ["old", "new"];
/// The rounds that fit the default budget of ten minutes, at four seconds a round.
const ROUNDS_IN_BUDGET: u32 = 150;

/// The standard deviation between rounds of a paired ratio, for each of a program's totals.
#[derive(Clone, Copy, Debug)]
struct Noise {
    gpu_time: f64,
    span: f64,
    wall: f64,
}

/// The least and the most noise that was measured on an H200, in two programs that are mostly
/// pageable copies.
const NOISES: [Noise; 2] = [
    Noise {
        gpu_time: 0.10,
        span: 0.03,
        wall: 0.06,
    },
    Noise {
        gpu_time: 0.22,
        span: 0.22,
        wall: 0.12,
    },
];

/// The share of simulated runs that ended with each outcome.
pub(super) struct Shares {
    pub pass: f64,
    pub incomplete: f64,
    pub fail: f64,
}

impl Shares {
    /// The shares of simulated runs that passed, were incomplete and failed, which tests hold to
    /// the gate's promised error rates.
    pub fn of(outcomes: &[Outcome]) -> Self {
        let counts = outcomes.iter().counts();
        let share =
            |outcome| counts.get(&outcome).copied().unwrap_or(0) as f64 / outcomes.len() as f64;
        Self {
            pass: share(Outcome::Pass),
            incomplete: share(Outcome::Incomplete),
            fail: share(Outcome::Fail),
        }
    }
}

/// A simulated program on which to measure the gate's error rates, with samples for all the rounds
/// that the budget allows. Only `gpu_time` has the slowdown, so that no other total can stop the
/// gate in its place.
fn program(noise: Noise, slowdown: f64, rng: &mut Rng) -> Benchmark {
    let totals = [
        (Metric::GpuTime, 50e6, noise.gpu_time, slowdown),
        (Metric::KernelTime, 7e6, 0.005, 0.0),
        (Metric::Span, 100e6, noise.span, 0.0),
        (Metric::Wall, 600e6, noise.wall, 0.0),
    ];
    let mut program = Benchmark {
        is_program: true,
        ..Benchmark::default()
    };
    for (metric, nanoseconds, deviation, slowdown) in totals {
        // A ratio holds the noise of two runs.
        let of_one_run = Normal::new(0.0, deviation / 2f64.sqrt()).unwrap();
        // Cell 0 is the baseline, and cell 1 has the slowdown.
        let log_deviation = |cell: usize| {
            of_one_run.inverse_cdf(rng.f64().max(1e-12)) + cell as f64 * slowdown.ln_1p()
        };
        let total = timed(metric, nanoseconds, &CELLS, ROUNDS_IN_BUDGET, log_deviation);
        program.metrics.extend(total.metrics);
    }
    program
}

/// The gate's outcome for a simulated run of `program`. As a real run does, it checks the gate
/// after certain rounds and stops at the first at which it fails or passes, which bears on its
/// error rates. Undecided comparisons may keep a run going to `least_rounds`, though it would pass.
fn outcome(program: &Benchmark, least_rounds: u32) -> Outcome {
    for rounds in looks::all().take_while(|look| *look <= ROUNDS_IN_BUDGET) {
        let benchmarks = [("program".to_owned(), program.clone())].into();
        let mut run = Run {
            rounds,
            benchmarks,
            ending: Ending::Complete,
            ..Run::default()
        };
        run.forget_later_rounds();
        let records = [record(&CELLS, run)];
        match Gate::of(&records, &judge(&records, USUAL_NOISE), Policy::default()).outcome {
            Outcome::Fail => return Outcome::Fail,
            Outcome::Pass if rounds >= least_rounds => return Outcome::Pass,
            _ => {}
        }
    }
    Outcome::Incomplete
}

/// Measures how often the gate passes or fails a program with this noise and true slowdown, over so
/// many simulated runs, and prints the shares.
fn simulate(runs: usize, noise: Noise, slowdown: f64, least_rounds: u32) -> Shares {
    let mut rng = Rng::with_seed(1);
    let outcomes = (0..runs)
        .map(|_| outcome(&program(noise, slowdown, &mut rng), least_rounds))
        .collect_vec();
    let shares = Shares::of(&outcomes);
    println!(
        "{noise:?}, {slowdown} slower, from {least_rounds} rounds: \
         pass, incomplete and fail in {:?}",
        [shares.pass, shares.incomplete, shares.fail]
    );
    shares
}

#[test]
fn identical_cells_fail_one_run_in_a_hundred_at_most_and_are_incomplete_in_two() {
    for (noise, least_rounds) in NOISES.into_iter().cartesian_product([6, 30]) {
        let shares = simulate(2000, noise, 0.0, least_rounds);
        assert!(shares.fail <= 0.01 && shares.incomplete <= 0.02);
    }
}

#[test]
fn a_slowdown_at_the_bound_passes_one_run_in_twenty_at_most() {
    for noise in NOISES {
        assert!(simulate(2000, noise, 0.10, 6).pass <= 0.05);
    }
}

#[test]
fn a_slowdown_of_twice_the_bound_passes_one_run_in_a_thousand_at_most() {
    for noise in NOISES {
        assert!(simulate(5000, noise, 0.20, 6).pass <= 0.001);
    }
}
