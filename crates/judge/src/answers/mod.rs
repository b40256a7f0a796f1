//! Answers that are derived from several timings of one cell, each with its uncertainty.

mod questions;

use std::cell::RefCell;
use std::collections::HashMap;

use indexmap::IndexMap;
use model::cell::CellId;
use model::metric::Metric;
use schemars::JsonSchema;
use serde::Serialize;

use super::Timing;
use super::stats::t_quantile;
use questions::Question;

/// Each answer is worked out again this many times, with its timings drawn from their distributions.
const DRAWS: usize = 200;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Answer {
    /// Stays the same from release to release; the wording of `question` may not.
    pub topic: &'static str,
    pub question: &'static str,
    pub case: String,
    pub gpu: Option<String>,
    pub cell: CellId,
    /// `ns`, `fraction`, `factor` or `count`.
    pub unit: &'static str,
    pub reading: Reading,
    /// Null unless the reading is `found`.
    pub value: Option<f64>,
    /// A 95% interval. An end that lies outside the sweep is null.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Where the cases are rival ways to do one job: 1 for the fastest.
    pub rank: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Found,
    /// No crossing: it holds from the start of the sweep.
    Always,
    /// No crossing: it holds nowhere in the sweep.
    Never,
}

pub fn derive(timings: &[Timing]) -> Vec<Answer> {
    let mut cells: IndexMap<_, HashMap<(&str, &Metric), &Timing>> = IndexMap::new();
    for timing in timings {
        cells
            .entry((&timing.gpu, &timing.cell))
            .or_default()
            .insert((&timing.benchmark, &timing.metric), timing);
    }
    let questions = questions::all();
    let mut answers = Vec::new();
    for ((gpu, cell), timings) in &cells {
        let answered = |question| answer(question, timings, gpu, cell);
        let mut own: Vec<Answer> = questions.iter().filter_map(answered).collect();
        rank(&mut own);
        answers.append(&mut own);
    }
    answers
}

fn answer(
    question: &Question,
    timings: &HashMap<(&str, &Metric), &Timing>,
    gpu: &Option<String>,
    cell: &CellId,
) -> Option<Answer> {
    let value = (question.derive)(&|benchmark, metric| Some(timings.get(&(benchmark, &metric))?.value))?;

    // Seeded, since a report is a function of its result alone.
    let rng = RefCell::new(fastrand::Rng::with_seed(0));
    let draw = |_| {
        let drawn = RefCell::new(HashMap::new());
        (question.derive)(&|benchmark, metric| {
            let (key, timing) =
                timings.get_key_value(&(benchmark, &metric)).filter(|(_, it)| it.rounds > 1)?;
            let fresh = || (rng.borrow_mut().usize(..DRAWS) as f64 + 0.5) / DRAWS as f64;
            let tail = *drawn.borrow_mut().entry((key.0.to_owned(), key.1.clone())).or_insert_with(fresh);
            let estimate = timing.estimate;
            Some((estimate.mean + t_quantile(tail, estimate.freedom) * estimate.error).exp())
        })
    };
    let mut draws: Vec<f64> = (0..DRAWS).map(draw).collect::<Option<_>>().unwrap_or_default();
    draws.sort_by(f64::total_cmp);

    let finite = |value: &f64| value.is_finite();
    Some(Answer {
        topic: question.topic.key,
        question: question.topic.title,
        case: question.case.clone(),
        gpu: gpu.clone(),
        cell: cell.clone(),
        unit: question.unit,
        reading: match value {
            f64::NEG_INFINITY => Reading::Always,
            f64::INFINITY => Reading::Never,
            _ => Reading::Found,
        },
        value: Some(value).filter(finite),
        low: draws.get(DRAWS / 40).copied().filter(finite),
        high: draws.get(DRAWS - 1 - DRAWS / 40).copied().filter(finite),
        rank: None,
    })
}

/// A way ranks behind those that are clearly faster, so ways too close to tell share a rank.
fn rank(answers: &mut Vec<Answer>) {
    let is_rival = |answer: &Answer| answer.topic == questions::CHAIN.key;
    let rivals: Vec<Option<f64>> =
        answers.iter().filter(|it| is_rival(it)).map(|it| it.high.or(it.value)).collect();
    if rivals.len() < 2 {
        answers.retain(|answer| !is_rival(answer));
    }
    for answer in answers.iter_mut().filter(|it| is_rival(it)) {
        answer.rank = Some(1 + rivals.iter().filter(|high| **high < answer.low.or(answer.value)).count());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Estimate;

    fn answers(times: impl IntoIterator<Item = (String, &'static str, f64)>) -> Vec<Answer> {
        let timing = |(benchmark, metric, value): (String, &str, f64)| Timing {
            benchmark,
            metric: metric.into(),
            gpu: None,
            cell: "12.4".into(),
            unit: "ns".into(),
            value,
            low: None,
            high: None,
            rounds: 6,
            bytes_per_second: None,
            items_per_second: None,
            round_values: Vec::new(),
            estimate: Estimate { mean: value.ln(), error: 0.01, freedom: 5.0 },
        };
        derive(&times.into_iter().map(timing).collect::<Vec<_>>())
    }

    fn find<'a>(answers: &'a [Answer], topic: &str, case: &str) -> &'a Answer {
        answers.iter().find(|answer| answer.topic == topic && answer.case == case).unwrap()
    }

    fn assert_near(answer: &Answer, expected: f64) {
        assert!((answer.value.unwrap() / expected - 1.0).abs() < 0.02, "{answer:?}");
        assert!(answer.low < answer.value && answer.value < answer.high, "{answer:?}");
    }

    fn graph(replay: f64) -> Vec<Answer> {
        let stages = [("capture", 80.0), ("instantiate", 120.0), ("first-launch", 500.0), ("stream", 400.0)];
        let stages = stages.into_iter().chain([("replay", replay)]);
        answers(stages.map(|(stage, time)| (format!("graph/{stage}/kernels=100"), "round_trip", time)))
    }

    #[test]
    fn a_graph_repays_its_set_up_only_if_replay_is_cheaper() {
        // 700 for the first run and 100 for the second equal two runs of 400.
        assert_near(find(&graph(100.0), "graph_repaid", "100 kernels"), 2.0);
        assert_near(find(&graph(100.0), "graph_saving", "100 kernels"), 0.75);
        assert_eq!(find(&graph(450.0), "graph_repaid", "100 kernels").reading, Reading::Never);
    }

    #[test]
    fn ways_too_close_to_tell_share_a_rank() {
        let ranks =
            |answers: &[Answer]| ["stream", "graph"].map(|way| find(answers, "chain", way).rank.unwrap());
        assert_eq!(ranks(&graph(100.0)), [2, 1]);
        assert_eq!(ranks(&graph(399.0)), [1, 1]);
    }

    fn sweep(probe: &str, metric: &'static str, time: fn(f64) -> f64) -> Vec<(String, &'static str, f64)> {
        let names = model::probes::all().find(|it| it.name == probe).unwrap().benchmarks();
        let point = |name: &str| name.rsplit('=').next().unwrap().parse().unwrap();
        names.into_iter().map(|name| (name.clone(), metric, time(point(&name)))).collect()
    }

    #[test]
    fn crossings_are_found_between_points_or_said_to_be_absent() {
        let found = answers(
            [
                sweep("work/length", "round_trip", |us| 1000.0 * us + 8000.0),
                sweep("work/parallel/gpu", "round_trip", |_| 12_000.0),
                sweep("work/parallel/cpu", "round_trip", |items| 400.0 * items),
                sweep("work/serial/gpu", "round_trip", |steps| 10_000.0 + 7.0 * steps),
                sweep("work/serial/cpu", "round_trip", |steps| 3.0 * steps),
                sweep("grid/split", "device", |blocks| 1e6 / blocks.min(128.0)),
            ]
            .concat(),
        );
        assert_near(find(&found, "launch_share", "waited for"), 72_000.0);
        assert_near(find(&found, "gpu_overtakes", "parallel items"), 30.0);
        assert_eq!(find(&found, "gpu_overtakes", "serial steps").reading, Reading::Never);
        assert!((find(&found, "blocks_to_fill", "blocks").value.unwrap() - 128.0 / 1.1).abs() < 1.0);
    }
}
