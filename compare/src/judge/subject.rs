//! The verdicts on one benchmark: what its outputs, its control and its timings say of each pair.

use std::collections::HashMap;

use itertools::Itertools;

use super::comparison::{Comparison, OUTPUT};
use super::evidence::{self, Evidence, Levels};
use super::noise::{Noise, Peers, Spread};
use super::rule::{Rule, Verdict};
use super::stats::mean;
use super::threshold::{Scale, threshold};
use crate::design::{Design, Pair, control_of};
use crate::problem::{Problem, ProblemKind};
use crate::quantity::change;
use crate::result::{Agreement, Benchmark, Ending, GPU_TIME, NANOSECONDS, Run, Series};

/// How the reason starts where a control has failed.
pub const WITHHELD: &str = "withheld";
/// With more rounds than this, every benchmark knows its own noise.
const FEW_ROUNDS: u32 = 3;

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

/// By metric: what all of a run's benchmarks say of the noise.
pub fn shared_noise<'a>(subjects: &[Subject<'a>], pairs: &[Pair]) -> HashMap<&'a str, Noise> {
    let mut peers: HashMap<&str, Peers> = HashMap::new();
    for subject in subjects.iter().filter(|it| it.run.rounds <= FEW_ROUNDS && !it.benchmark.informs) {
        for metric in &subject.metrics {
            let own = pairs.iter().filter(|pair| !subject.is_minor(pair));
            let own =
                own.filter_map(|pair| Some(subject.evidence(metric, pair.cell, pair.baseline)?.0.typical));
            let (own, peers) = (own.collect_vec(), peers.entry(metric.kind()).or_default());
            let control = subject.control(metric).filter(|_| !own.is_empty());
            let control = control.map(|(_, evidence, _)| Noise::of_control(&evidence).control_spread);
            peers.spread = own.iter().map(Spread::within).chain(control).fold(peers.spread, |a, b| a + b);
            peers.changes.extend(own.iter().map(|rounds| rounds.change()));
        }
    }
    peers.into_iter().map(|(metric, peers)| (metric, peers.noise())).collect()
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

    pub fn compare(&self, pairs: &[Pair], rule: &Rule, shared: &HashMap<&str, Noise>) -> Vec<Comparison> {
        let noise_and_alarm = |metric: &Measured| {
            let Noise { peers, typical_change, .. } = shared.get(metric.kind()).copied().unwrap_or_default();
            let Some((cell, evidence, threshold)) = self.control(metric) else {
                return (Noise { peers, typical_change, ..Noise::default() }, None);
            };
            let decision = rule.decide(&evidence, &Noise::default(), threshold);
            let alarm = matches!(decision.verdict, Verdict::Slower | Verdict::Faster).then(|| {
                let (by, metric) = (change(decision.ratio), metric.name);
                format!("{WITHHELD}: {cell} differs from a second run of itself by {by} on {metric}; try a quieter machine")
            });
            (Noise { peers, ..Noise::of_control(&evidence) }, alarm)
        };
        let (noises, alarms): (Vec<_>, Vec<_>) = self.metrics.iter().map(noise_and_alarm).unzip();
        let (alarm, disturbances) =
            (alarms.into_iter().flatten().next(), super::runs::disturbances(self.run));
        let of_pair = |pair: &Pair| {
            let timed =
                self.metrics.iter().zip(&noises).map(|(metric, noise)| self.timed(pair, metric, noise, rule));
            let mut comparisons =
                timed.chain(self.metrics.is_empty().then(|| self.untimed(pair))).collect_vec();
            comparisons.extend(self.unchecked_output(pair));
            for comparison in &mut comparisons {
                self.overrule(comparison, pair, alarm.as_ref());
                if comparison.verdict == Verdict::Undecided {
                    comparison.notes.extend(disturbances.iter().cloned());
                }
            }
            comparisons
        };
        pairs.iter().flat_map(of_pair).collect()
    }

    fn is_minor(&self, pair: &Pair) -> bool {
        self.benchmark.part.as_ref().is_some_and(|part| {
            let cells = [pair.cell, pair.baseline];
            cells.iter().any(|cell| part.minor_in.contains(*cell))
                && cells.iter().all(|cell| part.minor_in.contains(*cell) || !self.has_samples(cell))
        })
    }

    fn has_samples(&self, cell: &str) -> bool {
        self.metrics.iter().any(|metric| metric.levels.contains_key(cell))
    }

    fn untimed(&self, pair: &Pair) -> Comparison {
        let reason = match &self.run.ending {
            Ending::NotMeasured(reason) => reason.clone(),
            Ending::Interrupted if self.run.rounds == 0 => "interrupted before the first round ended".into(),
            _ => "there are no samples".into(),
        };
        let minor = self.is_minor(pair);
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
            gated: pair.gated && !self.benchmark.informs && !minor,
            reason: Some(reason),
            accepted: None,
            axis: pair.axis,
            skipped: false,
            part: self.benchmark.part.as_ref().map(|part| part.kind),
            rounds_needed: None,
            notes: self.benchmark.notes.clone(),
            round_ratios: Vec::new(),
            higher_is_better: false,
            rounds_to_show_change: None,
            missing: false,
            minor,
            culprit: None,
        }
    }

    fn timed(&self, pair: &Pair, metric: &Measured, noise: &Noise, rule: &Rule) -> Comparison {
        let mut comparison = Comparison {
            metric: Some(metric.name.into()),
            unit: metric.series.unit.clone(),
            baseline_value: metric.value(pair.baseline),
            cell_value: metric.value(pair.cell),
            higher_is_better: metric.series.higher_is_better,
            ..self.untimed(pair)
        };
        if let Some((evidence, threshold)) = self.evidence(metric, pair.cell, pair.baseline) {
            let negated =
                || Evidence { typical: evidence.typical.negated(), plain: evidence.plain.negated() };
            let negated = comparison.higher_is_better.then(negated);
            let decision = rule.decide(negated.as_ref().unwrap_or(&evidence), noise, threshold);
            let is_of_stalls = decision.basis == super::rule::Basis::Stalls;
            if is_of_stalls {
                let mean = |cell| metric.series.mean(cell).map(|(mean, _)| mean);
                (comparison.baseline_value, comparison.cell_value) = (mean(pair.baseline), mean(pair.cell));
            }
            comparison.take(&decision, if is_of_stalls { evidence.plain } else { evidence.typical });
            comparison.threshold = Some(threshold);
        }
        let lack =
            [pair.cell, pair.baseline].into_iter().find_map(|cell| match metric.series.lacking.get(cell) {
                Some(why) => Some(format!("{cell}: {why}")),
                None if cell == pair.cell
                    && metric.loses_turns(cell)
                    && !metric.loses_turns(pair.baseline) =>
                {
                    Some(format!("{cell}: in most rounds a turn gave no time, as a long stall would"))
                }
                None => metric.value(cell).is_none().then(|| format!("there are no samples for {cell}")),
            });
        // What is slower on the runs that are there needs no others.
        if let Some(lack) = lack.filter(|_| comparison.verdict != Verdict::Slower) {
            comparison.overrule(Verdict::Unmeasured, lack);
            comparison.missing = true;
        }
        comparison
    }

    fn unchecked_output(&self, pair: &Pair) -> Option<Comparison> {
        let check = self.benchmark.output_objection(pair).filter(|_| self.design.focus.is_none())?;
        let Agreement::Unchecked(why) = &check.agreement else { return None };
        let (metric, reason) = (Some(OUTPUT.into()), Some(why.clone()));
        Some(Comparison { metric, reason, unit: String::new(), missing: true, ..self.untimed(pair) })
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

    /// The cell that ran against itself, what that showed, and the threshold.
    fn control(&self, metric: &Measured) -> Option<(&str, Evidence, f64)> {
        let controls = self.design.cells.iter().filter_map(|cell| {
            let (evidence, threshold) = self.evidence(metric, &control_of(&cell.name), &cell.name)?;
            Some((cell.name.as_str(), evidence, threshold))
        });
        controls.max_by_key(|(_, evidence, _)| evidence.typical.count())
    }

    /// Wrong output outranks any timing, and a failure or a failed control voids it.
    fn overrule(&self, comparison: &mut Comparison, pair: &Pair, alarm: Option<&String>) {
        let problems = [pair.baseline, pair.cell].map(|cell| Some((cell, self.problem(cell)?)));
        let with = |kind| problems.iter().flatten().filter(move |(_, problem)| problem.kind == kind);
        let is_own = |(cell, _): &&(&str, Problem)| self.benchmark.problems.contains_key(*cell);
        let mismatch = self.benchmark.output_objection(pair).and_then(|check| match &check.agreement {
            Agreement::Differs(how) => Some((check.cell.as_str(), format!("in {}, {how}", check.cell))),
            _ => None,
        });
        let own_check = with(ProblemKind::Wrong).rfind(is_own).map(|(cell, it)| (*cell, it.reason.clone()));
        if let Some((culprit, reason)) = own_check.or(mismatch) {
            comparison.culprit = Some(culprit.into());
            comparison.overrule(Verdict::Wrong, reason);
        } else if let Some((cell, problem)) =
            with(ProblemKind::Failed).chain(with(ProblemKind::Wrong)).next_back()
        {
            comparison.overrule(Verdict::Unmeasured, format!("{cell}: {}", problem.reason));
            comparison.missing = problem.unavailable;
        } else if let Some((cell, problem)) = with(ProblemKind::Skipped).next() {
            comparison.overrule(Verdict::Unmeasured, format!("{cell}: skipped: {}", problem.reason));
            (comparison.skipped, comparison.missing) = (true, true);
            // What the baseline cannot run was not lost. Nor was a kernel, where the total speaks for it.
            comparison.gated &= *cell == pair.cell && !self.is_in_a_total();
        } else if let Some(alarm) = alarm.filter(|_| comparison.verdict != Verdict::Unmeasured) {
            comparison.overrule(Verdict::Unmeasured, alarm.clone());
        }
    }

    /// A part shares its program's failure. Otherwise one that a cell lacks has only gone or come.
    fn problem(&self, cell: &str) -> Option<Problem> {
        let of_part = || {
            self.benchmark.part.as_ref()?;
            let absent = || {
                (!self.has_samples(cell))
                    .then(|| Problem::skipped("the program does not run it in this cell"))
            };
            self.program().and_then(|program| program.problems.get(cell)).cloned().or_else(absent)
        };
        self.benchmark.problems.get(cell).cloned().or_else(of_part)
    }

    fn program(&self) -> Option<&Benchmark> {
        self.run.benchmarks.get(&self.benchmark.part.as_ref()?.program)
    }

    fn is_in_a_total(&self) -> bool {
        self.benchmark.part.as_ref().is_some_and(|part| part.kind.is_traced())
            && self.program().is_some_and(|program| program.metrics.contains_key(GPU_TIME))
    }
}

impl<'a> Measured<'a> {
    pub fn value(&self, cell: &str) -> Option<f64> {
        self.levels.get(cell).map(|levels| mean(levels).exp())
    }

    fn loses_turns(&self, cell: &str) -> bool {
        let rounds = self.series.blocks.iter().filter_map(|block| block.turns.get(cell));
        let lossy = rounds.clone().filter(|turns| turns.contains(&None)).count();
        lossy > 2 && 2 * lossy > rounds.count()
    }

    /// Metrics of one kind are alike in their noise.
    fn kind(&self) -> &'a str {
        if self.name == GPU_TIME { "device" } else { self.name }
    }
}
