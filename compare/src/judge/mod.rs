//! From a result to verdicts. Nothing here does I/O.

mod answers;
mod attribution;
mod comparison;
mod evidence;
mod rule;
#[cfg(test)]
pub mod simulation;
pub mod stats;
mod threshold;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use crate::code::{self, Findings};
use crate::design::Design;
use crate::quantity::{Percent, count};
use crate::result::{Ending, Problem, ProblemKind, Record, Run};
pub use answers::{Answer, Reading};
pub use attribution::{Attribution, Share};
pub use comparison::Comparison;
use comparison::Subject;
pub use evidence::levels;
use rule::Rule;
pub use rule::{LOOKS, Verdict};
use stats::Estimate;

pub const USUAL_NOISE: Percent = Percent(0.10);

#[derive(Debug, Default, Serialize)]
pub struct Judgement {
    pub comparisons: Vec<Comparison>,
    pub timings: Vec<Timing>,
    pub answers: Vec<Answer>,
    pub programs: Vec<Attribution>,
    pub problems: Vec<Trouble>,
    /// One for each result that has generated code.
    pub code: Vec<Findings>,
    /// Doubts about the whole result.
    pub notes: Vec<String>,
}

/// One cell's own figure, with a 95% interval over rounds. Drift is not cancelled in it.
#[derive(Clone, Debug, Serialize)]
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
#[derive(Clone, Debug, Serialize)]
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
    let runs =
        records.iter().flat_map(|record| record.runs.iter().map(|run| (&record.design, run))).collect_vec();
    let labels = gpu_labels(&runs.iter().map(|(_, run)| *run).collect_vec());
    let subjects = (runs.iter().zip(&labels))
        .map(|((design, run), gpu)| (design.pairs(), Subject::all(design, run, gpu.clone()).collect_vec()))
        .collect_vec();
    let tests =
        subjects.iter().flat_map(|(pairs, all)| all.iter().map(|it| it.tests(pairs) * looks(it.run))).sum();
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
        let own = runs.iter().zip(&labels).filter(|((design, _), _)| std::ptr::eq(*design, &record.design));
        let gpus = own.map(|(_, gpu)| gpu).collect_vec();
        let timed = judgement.comparisons.iter().filter(|it| gpus.contains(&&it.gpu)).cloned().collect_vec();
        judgement.code.push(code::explain(&record.design, &record.contents.code, &record.runs, &timed));
    }
    judgement
        .problems
        .extend(records.iter().filter(|record| record.runs.is_empty()).flat_map(build_failures));
    judgement.answers = answers::derive(&judgement.timings);
    let notes =
        records.iter().flat_map(|record| record.design.notes.iter().cloned().chain(idle_selectors(record)));
    judgement.notes = notes.chain(runs.iter().flat_map(|(_, run)| run_notes(run))).unique().collect();
    judgement
}

/// The verdicts so far of a run that shares the error rate with `runs - 1` others like it.
pub fn look(design: &Design, run: &Run, runs: usize) -> Vec<Comparison> {
    let (pairs, subjects) = (design.pairs(), Subject::all(design, run, None).collect_vec());
    let tests: usize = subjects.iter().map(|subject| subject.tests(&pairs)).sum();
    let rule = Rule::new(tests * looks(run) * runs, USUAL_NOISE.0);
    subjects.iter().flat_map(|subject| subject.compare(&pairs, &rule)).collect()
}

/// A look that the budget or Ctrl-C forces takes the place of a planned one.
fn looks(run: &Run) -> usize {
    if run.ending == Ending::Imported { 1 } else { LOOKS.len() }
}

/// A GPU goes by its model, and by a number too where there are several of one.
fn gpu_labels(runs: &[&Run]) -> Vec<Option<String>> {
    let names = runs.iter().map(|run| run.gpu.as_ref().map(|gpu| gpu.name.as_str())).collect_vec();
    let label = |(index, name): (usize, &Option<&str>)| {
        let alike = |names: &[Option<&str>]| names.iter().filter(|other| *other == name).count();
        match alike(&names) {
            1 => name.map(String::from),
            _ => Some(format!("{} #{}", name.unwrap_or("input"), alike(&names[..index]))),
        }
    };
    names.iter().enumerate().map(label).collect()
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

fn run_notes(run: &Run) -> Vec<String> {
    let rounds = count(run.rounds as usize, "round");
    let mut notes = Vec::from_iter(match run.ending {
        Ending::Unfinished => Some(format!("the run had not finished; it was saved after {rounds}")),
        Ending::Interrupted => Some(format!("the run was interrupted after {rounds}")),
        Ending::OutOfBudget => {
            Some(format!("the time budget ended the run after {rounds}; --budget allows more"))
        }
        Ending::Complete | Ending::NotMeasured(_) | Ending::Imported => None,
    });
    let shared = run.conditions.iter().filter(|seen| seen.other_processes > Some(0)).count();
    if shared > 0 {
        notes.push(format!("another process was using the GPU in {shared} of {rounds}"));
    }
    let throttles = run.conditions.iter().flat_map(|seen| &seen.throttled).counts().into_iter().sorted();
    notes.extend(
        throttles.map(|(cause, held)| format!("the GPU was slowed by {cause} in {held} of {rounds}")),
    );
    notes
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
    let idle = selectors.filter(idle).filter(|_| !measured.is_empty());
    idle.map(|selector| format!("the setting for `{selector}` matches no benchmark or metric here")).collect()
}

impl Judgement {
    pub fn outcome(&self) -> Outcome {
        self.outcome_of_timings().max(self.outcome_of_limits())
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
