use itertools::Itertools;
use launch_probe::driver::Gpu;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::design::{Design, control_of};
use crate::judge::simulation::{recorded_noise, resampled};
use crate::judge::{USUAL_NOISE, judge};
use crate::problem::Problem;
use crate::report::{Format, Report};
use crate::result::{Agreement, Benchmark, Block, GPU_TIME, NANOSECONDS, Part, PartKind, Run};

const CELLS: [&str; 3] = ["old", "mid", "new"];
const PROGRAM: &str = "program";
const KERNEL: &str = "program/kernel";

fn outcome(records: &[Record], strict: bool) -> Outcome {
    Gate::of(records, &judge(records, USUAL_NOISE), Policy { strict, code_only: false }).outcome
}

fn record(cells: &[&str], run: Run) -> Record {
    Record { runs: vec![run], ..Record::new(Design::of_names(cells.iter().copied())) }
}

/// Each cell and the control, for `rounds` rounds. `log` gives a cell's next deviation from `ns`.
fn timed(metric: &str, ns: f64, cells: &[&str], rounds: u32, mut log: impl FnMut(usize) -> f64) -> Benchmark {
    let seats =
        cells.iter().map(|cell| cell.to_string()).zip(0..).chain([(control_of(cells[0]), 0)]).collect_vec();
    let mut benchmark = Benchmark::default();
    for round in 1..=rounds {
        let times = seats.iter().map(|(seat, cell)| (seat, vec![ns * log(*cell).exp()]));
        benchmark.series(metric, NANOSECONDS).add(Block::of(round, times));
    }
    benchmark
}

/// Two benchmarks and a program with one kernel, in three cells, with every kind of trouble.
fn results() -> impl Strategy<Value = Record> {
    let change = select(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.04, 0.15, 0.9, -0.2][..]);
    let benchmark =
        ([change.clone(), change], select(&[0.001, 0.02, 0.1][..]), 0..30_usize, 0..3_usize, 0..20_usize);
    (prop::collection::vec(benchmark, 4), select(&[1, 2, 6][..]), any::<u64>()).prop_map(
        |(all, rounds, seed)| {
            let (mut rng, design) = (fastrand::Rng::with_seed(seed), Design::of_names(CELLS));
            let mut run = Run { rounds, ending: Ending::Complete, ..Run::default() };
            for (name, (changes, noise, trouble, cell, output)) in
                ["a", "b", PROGRAM, KERNEL].into_iter().zip(all)
            {
                let log = |cell: usize| {
                    cell.checked_sub(1).map_or(0.0, |at| changes[at]) + noise * (rng.f64() - 0.5)
                };
                let mut benchmark =
                    timed(if name == PROGRAM { GPU_TIME } else { "device" }, 1e6, &CELLS, rounds, log);
                let wrong = Problem { kind: ProblemKind::Wrong, ..Problem::failed("its own check failed") };
                let problem =
                    [Problem::skipped("no"), Problem::failed("crashed"), wrong].into_iter().nth(trouble);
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

fn drop_samples(benchmark: &mut Benchmark, cell: &str, from_round: u32) {
    let blocks = benchmark.metrics.values_mut().flat_map(|series| &mut series.blocks);
    blocks.filter(|block| block.round >= from_round).for_each(|block| drop(block.turns.remove(cell)));
}

/// In each of the ways that measuring records such a loss.
fn take_away(record: &mut Record, way: usize, name: &str, cell: &str) {
    let (design, benchmarks) = (&record.design, &mut record.runs[0].benchmarks);
    match way {
        0 => drop_samples(&mut benchmarks[name], cell, 0),
        1 => {
            drop_samples(&mut benchmarks[name], cell, 0);
            benchmarks[name].problems.insert(cell.into(), Problem::skipped("it is gone"));
        }
        2 | 3 => {
            [PROGRAM, KERNEL]
                .into_iter()
                .for_each(|name| drop_samples(&mut benchmarks[name], cell, way as u32 - 1));
            benchmarks[PROGRAM].metrics[GPU_TIME].lacking.insert(cell.into(), "CUPTI cannot be used".into());
        }
        _ => {
            let pair = design.pairs().into_iter().find(|pair| pair.cell == cell).unwrap();
            benchmarks[name].set_output(&pair, Agreement::Unchecked("it printed too much".into()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..crate::testing::seeded() })]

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
        let is_asked_for = problems.get(CELLS[0]).is_none_or(|it| it.kind != ProblemKind::Skipped);
        take_away(&mut record, way, name, cell);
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

    #[test]
    fn the_headline_every_format_and_the_exit_status_follow_the_gate(record in results(), strict: bool) {
        let records = &[record];
        let judgement = &judge(records, USUAL_NOISE);
        let gate = &Gate::of(records, judgement, Policy { strict, code_only: false });
        let report = Report { records, judgement, gate, sections: &[], everything: false, colour: false };
        let json: serde_json::Value = serde_json::from_str(&report.render(Format::Json).unwrap()).unwrap();
        let (headline, junit) = (json["answer"].as_str().unwrap(), report.render(Format::Junit).unwrap());
        let by_headline = match headline.split([' ', ':', '.']).next() {
            Some("Nothing") => ("pass", 0),
            Some("Incomplete") => ("incomplete", 3),
            _ => ("fail", 1),
        };
        prop_assert_eq!((json["gate"]["outcome"].as_str().unwrap(), gate.outcome.exit_status()), by_headline, "{}", headline);
        prop_assert_eq!(gate.reasons.is_empty(), gate.outcome == Outcome::Pass);
        let marks = [("<failure", Outcome::Fail), ("<error", Outcome::Incomplete), ("", Outcome::Pass)];
        prop_assert_eq!(marks.into_iter().find(|(mark, _)| junit.contains(mark)).unwrap().1, gate.outcome);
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
            run.benchmarks.insert(index.to_string(), timed(metric, *ns, &cells, rounds, |_| process()));
        }
        outcome(&[record(&cells, run)], false)
    };
    let counts = (0..runs).map(|_| simulate()).counts();
    [Outcome::Fail, Outcome::Incomplete]
        .map(|it| counts.get(&it).map_or(0.0, |count| *count as f64 / runs as f64))
}

#[test]
fn identical_cells_fail_one_run_in_a_hundred_at_most_and_are_incomplete_in_two() {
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
        assert!(fail <= 0.01 && incomplete <= 0.02);
    }
}
