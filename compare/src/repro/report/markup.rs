//! Markdown in which users' text stays text.

use itertools::Itertools;

pub use report::escape_markdown as escape;

pub fn fenced(language: &str, text: &str) -> String {
    let longest_ticks = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_ticks.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| format!("- {}", escape(item.as_ref()))).join("\n")
}

/// Empty if there are no rows.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let line =
        |cells: [String; COLUMNS]| format!("| {} |", cells.iter().map(|cell| escape(cell)).join(" | "));
    match rows.into_iter().map(line).join("\n") {
        rows if rows.is_empty() => rows,
        rows => format!("{}\n|{}\n{rows}", line(header.map(String::from)), " --- |".repeat(COLUMNS)),
    }
}
