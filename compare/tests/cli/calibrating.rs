//! `calibrate` counts right, on a mock whose answers are known.

use serde_json::{Value, json};

use crate::support::*;

const CALIBRATE: &str = "calibrate --runs 1";

/// Returns a row for each trial of a calibration, so that a test can compare them all at once. A
/// trial repeats a comparison whose answer is known. The row has its runs, false alarms, changes
/// found, changes found at their right size, and undecided runs. A trial with no planted change has
/// two nulls.
fn counts(report: &Value) -> Value {
    let mut rows = Vec::new();
    for trial in array(report, "trials") {
        rows.push(json!([
            trial["runs"],
            trial["false_alarms"],
            trial["found"],
            trial["right_size"],
            trial["undecided"]
        ]));
    }
    Value::Array(rows)
}

/// Each row is a trial of `calibrate`: its runs, false alarms, changes found, those of the right
/// size, and undecided runs. The rows with nulls have no planted slowdown.
#[test]
fn planted_slowdowns_are_found_and_identical_cells_are_not_flagged() {
    let lab = Lab::mock(&["12.4"]);
    let report = lab.json_report(CALIBRATE);
    assert_eq!(
        counts(&report),
        json!([
            [2, 0, null, null, 0],
            [1, 0, 1, 1, 0],
            [1, 0, 1, 1, 0],
            [1, 0, null, null, 0],
            [1, 0, 1, 1, 0],
            [1, 0, 1, 1, 0]
        ])
    );
    // The less noisy a metric is, the smaller the change that can be found in it.
    assert!(
        report["smallest_change"]["device"].as_f64()
            < report["smallest_change"]["enqueue"].as_f64()
    );
}

/// Each row is a trial of `calibrate`: its runs, false alarms, changes found, those of the right
/// size, and undecided runs. The rows with nulls have no planted slowdown.
#[test]
fn a_run_too_short_to_decide_is_counted_as_undecided_and_not_as_found() {
    let lab = Lab::mock(&["12.4"]);
    let command = format!("{CALIBRATE} --budget 1ms");
    assert_eq!(
        counts(&lab.json_report(&command)),
        json!([
            [2, 0, null, null, 2],
            [1, 0, 0, 0, 1],
            [1, 0, 0, 0, 1],
            [1, 0, null, null, 1],
            [1, 0, 0, 0, 1],
            [1, 0, 0, 0, 1]
        ])
    );
    lab.run(&command).exits(0).says("+5% enqueue 1 0 0 0 1");
}

#[test]
fn with_no_gpu_calibrate_builds_a_bundle_and_it_refuses_any_other_bundle() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run_without_gpu(CALIBRATE)
        .exits(0)
        .says("cuda-compare calibrate bundle");
    lab.run("calibrate cache/bundles/calibrate --runs 1 --budget 1ms")
        .exits(0)
        .says("identical cells");
    lab.run("build -o other").exits(0);
    lab.run("calibrate other")
        .exits(2)
        .says("not for calibrating");
}

/// `calibrate` knows its trials by the names of a bundle's flag sets. This bundle has only an
/// identical copy and one planted slowdown, and must get just those two rows.
#[test]
fn a_bundle_with_fewer_trials_gives_those_that_it_has() {
    let lab = Lab::mock(&["12.4"])
        .with_matrix_lines("[flags]\ndefault = ''\ncopy = ''\nhost = '-DHOST_DELAY_PERCENT=5'");
    lab.run("build -o bundle").exits(0);
    assert_eq!(
        counts(&lab.json_report("calibrate bundle --runs 1")),
        json!([[2, 0, null, null, 0], [1, 0, 1, 1, 0]])
    );
}
