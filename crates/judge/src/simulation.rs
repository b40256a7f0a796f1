//! Measures the error rates of verdicts on whole runs, which are simulated with the noise of a real
//! recording and stopped as real runs are. docs/figures.md quotes what these tests print.

use fastrand::Rng;
use itertools::Itertools;
use model::cell::CellId;
use model::design::Design;
use model::metric::Metric;
use model::quantity::Percent;
use model::result::{Benchmark, Block, Record, Run};

use crate::evidence::{Evidence, Rounds};
use crate::looks::{LOOKS, MOST_ROUNDS};
use crate::noise::Noise;
use crate::rule::{Rule, Verdict};
use crate::testing::{COPIES, RECORDING, recorded_noise, resampled, results};
use crate::{USUAL_NOISE, judge, rounds_to_share, verdicts_so_far};

/// The number of runs that are simulated for each case.
const RUNS: usize = 400;
/// The number of cells that are compared with the baseline in a simulated benchmark.
const CELLS_PER_BENCHMARK: usize = 3;
const OLD_AND_NEW: [&str; 2] = ["old", "new"];

fn paired(log_ratios: &[f64]) -> Evidence {
    Evidence::without_stalls(Rounds::Paired(log_ratios.to_vec()))
}

/// The share of `tries` calls in which `happens` returns true.
fn share_of(tries: usize, mut happens: impl FnMut() -> bool) -> f64 {
    (0..tries).filter(|_| happens()).count() as f64 / tries as f64
}

/// Simulates one benchmark, to measure how often verdicts are wrong. As a real run does, it judges
/// after certain rounds and stops once all its cells are decided.
///
/// The cells share a baseline, which also runs against itself, and each is slower by the log ratio
/// `change`. `process_noise` draws how far one process is from its cell's true level, as a
/// logarithm.
fn run_benchmark(
    rule: &Rule,
    threshold: f64,
    change: f64,
    process_noise: &mut impl FnMut() -> f64,
) -> [Verdict; CELLS_PER_BENCHMARK] {
    let mut control = Vec::new();
    let mut cells: [Vec<f64>; CELLS_PER_BENCHMARK] = Default::default();
    let mut verdicts = [Verdict::Undecided; CELLS_PER_BENCHMARK];
    for look in LOOKS {
        while control.len() < look as usize {
            let baseline = process_noise();
            control.push(process_noise() - baseline);
            for log_ratios in &mut cells {
                log_ratios.push(process_noise() + change - baseline);
            }
        }
        let noise = Noise::of_control(&paired(&control));
        for (verdict, log_ratios) in verdicts.iter_mut().zip(&cells) {
            *verdict = rule.decide(&paired(log_ratios), &noise, threshold).verdict;
        }
        if !verdicts.contains(&Verdict::Undecided) {
            break;
        }
    }
    verdicts
}

/// The rate of false alarms: the share of simulated runs of identical cells in which any of so many
/// comparisons is called slower or faster.
fn alarm_rate(comparisons: usize, threshold: f64, mut process_noise: impl FnMut() -> f64) -> f64 {
    // The chance of a false alarm is split over every comparison, each time that it is judged.
    let rule = Rule::new(comparisons * LOOKS.len(), USUAL_NOISE.0);
    share_of(RUNS, || {
        for _ in 0..comparisons / CELLS_PER_BENCHMARK {
            let verdicts = run_benchmark(&rule, threshold, 0.0, &mut process_noise);
            if verdicts.contains(&Verdict::Slower) || verdicts.contains(&Verdict::Faster) {
                return true;
            }
        }
        false
    })
}

#[test]
fn identical_cells_raise_an_alarm_in_at_most_one_run_of_twenty() {
    // With next to no threshold, only the interval stands between noise and an alarm.
    for (metric, threshold) in [
        ("enqueue", 0.03),
        ("enqueue", 1e-4),
        ("empty_device", 0.02),
        ("fma_device", 1e-4),
    ] {
        let noise = recorded_noise(metric);
        for comparisons in [3, 300] {
            let rate = alarm_rate(comparisons, threshold, resampled(&noise, 1));
            println!(
                "{metric}, threshold {threshold}, {comparisons} comparisons: \
                 alarms in {rate} of runs"
            );
            assert!(rate <= 0.05);
        }
    }
}

#[test]
fn timings_that_flip_between_two_levels_raise_an_alarm_in_at_most_one_run_of_twenty() {
    let noise = recorded_noise("fma_device");
    for (comparisons, share) in [3, 300].into_iter().cartesian_product([0.5, 0.2]) {
        let mut steady = resampled(&noise, 2);
        let mut rng = Rng::with_seed(3);
        let flipping = || {
            let second_level = if rng.f64() < share { 0.05 } else { 0.0 };
            steady() + second_level
        };
        let rate = alarm_rate(comparisons, 0.02, flipping);
        println!(
            "{share} of processes 5% slower, {comparisons} comparisons: alarms in {rate} of runs"
        );
        assert!(rate <= 0.05);
    }
}

/// The share of runs that are called the same after so many rounds, although the cell is 6% slower
/// in half of its processes. It shows why a run gives no verdict before its sixth round.
fn share_missed_after(rounds: u32) -> f64 {
    let noise = recorded_noise("fma_device");
    let rule = Rule::new(2 * LOOKS.len(), USUAL_NOISE.0);
    let mut steady = resampled(&noise, 6);
    let mut rng = Rng::with_seed(7);
    share_of(10 * RUNS, || {
        let mut log_ratios = Vec::new();
        for _ in 0..rounds {
            let cell = steady();
            let baseline = steady();
            let slowdown = if rng.bool() { 0.06 } else { 0.0 };
            log_ratios.push(cell - baseline + slowdown);
        }
        rule.decide(&paired(&log_ratios), &Noise::default(), 0.02)
            .verdict
            == Verdict::Same
    })
}

/// A look is a round after which verdicts are given. This shows why the first comes after six
/// rounds and not after four.
#[test]
fn an_earlier_first_look_would_call_more_real_changes_the_same() {
    let after_four = share_missed_after(4);
    let after_six = share_missed_after(LOOKS[0]);
    println!(
        "6% slower in half the processes: same in {after_four} after 4 rounds, {after_six} after 6"
    );
    assert!(after_six < 0.025 && after_four > 2.0 * after_six);
}

#[test]
fn a_change_of_twice_the_threshold_is_found() {
    let noise = recorded_noise("enqueue");
    let rule = Rule::new(300 * LOOKS.len(), USUAL_NOISE.0);
    let mut process_noise = resampled(&noise, 4);
    let found = (0..RUNS)
        .flat_map(|_| run_benchmark(&rule, 0.03, 0.06, &mut process_noise))
        .filter(|verdict| *verdict == Verdict::Slower)
        .count();
    let comparisons = CELLS_PER_BENCHMARK * RUNS;
    println!("found in {found} of {comparisons}");
    assert!(found >= comparisons * 99 / 100);
}

/// A random round of real `enqueue` times of two identical cells, in which the second is made
/// slower by half in a fifth of its timed batches. A median would hide that, and the verdict must
/// not.
fn round_with_stalls(round: u32, rng: &mut Rng) -> Block {
    let recorded = &RECORDING.runs[0].benchmarks[0].metrics[&Metric::Enqueue].blocks;
    let mut block = recorded[rng.usize(..recorded.len())].clone();
    block.round = round;
    block
        .turns
        .retain(|participant, _| COPIES[..2].contains(&&*participant.cell));
    let turns = block
        .turns
        .get_mut(&CellId::from(COPIES[1]).itself())
        .unwrap();
    for time in turns.iter_mut().flatten() {
        if rng.f64() < 0.2 {
            *time *= 1.5;
        }
    }
    block
}

#[test]
fn a_slowdown_of_half_in_a_fifth_of_the_turns_is_never_the_same() {
    let mut rng = Rng::with_seed(5);
    let mut record = Record {
        design: Design::of_names(COPIES[..2].to_vec()),
        ..RECORDING.clone()
    };
    record.runs[0].benchmarks[0]
        .metrics
        .retain(|metric, _| *metric == Metric::Enqueue);
    for rounds in LOOKS.into_iter().cycle().take(100) {
        let blocks = (0..rounds)
            .map(|round| round_with_stalls(round, &mut rng))
            .collect();
        record.runs[0].benchmarks[0].metrics[0].blocks = blocks;
        let judgement = judge(std::slice::from_ref(&record), USUAL_NOISE);
        assert_ne!(judgement.comparisons[0].verdict(), Verdict::Same);
    }
}

/// A simulated benchmark in which the second cell is slower by the fraction `change`, but only
/// where it has a CUDA context of its own. The usual rounds hold all cells in one process and so
/// hide that, and a test checks that the verdict still shows it.
fn with_shared_rounds(
    metric: &Metric,
    change: f64,
    process_noise: &mut impl FnMut() -> f64,
) -> Benchmark {
    let has_host_times = *metric == Metric::Enqueue;
    let shared_rounds = rounds_to_share(has_host_times);
    // Each round draws three samples: one for each cell, and one for the control.
    let mut samples_drawn = 0;
    let mut benchmark = results::timed(metric.clone(), 1e9, &OLD_AND_NEW, MOST_ROUNDS, |cell| {
        let round = 1 + samples_drawn / 3;
        samples_drawn += 1;
        let is_slower = cell == 1 && !shared_rounds.contains(&round);
        let slowdown = if is_slower { change.ln_1p() } else { 0.0 };
        process_noise() + slowdown
    });
    for block in &mut benchmark.metrics[0].blocks {
        block.in_one_process = shared_rounds.contains(&block.round);
    }
    benchmark
}

/// The verdict that a real run would end with, given `whole`, a simulated benchmark of one metric
/// with all its rounds. It is judged after the same rounds as a real one, until it is decided, if
/// it ever is.
fn first_verdict(whole: &Benchmark, threshold: f64) -> Option<Verdict> {
    for rounds in LOOKS {
        let mut so_far = whole.clone();
        so_far.metrics[0].blocks.truncate(rounds as usize);
        let run = Run {
            rounds,
            benchmarks: [("b".to_owned(), so_far)].into(),
            ..Run::default()
        };
        let mut record = results::record(&OLD_AND_NEW, run);
        record
            .design
            .thresholds
            .relative
            .push(("*".into(), Percent(threshold)));
        let verdict =
            verdicts_so_far(&record.design, &record.contents, &record.runs[0])[0].verdict();
        if verdict != Verdict::Undecided {
            return Some(verdict);
        }
    }
    None
}

/// The share of simulated runs that end with one of `verdicts`, where some rounds hold all cells in
/// one process and so hide the cell's `change`. It measures what those cheap rounds cost in errors.
/// The noise is that of the column `recorded` in a recording from a real GPU.
fn share_ending_with(recorded: &str, threshold: f64, change: f64, verdicts: &[Verdict]) -> f64 {
    let metric = if recorded == "enqueue" {
        Metric::Enqueue
    } else {
        Metric::Device
    };
    let noise = recorded_noise(recorded);
    let mut process_noise = resampled(&noise, 8);
    let share = share_of(RUNS, || {
        let benchmark = with_shared_rounds(&metric, change, &mut process_noise);
        let verdict = first_verdict(&benchmark, threshold);
        matches!(verdict, Some(verdict) if verdicts.contains(&verdict))
    });
    println!(
        "{recorded}, threshold {threshold}, {change} in a whole context: \
         {verdicts:?} in {share} of runs"
    );
    share
}

/// To save creating contexts, some rounds hold all cells in one process. They cannot see a slowdown
/// that acts on a whole CUDA context, so the other rounds must still find it.
#[test]
fn rounds_in_one_process_raise_no_alarm_and_hide_no_change_of_a_whole_context() {
    for (metric, threshold) in [
        ("enqueue", 0.03),
        ("fma_device", 0.02),
        ("fma_device", 0.005),
    ] {
        let share =
            |change, verdicts: &[Verdict]| share_ending_with(metric, threshold, change, verdicts);
        assert!(share(0.0, &[Verdict::Slower, Verdict::Faster]) <= 0.01);
        assert!(share(0.0, &[Verdict::Same]) >= 0.99);
        assert!(share(threshold, &[Verdict::Same]) <= 0.15);
        assert!(share(1.5 * threshold, &[Verdict::Same]) <= 0.02);
        assert!(share(2.0 * threshold, &[Verdict::Slower]) >= 0.99);
    }
}
