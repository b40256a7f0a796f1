//! A document's sections as HTML.

use maud::{Markup, html};
use model::cell::CellId;
use model::units;

use crate::document::{BarChart, Block, Column, ColumnKind, Listing, Row, Section, Table};

/// Text in which words between backticks become code. If the backticks do not pair up, they stay.
pub fn prose(text: &str) -> Markup {
    if !text.matches('`').count().is_multiple_of(2) {
        return html! { (text) };
    }
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @let is_between_backticks = index % 2 == 1;
            @if is_between_backticks { code { (piece) } } @else { (piece) }
        }
    }
}

/// What a section is about, such as its GPU, in small print for the end of a heading.
pub fn scope(section: &Section) -> Markup {
    html! {
        @if let Some(scope) = &section.scope { " " small { (scope) } }
    }
}

/// A section's blocks, under a subheading if it has a title.
pub fn titled(section: &Section) -> Markup {
    html! {
        @if !section.title.is_empty() {
            h3 { (section.title) (scope(section)) }
        }
        (body(section))
    }
}

/// A section's blocks, with no heading.
pub fn body(section: &Section) -> Markup {
    html! {
        @for block in &section.blocks { (render_block(block)) }
    }
}

/// One block of a report as HTML. A page can fold and scroll, so logs and diffs are shown whole.
fn render_block(block: &Block) -> Markup {
    match block {
        Block::Paragraph(text) => html! { p { (prose(text)) } },
        Block::List { items, more } => html! {
            ul {
                @for item in items.iter().chain(more) { li { (prose(item)) } }
            }
        },
        Block::Table(rows) => table(rows),
        Block::Log {
            summary,
            details,
            log,
        } => html! {
            details {
                summary { (prose(summary)) }
                @for text in details { p { (prose(text)) } }
                @if !log.whole.is_empty() { pre { (log.whole) } }
            }
        },
        Block::Diff(diff) => coloured_diff(diff),
        Block::Command(line) => html! { pre tabindex="0" { (line) } },
        Block::Chart(chart) => bar_chart(chart),
    }
}

/// The whole of a diff, with each line marked for its colour.
fn coloured_diff(diff: &Listing) -> Markup {
    html! {
        pre.diff tabindex="0" {
            @for line in diff.whole.lines() {
                span class=[diff_line_class(line)] { (line) "\n" }
            }
        }
    }
}

/// The CSS class of a line of a unified diff. A line of context has none.
fn diff_line_class(line: &str) -> Option<&'static str> {
    let is_header = line.starts_with("@@") || line.starts_with("--- ") || line.starts_with("+++ ");
    if is_header {
        Some("quiet")
    } else if line.starts_with('+') {
        Some("added")
    } else if line.starts_with('-') {
        Some("removed")
    } else {
        None
    }
}

/// The CSS classes that colour the bars of a chart's two cells.
const BASELINE_PEN: &str = "pen0";
const CELL_PEN: &str = "pen1";

/// Draws a chart as pairs of horizontal bars on one scale, with a legend and an axis.
fn bar_chart(chart: &BarChart) -> Markup {
    // The scale is at least a nanosecond long, so that nothing is divided by zero.
    let longest_ns = chart
        .bars
        .iter()
        .flat_map(|pair| [pair.baseline_ns, pair.cell_ns])
        .fold(1.0, f64::max);
    html! {
        figure.where {
            figcaption.legend {
                span { i class=(BASELINE_PEN) {} (chart.baseline) }
                span { i class=(CELL_PEN) {} (chart.cell) }
            }
            @for pair in &chart.bars {
                div.bars {
                    span { (pair.name) }
                    span {
                        (bar(BASELINE_PEN, &chart.baseline, pair.baseline_ns, longest_ns))
                        (bar(CELL_PEN, &chart.cell, pair.cell_ns, longest_ns))
                    }
                }
            }
            div.axis {
                span {}
                span {
                    span { "0" }
                    span { "time in a run" }
                    span { (units::time(longest_ns)) }
                }
            }
        }
    }
}

/// One bar in the colour of `pen`, whose tooltip gives its cell and its time. A time of
/// `longest_ns` takes the full width, and a negative one counts as zero.
fn bar(pen: &str, cell: &CellId, ns: f64, longest_ns: f64) -> Markup {
    let ns = ns.max(0.0);
    let style = format!("width: {:.1}%", 100.0 * ns / longest_ns);
    let tooltip = format!("{cell}: {}", units::time(ns));
    html! { i class=(pen) style=(style) title=(tooltip) {} }
}

/// A table without its empty columns, in a box that can scroll, and then its footer. A row's
/// `data-lead` tells the page's scripts which details to open for it.
pub fn table(table: &Table) -> Markup {
    let used = table.used_columns();
    html! {
        div.scroll tabindex="0" {
            table {
                thead {
                    tr {
                        @for &index in &used {
                            @let column = &table.columns[index];
                            th class=[column_class(column)] { (column.header) }
                        }
                    }
                }
                tbody {
                    @for row in &table.rows {
                        tr data-lead=[link_json(row)] {
                            @for &index in &used {
                                @let column = &table.columns[index];
                                td class=[column_class(column)] { (row.fields[index]) }
                            }
                        }
                    }
                }
            }
        }
        @if let Some(footer) = table.footer() { p { (footer) } }
    }
}

/// The CSS classes that align a column right, and that hide it on a narrow screen.
fn column_class(column: &Column) -> Option<&'static str> {
    match column.kind {
        ColumnKind::Figure => Some("figure"),
        ColumnKind::MinorFigure => Some("figure lesser"),
        _ => None,
    }
}

/// A row's link as JSON, which tells the page's scripts what to open when the row is selected.
fn link_json(row: &Row) -> Option<String> {
    serde_json::to_string(row.link.as_ref()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::Place;

    #[test]
    fn a_section_keeps_its_text_and_marks_the_lines_of_its_diff() {
        let text = "f<int>";
        let mut table = Table::default();
        table.add_columns(ColumnKind::Text, [text]);
        table.add_row(vec![text.into()]);
        let diff = Listing {
            whole: "--- a\n-<old>\n+new\n same".into(),
            excerpt: Vec::new(),
        };
        let blocks = [
            Block::Paragraph(text.into()),
            Block::Table(table),
            Block::Diff(diff),
        ];
        let page = titled(&Section::new(Place::Body, text, blocks)).into_string();
        assert_eq!(page.matches("f&lt;int&gt;").count(), 4);
        for line in [
            "quiet\">--- a",
            "removed\">-&lt;old&gt;",
            "added\">+new",
            "<span> same",
        ] {
            assert!(page.contains(line), "{page}");
        }
    }
}
