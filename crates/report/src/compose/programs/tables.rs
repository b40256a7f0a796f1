//! The tables of where a program's time went.

use itertools::Itertools;
use judge::{Attribution, Contribution, Loss, Share, Total, Verdict};
use model::metric::Metric;
use model::quantity::{change, count};
use model::result::PartKind;
use model::units;

use super::MOST_ROWS;
use super::parts::{call_counts, find_part, idle_time, label, signed_time};
use crate::compose::lists::limit;
use crate::compose::names::shorten_first_column;
use crate::document::{ColumnKind, Link, Row, Table};
use crate::words::verdict_name;

/// An overlap of no more than this share of the GPU's time gets no row.
const NEGLIGIBLE_OVERLAP: f64 = 1e-6;

/// A short report's tables have at most this many rows of kernels or operators.
const FEW_ROWS: usize = 4;
/// In a short report, a row must have changed by this share of the largest change.
const SHARE_OF_LARGEST: f64 = 0.05;

/// The text of one row in any of a program's tables. What does not apply is empty.
#[derive(Default)]
struct TimeRow {
    name: String,
    calls: String,
    change_per_call: String,
    before: String,
    lost: String,
    verdict: String,
    link: Option<Link>,
}

impl TimeRow {
    /// A row for the table of where a program's time went, with only a name, the baseline's time
    /// and the time lost. The baseline's time has a sign only if it is negative, as that of the row
    /// for overlapping work is.
    fn of_times(name: String, baseline_ns: f64, lost_ns: f64) -> Self {
        let before = if baseline_ns == 0.0 {
            String::new()
        } else {
            signed_time(baseline_ns).replace('+', "")
        };
        Self {
            name,
            before,
            lost: signed_time(lost_ns),
            ..Self::default()
        }
    }
}

/// The headers in which a program's tables differ.
struct Headers<'a> {
    name: &'a str,
    calls: &'a str,
    change_per_call: &'a str,
}

/// Puts the rows under the columns that all tables of where a program's time went share, so that
/// those of its kernels, NVTX ranges and PyTorch operators read alike.
fn table(headers: &Headers, rows: Vec<TimeRow>) -> Table {
    let mut table = Table::default();
    table.add_columns(ColumnKind::Text, [headers.name]);
    table.add_columns(ColumnKind::MinorFigure, [headers.calls]);
    table.add_columns(ColumnKind::Figure, [headers.change_per_call]);
    table.add_columns(ColumnKind::MinorFigure, ["before, per run"]);
    table.add_columns(ColumnKind::Figure, ["lost, per run", "verdict"]);
    for row in rows {
        table.rows.push(Row {
            fields: vec![
                row.name,
                row.calls,
                row.change_per_call,
                row.before,
                row.lost,
                row.verdict,
            ],
            link: row.link,
        });
    }
    table
}

/// A link to one of the program's benchmarks, in the attribution's cells and on its GPU.
pub fn link(benchmark: &str, attribution: &Attribution) -> Link {
    Link {
        gpu: attribution.gpu.clone(),
        ..Link::to(benchmark, &attribution.baseline, &attribution.cell)
    }
}

/// The table of the time that a program lost in each NVTX range or in each PyTorch operator, which
/// the header calls `noun`. They hold the kernels' time once more, so they stand apart from the
/// table of kernels, whose rows add up.
pub fn parts_of_kind(
    attribution: &Attribution,
    kind: PartKind,
    noun: &str,
    show_all: bool,
) -> Option<Table> {
    let parts = attribution
        .parts
        .iter()
        .filter(|part| part.kind == kind)
        .collect_vec();
    if parts.is_empty() {
        return None;
    }
    let mut rows = Vec::new();
    for part in parts.iter().take(limit(MOST_ROWS, show_all)) {
        rows.push(part_row(part, attribution));
    }
    let headers = Headers {
        name: &format!("GPU work by {noun}"),
        calls: "entries",
        change_per_call: "per entry",
    };
    Some(Table {
        omitted: parts.len() - rows.len(),
        ..table(&headers, rows)
    })
}

/// The row of an NVTX range or an operator.
fn part_row(part: &Share, attribution: &Attribution) -> TimeRow {
    TimeRow {
        name: label(&part.benchmark, attribution).into(),
        calls: call_counts(part),
        change_per_call: change(part.ratio),
        before: units::time(part.baseline_ns),
        lost: signed_time(part.lost_ns),
        verdict: verdict_of(part),
        link: Some(link(&part.benchmark, attribution)),
    }
}

/// The word at the end of a part's row. Its verdict is on the time of one launch, which would
/// mislead where it loses time by being launched more often.
fn verdict_of(part: &Share) -> String {
    if part.verdict != Verdict::Slower && part.loses_by_more_calls() {
        "more often".into()
    } else {
        verdict_name(part.verdict)
    }
}

/// The table for a short report, with only what has changed most. A script's has operators, since
/// libraries replace their kernels freely.
pub fn largest_changes(attribution: &Attribution) -> Option<Table> {
    let operators = attribution
        .parts
        .iter()
        .filter(|part| part.kind == PartKind::Operator);
    let mut changes: Vec<(f64, TimeRow)> = operators
        .map(|part| (part.lost_ns, part_row(part, attribution)))
        .collect();
    if changes.is_empty() {
        for entry in &attribution.account {
            changes.push((entry.lost_ns, entry_row(entry, attribution)));
        }
    }
    // Idle time scatters widely, so it counts only if the whole span has moved.
    let has_moved = |span: Total| matches!(span.verdict, Verdict::Slower | Verdict::Faster);
    if attribution.span.is_some_and(has_moved)
        && let Some(idle) = idle_time(attribution)
    {
        let row = TimeRow::of_times("GPU idle".into(), idle.baseline_ns, idle.lost_ns);
        changes.push((idle.lost_ns, row));
    }
    changes.sort_by(|(left, _), (right, _)| right.abs().total_cmp(&left.abs()));
    let least_ns = SHARE_OF_LARGEST * changes.first()?.0.abs();
    changes.retain(|(lost_ns, _)| lost_ns.abs() >= least_ns);
    changes.truncate(FEW_ROWS);
    changes.sort_by(|(left, _), (right, _)| right.total_cmp(left));

    let headers = Headers {
        name: "",
        calls: "calls",
        change_per_call: "per call",
    };
    let mut table = table(&headers, changes.into_iter().map(|(_, row)| row).collect());
    shorten_first_column(&mut table);
    Some(table)
}

/// The table that accounts for the whole change in a program's GPU time. Each total is the sum of
/// the rows above it, and `kernel_time` is that of the kernels among them. A script's `quickest_steps`
/// comes last.
pub fn account(attribution: &Attribution, show_all: bool) -> Option<Table> {
    let gpu_time = attribution.gpu_time?;
    let mut rows = entry_rows(attribution, gpu_time, show_all);
    rows.push(total_row(&Metric::GpuTime, gpu_time, attribution));
    // `span`, from the first GPU work to the last, is `gpu_time` plus the idle gaps.
    if let Some(idle) = idle_time(attribution) {
        rows.push(TimeRow::of_times(
            "idle".into(),
            idle.baseline_ns,
            idle.lost_ns,
        ));
    }
    if let Some(span) = attribution.span {
        rows.push(total_row(&Metric::Span, span, attribution));
    }
    if let Some(kernel_time) = attribution.kernel_time {
        rows.push(total_row(&Metric::KernelTime, kernel_time, attribution));
    }
    if let Some(steps) = attribution.quickest_steps {
        rows.push(total_row(&Metric::QuickestSteps, steps, attribution));
    }
    let headers = Headers {
        name: "",
        calls: "launches",
        change_per_call: "per launch",
    };
    Some(table(&headers, rows))
}

/// The rows that break down the change in a program's GPU time. There is one for each of the
/// kernels, copies and other causes that changed it most in either direction, with the most time
/// lost first, and then one for the sum of the rest.
fn entry_rows(attribution: &Attribution, gpu_time: Total, show_all: bool) -> Vec<TimeRow> {
    let is_worth_a_row = |entry: &Contribution| {
        let size_ns = entry.baseline_ns.abs().max(entry.lost_ns.abs());
        entry.loss != Loss::Overlap || size_ns > NEGLIGIBLE_OVERLAP * gpu_time.baseline_ns
    };
    let mut shown = attribution.account.iter().collect_vec();
    shown.retain(|entry| is_worth_a_row(entry));
    shown.sort_by(|left, right| right.lost_ns.abs().total_cmp(&left.lost_ns.abs()));

    // Summing up a single entry would save no row.
    let rest = if show_all || shown.len() <= MOST_ROWS + 1 {
        Vec::new()
    } else {
        shown.split_off(MOST_ROWS)
    };
    shown.sort_by(|left, right| right.lost_ns.total_cmp(&left.lost_ns));

    let mut rows = shown
        .iter()
        .map(|entry| entry_row(entry, attribution))
        .collect_vec();
    if !rest.is_empty() {
        rows.push(TimeRow::of_times(
            format!("{} more", rest.len()),
            rest.iter().map(|entry| entry.baseline_ns).sum(),
            rest.iter().map(|entry| entry.lost_ns).sum(),
        ));
    }
    rows
}

/// The row of one cause in the table that breaks down the change in a program's GPU time. It has
/// the figures of the kernel or copy, if the cause is one.
fn entry_row(entry: &Contribution, attribution: &Attribution) -> TimeRow {
    let name = entry_name(&entry.loss, attribution);
    let mut row = TimeRow::of_times(name, entry.baseline_ns, entry.lost_ns);
    let part = match &entry.loss {
        Loss::Speed { benchmark } | Loss::Launches { benchmark } | Loss::Copies { benchmark } => {
            find_part(benchmark, attribution)
        }
        Loss::Replaced { .. } | Loss::Overlap => None,
    };
    if let Loss::Replaced { old, new } = &entry.loss {
        let longest = new.first().or(old.first());
        row.link = longest.map(|benchmark| link(benchmark, attribution));
    }
    if let Some(part) = part {
        row.calls = call_counts(part);
        row.link = Some(link(&part.benchmark, attribution));
        // The ratio and the verdict are of the time per launch, not of the number of launches.
        if !matches!(entry.loss, Loss::Launches { .. }) {
            row.change_per_call = change(part.ratio);
            row.verdict = verdict_of(part);
        }
    }
    row
}

/// The name of a row in the table that breaks down the change in a program's GPU time.
pub fn entry_name(loss: &Loss, attribution: &Attribution) -> String {
    let name_or_count = |kernels: &[String]| match kernels {
        [only] => label(only, attribution).to_owned(),
        _ => count(kernels.len(), "kernel"),
    };
    match loss {
        Loss::Speed { benchmark } | Loss::Copies { benchmark } => {
            label(benchmark, attribution).into()
        }
        Loss::Launches { benchmark } => format!("{}: launches", label(benchmark, attribution)),
        Loss::Replaced { old, new } => format!("{} → {}", name_or_count(old), name_or_count(new)),
        Loss::Overlap => "overlap".into(),
    }
}

/// The row of one of the whole program's metrics, such as "= gpu_time". It stands below the rows of
/// kernels and copies that add up to it.
fn total_row(metric: &Metric, total: Total, attribution: &Attribution) -> TimeRow {
    let link = Link {
        metric: Some(metric.to_string()),
        ..link(&attribution.program, attribution)
    };
    TimeRow {
        verdict: verdict_name(total.verdict),
        link: Some(link),
        ..TimeRow::of_times(format!("= {metric}"), total.baseline_ns, total.lost_ns)
    }
}
