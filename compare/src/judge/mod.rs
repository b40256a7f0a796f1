//! From a result to verdicts. Nothing here does I/O.

mod accepted;
mod answers;
mod attribution;
mod comparison;
mod evidence;
pub mod explain;
mod gate;
mod noise;
mod rule;
mod runs;
#[cfg(test)]
pub mod simulation;
pub mod stats;
mod subject;
mod threshold;

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use schemars::JsonSchema;
use serde::Serialize;

use crate::bundle::Contents;
use crate::design::Design;
use crate::problem::Problem;
use crate::quantity::Percent;
use crate::result::{Record, Run};
pub use accepted::AcceptanceState;
pub use answers::{Answer, Reading};
pub use attribution::{Attribution, Entry, Loss, Share, Total};
pub use comparison::{Comparison, OUTPUT};
pub use evidence::levels;
use explain::Findings;
pub use gate::{Gate, Outcome, Policy, Topic};
use rule::Rule;
pub use rule::{LOOKS, Verdict, smallest_change};
use stats::Estimate;
pub use stats::standard_deviation;
use subject::Subject;
pub use subject::WITHHELD;

pub const USUAL_NOISE: Percent = Percent(0.10);

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Judgement {
    pub comparisons: Vec<Comparison>,
    pub timings: Vec<Timing>,
    pub answers: Vec<Answer>,
    pub programs: Vec<Attribution>,
    pub problems: Vec<Trouble>,
    /// One for each result that has generated code.
    pub code: Vec<Findings>,
    /// What is left out, the shards that are missing, and the runs that did not finish. With any, no gate passes.
    pub gaps: Vec<String>,
    /// The label of each run's GPU.
    #[serde(skip)]
    gpus: Vec<Option<String>>,
    /// Doubts about the whole result.
    pub notes: Vec<String>,
}

/// One cell's own figure, with a 95% interval over rounds. Drift is not cancelled in it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Timing {
    pub benchmark: String,
    pub metric: String,
    pub gpu: Option<String>,
    pub cell: String,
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
    estimate: Estimate,
}

/// One problem, and everywhere that it struck.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Trouble {
    pub gpu: Option<String>,
    pub cells: Vec<String>,
    pub benchmarks: Vec<String>,
    #[serde(flatten)]
    pub problem: Problem,
}

/// Each run is judged by itself, so that no other GPU's or shard's result can change its verdicts.
pub fn judge(records: &[Record], noise: Percent) -> Judgement {
    let owners = records.iter().flat_map(|record| record.runs.iter().map(move |_| record)).collect_vec();
    let runs = records.iter().flat_map(|record| &record.runs).collect_vec();
    let labels = runs::gpu_labels(&runs);

    let mut judgement = Judgement::default();
    for (record, run, gpu) in izip!(&owners, &runs, &labels) {
        let subjects = Subject::all(&record.design, run, gpu.clone()).collect_vec();
        let mut comparisons = compare(&record.design, &record.contents, run, &subjects, noise);
        let programs = attribution::attribute(run, &comparisons);
        programs.iter().for_each(|program| accepted::apply_to_totals(program, &mut comparisons));
        judgement.programs.extend(programs);
        judgement.comparisons.extend(comparisons);
        judgement.timings.extend(subjects.iter().flat_map(timings));
        judgement.problems.extend(troubles(&subjects));
    }
    for record in records.iter().filter(|record| !record.contents.code.builds.is_empty()) {
        let own = owners.iter().zip(&labels).filter(|(owner, _)| std::ptr::eq(**owner, record));
        let gpus = own.map(|(_, gpu)| gpu).collect_vec();
        let timed = judgement.comparisons.iter().filter(|it| gpus.contains(&&it.gpu)).cloned().collect_vec();
        judgement.code.push(explain::explain(&record.design, &record.contents.code, &record.runs, &timed));
    }
    judgement
        .problems
        .extend(records.iter().filter(|record| record.runs.is_empty()).flat_map(build_failures));
    judgement.answers = answers::derive(&judgement.timings);
    let notes =
        records.iter().flat_map(|record| record.design.notes.iter().cloned().chain(idle_selectors(record)));
    let notes =
        notes.chain(runs.iter().flat_map(|run| runs::notes(run))).chain(runs::note_on_cards(&runs, &labels));
    let whole = records.iter().filter(|record| record.has_all_shards() && !judgement.timings.is_empty());
    let unneeded = whole.flat_map(|record| accepted::notes(record, &judgement.comparisons)).collect_vec();
    let (excused, left_out): (Vec<_>, Vec<_>) =
        records.iter().flat_map(left_out).unique().partition(|it| it.1);
    judgement.notes = notes.chain(unneeded).chain(excused.into_iter().map(|it| it.0)).unique().collect();
    let gaps = runs.iter().zip(&labels).filter_map(|(run, gpu)| runs::gap(run, gpu.as_deref(), &runs));
    judgement.gaps = left_out.into_iter().map(|it| it.0).chain(gaps).collect();
    judgement.gpus = labels;
    judgement
}

/// The verdicts so far of one run.
pub fn look(design: &Design, contents: &Contents, run: &Run) -> Vec<Comparison> {
    compare(design, contents, run, &Subject::all(design, run, None).collect_vec(), USUAL_NOISE)
}

fn compare(
    design: &Design,
    contents: &Contents,
    run: &Run,
    subjects: &[Subject],
    noise: Percent,
) -> Vec<Comparison> {
    let pairs = design.pairs();
    let own = subjects.iter().map(|subject| subject.tests(&pairs)).sum();
    let tests = runs::tests_of_all_shards(contents, pairs.len(), run, own) * runs::looks(run);
    let (rule, shared) = (Rule::new(tests, noise.0), subject::shared_noise(subjects, &pairs));
    let mut comparisons = subjects.iter().flat_map(|it| it.compare(&pairs, &rule, &shared)).collect_vec();
    comparisons.iter_mut().for_each(|it| accepted::apply(&design.accepted, it));
    comparisons
}

/// A sentence for each, and whether the matrix accepts it.
fn left_out(record: &Record) -> impl Iterator<Item = (String, bool)> {
    record.design.left_out.iter().map(|it| {
        match record.design.accepted.iter().rfind(|entry| entry.excuses(&it.name, record)) {
            Some(entry) => (format!("{it} (accepted as missing: {})", entry.reason), true),
            None => (it.to_string(), false),
        }
    })
}

fn timings(subject: &Subject) -> Vec<Timing> {
    let mut timings = Vec::new();
    let cells =
        subject.design.cells.iter().filter(|cell| !subject.benchmark.problems.contains_key(&cell.name));
    for (metric, cell) in subject.metrics.iter().cartesian_product(cells) {
        let Some(levels) = metric.levels.get(cell.name.as_str()) else { continue };
        let estimate = Estimate::of(levels);
        let interval = (levels.len() > 1).then(|| estimate.interval(0.025));
        let value = estimate.mean.exp();
        let does_the_work = ["device", "round_trip"].contains(&metric.name);
        let rate = |amount: Option<f64>| amount.filter(|_| does_the_work).map(|amount| amount / value * 1e9);
        timings.push(Timing {
            benchmark: subject.name.into(),
            metric: metric.name.into(),
            gpu: subject.gpu.clone(),
            cell: cell.name.clone(),
            unit: metric.series.unit.clone(),
            value,
            low: interval.map(|(low, _)| low.exp()),
            high: interval.map(|(_, high)| high.exp()),
            rounds: levels.len(),
            bytes_per_second: rate(subject.benchmark.bytes),
            items_per_second: rate(subject.benchmark.items),
            round_values: levels.iter().map(|level| level.exp()).collect(),
            estimate,
        });
    }
    timings
}

/// Cells share an entry where the same reason struck the same benchmarks.
fn troubles(subjects: &[Subject]) -> Vec<Trouble> {
    let mut by_cell: IndexMap<(&str, &str), (&Problem, Vec<String>)> = IndexMap::new();
    for subject in subjects {
        for cell in &subject.design.cells {
            if let Some(problem) = subject.benchmark.problems.get(&cell.name) {
                let entry = by_cell.entry((&cell.name, &problem.reason)).or_insert((problem, Vec::new()));
                entry.1.push(subject.name.into());
            }
        }
    }
    let mut troubles: IndexMap<(&str, Vec<String>), Trouble> = IndexMap::new();
    for ((cell, reason), (problem, benchmarks)) in by_cell {
        let (gpu, problem) = (subjects[0].gpu.clone(), problem.clone());
        let new = Trouble { gpu, cells: Vec::new(), benchmarks: benchmarks.clone(), problem };
        troubles.entry((reason, benchmarks)).or_insert(new).cells.push(cell.into());
    }
    troubles.into_values().collect()
}

/// With no run to carry them.
fn build_failures(record: &Record) -> impl Iterator<Item = Trouble> {
    record.contents.failures().unique().map(|(cell, problem)| Trouble {
        gpu: None,
        cells: vec![cell.clone()],
        benchmarks: vec!["the code".into()],
        problem: problem.clone(),
    })
}

/// A misspelt selector would otherwise do nothing, silently.
fn idle_selectors(record: &Record) -> Vec<String> {
    let benchmarks = record.runs.iter().flat_map(|run| &run.benchmarks);
    let measured =
        benchmarks.flat_map(|(name, it)| it.metrics.keys().map(move |metric| (name, metric))).collect_vec();
    let settings = &record.design.thresholds;
    let selectors = settings.relative.iter().map(|it| &it.0).chain(settings.floors.iter().map(|it| &it.0));
    let idle =
        |selector: &&String| !measured.iter().any(|(name, metric)| threshold::covers(selector, name, metric));
    let idle = selectors.filter(idle).filter(|_| !measured.is_empty() && record.has_all_shards());
    idle.map(|selector| format!("the setting for `{selector}` matches no benchmark or metric here")).collect()
}
