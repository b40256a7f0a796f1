//! What is known of a comparison's noise, apart from its own rounds.

use std::ops::Add;

use super::evidence::{Evidence, Rounds};
use super::stats::standard_deviation;

/// Of a normal variable: its median distance from zero, in standard deviations.
const MEDIAN_DISTANCE: f64 = 0.6745;
/// With fewer, the median could be a real change.
const FEWEST_CHANGES: usize = 5;

/// A sum of squares, for the variance of one round's log ratio.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    squares: f64,
    pub freedom: f64,
}

/// Standard deviations between rounds are of one round's log ratio.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    /// Of the baseline against itself: for typical turns, and for plain means.
    pub control: [f64; 2],
    /// The same about zero, which is a control's true ratio.
    pub control_spread: Spread,
    /// Over all of the run's benchmarks that have this metric.
    pub peers: Spread,
    /// With one value a side and no control: going by how far those benchmarks moved.
    pub typical_change: Option<f64>,
}

impl Spread {
    pub fn within(rounds: &Rounds) -> Self {
        let around_mean = |values: &[f64], weight: f64| {
            let freedom = values.len().saturating_sub(1) as f64;
            Self { squares: weight * freedom * standard_deviation(values).powi(2), freedom }
        };
        match rounds {
            Rounds::Paired(ratios) => around_mean(ratios, 1.0),
            // A ratio holds the noise of two runs.
            Rounds::Unpaired { cell, baseline } => around_mean(cell, 2.0) + around_mean(baseline, 2.0),
        }
    }

    pub fn variance(self) -> f64 {
        if self.freedom > 0.0 { self.squares / self.freedom } else { 0.0 }
    }
}

impl Add for Spread {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { squares: self.squares + other.squares, freedom: self.freedom + other.freedom }
    }
}

impl Noise {
    pub fn of_control(evidence: &Evidence) -> Self {
        let (Rounds::Paired(typical), Rounds::Paired(plain)) = (&evidence.typical, &evidence.plain) else {
            return Self::default();
        };
        let squares = typical.iter().map(|ratio| ratio.powi(2)).sum();
        Self {
            control: [typical, plain].map(|rounds| standard_deviation(rounds)),
            control_spread: Spread { squares, freedom: typical.len() as f64 },
            ..Self::default()
        }
    }
}

/// What a run's benchmarks of one metric show together.
#[derive(Default)]
pub struct Peers {
    pub spread: Spread,
    pub changes: Vec<f64>,
}

impl Peers {
    /// Most benchmarks are taken not to have changed, so the median change is noise.
    pub fn noise(mut self) -> Noise {
        self.changes.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
        let median =
            self.changes.get(self.changes.len() / 2).filter(|_| self.changes.len() >= FEWEST_CHANGES);
        let typical_change =
            median.filter(|_| self.spread.freedom == 0.0).map(|it| it.abs() / MEDIAN_DISTANCE);
        Noise { peers: self.spread, typical_change, ..Noise::default() }
    }
}
