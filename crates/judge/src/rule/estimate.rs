//! Estimates a comparison's change and its standard error, with noise from elsewhere where the
//! comparison has too few rounds to measure its own.

use std::cmp::Ordering;

use super::{Basis, Rule};
use crate::evidence::Rounds;
use crate::noise::{Noise, Spread};
use crate::stats::Estimate;

/// With fewer degrees of freedom than this, a comparison's own rounds cannot tell its noise.
pub(super) const LEAST_FREEDOM: f64 = 3.0;
/// The degrees of freedom that other benchmarks can add. Their noise is only similar, so however
/// many there are, they add little.
const BORROWED_FREEDOM: f64 = 5.0;
/// The least standard deviation between processes that is believed of few rounds. A few processes
/// can agree by chance, where placement in memory or a second level of speed would part others.
const LEAST_NOISE: f64 = 0.015;
/// The share of the assumed noise that is kept where only the changes of other benchmarks suggest
/// that the noise is less.
const LEAST_SHARE_OF_ASSUMED: f64 = 0.25;

impl Rule {
    /// Estimates the change that `rounds` show and its standard error, on which the verdict rests,
    /// and says where that noise comes from.
    ///
    /// With enough rounds, the noise is their own. With fewer, it is borrowed from other timings in
    /// the run or assumed, whichever gives the narrower interval.
    pub(super) fn estimate(&self, rounds: &Rounds, noise: &Noise) -> (Estimate, Basis) {
        let own = Spread::within(rounds);
        if own.freedom >= LEAST_FREEDOM {
            return (with_own_noise(rounds, own), Basis::TypicalTurns);
        }

        let with_control = own + noise.control_spread;
        // A quiet control must not hide noise that the comparison itself has shown.
        let seen_variance = with_control.variance().max(own.variance());
        let assumed_variance = variance_of_ratio(self.assumed_noise).max(seen_variance);
        let assumed = with_variance(rounds, assumed_variance, f64::INFINITY);
        match self.with_borrowed_noise(rounds, noise, with_control.freedom, seen_variance) {
            Some(borrowed) if self.upper_end(&borrowed) < self.upper_end(&assumed) => {
                (borrowed, Basis::BorrowedNoise)
            }
            _ => (assumed, Basis::AssumedNoise),
        }
    }

    /// Estimates a change whose own rounds are too few to tell its noise, with that of the run's
    /// other benchmarks or of the control, which is the baseline timed against itself. It takes the
    /// narrowest interval, but none narrower than `LEAST_NOISE` allows, and is `None` if they have
    /// nothing to offer.
    ///
    /// `seen_freedom` and `seen_variance` are those of the comparison's rounds with its control's.
    fn with_borrowed_noise(
        &self,
        rounds: &Rounds,
        noise: &Noise,
        seen_freedom: f64,
        seen_variance: f64,
    ) -> Option<Estimate> {
        let mut candidates = Vec::new();
        if seen_freedom >= LEAST_FREEDOM {
            candidates.push(with_variance(rounds, seen_variance, seen_freedom));
        }
        // The peers are the other benchmarks. Their noise is only similar, so they add little
        // freedom.
        let freedom_with_peers = noise.peers.freedom.min(seen_freedom + BORROWED_FREEDOM);
        if freedom_with_peers > 0.0 {
            let variance = seen_variance.max(noise.peers.variance());
            candidates.push(with_variance(rounds, variance, freedom_with_peers));
        }
        // Where each benchmark has one value a side, all there is to go by is how far the others
        // moved. That may lower the assumed noise only so far.
        if let Some(deviation) = noise.deviation_of_peer_changes {
            let least_variance = variance_of_ratio(LEAST_SHARE_OF_ASSUMED * self.assumed_noise);
            let variance = deviation.powi(2).max(least_variance);
            candidates.push(with_variance(rounds, variance, BORROWED_FREEDOM));
        }
        let by_width = |one: &Estimate, other: &Estimate| -> Ordering {
            self.upper_end(one).total_cmp(&self.upper_end(other))
        };
        let narrowest = candidates.into_iter().min_by(by_width)?;
        Some(std::cmp::max_by(
            narrowest,
            with_least_noise(rounds),
            by_width,
        ))
    }

    /// The upper end of an estimate's interval. Estimates of one change share their mean, so this
    /// orders them by the width of their intervals.
    fn upper_end(&self, estimate: &Estimate) -> f64 {
        estimate.interval(self.alarm_tail).high
    }
}

/// Estimates a cell's change against its baseline, with the standard error that its verdict rests
/// on, from rounds that are many enough to show their own noise, `spread`.
fn with_own_noise(rounds: &Rounds, spread: Spread) -> Estimate {
    match rounds {
        Rounds::Unpaired { cell, baseline } if rounds.count() > 1 => {
            Estimate::of(cell).minus(Estimate::of(baseline))
        }
        // Either the rounds are paired, or one side has a single run. That run is taken to be as
        // noisy as those on the other side.
        _ => with_variance(rounds, spread.variance(), spread.freedom),
    }
}

/// Estimates the change as if processes were known to differ by [`LEAST_NOISE`].
pub(super) fn with_least_noise(rounds: &Rounds) -> Estimate {
    with_variance(rounds, variance_of_ratio(LEAST_NOISE), f64::INFINITY)
}

/// Estimates the change in `rounds`, given the `variance` of one round's log ratio and the degrees
/// of freedom with which that is known. That variance may be borrowed or assumed, so even a single
/// round gets an interval.
fn with_variance(rounds: &Rounds, variance: f64, freedom: f64) -> Estimate {
    let (cell_runs, baseline_runs) = match rounds {
        Rounds::Paired(ratios) => (ratios.len(), ratios.len()),
        Rounds::Unpaired { cell, baseline } => (cell.len(), baseline.len()),
    };
    // Each side has half of a ratio's variance, and averages it over its own runs.
    let weight = 0.5 / cell_runs as f64 + 0.5 / baseline_runs as f64;
    Estimate {
        mean: rounds.change(),
        error: (variance * weight).sqrt(),
        freedom,
    }
}

/// The variance of the log ratio of two independent runs that each have this standard deviation.
fn variance_of_ratio(deviation: f64) -> f64 {
    2.0 * deviation.powi(2)
}
