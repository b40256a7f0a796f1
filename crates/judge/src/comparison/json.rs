//! The flat form that a comparison has in the JSON report.

use model::axis::Axis;
use model::cell::CellId;
use model::metric::Metric;
use model::result::PartKind;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::{Acceptance, Comparison};
use crate::rule::Verdict;

/// The verdict on one metric of one benchmark, in one cell against its baseline. Times are in ns,
/// and ratios are cell ÷ baseline.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Comparison")]
pub(super) struct ComparisonJson<'a> {
    benchmark: &'a str,
    /// The metric that is compared, which is unknown for a benchmark that never ran.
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
    /// Why the verdict is `wrong`, `unmeasured` or `undecided`.
    reason: Option<String>,
    /// What the `[[accept]]` entry that covers the comparison makes of it, if there is one.
    accepted: &'a Option<Acceptance>,
    axis: &'a Axis,
    /// Whether the verdict is `unmeasured` only because a feature is missing.
    skipped: bool,
    /// The kind of part that the benchmark is, if it lies inside a program.
    part: Option<PartKind>,
    rounds_needed: Option<usize>,
    /// Doubts that hold whatever the verdict.
    notes: &'a [String],
    /// The ratio in each round; empty where the cells were not paired.
    round_ratios: &'a [f64],
}

impl Serialize for Comparison {
    /// Writes the comparison with the flat keys of the JSON report, which other programs rely on.
    /// Many of them, such as `verdict` and `bound`, are worked out here and are not fields.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = ComparisonJson {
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
        json.serialize(serializer)
    }
}
