//! Each cell's own figures on one GPU: timings, and the answers derived from them.

use itertools::Itertools;
use judge::{Answer, Timing};
use model::metric::Metric;

use crate::document::{Block, Column, Place, Section, Table};
use crate::input::Report;
use crate::words;

/// Timings are listed unasked while they fit on a screen.
const FEW_ROWS: usize = 12;

/// A benchmark and a cell, with its metrics.
type Row<'a> = ((&'a str, &'a str), Vec<&'a Timing>);

/// Whole programs have other metrics than their parts, and so a table of their own.
pub fn timings(report: &Report, gpu: &Option<String>) -> Vec<Section> {
    let judgement = report.judgement;
    let own = judgement.timings.iter().filter(|it| it.gpu == *gpu);
    let rows = words::grouped(own, |it| (it.benchmark.as_str(), &*it.cell));
    let few = rows.len() <= FEW_ROWS && judgement.answers.is_empty() && judgement.programs.is_empty();
    if !(few || report.everything || judgement.comparisons.is_empty()) {
        return Vec::new();
    }
    let one_cell = rows.keys().map(|(_, cell)| cell).all_equal();
    let is_whole = |(_, all): &Row| all.iter().any(|it| matches!(it.metric, Metric::Wall | Metric::GpuTime));
    let (whole, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_whole);
    [whole, others].into_iter().filter(|rows| !rows.is_empty()).map(|rows| times(rows, one_cell)).collect()
}

fn times(rows: Vec<Row>, one_cell: bool) -> Section {
    let all = || rows.iter().flat_map(|(_, timings)| timings.iter().copied());
    let metrics = all().map(|it| it.metric.name()).unique().collect_vec();
    let has_rates = all().any(|it| !words::throughput(it).is_empty());

    let mut table = Table { holds_title: true, ..Table::default() }
        .with(Column::Name, ["benchmark", "cell"])
        .with(Column::Figure, metrics.iter().copied())
        .with(Column::Figure, has_rates.then_some("throughput"));
    let mut previous = "";
    for ((benchmark, cell), timings) in rows {
        let figure = |metric: &&str| {
            let it = timings.iter().find(|it| it.metric.name() == *metric)?;
            Some(format!("{} {:5}", words::amount(it.value, &it.unit), words::margin(it.value, it.high)))
        };
        let name = if std::mem::replace(&mut previous, benchmark) == benchmark { "" } else { benchmark };
        let rate = timings.iter().map(|it| words::throughput(it)).find(|rate| !rate.is_empty());
        let figures = metrics.iter().map(figure).chain(has_rates.then_some(rate));
        let names = [name, if one_cell { "" } else { cell }].map(String::from);
        table.rows.push(names.into_iter().chain(figures.map(Option::unwrap_or_default)).collect());
    }
    Section::new(Place::Charted, "Times", [Block::Table(table)])
}

/// A table for each question, with a row for each cell.
pub fn answers(report: &Report, gpu: &Option<String>) -> Vec<Section> {
    let own = report.judgement.answers.iter().filter(|it| it.gpu == *gpu);
    words::grouped(own, |it| it.question).into_iter().map(|(question, all)| answer(question, all)).collect()
}

fn answer(question: &str, answers: Vec<&Answer>) -> Section {
    // The fullest row gives the order, which a row with gaps would muddle.
    let cells = words::grouped(answers.iter().copied(), |it| &it.cell);
    let ordered = answers.iter().sorted_by_key(|it| std::cmp::Reverse(cells[&it.cell].len()));
    let cases = ordered.map(|it| &it.case).unique().collect_vec();
    let mut table = Table::default().with(Column::Text, [""]).with(Column::Text, cases.iter().copied());
    for (cell, own) in cells {
        let found = cases.iter().map(|case| own.iter().find(|it| it.case == **case));
        let readings = found.map(|it| it.map_or("-".into(), |it| words::reading(it)));
        table.rows.push([cell.to_string()].into_iter().chain(readings).collect());
    }
    Section::new(Place::Answers, question, [Block::Table(table)])
}
