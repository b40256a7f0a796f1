//! The options that say how to report, and the judging and writing that follow from them.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};
use judge::{Gate, Outcome, Policy, USUAL_NOISE};
use measure::Experiment;
use model::error::bad_input;
use model::quantity::Percent;
use model::result::Record;
use model::stored::Stored;
use report::{Format, Report};

use crate::exit::Exit;
use crate::output;

/// The most comparisons that one report may hold.
const MOST_COMPARISONS: usize = 200_000;

/// The formats of the commands that print a table and no report.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum TextOrJson {
    #[default]
    Text,
    Json,
}

/// How the gate treats changes that are undecided.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Strictness {
    /// Pass an undecided change once a slowdown of 10%, or of twice its threshold, is ruled out
    Normal,
    /// Pass no undecided change
    Strict,
}

/// The options that choose a report's format and detail, and turn the gate on.
#[derive(Args)]
#[command(next_help_heading = "How to report")]
pub struct Reporting {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// List every comparison and timing, not only what changed
    #[arg(long)]
    pub all: bool,
    /// Exit with 1 if anything gated is slower or wrong, else with 3 if the evidence is incomplete
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "normal", ignore_case = true)]
    pub gate: Option<Strictness>,
    /// The noise to assume between runs, where there are too few to measure it
    #[arg(long, value_name = "PERCENT", default_value_t = USUAL_NOISE)]
    pub noise: Percent,
}

/// What a report and its gate are about.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    TimingsAndCode,
    CodeOnly,
    BuildsOnly,
}

impl Reporting {
    /// Whether `--gate=strict` was given.
    pub fn is_strict(&self) -> bool {
        self.gate == Some(Strictness::Strict)
    }

    /// Judges the records, writes the report to `output` or standard output, and applies the gate.
    pub fn report(&self, records: &[Record], output: Option<&Path>) -> Result<Exit> {
        self.judge_and_write(records, output, Scope::TimingsAndCode)
    }

    /// Judges only the records' generated code, writes the report to `output` or standard output,
    /// and applies the gate.
    pub fn report_on_code(&self, records: &[Record], output: Option<&Path>) -> Result<Exit> {
        self.judge_and_write(records, output, Scope::CodeOnly)
    }

    /// Judges only whether the code builds, writes the report to `output` or standard output, and
    /// applies the gate, whether or not `--gate` was given.
    pub fn report_on_builds(&self, record: Record, output: Option<&Path>) -> Result<Exit> {
        let gated = Self {
            gate: Some(Strictness::Normal),
            ..*self
        };
        gated.judge_and_write(&[record], output, Scope::BuildsOnly)
    }

    /// Reports on an experiment that was built and, for this `reason`, not timed. The result is
    /// saved only if there is a `result_path`.
    pub fn report_unmeasured(
        &self,
        experiment: &Experiment,
        reason: String,
        result_path: Option<&Path>,
    ) -> Result<Exit> {
        let record = experiment.not_measured(reason);
        if let Some(path) = result_path {
            record.save(path)?;
        }
        self.report(&[record], None)
    }

    /// Judges what `scope` says of the records, and writes the report to `output` or standard
    /// output. The exit is the gate's, if `--gate` was given.
    fn judge_and_write(
        &self,
        records: &[Record],
        output: Option<&Path>,
        scope: Scope,
    ) -> Result<Exit> {
        if records.iter().map(comparisons_in).sum::<usize>() > MOST_COMPARISONS {
            return Err(bad_input!(
                "that is over {MOST_COMPARISONS} comparisons; report on a part, with --only"
            ));
        }
        let records = without_secrets(records)?;
        let judgement = judge::judge(&records, self.noise);
        let policy = Policy {
            strict: self.is_strict(),
            ignores_timings: scope != Scope::TimingsAndCode,
            only_builds: scope == Scope::BuildsOnly,
            is_enforced: self.gate.is_some(),
        };
        let gate = Gate::of(&records, &judgement, policy);
        let report = Report {
            records: &records,
            judgement: &judgement,
            gate: &gate,
            show_all: self.all,
            colour: output.is_none() && stdout_takes_colour(),
        };
        output::write_report(&report.render(self.format)?, output)?;
        if self.gate.is_some() && gate.outcome != Outcome::Pass {
            return Ok(Exit::Gate(gate.outcome));
        }
        Ok(Exit::Done)
    }
}

/// How many comparisons a report on `record` can hold: one for each pair of cells and each metric.
/// A benchmark with no metrics counts as having one. The count serves to refuse a report that is
/// too large, before anything is judged.
fn comparisons_in(record: &Record) -> usize {
    let benchmarks = record.runs.iter().flat_map(|run| run.benchmarks.values());
    let metrics: usize = benchmarks
        .map(|benchmark| benchmark.metrics.len().max(1))
        .sum();
    record.design.pairs().len() * metrics
}

/// Whether standard output can show colours, and `NO_COLOR` does not decline them.
fn stdout_takes_colour() -> bool {
    let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    console::colors_enabled() && !is_declined
}

/// The records with the secrets of their URLs masked. They are copied only if one has any.
///
/// A report wraps and escapes its text, after which a secret could no longer be found in it.
fn without_secrets(records: &[Record]) -> Result<Cow<'_, [Record]>> {
    let mut all = Cow::Borrowed(records);
    for (index, record) in records.iter().enumerate() {
        if let Some(masked) = record.masked()? {
            all.to_mut()[index] = masked;
        }
    }
    Ok(all)
}
