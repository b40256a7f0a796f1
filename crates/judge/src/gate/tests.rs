use itertools::Itertools;
use model::cell::CellId;
use model::cuda::Gpu;
use model::metric::Metric;
use model::problem::Problem;
use model::result::{Agreement, Benchmark, Run};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::testing::results::*;
use crate::testing::{recorded_noise, resampled};
use crate::{USUAL_NOISE, judge};

fn outcome(records: &[Record], strict: bool) -> Outcome {
    Gate::of(records, &judge(records, USUAL_NOISE), Policy { strict, ..Policy::default() }).outcome
}

fn drop_samples(benchmark: &mut Benchmark, cell: &CellId, from_round: u32) {
    let blocks = benchmark.metrics.values_mut().flat_map(|series| &mut series.blocks);
    blocks
        .filter(|block| block.round >= from_round)
        .for_each(|block| drop(block.turns.remove(&cell.itself())));
}

/// In each of the ways that measuring records such a loss.
fn take_away(record: &mut Record, way: usize, name: &str, cell: &CellId) {
    let (design, benchmarks) = (&record.design, &mut record.runs[0].benchmarks);
    match way {
        0 => drop_samples(&mut benchmarks[name], cell, 0),
        1 => {
            drop_samples(&mut benchmarks[name], cell, 0);
            benchmarks[name].problems.insert(cell.clone(), Problem::Skipped("it is gone".into()));
        }
        2 | 3 => {
            [PROGRAM, KERNEL]
                .into_iter()
                .for_each(|name| drop_samples(&mut benchmarks[name], cell, way as u32 - 1));
            benchmarks[PROGRAM].metrics[&Metric::GpuTime]
                .lacking
                .insert(cell.clone(), "CUPTI cannot be used".into());
        }
        _ => {
            let pair = design.pairs().into_iter().find(|pair| pair.cell == cell).unwrap();
            benchmarks[name].set_output(&pair, Agreement::Unchecked("it printed too much".into()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..model::testing::seeded() })]

    #[test]
    fn taking_something_from_a_gated_cell_never_makes_a_pass(
        mut record in results(),
        way in 0..5_usize,
        name in select(&["a", "b", PROGRAM][..]),
        cell: Index,
        strict: bool,
    ) {
        let (before, cell) = (outcome(std::slice::from_ref(&record), strict), *cell.get(&CELLS[1..]));
        // What the baseline cannot run either is not asked for.
        let name = if [2, 3].contains(&way) { PROGRAM } else { name };
        let problems = &record.runs[0].benchmarks[name].problems;
        let is_asked_for = problems.get(CELLS[0]).is_none_or(|it| it.kind() != ProblemKind::Skipped);
        take_away(&mut record, way, name, &cell.into());
        let after = outcome(&[record], strict);
        prop_assert!(after != Outcome::Pass || before == Outcome::Pass && !is_asked_for);
    }

    #[test]
    fn another_gpus_result_never_improves_the_outcome(mut one in results(), mut other in results(), strict: bool) {
        for (record, name) in [(&mut one, "H100"), (&mut other, "A100")] {
            record.runs[0].gpu = Some(Gpu { name: name.into(), ..Gpu::default() });
        }
        let worst = outcome(std::slice::from_ref(&one), strict).max(outcome(std::slice::from_ref(&other), strict));
        prop_assert_eq!(outcome(&[one.clone(), other.clone()], strict), worst);
        one.runs.extend(other.runs);
        prop_assert_eq!(outcome(&[one], strict), worst);
    }

}

type Process<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// The shares of whole runs of identical cells that fail and that are incomplete.
fn rates(runs: usize, comparisons: usize, rounds: u32, kinds: &mut [(&str, f64, Process)]) -> [f64; 2] {
    let cells = ["a", "b", "c", "d"];
    let mut simulate = || {
        let mut run = Run { rounds, ending: Ending::OutOfBudget, ..Run::default() };
        for index in 0..comparisons / 3 {
            let (metric, ns, process) = &mut kinds[index % kinds.len()];
            run.benchmarks
                .insert(index.to_string(), timed(Metric::from(*metric), *ns, &cells, rounds, |_| process()));
        }
        outcome(&[record(&cells, run)], false)
    };
    let counts = (0..runs).map(|_| simulate()).counts();
    [Outcome::Fail, Outcome::Incomplete]
        .map(|it| counts.get(&it).map_or(0.0, |count| *count as f64 / runs as f64))
}

#[test]
fn identical_probes_fail_one_run_in_a_hundred_at_most_and_after_six_rounds_are_incomplete_in_two() {
    let recorded = [
        ("enqueue", "enqueue", 4000.0),
        ("empty_device", "device", 1350.0),
        ("fma_device", "device", 45000.0),
    ];
    let noises = recorded.map(|(name, ..)| recorded_noise(name));
    let mixes: [&[usize]; 4] = [&[0], &[1], &[2], &[1, 2, 2, 2, 0]];
    for (mix, comparisons, rounds) in itertools::iproduct!(mixes, [3, 300], [1, 2, 6]) {
        let kind = |at: &usize| {
            let process = resampled(&noises[*at], 10 + *at as u64);
            (recorded[*at].1, recorded[*at].2, Box::new(process) as Process)
        };
        let runs = if comparisons == 3 { 2000 } else { 200 };
        let [fail, incomplete] = rates(runs, comparisons, rounds, &mut mix.iter().map(kind).collect_vec());
        let names = mix.iter().map(|at| recorded[*at].0).unique().join(" + ");
        println!("{names}, {comparisons} comparisons, {rounds} rounds: {fail} fail, {incomplete} incomplete");
        assert!(fail <= 0.01 && (incomplete <= 0.02 || rounds < 6));
    }
}
