//! Compares what a program printed in two cells. It uses only `model`, and does no I/O.
//!
//! The comparison fails closed: whatever is steady in the baseline's runs is a result, unless it is known not to be.
//! `docs/output.md` gives the rules.
//!
//! Each run's text is split into lines of words and numbers (`line`). Lines with the same words are set side by side
//! (`alignment`), and their numbers are judged one by one (`numbers`).

mod alignment;
mod comparison;
pub mod figures;
mod files;
mod known;
mod labels;
mod line;
mod messages;
mod numbers;
#[cfg(test)]
mod tests;
mod vocabulary;
mod warnings;

use std::collections::BTreeMap;

use model::cell::CellId;
use model::program::{Check, Pattern};

pub use comparison::Comparison;
pub use files::{WrittenFiles, differences as file_differences};
pub use known::CellFacts;
use known::Known;
use line::{Printout, Reader};

/// So many runs of a cell show all that varies. Later ones are compared once, and then forgotten.
const MOST_RUNS: usize = 48;
/// The same for a program that prints much, though never fewer than [`FEWEST_RUNS`] are kept.
const MOST_BYTES: usize = 16_000_000;
const FEWEST_RUNS: usize = 4;

/// What the matrix says about a program's output.
#[derive(Clone, Default)]
pub struct Rules {
    pub check: Option<Check>,
    /// Lines that are not compared.
    pub ignore: Vec<Pattern>,
    /// The first group of each is a number that is timed, and so is no result.
    pub figures: Vec<Pattern>,
}

/// What one program has printed in all its runs so far.
pub struct Transcripts {
    rules: Rules,
    known: Known,
    runs: BTreeMap<CellId, Vec<Printout>>,
}

impl Transcripts {
    pub fn new(rules: Rules, cells: BTreeMap<CellId, CellFacts>) -> Self {
        Self { rules, known: Known::new(cells), runs: BTreeMap::new() }
    }

    /// Adds one run's standard output and standard error.
    pub fn add(&mut self, cell: &CellId, streams: [&str; 2]) {
        let printout = Reader { rules: &self.rules, known: &self.known }.read(streams);
        self.runs.entry(cell.clone()).or_default().push(printout);
    }

    /// Goes by all runs so far, since a later one can show that something varies by itself. `None` until both cells
    /// have run.
    pub fn compare(&self, cell: &CellId, baseline: &CellId) -> Option<Comparison> {
        let differences = self.known.differences(baseline, cell);
        Some(comparison::compare(
            self.runs.get(baseline)?,
            self.runs.get(cell)?,
            self.rules.check,
            &differences,
        ))
    }

    /// Frees memory, once the findings on the runs so far have been kept. Returns whether it forgot any.
    pub fn forget_later_runs(&mut self) -> bool {
        let mut has_forgotten = false;
        for runs in self.runs.values_mut() {
            let mut bytes = 0;
            let fits = |(index, run): &(usize, &Printout)| {
                bytes += run.bytes;
                *index < FEWEST_RUNS || *index < MOST_RUNS && bytes <= MOST_BYTES
            };
            let kept = runs.iter().enumerate().take_while(fits).count();
            has_forgotten |= kept < runs.len();
            runs.truncate(kept);
        }
        has_forgotten
    }
}
