//! The page: one file that needs no network. Its prose is the document's, and whatever can be filtered
//! is drawn by scripts from embedded data.

mod data;
mod frame;
pub mod history;
mod machine;
mod markup;

use anyhow::Result;
use maud::html;
use model::metric::Metric;

use super::compose;
use super::document::Place;
use super::input::Report;
use frame::{Part, sections_in};

const SCRIPTS: [&str; 4] = [
    include_str!("assets/verdicts.js"),
    include_str!("assets/details.js"),
    include_str!("assets/figures.js"),
    include_str!("assets/report.js"),
];

pub fn render(report: &Report) -> Result<String> {
    let (judgement, document) = (report.judgement, &compose::document(report));
    let mut parts = Vec::from_iter(frame::own_parts(document, &[Place::Program]));
    if !judgement.comparisons.is_empty() {
        let matrix = "Each cell against its baseline. Select a square for the rounds behind it.";
        let changes = "The bar is the interval, and the band is the threshold δ on either side of no change. \
                       A verdict of slower or faster needs the point outside the band.";
        parts.push(Part::drawn("matrix", "Matrix", matrix));
        parts.push(Part::drawn("changes", "Changes", changes));
    }
    let problems = html! { @for it in sections_in(document, Place::Problems) { (markup::titled(it)) } };
    parts.extend(Part::unless_empty("problems", "Problems", problems));
    if !judgement.timings.is_empty() {
        let is_split = judgement.timings.iter().any(|timing| timing.metric == Metric::Enqueue);
        let split = "enqueue is the host's time to issue the work, and device the GPU's time to run it. ";
        let times = "A benchmark's bars share a scale. Margins are 95% intervals, with drift not cancelled.";
        let title = if is_split { "Launch and execution" } else { "Times" };
        parts.push(Part::drawn("times", title, &format!("{}{times}", if is_split { split } else { "" })));
        parts.push(Part::drawn("sweeps", "Sweeps", "A curve for each cell. Wide ranges are logarithmic."));
    }
    let answers =
        html! { @for it in sections_in(document, Place::Answers) { article { (markup::titled(it)) } } };
    parts.extend(
        (!answers.0.is_empty()).then(|| Part::new("answers", "Answers", html! { div.cards { (answers) } })),
    );
    parts.extend(frame::own_parts(document, &[Place::Body, Place::Appendix]));
    parts.push(Part::new("machine", "Machine", machine::render(report.records)));
    frame::render(document, &parts, &SCRIPTS, &data::Data::of(report))
}
