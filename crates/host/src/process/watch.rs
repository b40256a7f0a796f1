//! Runs a supervised command whose lines of output say whether it is still getting on.

use std::io::{self, BufRead, BufReader};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::stop;
use crate::interrupt;

/// What a line of a command's output means to whoever watches it.
pub enum Reaction {
    /// The line is no sign of progress.
    Ignore,
    /// The command has made progress, and must do so again within this time.
    ExpectMoreWithin(Duration),
    /// The command is to be stopped.
    Stop,
}

/// How a watched command ended.
pub enum WatchedEnding {
    Exited(ExitStatus),
    /// It was stopped because of [`Reaction::Stop`].
    Stopped,
    /// It was stopped because it made no progress in time.
    Hung,
    Interrupted,
}

/// Runs a supervised command, and hands each line of its standard output to `react`. Its first sign
/// of progress must come within `patience`. A command that stops making progress is ended as hung,
/// however long its whole work may rightly take.
pub fn run_watched(
    command: &mut Command,
    patience: Duration,
    react: impl FnMut(&str) -> Reaction,
) -> io::Result<WatchedEnding> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let lines = read_in_background(child.stdout.take().expect("its output is piped"));
    let early_ending = watch(&lines, patience, react);
    if early_ending.is_some() {
        stop(&child);
    }
    let status = child.wait()?;
    if early_ending.is_none() {
        // A scheduler's SIGTERM may reach the child first, and must not pass for its failure.
        interrupt::wait_if_terminated(status);
    }
    if interrupt::interrupted() {
        return Ok(WatchedEnding::Interrupted);
    }
    Ok(early_ending.unwrap_or(WatchedEnding::Exited(status)))
}

/// Reads lines in a thread of their own, so that they can be waited for with a time limit.
fn read_in_background(output: ChildStdout) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
    });
    receiver
}

/// Hands a command's lines to `react`. Returns why the command must be stopped, or `None` if its
/// output has ended by itself.
fn watch(
    lines: &Receiver<Vec<u8>>,
    mut patience: Duration,
    mut react: impl FnMut(&str) -> Reaction,
) -> Option<WatchedEnding> {
    let mut last_progress = Instant::now();
    while !interrupt::interrupted() {
        let reaction = match lines.recv_timeout(interrupt::POLL) {
            Ok(line) => react(&String::from_utf8_lossy(&line)),
            Err(RecvTimeoutError::Timeout) => Reaction::Ignore,
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        match reaction {
            Reaction::Ignore if last_progress.elapsed() > patience => {
                return Some(WatchedEnding::Hung);
            }
            Reaction::Ignore => {}
            Reaction::ExpectMoreWithin(time) => {
                patience = time;
                last_progress = Instant::now();
            }
            Reaction::Stop => return Some(WatchedEnding::Stopped),
        }
    }
    Some(WatchedEnding::Interrupted)
}
