//! Adds the metric `quickest_steps` to a script's benchmark, for the cells that can be compared by it.
//!
//! It is far steadier than `span`, and so shows sooner that each step has become slower on the host.
//! But it leaves out stalls, and a slower host may cost nothing. So it cannot fail the gate, and only
//! lends weight to a loss in `span`.

use model::cell::Participant;
use model::metric::Metric;
use model::result::{Benchmark, Block, NANOSECONDS};

use super::trace::{Steps, Trace};
use crate::round::ByParticipant;

/// The steps must take the host this many times as long as the GPU is busy. Otherwise the GPU's work
/// may hide a slower host, which then costs nothing.
const LEAST_HOST_TIME_PER_GPU_TIME: f64 = 2.0;
/// The steps must take this share of the run's `span`, or they do not speak for it.
const LEAST_SHARE_OF_SPAN: f64 = 1.0 / 3.0;

/// Adds a round's values, for the participants that launched just what the `baseline` did. Other
/// launches would recur in other patterns, and so count differently. The first round decides
/// whether the script has the metric at all.
pub fn add(
    benchmark: &mut Benchmark,
    round: u32,
    traces: &ByParticipant<Trace>,
    baseline: &Participant,
) {
    let Some(baseline_trace) = traces.get(baseline) else {
        return;
    };
    let Some(of_baseline) = steps_of(baseline_trace) else {
        return;
    };
    let has_metric = benchmark.metrics.contains_key(&Metric::QuickestSteps)
        || (round == 1 && is_bound_by_steps(baseline_trace, of_baseline));
    if !has_metric {
        return;
    }
    let mut values = Vec::new();
    for (participant, trace) in traces {
        if let Some(steps) = steps_of(trace)
            && steps.launches_digest == of_baseline.launches_digest
        {
            values.push((participant, vec![steps.quickest_ns as f64]));
        }
    }
    let series = benchmark.series(Metric::QuickestSteps, NANOSECONDS);
    series.add(Block::of(round, values));
}

/// The steps of a run that is traced in full, if just one of its processes has any. Several
/// processes may wait for each other, and one's loss then costs nothing.
fn steps_of(trace: &Trace) -> Option<Steps> {
    match trace.steps[..] {
        [steps] if trace.doubt.is_none() && !trace.is_limited => Some(steps),
        _ => None,
    }
}

/// Whether the host's time for its `steps` is what a run's length depends on.
fn is_bound_by_steps(trace: &Trace, steps: Steps) -> bool {
    let steps_ns = steps.quickest_ns as f64;
    steps_ns >= LEAST_HOST_TIME_PER_GPU_TIME * trace.timeline.busy_ns as f64
        && steps_ns >= LEAST_SHARE_OF_SPAN * trace.timeline.span_ns as f64
}
