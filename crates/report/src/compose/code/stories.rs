//! Gathers what the generated code shows of why a benchmark's time moved.

use itertools::Itertools;
use judge::Verdict;
use judge::explain::{Cause, Findings, KernelTiming};
use model::cell::CellId;
use model::code::Diff;

use super::diffs::diff_of;
use crate::grouping::grouped;

/// What is known of why one benchmark's time moved between two cells.
pub struct Story<'a> {
    pub timing: &'a KernelTiming,
    pub baseline: &'a CellId,
    pub cell: &'a CellId,
    /// The main explanation, and then any further causes. There is always a first sentence.
    pub sentences: Vec<String>,
    pub diff: Option<&'a Diff>,
}

/// One statement of the judge on a timed benchmark: a cause, or that it found none.
struct Explanation<'a> {
    timing: &'a KernelTiming,
    baseline: &'a CellId,
    cell: &'a CellId,
    kernel: Option<&'a str>,
    sentence: &'a str,
    cause: Option<&'a Cause>,
}

/// What a report can say of why each benchmark with this verdict got slower or faster: sentences on
/// the causes in its machine code, and a diff. There is one story for each benchmark and pair of
/// cells, and the largest change of time comes first.
pub fn stories(findings: &Findings, verdict: Verdict) -> Vec<Story<'_>> {
    let mut explanations = explanations(findings);
    explanations.retain(|explanation| explanation.timing.verdict == verdict);
    let groups = grouped(explanations, |explanation| {
        (
            &explanation.timing.benchmark,
            explanation.baseline,
            explanation.cell,
        )
    });
    let size = |story: &Story| story.timing.lost_ns.abs();
    groups
        .values()
        .map(|group| story(findings, group))
        .sorted_by(|left, right| size(right).total_cmp(&size(left)))
        .collect()
}

/// All that the judge says of why timed benchmarks changed, in one form, so that a report can group
/// it by benchmark. The causes that it found in the machine code come first, and then the changes
/// of time that have no known cause.
fn explanations(findings: &Findings) -> Vec<Explanation<'_>> {
    let mut explanations = Vec::new();
    for cause in &findings.causes {
        if let Some(timing) = &cause.timing {
            explanations.push(Explanation {
                timing,
                baseline: &cause.baseline,
                cell: &cause.cell,
                kernel: cause.kernel.as_deref(),
                sentence: &cause.sentence,
                cause: Some(cause),
            });
        }
    }
    for unexplained in &findings.unexplained {
        explanations.push(Explanation {
            timing: &unexplained.timing,
            baseline: &unexplained.baseline,
            cell: &unexplained.cell,
            kernel: unexplained.kernel.as_deref(),
            sentence: &unexplained.sentence,
            cause: None,
        });
    }
    explanations
}

/// Joins one or more explanations of why a benchmark's time changed into one passage for the
/// report. The first is told in full, and the diff of machine code is that of the first kernel that
/// has one.
fn story<'a>(findings: &'a Findings, explanations: &[Explanation<'a>]) -> Story<'a> {
    let Explanation {
        timing,
        baseline,
        cell,
        sentence,
        ..
    } = explanations[0];
    let mut sentences = vec![sentence.to_owned()];
    for cause in explanations[1..].iter().filter_map(|further| further.cause) {
        sentences.push(format!("Also, in {}: {}.", cause.subject, cause.evidence));
    }
    let diff = explanations
        .iter()
        .filter_map(|explanation| explanation.kernel)
        .find_map(|kernel| diff_of(findings, kernel, baseline, cell));
    Story {
        timing,
        baseline,
        cell,
        sentences,
        diff,
    }
}
