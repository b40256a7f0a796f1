//! Sets the runs of a cell against those of its baseline.

use std::collections::HashSet;

use itertools::{EitherOrBoth, Itertools};
use model::program::Check;
use model::quantity::count;
use model::result::Agreement;

use crate::alignment::{Grouped, Row, Templates};
use crate::known::Differences;
use crate::line::{Line, Printout};
use crate::messages::{first_difference, ignore_entry, quote};
use crate::numbers::{self, Finding, Sample};

/// Of each kind of thing that is not judged.
const MOST_LISTED: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub agreement: Agreement,
    /// What differed, and was not judged.
    pub unjudged: Vec<String>,
}

/// The first few of a kind, and how many there were. Sentences are written only for those few.
struct Tally<T = String> {
    first: Vec<T>,
    total: usize,
}

impl<T> Tally<T> {
    fn new() -> Self {
        Self { first: Vec::new(), total: 0 }
    }

    fn add(&mut self, describe: impl FnOnce() -> T) {
        self.total += 1;
        if self.first.len() < MOST_LISTED {
            self.first.push(describe());
        }
    }
}

impl Tally {
    /// `kind` follows "and 3 more".
    fn into_list(mut self, kind: &str) -> Vec<String> {
        if self.total > self.first.len() {
            self.first.push(format!("and {} more {kind}", self.total - self.first.len()));
        }
        self.first
    }
}

struct Comparer<'a> {
    old: Vec<Grouped<'a>>,
    new: Vec<Grouped<'a>>,
    check: Option<Check>,
    differences: &'a Differences,
    wrong: Tally<Difference>,
    moved_far: Tally<Difference>,
    varying: Tally,
    excused: Tally,
    /// Whether any steady number, or any line of words alone, was compared.
    has_compared: bool,
    /// Whether lines come in different orders from run to run, as those of threads and ranks do.
    is_shuffled: bool,
}

/// Neither side is empty.
pub fn compare(
    baseline: &[Printout],
    cell: &[Printout],
    check: Option<Check>,
    differences: &Differences,
) -> Comparison {
    let templates = Templates::learn(baseline);
    let optional = baseline
        .iter()
        .chain(cell)
        .map(|run| run.optional.iter().map(|line| &*line.wording).counts())
        .collect_vec();
    let is_in_all = |wording: &&str| optional.iter().map(|counts| counts.get(wording)).all_equal();
    let shared: HashSet<&str> = optional[0].keys().copied().filter(is_in_all).collect();
    let mut comparer = Comparer {
        old: baseline.iter().map(|run| templates.group(run, &shared)).collect(),
        new: cell.iter().map(|run| templates.group(run, &shared)).collect(),
        check,
        differences,
        wrong: Tally::new(),
        moved_far: Tally::new(),
        varying: Tally::new(),
        excused: Tally::new(),
        has_compared: false,
        is_shuffled: false,
    };
    comparer.compare_lines();
    let warnings = comparer.compare_warnings(baseline, cell);
    let agreement = comparer.agreement();

    let Comparer { varying, excused, .. } = comparer;
    let mut unjudged = warnings.into_list("warnings");
    let is_warning = |line: &Line| {
        cell[0]
            .warnings
            .iter()
            .any(|warning| crate::warnings::without_source_lines(&warning.text) == line.text)
    };
    let overwritten = cell[0]
        .optional
        .iter()
        .filter(|line| !shared.contains(&*line.wording))
        .take(MOST_LISTED)
        .find(|line| !is_warning(line));
    unjudged.extend(overwritten.map(|line| format!("text that was overwritten, such as {}", quote(line, 0))));
    unjudged.extend(varying.into_list("lines that vary between runs"));
    unjudged.extend(excused.first.first().map(|example| {
        format!(
            "times, sizes, rates, paths, settings or versions in {}, such as {example}",
            count(excused.total, "line")
        )
    }));
    Comparison { agreement, unjudged }
}

/// How often a wording comes, in the run that has it least and in the one that has it most.
fn counts(runs: &[Grouped], wording: &str) -> (usize, usize) {
    runs.iter().map(|run| run.rows(wording).len()).minmax().into_option().unwrap_or_default()
}

fn example<'a>(runs: &[Grouped<'a>], wording: &str, index: usize) -> Option<Row<'a>> {
    runs.iter().find_map(|run| run.rows(wording).get(index).copied())
}

impl<'a> Comparer<'a> {
    fn agreement(&self) -> Agreement {
        if let Some(how) = self.wrong.describe() {
            return Agreement::Differs(how);
        }
        if let Some(why) = self.moved_far.describe() {
            return Agreement::Unchecked(why);
        }
        match self.varying.first.first() {
            Some(example) if !self.has_compared && self.check.is_some() => Agreement::Unchecked(format!(
                "the baseline prints no result that is steady, so `check` has nothing to compare; {example}"
            )),
            _ => Agreement::Agrees,
        }
    }

    fn compare_lines(&mut self) {
        let all_runs = self.old.iter().chain(&self.new);
        let wordings = all_runs.flat_map(|run| run.by_wording.keys()).unique().cloned().collect_vec();
        let regular: HashSet<&str> =
            wordings.iter().map(|wording| &**wording).filter(|wording| self.is_regular(wording)).collect();
        let is_in_order = |runs: &[Grouped]| {
            let first = runs[0].sequence().filter(|wording| regular.contains(wording)).collect_vec();
            runs.iter().all(|run| {
                run.sequence().filter(|wording| regular.contains(wording)).eq(first.iter().copied())
            })
        };
        self.is_shuffled = !is_in_order(&self.old) || !is_in_order(&self.new);

        self.compare_counts(&wordings.iter().map(|wording| &**wording).collect_vec());
        for wording in &wordings {
            self.compare_numbers(wording);
        }
        if self.wrong.total == 0 && !self.is_shuffled {
            self.compare_order(&regular);
        }
    }

    /// Whether every run of both cells has it equally often.
    fn is_regular(&self, wording: &str) -> bool {
        self.old.iter().chain(&self.new).map(|run| run.rows(wording).len()).all_equal()
    }

    fn compare_counts(&mut self, wordings: &[&str]) {
        let baseline_has_strays =
            wordings.iter().any(|wording| matches!(counts(&self.old, wording), (0, 1..)));
        let (mut added, mut missing) = (Vec::new(), Vec::new());
        for wording in wordings {
            let ((least_old, most_old), (least_new, most_new)) =
                (counts(&self.old, wording), counts(&self.new, wording));
            let Some(row) = example(&self.new, wording, 0).or(example(&self.old, wording, 0)) else {
                continue;
            };
            let is_steady = least_old == most_old;
            if is_steady && least_new > most_old {
                added.extend((most_old..least_new).filter_map(|index| example(&self.new, wording, index)));
            } else if most_new < least_old && (is_steady || most_new == 0) {
                missing.extend((most_new..least_old).filter_map(|index| example(&self.old, wording, index)));
            } else if is_steady && least_new == most_new {
                continue;
            } else if let Some(row) = self.with_new_nan(wording) {
                added.push(row);
            } else if is_steady && (most_old > 0 || !baseline_has_strays) {
                let sentence =
                    format!("it prints {} more often in some runs than in others", quote(row.line, 0));
                self.wrong.add(|| Difference::new(&sentence, &[row], 0));
            } else {
                // A baseline with stray lines of its own may have this one in other words.
                self.varying
                    .add(|| format!("{} comes more often in some runs than in others", quote(row.line, 0)));
            }
        }
        for pair in added.into_iter().zip_longest(missing) {
            self.wrong.add(|| describe_replacement(pair));
        }
    }

    /// A line of the cell's with a NaN or an infinity, where no line of the baseline's with that wording has one.
    fn with_new_nan(&self, wording: &str) -> Option<Row<'a>> {
        let find = |runs: &[Grouped<'a>]| {
            runs.iter().flat_map(|run| run.rows(wording)).find(|row| row.line.has_nan_or_infinity()).copied()
        };
        find(&self.new).filter(|_| find(&self.old).is_none())
    }

    /// Sets side by side as many lines of this wording as every run has.
    fn compare_numbers(&mut self, wording: &str) {
        let mut runs = self.old.iter().chain(&self.new).map(|run| run.rows(wording).to_vec()).collect_vec();
        let (old, new) = runs.split_at(self.old.len());
        if self.is_shuffled && has_one_set_of_lines(&runs) || is_permuted(old) || is_permuted(new) {
            for rows in &mut runs {
                rows.sort_by_cached_key(Row::identity);
            }
        }
        for index in 0..runs.iter().map(Vec::len).min().unwrap_or(0) {
            let rows = runs.iter().map(|rows| rows[index]).collect_vec();
            let (old, new) = rows.split_at(self.old.len());
            self.compare_row(old, new);
        }
    }

    /// One line, as each run printed it.
    fn compare_row(&mut self, old: &[Row<'a>], new: &[Row<'a>]) {
        let samples = |rows: &[Row<'a>], position: usize| {
            let sample = |row: &Row<'a>| {
                let field = row.line.fields.get(position)?;
                Some(Sample { spelling: row.line.spelling(field), number: field.number? })
            };
            rows.iter().filter_map(sample).collect_vec()
        };
        let judge = |(position, _)| {
            (
                position,
                numbers::judge(
                    &samples(old, position),
                    &samples(new, position),
                    self.check,
                    self.differences,
                ),
            )
        };
        let findings = old[0].numbers().map(judge).collect_vec();
        let has_only_words = findings.is_empty() && !old[0].has_varying_words();
        self.has_compared |=
            has_only_words || findings.iter().any(|(_, finding)| *finding == Finding::Agrees);

        let against = |run: usize, position: usize, between: &str, after: &str| {
            let [ours, theirs] = [new[run], old[0]].map(|row| quote(row.line, position));
            Difference::new(
                &format!("it prints {ours}{between}, against {theirs}{after}"),
                &[old[0]],
                position,
            )
        };
        let gravest = findings
            .iter()
            .max_by_key(|(position, finding)| (gravity(*finding), std::cmp::Reverse(*position)));
        match gravest.copied() {
            Some((position, Finding::Differs(run))) => self.wrong.add(|| against(run, position, "", "")),
            Some((position, Finding::DiffersAtTimes(run))) => {
                self.wrong.add(|| against(run, position, " in some runs", " in all of the baseline's"));
            }
            Some((position, Finding::MovedFar(run))) => {
                self.moved_far
                    .add(|| against(run, position, "", ", which is far more than it varies between runs"));
            }
            Some((position, Finding::Varies)) => {
                self.varying.add(|| format!("{} varies between runs", quote(old[0].line, position)));
            }
            _ if old[0].has_varying_words() => {
                self.varying.add(|| format!("a word of {} varies between runs", quote(old[0].line, 0)));
            }
            _ if is_only_excused(old[0], new[0], &findings) => self.excused.add(|| quote(new[0].line, 0)),
            _ => {}
        }
    }

    fn compare_order(&mut self, regular: &HashSet<&str>) {
        let [old, new] = [&self.old[0], &self.new[0]]
            .map(|run| run.sequence().filter(|wording| regular.contains(wording)));
        if let Some((first, second)) = new.zip(old).find(|(new, old)| new != old) {
            let [first, second] = [first, second].map(|wording| self.new[0].rows(wording)[0]);
            let sentence = format!(
                "it prints {} before {}, and not after it",
                quote(first.line, 0),
                quote(second.line, 0)
            );
            self.wrong.add(|| Difference::new(&sentence, &[first], 0));
        }
    }

    /// Returns those that differ. Only a NaN in one is wrong.
    fn compare_warnings(&mut self, baseline: &[Printout], cell: &[Printout]) -> Tally {
        let mut listed = Tally::new();
        for (own, other, kind) in
            [(cell, baseline, "a new warning"), (baseline, cell, "a warning that is gone")]
        {
            let known: HashSet<&str> =
                other.iter().flat_map(|run| &run.warnings).map(|line| &*line.wording).collect();
            let unknown = own[0].warnings.iter().filter(|line| !known.contains(&*line.wording));
            // The indented lines of a warning only show its source.
            for line in unknown.filter(|line| !line.text.starts_with("  ")).unique_by(|line| &line.wording) {
                let message = line.fields.iter().position(|field| line.spelling(field).ends_with("Warning"));
                listed.add(|| format!("{kind}: {}", quote(line, message.unwrap_or(0))));
            }
        }
        let numbers = |line: &Line| Row::of(line).identity().join(" ");
        let usual: HashSet<_> = baseline
            .iter()
            .flat_map(|run| &run.warnings)
            .map(|line| (&line.wording, numbers(line)))
            .collect();
        let wordings: HashSet<_> = usual.iter().map(|(wording, _)| *wording).collect();
        for line in cell[0].warnings.iter().filter(|line| wordings.contains(&line.wording)) {
            if !usual.contains(&(&line.wording, numbers(line))) {
                listed.add(|| format!("a warning with other numbers: {}", quote(line, 0)));
            }
        }
        fn with_nan(runs: &[Printout]) -> Option<&Line> {
            runs.iter()
                .flat_map(|run| run.warnings.iter().chain(&run.optional))
                .find(|line| line.has_nan_or_infinity())
        }
        if let Some(line) = with_nan(cell).filter(|_| with_nan(baseline).is_none() && self.wrong.total == 0) {
            self.wrong.add(|| {
                Difference::new(
                    &format!("it prints {}, against no such line", quote(line, 0)),
                    &[Row::of(line)],
                    0,
                )
            });
        }
        listed
    }
}

fn gravity(finding: Finding) -> u8 {
    match finding {
        Finding::Agrees => 0,
        Finding::Excused => 1,
        Finding::Varies => 2,
        Finding::MovedFar(_) => 3,
        Finding::DiffersAtTimes(_) => 4,
        Finding::Differs(_) => 5,
    }
}

/// Whether the two lines differ in something that was excused, and not only by rounding or in their spaces.
fn is_only_excused(old: Row, new: Row, findings: &[(usize, Finding)]) -> bool {
    let differs = |position: usize| {
        old.line.spelling(&old.line.fields[position]) != new.line.spelling(&new.line.fields[position])
    };
    let mut differing = findings.iter().filter(|(position, _)| differs(*position)).peekable();
    if differing.peek().is_none() {
        return !old.line.text.split_whitespace().eq(new.line.text.split_whitespace());
    }
    differing.any(|(_, finding)| *finding == Finding::Excused)
}

/// Whether all runs have the same lines, in whatever order.
fn has_one_set_of_lines(runs: &[Vec<Row>]) -> bool {
    runs.iter().map(|rows| rows.iter().map(Row::identity).sorted().collect_vec()).all_equal()
}

/// Whether they do, and not all in the same order.
fn is_permuted(runs: &[Vec<Row>]) -> bool {
    let has_one_order = || runs.iter().map(|rows| rows.iter().map(Row::identity).collect_vec()).all_equal();
    runs[0].len() > 1 && !has_one_order() && has_one_set_of_lines(runs)
}

/// The left is a line that only the cell prints, and the right one that only the baseline does.
fn describe_replacement(pair: EitherOrBoth<Row>) -> Difference {
    let position = pair.as_ref().both().map_or(0, |(new, old)| first_difference(new.line, old.line));
    let (new, old) = pair.left_and_right();
    let [ours, theirs] =
        [new, old].map(|row| row.map_or("no such line".into(), |row| quote(row.line, position)));
    Difference::new(
        &format!("it prints {ours}, against {theirs}"),
        &new.into_iter().chain(old).collect_vec(),
        position,
    )
}

/// A line in which the cell disagrees.
struct Difference {
    sentence: String,
    ignore_entry: String,
}

impl Difference {
    /// `rows` are the lines that an `ignore` entry would have to match, and `position` the field that differs.
    fn new(sentence: &str, rows: &[Row], position: usize) -> Self {
        Self { sentence: sentence.into(), ignore_entry: ignore_entry(rows, position) }
    }
}

impl Tally<Difference> {
    fn describe(&self) -> Option<String> {
        let Difference { sentence, ignore_entry } = self.first.first()?;
        let others = if self.total > 1 { format!(" ({} lines differ)", self.total) } else { String::new() };
        Some(format!("{sentence}{others}; if that is no result, set {ignore_entry}"))
    }
}
