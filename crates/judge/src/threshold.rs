//! How large a change must be to matter.

use model::design::{Design, Thresholds};
use model::glob::selects;
use model::metric::Metric;
use model::result::{Benchmark, NANOSECONDS};

/// Creating a context takes a few tenths of a second, and differs by about this much between processes.
const CONTEXT_SCATTER_NS: f64 = 100e6;

/// Whether a selector (a metric, a glob over benchmarks, or `GLOB:METRIC`) covers this.
pub fn covers(selector: &str, benchmark: &str, metric: Option<&Metric>) -> bool {
    let names_metric = |name: &str| {
        metric.is_some_and(|it| it.name() == name || it.is_on_device() && Metric::Device.name() == name)
    };
    names_metric(selector)
        || selects(selector, benchmark)
        || selector
            .rsplit_once(':')
            .is_some_and(|(glob, name)| names_metric(name) && selects(glob, benchmark))
}

/// The threshold in effect, as a fraction, where the baseline has this value.
pub fn of(design: &Design, name: &str, benchmark: &Benchmark, metric: &Metric, baseline: f64) -> f64 {
    let gpu_steps = benchmark.gpu_steps.unwrap_or(1.0);
    let scale = Scale { nanoseconds: baseline, gpu_steps, creates_a_context: benchmark.is_program };
    // A suite's own benchmarks may be far shorter than any launch, and have no floor.
    let own = benchmark.part.as_ref().is_none_or(|part| part.kind.is_traced());
    let scale = (own && benchmark.metrics[metric].unit == NANOSECONDS).then_some(scale);
    threshold(&design.thresholds, name, metric, scale)
}

/// What the baseline took, which a floor is set against.
#[derive(Clone, Copy)]
struct Scale {
    nanoseconds: f64,
    gpu_steps: f64,
    creates_a_context: bool,
}

/// Only a time has a scale, and so a floor.
fn threshold(settings: &Thresholds, benchmark: &str, metric: &Metric, scale: Option<Scale>) -> f64 {
    let steps = scale.map_or(1.0, |scale| scale.gpu_steps.max(1.0));
    let (usual, usual_floor_ns, operations) = match metric {
        Metric::Cold => (0.30, 50.0, 1.0),
        Metric::Wall if scale.is_some_and(|scale| scale.creates_a_context) => (0.03, CONTEXT_SCATTER_NS, 1.0),
        _ if metric.is_on_device() => (0.02, 150.0, steps),
        Metric::RoundTrip if steps > 1.0 => (0.03, 150.0, steps),
        _ => (0.03, 50.0, 1.0),
    };
    let relative = settings.relative.iter().rfind(|(selector, _)| covers(selector, benchmark, Some(metric)));
    let floor = settings.floors.iter().rfind(|(selector, _)| covers(selector, benchmark, Some(metric)));
    let floor_ns = floor.map_or(usual_floor_ns, |(_, floor)| floor.0.as_nanos() as f64);
    let relative = relative.map_or(usual, |(_, percent)| percent.0);
    relative.max(scale.map_or(0.0, |scale| floor_ns * operations / scale.nanoseconds))
}

#[cfg(test)]
mod tests {
    use model::quantity::Percent;

    use super::*;

    #[test]
    fn short_times_are_held_to_a_floor() {
        let usual = |metric, ns| {
            threshold(
                &Thresholds::default(),
                "b",
                &Metric::from(metric),
                Some(Scale { nanoseconds: ns, gpu_steps: 0.0, creates_a_context: metric == "wall" }),
            )
        };
        assert_eq!([usual("device", 1e5), usual("enqueue", 1e5), usual("cold", 1e5)], [0.02, 0.03, 0.3]);
        assert_eq!([usual("empty_device", 1500.0), usual("enqueue", 500.0)], [0.1, 0.1]);
        assert_eq!([usual("wall", 5e8), usual("wall", 1e10)], [0.2, 0.03]);
    }

    #[test]
    fn the_floor_counts_once_for_each_step_on_the_gpu() {
        let chain = Some(Scale { nanoseconds: 1e5, gpu_steps: 100.0, creates_a_context: false });
        let thresholds = ["device", "round_trip", "enqueue"]
            .map(|metric| threshold(&Thresholds::default(), "b", &Metric::from(metric), chain));
        assert_eq!(thresholds, [0.15, 0.15, 0.03]);
    }

    #[test]
    fn the_last_selector_that_matches_wins() {
        let relative = [("*", 0.1), ("device", 0.2), ("graph/*:device", 0.3), ("api", 0.4)];
        let relative = relative.map(|(selector, fraction)| (selector.to_owned(), Percent(fraction))).into();
        let settings = Thresholds { relative, floors: Vec::new() };
        let set = |benchmark, metric| threshold(&settings, benchmark, &Metric::from(metric), None);
        assert_eq!(
            [set("graph/a", "enqueue"), set("a", "device"), set("graph/a", "device")],
            [0.1, 0.2, 0.3]
        );
        assert_eq!(set("api/set-device", "round_trip"), 0.4);
    }
}
