//! What the report's page and history's page have in common.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Serialize;

const STYLE: &str = include_str!("assets/page.css");
const SHARED_SCRIPTS: [&str; 2] = [include_str!("assets/elements.js"), include_str!("assets/chart.js")];
const NO_NETWORK: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

pub struct Page<'a> {
    pub answer: &'a str,
    /// `good`, `open` or `bad`.
    pub mood: &'static str,
    /// Below the answer.
    pub lead: Markup,
    pub parts: Vec<Part>,
    pub scripts: &'a [&'static str],
}

pub struct Part {
    id: String,
    title: String,
    body: Markup,
    /// Whether it stays hidden until a script fills it.
    is_drawn: bool,
    is_in_menu: bool,
}

impl Part {
    pub fn new(id: &str, title: &str, body: Markup) -> Self {
        Self { id: id.into(), title: title.into(), body, is_drawn: false, is_in_menu: true }
    }

    pub fn in_menu(self, is_in_menu: bool) -> Self {
        Self { is_in_menu, ..self }
    }

    pub fn drawn(id: &str, title: &str, help: &str) -> Self {
        Self { is_drawn: true, ..Self::new(id, title, html! { p.quiet { (help) } div.drawing {} }) }
    }
}

impl Page<'_> {
    pub fn render(&self, data: &impl Serialize) -> Result<String> {
        // `<` occurs only inside strings, where it could otherwise end the element.
        let data = serde_json::to_string(data)?.replace('<', "\\u003c");
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(NO_NETWORK);
                    link rel="icon" href="data:,";
                    title { "cuda-compare: " (self.answer) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header class=(self.mood) { p.brand { "cuda-compare" } h1 { (self.answer) } (self.lead) }
                    nav {
                        @for part in self.parts.iter().filter(|part| part.is_in_menu) {
                            a href={ "#" (part.id) } hidden[part.is_drawn] { (part.title) }
                        }
                    }
                    div #controls role="search" {}
                    main {
                        @for part in &self.parts {
                            section id=(part.id) hidden[part.is_drawn] { h2 { (part.title) } (part.body) }
                        }
                    }
                    script #data type="application/json" { (PreEscaped(data)) }
                    script { @for script in SHARED_SCRIPTS.iter().chain(self.scripts) { (PreEscaped(script)) } }
                }
            }
        };
        Ok(page.into_string() + "\n")
    }
}

/// The first row is the header.
pub fn table(rows: &[Vec<String>]) -> Markup {
    html! {
        @if let Some((header, rows)) = rows.split_first() {
            div.scroll tabindex="0" {
                table {
                    thead { tr { @for name in header { th { (name) } } } }
                    tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
                }
            }
        }
    }
}

/// Enough to draw with, and a third as long in the file.
pub fn rounded(value: f64) -> f32 {
    value as f32
}
