//! Change points in one series. Numbers in, numbers out; docs/history.md gives the reasons.
//!
//! Far too many steps are proposed. The weakest is then dropped, and the noise measured again, until
//! every step that is left is large, significant, and a better fit than a steady drift.

use std::ops::Range;

use itertools::Itertools;
use model::result::levels::mean;

use crate::stats::t_quantile;

/// The chance that a whole folder of pure noise shows any change point.
const ALARM_RATE: f64 = 0.05;
/// In standard deviations between nights.
const LEAST_STEP: f64 = 2.0;
/// A level must hold for this many nights.
pub const SHORTEST_LEVEL: usize = 3;
/// Keeps a series that hardly varies, such as a count of bytes, from showing its rounding as steps.
const LEAST_DEVIATION: f64 = 5e-4;
/// A step is chosen with its neighbours, so there are more candidates than nights.
const CANDIDATES_PER_NIGHT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// The first night of the new level.
    pub at: usize,
    pub before: f64,
    pub after: f64,
    /// Its size in standard deviations between nights.
    pub deviations: f64,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub steps: Vec<Step>,
    /// The level from which the last night stands out, too lately to be a step.
    pub departed_from: Option<f64>,
}

/// `logs` has the logarithm of each night's value. The error rate is shared among `series` like it.
pub fn find(logs: &[f64], series: usize) -> Findings {
    let nights = logs.len();
    if nights < 2 * SHORTEST_LEVEL {
        return Findings::default();
    }
    let jitter = jitter(logs);
    let line = Line::new(without_spikes(logs, jitter));
    let tail = ALARM_RATE / 2.0 / (series.max(1) * nights * CANDIDATES_PER_NIGHT) as f64;

    let mut edges = line.propose(jitter);
    let noise = loop {
        line.settle(&mut edges);
        let noise = line.noise(&edges);
        let critical = t_quantile(tail, noise.freedom);
        let strength = |(&start, &at, &end)| line.strength(start, at, end, &noise, critical);
        let strengths = edges.iter().tuple_windows().map(strength);
        match strengths.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((weakest, strength)) if strength < 1.0 => _ = edges.remove(weakest + 1),
            _ => break noise,
        }
    };

    let step = |(&start, &at, &end)| {
        let (before, after) = (line.mean(start..at), line.mean(at..end));
        Step { at, before, after, deviations: (after - before).abs() / noise.deviation }
    };
    let level = line.mean(edges[edges.len() - 2]..nights);
    let usual = t_quantile(tail * nights as f64, noise.freedom) * noise.deviation;
    Findings {
        steps: edges.iter().tuple_windows().map(step).collect(),
        departed_from: ((logs[nights - 1] - level).abs() > usual).then_some(level),
    }
}

/// The standard deviation that changes from one night to the next imply. A few steps cannot inflate it.
fn jitter(logs: &[f64]) -> f64 {
    let changes =
        logs.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sorted_by(f64::total_cmp).collect_vec();
    let rank = (changes.len() * 9 / 10).min(changes.len() - 4);
    let share_above = 1.0 - (rank + 1) as f64 / (changes.len() + 1) as f64;
    (changes[rank] / t_quantile(share_above / 2.0, f64::INFINITY) / 2f64.sqrt()).max(LEAST_DEVIATION)
}

/// One or two bad nights take the median of the five around them, which leaves steps as they are.
fn without_spikes(logs: &[f64], jitter: f64) -> Vec<f64> {
    const WINDOW: usize = 2 * SHORTEST_LEVEL - 1;
    let calm = |(night, &value): (usize, &f64)| {
        let start = night.saturating_sub(WINDOW / 2).min(logs.len() - WINDOW);
        let mut window: [f64; WINDOW] = std::array::from_fn(|offset| logs[start + offset]);
        window.sort_unstable_by(f64::total_cmp);
        if (value - window[WINDOW / 2]).abs() > 4.0 * jitter { window[WINDOW / 2] } else { value }
    };
    logs.iter().enumerate().map(calm).collect()
}

/// Around the levels, taken as a first-order autoregression.
struct Noise {
    deviation: f64,
    /// Between one night and the next.
    correlation: f64,
    freedom: f64,
}

/// How many times the variance of a mean over `nights` exceeds that of independent nights.
fn inflation(correlation: f64, nights: usize) -> f64 {
    let (r, n) = (correlation, nights as f64);
    (1.0 + r) / (1.0 - r) - 2.0 * r * (1.0 - r.powf(n)) / (n * (1.0 - r).powi(2))
}

/// Edges are the first night of each level, and then the number of nights.
struct Line {
    values: Vec<f64>,
    /// Of the values before each night.
    sums: Vec<f64>,
}

impl Line {
    fn new(values: Vec<f64>) -> Self {
        let mut sums = vec![0.0];
        values.iter().for_each(|value| sums.push(sums[sums.len() - 1] + value));
        Self { values, sums }
    }

    fn mean(&self, nights: Range<usize>) -> f64 {
        (self.sums[nights.end] - self.sums[nights.start]) / nights.len() as f64
    }

    /// The sum of squares that a step explains.
    fn gain(&self, start: usize, at: usize, end: usize) -> f64 {
        let weight = ((at - start) * (end - at)) as f64 / (end - start) as f64;
        weight * (self.mean(at..end) - self.mean(start..at)).powi(2)
    }

    /// The sum of squares that a straight line explains.
    fn gain_of_drift(&self, nights: Range<usize>) -> f64 {
        let (n, level) = (nights.len() as f64, self.mean(nights.clone()));
        let moment = |(night, value): (usize, &f64)| (night as f64 - (n - 1.0) / 2.0) * (value - level);
        self.values[nights].iter().enumerate().map(moment).sum::<f64>().powi(2) / (n * (n * n - 1.0) / 12.0)
    }

    fn best_split(&self, start: usize, end: usize) -> Option<(usize, f64)> {
        let places = start + SHORTEST_LEVEL..(end + 1).saturating_sub(SHORTEST_LEVEL);
        places.map(|at| (at, self.gain(start, at, end))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Splits go on below a weak one, since a short excursion hardly moves the mean of a long stretch.
    fn propose(&self, jitter: f64) -> Vec<usize> {
        let mut edges = vec![0, self.values.len()];
        let mut stretches = vec![(0, self.values.len())];
        while let Some((start, end)) = stretches.pop() {
            if let Some((at, gain)) = self.best_split(start, end) {
                edges.extend((gain > (3.0 * jitter).powi(2)).then_some(at));
                stretches.extend([(start, at), (at, end)]);
            }
        }
        edges.sort_unstable();
        edges
    }

    /// Moves each step to its best place between its neighbours.
    fn settle(&self, edges: &mut [usize]) {
        for index in 1..edges.len() - 1 {
            if let Some((at, _)) = self.best_split(edges[index - 1], edges[index + 1]) {
                edges[index] = at;
            }
        }
    }

    fn noise(&self, edges: &[usize]) -> Noise {
        let levels = || edges.windows(2).map(|pair| pair[0]..pair[1]);
        let mut residuals = Vec::with_capacity(self.values.len());
        for nights in levels() {
            let level = mean(&self.values[nights.clone()]);
            residuals.extend(self.values[nights].iter().map(|value| value - level));
        }
        let (n, fitted) = (residuals.len() as f64, levels().len() as f64);
        let squares: f64 = residuals.iter().map(|residual| residual * residual).sum();
        let products: f64 = residuals.windows(2).map(|pair| pair[0] * pair[1]).sum();
        let seen = products / squares.max(f64::MIN_POSITIVE);
        // Fitting levels hides correlation, and a short history measures it poorly: lean to more.
        let wary = seen + (1.0 + 3.0 * seen.max(0.0)) * fitted / n + 1.0 / n.sqrt();
        let correlation = wary.min(0.7).max(seen).clamp(0.0, 0.95);
        let left: f64 =
            levels().map(|nights| nights.len() as f64 - inflation(correlation, nights.len())).sum();
        let freedom = (n - fitted) * (1.0 - correlation.powi(2)) / (1.0 + correlation.powi(2));
        Noise {
            deviation: (squares / left).sqrt().max(LEAST_DEVIATION),
            correlation,
            freedom: freedom.round().max(2.0),
        }
    }

    /// The least of a step's margins over the three demands. Below 1, it fails one.
    fn strength(&self, start: usize, at: usize, end: usize, noise: &Noise, critical: f64) -> f64 {
        let size = (self.mean(at..end) - self.mean(start..at)).abs() / noise.deviation;
        let variance = |nights: usize| inflation(noise.correlation, nights) / nights as f64;
        let significance = size / (variance(at - start) + variance(end - at)).sqrt();
        let over_drift = self.gain(start, at, end) / self.gain_of_drift(start..end).max(f64::MIN_POSITIVE);
        (size / LEAST_STEP).min(significance / critical).min(over_drift)
    }
}
