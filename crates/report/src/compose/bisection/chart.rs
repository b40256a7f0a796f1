//! A small chart, made of text, of a bisection's metric in each candidate.

use model::metric::Metric;
use model::result::{Bisection, Candidate, SearchAxis, Standing};

use super::sentences::amount;
use crate::document::{ColumnKind, Table};

/// The width of the longest bar, in columns.
const BAR_WIDTH: usize = 30;
/// The width of the longest remark, "not looked at".
const REMARK_WIDTH: usize = 13;

/// A bar chart, made of text, that shows where a bisection's metric changed. Each toolkit, commit
/// or other thing that was searched has a row: its name, its value, a bar, and a remark.
pub fn chart(bisection: &Bisection) -> Table {
    let largest = bisection
        .candidates
        .iter()
        .filter_map(|candidate| candidate.value)
        .fold(0.0, f64::max);
    let has_values = largest > 0.0;
    let value_header = if has_values {
        bisection.metric.name()
    } else {
        ""
    };
    let bar_width = if has_values { BAR_WIDTH } else { 0 };

    let mut table = Table::default();
    table.add_columns(ColumnKind::Text, [candidate_noun(bisection.over)]);
    table.add_columns(ColumnKind::Figure, [value_header]);
    table.add_columns(ColumnKind::Text, ["", ""]);
    for candidate in &bisection.candidates {
        let value = candidate
            .value
            .map_or(String::new(), |value| amount(value, &bisection.unit));
        let bar = candidate
            .value
            .map_or(String::new(), |value| bar(value / largest));
        table.add_row(vec![
            candidate.name.to_string(),
            value,
            format!("{bar:bar_width$}"),
            format!("{:REMARK_WIDTH$}", remark(candidate, bisection)),
        ]);
    }
    table
}

/// What a bisection searched among, as the header of the first column of its chart.
fn candidate_noun(over: SearchAxis) -> &'static str {
    match over {
        SearchAxis::Toolkits => "toolkit",
        SearchAxis::Runtimes => "runtime",
        SearchAxis::Flags => "flags",
        SearchAxis::Releases => "release",
        SearchAxis::Packages => "packages",
        SearchAxis::Commits => "commit",
        SearchAxis::Drivers => "driver",
    }
}

/// The remark beside one toolkit, commit or the like in a bisection's chart. It says that it was
/// not tested, or points at it if it is the first to show a change.
fn remark(candidate: &Candidate, bisection: &Bisection) -> &'static str {
    let step = bisection
        .steps
        .iter()
        .find(|step| step.to == candidate.name);
    match (&candidate.standing, step) {
        (Standing::Untestable(_), _) => "not tested",
        (Standing::NotLookedAt, _) => "not looked at",
        (Standing::Tested, Some(step)) if step.worse => "← worse",
        (Standing::Tested, Some(step)) if step.metric == Metric::Registers => "← fewer",
        (Standing::Tested, Some(_)) => "← better",
        (Standing::Tested, None) => "",
    }
}

/// A bar that fills this fraction of the full width. It is drawn in eighths of a column, and has at
/// least one.
fn bar(fraction: f64) -> String {
    const PARTIAL_BLOCKS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (fraction * 8.0 * BAR_WIDTH as f64).round() as usize;
    let eighths = eighths.clamp(1, 8 * BAR_WIDTH);
    "█".repeat(eighths / 8) + PARTIAL_BLOCKS[eighths % 8]
}
