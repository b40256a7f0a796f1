//! The verdict on one comparison. docs/method.md gives the reason for each step.

use schemars::JsonSchema;
use serde::Serialize;

use super::bound::{Bound, TAIL_OF_EACH_LOOK, TAIL_OF_ONE_LOOK};
use super::evidence::{Evidence, Rounds};
use super::looks::{LOOKS, MOST_ROUNDS};
use super::noise::{Noise, Spread};
use super::stats::{Estimate, rounds_needed, standard_deviation, t_quantile};

/// The chance that a whole run of identical cells raises any alarm.
const ALARM_RATE: f64 = 0.05;
/// The chance, at each look, that a change as large as the threshold is called `same`.
const SAME_RATE: f64 = 0.01;
/// With fewer degrees of freedom than this, a comparison's own rounds cannot tell its noise.
const LEAST_FREEDOM: f64 = 3.0;
/// What other benchmarks can add to that. They are only alike, so however many there are, it is little.
const BORROWED_FREEDOM: f64 = 5.0;
/// Between processes. A few can agree by chance, where placement or a second level of speed would not.
const LEAST_NOISE: f64 = 0.015;
/// The share of the assumed noise that is left where only other benchmarks' changes speak against it.
const LEAST_SHARE_OF_ASSUMED: f64 = 0.25;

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

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// What each side of one interval may leave out.
    tail: f64,
    /// The same for the gate's bound. All comparisons must clear theirs, so it does not shrink with their number.
    bound_tail: f64,
    /// The standard deviation between runs, where there are too few to measure it.
    noise: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Decision {
    /// `Slower` means larger.
    pub verdict: Verdict,
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
    pub bound: Bound,
    pub basis: Basis,
    pub doubt: Option<Doubt>,
    /// If undecided: the rounds in all that would show a change, were it a standard error larger than it seems.
    pub rounds_to_show_change: Option<usize>,
}

/// What the figures rest on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    TypicalTurns,
    /// Stalls recur, so the figures are of plain means.
    Stalls,
    BorrowedNoise,
    AssumedNoise,
}

/// Why a comparison is undecided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// About this many rounds in all would settle it.
    Rounds(usize),
    AtThreshold,
    /// Typical turns agree, but the plain means are this ratio apart.
    Stalls(f64),
}

impl Rule {
    /// `tests` counts every comparison at every look.
    pub fn new(tests: usize, noise: f64) -> Self {
        Self { tail: ALARM_RATE / tests.max(1) as f64 / 2.0, bound_tail: TAIL_OF_EACH_LOOK, noise }
    }

    /// For samples whose number was not chosen by looking at them.
    pub fn for_one_look(tests: usize, noise: f64) -> Self {
        Self { bound_tail: TAIL_OF_ONE_LOOK, ..Self::new(tests, noise) }
    }

    pub fn decide(&self, evidence: &Evidence, noise: &Noise, threshold: f64) -> Decision {
        let mut typical = self.decide_on(&evidence.typical, noise, noise.control[0], threshold);
        let (limit, plain_change) = (threshold.ln_1p(), evidence.plain.change());
        typical.bound.with_stalls = plain_change;
        // The noise of plain means cannot be borrowed, since one spike makes it.
        let is_measured = Spread::within(&evidence.plain).freedom >= LEAST_FREEDOM;
        let is_apart = (plain_change - evidence.typical.change()).abs() >= limit / 2.0;
        if is_apart && evidence.plain.count() > 1 {
            let plain = self.decide_on(&evidence.plain, &Noise::default(), noise.control[1], threshold);
            let always_stalls = matches!((&evidence.plain, &evidence.typical), (Rounds::Paired(plain), Rounds::Paired(typical))
                if plain.len() > 2 && plain.iter().zip(typical).all(|(plain, typical)| *plain > limit + typical.max(0.0)));
            let prevails = match (plain.verdict, typical.verdict) {
                (Verdict::Slower, Verdict::Slower) => is_measured && plain.ratio > typical.ratio,
                (_, Verdict::Slower) | (Verdict::Faster, Verdict::Faster) => false,
                (Verdict::Slower, _) => true,
                (Verdict::Faster, _) => typical.verdict == Verdict::Same,
                _ => always_stalls,
            };
            if prevails {
                return Decision { basis: Basis::Stalls, ..plain };
            }
        }
        if typical.verdict == Verdict::Same && plain_change.abs() >= limit {
            let (doubt, soon) = (Some(Doubt::Stalls(plain_change.exp())), Some(evidence.plain.count() + 1));
            return Decision { verdict: Verdict::Undecided, doubt, rounds_to_show_change: soon, ..typical };
        }
        typical
    }

    /// `control` is the standard deviation between rounds of a cell against itself.
    fn decide_on(&self, rounds: &Rounds, noise: &Noise, control: f64, threshold: f64) -> Decision {
        let ((own, basis), held) = (self.estimate(rounds, noise), rounds.count());
        // Timings that flip between two levels can agree for a few rounds by chance.
        let wary = Estimate { error: own.error.max(control / (held as f64).sqrt()), ..own };
        let (low, high) = wary.interval(self.tail);
        let (limit, half, size) = (threshold.ln_1p(), (threshold / 2.0).ln_1p(), own.mean.abs());
        // The least noise was applied at an alarm's rate. At this one, few degrees of freedom can undercut it.
        let at_least = |estimate: Estimate, tail: f64| match least_noise(rounds) {
            least if basis == Basis::BorrowedNoise && least.interval(tail).1 > estimate.interval(tail).1 => {
                least
            }
            _ => estimate,
        };
        let same = at_least(own, SAME_RATE);
        let (same_low, same_high) = same.interval(SAME_RATE);
        let to_show = |size: f64| rounds_needed(wary, held, self.tail, size - half).filter(|_| size >= limit);

        let (verdict, needed) = if own.mean >= limit && low > half {
            (Verdict::Slower, None)
        } else if own.mean <= -limit && high < -half {
            (Verdict::Faster, None)
        } else if -limit < same_low && same_high < limit {
            (Verdict::Same, None)
        } else if size >= limit {
            (Verdict::Undecided, to_show(size))
        } else {
            (Verdict::Undecided, rounds_needed(same, held, SAME_RATE, limit - size))
        };
        let is_open = verdict == Verdict::Undecided;
        Decision {
            verdict,
            ratio: own.mean.exp(),
            low: low.exp(),
            high: high.exp(),
            bound: Bound {
                estimate: at_least(wary, self.bound_tail),
                tail: self.bound_tail,
                rounds: held,
                with_stalls: own.mean,
            },
            basis,
            doubt: is_open.then(|| needed.map_or(Doubt::AtThreshold, Doubt::Rounds)),
            // A gain is not worth the benefit of the doubt.
            rounds_to_show_change: is_open.then(|| to_show(size.max(own.mean + wary.error))).flatten(),
        }
    }

    fn estimate(&self, rounds: &Rounds, noise: &Noise) -> (Estimate, Basis) {
        let own = Spread::within(rounds);
        let with = |variance: f64, freedom: f64| with_variance(rounds, variance, freedom);
        match rounds {
            _ if own.freedom < LEAST_FREEDOM => {}
            Rounds::Unpaired { cell, baseline } if rounds.count() > 1 => {
                return (Estimate::of(cell).minus(Estimate::of(baseline)), Basis::TypicalTurns);
            }
            // A single run is taken to be as noisy as those on the other side.
            _ => return (with(own.variance(), own.freedom), Basis::TypicalTurns),
        }

        let of_runs = |deviation: f64| 2.0 * deviation.powi(2);
        let near = own + noise.control_spread;
        let variance = near.variance().max(own.variance());
        let freedom = noise.peers.freedom.min(near.freedom + BORROWED_FREEDOM);
        let least_typical = of_runs(LEAST_SHARE_OF_ASSUMED * self.noise);
        let learnt = [
            (near.freedom >= LEAST_FREEDOM).then(|| with(variance, near.freedom)),
            (freedom > 0.0).then(|| with(variance.max(noise.peers.variance()), freedom)),
            noise.typical_change.map(|it| with(it.powi(2).max(least_typical), BORROWED_FREEDOM)),
        ];
        let margin = |it: &Estimate| it.interval(self.tail).1;
        let by_margin = |a: &Estimate, b: &Estimate| margin(a).total_cmp(&margin(b));
        let least = least_noise(rounds);
        let learnt =
            learnt.into_iter().flatten().min_by(by_margin).map(|it| std::cmp::max_by(it, least, by_margin));
        let assumed = with(of_runs(self.noise).max(variance), f64::INFINITY);
        match learnt.filter(|learnt| margin(learnt) < margin(&assumed)) {
            Some(learnt) => (learnt, Basis::BorrowedNoise),
            None => (assumed, Basis::AssumedNoise),
        }
    }
}

/// `variance` is of one round's log ratio.
fn with_variance(rounds: &Rounds, variance: f64, freedom: f64) -> Estimate {
    let sizes = match rounds {
        Rounds::Paired(ratios) => [ratios.len(); 2],
        Rounds::Unpaired { cell, baseline } => [cell.len(), baseline.len()],
    };
    let weight = sizes.iter().map(|size| 0.5 / *size as f64).sum::<f64>();
    Estimate { mean: rounds.change(), error: (variance * weight).sqrt(), freedom }
}

fn least_noise(rounds: &Rounds) -> Estimate {
    with_variance(rounds, 2.0 * LEAST_NOISE.powi(2), f64::INFINITY)
}

/// The change whose interval would clear half of it at the last look, if rounds were as noisy as these.
pub fn smallest_change(rounds: &[f64], comparisons: usize) -> f64 {
    let (most, tail) = (f64::from(MOST_ROUNDS), Rule::new(comparisons * LOOKS.len(), 0.0).tail);
    (2.0 * t_quantile(tail, most - 1.0) * standard_deviation(rounds) / most.sqrt()).exp_m1()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn paired(rounds: &[f64]) -> Evidence {
        Evidence::of(Rounds::Paired(rounds.to_vec()))
    }

    fn verdict(evidence: &Evidence, control: f64) -> Verdict {
        Rule::new(5, 0.1).decide(evidence, &Noise { control: [control; 2], ..Noise::default() }, 0.03).verdict
    }

    fn around(centre: f64) -> Evidence {
        paired(&[-0.002, 0.001, 0.0, 0.002, -0.001, 0.0].map(|noise| centre + noise))
    }

    #[test]
    fn a_change_must_be_both_large_and_certain() {
        let verdicts = [0.05, -0.05, 0.02, 0.029].map(|centre| verdict(&around(centre), 0.0));
        assert_eq!(verdicts, [Verdict::Slower, Verdict::Faster, Verdict::Same, Verdict::Undecided]);
        assert_eq!(verdict(&paired(&[0.2, -0.1, 0.15, 0.0, 0.1, -0.05]), 0.0), Verdict::Undecided);
    }

    #[test]
    fn the_smallest_change_is_where_a_full_run_starts_to_decide() {
        let noise = [0.01, -0.01].repeat(15);
        let smallest = smallest_change(&noise, 1);
        let verdicts = [1.05, 0.95].map(|share| {
            let rounds = Vec::from_iter(noise.iter().map(|noise| noise + (share * smallest).ln_1p()));
            Rule::new(LOOKS.len(), 0.1)
                .decide(&paired(&rounds), &Noise::default(), 0.999 * share * smallest)
                .verdict
        });
        assert_eq!(verdicts, [Verdict::Slower, Verdict::Undecided]);
    }

    #[test]
    fn a_noisy_control_holds_an_alarm_back() {
        assert_eq!(verdict(&around(0.05), 0.03), Verdict::Undecided);
    }

    #[test]
    fn stalls_are_a_slowdown_if_they_recur_and_never_the_same_if_they_do_not() {
        let decide = |plain: &[f64]| {
            let evidence = Evidence { plain: Rounds::Paired(plain.to_vec()), ..around(0.0) };
            Rule::new(5, 0.1).decide(&evidence, &Noise::default(), 0.03)
        };
        let once = decide(&[0.0, 0.0, 1.5, 0.0, 0.0, 0.0]);
        assert_eq!((once.verdict, once.doubt), (Verdict::Undecided, Some(Doubt::Stalls(0.25f64.exp()))));
        let always = decide(&[0.5, 0.6, 0.4, 0.5, 0.6, 0.4]);
        assert_eq!((always.verdict, always.basis), (Verdict::Slower, Basis::Stalls));
        let erratic = decide(&[0.1, 2.0, 0.1, 0.1, 0.2, 0.1]);
        assert!(erratic.verdict == Verdict::Undecided && erratic.ratio > 1.5);
    }

    #[test]
    fn a_quiet_control_decides_a_tenth_after_two_rounds() {
        let [quiet, noisy] = [[0.0002, -0.0001], [0.05, -0.03]].map(|control| {
            let noise = Noise::of_control(&paired(&control));
            Rule::new(300, 0.1).decide(&paired(&[0.0953, 0.0951]), &noise, 0.02).verdict
        });
        assert_eq!([quiet, noisy], [Verdict::Slower, Verdict::Undecided]);
    }

    #[test]
    fn from_one_run_only_a_large_change_is_believed() {
        let rule = Rule::new(300, 0.1);
        let [doubled, tenth, equal] =
            [2f64.ln(), 0.1, 0.0].map(|change| rule.decide(&paired(&[change]), &Noise::default(), 0.03));
        assert_eq!(doubled.basis, Basis::AssumedNoise);
        assert_eq!(
            [doubled, tenth, equal].map(|it| it.verdict),
            [Verdict::Slower, Verdict::Undecided, Verdict::Undecided]
        );
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn swapping_the_cells_mirrors_the_verdict(
            centre in -0.1..0.1f64,
            noise in prop::collection::vec(-0.02..0.02f64, 1..30),
        ) {
            let rounds: Vec<f64> = noise.iter().map(|noise| centre + noise).collect();
            let mirrored = match verdict(&paired(&rounds), 0.0) {
                Verdict::Slower => Verdict::Faster,
                Verdict::Faster => Verdict::Slower,
                other => other,
            };
            prop_assert_eq!(verdict(&paired(&rounds.iter().map(|log| -log).collect::<Vec<_>>()), 0.0), mirrored);
        }

        #[test]
        fn the_interval_holds_the_ratio_and_widens_with_more_tests(
            cell in prop::collection::vec(1.0..1.5f64, 1..8),
            baseline in prop::collection::vec(1.0..1.5f64, 1..8),
        ) {
            let evidence = Evidence::of(Rounds::Unpaired { cell, baseline });
            let [few, many] = [1, 100].map(|tests| Rule::new(tests, 0.1).decide(&evidence, &Noise::default(), 0.03));
            prop_assert!(many.low <= few.low && few.low < few.ratio && few.ratio < few.high && few.high <= many.high);
        }
    }

    #[test]
    fn one_round_is_never_the_same_however_well_its_control_happens_to_agree() {
        let one = |ratio: f64| Evidence::of(Rounds::Paired(vec![ratio]));
        for control in (1..100).map(|step| f64::from(step) * 1e-4) {
            let noise = Noise::of_control(&one(control));
            let noise = Noise { peers: noise.control_spread, ..noise };
            assert_eq!(
                Rule::new(10, 0.1).decide(&one(0.0), &noise, 0.03).verdict,
                Verdict::Undecided,
                "{control}"
            );
        }
    }
}
