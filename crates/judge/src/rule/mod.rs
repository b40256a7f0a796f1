//! The statistical test that gives one comparison its verdict. docs/method.md gives the reason for
//! each step.
//!
//! All changes here are logarithms of ratios, in which higher is worse.

mod estimate;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::Serialize;

use crate::bound::{Bound, TAIL_OF_EACH_LOOK, TAIL_OF_ONE_LOOK};
use crate::evidence::{Evidence, Rounds};
use crate::looks::{LOOKS, MOST_ROUNDS};
use crate::noise::{Noise, Spread};
use crate::stats::{Estimate, rounds_needed, standard_deviation, t_quantile};
use estimate::{LEAST_FREEDOM, with_least_noise};

/// The chance that a whole run of identical cells raises any alarm.
const ALARM_RATE: f64 = 0.05;
/// The chance, at each look, that a change as large as the threshold is called `same`.
const SAME_RATE: f64 = 0.01;
/// The chance, at each look, that a slowdown is wrongly confirmed which another test has found.
const CONFIRMING_TAIL: f64 = 0.025;

/// What a comparison found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Wrong,
    Slower,
    Faster,
    Unmeasured,
    Undecided,
    Same,
}

/// The error rates at which the comparisons of one run are judged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    /// The probability that each side of one comparison's interval leaves out.
    alarm_tail: f64,
    /// The probability that the gate's bound leaves out. All comparisons must clear their bounds,
    /// so it does not shrink with their number.
    bound_tail: f64,
    /// The standard deviation between runs, for where there are too few to measure it.
    assumed_noise: f64,
}

/// The outcome of the test on one comparison.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decision {
    /// The verdict, in which `Slower` means that the cell's figure is the larger.
    pub verdict: Verdict,
    /// The estimate of cell ÷ baseline. `low` and `high` are the ends of its interval.
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
    pub bound: Bound,
    pub basis: Basis,
    /// Why the verdict is `Undecided`, if it is.
    pub doubt: Option<Doubt>,
    /// For an undecided comparison, the total number of rounds that would show a change, were it a
    /// standard error larger than it seems.
    pub rounds_to_show_change: Option<usize>,
}

/// What the figures of a decision rest on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    /// They are of trimmed means, with the noise that the comparison's own rounds show.
    TypicalTurns,
    /// Stalls recur, so they are of plain means.
    Stalls,
    /// There are few rounds, so the noise is learnt from the control or from other benchmarks.
    BorrowedNoise,
    /// There are few rounds and nothing better to go by, so the noise is assumed.
    AssumedNoise,
}

/// Why a comparison is undecided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// About this many rounds in all would settle it.
    Rounds(usize),
    /// It is too near the threshold, or too noisy, for more rounds to help.
    AtThreshold,
    /// Typical turns agree, but the plain means are this ratio apart.
    Stalls(f64),
}

impl Rule {
    /// The rule for a run that makes `tests` tests, counting every comparison at every look. The
    /// chance of a false alarm is split evenly over both sides of them all (Bonferroni).
    pub fn new(tests: usize, assumed_noise: f64) -> Self {
        Self {
            alarm_tail: ALARM_RATE / tests.max(1) as f64 / 2.0,
            bound_tail: TAIL_OF_EACH_LOOK,
            assumed_noise,
        }
    }

    /// The rule for samples whose number was not chosen by looking at them, such as those of
    /// another harness. Their bounds need no allowance for repeated looks.
    pub fn for_one_look(tests: usize, assumed_noise: f64) -> Self {
        Self {
            bound_tail: TAIL_OF_ONE_LOOK,
            ..Self::new(tests, assumed_noise)
        }
    }

    /// The rule for confirming a slowdown that another test of the run has found. That one has paid
    /// for the number of tests, so identical cells raise no more alarms than before.
    pub fn for_confirming(&self) -> Self {
        Self {
            alarm_tail: CONFIRMING_TAIL,
            ..*self
        }
    }

    /// Decides whether a cell differs from its baseline by `threshold`, which is a fraction.
    ///
    /// The verdict normally goes by typical turns, whose trimmed means leave out spikes. Where the
    /// plain means tell another story, they are tested too, so that stalls are not overlooked.
    pub fn decide(&self, evidence: &Evidence, noise: &Noise, threshold: f64) -> Decision {
        let log_threshold = threshold.ln_1p();
        let plain_change = evidence.plain.change();
        let mut typical = self.decide_on(
            &evidence.typical,
            noise,
            noise.typical_control_deviation,
            threshold,
        );
        typical.bound.with_stalls = plain_change;

        let means_disagree =
            (plain_change - evidence.typical.change()).abs() >= log_threshold / 2.0;
        if means_disagree && evidence.plain.count() > 1 {
            // The noise of plain means cannot be borrowed, since a single spike makes it.
            let plain = self.decide_on(
                &evidence.plain,
                &Noise::default(),
                noise.plain_control_deviation,
                threshold,
            );
            if plain_means_prevail(evidence, &plain, &typical, log_threshold) {
                return Decision {
                    basis: Basis::Stalls,
                    ..plain
                };
            }
        }
        if typical.verdict == Verdict::Same && plain_change.abs() >= log_threshold {
            // The very next round may show whether the stalls recur.
            return Decision {
                verdict: Verdict::Undecided,
                doubt: Some(Doubt::Stalls(plain_change.exp())),
                rounds_to_show_change: Some(evidence.plain.count() + 1),
                ..typical
            };
        }
        typical
    }

    /// Gives a verdict and its interval by Student's t on one number a round, which is either a
    /// trimmed mean, without spikes, or a plain one, in which stalls count. `control_deviation` is
    /// the standard deviation between rounds of the baseline against itself, for the same kind of
    /// mean.
    fn decide_on(
        &self,
        rounds: &Rounds,
        noise: &Noise,
        control_deviation: f64,
        threshold: f64,
    ) -> Decision {
        let (own, basis) = self.estimate(rounds, noise);
        // Timings that flip between two levels can agree for a few rounds by chance, so an alarm
        // must also stand up to the control's noise.
        let control_error = control_deviation / (rounds.count() as f64).sqrt();
        let for_alarm = Estimate {
            error: own.error.max(control_error),
            ..own
        };
        let test = Test {
            for_alarm,
            for_same: keep_least_noise(own, basis, rounds, SAME_RATE),
            alarm_tail: self.alarm_tail,
            log_threshold: threshold.ln_1p(),
            log_half_threshold: (threshold / 2.0).ln_1p(),
            rounds: rounds.count(),
        };
        let interval = for_alarm.interval(self.alarm_tail);
        let mut decision = Decision {
            verdict: test.verdict(),
            ratio: own.mean.exp(),
            low: interval.low.exp(),
            high: interval.high.exp(),
            bound: Bound {
                estimate: keep_least_noise(for_alarm, basis, rounds, self.bound_tail),
                tail: self.bound_tail,
                rounds: rounds.count(),
                with_stalls: own.mean,
            },
            basis,
            doubt: None,
            rounds_to_show_change: None,
        };
        if decision.verdict == Verdict::Undecided {
            decision.doubt = Some(test.doubt());
            // Only a loss gets the benefit of the doubt. A gain is not worth the further rounds.
            let possible_size = own.mean.abs().max(own.mean + for_alarm.error);
            decision.rounds_to_show_change = test.rounds_to_show(possible_size);
        }
        decision
    }
}

/// One estimated change, set against its threshold.
struct Test {
    /// The change, with the noise that a verdict of `slower` or `faster` must overcome.
    for_alarm: Estimate,
    /// The same change, with the noise that a verdict of `same` must overcome.
    for_same: Estimate,
    alarm_tail: f64,
    log_threshold: f64,
    log_half_threshold: f64,
    /// The number of rounds so far.
    rounds: usize,
}

impl Test {
    /// The verdict of the test. A change counts if its estimate reaches the threshold and its
    /// interval clears half of that. The cells are the same if the interval is within the
    /// threshold.
    fn verdict(&self) -> Verdict {
        let change = self.for_alarm.mean;
        let alarm = self.for_alarm.interval(self.alarm_tail);
        let same = self.for_same.interval(SAME_RATE);
        if change >= self.log_threshold && alarm.low > self.log_half_threshold {
            Verdict::Slower
        } else if change <= -self.log_threshold && alarm.high < -self.log_half_threshold {
            Verdict::Faster
        } else if -self.log_threshold < same.low && same.high < self.log_threshold {
            Verdict::Same
        } else {
            Verdict::Undecided
        }
    }

    /// Says how many rounds an undecided test needs, if its estimate stays where it is: to show a
    /// change if that is beyond the threshold, or else to show that the cells are the same.
    fn doubt(&self) -> Doubt {
        let size = self.for_alarm.mean.abs();
        let needed = if size >= self.log_threshold {
            self.rounds_to_show(size)
        } else {
            rounds_needed(
                self.for_same,
                self.rounds,
                SAME_RATE,
                self.log_threshold - size,
            )
        };
        needed.map_or(Doubt::AtThreshold, Doubt::Rounds)
    }

    /// The total number of rounds after which a change of this size would be called slower or
    /// faster, which tells a run whether going on is worth it. It is `None` if the change is under
    /// the threshold, or if not even the longest run would show it.
    fn rounds_to_show(&self, size: f64) -> Option<usize> {
        if size >= self.log_threshold {
            let margin = size - self.log_half_threshold;
            rounds_needed(self.for_alarm, self.rounds, self.alarm_tail, margin)
        } else {
            None
        }
    }
}

/// Widens an estimate whose noise was borrowed from other timings, if its interval at `tail` would
/// be narrower than the least noise between processes allows. A few processes can agree by chance,
/// and must not pass for `same`.
///
/// That floor was first applied at the very small tail of `slower` and `faster`. At a larger tail,
/// an estimate with few degrees of freedom narrows faster than the floor does, and can undercut it.
fn keep_least_noise(estimate: Estimate, basis: Basis, rounds: &Rounds, tail: f64) -> Estimate {
    let floor = with_least_noise(rounds);
    if basis == Basis::BorrowedNoise && floor.interval(tail).high > estimate.interval(tail).high {
        floor
    } else {
        estimate
    }
}

/// Whether the decision on plain means, in which stalls count, is to be reported in place of that
/// on typical turns. Bad news prevails over good, so that neither kind of mean can hide a slowdown.
fn plain_means_prevail(
    evidence: &Evidence,
    plain: &Decision,
    typical: &Decision,
    log_threshold: f64,
) -> bool {
    match (plain.verdict, typical.verdict) {
        // The larger loss is reported, if there are enough rounds to know the plain means' noise.
        (Verdict::Slower, Verdict::Slower) => {
            let noise_is_measured = Spread::within(&evidence.plain).freedom >= LEAST_FREEDOM;
            noise_is_measured && plain.ratio > typical.ratio
        }
        (_, Verdict::Slower) => false,
        (Verdict::Slower, _) => true,
        // A gain from fewer stalls counts only once typical turns are shown to be the same.
        (Verdict::Faster, _) => typical.verdict == Verdict::Same,
        _ => stalls_in_every_round(evidence, log_threshold),
    }
}

/// Whether, in each of at least three paired rounds, stalls made the cell slower by more than the
/// threshold, on top of any loss in its typical turns. Such stalls are no chance spikes, so the
/// report gives the untrimmed means that show them.
fn stalls_in_every_round(evidence: &Evidence, log_threshold: f64) -> bool {
    let (Rounds::Paired(plain), Rounds::Paired(typical)) = (&evidence.plain, &evidence.typical)
    else {
        return false;
    };
    let mut rounds = plain.iter().zip(typical);
    plain.len() > 2 && rounds.all(|(plain, typical)| *plain > log_threshold + typical.max(0.0))
}

/// The smallest change, as a fraction, that a full run of so many `comparisons` could find if its
/// rounds were as noisy as these log ratios. `calibrate` reports it, to say what this machine can
/// resolve.
///
/// A change is found once its interval clears half of it, so this is twice the interval's margin
/// after [`MOST_ROUNDS`].
pub fn smallest_change(log_ratios: &[f64], comparisons: usize) -> f64 {
    let rounds = f64::from(MOST_ROUNDS);
    let tail = Rule::new(comparisons * LOOKS.len(), 0.0).alarm_tail;
    let quantile = t_quantile(tail, rounds - 1.0);
    (2.0 * quantile * standard_deviation(log_ratios) / rounds.sqrt()).exp_m1()
}
