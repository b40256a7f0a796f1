//! Runs the short commands that describe a compiler.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::process::{Command, Output};
use std::time::Duration;

use crate::Error;

/// `program`, run through `wrapper` if there is one.
pub(crate) fn behind(wrapper: &[String], program: impl AsRef<OsStr>) -> Command {
    let Some((first, rest)) = wrapper.split_first() else {
        return Command::new(program);
    };
    let mut command = Command::new(first);
    command.args(rest).arg(program);
    command
}

pub(crate) fn output(command: &mut Command) -> io::Result<Output> {
    // A program that was just written is busy while another thread's child still holds it open.
    for _ in 0..50 {
        match command.output() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
    command.output()
}

/// The standard output of a command that must succeed.
pub(crate) fn stdout(command: &mut Command) -> Result<String, Error> {
    let output = output(command).map_err(|error| failed(command, error.to_string()))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let cause = match stderr.lines().rfind(|line| !line.trim().is_empty()) {
        Some(last_line) => format!("{} ({})", last_line.trim(), output.status),
        None => output.status.to_string(),
    };
    Err(failed(command, cause))
}

pub(crate) fn failed(command: &Command, cause: String) -> Error {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    Error::Command { command: words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" "), cause }
}
