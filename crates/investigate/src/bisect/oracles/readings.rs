//! Reads from a run on the GPU what it shows about pairs of candidates.

use itertools::Itertools;
use judge::search::{CandidatePair, Finding, Observations, Shift};
use judge::{Comparison, UnmeasuredReason};
use model::cell::CellId;
use model::problem::ProblemKind;
use model::result::{Agreement, Benchmark, OutputCheck, Run};

use super::{Check, Subject, compare_checks, compare_states};
use crate::bisect::cells::Cells;

/// Tells a bisection for `--metric wrong` how each pair of toolkits or commits differs in whether
/// the benchmark's output is right. If some output could not be checked, every pair is undecided.
pub fn by_output(cells: &Cells, pairs: &[CandidatePair], benchmark: &Benchmark) -> Observations {
    let has_unchecked_output = benchmark
        .outputs
        .iter()
        .any(|output| matches!(output.agreement, Agreement::Unchecked(_)));
    let compare = |from, to| {
        if has_unchecked_output {
            Finding::of(Shift::Unsure)
        } else {
            compare_checks(from, to)
        }
    };
    let check_of = |candidate| check_output(benchmark, cells.of(candidate)?);
    let mut observations = compare_states(pairs, check_of, compare);
    if let Some(doubt) = benchmark.outputs.iter().find_map(output_doubt) {
        observations.doubts.push(doubt);
    }
    observations
}

/// Whether a benchmark's output is right in a cell, or why it did not run there.
fn check_output(benchmark: &Benchmark, cell: &CellId) -> Result<Check, String> {
    let differs = |output: &OutputCheck| output.cell == *cell && output.differs();
    match benchmark.problems.get(cell) {
        Some(problem) if problem.kind() == ProblemKind::Wrong => Ok(Check::Failed),
        Some(problem) => Err(problem.reason()),
        None if benchmark.outputs.iter().any(differs) => Ok(Check::Failed),
        None => Ok(Check::Passed),
    }
}

/// A sentence on how two outputs differ, or on why they could not be compared. A bisection reports
/// it beside its finding.
fn output_doubt(output: &OutputCheck) -> Option<String> {
    match &output.agreement {
        Agreement::Differs(how) => Some(format!("Against {}, {how}.", output.baseline)),
        Agreement::Unchecked(why) => Some(format!("In {}, {why}.", output.baseline)),
        Agreement::Agrees => None,
    }
}

/// Turns the verdicts in a run's `comparisons` into a bisection's answers: how one metric of one
/// benchmark, the `subject`, differs in each pair of toolkits or commits. It adds doubts for the
/// report if verdicts were withheld or the output changes.
pub fn by_time(
    cells: &Cells,
    pairs: &[CandidatePair],
    subject: &Subject,
    run: &Run,
    comparisons: &[Comparison],
) -> Observations {
    let own = comparisons
        .iter()
        .filter(|comparison| is_about(comparison, subject))
        .collect_vec();
    let finding = |from: &CellId, to: &CellId| {
        for &comparison in &own {
            if comparison.baseline == *from && comparison.cell == *to {
                return Finding::from(comparison);
            }
        }
        Finding::of(Shift::Unsure)
    };
    let working_cell = |candidate| {
        let cell = cells.of(candidate)?;
        match problem_in(run, &subject.name, cell) {
            Some(reason) => Err(reason),
            None => Ok(cell),
        }
    };
    let mut observations = compare_states(pairs, working_cell, finding);

    let withheld = own
        .iter()
        .filter_map(|comparison| comparison.unmeasured_reason())
        .find(|reason| matches!(reason, UnmeasuredReason::Withheld { .. }));
    if let Some(reason) = withheld {
        observations
            .doubts
            .push(format!("Some verdicts were {reason}."));
    }
    if let Some(benchmark) = run.benchmarks.get(&subject.name)
        && benchmark.outputs.iter().any(OutputCheck::differs)
    {
        observations
            .doubts
            .push("Its output changes too; --metric wrong finds where.".into());
    }
    observations
}

/// Whether a comparison is of the subject. That of a benchmark that never ran has no metric, and
/// stands for all its metrics.
fn is_about(comparison: &Comparison, subject: &Subject) -> bool {
    let metric = comparison.metric.as_ref();
    comparison.benchmark == subject.name && metric.is_none_or(|metric| *metric == subject.metric)
}

/// What went wrong in a cell with the benchmark `name`, or with the program that it is a part of. A
/// bisection gives it as the reason why that cell's toolkit or commit could not be tested.
fn problem_in(run: &Run, name: &str, cell: &CellId) -> Option<String> {
    let benchmark = run.benchmarks.get(name)?;
    if let Some(problem) = benchmark.problems.get(cell) {
        return Some(problem.reason());
    }
    let program = run.benchmarks.get(&benchmark.part.as_ref()?.program)?;
    Some(program.problems.get(cell)?.reason())
}
