//! Derives answers, such as when a graph repays its set-up, from several timings of one cell. Each
//! comes with its uncertainty.

mod questions;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::HashMap;

use fastrand::Rng;
use indexmap::IndexMap;
use model::cell::CellId;
use model::metric::Metric;
use schemars::JsonSchema;
use serde::Serialize;

use crate::stats::t_quantile;
use crate::timing::Timing;
use questions::Question;

/// Each answer is worked out again this many times, with its timings drawn from their
/// distributions.
const DRAWS: usize = 200;
/// The number of draws that a 95% interval leaves out at each end.
const DRAWS_IN_TAIL: usize = DRAWS / 40;

/// The answer to one question about the probes, in one cell on one GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Answer {
    /// A key that stays the same from release to release. The wording of `question` may not.
    pub topic: &'static str,
    pub question: &'static str,
    pub case: String,
    pub gpu: Option<String>,
    pub cell: CellId,
    /// `ns`, `fraction`, `factor` or `count`.
    pub unit: &'static str,
    pub reading: Reading,
    /// The answer, which is null unless the reading is `found`.
    pub value: Option<f64>,
    /// `low` and `high` are the ends of a 95% interval. An end that lies outside the sweep is null.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Where the cases are rival ways to do one job, this is 1 for the fastest.
    pub rank: Option<usize>,
}

/// Whether an answer has a value. One that asks from where in a sweep something holds may not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Found,
    /// No crossing: it holds from the start of the sweep.
    Always,
    /// No crossing: it holds nowhere in the sweep.
    Never,
}

/// The timings of one cell on one GPU.
struct CellTimings<'a> {
    gpu: &'a Option<String>,
    cell: &'a CellId,
    by_benchmark_and_metric: HashMap<(&'a str, &'a Metric), &'a Timing>,
}

/// Turns the timings of the built-in probes into the report's answers to practical questions, such
/// as when a graph repays its set-up. Each GPU and cell answers every question for which `timings`
/// has the probes.
pub(crate) fn derive(timings: &[Timing]) -> Vec<Answer> {
    let mut cells = IndexMap::new();
    for timing in timings {
        let Timing {
            gpu,
            cell,
            benchmark,
            metric,
            ..
        } = timing;
        let of_cell = cells.entry((gpu, cell)).or_insert_with(|| CellTimings {
            gpu,
            cell,
            by_benchmark_and_metric: HashMap::new(),
        });
        of_cell
            .by_benchmark_and_metric
            .insert((benchmark, metric), timing);
    }
    let questions = questions::all();
    let mut answers = Vec::new();
    for cell in cells.values() {
        let mut of_cell = questions
            .iter()
            .filter_map(|question| cell.answer(question))
            .collect();
        rank_rivals(&mut of_cell);
        answers.extend(of_cell);
    }
    answers
}

impl CellTimings<'_> {
    fn get<'k>(&'k self, benchmark: &'k str, metric: &'k Metric) -> Option<&'k Timing> {
        self.by_benchmark_and_metric
            .get(&(benchmark, metric))
            .copied()
    }

    /// The cell's answer to a question such as when a graph repays its set-up, with a 95% interval,
    /// for the report.
    ///
    /// It is `None` if the cell lacks a timing that the question needs.
    fn answer(&self, question: &Question) -> Option<Answer> {
        let measured = |benchmark: &str, metric: Metric| Some(self.get(benchmark, &metric)?.value);
        let value = (question.derive)(&measured)?;
        let draws = self.sorted_draws(question).unwrap_or_default();
        Some(Answer {
            topic: question.topic.key,
            question: question.topic.title,
            case: question.case.clone(),
            gpu: self.gpu.clone(),
            cell: self.cell.clone(),
            unit: question.unit,
            reading: match value {
                f64::NEG_INFINITY => Reading::Always,
                f64::INFINITY => Reading::Never,
                _ => Reading::Found,
            },
            value: if_finite(value),
            low: draws.get(DRAWS_IN_TAIL).copied().and_then(if_finite),
            high: draws
                .get(DRAWS - 1 - DRAWS_IN_TAIL)
                .copied()
                .and_then(if_finite),
            rank: None,
        })
    }

    /// Answers a question [`DRAWS`] times, each with timings drawn at random from what their
    /// intervals allow, and sorts the answers. Their spread is the uncertainty of the real answer.
    ///
    /// It is `None` if a timing that is needed has only one round, and so no interval.
    fn sorted_draws(&self, question: &Question) -> Option<Vec<f64>> {
        // The generator is seeded, since a report is a function of its result alone.
        let rng = RefCell::new(Rng::with_seed(0));
        let mut draws = Vec::new();
        for _ in 0..DRAWS {
            // A question that asks for one timing twice must get the same value both times.
            let drawn = RefCell::new(HashMap::new());
            let drawn_time = |benchmark: &str, metric: Metric| {
                let key = (benchmark.to_owned(), metric.clone());
                if let Some(time) = drawn.borrow().get(&key) {
                    return Some(*time);
                }
                let time = draw(self.get(benchmark, &metric)?, &mut rng.borrow_mut())?;
                drawn.borrow_mut().insert(key, time);
                Some(time)
            };
            draws.push((question.derive)(&drawn_time)?);
        }
        draws.sort_by(f64::total_cmp);
        Some(draws)
    }
}

/// Draws a value that the timing might really have, from the Student's t distribution of its
/// logarithm. It is `None` for a timing of one round, whose distribution is not known. Many such
/// draws give an interval to an answer that is worked out from several timings.
fn draw(timing: &Timing, rng: &mut Rng) -> Option<f64> {
    if timing.rounds <= 1 {
        return None;
    }
    // The probabilities lie on a fixed grid, so that the cache of quantiles can serve them.
    let tail = (rng.usize(..DRAWS) as f64 + 0.5) / DRAWS as f64;
    let estimate = timing.estimate;
    Some((estimate.mean + t_quantile(tail, estimate.freedom) * estimate.error).exp())
}

fn if_finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

/// Ranks one cell's rival ways to run a chain of kernels, and removes a way that has no rival.
///
/// A way ranks behind only those whose whole interval lies below its own, so ways that are too
/// close to tell apart share a rank.
fn rank_rivals(answers: &mut Vec<Answer>) {
    let is_rival = |answer: &Answer| answer.topic == questions::CHAIN.key;
    let upper_ends: Vec<Option<f64>> = answers
        .iter()
        .filter(|answer| is_rival(answer))
        .map(|answer| answer.high.or(answer.value))
        .collect();
    if upper_ends.len() < 2 {
        answers.retain(|answer| !is_rival(answer));
        return;
    }
    for answer in answers.iter_mut().filter(|answer| is_rival(answer)) {
        let lower_end = answer.low.or(answer.value);
        let clearly_faster = upper_ends
            .iter()
            .filter(|upper_end| **upper_end < lower_end)
            .count();
        answer.rank = Some(1 + clearly_faster);
    }
}
