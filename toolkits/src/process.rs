//! Runs the short commands that describe a compiler.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::process::{Command, Output};
use std::time::Duration;

use crate::Error;

/// How often to try again to start a program whose file is busy.
const BUSY_RETRIES: u32 = 50;
const BUSY_DELAY: Duration = Duration::from_millis(10);

/// The command that runs `program`, through `wrapper` if there is one. A wrapper is a command that
/// a toolkit's programs run behind, such as one that enters a container.
pub(crate) fn wrapped(wrapper: &[String], program: impl AsRef<OsStr>) -> Command {
    let Some((first, rest)) = wrapper.split_first() else {
        return Command::new(program);
    };
    let mut command = Command::new(first);
    command.args(rest).arg(program);
    command
}

/// Runs a command to its end, and tries again for a while if its file is busy. A program that was
/// just written is busy while another thread's child still holds it open.
pub(crate) fn output(command: &mut Command) -> io::Result<Output> {
    for _ in 0..BUSY_RETRIES {
        match command.output() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(BUSY_DELAY);
            }
            result => return result,
        }
    }
    command.output()
}

/// Runs a command that must succeed, and returns its standard output. If it fails, the error quotes
/// the last line of its standard error.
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

/// The error for a command that did not work, which quotes the whole command.
pub(crate) fn failed(command: &Command, cause: String) -> Error {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    Error::Command {
        command: words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" "),
        cause,
    }
}
