//! The verdict on one metric of one benchmark, in one cell against another.

use schemars::JsonSchema;
use serde::Serialize;

use super::accepted::Acceptance;
use super::evidence::Rounds;
use super::rule::{Basis, Decision, Doubt, Verdict};
use crate::design::Axis;
use crate::quantity::{change, count};
use crate::result::{GPU_TIME, PartKind, SPAN, WALL};

/// The metric of a comparison that stands for an output which could not be checked.
pub const OUTPUT: &str = "output";
/// An undecided change passes the gate only below this, or below twice its threshold.
const LARGE_CHANGE: f64 = 0.10;

/// Times are in ns, and ratios are cell ÷ baseline.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Comparison {
    pub benchmark: String,
    /// Unknown for a benchmark that never ran.
    pub metric: Option<String>,
    pub gpu: Option<String>,
    pub cell: String,
    pub baseline: String,
    pub unit: String,
    pub baseline_value: Option<f64>,
    pub cell_value: Option<f64>,
    pub ratio: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub threshold: Option<f64>,
    pub rounds: usize,
    pub verdict: Verdict,
    pub gated: bool,
    /// Why it is `wrong`, `unmeasured` or `undecided`.
    pub reason: Option<String>,
    /// Set where an `[[accept]]` entry covers it.
    pub accepted: Option<Acceptance>,
    pub axis: Axis,
    /// Whether it is `unmeasured` only because a feature is missing.
    pub skipped: bool,
    /// What it is, if it lies inside a program.
    pub part: Option<PartKind>,
    pub rounds_needed: Option<usize>,
    /// Doubts that hold whatever the verdict.
    pub notes: Vec<String>,
    /// The ratio in each round; empty where the cells were not paired.
    pub round_ratios: Vec<f64>,
    #[serde(skip)]
    pub higher_is_better: bool,
    #[serde(skip)]
    pub rounds_to_show_change: Option<usize>,
    /// Whether it is `unmeasured` since something is not there, and not since something failed.
    #[serde(skip)]
    pub missing: bool,
    /// Whether it is a kernel with next to none of its program's time.
    #[serde(skip)]
    pub minor: bool,
    /// The cell whose output is wrong.
    #[serde(skip)]
    pub culprit: Option<String>,
}

impl Comparison {
    /// `decision` is on figures in which higher is worse.
    pub(super) fn take(&mut self, decision: &Decision, rounds: Rounds) {
        let Decision { ratio, low, high, .. } = *decision;
        let figures =
            if self.higher_is_better { [ratio, high, low].map(f64::recip) } else { [ratio, low, high] };
        [self.ratio, self.low, self.high] = figures.map(Some);
        (self.verdict, self.rounds) = (decision.verdict, rounds.count());
        self.rounds_to_show_change = decision.rounds_to_show_change;
        self.reason = decision.doubt.map(|doubt| match doubt {
            Doubt::Rounds(needed) => {
                self.rounds_needed = Some(needed);
                format!("about {} would decide it", count(needed, "round"))
            }
            Doubt::AtThreshold => "too near the threshold, or too noisy, for more rounds to help".into(),
            Doubt::Stalls(ratio) => {
                let ratio = if self.higher_is_better { ratio.recip() } else { ratio };
                format!("typical turns agree, but rare stalls move the mean by {}", change(ratio))
            }
        });
        self.notes.extend(match decision.basis {
            Basis::TypicalTurns => None,
            Basis::Stalls => {
                Some("stalls recur from round to round, so these figures are of plain means".into())
            }
            Basis::BorrowedNoise => {
                Some("with so few rounds, the noise is learnt from the control and other benchmarks".into())
            }
            Basis::AssumedNoise => {
                Some("too few rounds to measure the noise, so it is assumed (--noise)".into())
            }
        });
        match rounds {
            Rounds::Paired(logs) => self.round_ratios = logs.into_iter().map(f64::exp).collect(),
            Rounds::Unpaired { .. } => {
                self.notes.push("the cells did not run together, so drift is not cancelled".into())
            }
        }
    }

    pub(super) fn overrule(&mut self, verdict: Verdict, reason: String) {
        (self.verdict, self.reason, self.rounds_needed) = (verdict, Some(reason), None);
        if verdict == Verdict::Unmeasured {
            (self.ratio, self.low, self.high) = (None, None, None);
        }
    }

    /// How much worse a ratio of this metric is, as a fraction. Negative for a gain.
    pub fn loss(&self, ratio: f64) -> f64 {
        (if self.higher_is_better { ratio.recip() } else { ratio }) - 1.0
    }

    pub fn looks_much_worse(&self) -> bool {
        let is_large = |(ratio, threshold): (f64, f64)| self.loss(ratio) >= LARGE_CHANGE.max(2.0 * threshold);
        self.verdict == Verdict::Undecided && self.ratio.zip(self.threshold).is_some_and(is_large)
    }

    /// Whether its metric is one of a whole program's.
    pub fn is_total(&self) -> bool {
        self.part.is_none() && matches!(self.metric.as_deref(), Some(GPU_TIME | SPAN | WALL))
    }

    /// Whether it is a part of a program that is shown with the program, and is not worth another run of it.
    pub fn is_aside(&self) -> bool {
        self.minor || matches!(self.part, Some(PartKind::Copy | PartKind::Call))
    }
}
