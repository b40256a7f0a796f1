//! The search for change points, on seeded histories.

use fastrand::Rng;
use itertools::Itertools;
use proptest::prelude::*;

use super::steps::{SHORTEST_LEVEL, find};

const HISTORIES: usize = 300;
const YEAR: usize = 365;
const DEVIATION: f64 = 0.01;
/// As many as a default result has.
const SERIES: usize = 225;

fn noise(rng: &mut Rng, nights: usize, correlation: f64) -> Vec<f64> {
    let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    let mut state = normal();
    let next = |_| {
        state = correlation * state + (1.0 - correlation * correlation).sqrt() * normal();
        8.0 + DEVIATION * state
    };
    (0..nights).map(next).collect()
}

fn raised(mut logs: Vec<f64>, nights: std::ops::Range<usize>, deviations: f64) -> Vec<f64> {
    logs[nights].iter_mut().for_each(|log| *log += deviations * DEVIATION);
    logs
}

fn places(logs: &[f64], series: usize) -> Vec<usize> {
    find(logs, series).steps.iter().map(|step| step.at).collect()
}

fn share(mut happens: impl FnMut(&mut Rng) -> bool) -> f64 {
    let mut rng = Rng::with_seed(2026);
    (0..HISTORIES).filter(|_| happens(&mut rng)).count() as f64 / HISTORIES as f64
}

#[test]
fn pure_noise_seldom_shows_a_change_point() {
    for (nights, correlation) in [(YEAR, 0.0), (YEAR, 0.5), (YEAR, 0.8), (30, 0.0), (30, 0.5)] {
        let alarms = share(|rng| !places(&noise(rng, nights, correlation), 1).is_empty());
        println!("{nights} nights, correlation {correlation}: false alarms in {alarms:.3}");
        assert!(alarms <= 0.05);
    }
}

#[test]
fn the_error_rate_holds_for_a_folder_of_many_series() {
    let series = 20;
    let alarms = share(|rng| (0..series).any(|_| !places(&noise(rng, YEAR, 0.5), series).is_empty()));
    println!("{series} series: false alarms in {alarms:.3}");
    assert!(alarms <= 0.05);
}

#[test]
fn a_step_of_three_deviations_is_placed_within_two_nights() {
    for (series, correlation) in [1, SERIES].into_iter().cartesian_product([0.0, 0.5]) {
        let placed = share(|rng| {
            let at = rng.usize(10..=YEAR - 10);
            let logs = raised(noise(rng, YEAR, correlation), at..YEAR, if rng.bool() { 3.0 } else { -3.0 });
            matches!(places(&logs, series)[..], [found] if found.abs_diff(at) <= 2)
        });
        println!("{series} series, correlation {correlation}: placed in {placed:.3}");
        assert!(placed >= 0.9);
    }
}

#[test]
fn a_step_ten_nights_from_the_end_is_placed_too() {
    let at = YEAR - 10;
    let placed = |correlation, series| {
        share(|rng| {
            let logs = raised(noise(rng, YEAR, correlation), at..YEAR, 3.0);
            places(&logs, series).iter().any(|found| found.abs_diff(at) <= 2)
        })
    };
    // Ten correlated nights are little evidence when the error rate is split many ways.
    for (series, correlation, least) in [(SERIES, 0.0, 0.9), (1, 0.5, 0.8), (SERIES, 0.5, 0.45)] {
        let placed = placed(correlation, series);
        println!("{series} series, correlation {correlation}: placed ten nights from the end in {placed:.3}");
        assert!(placed >= least);
    }
}

#[test]
fn a_small_step_a_drift_and_bad_nights_are_not_change_points() {
    let small = share(|rng| !places(&raised(noise(rng, YEAR, 0.0), 180..YEAR, 1.5), 1).is_empty());
    let spikes = share(|rng| !places(&raised(noise(rng, YEAR, 0.0), 100..102, 30.0), 1).is_empty());
    let drift = share(|rng| {
        let logs =
            noise(rng, YEAR, 0.0).into_iter().zip(0..).map(|(log, night)| log + 2e-4 * f64::from(night));
        !places(&logs.collect_vec(), 1).is_empty()
    });
    assert!(small <= 0.05 && spikes <= 0.05 && drift <= 0.05, "{small} {spikes} {drift}");
}

#[test]
fn a_regression_that_was_mended_has_two_change_points() {
    let both = share(|rng| places(&raised(noise(rng, YEAR, 0.3), 200..207, 10.0), SERIES) == [200, 207]);
    assert!(both >= 0.9, "{both}");
}

#[test]
fn a_large_step_shows_in_a_fortnight() {
    let placed = share(|rng| places(&raised(noise(rng, 14, 0.0), 8..14, 20.0), 10) == [8]);
    assert!(placed >= 0.9, "{placed}");
}

#[test]
fn a_jump_on_the_last_night_is_pointed_out_but_is_no_step_yet() {
    let logs = noise(&mut Rng::with_seed(1), 60, 0.0);
    assert_eq!(find(&logs, SERIES).departed_from, None);
    let findings = find(&raised(logs, 59..60, 10.0), SERIES);
    assert!(findings.steps.is_empty() && (findings.departed_from.unwrap() - 8.0).abs() < DEVIATION);
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn steps_are_apart_and_large_whatever_the_series(
        levels in prop::collection::vec((0..4u8, 1..12usize), 0..8),
    ) {
        let logs = levels.iter().flat_map(|(level, nights)| vec![f64::from(*level); *nights]).collect_vec();
        let steps = find(&logs, 1).steps;
        prop_assert!(steps.iter().all(|step| step.deviations >= 2.0 && step.deviations.is_finite()));
        let edges = [0].into_iter().chain(steps.iter().map(|step| step.at)).chain([logs.len()]);
        prop_assert!(steps.is_empty() || edges.tuple_windows().all(|(a, b)| b - a >= SHORTEST_LEVEL));
    }
}
