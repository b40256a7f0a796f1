//! The verdict on one metric of one benchmark, in one cell against another.

use std::fmt;

use model::cell::{Axis, CellId};
use model::metric::Metric;
use model::problem::Problem;
use model::quantity::{change, count};
use model::result::PartKind;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::bound::{Bound, large_loss};
use super::rule::{Doubt, Verdict};

#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(with = "Flat")]
pub struct Comparison {
    pub benchmark: String,
    /// Unknown for a benchmark that never ran.
    pub metric: Option<Metric>,
    pub gpu: Option<String>,
    pub cell: CellId,
    pub baseline: CellId,
    pub axis: Axis,
    /// What it is, if it lies inside a program.
    pub part: Option<PartKind>,
    pub gated: bool,
    /// Whether it is a kernel with next to none of its program's time, or a total beyond the part that is measured.
    pub minor: bool,
    pub values: Values,
    /// Where both cells have samples, whatever came of them.
    pub change: Option<Change>,
    pub conclusion: Conclusion,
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
}

/// Ratios are cell ÷ baseline.
#[derive(Clone, Debug, Default)]
pub struct Change {
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
    pub threshold: f64,
    pub rounds: usize,
    /// Empty where the cells were not paired.
    pub round_ratios: Vec<f64>,
    pub bound: Option<Bound>,
}

#[derive(Clone, Debug, Default)]
pub enum Conclusion {
    Wrong {
        culprit: CellId,
        how: Wrongness,
    },
    Slower,
    Faster,
    Unmeasured(Lack),
    Undecided {
        doubt: Doubt,
        /// The rounds in all that would show a change, were it a standard error larger than it seems.
        rounds_to_show_change: Option<usize>,
    },
    #[default]
    Same,
}

#[derive(Clone, Debug)]
pub enum Wrongness {
    /// The benchmark's own check failed.
    OwnCheck(String),
    Differs(String),
}

/// Why there is no verdict.
#[derive(Clone, Debug)]
pub enum Lack {
    /// The run was not held, or a cell has no samples.
    NotRun(String),
    NoSamples(String),
    /// The outputs could not be set side by side.
    Unchecked(String),
    Problem(CellId, Problem),
    /// The control moved by this ratio on this metric.
    Withheld(CellId, Metric, f64),
}

/// What an `[[accept]]` entry makes of a comparison that it covers.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Acceptance {
    pub reason: String,
    /// As a fraction: 0.1 allows 10% slower. Null for what is accepted as missing.
    pub ceiling: Option<f64>,
    pub state: AcceptanceState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AcceptanceState {
    Within,
    Exceeded,
    /// The comparison is `same` or `faster`.
    Unneeded,
}

/// Times are in ns, and ratios are cell ÷ baseline.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Comparison")]
struct Flat<'a> {
    benchmark: &'a str,
    /// Unknown for a benchmark that never ran.
    metric: &'a Option<Metric>,
    gpu: &'a Option<String>,
    cell: &'a CellId,
    baseline: &'a CellId,
    unit: &'a str,
    baseline_value: Option<f64>,
    cell_value: Option<f64>,
    ratio: Option<f64>,
    low: Option<f64>,
    high: Option<f64>,
    threshold: Option<f64>,
    /// The largest slowdown that is not ruled out, as a fraction: 0.05 is 5% slower.
    bound: Option<f64>,
    /// The gate passes only if `bound` is below this. Null where the gate does not ask.
    bound_limit: Option<f64>,
    rounds: usize,
    verdict: Verdict,
    gated: bool,
    /// Why it is `wrong`, `unmeasured` or `undecided`.
    reason: Option<String>,
    /// Set where an `[[accept]]` entry covers it.
    accepted: &'a Option<Acceptance>,
    axis: &'a Axis,
    /// Whether it is `unmeasured` only because a feature is missing.
    skipped: bool,
    /// What it is, if it lies inside a program.
    part: Option<PartKind>,
    rounds_needed: Option<usize>,
    /// Doubts that hold whatever the verdict.
    notes: &'a [String],
    /// The ratio in each round; empty where the cells were not paired.
    round_ratios: &'a [f64],
}

impl Serialize for Comparison {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let flat = Flat {
            benchmark: &self.benchmark,
            metric: &self.metric,
            gpu: &self.gpu,
            cell: &self.cell,
            baseline: &self.baseline,
            unit: &self.values.unit,
            baseline_value: self.values.baseline,
            cell_value: self.values.cell,
            ratio: self.ratio(),
            low: self.low(),
            high: self.high(),
            threshold: self.threshold(),
            bound: self.worst_loss(),
            bound_limit: self.loss_to_rule_out(),
            rounds: self.rounds(),
            verdict: self.verdict(),
            gated: self.gated,
            reason: self.reason(),
            accepted: &self.accepted,
            axis: &self.axis,
            skipped: self.is_skipped(),
            part: self.part,
            rounds_needed: self.rounds_needed(),
            notes: &self.notes,
            round_ratios: self.round_ratios(),
        };
        flat.serialize(serializer)
    }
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

    pub fn reason(&self) -> Option<String> {
        Some(match &self.conclusion {
            Conclusion::Wrong { how: Wrongness::OwnCheck(how), .. } => how.clone(),
            Conclusion::Wrong { culprit, how: Wrongness::Differs(how) } => format!("in {culprit}, {how}"),
            Conclusion::Unmeasured(lack) => lack.to_string(),
            Conclusion::Undecided { doubt, .. } => match *doubt {
                Doubt::Rounds(needed) => format!("about {} would decide it", count(needed, "round")),
                Doubt::AtThreshold => "too near the threshold, or too noisy, for more rounds to help".into(),
                Doubt::Stalls(worse) => {
                    format!(
                        "typical turns agree, but rare stalls move the mean by {}",
                        change(1.0 + self.loss(worse))
                    )
                }
            },
            Conclusion::Slower | Conclusion::Faster | Conclusion::Same => return None,
        })
    }

    /// The cell whose output is wrong.
    pub fn culprit(&self) -> Option<&CellId> {
        if let Conclusion::Wrong { culprit, .. } = &self.conclusion { Some(culprit) } else { None }
    }

    pub fn lack(&self) -> Option<&Lack> {
        if let Conclusion::Unmeasured(lack) = &self.conclusion { Some(lack) } else { None }
    }

    pub fn metric_name(&self) -> &str {
        self.metric.as_ref().map_or("", Metric::name)
    }

    pub fn ratio(&self) -> Option<f64> {
        self.trusted().map(|it| it.ratio)
    }

    pub fn low(&self) -> Option<f64> {
        self.trusted().map(|it| it.low)
    }

    pub fn high(&self) -> Option<f64> {
        self.trusted().map(|it| it.high)
    }

    fn trusted(&self) -> Option<&Change> {
        self.change.as_ref().filter(|_| self.lack().is_none())
    }

    pub fn threshold(&self) -> Option<f64> {
        self.change.as_ref().map(|it| it.threshold)
    }

    pub fn rounds(&self) -> usize {
        self.change.as_ref().map_or(0, |it| it.rounds)
    }

    pub fn round_ratios(&self) -> &[f64] {
        self.change.as_ref().map_or(&[], |it| &it.round_ratios)
    }

    pub fn rounds_needed(&self) -> Option<usize> {
        if let Conclusion::Undecided { doubt: Doubt::Rounds(needed), .. } = self.conclusion {
            Some(needed)
        } else {
            None
        }
    }

    /// How much worse a ratio of this metric is, as a fraction. Negative for a gain.
    pub fn loss(&self, ratio: f64) -> f64 {
        (if self.values.higher_is_better { ratio.recip() } else { ratio }) - 1.0
    }

    /// Whether it is undecided, and its estimate is a large loss.
    pub fn looks_much_worse(&self) -> bool {
        let is_large = |change: &Change| self.loss(change.ratio) >= large_loss(change.threshold);
        self.verdict() == Verdict::Undecided && self.change.as_ref().is_some_and(is_large)
    }

    /// The largest loss that its rounds have not ruled out, as a fraction.
    pub fn worst_loss(&self) -> Option<f64> {
        Some(self.trusted()?.bound?.loss())
    }

    /// The loss that the gate needs to see ruled out, if it asks. An accepted regression must not hide another.
    pub fn loss_to_rule_out(&self) -> Option<f64> {
        let large = large_loss(self.trusted()?.threshold);
        match &self.accepted {
            _ if self.gated => Some(large),
            Some(Acceptance { ceiling: Some(ceiling), .. }) => Some((1.0 + ceiling) * (1.0 + large) - 1.0),
            _ => None,
        }
    }

    pub fn fails_gate(&self) -> bool {
        self.gated && matches!(self.verdict(), Verdict::Wrong | Verdict::Slower)
    }

    /// Whether the gate waits for it: it has neither failed, nor ruled out a large loss.
    pub fn is_unproven(&self) -> bool {
        let bound_and_limit = self.worst_loss().zip(self.loss_to_rule_out());
        !self.fails_gate()
            && self.culprit().is_none()
            && bound_and_limit.is_some_and(|(bound, limit)| bound >= limit)
    }

    /// The rounds in all after which it would have ruled out a large loss, or would have been found slower.
    pub fn rounds_to_settle(&self) -> Option<usize> {
        let change = self.trusted()?;
        let to_rule_out = change.bound?.rounds_to_rule_out(self.loss_to_rule_out()?);
        let looks_slower = self.gated && self.loss(change.ratio) >= change.threshold;
        to_rule_out.into_iter().chain(self.rounds_needed().filter(|_| looks_slower)).min()
    }

    /// Whether it is `unmeasured` only because a feature is missing.
    pub fn is_skipped(&self) -> bool {
        matches!(self.lack(), Some(Lack::Problem(_, Problem::Skipped(_))))
    }

    pub fn is_accepted(&self) -> bool {
        self.accepted.as_ref().is_some_and(|it| it.state == AcceptanceState::Within)
    }

    /// Whether its metric is one of a whole program's.
    pub fn is_total(&self) -> bool {
        self.part.is_none()
            && self.metric.as_ref().is_some_and(|metric| metric.is_traced() || *metric == Metric::Wall)
    }

    /// Whether it is a part of a program that is shown with the program, and is not worth another run of it.
    pub fn is_aside(&self) -> bool {
        self.minor || matches!(self.part, Some(PartKind::Copy | PartKind::Call | PartKind::Replay))
    }
}

impl Lack {
    /// Whether something is not there, as against having failed.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::NoSamples(_) | Self::Unchecked(_) => true,
            Self::Problem(_, problem) => matches!(problem, Problem::Skipped(_) | Problem::Unavailable(_)),
            Self::NotRun(_) | Self::Withheld(..) => false,
        }
    }
}

impl fmt::Display for Lack {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotRun(why) | Self::NoSamples(why) | Self::Unchecked(why) => formatter.write_str(why),
            Self::Problem(cell, Problem::Skipped(reason)) => write!(formatter, "{cell}: skipped: {reason}"),
            Self::Problem(cell, problem) => write!(formatter, "{cell}: {}", problem.reason()),
            Self::Withheld(cell, metric, ratio) => write!(
                formatter,
                "withheld: {cell} differs from a second run of itself by {} on {metric}; try a quieter machine",
                change(*ratio)
            ),
        }
    }
}
