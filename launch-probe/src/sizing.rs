//! How large a turn should be.

use cuda_shim::{Metric, Opened, Sample, Turn};

/// Short enough that the host's speed barely drifts between paired turns.
const TURN_NS: f64 = 1e6;
/// Work longer than this warms the caches by itself.
const WARM_UP_BELOW_NS: f64 = 2e6;

/// One call of the work, to find out how long it takes.
pub fn trial(metrics: Vec<Metric>) -> Turn {
    Turn { metrics, batch: 1, warm_up: false }
}

/// What one call of the work took, on whichever side is slower.
pub fn call_ns(opened: &Opened, trial: &Sample) -> f64 {
    trial.values().copied().fold(1.0, f64::max) * opened.operations
}

pub fn turn(opened: &Opened, metrics: Vec<Metric>, call_ns: f64) -> Turn {
    let batch = ((TURN_NS / call_ns) as u32).clamp(1, opened.largest_batch.max(1));
    Turn { metrics, batch, warm_up: call_ns < WARM_UP_BELOW_NS }
}

/// What is left to measure of work that cannot wait behind the blocker.
pub fn unblocked(metrics: &[Metric]) -> Vec<Metric> {
    let others = metrics.iter().filter(|metric| **metric > Metric::RoundTrip);
    [Metric::RoundTrip].into_iter().chain(others.copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_fill_a_millisecond_within_the_benchmarks_limit() {
        let opened = Opened {
            metrics: vec![],
            largest_batch: 64,
            outputs: 0,
            operations: 1.0,
            gpu_steps: None,
            bytes: None,
            items: None,
        };
        let sized = |ns| turn(&opened, vec![], ns);
        assert_eq!([1e3, 1e5, 1e9].map(|ns| sized(ns).batch), [64, 10, 1]);
        assert_eq!([1e3, 1e9].map(|ns| sized(ns).warm_up), [true, false]);
    }
}
