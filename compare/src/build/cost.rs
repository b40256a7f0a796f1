//! Runs a build's command, and notes what it took.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use model::files;
use model::problem::Problem;
use serde::{Deserialize, Serialize};

use crate::process;
use crate::shell::shell_line;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Of the hungriest process.
    pub peak_bytes: u64,
    /// What was printed, which holds ptxas's figures.
    pub log: String,
    /// Whether objects of an earlier build were used, so that these are not the figures of a whole one.
    pub is_partial: bool,
}

impl Cost {
    /// Of steps taken one after another.
    pub fn total<'a>(steps: impl IntoIterator<Item = &'a Self>) -> Self {
        steps.into_iter().fold(Self::default(), |sum, step| Self {
            seconds: ((sum.seconds + step.seconds) * 1000.0).round() / 1000.0,
            cpu_seconds: ((sum.cpu_seconds + step.cpu_seconds) * 1000.0).round() / 1000.0,
            peak_bytes: sum.peak_bytes.max(step.peak_bytes),
            log: sum.log + &step.log,
            is_partial: sum.is_partial || step.is_partial,
        })
    }
}

/// A command that did not succeed.
pub struct Failure {
    line: String,
    /// All that it printed.
    pub log: String,
}

impl Failure {
    pub fn problem(&self) -> Problem {
        Problem::of_build(&self.line, &self.log)
    }
}

/// `rules` is a saved confinement for the command. Ctrl-C ends it at once, with an error.
pub fn run(command: &Command, rules: Option<&Path>) -> Result<Result<Cost, Failure>> {
    let mut log = tempfile::tempfile()?;
    let mut supervised = match rules {
        Some(rules) => process::confined(command, rules),
        None => process::supervised(command),
    };
    supervised.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let finished = process::run_to_end(&mut supervised)?;
    let log = files::read_log(&mut log);
    if !finished.status.success() {
        return Ok(Err(Failure { line: shell_line(command), log }));
    }
    Ok(Ok(Cost {
        seconds: finished.wall.as_secs_f64(),
        cpu_seconds: finished.cpu.as_secs_f64(),
        peak_bytes: finished.peak_bytes,
        log,
        is_partial: false,
    }))
}
