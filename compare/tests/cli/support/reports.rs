//! Looking things up in JSON reports, and assertions about their values.

use serde_json::Value;

/// Returns the array under `key` in a JSON object. Panics if there is none.
#[track_caller]
pub fn array<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().unwrap()
}

/// Returns the string under `key` in a JSON object. Panics if there is none.
#[track_caller]
pub fn string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap()
}

/// Returns the row of a report that compares `cell` with its baseline on one benchmark and metric.
#[track_caller]
pub fn comparison<'a>(report: &'a Value, benchmark: &str, metric: &str, cell: &str) -> &'a Value {
    for row in array(report, "comparisons") {
        if row["benchmark"] == benchmark && row["metric"] == metric && row["cell"] == cell {
            return row;
        }
    }
    panic!("no such row in {report:#}")
}

/// Names each of a report's comparisons that has this verdict, as "benchmark metric cell", in
/// sorted order. A part that a comparison lacks is written as `-`. So one assertion can say exactly
/// which comparisons got it.
pub fn names_with_verdict(report: &Value, verdict: &str) -> Vec<String> {
    let mut names = Vec::new();
    for row in array(report, "comparisons") {
        if row["verdict"] == verdict {
            let part = |key: &str| row[key].as_str().unwrap_or("-");
            names.push(format!(
                "{} {} {}",
                part("benchmark"),
                part("metric"),
                part("cell")
            ));
        }
    }
    names.sort();
    names
}

/// Asserts that a JSON number differs from `expected` by at most `tolerance`.
#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    let distance = (value.as_f64().unwrap() - expected).abs();
    assert!(
        distance <= tolerance,
        "{value} is not {expected} ± {tolerance}"
    );
}

/// Asserts that this text occurs somewhere in a JSON value, at any depth.
#[track_caller]
pub fn assert_mentions(value: &Value, expected: &str) {
    assert!(
        value.to_string().contains(expected),
        "`{expected}` is not in {value}"
    );
}
