//! The largest slowdown that a comparison's rounds have not ruled out. The gate goes by this, and not by the
//! estimate, so that noise cannot pass for good news.

use super::stats::{Estimate, rounds_needed};

/// Every gated comparison must rule out a slowdown of this much, or of twice its threshold if that is more.
const LARGE_LOSS: f64 = 0.10;
/// The chance that a slowdown is wrongly ruled out by samples that are judged once.
pub const TAIL_OF_ONE_LOOK: f64 = 0.05;
/// A run stops at the first look that rules it out. With this at each look, the chance over all is as above.
pub const TAIL_OF_EACH_LOOK: f64 = 0.006;

/// As a fraction: 0.1 is 10% slower.
pub fn large_loss(threshold: f64) -> f64 {
    LARGE_LOSS.max(2.0 * threshold)
}

/// Its figures are logarithms of ratios in which higher is worse.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub estimate: Estimate,
    pub tail: f64,
    pub rounds: usize,
    /// The change in the plain means. The estimate leaves out stalls, and they too must not add up to a large loss.
    pub with_stalls: f64,
}

impl Bound {
    /// The largest loss that is not ruled out, as a fraction.
    pub fn loss(&self) -> f64 {
        let (_, high) = self.estimate.interval(self.tail);
        high.max(self.with_stalls).exp_m1()
    }

    /// The rounds in all that would rule out `loss`, if the mean and the noise stayed as they are.
    pub fn rounds_to_rule_out(&self, loss: f64) -> Option<usize> {
        let limit = loss.ln_1p();
        let for_noise = rounds_needed(self.estimate, self.rounds, self.tail, limit - self.estimate.mean)?;
        // A stall that does not come again is spread over more and more rounds.
        let stalls = self.with_stalls - self.estimate.mean;
        let for_stalls = self.rounds as f64 * stalls / (limit - self.estimate.mean);
        Some(for_noise.max(for_stalls.ceil() as usize))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bound(rounds: &[f64]) -> Bound {
        let estimate = Estimate::of(rounds);
        Bound { estimate, tail: TAIL_OF_ONE_LOOK, rounds: rounds.len(), with_stalls: estimate.mean }
    }

    #[test]
    fn it_is_the_one_sided_interval_of_students_t() {
        // The mean is 0.02, its error 0.01291, and t with 3 degrees of freedom leaves out 5% at 2.353.
        let found = bound(&[-0.01, 0.01, 0.03, 0.05]).loss().ln_1p();
        assert!((found - 0.05038).abs() < 1e-5, "{found}");
    }

    #[test]
    fn a_stall_counts_until_enough_rounds_have_spread_it() {
        let stalled = Bound { with_stalls: 0.3, ..bound(&[0.001, -0.001].repeat(3)) };
        assert!(stalled.loss() > 0.3);
        assert_eq!(stalled.rounds_to_rule_out(0.1), Some(19));
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn the_rounds_that_it_asks_for_are_enough(centre in -0.05..0.05f64, noise in 0.05..0.3f64) {
            let rounds = |count: usize| [centre - noise, centre + noise].repeat(count.div_ceil(2));
            let needed = bound(&rounds(6)).rounds_to_rule_out(0.1).unwrap();
            prop_assert!(bound(&rounds(needed)).loss() < 0.1);
        }
    }
}
