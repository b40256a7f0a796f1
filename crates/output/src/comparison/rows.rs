//! Sets lines of one wording side by side, and compares their numbers.

use std::cmp::Reverse;

use itertools::Itertools;

use super::Comparer;
use super::tally::Difference;
use crate::alignment::Row;
use crate::messages::quote;
use crate::numbers::{self, Finding, Sample};

/// What was found of one number of a line.
#[derive(Clone, Copy)]
struct JudgedNumber {
    /// The number's position among the line's fields.
    position: usize,
    finding: Finding,
}

impl<'a> Comparer<'a> {
    /// Compares the numbers that a cell and its baseline printed in lines of this wording, which is
    /// a line's text without its numbers. It takes as many such lines as every run has. If the runs
    /// print the same lines in different orders, as threads do, the lines are sorted first, so that
    /// like meets like.
    pub(super) fn compare_numbers(&mut self, wording: &str) {
        let mut runs = self
            .all_runs()
            .map(|run| run.rows(wording).to_vec())
            .collect_vec();
        let (old, new) = runs.split_at(self.old.len());
        if (self.is_shuffled && have_same_lines(&runs)) || are_permuted(old) || are_permuted(new) {
            for rows in &mut runs {
                rows.sort_by_cached_key(Row::identity);
            }
        }
        let lines_in_every_run = runs.iter().map(Vec::len).min().unwrap_or(0);
        for index in 0..lines_in_every_run {
            let rows = runs.iter().map(|rows| rows[index]).collect_vec();
            let (old, new) = rows.split_at(self.old.len());
            self.compare_row(old, new);
        }
    }

    /// Compares one line, as each run of the baseline (`old`) and of the cell (`new`) printed it.
    /// Only the gravest finding among its numbers is recorded, and among equals the leftmost.
    fn compare_row(&mut self, old: &[Row<'a>], new: &[Row<'a>]) {
        let expected = old[0];
        let judged = self.judge_numbers(old, new);
        // Output in which nothing at all is steady must be reported as unchecked, and not as
        // agreeing.
        let has_only_words = judged.is_empty() && !expected.has_varying_words();
        let has_steady_number = judged
            .iter()
            .any(|number| number.finding == Finding::Agrees);
        self.has_compared |= has_only_words || has_steady_number;

        let gravest = judged
            .iter()
            .max_by_key(|number| (number.finding.gravity(), Reverse(number.position)));
        if let Some(&number) = gravest
            && !matches!(number.finding, Finding::Agrees | Finding::Excused)
        {
            self.record_number(number, expected, new);
        } else if expected.has_varying_words() {
            self.varying
                .add(|| format!("a word of {} varies between runs", quote(expected.line, 0)));
        } else if differs_in_something_excused(expected, new[0], &judged) {
            self.excused.add(|| quote(new[0].line, 0));
        }
    }

    /// Decides for each number of one printed line whether the cell's value agrees with the
    /// baseline's. `old` and `new` are that line in each run of the baseline and of the cell.
    fn judge_numbers(&self, old: &[Row], new: &[Row]) -> Vec<JudgedNumber> {
        let mut judged = Vec::new();
        for (position, _) in old[0].numbers() {
            let old_samples = samples_at(old, position);
            let new_samples = samples_at(new, position);
            let finding = numbers::judge(&old_samples, &new_samples, self.check, self.known_values);
            judged.push(JudgedNumber { position, finding });
        }
        judged
    }

    /// Words for the report what was found of a printed number: that it differs from the
    /// baseline's, has moved far beyond its usual scatter, or varies between runs. `expected` is
    /// the baseline's line, and `new` is that line in each of the cell's runs.
    fn record_number(&mut self, number: JudgedNumber, expected: Row, new: &[Row]) {
        let position = number.position;
        let difference = |run: usize, of_cell: &str, of_baseline: &str| {
            let sentence = format!(
                "it prints {}{of_cell}, against {}{of_baseline}",
                quote(new[run].line, position),
                quote(expected.line, position)
            );
            Difference::new(sentence, &[expected], position)
        };
        match number.finding {
            Finding::Differs { run } => self.wrong.add(|| difference(run, "", "")),
            Finding::DiffersAtTimes { run } => {
                self.wrong
                    .add(|| difference(run, " in some runs", " in all of the baseline's"));
            }
            Finding::MovedFar { run } => {
                let remark = ", which is far more than it varies between runs";
                self.moved_far.add(|| difference(run, "", remark));
            }
            Finding::Varies => {
                self.varying
                    .add(|| format!("{} varies between runs", quote(expected.line, position)));
            }
            Finding::Agrees | Finding::Excused => {}
        }
    }
}

/// The number at this position of one printed line, from each run's copy of the line in `rows` that
/// has one there. These values show whether it is steady from run to run.
fn samples_at<'a>(rows: &[Row<'a>], position: usize) -> Vec<Sample<'a>> {
    let mut samples = Vec::new();
    for row in rows {
        if let Some(field) = row.line.fields.get(position)
            && let Some(number) = field.number
        {
            let spelling = row.line.spelling(field);
            samples.push(Sample { spelling, number });
        }
    }
    samples
}

/// Whether two printed lines that count as agreeing still differ in something that is no result,
/// such as a time, a date or a path, and not only by rounding or in their spaces. The report lists
/// such lines. `judged` has what was found of each of their numbers.
fn differs_in_something_excused(old: Row, new: Row, judged: &[JudgedNumber]) -> bool {
    let differing = judged
        .iter()
        .filter(|number| old.spelling_at(number.position) != new.spelling_at(number.position))
        .collect_vec();
    if differing.is_empty() {
        // Any other difference is in text that is no field, such as a date or a path.
        let old_words = old.line.text.split_whitespace();
        let new_words = new.line.text.split_whitespace();
        return !old_words.eq(new_words);
    }
    differing
        .iter()
        .any(|number| number.finding == Finding::Excused)
}

/// Whether all runs have the same lines, in whatever order.
fn have_same_lines(runs: &[Vec<Row>]) -> bool {
    runs.iter()
        .map(|rows| rows.iter().map(Row::identity).sorted().collect_vec())
        .all_equal()
}

/// Whether all runs have the same lines in the same order.
fn have_same_order(runs: &[Vec<Row>]) -> bool {
    runs.iter()
        .map(|rows| rows.iter().map(Row::identity).collect_vec())
        .all_equal()
}

/// Whether all runs have the same lines, but not all in the same order.
fn are_permuted(runs: &[Vec<Row>]) -> bool {
    runs[0].len() > 1 && !have_same_order(runs) && have_same_lines(runs)
}
