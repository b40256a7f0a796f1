//! History as a page: the nights that changed, and a chart for each benchmark and metric.

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use serde::Serialize;

use super::frame::{Page, Part, rounded, table};
use crate::history::{Change, History, Move};
use crate::judge::Verdict;
use crate::quantity::change;
use crate::report::words::amount;

#[derive(Serialize)]
struct Model<'a> {
    gpu: &'a str,
    nights: Vec<&'a str>,
    series: Vec<Series<'a>>,
}

#[derive(Serialize)]
struct Series<'a> {
    benchmark: &'a str,
    metric: &'a str,
    cell: String,
    unit: &'a str,
    ratio: f32,
    change: String,
    steps: &'a [usize],
    values: Vec<Option<f32>>,
}

pub fn render(history: &History) -> Result<String> {
    let models = || history.gpus.iter();
    let changes = || models().flat_map(|model| model.unconfirmed.iter().chain(&model.changes));
    let mut parts = Vec::new();
    if changes().next().is_some() {
        let body = html! {
            @for model in models() {
                @if let Some(late) = &model.unconfirmed { (night(&model.gpu, late, ", not yet confirmed", true)) }
                @for (index, change) in model.changes.iter().enumerate() { (night(&model.gpu, change, "", index == 0)) }
            }
        };
        parts.push(Part::new("changes", "Change points", body));
    }
    let trends = "Each cell's own figure, night by night. Upright lines are change points. The legend compares \
                  the last nights with the first.";
    parts.push(Part::drawn("trends", "Trends", trends));
    if !history.skipped.is_empty() {
        parts.push(Part::new(
            "skipped",
            "Skipped files",
            html! { ul { @for why in &history.skipped { li { (why) } } } },
        ));
    }

    let got_slower =
        models().flat_map(|it| &it.changes).flat_map(|it| &it.moves).any(|it| it.verdict == Verdict::Slower);
    let mood = match models().any(|model| model.unconfirmed.is_some()) {
        _ if got_slower => "bad",
        true => "open",
        false => "good",
    };
    let lead = html! { @for model in models() { p.quiet { (model.gpu) ": " (model.span()) } } };
    let page =
        Page { answer: &history.answer, mood, lead, parts, scripts: &[include_str!("assets/history.js")] };
    page.render(&data(history))
}

fn night(gpu: &str, night: &Change, caveat: &str, open: bool) -> Markup {
    let row = |Move { key, before, after, ratio, .. }: &Move| {
        let names = [key.benchmark.clone(), key.metric.clone(), key.cell_title()];
        [names, [amount(*before, &key.unit), amount(*after, &key.unit), change(*ratio)]].concat()
    };
    let header = ["benchmark", "metric", "cell", "before", "after", "change"].map(String::from).to_vec();
    html! {
        details open[open] {
            summary { b { (night.night) } " on " (gpu) (caveat) ": " (night.tally()) ". " (night.circumstances()) }
            (table(&[header].into_iter().chain(night.moves.iter().map(row)).collect_vec()))
        }
    }
}

fn data(history: &History) -> Vec<Model<'_>> {
    let models = history.gpus.iter().map(|model| {
        let series = model.series.iter().map(|trend| Series {
            benchmark: &trend.key.benchmark,
            metric: &trend.key.metric,
            cell: trend.key.cell_title(),
            unit: &trend.key.unit,
            ratio: rounded(trend.ratio),
            change: change(trend.ratio),
            steps: &trend.steps,
            values: trend.values.iter().map(|value| value.map(rounded)).collect(),
        });
        let nights = model.nights.iter().map(|night| night.label.as_str()).collect();
        Model { gpu: &model.gpu, nights, series: series.collect() }
    });
    models.collect()
}
