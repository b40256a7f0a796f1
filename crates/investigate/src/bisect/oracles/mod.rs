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
    /// Tells a bisection how the two toolkits or commits of each pair differ in each of `subjects`,
    /// such as a benchmark's time, or with none, in all that there are. `purpose` is the step of
    /// the search that asks.
    fn compare(
        &mut self,
        pairs: &[CandidatePair],
        purpose: Purpose,
        subjects: &[Subject],
    ) -> Result<Answers>;

    /// What the bisection's report needs to know of the toolkits or commits with these numbers,
    /// with the evidence that was taken last.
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

/// Tells a bisection how two builds differ in a check that passes or fails, such as a command.
/// Starting to fail is a change for the worse.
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

/// Tells a bisection how each pair of toolkits or commits, given by their numbers, differs.
/// `state_of` gives what was seen of one, such as a figure or a pass, or why it cannot be tested. A
/// pair with one that cannot be tested gets no finding, and the reason is kept for the report.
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
