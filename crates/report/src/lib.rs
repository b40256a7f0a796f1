//! A judged result, written for a person or for a program. Nothing here does I/O.
//!
//! `compose` makes one `Document` of it, which text, Markdown and the page render. It may use `model` and `judge`.

mod bmf;
mod compose;
mod csv;
mod document;
pub mod history;
pub mod html;
mod input;
mod json;
mod junit;
pub mod layout;
mod markdown;
mod text;
pub mod words;

use anyhow::Result;

pub use compose::diff_lines;
pub use input::Report;
pub use json::JsonReport;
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

impl Report<'_> {
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(text::render(&compose::document(self), self.colour)),
            Format::Json => json::render(self),
            Format::Markdown => Ok(markdown::render(&compose::document(self))),
            Format::Html => html::render(self),
            Format::Junit => junit::render(self),
            Format::Csv => csv::render(self),
            Format::Bmf => bmf::render(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use judge::testing::results::results;
    use judge::{Gate, Outcome, Policy, USUAL_NOISE, judge};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(model::testing::seeded())]

    #[test]
    fn the_headline_every_format_and_the_exit_status_follow_the_gate(record in results(), strict: bool) {
        let records = &[record];
        let judgement = &judge(records, USUAL_NOISE);
        let gate = &Gate::of(records, judgement, Policy { strict, ..Policy::default() });
        let report = Report { records, judgement, gate, everything: false, colour: false };
        let json: serde_json::Value = serde_json::from_str(&report.render(Format::Json).unwrap()).unwrap();
        let (headline, junit) = (json["answer"].as_str().unwrap(), report.render(Format::Junit).unwrap());
        let by_headline = match headline.split([' ', ':', '.']).next() {
            Some("Pass") => ("pass", 0),
            Some("Incomplete") => ("incomplete", 3),
            Some("Fail") => ("fail", 1),
            _ => ("no outcome", 0),
        };
        prop_assert_eq!((json["gate"]["outcome"].as_str().unwrap(), gate.outcome.exit_status()), by_headline, "{}", headline);
        prop_assert_eq!(gate.reasons.is_empty(), gate.outcome == Outcome::Pass);
        let marks = [("<failure", Outcome::Fail), ("<error", Outcome::Incomplete), ("", Outcome::Pass)];
        prop_assert_eq!(marks.into_iter().find(|(mark, _)| junit.contains(mark)).unwrap().1, gate.outcome);
    }
    }
}
