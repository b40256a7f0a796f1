//! Decides how many calls of a benchmark's work make up one turn.

use cuda_shim::{Metric, Opened, Sample, Turn};

/// How long a turn should take. It is short enough that the host's speed barely drifts between
/// paired turns.
const TURN_NS: f64 = 1e6;
/// Work that is shorter than this is run once, untimed, before each turn. Longer work warms the
/// caches by itself.
const WARM_UP_BELOW_NS: f64 = 2e6;

/// A turn of one call of the work, to find out how long it takes.
pub fn trial(metrics: Vec<Metric>) -> Turn {
    Turn {
        metrics,
        batch: 1,
        warm_up: false,
    }
}

/// The nanoseconds that one call of the work took in a trial, on the host or on the GPU, whichever
/// is slower. Each operation counts as at least 1 ns.
pub fn call_ns(opened: &Opened, trial: &Sample) -> f64 {
    let operation_ns = trial.values().copied().fold(1.0, f64::max);
    operation_ns * opened.operations
}

/// A turn that lasts about a millisecond if each call takes `call_ns`, within the benchmark's limit
/// on the size of a batch. That is short enough that the host's speed barely drifts between the
/// turns of two cells that are compared.
pub fn turn(opened: &Opened, metrics: Vec<Metric>, call_ns: f64) -> Turn {
    let batch = ((TURN_NS / call_ns) as u32).clamp(1, opened.largest_batch.max(1));
    Turn {
        metrics,
        batch,
        // Short work is first run once untimed. Long work warms the caches by itself.
        warm_up: call_ns < WARM_UP_BELOW_NS,
    }
}

/// The metrics that are left to measure of work that synchronises. The enqueue and device times
/// need the work queued behind a kernel that blocks its stream, so the round trip takes their
/// place, and comes first.
pub fn unblocked(metrics: &[Metric]) -> Vec<Metric> {
    let others = metrics
        .iter()
        .copied()
        .filter(|metric| !matches!(metric, Metric::Enqueue | Metric::Device | Metric::RoundTrip));
    std::iter::once(Metric::RoundTrip).chain(others).collect()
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
        let sized = |call_ns| turn(&opened, vec![], call_ns);
        assert_eq!(sized(1e3).batch, 64);
        assert_eq!(sized(1e5).batch, 10);
        assert_eq!(sized(1e9).batch, 1);
        // Only a short call needs an untimed one before its batch.
        assert!(sized(1e3).warm_up);
        assert!(!sized(1e9).warm_up);
    }
}
