//! The largest slowdown that a comparison's rounds have not ruled out. The gate goes by this bound,
//! and not by the estimate, so that noise cannot pass for good news.

use crate::stats::{Estimate, rounds_needed};

/// Every gated comparison must rule out a slowdown of this much, or of twice its threshold if that
/// is more.
const LARGE_LOSS: f64 = 0.10;
/// The chance that a slowdown is wrongly ruled out by samples that are judged once.
pub(crate) const TAIL_OF_ONE_LOOK: f64 = 0.05;
/// The same chance at each look of a run. A run stops at the first look that rules the slowdown
/// out, which favours luck. With this chance at each, that over all looks is [`TAIL_OF_ONE_LOOK`].
pub(crate) const TAIL_OF_EACH_LOOK: f64 = 0.006;

/// The slowdown that a gated comparison with this threshold must rule out for the gate to pass.
/// Both are fractions: 0.1 is 10% slower.
pub(crate) fn large_loss(threshold: f64) -> f64 {
    LARGE_LOSS.max(2.0 * threshold)
}

/// A one-sided confidence bound on a comparison's slowdown. Its figures are logarithms of ratios in
/// which higher is worse.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub(crate) estimate: Estimate,
    /// The chance that the true slowdown lies above the bound.
    pub(crate) tail: f64,
    /// The number of rounds that the estimate rests on.
    pub(crate) rounds: usize,
    /// The change in the plain means. The estimate leaves out stalls, and they too must not add up
    /// to a large loss.
    pub(crate) with_stalls: f64,
}

impl Bound {
    /// The largest loss that is not ruled out, as a fraction. It is the upper end of the estimate's
    /// interval, or the change with stalls counted if that is more.
    pub(crate) fn loss(&self) -> f64 {
        let high = self.estimate.interval(self.tail).high;
        high.max(self.with_stalls).exp_m1()
    }

    /// The total number of rounds that would rule out a slowdown by the fraction `loss`, if the
    /// mean and the noise stayed as they are. It is `None` if not even the longest run would. The
    /// gate advises a larger `--budget` from it.
    pub(crate) fn rounds_to_rule_out(&self, loss: f64) -> Option<usize> {
        let headroom = loss.ln_1p() - self.estimate.mean;
        let for_noise = rounds_needed(self.estimate, self.rounds, self.tail, headroom)?;
        // A stall is a rare, very slow batch, which the estimate leaves out.
        // A stall that does not come again is spread over more and more rounds.
        let stalls = self.with_stalls - self.estimate.mean;
        let for_stalls = self.rounds as f64 * stalls / headroom;
        Some(for_noise.max(for_stalls.ceil() as usize))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The upper confidence bound on a slowdown, for rounds with these log ratios. They have no
    /// stalls and are judged once, so a test can check it against the textbook interval.
    fn bound(rounds: &[f64]) -> Bound {
        let estimate = Estimate::of(rounds);
        Bound {
            estimate,
            tail: TAIL_OF_ONE_LOOK,
            rounds: rounds.len(),
            with_stalls: estimate.mean,
        }
    }

    #[test]
    fn the_bound_is_the_one_sided_interval_of_students_t() {
        // The mean is 0.02 and its error 0.01291. With 3 degrees of freedom, t exceeds 2.353 with a
        // probability of 5%.
        let found = bound(&[-0.01, 0.01, 0.03, 0.05]).loss().ln_1p();
        assert!((found - 0.05038).abs() < 1e-5, "{found}");
    }

    /// A rare, very slow batch is trimmed from the estimate but raises the plain mean. It must keep
    /// the gate from ruling out a slowdown until further rounds have diluted it.
    #[test]
    fn a_stall_counts_until_enough_rounds_have_spread_it() {
        let stalled = Bound {
            with_stalls: 0.3,
            ..bound(&[0.001, -0.001].repeat(3))
        };
        assert!(stalled.loss() > 0.3);
        assert_eq!(stalled.rounds_to_rule_out(0.1), Some(19));
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        /// After six noisy rounds, the gate says how many it needs to rule out a slowdown of 10%.
        /// With that many of the same rounds, the upper confidence bound must indeed be below 10%.
        #[test]
        fn the_rounds_that_a_bound_asks_for_are_enough(
            centre in -0.05..0.05f64,
            noise in 0.05..0.3f64,
        ) {
            let rounds = |count: usize| [centre - noise, centre + noise].repeat(count.div_ceil(2));
            let needed = bound(&rounds(6)).rounds_to_rule_out(0.1).unwrap();
            prop_assert!(bound(&rounds(needed)).loss() < 0.1);
        }
    }
}
