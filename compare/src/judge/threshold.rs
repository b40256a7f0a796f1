//! How large a change must be to matter.

use crate::design::Thresholds;
use crate::matrix::selects;
use crate::result::NANOSECONDS;

fn is_on_device(metric: &str) -> bool {
    metric == "device" || metric.ends_with("_device")
}

/// Whether a selector (a metric, a glob over benchmarks, or `GLOB:METRIC`) covers this.
pub fn covers(selector: &str, benchmark: &str, metric: &str) -> bool {
    let names_metric = |name: &str| name == metric || name == "device" && is_on_device(metric);
    names_metric(selector)
        || selects(selector, benchmark)
        || selector
            .rsplit_once(':')
            .is_some_and(|(glob, name)| names_metric(name) && selects(glob, benchmark))
}

/// The threshold in effect, as a fraction of `baseline`.
pub fn threshold(settings: &Thresholds, benchmark: &str, metric: &str, unit: &str, baseline: f64) -> f64 {
    let (usual, usual_floor_ns) = match metric {
        "cold" => (0.30, 50.0),
        _ if is_on_device(metric) => (0.02, 150.0),
        _ => (0.03, 50.0),
    };
    let relative = settings.relative.iter().rfind(|(selector, _)| covers(selector, benchmark, metric));
    let floor = settings.floors.iter().rfind(|(selector, _)| covers(selector, benchmark, metric));
    let floor_ns = floor.map_or(usual_floor_ns, |(_, floor)| floor.0.as_nanos() as f64);
    let relative = relative.map_or(usual, |(_, percent)| percent.0);
    if unit == NANOSECONDS { relative.max(floor_ns / baseline) } else { relative }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quantity::Percent;

    #[test]
    fn short_times_are_held_to_a_floor() {
        let usual = |metric, ns| threshold(&Thresholds::default(), "b", metric, NANOSECONDS, ns);
        assert_eq!([usual("device", 1e5), usual("enqueue", 1e5), usual("cold", 1e5)], [0.02, 0.03, 0.3]);
        assert_eq!([usual("empty_device", 1500.0), usual("enqueue", 500.0)], [0.1, 0.1]);
    }

    #[test]
    fn the_last_selector_that_matches_wins() {
        let relative = [("*", 0.1), ("device", 0.2), ("graph/*:device", 0.3), ("api", 0.4)];
        let relative = relative.map(|(selector, fraction)| (selector.to_owned(), Percent(fraction))).into();
        let settings = Thresholds { relative, floors: Vec::new() };
        let set = |benchmark, metric| threshold(&settings, benchmark, metric, NANOSECONDS, 1e9);
        assert_eq!(
            [set("graph/a", "enqueue"), set("a", "device"), set("graph/a", "device")],
            [0.1, 0.2, 0.3]
        );
        assert_eq!(set("api/set-device", "round_trip"), 0.4);
    }
}
