//! Imports hyperfine's JSON, which has `times` in 1.x, and `measurements` from schema 2 on.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use model::problem::Problem;
use serde::Deserialize;

use crate::imported::{Imported, NS_PER_SECOND, NamedOutcome, Time, Times, Tool, known_times};

const NEWEST_SCHEMA: u32 = 2;

#[derive(Deserialize)]
struct File {
    schema_version: Option<u32>,
    results: Vec<Command>,
}

/// The runs of one command. Its times are in seconds.
#[derive(Deserialize)]
struct Command {
    command: String,
    name: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<String, serde_json::Value>,
    mean: Option<f64>,
    median: Option<f64>,
    times: Option<Vec<Option<f64>>>,
    /// The exit code of each run, which is null if a signal ended the run.
    exit_codes: Option<Vec<Option<i64>>>,
    measurements: Option<Vec<Measurement>>,
}

/// One run of a command, in schema 2.
#[derive(Deserialize)]
struct Measurement {
    time_wall_clock: Quantity,
    exit_code: Option<i64>,
}

#[derive(Deserialize)]
struct Quantity {
    value: Option<f64>,
    unit: String,
}

/// Imports hyperfine's JSON. Each command becomes a benchmark, with its time as the metric `wall`.
pub fn parse(text: &str) -> Result<Imported> {
    let file: File = serde_json::from_str(text)?;
    let schema = file.schema_version.unwrap_or(1);
    ensure!(
        schema <= NEWEST_SCHEMA,
        "its schema is {schema}, and up to {NEWEST_SCHEMA} can be read"
    );
    let uses_of_name = file.results.iter().map(Command::name).counts();
    let mut found = Vec::new();
    for command in &file.results {
        // A parameter that only --setup or --prepare uses is not in the command, so commands that
        // differ in it have the same name.
        let name = if uses_of_name[command.name()] > 1 {
            command.name_with_parameters()
        } else {
            command.name().to_owned()
        };
        let outcome = command.outcome();
        found.push(NamedOutcome { name, outcome });
    }
    Ok(Imported::of_benchmarks(Tool::Hyperfine, found))
}

impl Command {
    /// The name that the user gave the command, or else the command line itself.
    fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.command)
    }

    /// The name followed by each parameter, as in `make threads=4`. This tells apart hyperfine's
    /// commands that have the same name.
    fn name_with_parameters(&self) -> String {
        let mut name = self.name().to_owned();
        for (key, value) in &self.parameters {
            name += &format!(" {key}={}", value.to_string().trim_matches('"'));
        }
        name
    }

    /// The runs as schema 2 records them. An older file has none.
    fn measurements(&self) -> &[Measurement] {
        self.measurements.as_deref().unwrap_or_default()
    }

    /// The command's wall time, or why it has none.
    fn outcome(&self) -> Result<Times, Problem> {
        self.check_exit_codes()?;
        for run in self.measurements() {
            let unit = &run.time_wall_clock.unit;
            if unit != "second" {
                let reason = format!("its times are in `{unit}`, and not in seconds");
                return Err(Problem::failed(reason));
            }
        }
        known_times([("wall", self.wall_time())])
    }

    /// Fails a command that hyperfine timed if any of its runs did not exit with 0, since the time
    /// of a failed run is not that of the work.
    fn check_exit_codes(&self) -> Result<(), Problem> {
        let mut codes = self.exit_codes.clone().unwrap_or_default();
        codes.extend(self.measurements().iter().map(|run| run.exit_code));
        let failures = codes.iter().filter(|code| **code != Some(0)).collect_vec();
        let Some(first_failure) = failures.first() else {
            return Ok(());
        };
        let cause = match first_failure {
            Some(code) => format!("exit status {code}"),
            None => "a signal".to_owned(),
        };
        Err(Problem::failed(format!(
            "{} of {} runs failed, with {cause}",
            failures.len(),
            codes.len()
        )))
    }

    /// The one time that stands for a command that hyperfine timed: the median of its runs. A file
    /// that does not list the runs gives its stated median, or else its mean.
    fn wall_time(&self) -> Option<Time> {
        let times = self.times.as_deref().unwrap_or_default();
        let mut samples = times.iter().flatten().copied().collect_vec();
        samples.extend(
            self.measurements()
                .iter()
                .filter_map(|run| run.time_wall_clock.value),
        );
        if !samples.is_empty() {
            Time::median(samples.iter().map(|seconds| seconds * NS_PER_SECOND))
        } else if let Some(seconds) = self.median {
            Time::median([seconds * NS_PER_SECOND])
        } else {
            Time::mean(self.mean? * NS_PER_SECOND)
        }
    }
}
