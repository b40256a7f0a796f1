//! What is known of a comparison's noise from outside its own rounds: from its control, and from
//! its peers, which are the run's benchmarks that have the same kind of metric.

use std::ops::Add;

use crate::evidence::{Evidence, Rounds};
use crate::stats::standard_deviation;

/// The median distance of a normal variable from its mean, in standard deviations.
const NORMAL_MEDIAN_DISTANCE: f64 = 0.6745;
/// With fewer peers than this, their median change could be a real change and not noise.
const FEWEST_CHANGES: usize = 5;

/// A sum of squares with its degrees of freedom, which together estimate the variance of one
/// round's log ratio. Adding two of them pools their estimates.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spread {
    squares: f64,
    pub freedom: f64,
}

/// The noise that a comparison's control and peers show. All figures are of one round's log ratio.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Noise {
    /// The standard deviation between rounds of the baseline against itself, by trimmed means.
    pub typical_control_deviation: f64,
    /// The standard deviation between rounds of the baseline against itself, by plain means.
    pub plain_control_deviation: f64,
    /// The spread of the control's trimmed means about zero, which is its true log ratio.
    pub control_spread: Spread,
    /// The spread pooled over all peers.
    pub peers: Spread,
    /// A standard deviation guessed from how far the peers moved. It is set only where each has one
    /// value a side and no control, so that there is nothing else to go by.
    pub deviation_of_peer_changes: Option<f64>,
}

impl Spread {
    /// The spread of a comparison's rounds about their own mean. It estimates the noise that a
    /// change must stand out from.
    pub fn within(rounds: &Rounds) -> Self {
        match rounds {
            Rounds::Paired(log_ratios) => Self::about_mean(log_ratios, 1.0),
            // A ratio holds the noise of two runs, so it has twice the variance of either side.
            Rounds::Unpaired { cell, baseline } => {
                Self::about_mean(cell, 2.0) + Self::about_mean(baseline, 2.0)
            }
        }
    }

    /// The sum of squares of `values` about their mean, with its degrees of freedom, so that
    /// estimates of noise can be pooled by adding. The variance is multiplied by `weight`.
    fn about_mean(values: &[f64], weight: f64) -> Self {
        let freedom = values.len().saturating_sub(1) as f64;
        Self {
            squares: weight * freedom * standard_deviation(values).powi(2),
            freedom,
        }
    }

    /// The variance of one round's log ratio that this sum of squares estimates, from which a
    /// verdict's interval is made. It is 0 if there are no degrees of freedom.
    pub fn variance(self) -> f64 {
        if self.freedom > 0.0 {
            self.squares / self.freedom
        } else {
            0.0
        }
    }
}

impl Add for Spread {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            squares: self.squares + other.squares,
            freedom: self.freedom + other.freedom,
        }
    }
}

impl Noise {
    /// The noise that a control shows, which is the baseline timed against a second run of itself.
    /// A change in another cell must stand out from it. A control that never ran together with the
    /// baseline shows nothing.
    pub fn of_control(control: &Evidence) -> Self {
        let (Rounds::Paired(typical), Rounds::Paired(plain)) = (&control.typical, &control.plain)
        else {
            return Self::default();
        };
        // A control's true log ratio is known to be zero, so no degree of freedom goes on its mean.
        let control_spread = Spread {
            squares: typical.iter().map(|log_ratio| log_ratio.powi(2)).sum(),
            freedom: typical.len() as f64,
        };
        Self {
            typical_control_deviation: standard_deviation(typical),
            plain_control_deviation: standard_deviation(plain),
            control_spread,
            ..Self::default()
        }
    }
}

/// Collects what a run's benchmarks with one kind of metric show together.
#[derive(Default)]
pub(crate) struct Peers {
    spread: Spread,
    /// The mean log ratio of each comparison.
    changes: Vec<f64>,
}

impl Peers {
    pub fn add_comparison(&mut self, rounds: &Rounds) {
        self.spread = self.spread + Spread::within(rounds);
        self.changes.push(rounds.change());
    }

    pub fn add_control(&mut self, control: &Evidence) {
        self.spread = self.spread + Noise::of_control(control).control_spread;
    }

    /// The noise that a run's benchmarks with one kind of metric show together, which a comparison
    /// borrows if it has too few rounds to measure its own.
    ///
    /// Where none of them has a spread between rounds, their changes are all there is to go by.
    /// Most benchmarks are taken not to have changed, so the median size of those changes is noise.
    pub fn into_noise(mut self) -> Noise {
        let mut noise = Noise {
            peers: self.spread,
            ..Noise::default()
        };
        if self.spread.freedom == 0.0 && self.changes.len() >= FEWEST_CHANGES {
            self.changes
                .sort_by(|one, other| one.abs().total_cmp(&other.abs()));
            let median_size = self.changes[self.changes.len() / 2].abs();
            noise.deviation_of_peer_changes = Some(median_size / NORMAL_MEDIAN_DISTANCE);
        }
        noise
    }
}
