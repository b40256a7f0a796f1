//! Each cell's own figures.

use crate::observed::Observed;
use crate::stats::Estimate;
use itertools::Itertools;
use model::cell::CellId;
use model::metric::Metric;
use schemars::JsonSchema;
use serde::Serialize;

/// One cell's own figure, with a 95% interval over rounds. Drift is not cancelled in it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Timing {
    pub benchmark: String,
    pub metric: Metric,
    pub gpu: Option<String>,
    pub cell: CellId,
    pub unit: String,
    pub value: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub rounds: usize,
    pub bytes_per_second: Option<f64>,
    pub items_per_second: Option<f64>,
    #[serde(skip)]
    pub round_values: Vec<f64>,
    /// Of the logarithm.
    #[serde(skip)]
    pub(crate) estimate: Estimate,
}

pub fn timings(observed: &Observed) -> Vec<Timing> {
    let mut timings = Vec::new();
    let cells =
        observed.design.cells.iter().filter(|cell| !observed.benchmark.problems.contains_key(&cell.id));
    for (metric, cell) in observed.metrics.iter().cartesian_product(cells) {
        let Some(levels) = metric.levels.get(&cell.id.itself()) else { continue };
        let estimate = Estimate::of(levels);
        let interval = (levels.len() > 1).then(|| estimate.interval(0.025));
        let value = estimate.mean.exp();
        let does_the_work = matches!(metric.name, Metric::Device | Metric::RoundTrip);
        let rate = |amount: Option<f64>| amount.filter(|_| does_the_work).map(|amount| amount / value * 1e9);
        timings.push(Timing {
            benchmark: observed.name.into(),
            metric: metric.name.clone(),
            gpu: observed.gpu.clone(),
            cell: cell.id.clone(),
            unit: metric.series.unit.clone(),
            value,
            low: interval.map(|(low, _)| low.exp()),
            high: interval.map(|(_, high)| high.exp()),
            rounds: levels.len(),
            bytes_per_second: rate(observed.benchmark.bytes),
            items_per_second: rate(observed.benchmark.items),
            round_values: levels.iter().map(|level| level.exp()).collect(),
            estimate,
        });
    }
    timings
}
