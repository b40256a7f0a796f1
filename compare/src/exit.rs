//! How a command ends.

use host::interrupt;
use judge::Outcome;
use model::error::BadInput;

/// The ways in which a command can end, each of which has its exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// The command did its job, and the gate passed or was not asked for.
    Done,
    /// `--gate` was given, and the gate did not pass.
    Gate(Outcome),
    /// The process stood in for another program, which ended with this status.
    AsChild(u8),
    /// The usage or the input was bad.
    BadInput,
    /// The command could not do its job.
    Failed,
    /// Ctrl-C or a scheduler's signal stopped the command.
    Interrupted,
}

impl Exit {
    /// How a command that returned `error` ends.
    pub fn of_error(error: &anyhow::Error) -> Self {
        if error.is::<BadInput>() {
            Self::BadInput
        } else if interrupt::interrupted() {
            Self::Interrupted
        } else {
            Self::Failed
        }
    }

    /// Turns a success into a failure, for a command that had nothing to report on. Any other
    /// ending, such as the gate's, says more and so stays.
    pub fn without_success(self) -> Self {
        match self {
            Self::Done => Self::Failed,
            other => other,
        }
    }

    /// The exit status of the process, as `--help` lists it.
    pub fn status(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::AsChild(status) => status,
            Self::Gate(outcome) => outcome.exit_status(),
            Self::BadInput => 2,
            Self::Failed => 4,
            Self::Interrupted => 130,
        }
    }
}
