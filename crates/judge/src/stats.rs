//! Textbook statistics on plain numbers: means, their standard errors, and Student's t intervals.

use std::cell::RefCell;
use std::collections::HashMap;

use model::result::levels::mean;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::looks;

/// The fewest rounds from which a comparison can measure its own noise.
const FEWEST_ROUNDS: u32 = 4;

/// The sample standard deviation of `values`, or 0 if there are fewer than two.
pub(crate) fn standard_deviation(values: &[f64]) -> f64 {
    let centre = mean(values);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (squares / (values.len().max(2) - 1) as f64).sqrt()
}

/// A mean, and how well it is known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub mean: f64,
    /// The standard error of the mean.
    pub error: f64,
    /// The degrees of freedom, which are infinite where the noise is assumed and not measured.
    pub freedom: f64,
}

/// The two ends of a confidence interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Estimates the mean of the distribution from which `values` were independently drawn.
    pub fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        Self {
            mean: mean(values),
            error: standard_deviation(values) / count.sqrt(),
            freedom: count - 1.0,
        }
    }

    /// Welch's estimate of the difference between the means of two independent samples, whose
    /// variances may differ. Each sample must have two values or more. It compares cells that never
    /// ran together, and so have no ratio for each round.
    pub fn minus(self, other: Self) -> Self {
        let variance = self.error.powi(2) + other.error.powi(2);
        // The degrees of freedom come from the Welch–Satterthwaite equation, which is undefined
        // where neither sample varies.
        let denominator = self.error.powi(4) / self.freedom + other.error.powi(4) / other.freedom;
        let freedom = if denominator > 0.0 {
            variance.powi(2) / denominator
        } else {
            self.freedom + other.freedom
        };
        Self {
            mean: self.mean - other.mean,
            error: variance.sqrt(),
            freedom,
        }
    }

    /// The Student's t confidence interval that leaves out the probability `tail` on each side.
    pub fn interval(self, tail: f64) -> Interval {
        let margin = t_quantile(tail, self.freedom) * self.error;
        Interval {
            low: self.mean - margin,
            high: self.mean + margin,
        }
    }
}

/// The total number of rounds after which the margin of an estimate's interval would be under
/// `wanted_margin`, if the noise stayed as it was. It tells a run, and the user, whether more
/// rounds would decide a comparison.
///
/// The answer is rounded up to a round after which verdicts are given, or to the fewest rounds that
/// can measure noise. It is `None` if not even the longest run would do.
pub(crate) fn rounds_needed(
    estimate: Estimate,
    rounds_so_far: usize,
    tail: f64,
    wanted_margin: f64,
) -> Option<usize> {
    let deviation = estimate.error * (rounds_so_far as f64).sqrt();
    let margin_after = |rounds: f64| t_quantile(tail, rounds - 1.0) * deviation / rounds.sqrt();
    std::iter::once(FEWEST_ROUNDS)
        .chain(looks::all())
        .map(|rounds| rounds as usize)
        .find(|&rounds| rounds > rounds_so_far && margin_after(rounds as f64) < wanted_margin)
}

/// The value that Student's t, with `freedom` degrees of freedom, exceeds with probability `tail`.
pub(crate) fn t_quantile(tail: f64, freedom: f64) -> f64 {
    thread_local! {
        // Computing a quantile is slow, and a report asks for the same few many times.
        static CACHE: RefCell<HashMap<[u64; 2], f64>> = RefCell::default();
    }
    let key = [tail.to_bits(), freedom.to_bits()];
    let compute = || uncached_t_quantile(tail, freedom);
    CACHE.with_borrow_mut(|cache| *cache.entry(key).or_insert_with(compute))
}

/// Computes [`t_quantile`]. With infinite degrees of freedom, t is the normal distribution. With
/// none, nothing is known of the noise, so the quantile is infinite.
fn uncached_t_quantile(tail: f64, freedom: f64) -> f64 {
    match StudentsT::new(0.0, 1.0, freedom) {
        Ok(student) if freedom.is_finite() => -student.inverse_cdf(tail),
        Ok(_) => -Normal::standard().inverse_cdf(tail),
        Err(_) => f64::INFINITY,
    }
}

#[cfg(test)]
mod tests {
    //! The expected values are SciPy's, from t.isf, trim_mean, ttest_1samp and ttest_ind.

    use model::result::levels::trimmed_mean;
    use proptest::prelude::*;

    use super::*;

    fn assert_close(found: f64, expected: f64) {
        assert!(
            (found / expected - 1.0).abs() < 1e-6,
            "{found} is not {expected}"
        );
    }

    #[test]
    fn quantiles_agree_with_scipy_far_into_the_tail() {
        for (tail, freedom, expected) in [
            (0.025, 1.0, 12.7062047),
            (0.01, 5.0, 3.36493),
            (1e-05, 3.0, 47.9277284),
            (1.6e-05, 5.0, 14.1261144),
            (5e-07, 29.0, 6.1700561),
            (1e-07, 7.5, 17.9017063),
            (0.0001, 1000.0, 3.7328516),
            (1e-05, f64::INFINITY, 4.26489079),
        ] {
            assert_close(t_quantile(tail, freedom), expected);
        }
    }

    #[test]
    fn intervals_agree_with_scipy() {
        let first = Estimate::of(&[4.1, 5.3, 3.9, 6.2, 4.8, 5.5]);
        let of_mean = first.interval(0.001);
        assert_close(of_mean.low, 2.86000031);
        assert_close(of_mean.high, 7.07333303);

        let second = Estimate::of(&[2.0, 2.4, 2.1, 2.9]);
        let of_difference = first.minus(second).interval(0.001);
        assert_close(of_difference.low, 0.708317078);
        assert_close(of_difference.high, 4.52501626);
    }

    #[test]
    fn the_trimmed_mean_agrees_with_scipy() {
        let mut squares: Vec<f64> = (1..=25).map(|root| f64::from(root * root)).collect();
        assert_close(trimmed_mean(&mut squares), 205.666667);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn one_spike_in_ten_cannot_move_the_trimmed_mean_out_of_range(
            mut values in prop::collection::vec(1.0..2.0f64, 9..50),
            spike in -1e12..1e12f64,
        ) {
            values.push(spike);
            prop_assert!((1.0..2.0).contains(&trimmed_mean(&mut values)));
        }
    }
}
