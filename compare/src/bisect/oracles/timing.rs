//! Tells candidates apart on a GPU: by a time, or by what they compute.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use launch_probe::driver::Gpu;

use super::{Answers, Oracle, Subject, members, seen_by_state};
use crate::bisect::inquiry::{Finding, Pair, Purpose, Seen, Shift};
use crate::bisect::journal::{Interrupted, Journal};
use crate::bisect::workshop::{Lineup, Workshop};
use crate::bundle::Manifest;
use crate::error::{bad_input, suggest};
use crate::interrupt;
use crate::judge::{self, Comparison, LOOKS, OUTPUT, USUAL_NOISE, Verdict};
use crate::matrix::{reaches, selects};
use crate::measure;
use crate::problem::ProblemKind;
use crate::quantity::Span;
use crate::result::{Agreement, Benchmark, Ending, OutputCheck, Record, Run};

/// What a sitting may take for each benchmark after its first look, unless `--budget` says.
const SITTING: Duration = Duration::from_secs(15);
const SURVEY: Duration = Duration::from_secs(30);
/// The second shows whether an output differs from itself.
const OUTPUT_ROUNDS: u32 = 2;

pub struct Timing<'a> {
    pub workshop: &'a Workshop<'a>,
    pub journal: &'a mut Journal,
    pub gpu: &'a Gpu,
    /// A timing metric or [`OUTPUT`]; with none, every timing metric.
    pub metric: Option<String>,
    pub only: &'a [String],
    pub budget: Option<Span>,
    /// Applies the user's other settings.
    pub adjust: &'a dyn Fn(&mut Manifest) -> Result<()>,
    pub has_programs: bool,
    /// The run that confirmed each subject's steps, or else that of its ends.
    pub evidence: IndexMap<Subject, Run>,
}

impl Timing<'_> {
    fn checks_output(&self) -> bool {
        self.metric.as_deref() == Some(OUTPUT)
    }

    fn narrow(&self, manifest: &mut Manifest, purpose: Purpose, subjects: &[Subject]) -> Result<()> {
        (self.adjust)(manifest)?;
        let globs = if subjects.is_empty() { self.only.to_vec() } else { Vec::new() };
        let everything = subjects.is_empty() && globs.is_empty();
        let contents = &mut manifest.contents;
        for library in &mut contents.libraries {
            library.benchmarks.retain(|name, _| {
                everything
                    || globs.iter().any(|it| selects(it, name))
                    || subjects.iter().any(|it| it.name == *name)
            });
        }
        contents.libraries.retain(|library| !library.benchmarks.is_empty() || library.paths.is_empty());
        contents.programs.retain(|program| {
            everything
                || globs.iter().chain(subjects.iter().map(|it| &it.name)).any(|it| reaches(it, &program.name))
        });

        let benchmarks =
            contents.libraries.iter().map(|library| library.benchmarks.len() as u32).sum::<u32>();
        let usual = match purpose {
            _ if !contents.programs.is_empty() => manifest.budget.0,
            Purpose::Survey => SURVEY * benchmarks,
            _ => SITTING * benchmarks,
        };
        (manifest.budget, manifest.least_rounds) = match self.checks_output() {
            true => (Span(Duration::ZERO), OUTPUT_ROUNDS),
            false => (self.budget.unwrap_or(Span(usual.min(manifest.budget.0))), LOOKS[0]),
        };
        manifest.thorough = true;
        let shared = subjects.iter().map(|it| it.metric.clone()).all_equal_value().ok();
        manifest.design.focus = shared.or(self.metric.clone()).filter(|_| !self.checks_output());
        Ok(())
    }

    fn measure(&mut self, lineup: &Lineup) -> Result<Run> {
        let Manifest { design, contents, files, .. } = &lineup.bundle.manifest;
        let benchmarks =
            contents.libraries.iter().flat_map(|library| library.benchmarks.keys()).collect_vec();
        self.journal.recall(&(design, benchmarks, &contents.programs, files, self.gpu), || {
            let scratch = tempfile::tempdir()?;
            let gpus = std::slice::from_ref(self.gpu);
            let mut record = measure::measure(&lineup.bundle, gpus, &scratch.path().join("sitting.json"))?;
            record.runs.pop().filter(|_| !interrupt::interrupted()).ok_or(Interrupted.into())
        })
    }

    fn subjects(&self, run: &Run) -> Result<Vec<Subject>> {
        let asked = |name: &str| self.only.is_empty() || self.only.iter().any(|glob| selects(glob, name));
        let mut chosen = run.benchmarks.iter().filter(|(name, _)| asked(name)).collect_vec();
        if chosen.iter().any(|(_, it)| !it.informs) {
            chosen.retain(|(_, it)| !it.informs);
        }
        let mut subjects = Vec::new();
        for (name, benchmark) in &chosen {
            let subject = |metric: &str, unit: &str| Subject {
                name: (*name).clone(),
                metric: metric.into(),
                unit: unit.into(),
            };
            let wanted =
                |metric: &String| self.metric.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(metric));
            if self.checks_output() {
                subjects.extend(benchmark.part.is_none().then(|| subject(OUTPUT, "")));
            } else if benchmark.metrics.is_empty() {
                subjects.push(subject(self.metric.as_deref().unwrap_or("time"), ""));
            } else {
                let metrics = benchmark.metrics.iter().filter(|(metric, _)| wanted(metric));
                subjects.extend(metrics.map(|(metric, series)| subject(metric, &series.unit)));
            }
        }
        match (&subjects[..], &self.metric) {
            ([_, ..], _) => Ok(subjects),
            (_, Some(metric)) if !chosen.is_empty() => {
                let timed = chosen.iter().flat_map(|(_, it)| it.metrics.keys().map(String::as_str)).unique();
                let others = ["wrong", "registers", "spill_bytes", "stack_bytes", "instructions"];
                Err(bad_input!(
                    "nothing here has the metric `{metric}`; {}",
                    suggest(metric, timed.chain(others))
                ))
            }
            _ => Err(bad_input!("no benchmark matches `{}`; check --only", self.only.join(","))),
        }
    }
}

impl Oracle for Timing<'_> {
    fn sit(&mut self, pairs: &[Pair], purpose: Purpose, subjects: &[Subject]) -> Result<Answers> {
        // An output is right if it is the good end's.
        let against_good =
            || members(pairs).into_iter().filter(|it| *it != 0).map(|it| [0, it]).collect_vec();
        let compared = if self.checks_output() { against_good() } else { pairs.to_vec() };
        let mut lineup = self.workshop.lineup(&members(&compared), &compared)?;
        self.narrow(&mut lineup.bundle.manifest, purpose, subjects)?;
        self.has_programs = !lineup.bundle.manifest.contents.programs.is_empty();
        let mut run = self.measure(&lineup)?;
        let subjects = if subjects.is_empty() { self.subjects(&run)? } else { subjects.to_vec() };
        if self.checks_output() {
            run.ending = Ending::Complete;
        }
        if matches!(purpose, Purpose::Ends | Purpose::Confirm) {
            self.evidence.extend(subjects.iter().map(|subject| (subject.clone(), only_for(subject, &run))));
        }

        // A wrong result would otherwise outrank the time that is asked about.
        let mut timed = Record {
            design: lineup.bundle.manifest.design.clone(),
            runs: vec![run.clone()],
            ..Record::default()
        };
        timed.runs[0].benchmarks.values_mut().for_each(|benchmark| benchmark.outputs.clear());
        let comparisons = judge::judge(&[timed], USUAL_NOISE).comparisons;
        let answer = |subject: Subject| {
            let absent = Benchmark::default();
            let benchmark = run.benchmarks.get(&subject.name).unwrap_or(&absent);
            let seen = match self.checks_output() {
                true => by_output(&lineup, pairs, benchmark),
                false => by_time(&lineup, pairs, &subject, &run, &comparisons),
            };
            (subject, seen)
        };
        Ok(subjects.into_iter().map(answer).collect())
    }

    fn record(&mut self, candidates: &[usize], pairs: &[Pair]) -> Result<Record> {
        let mut lineup = self.workshop.lineup(candidates, pairs)?;
        (self.adjust)(&mut lineup.bundle.manifest)?;
        let run = self.evidence.values().cloned().reduce(|mut all, run| {
            for (name, benchmark) in run.benchmarks {
                let metrics = benchmark.metrics.clone();
                all.benchmarks.entry(name).or_insert(benchmark).metrics.extend(metrics);
            }
            all.runtimes.extend(run.runtimes);
            all
        });
        Ok(Record { runs: Vec::from_iter(run), ..lineup.into_record() })
    }

    fn is_cheap(&self) -> bool {
        !self.has_programs
    }
}

fn only_for(subject: &Subject, run: &Run) -> Run {
    let mut benchmarks =
        IndexMap::from_iter(run.benchmarks.get(&subject.name).map(|it| (subject.name.clone(), it.clone())));
    for benchmark in benchmarks.values_mut() {
        benchmark.metrics.retain(|metric, _| [metric, OUTPUT].contains(&subject.metric.as_str()));
    }
    Run { benchmarks, ..run.clone() }
}

fn by_output(lineup: &Lineup, pairs: &[Pair], benchmark: &Benchmark) -> Seen {
    let is_wrong = |candidate| {
        let cell = lineup.cell(candidate)?;
        match benchmark.problems.get(cell) {
            Some(problem) if problem.kind == ProblemKind::Wrong => Ok(true),
            Some(problem) => Err(problem.reason.clone()),
            None => Ok(benchmark.outputs.iter().any(|it| it.cell == *cell && it.differs())),
        }
    };
    let compare = |from, to| match (from, to) {
        _ if benchmark.outputs.iter().any(|it| matches!(it.agreement, Agreement::Unchecked(_))) => {
            Finding::of(Shift::Unsure)
        }
        (false, true) => Finding::of(Shift::Worse),
        (true, false) => Finding::of(Shift::Better),
        _ => Finding::of(Shift::Same),
    };
    let doubts = benchmark.outputs.iter().filter_map(|it| match &it.agreement {
        Agreement::Differs(how) => Some(format!("Against {}, {how}.", it.baseline)),
        Agreement::Unchecked(why) => Some(format!("In {}, {why}.", it.baseline)),
        Agreement::Agrees => None,
    });
    Seen { doubts: doubts.take(1).collect(), ..seen_by_state(pairs, is_wrong, compare) }
}

fn by_time(lineup: &Lineup, pairs: &[Pair], subject: &Subject, run: &Run, all: &[Comparison]) -> Seen {
    let benchmark = run.benchmarks.get(&subject.name);
    let program = benchmark.and_then(|it| run.benchmarks.get(&it.part.as_ref()?.program));
    let cell = |candidate| {
        let cell = lineup.cell(candidate)?;
        let problem = benchmark.iter().chain(&program).find_map(|it| it.problems.get(cell));
        problem.map_or(Ok(cell), |problem| Err(problem.reason.clone()))
    };
    let own =
        all.iter().filter(|it| it.benchmark == subject.name && it.metric.as_ref() == Some(&subject.metric));
    let compare = |from: &String, to: &String| {
        own.clone()
            .find(|it| it.baseline == *from && it.cell == *to)
            .map_or(Finding::of(Shift::Unsure), finding)
    };
    let withheld =
        own.clone().filter_map(|it| it.reason.as_ref()).filter(|it| it.starts_with(judge::WITHHELD));
    let wrong = benchmark.filter(|it| it.outputs.iter().any(OutputCheck::differs));
    let wrong = wrong.map(|_| "Its output changes too; --metric wrong finds where.".to_owned());
    let doubts =
        withheld.map(|reason| format!("Some verdicts were {reason}.")).take(1).chain(wrong).collect();
    Seen { doubts, ..seen_by_state(pairs, cell, compare) }
}

pub fn finding(comparison: &Comparison) -> Finding {
    Finding {
        shift: match comparison.verdict {
            Verdict::Slower => Shift::Worse,
            Verdict::Faster => Shift::Better,
            Verdict::Same => Shift::Same,
            Verdict::Wrong | Verdict::Unmeasured | Verdict::Undecided => Shift::Unsure,
        },
        values: comparison.baseline_value.zip(comparison.ratio).map(|(from, ratio)| [from, from * ratio]),
        interval: comparison.low.zip(comparison.high).map(Into::into),
    }
}
