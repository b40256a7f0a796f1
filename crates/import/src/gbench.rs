//! Imports Google Benchmark's JSON: a row for each repetition, mixed with rows of statistics over
//! the repetitions.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use model::problem::Problem;
use serde::Deserialize;
use serde_json::Value;

use crate::imported::{Imported, NamedOutcome, Time, Times, Tool, known_times, nanoseconds_per};

/// The suffixes that mark a row of statistics in old files.
const STATISTICS: [&str; 6] = ["mean", "median", "stddev", "cv", "BigO", "RMS"];

#[derive(Deserialize)]
struct File {
    benchmarks: Vec<Row>,
}

/// The fields of a row, by name. Users' counters come last in a row and may repeat the name of a
/// standard field, so the first field of a name wins.
#[derive(Deserialize)]
struct Row(#[serde(with = "serde_with::rust::maps_first_key_wins")] BTreeMap<String, Value>);

/// What the times in a row are.
#[derive(Clone, Copy, PartialEq)]
enum RowKind {
    Repetition,
    Mean,
    Median,
    /// A statistic that is no time of the benchmark, such as its standard deviation.
    OtherStatistic,
}

/// A row, with the benchmark that it belongs to and what it says about it.
struct ClassifiedRow<'a> {
    benchmark: &'a str,
    kind: RowKind,
    row: &'a Row,
}

/// Imports Google Benchmark's JSON. The file has a row for each repetition and each statistic, and
/// these are gathered into one time for each metric of each benchmark.
pub fn parse(text: &str) -> Result<Imported> {
    let file: File = serde_json::from_str(text)?;
    let mut names = Vec::new();
    for row in &file.benchmarks {
        names.push(row.text("name").context("a row has no `name`")?);
    }
    let all_names: HashSet<&str> = names.iter().copied().collect();

    // Benchmarks may share a name, and then only the index of their family tells them apart.
    let mut by_name_and_family: IndexMap<_, Vec<ClassifiedRow>> = IndexMap::new();
    for (row, name) in file.benchmarks.iter().zip(names) {
        let classified = classify(row, name, &all_names);
        if classified.kind != RowKind::OtherStatistic {
            let family = row.get("family_index").and_then(Value::as_u64);
            by_name_and_family
                .entry((classified.benchmark, family))
                .or_default()
                .push(classified);
        }
    }
    let mut found = Vec::new();
    for ((name, _family), rows) in by_name_and_family {
        found.push(NamedOutcome {
            name: name.to_owned(),
            outcome: outcome(&rows),
        });
    }
    Ok(Imported::of_benchmarks(Tool::GoogleBenchmark, found))
}

/// Finds out which benchmark a row of Google Benchmark's JSON belongs to, and whether it is one
/// repetition or a statistic over them. Otherwise a row such as `a_stddev` would pass for a
/// benchmark of its own.
fn classify<'a>(row: &'a Row, name: &'a str, all_names: &HashSet<&str>) -> ClassifiedRow<'a> {
    let (stem, suffix) = name.rsplit_once('_').unwrap_or((name, ""));
    let (benchmark, kind) = match row.text("run_type") {
        Some("aggregate") => {
            let statistic = row.text("aggregate_name").unwrap_or(suffix);
            (
                row.text("run_name").unwrap_or(stem),
                RowKind::of_statistic(statistic),
            )
        }
        None if is_old_statistic(stem, suffix, all_names) => (stem, RowKind::of_statistic(suffix)),
        _ => (name, RowKind::Repetition),
    };
    ClassifiedRow {
        benchmark,
        kind,
        row,
    }
}

/// Whether the row `STEM_SUFFIX` of an old file holds a statistic. Such files mark statistics by
/// the suffix alone, which a benchmark's own name can also have. True statistics come in pairs.
fn is_old_statistic(stem: &str, suffix: &str, all_names: &HashSet<&str>) -> bool {
    let has = |statistic| all_names.contains(format!("{stem}_{statistic}").as_str());
    STATISTICS.contains(&suffix) && ((has("mean") && has("stddev")) || (has("BigO") && has("RMS")))
}

/// The times of the benchmark that these rows of Google Benchmark's JSON belong to, or why it has
/// none.
fn outcome(rows: &[ClassifiedRow]) -> Result<Times, Problem> {
    let mut is_timed_manually = false;
    for ClassifiedRow { row, .. } in rows {
        if row.is_true("error_occurred") {
            let reason = row.text("error_message").unwrap_or("it reported an error");
            return Err(Problem::failed(reason));
        }
        if row.is_true("skipped") {
            let reason = row.text("skip_message").unwrap_or("it gave no reason");
            return Err(Problem::Skipped(reason.into()));
        }
        is_timed_manually |= row
            .text("name")
            .is_some_and(|name| name.contains("/manual_time"));
    }
    // Where the benchmark times itself, CPU time also counts its set-up and its wait for the GPU.
    let metrics: &[&str] = if is_timed_manually {
        &["real_time"]
    } else {
        &["real_time", "cpu_time"]
    };
    known_times(
        metrics
            .iter()
            .map(|&metric| (metric, best_time(rows, metric))),
    )
}

/// The one time that stands for a metric in a file of Google Benchmark's: the median of the
/// repetitions, or else the stated median, or else the stated mean.
fn best_time(rows: &[ClassifiedRow], metric: &str) -> Option<Time> {
    Time::median(times_ns(rows, RowKind::Repetition, metric))
        .or_else(|| Time::median(times_ns(rows, RowKind::Median, metric)))
        .or_else(|| times_ns(rows, RowKind::Mean, metric).find_map(Time::mean))
}

/// The time of a metric in each row of this kind that has one.
fn times_ns(rows: &[ClassifiedRow], kind: RowKind, metric: &str) -> impl Iterator<Item = f64> {
    rows.iter()
        .filter(move |classified| classified.kind == kind)
        .filter_map(move |classified| classified.row.time_ns(metric))
}

impl RowKind {
    /// The kind of a row of Google Benchmark's JSON that holds this statistic. Only a mean or a
    /// median is a time of the benchmark.
    fn of_statistic(name: &str) -> Self {
        match name {
            "mean" => Self::Mean,
            "median" => Self::Median,
            _ => Self::OtherStatistic,
        }
    }
}

impl Row {
    fn get(&self, key: &str) -> Option<&Value> {
        let Self(fields) = self;
        fields.get(key)
    }

    /// The field with this key, if it is a string.
    fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some(&Value::Bool(true))
    }

    /// The row's time for a metric, converted from the row's own unit to nanoseconds.
    fn time_ns(&self, metric: &str) -> Option<f64> {
        let unit = self.text("time_unit").unwrap_or("ns");
        Some(self.get(metric)?.as_f64()? * nanoseconds_per(unit)?)
    }
}
