//! Compares how often the two cells print lines of each wording.

use std::ops::Range;

use itertools::Itertools;

use super::Comparer;
use super::tally::Difference;
use crate::alignment::{Grouped, Row};
use crate::messages::{first_difference, quote};

/// How often a wording comes, in the run that has it least and in the one that has it most.
#[derive(Clone, Copy)]
struct Count {
    least: usize,
    most: usize,
}

impl Count {
    fn of(runs: &[Grouped], wording: &str) -> Self {
        let counts = runs.iter().map(|run| run.rows(wording).len());
        let (least, most) = counts.minmax().into_option().unwrap_or_default();
        Self { least, most }
    }

    /// Whether every run has the wording equally often.
    fn is_steady(self) -> bool {
        self.least == self.most
    }

    /// Whether some runs have the wording, and others do not have it at all.
    fn is_stray(self) -> bool {
        self.least == 0 && self.most > 0
    }
}

impl<'a> Comparer<'a> {
    /// Records the lines of output that the cell adds to its baseline's or lacks, which make it
    /// wrong, and those that come more often in some runs than in others. Lines are counted by
    /// their wording, which is their text without the numbers. Added and missing lines are paired
    /// in order, as replacements for each other.
    pub(super) fn compare_counts(&mut self, wordings: &[&str]) {
        // A stray line is one that some runs print and others do not.
        let baseline_has_strays = wordings
            .iter()
            .any(|wording| Count::of(&self.old, wording).is_stray());
        let mut added = Vec::new();
        let mut missing = Vec::new();
        for wording in wordings {
            let old = Count::of(&self.old, wording);
            let new = Count::of(&self.new, wording);
            let Some(example) = nth_row(&self.new, wording, 0).or(nth_row(&self.old, wording, 0))
            else {
                continue;
            };
            if old.is_steady() && new.least > old.most {
                added.extend(rows_at(&self.new, wording, old.most..new.least));
            } else if new.most < old.least && (old.is_steady() || new.most == 0) {
                missing.extend(rows_at(&self.old, wording, new.most..old.least));
            } else if old.is_steady() && new.is_steady() {
                continue;
            } else if let Some(row) = self.row_with_new_nan(wording) {
                added.push(row);
            } else if old.is_steady() && (old.most > 0 || !baseline_has_strays) {
                self.wrong.add(|| describe_unsteady_count(example));
            } else {
                // Either the count varies in the baseline too, or the baseline has stray lines of
                // its own, one of which may be this one in other words.
                self.varying.add(|| {
                    let line = quote(example.line, 0);
                    format!("{line} comes more often in some runs than in others")
                });
            }
        }
        for pair in added.into_iter().zip_longest(missing) {
            let (new, old) = pair.left_and_right();
            self.wrong.add(|| describe_replacement(new, old));
        }
    }

    /// A line that the cell printed with a NaN or an infinity, among those of this wording (their
    /// text without the numbers), unless the baseline printed one too. That is a wrong result even
    /// where the number of such lines varies.
    fn row_with_new_nan(&self, wording: &str) -> Option<Row<'a>> {
        if row_with_nan(&self.old, wording).is_some() {
            return None;
        }
        row_with_nan(&self.new, wording)
    }
}

/// The first line of any of the runs that has this wording and a NaN or an infinity.
fn row_with_nan<'a>(runs: &[Grouped<'a>], wording: &str) -> Option<Row<'a>> {
    runs.iter()
        .flat_map(|run| run.rows(wording))
        .find(|row| row.line.has_nan_or_infinity())
        .copied()
}

/// The line at `index` among those of a wording, from the first run that has so many.
fn nth_row<'a>(runs: &[Grouped<'a>], wording: &str, index: usize) -> Option<Row<'a>> {
    runs.iter()
        .find_map(|run| run.rows(wording).get(index).copied())
}

/// The lines at these indices among those of a wording, each from the first run that has so many.
fn rows_at<'a>(runs: &[Grouped<'a>], wording: &str, indices: Range<usize>) -> Vec<Row<'a>> {
    indices
        .filter_map(|index| nth_row(runs, wording, index))
        .collect()
}

/// Describes a line whose count is steady in the baseline's runs, but not in the cell's.
fn describe_unsteady_count(row: Row) -> Difference {
    let line = quote(row.line, 0);
    let sentence = format!("it prints {line} more often in some runs than in others");
    Difference::new(sentence, &[row], 0)
}

/// Describes a line that only the cell prints, `new`, against one that only the baseline prints,
/// `old`. Either may be missing. The sentence tells the user why the cell's output counts as wrong.
fn describe_replacement(new: Option<Row>, old: Option<Row>) -> Difference {
    let position = match (new, old) {
        (Some(new), Some(old)) => first_difference(new.line, old.line),
        _ => 0,
    };
    let quoted = |row: Option<Row>| match row {
        Some(row) => quote(row.line, position),
        None => "no such line".to_owned(),
    };
    let sentence = format!("it prints {}, against {}", quoted(new), quoted(old));
    let rows = [new, old].into_iter().flatten().collect_vec();
    Difference::new(sentence, &rows, position)
}
