//! Collects the first few findings of a kind, and counts the rest.

use crate::alignment::Row;
use crate::messages::ignore_entry;

/// The most findings of one kind that are listed.
pub(super) const MOST_LISTED: usize = 8;

/// The first few findings of a kind, and how many there were in all.
pub(super) struct Tally<T = String> {
    pub listed: Vec<T>,
    pub total: usize,
}

impl<T> Tally<T> {
    pub fn new() -> Self {
        Self {
            listed: Vec::new(),
            total: 0,
        }
    }

    /// Counts a finding. `describe` is called only for the first few, since there can be very many.
    pub fn add(&mut self, describe: impl FnOnce() -> T) {
        self.total += 1;
        if self.listed.len() < MOST_LISTED {
            self.listed.push(describe());
        }
    }
}

impl Tally {
    /// The listed sentences, followed by one such as "and 3 more warnings" if some were left out.
    /// `kind` is the plural that ends that one.
    pub fn into_list(mut self, kind: &str) -> Vec<String> {
        let left_out = self.total - self.listed.len();
        if left_out > 0 {
            self.listed.push(format!("and {left_out} more {kind}"));
        }
        self.listed
    }
}

/// A line in which the cell disagrees with its baseline.
pub(super) struct Difference {
    sentence: String,
    /// The entry for the matrix that would leave the line out of the comparison.
    ignore_entry: String,
}

impl Difference {
    /// Describes a difference with `sentence`. `rows` are the lines that an `ignore` entry would
    /// have to match, and `position` is that of the field that differs.
    pub fn new(sentence: String, rows: &[Row], position: usize) -> Self {
        Self {
            sentence,
            ignore_entry: ignore_entry(rows, position),
        }
    }
}

impl Tally<Difference> {
    /// The message for a cell whose output differs from its baseline's: the first line that
    /// differs, how many do, and the `ignore` setting that would leave that one out. Returns `None`
    /// if there are none.
    pub fn describe(&self) -> Option<String> {
        let Difference {
            sentence,
            ignore_entry,
        } = self.listed.first()?;
        let others = if self.total > 1 {
            format!(" ({} lines differ)", self.total)
        } else {
            String::new()
        };
        Some(format!(
            "{sentence}{others}; if that is no result, set {ignore_entry}"
        ))
    }
}
