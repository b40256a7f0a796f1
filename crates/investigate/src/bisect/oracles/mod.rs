//! The ways of telling whether two candidates differ.

mod command;
mod figures;
mod readings;
mod replayed;
mod timing;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use judge::search::{CandidatePair, Finding, Observations, Purpose, Shift};
use model::metric::Metric;
use model::result::Record;

pub use command::Command;
pub use figures::Figures;
pub use replayed::Replayed;
pub use timing::Times;

/// One thing that can change from candidate to candidate. Each is searched for by itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    /// The name of a benchmark or a kernel, or a command line.
    pub(super) name: String,
    pub(super) metric: Metric,
    pub(super) unit: String,
}

/// What one experiment showed of each subject.
pub type Answers = IndexMap<Subject, Observations>;

/// Something that compares candidates for a search.
pub trait Oracle {
    /// Compares each pair side by side in these subjects, or with none, in all that there are.
    fn compare(
        &mut self,
        pairs: &[CandidatePair],
        purpose: Purpose,
        subjects: &[Subject],
    ) -> Result<Answers>;

    /// What a report needs to know of these candidates, with the evidence that was taken last.
    fn record(&mut self, candidates: &[usize], pairs: &[CandidatePair]) -> Result<Record>;

    /// Whether one more candidate adds little to the cost of a comparison. This is known once the
    /// ends have been compared.
    fn is_cheap(&self) -> bool;
}

/// How a candidate did in a check that has no size, such as a command or a comparison of outputs.
#[derive(Clone, Copy, PartialEq)]
enum Check {
    Passed,
    Failed,
}

/// The finding for a pair of candidates that each passed or failed a check.
fn compare_checks(from: Check, to: Check) -> Finding {
    Finding::of(match (from, to) {
        (Check::Passed, Check::Failed) => Shift::Worse,
        (Check::Failed, Check::Passed) => Shift::Better,
        _ => Shift::Same,
    })
}

/// The candidates that occur in `pairs`, in order and each once.
fn candidates_in(pairs: &[CandidatePair]) -> Vec<usize> {
    pairs.iter().flatten().copied().sorted().dedup().collect()
}

/// Makes a finding for each pair by comparing the states of its two candidates.
///
/// `state_of` gives a candidate's state, or why it cannot be tested. A pair with such a candidate
/// gets no finding.
fn compare_states<T>(
    pairs: &[CandidatePair],
    state_of: impl Fn(usize) -> Result<T, String>,
    compare: impl Fn(T, T) -> Finding,
) -> Observations {
    let mut observations = Observations::default();
    for &[from, to] in pairs {
        if let Ok(before) = state_of(from)
            && let Ok(after) = state_of(to)
        {
            observations
                .findings
                .insert([from, to], compare(before, after));
        }
    }
    for candidate in candidates_in(pairs) {
        if let Err(reason) = state_of(candidate) {
            observations.untestable.insert(candidate, reason);
        }
    }
    observations
}
