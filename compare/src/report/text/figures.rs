//! Each cell's own figures in the text report: timings, and the answers derived from them.

use indexmap::IndexMap;
use itertools::Itertools;

use super::Page;
use crate::judge::Timing;
use crate::layout::Table;
use crate::report::words;

/// Timings are listed unasked while they fit on a screen.
const FEW_ROWS: usize = 12;

impl Page<'_> {
    /// A row for each benchmark and cell, with its metrics side by side.
    pub(super) fn timings(&mut self, gpu: &Option<String>) {
        let judgement = self.report.judgement;
        let mut rows: IndexMap<(&str, &str), Vec<&Timing>> = IndexMap::new();
        for timing in judgement.timings.iter().filter(|timing| timing.gpu == *gpu) {
            rows.entry((&timing.benchmark, &timing.cell)).or_default().push(timing);
        }
        let few = rows.len() <= FEW_ROWS && judgement.answers.is_empty() && judgement.programs.is_empty();
        if rows.is_empty() || !(few || self.report.everything || judgement.comparisons.is_empty()) {
            return;
        }
        let metrics = rows.values().flatten().map(|timing| timing.metric.as_str()).unique().collect_vec();
        let has_rates = rows.values().flatten().any(|timing| !words::throughput(timing).is_empty());
        let one_cell = rows.keys().map(|(_, cell)| cell).all_equal();

        let mut table = Table::new("<<>");
        table.row(
            ["Times", ""].into_iter().chain(metrics.iter().copied()).chain(has_rates.then_some("throughput")),
        );
        let mut previous = "";
        for ((benchmark, cell), timings) in &rows {
            let figure = |metric: &&str| {
                let timing = timings.iter().find(|timing| timing.metric == *metric)?;
                Some(format!(
                    "{} {:5}",
                    words::amount(timing.value, &timing.unit),
                    words::margin(timing.value, timing.high)
                ))
            };
            let name = if std::mem::replace(&mut previous, benchmark) == *benchmark { "" } else { benchmark };
            let lead = [format!("  {name}"), if one_cell { "" } else { cell }.to_string()];
            let rate = timings.iter().map(|timing| words::throughput(timing)).find(|rate| !rate.is_empty());
            table.row(
                lead.into_iter()
                    .chain(metrics.iter().map(|metric| figure(metric).unwrap_or_default()))
                    .chain(rate),
            );
        }
        let mut lines = table.lines();
        self.heading(&lines.remove(0));
        self.lines.append(&mut lines);
    }

    /// A table for each question, with a row for each cell.
    pub(super) fn answers(&mut self, gpu: &Option<String>) {
        let answers = self.report.judgement.answers.iter().filter(|answer| answer.gpu == *gpu).collect_vec();
        for question in answers.iter().map(|answer| answer.question).unique() {
            let own = answers.iter().copied().filter(|answer| answer.question == question).collect_vec();
            let mut table = Table::new("<");
            for mut row in words::answer_rows(&own) {
                row[0].insert_str(0, "  ");
                table.row(row);
            }
            self.heading(question);
            self.lines.extend(table.lines());
        }
    }
}
