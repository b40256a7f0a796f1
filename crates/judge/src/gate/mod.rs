//! The gate: whether a judged result passes, and if not, why. Every headline, format and exit status
//! follows from it.

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod unproven;

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;
use model::cell::CellId;
use model::problem::{Problem, ProblemKind};
use model::quantity::{change, count, some_of};
use model::result::{Bisection, Ending, Record};
use schemars::JsonSchema;
use serde::Serialize;

use super::accepted::excuse;
use super::{Comparison, Judgement, Lack, Verdict};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gate {
    pub outcome: Outcome,
    /// Why it does not pass, worst first.
    #[schemars(with = "Vec<String>")]
    pub reasons: Vec<Reason>,
    #[serde(skip)]
    pub policy: Policy,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pass,
    Incomplete,
    Fail,
}

impl Outcome {
    /// With `--gate`.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Incomplete => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Whether no undecided change passes.
    pub strict: bool,
    /// Whether the generated code alone is in question.
    pub code_only: bool,
    /// Whether the outcome is the exit status.
    pub is_enforced: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Reason {
    pub sentence: String,
    #[serde(skip)]
    pub outcome: Outcome,
    #[serde(skip)]
    pub topic: Topic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    Builds,
    Comparisons,
    Limits,
    Search,
    /// There is nothing to give a verdict on.
    NoEvidence,
    /// The run as a whole.
    Run,
}

impl Gate {
    pub fn of(records: &[Record], judgement: &Judgement, policy: Policy) -> Self {
        let searches = records.iter().flat_map(|record| &record.bisections).collect_vec();
        let mut gate = Self { outcome: Outcome::Pass, reasons: Vec::new(), policy };
        gate.add(Outcome::Incomplete, Topic::Run, judgement.gaps.iter().cloned());
        let lost = judgement.builds.obstacles.iter().filter(|it| it.fails_gate);
        gate.add(Outcome::Fail, Topic::Builds, lost.map(|it| it.sentence()));
        if policy.code_only {
            gate.weigh_limits(records, judgement);
            gate.weigh_code_alone(records, judgement);
        } else if searches.is_empty() {
            gate.weigh_comparisons(records, &judgement.comparisons);
            gate.weigh_bounds(records, judgement);
            gate.weigh_limits(records, judgement);
            gate.weigh_evidence(records, judgement);
            gate.weigh_what_ran(records);
        } else {
            searches.into_iter().for_each(|search| gate.weigh_search(search));
        }
        gate.reasons.sort_by_key(|reason| std::cmp::Reverse(reason.outcome));
        gate
    }

    /// What one comparison makes of the gate.
    pub fn outcome_of(&self, it: &Comparison) -> Outcome {
        match it.verdict() {
            _ if it.is_unproven() => Outcome::Incomplete,
            _ if !it.gated => Outcome::Pass,
            Verdict::Wrong | Verdict::Slower => Outcome::Fail,
            Verdict::Unmeasured => Outcome::Incomplete,
            Verdict::Undecided if self.policy.strict => Outcome::Incomplete,
            Verdict::Undecided | Verdict::Faster | Verdict::Same => Outcome::Pass,
        }
    }

    /// A build that fails the gate need not be told again as a lack of evidence.
    fn has_told(&self, problem: &Problem) -> bool {
        matches!(problem, Problem::Unbuilt { .. }) && self.reasons.iter().any(|it| it.topic == Topic::Builds)
    }

    fn add(&mut self, outcome: Outcome, topic: Topic, sentences: impl IntoIterator<Item = String>) {
        for sentence in sentences.into_iter().unique() {
            self.outcome = self.outcome.max(outcome);
            self.reasons.push(Reason { sentence, outcome, topic });
        }
    }

    fn weigh_comparisons(&mut self, records: &[Record], comparisons: &[Comparison]) {
        let several_gpus = !comparisons.iter().map(|it| &it.gpu).all_equal();
        let on =
            |it: &Comparison| it.gpu.iter().filter(|_| several_gpus).map(|gpu| format!(" on {gpu}")).join("");
        let sized = |it: &&Comparison| {
            let (metric, by) = (it.metric_name(), it.ratio().map(change).unwrap_or_default());
            format!("{} {metric} {by} in {}{}", it.benchmark, it.cell, on(it))
        };
        let loss = |it: &Comparison| it.ratio().map_or(0.0, |ratio| it.loss(ratio));
        let against =
            comparisons.iter().filter(|it| self.outcome_of(it) != Outcome::Pass && !it.is_unproven());
        let mut by_verdict =
            against.sorted_by(|a, b| loss(b).total_cmp(&loss(a))).into_group_map_by(|it| it.verdict());
        let mut take = |verdict| by_verdict.remove(&verdict).unwrap_or_default();
        let reason = |it: &Comparison| it.reason().unwrap_or_default();

        let wrong = take(Verdict::Wrong)
            .into_iter()
            .map(|it| format!("{} is wrong{}: {}", it.benchmark, on(it), reason(it)));
        let slower = take(Verdict::Slower)
            .into_iter()
            .map(|it| format!("{} is slower than in {}", sized(&it), it.baseline));
        self.add(Outcome::Fail, Topic::Comparisons, wrong.chain(slower));

        let undecided = take(Verdict::Undecided);
        let mut lost: IndexMap<String, Vec<&Comparison>> = IndexMap::new();
        // A run that was not held is one reason, and is given with the run.
        let is_unheld =
            records.iter().flat_map(|it| &it.runs).any(|run| matches!(run.ending, Ending::NotMeasured(_)));
        let is_own = |it: &&Comparison| !(is_unheld && matches!(it.lack(), Some(Lack::NotRun(_))));
        take(Verdict::Unmeasured)
            .into_iter()
            .filter(is_own)
            .filter(|it| !matches!(it.lack(), Some(Lack::Problem(_, problem)) if self.has_told(problem)))
            .for_each(|it| lost.entry(reason(it) + &on(it)).or_default().push(it));
        let lost = lost.into_iter().map(|(why, found)| {
            let is_whole =
                |it: &Comparison| !matches!(it.lack(), Some(Lack::NoSamples(_) | Lack::Unchecked(_)));
            let name = |it: &&Comparison| {
                if is_whole(it) {
                    it.benchmark.clone()
                } else {
                    format!("{} {}", it.benchmark, it.metric_name())
                }
            };
            format!("{} could not be compared ({why})", some_of(found.iter().map(name).unique()))
        });
        let undecided = (!undecided.is_empty())
            .then(|| format!("{} undecided, and the gate is strict", count(undecided.len(), "comparison")));
        self.add(Outcome::Incomplete, Topic::Comparisons, lost.chain(undecided));
    }

    /// A cell that has failed is not measured on for its bounds, so they are no further reason.
    fn weigh_bounds(&mut self, records: &[Record], judgement: &Judgement) {
        let comparisons = &judgement.comparisons;
        let failures = comparisons.iter().filter(|comparison| comparison.fails_gate());
        let failed: HashSet<_> = failures.map(|comparison| (&comparison.gpu, &comparison.cell)).collect();
        let runs = records.iter().flat_map(|record| &record.runs).zip(&judgement.gpus).collect_vec();
        let has_several_gpus = !judgement.gpus.iter().all_equal();
        for gpu in judgement.gpus.iter().unique() {
            let is_waited_for = |comparison: &&Comparison| {
                comparison.gpu == *gpu
                    && comparison.is_unproven()
                    && !failed.contains(&(gpu, &comparison.cell))
            };
            let unproven = comparisons.iter().filter(is_waited_for).collect_vec();
            if unproven.is_empty() {
                continue;
            }
            let own_runs = runs.iter().filter(|(_, label)| *label == gpu).map(|(run, _)| *run).collect_vec();
            let place = gpu.iter().filter(|_| has_several_gpus).map(|gpu| format!(" on {gpu}")).join("");
            self.add(
                Outcome::Incomplete,
                Topic::Comparisons,
                [unproven::sentence(&unproven, &own_runs, &place)],
            );
        }
    }

    /// Each GPU needs a gated comparison of its own, so that another's result cannot stand in for it.
    fn weigh_evidence(&mut self, records: &[Record], judgement: &Judgement) {
        let counts = |it: &&Comparison| (it.gated || it.is_accepted()) && it.verdict() != Verdict::Unmeasured;
        let compared = judgement.comparisons.iter().filter(counts).map(|it| &it.gpu).unique().collect_vec();
        let runs = records.iter().flat_map(|record| record.runs.iter().map(move |run| (record, run)));
        let lacking = runs.zip(&judgement.gpus).filter(|(_, gpu)| !compared.contains(gpu)).collect_vec();
        let several_gpus = !judgement.gpus.iter().all_equal();
        for ((record, run), gpu) in lacking.iter().unique_by(|(_, gpu)| gpu) {
            let on = gpu.iter().filter(|_| several_gpus).map(|gpu| format!(" on {gpu}")).join("");
            let wrong = judgement
                .problems
                .iter()
                .filter(|it| it.gpu == **gpu && it.problem.kind() == ProblemKind::Wrong);
            let wrong =
                wrong.map(|it| format!("{} is wrong{on}: {}", some_of(&it.benchmarks), it.problem.reason()));
            let pairs = record.design.pairs();
            self.add(Outcome::Fail, Topic::Run, wrong.filter(|_| !pairs.iter().any(|pair| pair.gated)));
            let why = match &run.ending {
                Ending::NotMeasured(reason) => format!("timing was not measured ({reason})"),
                _ if self.reasons.iter().any(|it| it.topic == Topic::Comparisons) => continue,
                _ if pairs.is_empty() => "there is no second cell to compare".into(),
                _ if !pairs.iter().any(|pair| pair.gated) => {
                    "no comparison is gated; name an axis in `gate`".into()
                }
                _ => "nothing that is gated could be compared".into(),
            };
            self.add(Outcome::Incomplete, Topic::NoEvidence, [why + &on]);
        }
        if records.iter().any(|record| record.runs.is_empty()) {
            self.add(Outcome::Incomplete, Topic::NoEvidence, ["nothing was measured".into()]);
        }
    }

    /// A program that ran only code from elsewhere says nothing about the cells that built it.
    fn weigh_what_ran(&mut self, records: &[Record]) {
        for record in records {
            let pairs = record.design.pairs();
            let is_gated = |cell: &&CellId| pairs.iter().any(|pair| pair.gated && pair.cell == *cell);
            for (name, program) in record.runs.iter().flat_map(|run| &run.benchmarks) {
                let cells = program.ran_only_other_code.iter().filter(is_gated).collect_vec();
                if !cells.is_empty() {
                    let sentence = format!(
                        "{name} ran no kernel that was built in {}; check that `run` starts what the build makes",
                        some_of(cells)
                    );
                    self.add(Outcome::Incomplete, Topic::Run, [sentence]);
                }
            }
        }
    }

    fn weigh_limits(&mut self, records: &[Record], judgement: &Judgement) {
        let breaches = judgement.code.iter().flat_map(|it| &it.breaches).map(|it| it.sentence.clone());
        self.add(Outcome::Fail, Topic::Limits, breaches);
        let is_unread = |it: &Record| it.contents.code.limits.is_set() && it.contents.code.builds.is_empty();
        let unread = records
            .iter()
            .any(is_unread)
            .then(|| "The limits were not checked: no code could be read.".into());
        let unchecked = judgement.code.iter().flat_map(|it| &it.unchecked).cloned();
        self.add(Outcome::Incomplete, Topic::Limits, unchecked.chain(unread));
    }

    fn weigh_code_alone(&mut self, records: &[Record], judgement: &Judgement) {
        let failures = records.iter().flat_map(|record| {
            record.contents.failures().filter(move |(cell, problem)| {
                !(matches!(problem, Problem::Unavailable(_)) && excuse(cell, record).is_some())
            })
        });
        let failures = failures.filter(|(_, problem)| !self.has_told(problem)).collect_vec();
        self.add(
            Outcome::Incomplete,
            Topic::Run,
            failures.iter().map(|(cell, problem)| format!("{cell}: {}", problem.reason())),
        );
        let lack = |record: &Record| match () {
            _ if judgement.code.is_empty() => Some("there is no generated code"),
            _ if !record.design.pairs().iter().any(|pair| pair.gated) => Some("no pair of cells is gated"),
            _ if !record.contents.needs_timing(&record.design) => None,
            _ if !record.contents.code.has_kernels() => Some("no kernel was found in what was built"),
            _ if !record.contents.code.limits.is_set() => Some("no [limits] are set for the code"),
            _ => None,
        };
        self.add(Outcome::Incomplete, Topic::NoEvidence, records.iter().filter_map(lack).map(String::from));
    }

    fn weigh_search(&mut self, search: &Bisection) {
        let what = format!("{} {}", search.subject, search.metric);
        let worse = search.steps.iter().filter(|step| step.worse);
        self.add(
            Outcome::Fail,
            Topic::Search,
            worse.map(|step| format!("{what} gets worse at {} → {}", step.from, step.to)),
        );
        let doubt = match () {
            _ if search.lacks_an_end() => "could not be tested at both ends",
            _ if search.steps.is_empty() && !search.ends_agree => "was not decided",
            _ => return,
        };
        self.add(Outcome::Incomplete, Topic::Search, [format!("{what} {doubt}")]);
    }
}
