//! Finds the change points in one series of numbers. docs/history.md gives the reasons.
//!
//! Far too many steps are proposed at first. The weakest is then dropped, and the noise measured
//! again, until every step that is left is large, significant, and a better fit than a steady
//! drift.
//!
//! A *level* is a stretch of nights between two steps. The *edges* of a series are the first night
//! of each level, and then the number of nights.

use std::ops::Range;

use itertools::Itertools;
use model::result::levels::mean;

use crate::stats::t_quantile;

/// The chance that a whole folder of pure noise shows any change point.
const ALARM_RATE: f64 = 0.05;
/// The smallest step that counts, in standard deviations between nights.
const LEAST_STEP: f64 = 2.0;
/// A level must hold for this many nights.
pub(super) const SHORTEST_LEVEL: usize = 3;
/// The least standard deviation that is believed. It keeps a series that hardly varies, such as a
/// count of bytes, from showing its rounding as steps.
const LEAST_DEVIATION: f64 = 5e-4;
/// The number of tests that each night counts as. A step is chosen together with its neighbours, so
/// there are more candidates than nights.
const CANDIDATES_PER_NIGHT: usize = 4;
/// A night is a spike if it is this many standard deviations from the nights around it.
const SPIKE_DEVIATIONS: f64 = 4.0;
/// A split is proposed as a step if it is this many standard errors large.
const PROPOSAL_ERRORS: f64 = 3.0;
/// Caution alone never raises the correlation between nights above this.
const MOST_ASSUMED_CORRELATION: f64 = 0.7;
/// Even a measured correlation is held to this, since the variance of a mean is unbounded at 1.
const MOST_CORRELATION: f64 = 0.95;

/// A change point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Step {
    /// The index of the first night of the new level.
    pub at: usize,
    /// The mean logarithm of the old level.
    pub before: f64,
    /// The mean logarithm of the new level.
    pub after: f64,
    /// The size of the step, in standard deviations between nights.
    pub deviations: f64,
}

/// What the search found in one series.
#[derive(Debug, Default)]
pub(super) struct Findings {
    pub steps: Vec<Step>,
    /// The level from which the last night stands out, if it does so too lately to be a step.
    pub departed_from: Option<f64>,
}

/// Finds the nights on which one benchmark's value stepped to a new level, for `history`, given the
/// logarithm of each night's value. The chance of a false alarm is shared among `series_count`
/// series like this one.
pub(super) fn find(logs: &[f64], series_count: usize) -> Findings {
    let nights = logs.len();
    if nights < 2 * SHORTEST_LEVEL {
        return Findings::default();
    }
    let rough_deviation = rough_deviation(logs);
    let signal = Signal::new(without_spikes(logs, rough_deviation));
    // `tail` is the chance of a false alarm that each single test may have, in each direction.
    let tests = series_count.max(1) * nights * CANDIDATES_PER_NIGHT;
    let tail = ALARM_RATE / 2.0 / tests as f64;

    let mut edges = signal.propose_edges(rough_deviation);
    let noise = signal.drop_weak_steps(&mut edges, tail);
    let mut findings = Findings {
        steps: splits(&edges)
            .map(|split| signal.step(split, &noise))
            .collect(),
        departed_from: None,
    };

    // A last night far from its level is reported too, though it is too recent to be a step.
    // Only the last night is tested here, so the error rate need not be split over all nights.
    let usual_distance = t_quantile(tail * nights as f64, noise.freedom) * noise.deviation;
    let last_level = signal.mean(edges[edges.len() - 2]..nights);
    if (logs[nights - 1] - last_level).abs() > usual_distance {
        findings.departed_from = Some(last_level);
    }
    findings
}

/// Estimates the standard deviation between nights before any step is known, from the changes
/// between one night and the next.
///
/// It goes by a high quantile of their sizes, set against that quantile of a normal distribution.
/// The largest changes are left out, so a few steps cannot inflate it.
fn rough_deviation(logs: &[f64]) -> f64 {
    let changes = logs
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).abs())
        .sorted_by(f64::total_cmp)
        .collect_vec();
    // This is the 90th percentile, or lower if that would not leave three changes above it.
    let rank = (changes.len() * 9 / 10).min(changes.len() - 4);
    let share_above = 1.0 - (rank + 1) as f64 / (changes.len() + 1) as f64;
    let deviation_of_changes = changes[rank] / t_quantile(share_above / 2.0, f64::INFINITY);
    // A change holds the noise of two nights.
    (deviation_of_changes / 2f64.sqrt()).max(LEAST_DEVIATION)
}

/// Replaces each wild night by the median of the five nights around it. That removes one or two bad
/// nights, and leaves a step as it is.
fn without_spikes(logs: &[f64], deviation: f64) -> Vec<f64> {
    const WINDOW: usize = 2 * SHORTEST_LEVEL - 1;

    let mut cleaned = logs.to_vec();
    for (night, value) in cleaned.iter_mut().enumerate() {
        let start = night.saturating_sub(WINDOW / 2).min(logs.len() - WINDOW);
        let mut window = [0.0; WINDOW];
        window.copy_from_slice(&logs[start..start + WINDOW]);
        window.sort_unstable_by(f64::total_cmp);
        let median = window[WINDOW / 2];
        if (*value - median).abs() > SPIKE_DEVIATIONS * deviation {
            *value = median;
        }
    }
    cleaned
}

/// The noise around a series' levels, taken to be a first-order autoregression.
struct Noise {
    deviation: f64,
    /// The correlation between one night and the next.
    correlation: f64,
    /// The degrees of freedom with which `deviation` is known.
    freedom: f64,
}

/// The factor by which the variance of a mean over so many `nights` exceeds that of independent
/// nights, if each night has this correlation with the next. Without it, a run of similar nights
/// would pass for a significant step.
fn variance_inflation(correlation: f64, nights: usize) -> f64 {
    let nights = nights as f64;
    let for_endless_series = (1.0 + correlation) / (1.0 - correlation);
    let correction_for_ends = 2.0 * correlation * (1.0 - correlation.powf(nights))
        / (nights * (1.0 - correlation).powi(2));
    for_endless_series - correction_for_ends
}

/// The correlation between nights to allow for, given that `measured` in the residuals after
/// fitting so many `levels` to so many `nights`.
///
/// Fitting levels hides correlation, and a short history measures it poorly. Too little would give
/// false change points, so both are made up for by leaning to more.
fn cautious_correlation(measured: f64, levels: f64, nights: f64) -> f64 {
    let hidden_by_fitting = (1.0 + 3.0 * measured.max(0.0)) * levels / nights;
    let standard_error = 1.0 / nights.sqrt();
    let raised = measured + hidden_by_fitting + standard_error;
    raised
        .min(MOST_ASSUMED_CORRELATION)
        .max(measured)
        .clamp(0.0, MOST_CORRELATION)
}

/// A possible step, between the level that starts on the night `start` and the one that ends just
/// before `end`.
#[derive(Clone, Copy)]
struct Split {
    start: usize,
    /// The first night of the later level.
    at: usize,
    end: usize,
}

impl Split {
    fn before(self) -> Range<usize> {
        self.start..self.at
    }

    fn after(self) -> Range<usize> {
        self.at..self.end
    }
}

/// The split at each edge but the outer two, between the edges on either side of it.
fn splits(edges: &[usize]) -> impl Iterator<Item = Split> {
    edges
        .iter()
        .tuple_windows()
        .map(|(&start, &at, &end)| Split { start, at, end })
}

/// The values of a series, with running sums that give the mean of any stretch at once.
struct Signal {
    values: Vec<f64>,
    /// For each night, the sum of the values before it. The last entry is the sum of all.
    sums: Vec<f64>,
}

impl Signal {
    /// Keeps running sums beside a benchmark's nightly values, so that the search for steps gets
    /// the mean of any stretch of nights at once.
    fn new(values: Vec<f64>) -> Self {
        let mut sum = 0.0;
        let mut sums = vec![sum];
        for value in &values {
            sum += value;
            sums.push(sum);
        }
        Self { values, sums }
    }

    fn mean(&self, nights: Range<usize>) -> f64 {
        (self.sums[nights.end] - self.sums[nights.start]) / nights.len() as f64
    }

    /// The mean of the level after a split, less that of the level before it.
    fn rise(&self, split: Split) -> f64 {
        self.mean(split.after()) - self.mean(split.before())
    }

    /// Describes a split of the nights that has passed as a real step, for the report: its night,
    /// the levels on either side, and its size in standard deviations of `noise`.
    fn step(&self, split: Split, noise: &Noise) -> Step {
        Step {
            at: split.at,
            before: self.mean(split.before()),
            after: self.mean(split.after()),
            deviations: self.rise(split).abs() / noise.deviation,
        }
    }

    /// The sum of squares that a split explains, compared with a single level for all its nights.
    fn explained_by_step(&self, split: Split) -> f64 {
        let weight =
            (split.before().len() * split.after().len()) as f64 / (split.end - split.start) as f64;
        weight * self.rise(split).powi(2)
    }

    /// The sum of squares that the best straight line through `nights` explains, compared with a
    /// single level for them all. A step must explain more, or it is only a slow drift.
    fn explained_by_drift(&self, nights: Range<usize>) -> f64 {
        let count = nights.len() as f64;
        let level = self.mean(nights.clone());
        let middle = (count - 1.0) / 2.0;
        let sum_of_products: f64 = self.values[nights]
            .iter()
            .enumerate()
            .map(|(night, value)| (night as f64 - middle) * (value - level))
            .sum();
        // This is the sum of the squared distances of the nights from their middle.
        let spread_of_nights = count * (count * count - 1.0) / 12.0;
        sum_of_products.powi(2) / spread_of_nights
    }

    /// The likeliest place for a step within `nights`: the split into two levels that explains the
    /// most variance. It is `None` if they are too few for two levels.
    fn best_split(&self, nights: Range<usize>) -> Option<Split> {
        let Range { start, end } = nights;
        let places = start + SHORTEST_LEVEL..(end + 1).saturating_sub(SHORTEST_LEVEL);
        let (best, _explained) = places
            .map(|at| Split { start, at, end })
            .map(|split| (split, self.explained_by_step(split)))
            .max_by(|(_, one), (_, other)| one.total_cmp(other))?;
        Some(best)
    }

    /// Proposes the nights on which a series may have stepped to a new level, with 0 and the number
    /// of nights at the ends. It splits the series again and again, and keeps each split that
    /// stands out from noise of this standard deviation.
    ///
    /// Splitting goes on even below a weak split, since a short excursion hardly moves the mean of
    /// a long stretch.
    fn propose_edges(&self, deviation: f64) -> Vec<usize> {
        let nights = self.values.len();
        let mut edges = vec![0, nights];
        let whole_series = 0..nights;
        let mut stretches = vec![whole_series];
        while let Some(stretch) = stretches.pop() {
            if let Some(split) = self.best_split(stretch) {
                if self.explained_by_step(split) > (PROPOSAL_ERRORS * deviation).powi(2) {
                    edges.push(split.at);
                }
                stretches.extend([split.before(), split.after()]);
            }
        }
        edges.sort_unstable();
        edges
    }

    /// Thins out the proposed steps in a series of nightly values. `edges` has the night of each,
    /// between the series' two ends. The weakest is removed until all that are left stand out from
    /// the noise around the remaining levels, which is returned. `tail` is each test's chance of a
    /// false alarm.
    fn drop_weak_steps(&self, edges: &mut Vec<usize>, tail: f64) -> Noise {
        loop {
            self.move_to_best_places(edges);
            let noise = self.noise(edges);
            let critical_t = t_quantile(tail, noise.freedom);
            let weakest = splits(edges)
                .map(|split| self.strength(split, &noise, critical_t))
                .enumerate()
                .min_by(|(_, one), (_, other)| one.total_cmp(other));
            if let Some((index, strength)) = weakest
                && strength < 1.0
            {
                // The first edge is the start of the series, and no step.
                edges.remove(index + 1);
            } else {
                return noise;
            }
        }
    }

    /// Moves each step to its best place between the steps on either side of it. `edges` has the
    /// night of each, between the series' two ends. A step's best place shifts when a neighbour is
    /// dropped.
    fn move_to_best_places(&self, edges: &mut [usize]) {
        for index in 1..edges.len() - 1 {
            if let Some(split) = self.best_split(edges[index - 1]..edges[index + 1]) {
                edges[index] = split.at;
            }
        }
    }

    /// Estimates the noise that a step in nightly values must stand out from. It goes by how far
    /// each night is from the mean of its level, which is a stretch between two `edges`, and allows
    /// for the correlation between neighbouring nights.
    fn noise(&self, edges: &[usize]) -> Noise {
        let levels = edges
            .windows(2)
            .map(|pair| &self.values[pair[0]..pair[1]])
            .collect_vec();
        let mut residuals = Vec::with_capacity(self.values.len());
        for level in &levels {
            let centre = mean(level);
            residuals.extend(level.iter().map(|value| value - centre));
        }
        let night_count = residuals.len() as f64;
        let level_count = levels.len() as f64;
        let squares: f64 = residuals.iter().map(|residual| residual * residual).sum();
        let lagged_products: f64 = residuals.windows(2).map(|pair| pair[0] * pair[1]).sum();
        let measured_correlation = lagged_products / squares.max(f64::MIN_POSITIVE);
        let correlation = cautious_correlation(measured_correlation, level_count, night_count);

        // Each level's mean absorbs some of the variance: one night's worth if the nights are
        // independent, and more if they are correlated.
        let unabsorbed_nights: f64 = levels
            .iter()
            .map(|level| level.len() as f64 - variance_inflation(correlation, level.len()))
            .sum();
        // Correlated nights also tell less about the variance than independent ones would.
        let freedom =
            (night_count - level_count) * (1.0 - correlation.powi(2)) / (1.0 + correlation.powi(2));
        Noise {
            deviation: (squares / unabsorbed_nights).sqrt().max(LEAST_DEVIATION),
            correlation,
            freedom: freedom.round().max(2.0),
        }
    }

    /// How well a step meets the hardest of three demands, as a multiple of what that one asks.
    /// Below 1, the step fails.
    ///
    /// A step must be large against the noise, its t statistic must reach `critical_t`, and it must
    /// explain more than a steady drift would.
    fn strength(&self, split: Split, noise: &Noise, critical_t: f64) -> f64 {
        let deviations = self.rise(split).abs() / noise.deviation;
        let variance_of_mean = |nights: Range<usize>| {
            variance_inflation(noise.correlation, nights.len()) / nights.len() as f64
        };
        let t_statistic = deviations
            / (variance_of_mean(split.before()) + variance_of_mean(split.after())).sqrt();
        let by_drift = self
            .explained_by_drift(split.start..split.end)
            .max(f64::MIN_POSITIVE);
        let over_drift = self.explained_by_step(split) / by_drift;
        (deviations / LEAST_STEP)
            .min(t_statistic / critical_t)
            .min(over_drift)
    }
}
