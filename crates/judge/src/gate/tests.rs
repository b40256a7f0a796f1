//! Tests that missing evidence never helps the gate, and that identical cells seldom stop it.

use std::slice;

use itertools::{Itertools, iproduct};
use model::cell::CellId;
use model::cuda::Gpu;
use model::metric::Metric;
use model::problem::{Problem, ProblemKind};
use model::result::{Agreement, Benchmark, Ending, Record, Run};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::simulation::Shares;
use super::{Gate, Outcome, Policy};
use crate::testing::results::{CELLS, KERNEL, PROGRAM, record, results, timed};
use crate::testing::{recorded_noise, resampled};
use crate::{USUAL_NOISE, judge};

fn outcome(records: &[Record], policy: Policy) -> Outcome {
    Gate::of(records, &judge(records, USUAL_NOISE), policy).outcome
}

/// The ways in which measuring records that a cell's evidence is missing.
#[derive(Clone, Copy, Debug)]
enum Removal {
    Samples,
    Skipped,
    /// The program could not be traced from this round on.
    Trace {
        from_round: u32,
    },
    OutputCheck,
}

const REMOVALS: [Removal; 5] = [
    Removal::Samples,
    Removal::Skipped,
    Removal::Trace { from_round: 1 },
    Removal::Trace { from_round: 2 },
    Removal::OutputCheck,
];

/// Removes a cell's samples of every metric, in the round `from_round` and all later ones. A test
/// can then check that missing samples never help the gate to pass.
fn drop_samples(benchmark: &mut Benchmark, cell: &CellId, from_round: u32) {
    for series in benchmark.metrics.values_mut() {
        for block in &mut series.blocks {
            if block.round >= from_round {
                block.turns.remove(&cell.itself());
            }
        }
    }
}

/// Takes samples or the output check of the benchmark `name` away from one cell, as a real failure
/// to measure would. A test then checks that this never helps the gate to pass.
fn take_away(record: &mut Record, removal: Removal, name: &str, cell: &CellId) {
    let benchmarks = &mut record.runs[0].benchmarks;
    match removal {
        Removal::Samples => drop_samples(&mut benchmarks[name], cell, 0),
        Removal::Skipped => {
            drop_samples(&mut benchmarks[name], cell, 0);
            benchmarks[name]
                .problems
                .insert(cell.clone(), Problem::Skipped("it is gone".into()));
        }
        Removal::Trace { from_round } => {
            drop_samples(&mut benchmarks[PROGRAM], cell, from_round);
            drop_samples(&mut benchmarks[KERNEL], cell, from_round);
            let gpu_time = &mut benchmarks[PROGRAM].metrics[&Metric::GpuTime];
            gpu_time
                .lacking
                .insert(cell.clone(), "CUPTI cannot be used".into());
        }
        Removal::OutputCheck => {
            let pairs = record.design.pairs();
            let pair = pairs.iter().find(|pair| pair.cell == cell).unwrap();
            benchmarks[name].set_output(pair, Agreement::Unchecked("it printed too much".into()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..model::testing::seeded() })]

    #[test]
    fn taking_something_from_a_gated_cell_never_makes_a_pass(
        mut record in results(),
        removal in (0..REMOVALS.len()).prop_map(|index| REMOVALS[index]),
        name in select(&["a", "b", PROGRAM][..]),
        cell: Index,
        strict: bool,
    ) {
        let policy = Policy { strict, ..Policy::default() };
        let cell = CellId::from(*cell.get(&CELLS[1..]));
        let name = if matches!(removal, Removal::Trace { .. }) { PROGRAM } else { name };
        // What the baseline cannot run either is not asked for.
        let in_baseline = record.runs[0].benchmarks[name].problems.get(CELLS[0]);
        let is_asked_for = in_baseline.is_none_or(|problem| problem.kind() != ProblemKind::Skipped);

        let before = outcome(slice::from_ref(&record), policy);
        take_away(&mut record, removal, name, &cell);
        let after = outcome(&[record], policy);
        prop_assert!(after != Outcome::Pass || (before == Outcome::Pass && !is_asked_for));
    }

    #[test]
    fn another_gpus_result_never_improves_the_outcome(
        mut one in results(),
        mut other in results(),
        strict: bool,
    ) {
        let policy = Policy { strict, ..Policy::default() };
        one.runs[0].gpu = Some(Gpu { name: "H100".into(), ..Gpu::default() });
        other.runs[0].gpu = Some(Gpu { name: "A100".into(), ..Gpu::default() });
        let of_one = outcome(slice::from_ref(&one), policy);
        let of_other = outcome(slice::from_ref(&other), policy);
        let worst = of_one.max(of_other);
        prop_assert_eq!(outcome(&[one.clone(), other.clone()], policy), worst);

        one.runs.extend(other.runs);
        prop_assert_eq!(outcome(&[one], policy), worst);
    }
}

/// A probe whose noise was recorded on a real GPU.
struct RecordedProbe {
    /// The name of its column in the recording.
    column: &'static str,
    metric: Metric,
    nanoseconds: f64,
    seed: u64,
    noise: Vec<f64>,
}

impl RecordedProbe {
    /// Loads the noise in one `column` of a recording from a real GPU, so that a simulated
    /// benchmark of this metric and length is as noisy as a real one.
    fn new(column: &'static str, metric: Metric, nanoseconds: f64, seed: u64) -> Self {
        Self {
            column,
            metric,
            nanoseconds,
            seed,
            noise: recorded_noise(column),
        }
    }
}

/// Simulates whole runs of four identical cells, so with three comparisons for each benchmark. The
/// benchmarks take their noise from each of `probes` in turn. The result is how often noise alone
/// keeps the gate from passing.
fn simulate(runs: usize, comparisons: usize, rounds: u32, probes: &[&RecordedProbe]) -> Shares {
    let cells = ["a", "b", "c", "d"];
    let mut noises = probes
        .iter()
        .map(|probe| resampled(&probe.noise, probe.seed))
        .collect_vec();
    let mut outcomes = Vec::new();
    for _ in 0..runs {
        let mut run = Run {
            rounds,
            ending: Ending::OutOfBudget,
            ..Run::default()
        };
        for index in 0..comparisons / 3 {
            let probe = probes[index % probes.len()];
            let noise = &mut noises[index % probes.len()];
            let benchmark = timed(
                probe.metric.clone(),
                probe.nanoseconds,
                &cells,
                rounds,
                |_| noise(),
            );
            run.benchmarks.insert(index.to_string(), benchmark);
        }
        outcomes.push(outcome(&[record(&cells, run)], Policy::default()));
    }
    Shares::of(&outcomes)
}

#[test]
fn identical_probes_fail_one_run_in_a_hundred_at_most_and_after_six_rounds_are_incomplete_in_two() {
    let enqueue = RecordedProbe::new("enqueue", Metric::Enqueue, 4000.0, 10);
    let empty = RecordedProbe::new("empty_device", Metric::Device, 1350.0, 11);
    let fma = RecordedProbe::new("fma_device", Metric::Device, 45000.0, 12);
    let mixes: [&[&RecordedProbe]; 4] = [
        &[&enqueue],
        &[&empty],
        &[&fma],
        &[&empty, &fma, &fma, &fma, &enqueue],
    ];
    for (probes, comparisons, rounds) in iproduct!(mixes, [3, 300], [1, 2, 6]) {
        let runs = if comparisons == 3 { 2000 } else { 200 };
        let Shares {
            fail, incomplete, ..
        } = simulate(runs, comparisons, rounds, probes);
        let names = probes.iter().map(|probe| probe.column).unique().join(" + ");
        println!(
            "{names}, {comparisons} comparisons, {rounds} rounds: \
             {fail} fail, {incomplete} incomplete"
        );
        assert!(fail <= 0.01 && (incomplete <= 0.02 || rounds < 6));
    }
}
