//! How a command ends.

use judge::Outcome;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done,
    /// It did not pass.
    Gate(Outcome),
    BadInput,
    Failed,
    Interrupted,
}
