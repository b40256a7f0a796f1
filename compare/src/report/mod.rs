//! A judged result, written for a person or for a program. Nothing here does I/O.

mod json;
mod text;
mod words;

use anyhow::Result;

use crate::judge::Judgement;
use crate::result::Record;
pub use text::layout::{Table, wrap};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub struct Report<'a> {
    pub records: &'a [Record],
    pub judgement: &'a Judgement,
    /// Whether to list every row, not only those that need attention.
    pub everything: bool,
    pub colour: bool,
}

impl Report<'_> {
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(text::render(self)),
            Format::Json => json::render(self),
        }
    }
}
