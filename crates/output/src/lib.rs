//! Compares what a program printed in two cells. It does no I/O, and of the workspace's crates it
//! uses only `model`.
//!
//! The comparison fails closed: whatever is steady in the baseline's runs is a result, unless it is
//! known not to be. `docs/output.md` gives the rules.
//!
//! Each run's text is split into lines of words and numbers (`reader`). Lines with the same words
//! are set side by side (`alignment`), and their numbers are judged one by one (`numbers`).

mod alignment;
mod comparison;
mod fields;
pub mod figures;
mod files;
mod known;
mod labels;
mod line;
mod messages;
mod numbers;
mod reader;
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

use crate::known::Known;
use crate::line::Printout;
use crate::reader::Reader;

/// The most runs of a cell that are kept. So many show all that varies, and later ones are compared
/// once and then forgotten.
const MOST_RUNS: usize = 48;
/// The most output of a cell that is kept, for a program that prints much.
const MOST_BYTES: usize = 16_000_000;
/// So many runs of a cell are kept, however much they printed.
const FEWEST_RUNS: usize = 4;

/// What the matrix says about a program's output.
#[derive(Clone, Default)]
pub struct Rules {
    /// How closely numbers must agree, if not by the usual tolerance.
    pub check: Option<Check>,
    /// Patterns for the lines that are not compared.
    pub ignore: Vec<Pattern>,
    /// Patterns whose first group is a number that is timed, and so is no result.
    pub figures: Vec<Pattern>,
}

/// What one program has printed in all its runs so far.
pub struct Transcripts {
    rules: Rules,
    known: Known,
    runs: BTreeMap<CellId, Vec<Printout>>,
}

impl Transcripts {
    /// Starts a record of what a program prints in each cell, for finding wrong output. `rules` are
    /// the matrix's for comparing it, and `cells` has what is meant to differ, such as paths and
    /// versions.
    pub fn new(rules: Rules, cells: BTreeMap<CellId, CellFacts>) -> Self {
        Self {
            rules,
            known: Known::new(cells),
            runs: BTreeMap::new(),
        }
    }

    /// Adds the standard output and the standard error of one run of the program in a cell, to be
    /// compared later with what the baseline printed.
    pub fn add(&mut self, cell: &CellId, streams: [&str; 2]) {
        // The text is split into lines, without what the matrix ignores or is known to differ.
        let reader = Reader {
            rules: &self.rules,
            known: &self.known,
        };
        let printout = reader.read(streams);
        self.runs.entry(cell.clone()).or_default().push(printout);
    }

    /// Compares a cell's output with its baseline's. This goes by all runs so far, since a later
    /// one can show that something varies by itself. Returns `None` until both cells have run.
    pub fn compare(&self, cell: &CellId, baseline: &CellId) -> Option<Comparison> {
        // Numbers that are meant to differ, such as each toolkit's version, are no wrong output.
        let known_values = self.known.values(baseline, cell);
        Some(comparison::compare(
            self.runs.get(baseline)?,
            self.runs.get(cell)?,
            self.rules.check,
            &known_values,
        ))
    }

    /// Frees memory by forgetting each cell's runs beyond the first few. Call it once the findings
    /// on the runs so far have been kept. Returns whether it forgot any.
    pub fn forget_later_runs(&mut self) -> bool {
        let mut has_forgotten = false;
        for runs in self.runs.values_mut() {
            let kept = runs_to_keep(runs);
            has_forgotten |= kept < runs.len();
            runs.truncate(kept);
        }
        has_forgotten
    }
}

/// How many of a cell's first runs keep their output in memory for later comparisons, within the
/// limits on their number and their size. The first ones are enough to show what varies from run to
/// run.
fn runs_to_keep(runs: &[Printout]) -> usize {
    let mut bytes = 0;
    for (index, run) in runs.iter().enumerate() {
        bytes += run.bytes;
        if index >= FEWEST_RUNS && (index >= MOST_RUNS || bytes > MOST_BYTES) {
            return index;
        }
    }
    runs.len()
}
