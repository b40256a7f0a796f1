//! The verdict on one metric of one benchmark, in one cell against another.

mod json;

use std::fmt;

use model::axis::Axis;
use model::cell::CellId;
use model::metric::Metric;
use model::problem::Problem;
use model::quantity::{change, count};
use model::result::PartKind;
use schemars::JsonSchema;
use serde::Serialize;

use crate::bound::{Bound, large_loss};
use crate::rule::{Doubt, Verdict};
use json::ComparisonJson;

/// The verdict on one metric of one benchmark, in one cell against its baseline.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "ComparisonJson")]
pub struct Comparison {
    pub benchmark: String,
    /// The metric that is compared, which is unknown for a benchmark that never ran.
    pub metric: Option<Metric>,
    pub gpu: Option<String>,
    pub cell: CellId,
    pub baseline: CellId,
    /// The axis on which the cell differs from the baseline.
    pub axis: Axis,
    /// The kind of part that the benchmark is, if it lies inside a program.
    pub part: Option<PartKind>,
    /// Whether the verdict counts towards the gate.
    pub gated: bool,
    /// Whether the comparison only gives context. That holds for a kernel with next to none of its
    /// program's time, and for a total that reaches beyond the part of the run that is measured.
    pub minor: bool,
    pub values: Values,
    /// The measured change. It is set wherever both cells have samples, even if the conclusion does
    /// not trust them.
    pub change: Option<Change>,
    pub conclusion: Conclusion,
    /// What the `[[accept]]` entry that covers the comparison makes of it, if there is one.
    pub accepted: Option<Acceptance>,
    /// Doubts that hold whatever the verdict.
    pub notes: Vec<String>,
}

/// Each cell's own figure.
#[derive(Clone, Debug, Default)]
pub struct Values {
    pub unit: String,
    pub higher_is_better: bool,
    pub baseline: Option<f64>,
    pub cell: Option<f64>,
    /// The figure that reports for people give the baseline, if it has a baseline of its own.
    pub baseline_level: Option<f64>,
}

/// The measured change from the baseline to the cell. Ratios are cell ÷ baseline.
#[derive(Clone, Debug, Default)]
pub struct Change {
    pub ratio: f64,
    /// The lower end of the ratio's confidence interval.
    pub low: f64,
    /// The upper end of the ratio's confidence interval.
    pub high: f64,
    /// The smallest change that matters, as a fraction.
    pub threshold: f64,
    pub rounds: usize,
    /// The ratio in each round. It is empty where the cells were not paired.
    pub round_ratios: Vec<f64>,
    pub bound: Option<Bound>,
}

/// A [`Verdict`], together with the reason for it.
#[derive(Clone, Debug)]
pub enum Conclusion {
    Wrong {
        culprit: CellId,
        how: Wrongness,
    },
    Slower,
    Faster,
    Unmeasured(UnmeasuredReason),
    Undecided {
        doubt: Doubt,
        /// The total number of rounds that would show a change, were it a standard error larger
        /// than it seems.
        rounds_to_show_change: Option<usize>,
    },
    Same,
}

/// How an output was found to be wrong.
#[derive(Clone, Debug)]
pub enum Wrongness {
    /// The benchmark's own check failed.
    OwnCheck(String),
    /// The output differs from that of the other cell, in this way.
    Differs(String),
}

/// Why a comparison is unmeasured.
#[derive(Clone, Debug)]
pub enum UnmeasuredReason {
    /// The benchmark has no samples at all, as when the run never took place.
    NotRun(String),
    /// Some or all of one cell's samples are missing.
    NoSamples(String),
    /// The outputs could not be set side by side.
    Unchecked(String),
    /// The benchmark failed or was skipped in this cell.
    Problem(CellId, Problem),
    /// This cell, run against itself as the control, moved on this metric by this ratio.
    Withheld {
        cell: CellId,
        metric: Metric,
        ratio: f64,
    },
}

/// What an `[[accept]]` entry makes of a comparison that it covers.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Acceptance {
    pub reason: String,
    /// The largest loss that is accepted, as a fraction: 0.1 allows 10% slower. It is null for what
    /// is accepted as missing.
    pub ceiling: Option<f64>,
    pub state: AcceptanceState,
}

/// How a comparison stands against the `[[accept]]` entry that covers it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AcceptanceState {
    Within,
    Exceeded,
    /// The comparison is `same` or `faster`.
    Unneeded,
}

impl Comparison {
    pub fn verdict(&self) -> Verdict {
        match self.conclusion {
            Conclusion::Wrong { .. } => Verdict::Wrong,
            Conclusion::Slower => Verdict::Slower,
            Conclusion::Faster => Verdict::Faster,
            Conclusion::Unmeasured(_) => Verdict::Unmeasured,
            Conclusion::Undecided { .. } => Verdict::Undecided,
            Conclusion::Same => Verdict::Same,
        }
    }

    /// Says why the verdict is `wrong`, `unmeasured` or `undecided`. The others need no reason.
    pub fn reason(&self) -> Option<String> {
        match &self.conclusion {
            Conclusion::Wrong { culprit, how } => match how {
                Wrongness::OwnCheck(how) => Some(how.clone()),
                Wrongness::Differs(how) => Some(format!("in {culprit}, {how}")),
            },
            Conclusion::Unmeasured(reason) => Some(reason.to_string()),
            Conclusion::Undecided { doubt, .. } => Some(self.describe_doubt(*doubt)),
            Conclusion::Slower | Conclusion::Faster | Conclusion::Same => None,
        }
    }

    /// Says why the comparison is undecided.
    fn describe_doubt(&self, doubt: Doubt) -> String {
        match doubt {
            Doubt::Rounds(needed) => format!("about {} would decide it", count(needed, "round")),
            Doubt::AtThreshold => {
                "too near the threshold, or too noisy, for more rounds to help".into()
            }
            Doubt::Stalls(ratio) => format!(
                "typical turns agree, but rare stalls move the mean by {}",
                change(1.0 + self.loss(ratio))
            ),
        }
    }

    /// Whether this is a comparison of `cell` against `baseline`.
    pub fn is_between(&self, baseline: &CellId, cell: &CellId) -> bool {
        self.baseline == *baseline && self.cell == *cell
    }

    /// The cell whose output is wrong, if the verdict is `wrong`.
    pub fn culprit(&self) -> Option<&CellId> {
        match &self.conclusion {
            Conclusion::Wrong { culprit, .. } => Some(culprit),
            _ => None,
        }
    }

    /// Why the verdict is `unmeasured`, if it is.
    pub fn unmeasured_reason(&self) -> Option<&UnmeasuredReason> {
        match &self.conclusion {
            Conclusion::Unmeasured(reason) => Some(reason),
            _ => None,
        }
    }

    /// The name of the metric, which is empty for a benchmark that never ran.
    pub fn metric_name(&self) -> &str {
        self.metric.as_ref().map_or("", Metric::name)
    }

    /// The estimate of cell ÷ baseline, if there is one that can be trusted.
    pub fn ratio(&self) -> Option<f64> {
        self.trusted_change().map(|change| change.ratio)
    }

    /// The lower end of the confidence interval of [`Self::ratio`].
    pub fn low(&self) -> Option<f64> {
        self.trusted_change().map(|change| change.low)
    }

    /// The upper end of the confidence interval of [`Self::ratio`].
    pub fn high(&self) -> Option<f64> {
        self.trusted_change().map(|change| change.high)
    }

    /// The measured change, unless the comparison is `unmeasured` in spite of its samples.
    fn trusted_change(&self) -> Option<&Change> {
        if self.unmeasured_reason().is_some() {
            return None;
        }
        self.change.as_ref()
    }

    /// The smallest change that matters, as a fraction. It is known once both cells have samples.
    pub fn threshold(&self) -> Option<f64> {
        self.change.as_ref().map(|change| change.threshold)
    }

    /// The number of rounds that the comparison rests on.
    pub fn rounds(&self) -> usize {
        self.change.as_ref().map_or(0, |change| change.rounds)
    }

    /// The ratio of cell ÷ baseline in each round. There are none where the cells were not paired.
    pub fn round_ratios(&self) -> &[f64] {
        self.change
            .as_ref()
            .map_or(&[], |change| &change.round_ratios)
    }

    /// The total number of rounds that would decide the comparison, if it is undecided and more
    /// rounds would help. A report passes it on, and a run goes by it to tell whether more rounds
    /// are worth their time.
    pub fn rounds_needed(&self) -> Option<usize> {
        match self.conclusion {
            Conclusion::Undecided {
                doubt: Doubt::Rounds(needed),
                ..
            } => Some(needed),
            _ => None,
        }
    }

    /// How much worse the cell is at this ratio of cell ÷ baseline, as a fraction. It is negative
    /// for a gain, whether the metric is better when higher or when lower.
    pub fn loss(&self, ratio: f64) -> f64 {
        if self.values.higher_is_better {
            ratio.recip() - 1.0
        } else {
            ratio - 1.0
        }
    }

    /// The loss at the estimated ratio, as a fraction, or 0 if there is no ratio to trust.
    pub fn estimated_loss(&self) -> f64 {
        self.ratio().map_or(0.0, |ratio| self.loss(ratio))
    }

    /// Whether the comparison is undecided, and its estimate is a loss as large as the gate needs
    /// to see ruled out. Such a comparison gets more rounds, however noisy it is.
    pub fn looks_much_worse(&self) -> bool {
        let Some(change) = &self.change else {
            return false;
        };
        self.verdict() == Verdict::Undecided
            && self.loss(change.ratio) >= large_loss(change.threshold)
    }

    /// The largest loss that the comparison's rounds have not ruled out, as a fraction.
    pub fn worst_loss(&self) -> Option<f64> {
        Some(self.trusted_change()?.bound?.loss())
    }

    /// The loss that the gate needs to see ruled out, or `None` if it asks nothing of this
    /// comparison. An accepted regression must rule out a large loss on top of its ceiling, so that
    /// it cannot hide another.
    fn loss_to_rule_out(&self) -> Option<f64> {
        let large = large_loss(self.trusted_change()?.threshold);
        if self.gated {
            return Some(large);
        }
        let ceiling = self.accepted.as_ref()?.ceiling?;
        Some((1.0 + ceiling) * (1.0 + large) - 1.0)
    }

    /// Whether the comparison is gated, and `wrong` or `slower`.
    pub fn fails_gate(&self) -> bool {
        self.gated && matches!(self.verdict(), Verdict::Wrong | Verdict::Slower)
    }

    /// Whether the gate is still waiting for this comparison, which has neither failed nor ruled
    /// out a large loss.
    pub fn is_unproven(&self) -> bool {
        // A comparison with a culprit has a wrong output, which no more timing would change.
        if self.fails_gate() || self.culprit().is_some() {
            return false;
        }
        match (self.worst_loss(), self.loss_to_rule_out()) {
            (Some(bound), Some(limit)) => bound >= limit,
            _ => false,
        }
    }

    /// The total number of rounds after which the comparison would have ruled out a large loss, or
    /// would have been found slower, whichever comes first. It is `None` if neither is in reach. A
    /// gate that is still waiting for the comparison advises a `--budget` from it.
    pub(crate) fn rounds_to_settle(&self) -> Option<usize> {
        let change = self.trusted_change()?;
        let to_rule_out = change.bound?.rounds_to_rule_out(self.loss_to_rule_out()?);
        let looks_slower = self.gated && self.loss(change.ratio) >= change.threshold;
        let to_fail = if looks_slower {
            self.rounds_needed()
        } else {
            None
        };
        match (to_rule_out, to_fail) {
            (Some(to_rule_out), Some(to_fail)) => Some(to_rule_out.min(to_fail)),
            _ => to_rule_out.or(to_fail),
        }
    }

    /// Whether the comparison is `unmeasured` only because a feature is missing.
    pub fn is_skipped(&self) -> bool {
        matches!(
            self.unmeasured_reason(),
            Some(UnmeasuredReason::Problem(_, Problem::Skipped(_)))
        )
    }

    /// Whether an `[[accept]]` entry excuses the comparison's regression or absence.
    pub fn is_accepted(&self) -> bool {
        self.accepted
            .as_ref()
            .is_some_and(|acceptance| acceptance.state == AcceptanceState::Within)
    }

    /// Whether the metric is a total of a whole program, such as `gpu_time` or `wall`.
    pub fn is_total(&self) -> bool {
        let Some(metric) = &self.metric else {
            return false;
        };
        self.part.is_none() && (metric.is_traced() || *metric == Metric::Wall)
    }

    /// Whether the metric is a program's `peak_memory`. For that, `slower` means larger.
    pub fn is_of_memory(&self) -> bool {
        self.metric == Some(Metric::PeakMemory)
    }

    /// Whether the comparison is a detail of a program: a copy, an API call, a replayed launch, or
    /// something that only gives context, such as a kernel with next to no time. Such a detail is
    /// shown with the program, and is not worth another run of it.
    pub fn is_detail(&self) -> bool {
        self.minor
            || matches!(
                self.part,
                Some(PartKind::Copy | PartKind::Call | PartKind::Replay)
            )
    }
}

impl UnmeasuredReason {
    /// Whether something is merely not there, as opposed to having failed. Only then can the matrix
    /// accept it as missing.
    pub(crate) fn is_absence(&self) -> bool {
        match self {
            Self::NoSamples(_) | Self::Unchecked(_) => true,
            Self::Problem(_, problem) => {
                matches!(problem, Problem::Skipped(_) | Problem::Unavailable(_))
            }
            // A run that never took place, or that was too noisy to trust, is a failure to measure.
            Self::NotRun(_) | Self::Withheld { .. } => false,
        }
    }
}

impl fmt::Display for UnmeasuredReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotRun(why) | Self::NoSamples(why) | Self::Unchecked(why) => {
                formatter.write_str(why)
            }
            Self::Problem(cell, Problem::Skipped(reason)) => {
                write!(formatter, "{cell}: skipped: {reason}")
            }
            Self::Problem(cell, problem) => write!(formatter, "{cell}: {}", problem.reason()),
            Self::Withheld {
                cell,
                metric,
                ratio,
            } => write!(
                formatter,
                "withheld: {cell} differs from a second run of itself by {} on {metric}; \
                 try a quieter machine",
                change(*ratio)
            ),
        }
    }
}
