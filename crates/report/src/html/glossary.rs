//! Says what the metrics on a page mean.

use itertools::Itertools;
use maud::{Markup, html};
use model::metric::Metric;

use crate::input::Report;

/// A list of the report's metrics with their meanings, which folds away. A figure that the user's
/// program prints needs no explaining, and is left out.
pub fn render(report: &Report) -> Markup {
    let timings = report.judgement.timings.iter();
    let entries = timings
        .map(|timing| &timing.metric)
        .unique_by(|metric| metric.name())
        .filter_map(|metric| Some((metric.name(), meaning(metric)?)))
        .collect_vec();
    html! {
        @if !entries.is_empty() {
            details.glossary {
                summary { "What the metrics mean" }
                dl {
                    @for (name, meaning) in &entries { dt { code { (name) } } dd { (meaning) } }
                }
            }
        }
    }
}

fn meaning(metric: &Metric) -> Option<&'static str> {
    Some(match metric {
        Metric::Enqueue => "The host's time to issue the work.",
        Metric::Device => "The GPU's time to run the work once.",
        Metric::RoundTrip => "The time from issuing the work until the host knows that it is done.",
        Metric::Wall => "The time of a whole run, by the clock on the wall.",
        Metric::GpuTime => "How long the GPU ran any kernel or copy, with overlap counted once.",
        Metric::KernelTime => "How long the GPU ran any kernel, with overlap counted once.",
        Metric::Span => "The time from the first GPU work to the last, with the idle gaps.",
        Metric::QuickestSteps => {
            "The host's time for the repeated steps, each part at its quickest."
        }
        Metric::PeakMemory => "The most GPU memory that the program held.",
        Metric::TimeToReady => "The time from a server's start until it was ready.",
        _ => return None,
    })
}
