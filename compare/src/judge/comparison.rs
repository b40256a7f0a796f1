//! The verdicts on one benchmark: what its outputs, its control and its timings say of each pair.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::accepted::{self, Acceptance};
use super::evidence::{self, Evidence, Levels, Rounds};
use super::rule::{Decision, Doubt, Rule, Verdict};
use super::stats::{mean, standard_deviation};
use super::threshold::{Scale, threshold};
use crate::design::{Axis, Design, Pair, control_of};
use crate::problem::{Problem, ProblemKind};
use crate::quantity::{change, count};
use crate::result::{Benchmark, Ending, NANOSECONDS, PartKind, Run, Series};

/// How the reason starts where a control has failed.
pub const WITHHELD: &str = "withheld";

/// Times are in ns, and ratios are cell ÷ baseline.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Comparison {
    pub benchmark: String,
    /// Unknown for a benchmark that never ran.
    pub metric: Option<String>,
    pub gpu: Option<String>,
    pub cell: String,
    pub baseline: String,
    pub unit: String,
    pub baseline_value: Option<f64>,
    pub cell_value: Option<f64>,
    pub ratio: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub threshold: Option<f64>,
    pub rounds: usize,
    pub verdict: Verdict,
    pub gated: bool,
    /// Why it is `wrong`, `unmeasured` or `undecided`.
    pub reason: Option<String>,
    /// Set where an `[[accept]]` entry covers it.
    pub accepted: Option<Acceptance>,
    pub axis: Axis,
    /// Whether it is `unmeasured` only because a feature is missing.
    pub skipped: bool,
    /// What it is, if it lies inside a program.
    pub part: Option<PartKind>,
    pub rounds_needed: Option<usize>,
    /// Doubts that hold whatever the verdict.
    pub notes: Vec<String>,
    /// The ratio in each round; empty where the cells were not paired.
    pub round_ratios: Vec<f64>,
}

/// One benchmark of one run, with its samples reduced to rounds.
pub struct Subject<'a> {
    pub design: &'a Design,
    pub run: &'a Run,
    pub gpu: Option<String>,
    pub name: &'a str,
    pub benchmark: &'a Benchmark,
    pub metrics: Vec<Measured<'a>>,
}

pub struct Measured<'a> {
    pub name: &'a str,
    pub series: &'a Series,
    pub levels: Levels<'a>,
}

/// What a cell against itself showed.
#[derive(Default)]
struct Control {
    deviation: f64,
    alarm: Option<String>,
}

impl<'a> Subject<'a> {
    pub fn all(design: &'a Design, run: &'a Run, gpu: Option<String>) -> impl Iterator<Item = Self> {
        run.benchmarks.iter().map(move |(name, benchmark)| {
            let measured =
                |(name, series): (&'a String, _)| Measured { name, series, levels: evidence::levels(series) };
            let metrics = benchmark
                .metrics
                .iter()
                .filter(|(name, _)| design.focus.as_ref().is_none_or(|focus| focus == *name))
                .map(measured)
                .collect();
            Self { design, run, gpu: gpu.clone(), name, benchmark, metrics }
        })
    }

    /// How many of its comparisons could raise an alarm.
    pub fn tests(&self, pairs: &[Pair]) -> usize {
        let has_both = |(metric, pair): &(&Measured, &Pair)| {
            metric.levels.contains_key(pair.cell) && metric.levels.contains_key(pair.baseline)
        };
        self.metrics.iter().cartesian_product(pairs).filter(has_both).count()
    }

    pub fn compare(&self, pairs: &[Pair], rule: &Rule) -> Vec<Comparison> {
        let controls = self.metrics.iter().map(|metric| self.control(metric, rule)).collect_vec();
        let alarm = controls.iter().find_map(|control| control.alarm.as_ref());
        let (mut comparisons, disturbances) = (Vec::new(), super::runs::disturbances(self.run));
        for pair in pairs {
            let first = comparisons.len();
            for (metric, control) in self.metrics.iter().zip(&controls) {
                comparisons.push(self.timed(pair, metric, control, rule));
            }
            if self.metrics.is_empty() {
                comparisons.push(self.untimed(pair));
            }
            for comparison in &mut comparisons[first..] {
                self.overrule(comparison, alarm);
                if comparison.verdict == Verdict::Undecided {
                    comparison.notes.extend(disturbances.iter().cloned());
                }
            }
            for (comparison, metric) in comparisons[first..].iter_mut().zip(&self.metrics) {
                accepted::apply(&self.design.accepted, comparison, metric.series.higher_is_better);
            }
        }
        comparisons
    }

    fn untimed(&self, pair: &Pair) -> Comparison {
        let reason = match &self.run.ending {
            Ending::NotMeasured(reason) => reason.clone(),
            Ending::Interrupted if self.run.rounds == 0 => "interrupted before the first round ended".into(),
            _ => "there are no samples for one of the two cells".into(),
        };
        let unstable = self.benchmark.unstable.iter();
        let unstable =
            unstable.map(|how| format!("its output differs from itself, so no cell is blamed: {how}"));
        Comparison {
            benchmark: self.name.into(),
            metric: None,
            gpu: self.gpu.clone(),
            cell: pair.cell.into(),
            baseline: pair.baseline.into(),
            unit: NANOSECONDS.into(),
            baseline_value: None,
            cell_value: None,
            ratio: None,
            low: None,
            high: None,
            threshold: None,
            rounds: 0,
            verdict: Verdict::Unmeasured,
            gated: pair.gated && !self.benchmark.informs,
            reason: Some(reason),
            accepted: None,
            axis: pair.axis,
            skipped: false,
            part: self.benchmark.part.as_ref().map(|part| part.kind),
            rounds_needed: None,
            notes: self.benchmark.notes.iter().cloned().chain(unstable).collect(),
            round_ratios: Vec::new(),
        }
    }

    fn timed(&self, pair: &Pair, metric: &Measured, control: &Control, rule: &Rule) -> Comparison {
        let mut comparison = Comparison {
            metric: Some(metric.name.into()),
            unit: metric.series.unit.clone(),
            baseline_value: metric.value(pair.baseline),
            cell_value: metric.value(pair.cell),
            ..self.untimed(pair)
        };
        if let Some((evidence, threshold)) = self.evidence(metric, pair.cell, pair.baseline) {
            let decision = rule.decide(&evidence, control.deviation, threshold);
            comparison.take(&decision, evidence.rounds, metric.series.higher_is_better);
            comparison.threshold = Some(threshold);
        }
        comparison
    }

    fn evidence(&self, metric: &Measured, cell: &str, baseline: &str) -> Option<(Evidence, f64)> {
        let evidence = evidence::gather(metric.series, &metric.levels, cell, baseline)?;
        let scale = Scale {
            nanoseconds: metric.value(baseline)?,
            gpu_steps: self.benchmark.gpu_steps.unwrap_or(1.0),
        };
        // A suite's own benchmarks may be far shorter than any launch, and have no floor.
        let own = self.benchmark.part.as_ref().is_none_or(|part| part.kind.is_traced());
        let scale = (own && metric.series.unit == NANOSECONDS).then_some(scale);
        Some((evidence, threshold(&self.design.thresholds, self.name, metric.name, scale)))
    }

    fn control(&self, metric: &Measured, rule: &Rule) -> Control {
        let controls = self.design.cells.iter().filter_map(|cell| {
            Some((&cell.name, self.evidence(metric, &control_of(&cell.name), &cell.name)?))
        });
        let Some((cell, (evidence, threshold))) =
            controls.max_by_key(|(_, (evidence, _))| evidence.rounds.count())
        else {
            return Control::default();
        };
        let decision = rule.decide(&evidence, 0.0, threshold);
        let alarm = matches!(decision.verdict, Verdict::Slower | Verdict::Faster).then(|| {
            format!(
                "{WITHHELD}: {cell} differs from a second run of itself by {} on {}; try a quieter machine",
                change(decision.ratio),
                metric.name
            )
        });
        let deviation = match &evidence.rounds {
            Rounds::Paired(rounds) => standard_deviation(rounds),
            Rounds::Unpaired { .. } => 0.0,
        };
        Control { deviation, alarm }
    }

    /// Wrong output outranks any timing, and a failure or a failed control voids it.
    fn overrule(&self, comparison: &mut Comparison, alarm: Option<&String>) {
        let cells = [&comparison.cell, &comparison.baseline];
        let program = self.benchmark.part.as_ref().and_then(|part| self.run.benchmarks.get(&part.program));
        // A part shares its program's failure. Otherwise one that a cell lacks has only gone or come.
        let absent = Problem::skipped("the program does not run it in this cell");
        let problem = |cell: &String| {
            let missing =
                || self.metrics.iter().all(|metric| metric.value(cell).is_none()).then_some(&absent);
            let of_program = || program.and_then(|it| it.problems.get(cell)).or_else(missing);
            self.benchmark
                .problems
                .get(cell)
                .or_else(|| self.benchmark.part.as_ref().and_then(|_| of_program()))
        };
        let problems = cells.map(|cell| Some((cell, problem(cell)?)));
        let mismatch = self.benchmark.mismatches.iter().find(|mismatch| {
            cells == [&mismatch.cell, &mismatch.baseline] || cells == [&mismatch.baseline, &mismatch.cell]
        });
        let worst = problems.iter().flatten().min_by_key(|(_, problem)| problem.kind == ProblemKind::Skipped);
        let (verdict, reason) =
            match (problems[0], mismatch.filter(|_| self.benchmark.unstable.is_none()), worst) {
                (Some((_, problem)), ..) if problem.kind == ProblemKind::Wrong => {
                    (Verdict::Wrong, problem.reason.clone())
                }
                (_, Some(mismatch), _) => {
                    (Verdict::Wrong, format!("in {}, {}", mismatch.cell, mismatch.reason))
                }
                (.., Some((cell, problem))) => {
                    comparison.skipped = problem.kind == ProblemKind::Skipped;
                    comparison.gated &= !comparison.skipped;
                    let skipped = if comparison.skipped { "skipped: " } else { "" };
                    (Verdict::Unmeasured, format!("{cell}: {skipped}{}", problem.reason))
                }
                _ => match alarm {
                    Some(alarm) => (Verdict::Unmeasured, alarm.clone()),
                    None => return,
                },
            };
        (comparison.verdict, comparison.reason, comparison.rounds_needed) = (verdict, Some(reason), None);
        if verdict == Verdict::Unmeasured {
            (comparison.ratio, comparison.low, comparison.high) = (None, None, None);
        }
    }
}

impl Measured<'_> {
    pub fn value(&self, cell: &str) -> Option<f64> {
        self.levels.get(cell).map(|levels| mean(levels).exp())
    }
}

impl Comparison {
    fn take(&mut self, decision: &Decision, rounds: Rounds, higher_is_better: bool) {
        self.verdict = match decision.verdict {
            Verdict::Slower if higher_is_better => Verdict::Faster,
            Verdict::Faster if higher_is_better => Verdict::Slower,
            verdict => verdict,
        };
        (self.ratio, self.low, self.high) = (Some(decision.ratio), Some(decision.low), Some(decision.high));
        self.rounds = rounds.count();
        self.reason = decision.doubt.map(|doubt| match doubt {
            Doubt::Rounds(needed) => {
                self.rounds_needed = Some(needed);
                format!("about {} would decide it", count(needed, "round"))
            }
            Doubt::AtThreshold => "too near the threshold, or too noisy, for more rounds to help".into(),
            Doubt::Stalls(ratio) => {
                format!("typical turns agree, but rare stalls move the mean by {}", change(ratio))
            }
        });
        if decision.assumed_noise {
            self.notes.push("too few rounds to measure the noise, so it is assumed (--noise)".into());
        }
        match rounds {
            Rounds::Paired(logs) => self.round_ratios = logs.into_iter().map(f64::exp).collect(),
            Rounds::Unpaired { .. } => {
                self.notes.push("the cells did not run together, so drift is not cancelled".into())
            }
        }
    }
}
