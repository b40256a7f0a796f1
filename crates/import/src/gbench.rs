//! Google Benchmark: a row for each repetition, mixed with rows of statistics over them.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use model::problem::Problem;
use model::result::TIME_UNITS;
use serde::Deserialize;
use serde_json::Value;

use crate::imported::{Imported, Time, Times, Tool, by_name, times};

const METRICS: [&str; 2] = ["real_time", "cpu_time"];
const STATISTICS: [&str; 6] = ["mean", "median", "stddev", "cv", "BigO", "RMS"];

#[derive(Deserialize)]
struct File {
    benchmarks: Vec<Row>,
}

/// Users' counters come last in a row, and may repeat the name of a standard field.
#[derive(Deserialize)]
struct Row(#[serde(with = "serde_with::rust::maps_first_key_wins")] BTreeMap<String, Value>);

/// A benchmark's rows, each with the statistic that it holds, if it is not a repetition.
type Rows<'a> = Vec<(Option<&'a str>, &'a Row)>;

pub fn parse(text: &str) -> Result<Imported> {
    let rows = serde_json::from_str::<File>(text)?.benchmarks;
    let names: Option<Vec<&str>> = rows.iter().map(|row| row.text("name")).collect();
    let names = names.context("a row has no `name`")?;
    let known: HashSet<&str> = names.iter().copied().collect();

    let mut benchmarks: IndexMap<(&str, Option<u64>), Rows> = IndexMap::new();
    for (row, name) in rows.iter().zip(names) {
        let (benchmark, statistic) = row.place(name, &known);
        if statistic.is_none_or(|statistic| ["mean", "median"].contains(&statistic)) {
            let family = row.0.get("family_index").and_then(Value::as_u64);
            benchmarks.entry((benchmark, family)).or_default().push((statistic, row));
        }
    }
    let benchmarks = by_name(benchmarks.iter().map(|((name, _), rows)| (name.to_string(), outcome(rows))));
    Ok(Imported::new(Tool::GoogleBenchmark, benchmarks))
}

fn outcome(rows: &Rows) -> Result<Times, Problem> {
    for (_, row) in rows {
        if row.is("error_occurred") {
            return Err(Problem::failed(row.text("error_message").unwrap_or("it reported an error")));
        }
        if row.is("skipped") {
            return Err(Problem::Skipped(row.text("skip_message").unwrap_or("it gave no reason").into()));
        }
    }
    // Where the benchmark times itself, CPU time also counts its set-up and its wait for the GPU.
    let is_manual =
        rows.iter().any(|(_, row)| row.text("name").is_some_and(|it| it.contains("/manual_time")));
    times(METRICS.into_iter().take(if is_manual { 1 } else { 2 }).map(|metric| {
        let values = |wanted| rows.iter().filter(move |it| it.0 == wanted).filter_map(|it| it.1.ns(metric));
        let median = Time::median(values(None)).or_else(|| Time::median(values(Some("median"))));
        (metric, median.or_else(|| values(Some("mean")).find_map(Time::mean)))
    }))
}

impl Row {
    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    fn is(&self, key: &str) -> bool {
        self.0.get(key) == Some(&Value::Bool(true))
    }

    fn ns(&self, metric: &str) -> Option<f64> {
        let (_, scale) =
            TIME_UNITS.iter().find(|(unit, _)| *unit == self.text("time_unit").unwrap_or("ns"))?;
        Some(self.0.get(metric)?.as_f64()? * scale)
    }

    /// The benchmark that the row belongs to, and the statistic that it holds.
    fn place<'a>(&'a self, name: &'a str, known: &HashSet<&str>) -> (&'a str, Option<&'a str>) {
        let (stem, suffix) = name.rsplit_once('_').unwrap_or((name, ""));
        match self.text("run_type") {
            Some("aggregate") => {
                (self.text("run_name").unwrap_or(stem), Some(self.text("aggregate_name").unwrap_or(suffix)))
            }
            Some(_) => (name, None),
            // Old files mark statistics by a suffix alone, which a benchmark's own name can also have.
            None => {
                let has = |statistic| known.contains(format!("{stem}_{statistic}").as_str());
                let is_statistic = STATISTICS.contains(&suffix)
                    && (has("mean") && has("stddev") || has("BigO") && has("RMS"));
                if is_statistic { (stem, Some(suffix)) } else { (name, None) }
            }
        }
    }
}
