//! The verdicts on one benchmark: what its outputs, its control and its timings say of each pair.

use std::collections::HashMap;

use itertools::Itertools;
use model::cell::{Axis, CellId, Participant};
use model::design::{Design, Pair};
use model::metric::Metric;
use model::problem::{Problem, ProblemKind};
use model::result::levels::{Levels, levels, mean};
use model::result::{Agreement, Benchmark, Block, Ending, NANOSECONDS, Run, Series};

use super::comparison::{Change, Comparison, Conclusion, Lack, Values, Wrongness};
use super::evidence::{self, Evidence, Rounds};
use super::looks::LOOKS;
use super::noise::{Noise, Peers, Spread};
use super::rule::{Basis, Decision, Doubt, Rule, Verdict};
use super::{sharing, threshold};

/// With more rounds than this, every benchmark knows its own noise.
const FEW_ROUNDS: u32 = 3;

/// One benchmark of one run, with its samples reduced to rounds.
pub struct Observed<'a> {
    pub design: &'a Design,
    pub run: &'a Run,
    pub gpu: Option<String>,
    pub name: &'a str,
    pub benchmark: &'a Benchmark,
    pub metrics: Vec<Measured<'a>>,
}

pub struct Measured<'a> {
    pub name: &'a Metric,
    pub series: &'a Series,
    /// Those of the series that count.
    blocks: Vec<&'a Block>,
    pub levels: Levels<'a>,
}

/// By metric: what all of a run's benchmarks say of the noise.
pub fn shared_noise<'a>(observed: &[Observed<'a>], pairs: &[Pair]) -> HashMap<&'a Metric, Noise> {
    let mut peers: HashMap<&Metric, Peers> = HashMap::new();
    for one in observed.iter().filter(|it| it.run.rounds <= FEW_ROUNDS && !it.benchmark.informs) {
        for metric in &one.metrics {
            let own = pairs.iter().filter(|pair| !one.is_minor(pair));
            let own = own
                .filter_map(|pair| Some(one.evidence(metric, &pair.cell.itself(), pair.baseline)?.0.typical));
            let (own, peers) = (own.collect_vec(), peers.entry(metric.kind()).or_default());
            let control = one.control(metric).filter(|_| !own.is_empty());
            let control = control.map(|(_, evidence, _)| Noise::of_control(&evidence).control_spread);
            peers.spread = own.iter().map(Spread::within).chain(control).fold(peers.spread, |a, b| a + b);
            peers.changes.extend(own.iter().map(|rounds| rounds.change()));
        }
    }
    peers.into_iter().map(|(metric, peers)| (metric, peers.noise())).collect()
}

impl<'a> Observed<'a> {
    pub fn all(design: &'a Design, run: &'a Run, gpu: Option<String>) -> impl Iterator<Item = Self> {
        run.benchmarks.iter().map(move |(name, benchmark)| {
            let measured = |(metric, series): (&'a Metric, _)| {
                let blocks = sharing::trusted(design, name, benchmark, metric);
                Measured { name: metric, series, levels: levels(&blocks), blocks }
            };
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
        let has_both =
            |(metric, pair): &(&Measured, &Pair)| metric.has(pair.cell) && metric.has(pair.baseline);
        self.metrics.iter().cartesian_product(pairs).filter(has_both).count()
    }

    pub fn compare(&self, pairs: &[Pair], rule: &Rule, shared: &HashMap<&Metric, Noise>) -> Vec<Comparison> {
        let noise_and_alarm = |metric: &Measured<'a>| {
            let Noise { peers, typical_change, .. } = shared.get(metric.kind()).copied().unwrap_or_default();
            let Some((cell, evidence, threshold)) = self.control(metric) else {
                return (Noise { peers, typical_change, ..Noise::default() }, None);
            };
            let decision = rule.decide(&evidence, &Noise::default(), threshold);
            // A metric that only informs, such as a first run's time, says nothing of the others.
            let alarm = (matches!(decision.verdict, Verdict::Slower | Verdict::Faster)
                && !metric.series.informs
                && !self.awaits_rounds(metric))
            .then(|| Lack::Withheld(cell.clone(), metric.name.clone(), decision.ratio));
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
                if comparison.verdict() == Verdict::Undecided {
                    comparison.notes.extend(disturbances.iter().cloned());
                }
            }
            comparisons
        };
        pairs.iter().flat_map(of_pair).collect()
    }

    /// Whether so many rounds were set aside that its noise is not known, and more are to come.
    fn awaits_rounds(&self, metric: &Measured) -> bool {
        metric.has_rounds_set_aside() && metric.blocks.len() <= FEW_ROUNDS as usize && !self.run.has_ended()
    }

    fn is_minor(&self, pair: &Pair) -> bool {
        self.benchmark.part.as_ref().is_some_and(|part| {
            let cells = [pair.cell, pair.baseline];
            cells.iter().any(|cell| part.minor_in.contains(*cell))
                && cells.iter().all(|cell| part.minor_in.contains(*cell) || !self.has_samples(cell))
        })
    }

    fn has_samples(&self, cell: &CellId) -> bool {
        self.metrics.iter().any(|metric| metric.has(cell))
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
            gpu: self.gpu.clone(),
            cell: pair.cell.clone(),
            baseline: pair.baseline.clone(),
            axis: pair.axis.clone(),
            part: self.benchmark.part.as_ref().map(|part| part.kind),
            gated: pair.gated && !self.benchmark.informs && !minor,
            minor,
            values: Values { unit: NANOSECONDS.into(), ..Values::default() },
            conclusion: Conclusion::Unmeasured(Lack::NotRun(reason)),
            notes: self.benchmark.notes.clone(),
            ..Comparison::default()
        }
    }

    fn timed(&self, pair: &Pair, metric: &Measured, noise: &Noise, rule: &Rule) -> Comparison {
        let Series { unit, higher_is_better, .. } = metric.series;
        let [baseline, cell] = [pair.baseline, pair.cell].map(|cell| metric.value(cell));
        let values = Values { unit: unit.clone(), higher_is_better: *higher_is_better, baseline, cell };
        let mut it = Comparison { metric: Some(metric.name.clone()), values, ..self.untimed(pair) };
        (it.gated, it.minor) = (it.gated && !metric.series.informs, it.minor || metric.series.informs);
        if let Some((evidence, threshold)) = self.evidence(metric, &pair.cell.itself(), pair.baseline) {
            let negated =
                || Evidence { typical: evidence.typical.negated(), plain: evidence.plain.negated() };
            let decision =
                rule.decide(higher_is_better.then(negated).as_ref().unwrap_or(&evidence), noise, threshold);
            let mut rounds = evidence.typical;
            if decision.basis == Basis::Stalls {
                let mean = |cell| metric.series.mean(cell).map(|(mean, _)| mean);
                (it.values.baseline, it.values.cell, rounds) =
                    (mean(pair.baseline), mean(pair.cell), evidence.plain);
            }
            take(&mut it, &decision, &rounds, threshold);
            it.notes.extend(metric.has_rounds_set_aside().then(|| sharing::SET_ASIDE.into()));
        }
        if self.awaits_rounds(metric) {
            let soon = LOOKS[1] as usize;
            it.conclusion =
                Conclusion::Undecided { doubt: Doubt::Rounds(soon), rounds_to_show_change: Some(soon) };
        }
        // What is slower on the runs that are there needs no others.
        if let Some(lack) = metric.lack(pair).filter(|_| it.verdict() != Verdict::Slower) {
            it.conclusion = Conclusion::Unmeasured(Lack::NoSamples(lack));
        }
        it
    }

    fn unchecked_output(&self, pair: &Pair) -> Option<Comparison> {
        let check = self.benchmark.output_objection(pair).filter(|_| self.design.focus.is_none())?;
        let Agreement::Unchecked(why) = &check.agreement else { return None };
        let conclusion = Conclusion::Unmeasured(Lack::Unchecked(why.clone()));
        Some(Comparison {
            metric: Some(Metric::Output),
            values: Values::default(),
            conclusion,
            ..self.untimed(pair)
        })
    }

    fn evidence(&self, metric: &Measured, other: &Participant, baseline: &CellId) -> Option<(Evidence, f64)> {
        let evidence = evidence::gather(&metric.blocks, &metric.levels, other, &baseline.itself())?;
        let baseline = metric.value(baseline)?;
        Some((evidence, threshold::of(self.design, self.name, self.benchmark, metric.name, baseline)))
    }

    /// The cell that ran against itself, what that showed, and the threshold.
    fn control(&self, metric: &Measured<'a>) -> Option<(&'a CellId, Evidence, f64)> {
        let controls = metric.levels.keys().filter(|it| it.is_control).filter_map(|control| {
            let (evidence, threshold) = self.evidence(metric, control, &control.cell)?;
            Some((&control.cell, evidence, threshold))
        });
        controls.max_by_key(|(_, evidence, _)| evidence.typical.count())
    }

    /// Wrong output outranks any timing, and a failure or a failed control voids it.
    fn overrule(&self, it: &mut Comparison, pair: &Pair, alarm: Option<&Lack>) {
        let problems = [pair.baseline, pair.cell].map(|cell| Some((cell.clone(), self.problem(cell)?)));
        let with =
            |kind| problems.iter().flatten().filter(move |(_, problem)| problem.kind() == kind).cloned();
        let own_check =
            with(ProblemKind::Wrong).rfind(|(cell, _)| self.benchmark.problems.contains_key(cell));
        let own_check = own_check.map(|(cell, problem)| (cell, Wrongness::OwnCheck(problem.reason().into())));
        let mismatch = self.benchmark.output_objection(pair).and_then(|check| match &check.agreement {
            Agreement::Differs(how) => Some((check.cell.clone(), Wrongness::Differs(how.clone()))),
            _ => None,
        });
        let failure = with(ProblemKind::Failed).chain(with(ProblemKind::Wrong)).next_back();
        if let Some((culprit, how)) = own_check.or(mismatch) {
            it.conclusion = Conclusion::Wrong { culprit, how };
        } else if let Some((cell, problem)) = failure.or_else(|| with(ProblemKind::Skipped).next()) {
            // What the baseline cannot run was not lost. Nor was a kernel, where the total speaks for it.
            // A commit may remove what it likes.
            let is_lost = cell == *pair.cell && !self.is_in_a_total() && *pair.axis != Axis::COMMIT;
            it.gated &= problem.kind() != ProblemKind::Skipped || is_lost;
            it.conclusion = Conclusion::Unmeasured(Lack::Problem(cell, problem));
        } else if let Some(alarm) = alarm.filter(|_| it.lack().is_none()) {
            it.conclusion = Conclusion::Unmeasured(alarm.clone());
        }
    }

    /// A part shares its program's failure. Otherwise one that a cell lacks has only gone or come.
    fn problem(&self, cell: &CellId) -> Option<Problem> {
        let of_part = || {
            self.benchmark.part.as_ref()?;
            let absent = || {
                (!self.has_samples(cell))
                    .then(|| Problem::Skipped("the program does not run it in this cell".into()))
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
            && self.program().is_some_and(|program| program.metrics.contains_key(&Metric::GpuTime))
    }
}

/// `decision` is on figures in which higher is worse.
fn take(it: &mut Comparison, decision: &Decision, rounds: &Rounds, threshold: f64) {
    let Decision { ratio, low, high, rounds_to_show_change, .. } = *decision;
    let [ratio, low, high] =
        if it.values.higher_is_better { [ratio, high, low].map(f64::recip) } else { [ratio, low, high] };
    it.conclusion = match (decision.verdict, decision.doubt) {
        (_, Some(doubt)) => Conclusion::Undecided { doubt, rounds_to_show_change },
        (Verdict::Slower, _) => Conclusion::Slower,
        (Verdict::Faster, _) => Conclusion::Faster,
        _ => Conclusion::Same,
    };
    let basis = match decision.basis {
        Basis::TypicalTurns => None,
        Basis::Stalls => Some("stalls recur from round to round, so these figures are of plain means"),
        Basis::BorrowedNoise => {
            Some("with so few rounds, the noise is learnt from the control and other benchmarks")
        }
        Basis::AssumedNoise => Some("too few rounds to measure the noise, so it is assumed (--noise)"),
    };
    let (round_ratios, drift) = match rounds {
        Rounds::Paired(logs) => (logs.iter().map(|log| log.exp()).collect(), None),
        Rounds::Unpaired { .. } => {
            (Vec::new(), Some("the cells did not run together, so drift is not cancelled"))
        }
    };
    it.notes.extend(basis.into_iter().chain(drift).map(String::from));
    it.change = Some(Change {
        ratio,
        low,
        high,
        threshold,
        rounds: rounds.count(),
        round_ratios,
        bound: Some(decision.bound),
    });
}

impl<'a> Measured<'a> {
    fn value(&self, cell: &CellId) -> Option<f64> {
        self.levels.get(&cell.itself()).map(|levels| mean(levels).exp())
    }

    fn has_rounds_set_aside(&self) -> bool {
        self.blocks.len() < self.series.blocks.len()
    }

    fn has(&self, cell: &CellId) -> bool {
        self.levels.contains_key(&cell.itself())
    }

    /// Why the samples of one of the two cannot be taken for all there are.
    fn lack(&self, pair: &Pair) -> Option<String> {
        [pair.cell, pair.baseline].into_iter().find_map(|cell| match self.series.lacking.get(cell) {
            Some(why) => Some(format!("{cell}: {why}")),
            None if cell == pair.cell && self.loses_turns(cell) && !self.loses_turns(pair.baseline) => {
                Some(format!("{cell}: in most rounds a turn gave no time, as a long stall would"))
            }
            None => (!self.has(cell)).then(|| format!("there are no samples for {cell}")),
        })
    }

    fn loses_turns(&self, cell: &CellId) -> bool {
        let cell = cell.itself();
        let rounds = self.blocks.iter().filter_map(|block| block.turns.get(&cell));
        let lossy = rounds.clone().filter(|turns| turns.contains(&None)).count();
        lossy > 2 && 2 * lossy > rounds.count()
    }

    /// Metrics of one kind are alike in their noise. `gpu_time` is not like a kernel, since it holds copies.
    fn kind(&self) -> &'a Metric {
        if *self.name == Metric::KernelTime { &Metric::Device } else { self.name }
    }
}
