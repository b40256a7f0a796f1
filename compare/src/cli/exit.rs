//! How a command ends.

use judge::Outcome;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done,
    /// It did not pass.
    Gate(Outcome),
    /// As a program that it stood in for.
    AsChild(u8),
    BadInput,
    Failed,
    Interrupted,
}
