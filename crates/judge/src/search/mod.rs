//! The searches of `bisect`. Each decides only what to compare next, and is a pure function of the
//! answers that it is given.
//!
//! Candidates, such as releases, commits or sets of flags, go by their numbers here.

mod bisection;
mod lineage;
mod log;
pub mod reduce;
#[cfg(test)]
mod tests;

pub use bisection::{Strategy, search};
pub use lineage::Lineage;
pub use log::{CandidatePair, Finding, Lead, Observations, Purpose, SearchLog, Shift};
