//! Numbers in, numbers out.

use std::cell::RefCell;
use std::collections::HashMap;

use model::result::levels::mean;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// Of a sample; 0 for fewer than two values.
pub fn standard_deviation(values: &[f64]) -> f64 {
    let centre = mean(values);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (squares / (values.len().max(2) - 1) as f64).sqrt()
}

/// A mean, and how well it is known.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    pub error: f64,
    /// Degrees of freedom; infinite where the noise is assumed and not measured.
    pub freedom: f64,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        Self { mean: mean(values), error: standard_deviation(values) / count.sqrt(), freedom: count - 1.0 }
    }

    /// Welch's difference of two independent samples, each of two values or more.
    pub fn minus(self, other: Self) -> Self {
        let variance = self.error.powi(2) + other.error.powi(2);
        let spread = self.error.powi(4) / self.freedom + other.error.powi(4) / other.freedom;
        let freedom = if spread > 0.0 { variance.powi(2) / spread } else { self.freedom + other.freedom };
        Self { mean: self.mean - other.mean, error: variance.sqrt(), freedom }
    }

    /// The interval that leaves out `tail` on each side.
    pub fn interval(self, tail: f64) -> (f64, f64) {
        let margin = t_quantile(tail, self.freedom) * self.error;
        (self.mean - margin, self.mean + margin)
    }
}

/// The rounds in all after which the margin would have shrunk to `gap`, if the noise stayed as it is in the `held`.
pub fn rounds_needed(estimate: Estimate, held: usize, tail: f64, gap: f64) -> Option<usize> {
    let deviation = estimate.error * (held as f64).sqrt();
    let is_enough =
        |rounds: &usize| t_quantile(tail, *rounds as f64 - 1.0) * deviation / (*rounds as f64).sqrt() < gap;
    let candidates = std::iter::once(4).chain(crate::looks::all()).map(|rounds| rounds as usize);
    candidates.filter(|rounds| *rounds > held).find(is_enough)
}

/// The value that Student's t exceeds with probability `tail`.
pub fn t_quantile(tail: f64, freedom: f64) -> f64 {
    thread_local! {
        // The inverse is slow, and a report asks for the same few many times.
        static KNOWN: RefCell<HashMap<[u64; 2], f64>> = RefCell::default();
    }
    let compute = || match StudentsT::new(0.0, 1.0, freedom) {
        Ok(student) if freedom.is_finite() => -student.inverse_cdf(tail),
        Ok(_) => -Normal::standard().inverse_cdf(tail),
        Err(_) => f64::INFINITY,
    };
    KNOWN.with_borrow_mut(|known| *known.entry([tail, freedom].map(f64::to_bits)).or_insert_with(compute))
}

#[cfg(test)]
mod tests {
    use model::result::levels::trimmed_mean;
    use proptest::prelude::*;

    use super::*;

    fn assert_close(found: f64, expected: f64) {
        assert!((found / expected - 1.0).abs() < 1e-6, "{found} is not {expected}");
    }

    // The expected values in this module are SciPy's: t.isf, trim_mean, ttest_1samp and ttest_ind.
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
        let (a, b) = ([4.1, 5.3, 3.9, 6.2, 4.8, 5.5], [2.0, 2.4, 2.1, 2.9]);
        let (low, high) = Estimate::of(&a).interval(0.001);
        assert_close(low, 2.86000031);
        assert_close(high, 7.07333303);
        let (low, high) = Estimate::of(&a).minus(Estimate::of(&b)).interval(0.001);
        assert_close(low, 0.708317078);
        assert_close(high, 4.52501626);
        assert_close(trimmed_mean(&mut (1..=25).map(|n| f64::from(n * n)).collect::<Vec<_>>()), 205.666667);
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
