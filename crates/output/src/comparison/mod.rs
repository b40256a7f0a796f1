//! Sets the runs of a cell against those of its baseline.

mod counts;
mod optional;
mod rows;
mod tally;

use std::collections::HashSet;

use itertools::Itertools;
use model::program::Check;
use model::quantity::count;
use model::result::Agreement;

use self::tally::{Difference, Tally};
use crate::alignment::{Grouped, Templates};
use crate::known::KnownValues;
use crate::line::Printout;
use crate::messages::quote;

/// How the output of a cell compares with that of its baseline.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub agreement: Agreement,
    /// A sentence for each thing that differed, and was not judged.
    pub unjudged: Vec<String>,
}

/// The runs of two cells, and what has been found so far in comparing them.
struct Comparer<'a> {
    /// The baseline's runs.
    old: Vec<Grouped<'a>>,
    /// The cell's runs.
    new: Vec<Grouped<'a>>,
    check: Option<Check>,
    known_values: &'a KnownValues,
    /// The lines in which a steady result differs.
    wrong: Tally<Difference>,
    /// The lines in which a number varies between runs, but differs by far more than that.
    moved_far: Tally<Difference>,
    /// The lines that cannot be judged, because they vary between runs.
    varying: Tally,
    /// The lines that differ only in times, sizes, rates, paths, settings or versions.
    excused: Tally,
    /// Whether any steady number, or any line of words alone, was compared.
    has_compared: bool,
    /// Whether lines come in different orders from run to run, as those of threads and ranks do.
    is_shuffled: bool,
}

/// Compares what a program printed in all the runs of a cell with all those of its baseline, so
/// that a cell that is fast but computes something else does not pass. Differences that decide
/// nothing, such as warnings, are listed too. Each must have at least one run.
pub(crate) fn compare(
    baseline: &[Printout],
    cell: &[Printout],
    check: Option<Check>,
    known_values: &KnownValues,
) -> Comparison {
    let templates = Templates::learn(baseline);
    // Warnings and overwritten lines may come and go, so only those that never do are compared.
    let steady_optional = optional::steady_wordings(baseline, cell);
    let group = |run| templates.group(run, &steady_optional);
    let old = baseline.iter().map(group).collect();
    let new = cell.iter().map(group).collect();
    let mut comparer = Comparer::new(old, new, check, known_values);
    comparer.compare_lines();
    // Any other such line is wrong only if it brings a NaN or an infinity that the baseline lacks.
    if comparer.wrong.total == 0
        && let Some(difference) = optional::new_nan(baseline, cell)
    {
        comparer.wrong.add(|| difference);
    }
    let agreement = comparer.agreement();

    let mut unjudged = optional::changed_warnings(baseline, cell).into_list("warnings");
    if let Some(line) = optional::overwritten_example(&cell[0], &steady_optional) {
        unjudged.push(format!(
            "text that was overwritten, such as {}",
            quote(line, 0)
        ));
    }
    unjudged.extend(comparer.varying.into_list("lines that vary between runs"));
    if let Some(example) = comparer.excused.listed.first() {
        unjudged.push(format!(
            "times, sizes, rates, paths, settings or versions in {}, such as {example}",
            count(comparer.excused.total, "line")
        ));
    }
    Comparison {
        agreement,
        unjudged,
    }
}

impl<'a> Comparer<'a> {
    /// Starts to compare what the baseline's runs printed, `old`, with what the cell's did, `new`,
    /// with no differences found yet. `check` is the user's setting for how closely they must
    /// agree.
    fn new(
        old: Vec<Grouped<'a>>,
        new: Vec<Grouped<'a>>,
        check: Option<Check>,
        known_values: &'a KnownValues,
    ) -> Self {
        Self {
            old,
            new,
            check,
            known_values,
            wrong: Tally::new(),
            moved_far: Tally::new(),
            varying: Tally::new(),
            excused: Tally::new(),
            has_compared: false,
            is_shuffled: false,
        }
    }

    /// The baseline's runs, and then the cell's.
    fn all_runs(&self) -> impl Iterator<Item = &Grouped<'a>> {
        self.old.iter().chain(&self.new)
    }

    /// Whether the cell's output agrees with its baseline's, from the differences that have been
    /// recorded. It is unchecked if a number that varies between runs moved far beyond its scatter,
    /// or if the user set a tolerance in `check` and nothing was steady enough to compare.
    fn agreement(&self) -> Agreement {
        if let Some(how) = self.wrong.describe() {
            return Agreement::Differs(how);
        }
        if let Some(why) = self.moved_far.describe() {
            return Agreement::Unchecked(why);
        }
        if self.check.is_some()
            && !self.has_compared
            && let Some(example) = self.varying.listed.first()
        {
            return Agreement::Unchecked(format!(
                "the baseline prints no result that is steady, so `check` has nothing to compare; {example}"
            ));
        }
        Agreement::Agrees
    }

    /// Records how a cell's output differs from its baseline's. It compares how often each wording,
    /// a line's text without its numbers, comes, and then the numbers in those lines. If nothing is
    /// wrong so far, and each cell keeps one order from run to run, it also compares the order.
    fn compare_lines(&mut self) {
        let owned_wordings = self
            .all_runs()
            .flat_map(|run| run.by_wording.keys())
            .unique()
            .cloned()
            .collect_vec();
        let wordings = owned_wordings
            .iter()
            .map(|wording| &**wording)
            .collect_vec();
        let regular: HashSet<&str> = wordings
            .iter()
            .copied()
            .filter(|wording| self.is_regular(wording))
            .collect();
        self.is_shuffled =
            !keep_one_order(&self.old, &regular) || !keep_one_order(&self.new, &regular);

        self.compare_counts(&wordings);
        for wording in wordings {
            self.compare_numbers(wording);
        }
        if self.wrong.total == 0 && !self.is_shuffled {
            self.compare_order(&regular);
        }
    }

    /// Whether every run of both cells has this wording equally often.
    fn is_regular(&self, wording: &str) -> bool {
        self.all_runs()
            .map(|run| run.rows(wording).len())
            .all_equal()
    }

    /// Records as a wrong result the first place at which the cell prints its lines in another
    /// order than the baseline does. Only `regular` lines count: those whose text, apart from its
    /// numbers, comes equally often in every run.
    fn compare_order(&mut self, regular: &HashSet<&str>) {
        let old_order = self.old[0].order_of(regular);
        let new_order = self.new[0].order_of(regular);
        let Some((printed, expected)) = new_order.zip(old_order).find(|(new, old)| new != old)
        else {
            return;
        };
        let too_early = self.new[0].rows(printed)[0];
        let too_late = self.new[0].rows(expected)[0];
        let sentence = format!(
            "it prints {} before {}, and not after it",
            quote(too_early.line, 0),
            quote(too_late.line, 0)
        );
        self.wrong
            .add(|| Difference::new(sentence, &[too_early], 0));
    }
}

/// Whether all the runs print the lines of these wordings in the same order.
fn keep_one_order(runs: &[Grouped], wordings: &HashSet<&str>) -> bool {
    runs.iter()
        .map(|run| run.order_of(wordings).collect_vec())
        .all_equal()
}
