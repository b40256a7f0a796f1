//! Runs a build's command, and notes what it took.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;
use model::files;
use model::problem::Problem;
use serde::{Deserialize, Serialize};
use wait4::Wait4;

use crate::shell::shell_line;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    #[serde(default)]
    pub cpu_seconds: f64,
    /// Of the hungriest process.
    pub peak_bytes: u64,
    /// What was printed, which holds ptxas's figures.
    pub log: String,
    /// Whether objects of an earlier build were used, so that these are not the figures of a whole one.
    #[serde(default)]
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

pub fn run(command: &mut Command) -> Result<Result<Cost, Problem>> {
    let (line, mut log, started) = (shell_line(command), tempfile::tempfile()?, Instant::now());
    let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn();
    let ended = child.and_then(|mut child| child.wait4());
    Ok(match ended.inspect(|ended| crate::interrupt::await_after(ended.status)) {
        Ok(ended) if ended.status.success() => Ok(Cost {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
            peak_bytes: ended.rusage.maxrss,
            log: files::read_log(&mut log),
            is_partial: false,
        }),
        Ok(_) => Err(Problem::of_build(&line, &files::read_log(&mut log))),
        Err(error) => Err(Problem::failed(format!(
            "cannot run {}: {error}; install it",
            command.get_program().display()
        ))),
    })
}
