//! The verdict on one comparison. docs/method.md gives the reason for each step.

use schemars::JsonSchema;
use serde::Serialize;

use super::evidence::{Evidence, Rounds};
use super::stats::{Estimate, standard_deviation, t_quantile};

/// The rounds after which a run asks for verdicts.
pub const LOOKS: [u32; 5] = [6, 9, 13, 20, 30];
/// The chance that a whole run of identical cells raises any alarm.
const ALARM_RATE: f64 = 0.05;
/// The chance, at each look, that a change as large as the threshold is called `same`.
const SAME_RATE: f64 = 0.01;
/// With fewer degrees of freedom than this, the noise is assumed.
const LEAST_FREEDOM: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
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
    pub assumed_noise: bool,
    pub doubt: Option<Doubt>,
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
        Self { tail: ALARM_RATE / tests.max(1) as f64 / 2.0, noise }
    }

    /// `control` is the standard deviation between rounds of a cell against itself.
    pub fn decide(&self, evidence: &Evidence, control: f64, threshold: f64) -> Decision {
        let own = self.estimate(&evidence.rounds);
        let rounds = evidence.rounds.count();
        // Timings that flip between two levels can agree for a few rounds by chance.
        let wary = Estimate { error: own.error.max(control / (rounds as f64).sqrt()), ..own };
        let (low, high) = wary.interval(self.tail);
        let (limit, half) = (threshold.ln_1p(), (threshold / 2.0).ln_1p());
        let (same_low, same_high) = own.interval(SAME_RATE);
        let inside = -limit < same_low && same_high < limit;

        let (verdict, doubt) = if own.mean >= limit && low > half {
            (Verdict::Slower, None)
        } else if own.mean <= -limit && high < -half {
            (Verdict::Faster, None)
        } else if inside && evidence.plain.abs() < limit {
            (Verdict::Same, None)
        } else if inside {
            (Verdict::Undecided, Some(Doubt::Stalls(evidence.plain.exp())))
        } else if own.mean.abs() >= limit {
            (Verdict::Undecided, Some(rounds_needed(wary, rounds, self.tail, own.mean.abs() - half)))
        } else {
            (Verdict::Undecided, Some(rounds_needed(own, rounds, SAME_RATE, limit - own.mean.abs())))
        };
        let assumed_noise = own.freedom.is_infinite();
        Decision { verdict, ratio: own.mean.exp(), low: low.exp(), high: high.exp(), assumed_noise, doubt }
    }

    fn estimate(&self, rounds: &Rounds) -> Estimate {
        let (measured, freedom, sizes) = match rounds {
            Rounds::Paired(ratios) => (Estimate::of(ratios), ratios.len() as f64 - 1.0, [ratios.len(); 2]),
            Rounds::Unpaired { cell, baseline } => {
                let sizes = [cell.len(), baseline.len()];
                let [cell, baseline] = [cell, baseline].map(|values| Estimate::of(values));
                let measured = if sizes.contains(&1) {
                    // A single run is taken to be as noisy as those on the other side.
                    let (error, freedom) = (cell.error + baseline.error, cell.freedom + baseline.freedom);
                    Estimate {
                        mean: cell.mean - baseline.mean,
                        error: error * (freedom + 2.0).sqrt(),
                        freedom,
                    }
                } else {
                    cell.minus(baseline)
                };
                (measured, cell.freedom + baseline.freedom, sizes)
            }
        };
        if freedom >= LEAST_FREEDOM {
            return measured;
        }
        let assumed = self.noise * sizes.iter().map(|size| 1.0 / *size as f64).sum::<f64>().sqrt();
        Estimate { error: assumed.max(measured.error), freedom: f64::INFINITY, ..measured }
    }
}

/// The change whose interval would clear half of it at the last look, if rounds were as noisy as these.
pub fn smallest_change(rounds: &[f64], comparisons: usize) -> f64 {
    let (most, tail) = (f64::from(LOOKS[LOOKS.len() - 1]), Rule::new(comparisons * LOOKS.len(), 0.0).tail);
    (2.0 * t_quantile(tail, most - 1.0) * standard_deviation(rounds) / most.sqrt()).exp_m1()
}

/// When the margin would shrink to `gap`, if the mean and the noise stayed as they are.
fn rounds_needed(estimate: Estimate, held: usize, tail: f64, gap: f64) -> Doubt {
    let deviation = estimate.error * (held as f64).sqrt();
    let enough =
        |rounds: &usize| t_quantile(tail, *rounds as f64 - 1.0) * deviation / (*rounds as f64).sqrt() < gap;
    let candidates =
        [4, 6, 9, 13, 20, 30, 50, 100, 200, 500, 1000].into_iter().filter(|rounds| *rounds > held);
    candidates.into_iter().find(enough).map_or(Doubt::AtThreshold, Doubt::Rounds)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::judge::stats::mean;

    fn paired(rounds: &[f64]) -> Evidence {
        Evidence { rounds: Rounds::Paired(rounds.to_vec()), plain: mean(rounds) }
    }

    fn verdict(evidence: &Evidence, control: f64) -> Verdict {
        Rule::new(5, 0.1).decide(evidence, control, 0.03).verdict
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
            Rule::new(LOOKS.len(), 0.1).decide(&paired(&rounds), 0.0, 0.999 * share * smallest).verdict
        });
        assert_eq!(verdicts, [Verdict::Slower, Verdict::Undecided]);
    }

    #[test]
    fn a_noisy_control_holds_an_alarm_back() {
        assert_eq!(verdict(&around(0.05), 0.03), Verdict::Undecided);
    }

    #[test]
    fn rare_stalls_are_never_the_same() {
        let stalling = Evidence { plain: 0.2, ..around(0.0) };
        assert_eq!(Rule::new(5, 0.1).decide(&stalling, 0.0, 0.03).doubt, Some(Doubt::Stalls(0.2f64.exp())));
    }

    #[test]
    fn from_one_run_only_a_large_change_is_believed() {
        let rule = Rule::new(300, 0.1);
        let [doubled, tenth, equal] =
            [2f64.ln(), 0.1, 0.0].map(|change| rule.decide(&paired(&[change]), 0.0, 0.03));
        assert!(doubled.assumed_noise);
        assert_eq!(
            [doubled, tenth, equal].map(|it| it.verdict),
            [Verdict::Slower, Verdict::Undecided, Verdict::Undecided]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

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
            let evidence = Evidence { rounds: Rounds::Unpaired { cell, baseline }, plain: 0.0 };
            let [few, many] = [1, 100].map(|tests| Rule::new(tests, 0.1).decide(&evidence, 0.0, 0.03));
            prop_assert!(many.low <= few.low && few.low < few.ratio && few.ratio < few.high && few.high <= many.high);
        }
    }
}
