//! History for a terminal: the answer, each night that changed, and the largest trends.

use itertools::Itertools;

use crate::history::{Change, History, Model, Trend};
use crate::judge::stats::mean;
use crate::layout::{Table, wrap};
use crate::quantity::{change, count};
use crate::report::words::amount;

const MOST_ROWS: usize = 10;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARK_WIDTH: usize = 16;

pub fn render(history: &History, everything: bool) -> String {
    let most_rows = if everything { usize::MAX } else { MOST_ROWS };
    let mut paragraphs = vec![wrap("", &history.answer)];
    for model in &history.gpus {
        paragraphs.push(wrap("", &format!("{}: {}", model.gpu, model.span())));
        paragraphs.extend(model.unconfirmed.iter().map(|late| night(late, ", not yet confirmed", most_rows)));
        paragraphs.extend(model.changes.iter().map(|change| night(change, "", most_rows)));
        paragraphs.push(trends(model, most_rows));
    }
    if !history.skipped.is_empty() {
        paragraphs.push(wrap("Note: ", &format!("skipped {}", count(history.skipped.len(), "file"))));
    }
    paragraphs.iter().map(|lines| lines.join("\n") + "\n").join("\n")
}

fn night(night: &Change, caveat: &str, most_rows: usize) -> Vec<String> {
    let mut table = Table::new("<<<>");
    table.row(["", "", "", "before", "after", "change"]);
    for moved in night.moves.iter().take(most_rows) {
        let key = &moved.key;
        let figures = [amount(moved.before, &key.unit), amount(moved.after, &key.unit), change(moved.ratio)];
        table.row(
            [format!("  {}", key.benchmark), key.metric.clone(), key.cell_title()].iter().chain(&figures),
        );
    }
    let heading = wrap("", &format!("{}{caveat}: {}", night.night, night.tally()));
    [heading, wrap("  ", &night.circumstances()), finish(table, night.moves.len(), most_rows)].concat()
}

fn trends(model: &Model, most_rows: usize) -> Vec<String> {
    let mut table = Table::new("<<<>>><");
    table.row(["Trends", "", "", "at first", "lately", "change"]);
    let largest = model.series.iter().sorted_by(|a, b| b.ratio.ln().abs().total_cmp(&a.ratio.ln().abs()));
    for Trend { key, first, last, ratio, values, .. } in largest.take(most_rows) {
        let figures = [amount(*first, &key.unit), amount(*last, &key.unit), change(*ratio), spark(values)];
        table.row(
            [format!("  {}", key.benchmark), key.metric.clone(), key.cell_title()].iter().chain(&figures),
        );
    }
    finish(table, model.series.len(), most_rows)
}

fn finish(mut table: Table, rows: usize, most_rows: usize) -> Vec<String> {
    if rows > most_rows {
        table.caption(format!("  … and {} more (--all lists them)", rows - most_rows));
    }
    table.lines()
}

fn spark(values: &[Option<f64>]) -> String {
    let held = |nights: &[Option<f64>]| nights.iter().flatten().map(|value| value.ln()).collect_vec();
    let bins = values.chunks(values.len().div_ceil(SPARK_WIDTH)).map(held);
    let bins = bins.map(|logs| (!logs.is_empty()).then(|| mean(&logs))).collect_vec();
    let (low, high) =
        bins.iter().flatten().copied().minmax_by(f64::total_cmp).into_option().unwrap_or_default();
    // Full height is at least 5%, so that a steady series looks steady.
    let bar =
        |log: f64| BARS[((log - low) / (high - low).max(0.05) * (BARS.len() - 1) as f64).round() as usize];
    bins.iter().map(|bin| bin.map_or(' ', bar)).collect()
}
