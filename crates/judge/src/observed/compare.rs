//! Turns the timings of one benchmark into a comparison for each metric and pair of cells.

use itertools::Itertools;
use model::design::Pair;
use model::metric::Metric;
use model::result::{Agreement, Ending, NANOSECONDS};

use super::{FEW_ROUNDS, Observed, ObservedMetric, PeerNoise, TestInput};
use crate::comparison::{Change, Comparison, Conclusion, UnmeasuredReason, Values};
use crate::evidence::Rounds;
use crate::looks::LOOKS;
use crate::noise::Noise;
use crate::rule::{Basis, Decision, Doubt, Rule, Verdict};
use crate::{holding, runs, sharing};

/// The note on a `span` that is slower only by the rule for confirming.
const CONFIRMED_NOTE: &str = "`quickest_steps` is slower too, so this is a plain 95% interval";

/// What the control of one metric showed.
struct ControlCheck {
    /// All that is known of the metric's noise, from the control and from other benchmarks.
    noise: Noise,
    /// Why the benchmark's verdicts must be withheld, if the control read slower or faster.
    alarm: Option<UnmeasuredReason>,
}

impl<'a> Observed<'a> {
    /// The verdicts on this benchmark: for each pair of cells, one for each metric, and one more if
    /// the pair's outputs could not be checked. A benchmark with no samples has one without a
    /// metric instead. Wrong output, a failure, or a baseline that differs from a second run of
    /// itself overrules the timings.
    pub fn compare(&self, pairs: &[Pair], rule: &Rule, peer_noise: &PeerNoise) -> Vec<Comparison> {
        let checks = self
            .metrics
            .iter()
            .map(|metric| self.check_control(metric, rule, peer_noise))
            .collect_vec();
        // A control that fails on one metric casts doubt on all of them, except on memory. A busy
        // machine does not change what a process holds, so that answers only to its own control.
        let any_alarm = checks.iter().find_map(|check| check.alarm.as_ref());
        let memory_alarm = (self.metrics.iter().zip(&checks))
            .filter(|(metric, _)| *metric.name == Metric::PeakMemory)
            .find_map(|(_, check)| check.alarm.as_ref());
        let disturbances = runs::disturbances(self.run);

        let mut all = Vec::new();
        for pair in pairs {
            let mut of_pair = self.compare_metrics(pair, &checks, rule);
            if self.run.ending == Ending::Verified {
                of_pair.push(self.only_verified(pair));
            } else if self.metrics.is_empty() {
                of_pair.push(self.untimed(pair));
            }
            of_pair.extend(self.unchecked_output(pair));
            for comparison in &mut of_pair {
                let alarm = if comparison.is_of_memory() {
                    memory_alarm
                } else {
                    any_alarm
                };
                self.overrule(comparison, pair, alarm);
                if comparison.verdict() == Verdict::Undecided {
                    comparison.notes.extend(disturbances.iter().cloned());
                }
            }
            all.extend(of_pair);
        }
        all
    }

    /// The verdicts on a pair for each metric, going by the samples alone. `checks` has what each
    /// metric's control showed.
    fn compare_metrics(
        &self,
        pair: &Pair,
        checks: &[ControlCheck],
        rule: &Rule,
    ) -> Vec<Comparison> {
        let mut all = Vec::new();
        for (metric, check) in self.metrics.iter().zip(checks) {
            all.push(self.compare_metric(pair, metric, &check.noise, rule));
        }
        let index_of = |name: Metric| self.metrics.iter().position(|metric| *metric.name == name);
        let (Some(steps), Some(span)) = (index_of(Metric::QuickestSteps), index_of(Metric::Span))
        else {
            return all;
        };
        // A script's quickest steps are steadier than its `span`. Once they are found slower, a loss
        // in `span` is no longer one suspect among hundreds, and needs less evidence of its own.
        if all[steps].verdict() == Verdict::Slower && all[span].verdict() == Verdict::Undecided {
            let rule = rule.for_confirming();
            let mut retested =
                self.compare_metric(pair, &self.metrics[span], &checks[span].noise, &rule);
            if retested.verdict() == Verdict::Slower {
                retested.notes.push(CONFIRMED_NOTE.into());
                all[span] = retested;
            }
        }
        // A cell that launches other kernels than its baseline has no such samples, and needs none.
        if all[steps].change.is_none() {
            all.remove(steps);
        }
        all
    }

    /// The comparison of a pair in a run that compared what kernels compute, and timed nothing. It
    /// is `same` if any kernel was checked. A kernel that is wrong overrules that.
    fn only_verified(&self, pair: &Pair) -> Comparison {
        let conclusion = match self.benchmark.verification_of(pair) {
            Some(verification) if verification.has_checked_any() => Conclusion::Same,
            Some(verification) => Conclusion::Unmeasured(UnmeasuredReason::Unchecked(
                verification.why_nothing_was_checked(),
            )),
            None => Conclusion::Unmeasured(UnmeasuredReason::NotRun("it was not verified".into())),
        };
        Comparison {
            metric: Some(Metric::Output),
            values: Values::default(),
            conclusion,
            ..self.untimed(pair)
        }
    }

    /// Tests a metric's control like any other cell. It is the baseline again, so a change in it
    /// means that the machine is too noisy to trust. Its rounds also tell the metric's noise.
    fn check_control(
        &self,
        metric: &ObservedMetric<'a>,
        rule: &Rule,
        peer_noise: &PeerNoise,
    ) -> ControlCheck {
        let of_peers = peer_noise
            .get(metric.noise_kind())
            .copied()
            .unwrap_or_default();
        let Some(control) = self.control(metric) else {
            return ControlCheck {
                noise: of_peers,
                alarm: None,
            };
        };
        let TestInput {
            evidence,
            threshold,
        } = control.input;
        let noise = Noise {
            peers: of_peers.peers,
            ..Noise::of_control(&evidence)
        };
        let decision = rule.decide(&evidence, &Noise::default(), threshold);
        let has_moved = matches!(decision.verdict, Verdict::Slower | Verdict::Faster);
        // A metric that only informs, such as a first run's time, says nothing of the others.
        // Nor does one that has too few trusted rounds so far.
        if !has_moved || metric.series.informs || self.awaits_rounds(metric) {
            return ControlCheck { noise, alarm: None };
        }
        let alarm = UnmeasuredReason::Withheld {
            cell: control.cell.clone(),
            metric: metric.name.clone(),
            ratio: decision.ratio,
        };
        ControlCheck {
            noise,
            alarm: Some(alarm),
        }
    }

    /// Whether a metric must stay undecided for now, since it has too few rounds to know its noise
    /// and the run may still add more. Either its other rounds were left out for disagreeing, or it
    /// is a program's `wall`, whose plain runs have been put off.
    fn awaits_rounds(&self, metric: &ObservedMetric) -> bool {
        let rounds = metric.blocks.len();
        let is_put_off = *metric.name == Metric::Wall && rounds < self.run.rounds as usize;
        (metric.has_rounds_set_aside() || is_put_off)
            && rounds <= FEW_ROUNDS as usize
            && !self.run.has_ended()
    }

    /// The comparison of a pair for which nothing was timed. All other comparisons start from it.
    fn untimed(&self, pair: &Pair) -> Comparison {
        let reason = match &self.run.ending {
            Ending::NotMeasured(reason) => reason.clone(),
            Ending::Interrupted if self.run.rounds == 0 => {
                "interrupted before the first round ended".into()
            }
            _ => "there are no samples".into(),
        };
        // A part that takes next to none of its program's time does not gate, and nor does a
        // benchmark that only gives context.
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
            values: Values {
                unit: NANOSECONDS.into(),
                ..Values::default()
            },
            conclusion: Conclusion::Unmeasured(UnmeasuredReason::NotRun(reason)),
            notes: [&self.benchmark.notes[..], &self.benchmark.method_notes].concat(),
            metric: None,
            change: None,
            accepted: None,
        }
    }

    /// The verdict on a pair of cells for one metric, going by its samples alone. Wrong output or a
    /// failure may overrule it later.
    fn compare_metric(
        &self,
        pair: &Pair,
        metric: &ObservedMetric,
        noise: &Noise,
        rule: &Rule,
    ) -> Comparison {
        let mut comparison = self.untimed(pair);
        comparison.metric = Some(metric.name.clone());
        comparison.values = Values {
            unit: metric.series.unit.clone(),
            higher_is_better: metric.series.higher_is_better,
            baseline: metric.value(pair.baseline),
            cell: metric.value(pair.cell),
            baseline_level: None,
        };
        // Some metrics, such as a first run's time, only give context.
        if metric.series.informs {
            comparison.gated = false;
            comparison.minor = true;
        }
        if let Some(input) = self.test_input(metric, &pair.cell.itself(), pair.baseline) {
            apply_test(&mut comparison, metric, &input, noise, rule);
        }
        // The verdict waits for the next number of rounds at which results are judged.
        if self.awaits_rounds(metric) {
            let second_look = LOOKS[1] as usize;
            comparison.conclusion = Conclusion::Undecided {
                doubt: Doubt::Rounds(second_look),
                rounds_to_show_change: Some(second_look),
            };
        }
        // A cell that is slower on the samples that are there needs no others to show it.
        if comparison.verdict() != Verdict::Slower
            && let Some(why) = metric.why_samples_lack(pair)
        {
            comparison.conclusion = Conclusion::Unmeasured(UnmeasuredReason::NoSamples(why));
        }
        comparison
    }

    /// An unmeasured comparison on the metric `output`, if the pair's outputs could not be checked
    /// against each other. There is none where the design asks about a single metric. It keeps the
    /// gate from passing on timings alone.
    fn unchecked_output(&self, pair: &Pair) -> Option<Comparison> {
        if self.design.focus.is_some() {
            return None;
        }
        let check = self.benchmark.output_objection(pair)?;
        let Agreement::Unchecked(why) = &check.agreement else {
            return None;
        };
        Some(Comparison {
            metric: Some(Metric::Output),
            values: Values::default(),
            conclusion: Conclusion::Unmeasured(UnmeasuredReason::Unchecked(why.clone())),
            ..self.untimed(pair)
        })
    }
}

/// Applies the statistical test, and writes its conclusion, figures and caveats into `comparison`.
fn apply_test(
    comparison: &mut Comparison,
    metric: &ObservedMetric,
    input: &TestInput,
    noise: &Noise,
    rule: &Rule,
) {
    let TestInput {
        evidence,
        threshold,
    } = input;
    // The rule takes an increase to be the worse.
    let decision = if metric.series.higher_is_better {
        rule.decide(&evidence.inverted(), noise, *threshold)
    } else {
        rule.decide(evidence, noise, *threshold)
    };
    let mut rounds = &evidence.typical;
    if decision.basis == Basis::Stalls {
        // The verdict rests on plain means, so the figures beside it must be plain means too.
        rounds = &evidence.plain;
        comparison.values.baseline = metric.plain_mean(&comparison.baseline);
        comparison.values.cell = metric.plain_mean(&comparison.cell);
    }
    comparison.conclusion = conclusion(&decision);
    comparison.change = Some(change(&decision, metric, rounds, *threshold));

    if let Some(note) = note_on_basis(decision.basis) {
        comparison.notes.push(note.into());
    }
    if matches!(rounds, Rounds::Unpaired { .. }) {
        let note = "the cells did not run together, so drift is not cancelled";
        comparison.notes.push(note.into());
    }
    if metric.has_rounds_set_aside() {
        let note = if metric.series.blocks.iter().any(|block| block.held) {
            holding::SET_ASIDE_NOTE
        } else {
            sharing::SET_ASIDE_NOTE
        };
        comparison.notes.push(note.into());
    }
}

/// The conclusion that a report gives for a decision of the statistical test.
fn conclusion(decision: &Decision) -> Conclusion {
    if let Some(doubt) = decision.doubt {
        return Conclusion::Undecided {
            doubt,
            rounds_to_show_change: decision.rounds_to_show_change,
        };
    }
    match decision.verdict {
        Verdict::Slower => Conclusion::Slower,
        Verdict::Faster => Conclusion::Faster,
        _ => Conclusion::Same,
    }
}

/// The figures of the statistical test as a report gives them, which is as ratios of cell ÷
/// baseline. A metric that is better when higher was inverted for the test, so its ratios are
/// inverted back here.
fn change(decision: &Decision, metric: &ObservedMetric, rounds: &Rounds, threshold: f64) -> Change {
    let round_ratios = match rounds {
        Rounds::Paired(log_ratios) => log_ratios.iter().map(|log| log.exp()).collect(),
        Rounds::Unpaired { .. } => Vec::new(),
    };
    let mut change = Change {
        ratio: decision.ratio,
        low: decision.low,
        high: decision.high,
        threshold,
        rounds: rounds.count(),
        round_ratios,
        bound: Some(decision.bound),
    };
    if metric.series.higher_is_better {
        change.ratio = decision.ratio.recip();
        change.low = decision.high.recip();
        change.high = decision.low.recip();
    }
    change
}

/// The caveat that a reader needs if a decision does not rest on what it usually does.
fn note_on_basis(basis: Basis) -> Option<&'static str> {
    match basis {
        Basis::TypicalTurns => None,
        Basis::Stalls => {
            Some("stalls recur from round to round, so these figures are of plain means")
        }
        Basis::BorrowedNoise => {
            Some("with so few rounds, the noise is learnt from the control and other benchmarks")
        }
        Basis::AssumedNoise => {
            Some("too few rounds to measure the noise, so it is assumed (--noise)")
        }
    }
}
