//! One GPU's comparisons: a table for each verdict, and a line for those that are the same.

use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::quantity::count;

use crate::document::{Block, Column, Footnotes, Place, Section, Table};
use crate::input::Report;
use crate::words;

const MOST_ROWS: [(Verdict, usize); 3] =
    [(Verdict::Slower, 40), (Verdict::Faster, 20), (Verdict::Undecided, 8)];

pub fn listed<'a>(report: &Report<'a>, gpu: &Option<String>, verdict: Verdict) -> Vec<&'a Comparison> {
    let all = report.judgement.comparisons.iter();
    all.filter(|it| !it.is_aside() && it.gpu == *gpu && it.verdict() == verdict).collect()
}

pub fn changes(report: &Report, gpu: &Option<String>, footnotes: &mut Footnotes) -> Vec<Section> {
    let section = |(verdict, most_rows)| {
        table(listed(report, gpu, verdict), if report.everything { usize::MAX } else { most_rows }, footnotes)
    };
    MOST_ROWS.into_iter().filter_map(section).collect()
}

pub fn sameness(report: &Report, gpu: &Option<String>, footnotes: &mut Footnotes) -> Option<Section> {
    let same = listed(report, gpu, Verdict::Same);
    if report.everything {
        return table(same, usize::MAX, footnotes);
    }
    let (least, most) =
        same.iter().filter_map(|it| it.threshold()).minmax_by(f64::total_cmp).into_option()?;
    let within = [least, most].map(words::percent).into_iter().dedup().join(" to ");
    let (all, marks) =
        (count(same.len(), "comparison"), footnotes.marks(same.iter().flat_map(|it| &it.notes)));
    let line = format!("Same: {all}, within thresholds of {within} (--all lists them). {marks}");
    Some(Section::new(Place::Charted, "", [Block::Paragraph(line.trim_end().into())]))
}

/// Grouped by pair of cells. Where there are too many rows, the gated and the largest stay.
fn table(mut found: Vec<&Comparison>, most_rows: usize, footnotes: &mut Footnotes) -> Option<Section> {
    let title = format!("{:?}", found.first()?.verdict());
    found.sort_by(|a, b| b.gated.cmp(&a.gated).then(words::size(b).total_cmp(&words::size(a))));
    let omitted = found.drain(most_rows.min(found.len())..).count();
    let needs = if found.iter().any(|it| it.rounds_needed().is_some()) { "rounds" } else { "" };
    let pairs = words::grouped(found, |it| words::pair_name(it));
    let rows = pairs.values().flatten().map(|it| row(it, footnotes)).collect();
    let table = Table { rows, omitted, holds_title: true, ..Table::default() }
        .with(Column::Name, ["benchmark", "metric"])
        .with(Column::Caption, ["cells"])
        .with(Column::Figure, ["before", "after", "change", "interval", "δ"])
        .with(Column::Text, [needs]);
    Some(Section::new(Place::Charted, title, [Block::Table(table)]))
}

fn row(it: &Comparison, footnotes: &mut Footnotes) -> Vec<String> {
    let rounds = it.rounds_needed().map_or(String::new(), |needed| format!("~{needed}"));
    let marks = footnotes.marks(it.reason().iter().filter(|_| it.rounds_needed().is_none()).chain(&it.notes));
    let mut figures = words::figures(it);
    figures[..2].iter_mut().filter(|value| value.is_empty()).for_each(|value| value.push('-'));
    let names = [it.benchmark.clone(), it.metric_name().into(), words::pair_name(it)];
    names.into_iter().chain(figures).chain([format!("{rounds} {marks}").trim().into()]).collect()
}
