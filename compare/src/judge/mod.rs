//! From a result to verdicts. Nothing here does I/O.

mod accepted;
mod answers;
mod attribution;
mod comparison;
mod evidence;
pub mod explain;
mod rule;
mod runs;
#[cfg(test)]
pub mod simulation;
pub mod stats;
mod threshold;

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use schemars::JsonSchema;
use serde::Serialize;

use crate::problem::{Problem, ProblemKind};
use crate::quantity::Percent;
use crate::result::{Record, Run};
pub use accepted::AcceptanceState;
pub use answers::{Answer, Reading};
pub use attribution::{Attribution, Share};
use comparison::Subject;
pub use comparison::{Comparison, WITHHELD};
pub use evidence::levels;
use explain::Findings;
use rule::Rule;
pub use rule::{LOOKS, Verdict, smallest_change};
use stats::Estimate;
pub use stats::standard_deviation;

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
    /// The shards that are missing, and the runs that did not finish. With any, no gate passes.
    pub gaps: Vec<String>,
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

/// What `--gate` makes of a judgement, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Passed,
    Undecided,
    Unmeasured,
    Regressed,
}

/// The error rate holds for all the records together.
pub fn judge(records: &[Record], noise: Percent) -> Judgement {
    let owners = records.iter().flat_map(|record| record.runs.iter().map(move |_| record)).collect_vec();
    let runs = records.iter().flat_map(|record| &record.runs).collect_vec();
    let labels = runs::gpu_labels(&runs);
    let (mut subjects, mut tests) = (Vec::new(), 0);
    for (record, run, gpu) in izip!(&owners, &runs, &labels) {
        let (pairs, all) =
            (record.design.pairs(), Subject::all(&record.design, run, gpu.clone()).collect_vec());
        let own = all.iter().map(|subject| subject.tests(&pairs)).sum();
        let is_alone = labels.iter().filter(|label| *label == gpu).count() == 1;
        tests += runs::looks(run) * if is_alone { runs::tests_of_all_shards(record, run, own) } else { own };
        subjects.push((pairs, all));
    }
    let rule = Rule::new(tests, noise.0);

    let mut judgement = Judgement::default();
    for (pairs, subjects) in &subjects {
        let comparisons = subjects.iter().flat_map(|subject| subject.compare(pairs, &rule)).collect_vec();
        judgement.programs.extend(attribution::attribute(subjects, &comparisons));
        judgement.comparisons.extend(comparisons);
        judgement.timings.extend(subjects.iter().flat_map(timings));
        judgement.problems.extend(troubles(subjects));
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
    let entries = whole.flat_map(|record| &record.design.accepted);
    judgement.notes = notes.chain(accepted::notes(entries, &judgement.comparisons)).unique().collect();
    judgement.gaps =
        runs.iter().zip(&labels).filter_map(|(run, gpu)| runs::gap(run, gpu.as_deref())).collect();
    judgement
}

/// The verdicts so far of one run, which shares the error rate with the record's other GPUs and shards.
pub fn look(record: &Record, run: &Run) -> Vec<Comparison> {
    let (pairs, subjects) = (record.design.pairs(), Subject::all(&record.design, run, None).collect_vec());
    let tests = runs::tests_of_all_shards(record, run, subjects.iter().map(|it| it.tests(&pairs)).sum());
    let rule = Rule::new(tests * runs::looks(run) * record.runs.len(), USUAL_NOISE.0);
    subjects.iter().flat_map(|subject| subject.compare(&pairs, &rule)).collect()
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

impl Judgement {
    pub fn outcome(&self) -> Outcome {
        let wholeness = if self.gaps.is_empty() { Outcome::Passed } else { Outcome::Unmeasured };
        self.outcome_of_timings().max(self.outcome_of_limits()).max(wholeness)
    }

    /// For where only the code is in question.
    pub fn outcome_of_code(&self) -> Outcome {
        let failed =
            self.code.is_empty() || self.problems.iter().any(|it| it.problem.kind == ProblemKind::Failed);
        self.outcome_of_limits().max(if failed { Outcome::Unmeasured } else { Outcome::Passed })
    }

    fn outcome_of_limits(&self) -> Outcome {
        let outcome =
            |findings: &Findings| match (findings.breaches.is_empty(), findings.unchecked.is_empty()) {
                (false, _) => Outcome::Regressed,
                (_, false) => Outcome::Unmeasured,
                _ => Outcome::Passed,
            };
        self.code.iter().map(outcome).max().unwrap_or(Outcome::Passed)
    }

    fn outcome_of_timings(&self) -> Outcome {
        let gated =
            self.comparisons.iter().filter(|comparison| comparison.gated).map(|it| match it.verdict {
                Verdict::Wrong | Verdict::Slower => Outcome::Regressed,
                Verdict::Unmeasured => Outcome::Unmeasured,
                Verdict::Undecided => Outcome::Undecided,
                Verdict::Faster | Verdict::Same => Outcome::Passed,
            });
        // With nothing gated, a gate still must not pass on a run that broke or timed nothing.
        gated.max().unwrap_or_else(|| {
            let problems = self.problems.iter().map(|trouble| match trouble.problem.kind {
                ProblemKind::Wrong => Outcome::Regressed,
                ProblemKind::Failed => Outcome::Unmeasured,
                ProblemKind::Skipped => Outcome::Passed,
            });
            problems
                .chain(self.timings.is_empty().then_some(Outcome::Unmeasured))
                .max()
                .unwrap_or(Outcome::Passed)
        })
    }
}
