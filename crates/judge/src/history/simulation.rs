//! Measures the error rates of the search for change points, on seeded histories.

use std::f64::consts::TAU;
use std::ops::Range;

use fastrand::Rng;
use itertools::Itertools;
use proptest::prelude::*;

use super::steps::{SHORTEST_LEVEL, find};

/// The number of histories that are simulated for each case.
const HISTORIES: usize = 300;
const YEAR: usize = 365;
/// The mean logarithm of a series that has no step.
const LEVEL: f64 = 8.0;
/// The standard deviation between nights.
const DEVIATION: f64 = 0.01;
/// The number of series that a default result has.
const SERIES: usize = 225;

/// Draws from the standard normal distribution, by the Box–Muller transform.
fn normal(rng: &mut Rng) -> f64 {
    let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
    radius * (TAU * rng.f64()).cos()
}

/// The logarithms of a series with no step, in which each night has this correlation with the next.
/// Any step that the search finds in it is a false alarm.
fn noise(rng: &mut Rng, nights: usize, correlation: f64) -> Vec<f64> {
    let mut state = normal(rng);
    let mut logs = Vec::with_capacity(nights);
    for _ in 0..nights {
        state = correlation * state + (1.0 - correlation * correlation).sqrt() * normal(rng);
        logs.push(LEVEL + DEVIATION * state);
    }
    logs
}

/// The series `logs`, with these `nights` raised by so many standard deviations. That plants a step
/// or a spike for the search to find or to ignore.
fn raised(mut logs: Vec<f64>, nights: Range<usize>, deviations: f64) -> Vec<f64> {
    for log in &mut logs[nights] {
        *log += deviations * DEVIATION;
    }
    logs
}

/// The nights on which the search finds steps in the simulated history `logs`, for a test to set
/// against those that it planted. The chance of a false alarm is split over `series_count` series.
fn step_nights(logs: &[f64], series_count: usize) -> Vec<usize> {
    find(logs, series_count)
        .steps
        .iter()
        .map(|step| step.at)
        .collect()
}

fn has_step(logs: &[f64], series_count: usize) -> bool {
    !step_nights(logs, series_count).is_empty()
}

/// The share of [`HISTORIES`] seeded tries in which something happens.
fn share(mut happens: impl FnMut(&mut Rng) -> bool) -> f64 {
    let mut rng = Rng::with_seed(2026);
    (0..HISTORIES).filter(|_| happens(&mut rng)).count() as f64 / HISTORIES as f64
}

#[test]
fn pure_noise_seldom_shows_a_change_point() {
    for (nights, correlation) in [(YEAR, 0.0), (YEAR, 0.5), (YEAR, 0.8), (30, 0.0), (30, 0.5)] {
        let alarms = share(|rng| has_step(&noise(rng, nights, correlation), 1));
        println!("{nights} nights, correlation {correlation}: false alarms in {alarms:.3}");
        assert!(alarms <= 0.05);
    }
}

#[test]
fn the_error_rate_holds_for_a_folder_of_many_series() {
    let series = 20;
    let alarms = share(|rng| (0..series).any(|_| has_step(&noise(rng, YEAR, 0.5), series)));
    println!("{series} series: false alarms in {alarms:.3}");
    assert!(alarms <= 0.05);
}

#[test]
fn a_step_of_three_deviations_is_placed_within_two_nights() {
    // The chance of a false alarm is split over one series, or over all that a result has.
    for (series, correlation) in [1, SERIES].into_iter().cartesian_product([0.0, 0.5]) {
        let placed = share(|rng| {
            let at = rng.usize(10..=YEAR - 10);
            let flat = noise(rng, YEAR, correlation);
            let deviations = if rng.bool() { 3.0 } else { -3.0 };
            let logs = raised(flat, at..YEAR, deviations);
            matches!(step_nights(&logs, series)[..], [found] if found.abs_diff(at) <= 2)
        });
        println!("{series} series, correlation {correlation}: placed in {placed:.3}");
        assert!(placed >= 0.9);
    }
}

#[test]
fn a_step_ten_nights_from_the_end_is_placed_too() {
    let at = YEAR - 10;
    // Ten correlated nights are little evidence when the error rate is split many ways.
    for (series, correlation, least) in [(SERIES, 0.0, 0.9), (1, 0.5, 0.8), (SERIES, 0.5, 0.45)] {
        let placed = share(|rng| {
            let logs = raised(noise(rng, YEAR, correlation), at..YEAR, 3.0);
            step_nights(&logs, series)
                .iter()
                .any(|found| found.abs_diff(at) <= 2)
        });
        println!(
            "{series} series, correlation {correlation}: \
             placed ten nights from the end in {placed:.3}"
        );
        assert!(placed >= least);
    }
}

#[test]
fn a_small_step_a_drift_and_bad_nights_are_not_change_points() {
    // Each is the share of simulated years in which the search wrongly finds a step.
    let small = share(|rng| has_step(&raised(noise(rng, YEAR, 0.0), 180..YEAR, 1.5), 1));
    let spikes = share(|rng| has_step(&raised(noise(rng, YEAR, 0.0), 100..102, 30.0), 1));
    let drift = share(|rng| {
        let mut logs = noise(rng, YEAR, 0.0);
        for (night, log) in logs.iter_mut().enumerate() {
            *log += 2e-4 * night as f64;
        }
        has_step(&logs, 1)
    });
    assert!(
        small <= 0.05 && spikes <= 0.05 && drift <= 0.05,
        "{small} {spikes} {drift}"
    );
}

#[test]
fn a_regression_that_was_mended_has_two_change_points() {
    // This is the share of simulated years in which both ends of a slow week are found.
    let both = share(|rng| {
        let logs = raised(noise(rng, YEAR, 0.3), 200..207, 10.0);
        step_nights(&logs, SERIES) == [200, 207]
    });
    assert!(both >= 0.9, "{both}");
}

#[test]
fn a_large_step_shows_in_a_fortnight() {
    let placed = share(|rng| step_nights(&raised(noise(rng, 14, 0.0), 8..14, 20.0), 10) == [8]);
    assert!(placed >= 0.9, "{placed}");
}

#[test]
fn a_jump_on_the_last_night_is_pointed_out_but_is_no_step_yet() {
    let logs = noise(&mut Rng::with_seed(1), 60, 0.0);
    assert_eq!(find(&logs, SERIES).departed_from, None);

    let findings = find(&raised(logs, 59..60, 10.0), SERIES);
    assert!(findings.steps.is_empty());
    assert!((findings.departed_from.unwrap() - LEVEL).abs() < DEVIATION);
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    /// Takes any history of nightly times that jump between flat levels. Each step that the search
    /// finds must be of at least two deviations, with enough nights on either side.
    #[test]
    fn steps_are_apart_and_large_whatever_the_series(
        levels in prop::collection::vec((0..4u8, 1..12usize), 0..8),
    ) {
        let mut logs = Vec::new();
        for (level, nights) in levels {
            logs.extend(vec![f64::from(level); nights]);
        }
        let steps = find(&logs, 1).steps;
        let mut level_start = 0;
        for step in &steps {
            prop_assert!(step.deviations >= 2.0 && step.deviations.is_finite());
            prop_assert!(step.at - level_start >= SHORTEST_LEVEL);
            level_start = step.at;
        }
        prop_assert!(steps.is_empty() || logs.len() - level_start >= SHORTEST_LEVEL);
    }
}
