//! History as a page: the nights that changed, and a chart for each benchmark and metric.

use anyhow::Result;
use judge::history::History;
use maud::html;
use model::quantity::change;
use serde::Serialize;

use super::data::rounded;
use super::frame::{self, Part};
use super::markup;
use crate::document::{Document, Place};
use crate::history::{document, span};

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
    // Each night folds away, so none needs cutting short.
    let document = Document { lead: history.gpus.iter().map(span).collect(), ..document(history, true) };
    let nights = html! {
        @for night in &document.sections {
            @if let Place::Timeline { is_recent } = night.place {
                details open[is_recent] { summary { b { (night.title) } (markup::scope(night)) } (markup::body(night)) }
            }
        }
    };
    let mut parts = Vec::from_iter(Part::unless_empty("changes", "Change points", nights));
    let trends = "Each cell's own figure, night by night. Upright lines are change points. The legend compares \
                  the last nights with the first.";
    parts.push(Part::drawn("trends", "Trends", trends));
    parts.extend(frame::own_parts(&document, &[Place::Body, Place::Appendix]));
    frame::render(&document, &parts, &[include_str!("assets/history.js")], &data(history))
}

fn data(history: &History) -> Vec<Model<'_>> {
    let models = history.gpus.iter().map(|model| {
        let series = model.series.iter().map(|trend| Series {
            benchmark: &trend.key.benchmark,
            metric: trend.key.metric.name(),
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
