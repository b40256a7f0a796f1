//! Whole runs, simulated with the noise of a real recording and stopped as real runs are.

use fastrand::Rng;
use itertools::Itertools;
use model::cell::CellId;
use model::metric::Metric;
use model::quantity::Percent;
use model::result::{Record, Run};

use super::evidence::{Evidence, Rounds};
use super::looks::{LOOKS, MOST_ROUNDS};
use super::noise::Noise;
use super::rule::{Rule, Verdict};
use super::{USUAL_NOISE, judge, rounds_to_share};
use crate::testing::{COPIES, RECORDING, recorded_noise, resampled, results};

const RUNS: usize = 400;

/// The verdicts on a benchmark with three cells, which share a baseline and its control.
fn run_benchmark(
    rule: &Rule,
    threshold: f64,
    change: f64,
    process: &mut impl FnMut() -> f64,
) -> [Verdict; 3] {
    let (mut control, mut cells) = (Vec::new(), [(); 3].map(|()| Vec::new()));
    let mut verdicts = [Verdict::Undecided; 3];
    for look in LOOKS {
        while control.len() < look as usize {
            let baseline = process();
            control.push(process() - baseline);
            cells.iter_mut().for_each(|cell| cell.push(process() + change - baseline));
        }
        verdicts = cells.each_ref().map(|ratios| {
            let evidence = Evidence::of(Rounds::Paired(ratios.clone()));
            rule.decide(
                &evidence,
                &Noise::of_control(&Evidence::of(Rounds::Paired(control.clone()))),
                threshold,
            )
            .verdict
        });
        if !verdicts.contains(&Verdict::Undecided) {
            break;
        }
    }
    verdicts
}

fn alarm_rate(comparisons: usize, threshold: f64, mut process: impl FnMut() -> f64) -> f64 {
    let rule = Rule::new(comparisons * LOOKS.len(), USUAL_NOISE.0);
    let mut run_alarms = || {
        let mut verdicts =
            (0..comparisons / 3).flat_map(|_| run_benchmark(&rule, threshold, 0.0, &mut process));
        verdicts.any(|verdict| matches!(verdict, Verdict::Slower | Verdict::Faster))
    };
    (0..RUNS).filter(|_| run_alarms()).count() as f64 / RUNS as f64
}

#[test]
fn identical_cells_raise_an_alarm_in_at_most_one_run_of_twenty() {
    // With next to no threshold, only the interval stands between noise and an alarm.
    for (metric, threshold) in
        [("enqueue", 0.03), ("enqueue", 1e-4), ("empty_device", 0.02), ("fma_device", 1e-4)]
    {
        let noise = recorded_noise(metric);
        for comparisons in [3, 300] {
            let rate = alarm_rate(comparisons, threshold, resampled(&noise, 1));
            println!("{metric}, threshold {threshold}, {comparisons} comparisons: alarms in {rate} of runs");
            assert!(rate <= 0.05);
        }
    }
}

#[test]
fn so_do_timings_that_flip_between_two_levels() {
    let noise = recorded_noise("fma_device");
    for (comparisons, share) in [3, 300].into_iter().cartesian_product([0.5, 0.2]) {
        let (mut steady, mut rng) = (resampled(&noise, 2), Rng::with_seed(3));
        let rate = alarm_rate(comparisons, 0.02, || steady() + if rng.f64() < share { 0.05 } else { 0.0 });
        println!("{share} of processes 5% slower, {comparisons} comparisons: alarms in {rate} of runs");
        assert!(rate <= 0.05);
    }
}

#[test]
fn an_earlier_first_look_would_call_more_real_changes_the_same() {
    let noise = recorded_noise("fma_device");
    let rule = Rule::new(2 * LOOKS.len(), USUAL_NOISE.0);
    let [after_four, after_six] = [4, LOOKS[0]].map(|rounds| {
        let (mut steady, mut rng) = (resampled(&noise, 6), Rng::with_seed(7));
        let mut is_missed = || {
            let ratios =
                (0..rounds).map(|_| steady() - steady() + if rng.bool() { 0.06 } else { 0.0 }).collect_vec();
            let evidence = Evidence::of(Rounds::Paired(ratios));
            rule.decide(&evidence, &Noise::default(), 0.02).verdict == Verdict::Same
        };
        (0..10 * RUNS).filter(|_| is_missed()).count() as f64 / (10 * RUNS) as f64
    });
    println!("6% slower in half the processes: same in {after_four} after 4 rounds, {after_six} after 6");
    assert!(after_six < 0.025 && after_four > 2.0 * after_six);
}

#[test]
fn a_change_of_twice_the_threshold_is_found() {
    let noise = recorded_noise("enqueue");
    let (rule, mut process) = (Rule::new(300 * LOOKS.len(), USUAL_NOISE.0), resampled(&noise, 4));
    let verdicts = (0..RUNS).flat_map(|_| run_benchmark(&rule, 0.03, 0.06, &mut process));
    let found = verdicts.filter(|verdict| *verdict == Verdict::Slower).count();
    println!("found in {found} of {}", 3 * RUNS);
    assert!(found >= 3 * RUNS * 99 / 100);
}

#[test]
fn a_slowdown_of_half_in_a_fifth_of_the_turns_is_never_the_same() {
    let mut rng = Rng::with_seed(5);
    let original = &RECORDING.runs[0].benchmarks[0].metrics[&Metric::Enqueue];
    let mut record =
        Record { design: model::design::Design::of_names(COPIES[..2].to_vec()), ..RECORDING.clone() };
    record.runs[0].benchmarks[0].metrics.retain(|name, _| *name == Metric::Enqueue);
    for rounds in LOOKS.into_iter().cycle().take(100) {
        let blocks = (0..rounds).map(|round| {
            let mut block = original.blocks[rng.usize(..original.blocks.len())].clone();
            block.round = round;
            block.turns.retain(|it, _| COPIES[..2].contains(&&*it.cell));
            let turns = block.turns.get_mut(&CellId::from(COPIES[1]).itself()).unwrap().iter_mut().flatten();
            turns.filter(|_| rng.f64() < 0.2).for_each(|time| *time *= 1.5);
            block
        });
        record.runs[0].benchmarks[0].metrics[0].blocks = blocks.collect();
        assert_ne!(judge(std::slice::from_ref(&record), USUAL_NOISE).comparisons[0].verdict(), Verdict::Same);
    }
}

/// The share of runs that end with `verdict`, where the cell is slower by `change` only in a context of its own.
fn with_shared_rounds(recorded: &str, threshold: f64, change: f64, verdicts: &[Verdict]) -> f64 {
    let (noise, cells) = (recorded_noise(recorded), ["old", "new"]);
    let metric = if recorded == "enqueue" { Metric::Enqueue } else { Metric::Device };
    let (shared, mut process) = (rounds_to_share(metric == Metric::Enqueue), resampled(&noise, 8));
    let mut run = || {
        let mut rounds = (1..).flat_map(|round| [round; 3]);
        let whole = results::timed(metric.clone(), 1e9, &cells, MOST_ROUNDS, |cell| {
            let is_apart = rounds.next().is_some_and(|round| !shared.contains(&round));
            process() + if cell == 1 && is_apart { change.ln_1p() } else { 0.0 }
        });
        let at_look = |rounds: u32| {
            let mut benchmark = whole.clone();
            benchmark.metrics[0].blocks.truncate(rounds as usize);
            benchmark.metrics[0]
                .blocks
                .iter_mut()
                .for_each(|it| it.in_one_process = shared.contains(&it.round));
            let benchmarks = [("b".to_owned(), benchmark)].into();
            let mut record = results::record(&cells, Run { rounds, benchmarks, ..Run::default() });
            record.design.thresholds.relative.push(("*".into(), Percent(threshold)));
            crate::look(&record.design, &record.contents, &record.runs[0])[0].verdict()
        };
        LOOKS.into_iter().map(at_look).find(|it| *it != Verdict::Undecided)
    };
    let share =
        (0..RUNS).filter(|_| run().is_some_and(|it| verdicts.contains(&it))).count() as f64 / RUNS as f64;
    println!(
        "{recorded}, threshold {threshold}, {change} in a whole context: {verdicts:?} in {share} of runs"
    );
    share
}

#[test]
fn rounds_in_one_process_raise_no_alarm_and_hide_no_change_of_a_whole_context() {
    for (metric, threshold) in [("enqueue", 0.03), ("fma_device", 0.02), ("fma_device", 0.005)] {
        assert!(with_shared_rounds(metric, threshold, 0.0, &[Verdict::Slower, Verdict::Faster]) <= 0.01);
        assert!(with_shared_rounds(metric, threshold, 0.0, &[Verdict::Same]) >= 0.99);
        assert!(with_shared_rounds(metric, threshold, threshold, &[Verdict::Same]) <= 0.15);
        assert!(with_shared_rounds(metric, threshold, 1.5 * threshold, &[Verdict::Same]) <= 0.02);
        assert!(with_shared_rounds(metric, threshold, 2.0 * threshold, &[Verdict::Slower]) >= 0.99);
    }
}
