//! A document's sections as HTML.

use maud::{Markup, html};

use crate::document::{Block, Column, Section, Table};

pub fn scope(section: &Section) -> Markup {
    html! { @if let Some(scope) = &section.scope { " " small { (scope) } } }
}

pub fn titled(section: &Section) -> Markup {
    html! { @if !section.title.is_empty() { h3 { (section.title) (scope(section)) } } (body(section)) }
}

pub fn body(section: &Section) -> Markup {
    html! { @for it in &section.blocks { (block(it)) } }
}

fn block(block: &Block) -> Markup {
    let kind = |line: &str| match line.bytes().next() {
        _ if ["@@", "--- ", "+++ "].iter().any(|start| line.starts_with(start)) => Some("quiet"),
        Some(b'+') => Some("added"),
        Some(b'-') => Some("removed"),
        _ => None,
    };
    match block {
        Block::Paragraph(text) => html! { p { (text) } },
        Block::List(items, more) => html! { ul { @for item in items.iter().chain(more) { li { (item) } } } },
        Block::Table(it) => table(it),
        Block::Log { summary, particulars, log } => html! {
            details {
                summary { (summary) }
                @for text in particulars { p { (text) } }
                @if !log.whole.is_empty() { pre { (log.whole) } }
            }
        },
        Block::Diff(diff) => html! {
            pre.diff tabindex="0" { @for line in diff.whole.lines() { span class=[kind(line)] { (line) "\n" } } }
        },
    }
}

pub fn table(table: &Table) -> Markup {
    let columns = table.used_columns();
    let class = |at: usize| (table.columns[at].0 == Column::Figure).then_some("figure");
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for &at in &columns { th class=[class(at)] { (table.columns[at].1) } } } }
                tbody { @for row in &table.rows { tr { @for &at in &columns { td class=[class(at)] { (row[at]) } } } } }
            }
        }
        @if let Some(footer) = table.footer() { p { (footer) } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::{Listing, Place};

    #[test]
    fn a_section_keeps_its_text_and_marks_the_lines_of_its_diff() {
        let text = String::from("f<int>");
        let table = Table { rows: vec![vec![text.clone()]], ..Table::default() }.with(Column::Text, [&text]);
        let diff = Listing { whole: "--- a\n-<old>\n+new\n same".into(), excerpt: Vec::new() };
        let blocks = [Block::Paragraph(text.clone()), Block::Table(table), Block::Diff(diff)];
        let page = titled(&Section::new(Place::Body, text, blocks)).into_string();
        assert_eq!(page.matches("f&lt;int&gt;").count(), 4);
        for line in ["quiet\">--- a", "removed\">-&lt;old&gt;", "added\">+new", "<span> same"] {
            assert!(page.contains(line), "{page}");
        }
    }
}
