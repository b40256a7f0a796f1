//! What a finished command did, and assertions about that.

use std::process::{Command, Output};

use itertools::Itertools;
use serde_json::Value;

/// The exit status and the output of a finished command. Its assertions can be chained.
pub struct Outcome {
    /// The exit status, or `None` if a signal killed the command.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Outcome {
    /// Runs a command to its end.
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Asserts that the command exited with this status. [`crate::support`] lists their meanings.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that the command printed this text on either stream. Each run of white space in the
    /// output counts as one space, so it does not matter where lines were wrapped.
    #[track_caller]
    pub fn says(self, expected: &str) -> Self {
        let both_streams = format!("{} {}", self.stdout, self.stderr);
        let unwrapped = both_streams.split_whitespace().join(" ");
        assert!(
            unwrapped.contains(expected),
            "`{expected}` is not in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that the standard output does not hold this text.
    #[track_caller]
    pub fn stdout_lacks(self, unexpected: &str) -> Self {
        assert!(
            !self.stdout.contains(unexpected),
            "`{unexpected}` is in:\n{}",
            self.stdout
        );
        self
    }

    /// Asserts that the standard error, which has progress and errors, does not hold this text.
    #[track_caller]
    pub fn stderr_lacks(self, unexpected: &str) -> Self {
        assert!(
            !self.stderr.contains(unexpected),
            "`{unexpected}` is in:\n{}",
            self.stderr
        );
        self
    }

    /// Parses the standard output as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Returns the bundle that cuda-compare, having found no GPU, tells the user to copy with
    /// `scp`. The path is quoted as a shell needs it.
    pub fn bundle_to_copy(&self) -> &str {
        let (_, operands) = self.stderr.split_once("scp -r ").unwrap();
        let (bundle, _) = operands.split_once(" GPU_MACHINE").unwrap();
        bundle
    }
}

/// Runs a command, expects status 0, and returns its standard output.
#[track_caller]
pub fn run_successfully(command: &mut Command) -> String {
    Outcome::of(command).exits(0).stdout
}
