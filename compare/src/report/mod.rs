//! A judged result, written for a person or for a program. Nothing here does I/O.

mod bisection;
mod bmf;
mod code;
mod csv;
mod headline;
pub mod history;
pub mod html;
mod json;
mod junit;
mod markdown;
mod programs;
mod text;
pub mod words;

use anyhow::Result;

use crate::judge::{Gate, Judgement};
use crate::result::Record;
pub use json::Document;
pub use markdown::escape as escape_markdown;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
    Junit,
    Csv,
    /// Bencher's metric format
    Bmf,
}

/// A finding that every format for people shows in the same way.
pub struct Section {
    pub title: String,
    pub paragraphs: Vec<String>,
    /// The first row is the header.
    pub table: Vec<Vec<String>>,
    /// In unified form.
    pub diff: Option<String>,
}

/// What there is to say beyond the comparisons.
pub fn sections(records: &[Record], judgement: &Judgement, everything: bool) -> Vec<Section> {
    let programs = judgement
        .programs
        .iter()
        .map(|program| programs::section(program, &judgement.comparisons, everything));
    let code = judgement.code.iter().flat_map(|findings| code::sections(findings, everything));
    bisection::sections(records, everything).into_iter().chain(programs).chain(code).collect()
}

pub struct Report<'a> {
    pub records: &'a [Record],
    pub judgement: &'a Judgement,
    pub sections: &'a [Section],
    /// Whether to list every row, not only those that need attention.
    pub everything: bool,
    pub gate: &'a Gate,
    pub colour: bool,
}

impl Report<'_> {
    fn headline(&self) -> String {
        headline::headline(self)
    }

    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(text::render(self)),
            Format::Json => json::render(self),
            Format::Markdown => Ok(markdown::render(self)),
            Format::Html => html::render(self),
            Format::Junit => junit::render(self),
            Format::Csv => csv::render(self),
            Format::Bmf => bmf::render(self),
        }
    }
}
