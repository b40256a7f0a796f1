//! hyperfine: `times` in 1.x, and `measurements` from schema 2.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use model::problem::Problem;
use serde::Deserialize;

use crate::imported::{Imported, Time, Times, Tool, by_name, times};

const NEWEST_SCHEMA: u32 = 2;

#[derive(Deserialize)]
struct File {
    schema_version: Option<u32>,
    results: Vec<Command>,
}

#[derive(Deserialize)]
struct Command {
    command: String,
    name: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<String, serde_json::Value>,
    mean: Option<f64>,
    median: Option<f64>,
    times: Option<Vec<Option<f64>>>,
    /// Null for a run that a signal ended.
    exit_codes: Option<Vec<Option<i64>>>,
    measurements: Option<Vec<Measurement>>,
}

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

pub fn parse(text: &str) -> Result<Imported> {
    let file: File = serde_json::from_str(text)?;
    let schema = file.schema_version.unwrap_or(1);
    ensure!(schema <= NEWEST_SCHEMA, "its schema is {schema}, and up to {NEWEST_SCHEMA} can be read");
    // A parameter that only --setup or --prepare uses is not in the command.
    let uses = file.results.iter().map(Command::name).counts();
    let named = |it: &Command| {
        let parameters = it.parameters.iter().filter(|_| uses[it.name()] > 1);
        let parameters =
            parameters.map(|(key, value)| format!(" {key}={}", value.to_string().trim_matches('"')));
        (it.name().to_owned() + &parameters.collect::<String>(), it.outcome())
    };
    Ok(Imported::new(Tool::Hyperfine, by_name(file.results.iter().map(named))))
}

impl Command {
    fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.command)
    }

    fn outcome(&self) -> Result<Times, Problem> {
        let measurements = || self.measurements.iter().flatten();
        let codes = self.exit_codes.iter().flatten().copied().chain(measurements().map(|it| it.exit_code));
        let codes: Vec<Option<i64>> = codes.collect();
        let failed: Vec<_> = codes.iter().filter(|code| **code != Some(0)).collect();
        if let Some(first) = failed.first() {
            let how = first.map_or("a signal".into(), |code| format!("exit status {code}"));
            return Err(Problem::failed(format!(
                "{} of {} runs failed, with {how}",
                failed.len(),
                codes.len()
            )));
        }
        let clocks = || measurements().map(|it| &it.time_wall_clock);
        if let Some(clock) = clocks().find(|clock| clock.unit != "second") {
            return Err(Problem::failed(format!("its times are in `{}`, and not in seconds", clock.unit)));
        }
        let samples = self.times.iter().flatten().copied().chain(clocks().map(|clock| clock.value));
        let mut seconds: Vec<f64> = samples.flatten().collect();
        if seconds.is_empty() {
            seconds.extend(self.median);
        }
        let time = match seconds.is_empty() {
            true => self.mean.and_then(|mean| Time::mean(mean * 1e9)),
            false => Time::median(seconds.iter().map(|seconds| seconds * 1e9)),
        };
        times([("wall", time)])
    }
}
