//! Whole runs of a noisy program, stopped as real ones are: at the first look that settles the gate, or when the
//! budget is spent.

use fastrand::Rng;
use itertools::Itertools;
use model::metric::Metric;
use model::result::{Benchmark, Ending, Run};
use statrs::distribution::{ContinuousCDF, Normal};

use super::{Gate, Outcome, Policy};
use crate::testing::results::{record, timed};
use crate::{USUAL_NOISE, judge, looks};

const CELLS: [&str; 2] = ["old", "new"];
/// The default budget of ten minutes, at four seconds a round.
const ROUNDS_IN_BUDGET: u32 = 150;

/// Standard deviations between rounds of a paired ratio.
#[derive(Clone, Copy, Debug)]
struct Noise {
    gpu_time: f64,
    span: f64,
    wall: f64,
}

/// The least and the most that was measured on an H200, in two programs that are mostly pageable copies.
const NOISES: [Noise; 2] =
    [Noise { gpu_time: 0.10, span: 0.03, wall: 0.06 }, Noise { gpu_time: 0.22, span: 0.22, wall: 0.12 }];

/// Only `gpu_time` has the slowdown, so that no other total can stop the gate in its place.
fn program(noise: Noise, slowdown: f64, rng: &mut Rng) -> Benchmark {
    let totals = [
        (Metric::GpuTime, 50e6, noise.gpu_time, slowdown),
        (Metric::KernelTime, 7e6, 0.005, 0.0),
        (Metric::Span, 100e6, noise.span, 0.0),
        (Metric::Wall, 600e6, noise.wall, 0.0),
    ];
    let mut program = Benchmark { is_program: true, ..Benchmark::default() };
    for (metric, ns, deviation, slowdown) in totals {
        // A ratio holds the noise of two runs.
        let of_one_run = Normal::new(0.0, deviation / 2f64.sqrt()).unwrap();
        let log = |cell: usize| of_one_run.inverse_cdf(rng.f64().max(1e-12)) + cell as f64 * slowdown.ln_1p();
        program.metrics.extend(timed(metric, ns, &CELLS, ROUNDS_IN_BUDGET, log).metrics);
    }
    program
}

/// Undecided comparisons may keep a run going to `least_rounds`, though its gate would pass.
fn outcome(program: &Benchmark, least_rounds: u32) -> Outcome {
    for rounds in looks::all().take_while(|look| *look <= ROUNDS_IN_BUDGET) {
        let benchmarks = [("program".to_owned(), program.clone())].into();
        let mut run = Run { rounds, benchmarks, ending: Ending::Complete, ..Run::default() };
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

/// The shares of runs that pass, that are incomplete, and that fail.
fn shares(runs: usize, noise: Noise, slowdown: f64, least_rounds: u32) -> [f64; 3] {
    let mut rng = Rng::with_seed(1);
    let counts = (0..runs).map(|_| outcome(&program(noise, slowdown, &mut rng), least_rounds)).counts();
    let share = |outcome| counts.get(&outcome).map_or(0.0, |count| *count as f64 / runs as f64);
    let shares = [Outcome::Pass, Outcome::Incomplete, Outcome::Fail].map(share);
    println!(
        "{noise:?}, {slowdown} slower, from {least_rounds} rounds: pass, incomplete and fail in {shares:?}"
    );
    shares
}

#[test]
fn identical_cells_fail_one_run_in_a_hundred_at_most_and_are_incomplete_in_two() {
    for (noise, least_rounds) in NOISES.into_iter().cartesian_product([6, 30]) {
        let [_, incomplete, fail] = shares(2000, noise, 0.0, least_rounds);
        assert!(fail <= 0.01 && incomplete <= 0.02);
    }
}

#[test]
fn a_slowdown_at_the_bound_passes_one_run_in_twenty_at_most() {
    for noise in NOISES {
        assert!(shares(2000, noise, 0.10, 6)[0] <= 0.05);
    }
}

#[test]
fn one_of_twice_the_bound_passes_one_run_in_a_thousand_at_most() {
    for noise in NOISES {
        assert!(shares(5000, noise, 0.20, 6)[0] <= 0.001);
    }
}
