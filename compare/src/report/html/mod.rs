//! The page: one file that needs no network. Prose is written here, and whatever can be filtered is
//! drawn by scripts from embedded data.

mod data;
mod frame;
pub mod history;
mod prose;

use anyhow::Result;
use maud::{Markup, html};

use super::{Report, words};
use crate::judge::Outcome;
use frame::{Page, Part};

const SCRIPTS: [&str; 4] = [
    include_str!("assets/verdicts.js"),
    include_str!("assets/rounds.js"),
    include_str!("assets/figures.js"),
    include_str!("assets/report.js"),
];

pub fn render(report: &Report) -> Result<String> {
    let judgement = report.judgement;
    let mut parts = Vec::new();
    if !judgement.comparisons.is_empty() {
        let matrix = "Each cell against its baseline. Select a square for the rounds behind it.";
        let changes = "The bar is the interval, and the band is the threshold δ on either side of no change. \
                       A verdict of slower or faster needs the point outside the band.";
        parts.push(Part::drawn("matrix", "Matrix", matrix));
        parts.push(Part::drawn("changes", "Changes", changes));
    }
    parts.extend(prose::problems(judgement).map(|body| Part::new("problems", "Problems", body)));
    if !judgement.timings.is_empty() {
        let is_split = judgement.timings.iter().any(|timing| timing.metric == "enqueue");
        let split = "enqueue is the host's time to issue the work, and device the GPU's time to run it. ";
        let times = "A benchmark's bars share a scale. Margins are 95% intervals, with drift not cancelled.";
        let title = if is_split { "Launch and execution" } else { "Times" };
        parts.push(Part::drawn("times", title, &format!("{}{times}", if is_split { split } else { "" })));
        parts.push(Part::drawn("sweeps", "Sweeps", "A curve for each cell. Wide ranges are logarithmic."));
    }
    parts.extend(prose::answers(judgement).map(|body| Part::new("answers", "Answers", body)));
    for (index, section) in report.sections.iter().enumerate() {
        let part = Part::new(&format!("section-{index}"), &section.title, prose::section(section));
        parts.push(part.in_menu(section.diff.is_none()));
    }
    parts.push(Part::new("machine", "Machine", prose::machine(report.records)));

    let mood = match report.gate.outcome {
        Outcome::Fail => "bad",
        Outcome::Incomplete => "open",
        Outcome::Pass => "good",
    };
    let answer = &report.headline();
    Page { answer, mood, lead: lead(report), parts, scripts: &SCRIPTS }.render(&data::Data::of(report))
}

fn lead(report: &Report) -> Markup {
    let runs = report.records.iter().flat_map(|record| &record.runs);
    html! {
        @for line in runs.filter_map(words::circumstances) { p.quiet { (line) } }
        @for note in &report.judgement.notes { p.note { "Note: " (note) } }
        noscript { (prose::changes(report.judgement)) }
    }
}
