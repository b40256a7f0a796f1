//! Markdown in which users' text stays text.

use itertools::Itertools;
pub use report::escape_markdown as escape;

/// The fewest backticks that Markdown takes for a fence.
const SHORTEST_FENCE: usize = 3;

/// A block of code. Its fence is longer than any run of backticks in the text, so none can end it.
pub fn fenced(language: &str, text: &str) -> String {
    let runs = text.split(|character| character != '`');
    let longest_run = runs.map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(SHORTEST_FENCE.max(longest_run + 1));
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

/// A bulleted list, in which the items are escaped.
pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items
        .into_iter()
        .map(|item| format!("- {}", escape(item.as_ref())))
        .join("\n")
}

/// A table, in which the cells are escaped. With no rows, it is the empty string.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let body = rows.into_iter().map(|row| table_line(&row)).join("\n");
    if body.is_empty() {
        return String::new();
    }
    let rule = " --- |".repeat(COLUMNS);
    format!("{}\n|{rule}\n{body}", table_line(&header))
}

/// One line of a table, in which the cells are escaped.
fn table_line(cells: &[impl AsRef<str>]) -> String {
    let cells = cells.iter().map(|cell| escape(cell.as_ref())).join(" | ");
    format!("| {cells} |")
}
