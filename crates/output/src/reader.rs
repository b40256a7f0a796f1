//! Turns the text that a run printed into lines, warnings and text that was overwritten.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use model::program::Pattern;
use model::text::pattern;
use regex::Regex;

use crate::known::Known;
use crate::labels::{self, Header};
use crate::line::{Field, Label, Line, Number, Printout};
use crate::vocabulary::CLOCK;
use crate::warnings::{self, Warning};
use crate::{Rules, fields, figures};

/// The characters that horizontal rules and blank lines are made of.
const RULE_CHARACTERS: &str = "-=+|_.: \t─━";

static PROGRESS_BAR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"%\s*[|\[]|\[[=#>. ]{5,}\]|━|\bETA\b|it/s|s/it"));

/// Reads a program's output under the matrix's rules, leaving out what is known to differ.
pub(crate) struct Reader<'a> {
    pub rules: &'a Rules,
    pub known: &'a Known,
}

impl Reader<'_> {
    /// Splits the standard output and the standard error of one run into lines of words and
    /// numbers, ready to be compared between cells. Warnings and overwritten text are set apart,
    /// since they may come and go.
    pub fn read(&self, streams: [&str; 2]) -> Printout {
        let mut printout = Printout {
            lines: Vec::new(),
            warnings: Vec::new(),
            optional: Vec::new(),
            bytes: streams.iter().map(|stream| stream.len()).sum(),
        };
        for stream in streams {
            let plain = console::strip_ansi_codes(stream);
            let mut visible_lines = Vec::new();
            for text in plain.lines().map(str::trim_end) {
                // On a terminal, only what follows the last carriage return stays visible.
                let (overwritten, visible) = text.rsplit_once('\r').unwrap_or(("", text));
                self.add_overwritten(overwritten, &mut printout);
                visible_lines.push(visible);
            }
            self.add_visible(&visible_lines, &mut printout);
        }
        printout
    }

    /// Adds the texts, separated by carriage returns, that one line of output held before it was
    /// overwritten for the last time. They are optional lines, which are compared between cells
    /// only if every run prints them.
    fn add_overwritten(&self, texts: &str, printout: &mut Printout) {
        for text in texts.split('\r').filter(|text| self.is_compared(text)) {
            let mut line = self.parse_line(text, None);
            // How far a progress bar has got depends on the speed, so its numbers are no results.
            if PROGRESS_BAR.is_match(text) {
                for number in line
                    .fields
                    .iter_mut()
                    .filter_map(|field| field.number.as_mut())
                {
                    number.label = Label::Unit;
                }
            }
            printout.optional.push(line);
        }
    }

    /// Adds the lines of one stream of a program's output, each as an ordinary line, which must
    /// agree between cells, or as a warning, whose coming and going is only listed.
    fn add_visible(&self, texts: &[&str], printout: &mut Printout) {
        // A line without numbers may be the heading of a table, which lasts until a blank line.
        let mut header = None;
        for (text, warning) in texts.iter().zip(warnings::classify(texts)) {
            if text.trim().is_empty() {
                header = None;
            }
            if !self.is_compared(text) {
                continue;
            }
            let line = self.parse_line(text, header.as_ref());
            if line.fields.iter().all(|field| field.number.is_none()) {
                header = Header::of(text);
            }
            match warning {
                None => printout.lines.push(line),
                Some(Warning::Notice) => printout.warnings.push(line),
                Some(Warning::Logged) => {
                    // Programs log results as warnings too, so this one may also be compared.
                    let steady_text = warnings::without_source_lines(text);
                    printout.optional.push(self.parse_line(&steady_text, None));
                    printout.warnings.push(line);
                }
            }
        }
    }

    /// Whether a line takes part in the comparison. Blank lines, horizontal rules and lines that
    /// the matrix ignores do not.
    fn is_compared(&self, text: &str) -> bool {
        let is_rule = text
            .chars()
            .all(|character| RULE_CHARACTERS.contains(character));
        let mut ignored = self.rules.ignore.iter();
        !is_rule && !ignored.any(|Pattern(regex)| regex.is_match(text))
    }

    /// Prepares a printed line for comparison between cells. It splits the line into words and
    /// numbers, drops what is known to differ, and marks the numbers that are times or sizes and so
    /// no results. `header` is the heading of the table that the line may be a row of.
    fn parse_line(&self, text: &str, header: Option<&Header>) -> Line {
        let mut fields = self.split_around_excused(text);
        fields.retain(|field| {
            field.number.is_some() || !self.known.is_setting(&text[field.range.clone()])
        });
        labels::assign(text, &mut fields, header);
        self.mark_figures(text, &mut fields);

        let mut line = Line {
            text: text.into(),
            fields,
            wording: String::new(),
        };
        line.wording = line.fields.iter().map(|field| line.word(field)).join(" ");
        line
    }

    /// Splits a printed line into the words and numbers that are compared between cells. It leaves
    /// out what is no result: dates and times of day, counts of warnings, and the paths, settings,
    /// versions and commits that are known to differ between the cells.
    fn split_around_excused(&self, text: &str) -> Vec<Field> {
        let mut excused = self.known.ranges_in(text);
        excused.extend(CLOCK.find_iter(text).map(|clock| clock.range()));
        excused.extend(warnings::counts_in(text));
        excused.sort_by_key(|range| range.start);

        let mut fields = Vec::new();
        let mut start = 0;
        for range in excused {
            if start < range.start {
                fields::split(&text[..range.start], start, &mut fields);
            }
            start = start.max(range.end);
        }
        fields::split(text, start, &mut fields);
        fields
    }

    /// Labels as a time each number of a line that one of the user's `figures` patterns captures.
    /// The program is timed by those numbers, so a change in them is no wrong result.
    fn mark_figures(&self, text: &str, fields: &mut Vec<Field>) {
        for Pattern(regex) in &self.rules.figures {
            for group in regex.captures_iter(text).filter_map(|groups| groups.get(1)) {
                mark_figure(text, fields, figures::whole_number(text, group.range()));
            }
        }
    }
}

/// Marks as a time the number at `figure`, the range of a printed line that the user's pattern
/// reads a timing from, so that it may differ between cells. Grouped digits were split into several
/// fields, which are joined into one. Nothing changes unless those fields make up a number.
fn mark_figure(text: &str, fields: &mut Vec<Field>, figure: Range<usize>) {
    let first = fields.partition_point(|field| field.range.end <= figure.start);
    let end = fields
        .partition_point(|field| field.range.start < figure.end)
        .max(first);
    let overlapping = &fields[first..end];
    let Some(number) = overlapping.first().and_then(|field| field.number) else {
        return;
    };
    let is_part_of_a_number = |field: &Field| {
        field.number.is_some() || matches!(&text[field.range.clone()], "," | "'" | ".")
    };
    if !overlapping.iter().all(is_part_of_a_number) {
        return;
    }
    let joined = Field {
        range: fields[first].range.start..fields[end - 1].range.end,
        number: Some(Number {
            // This is the label of a number with a unit, such as `5 ms`, which is no result.
            label: Label::Unit,
            ..number
        }),
    };
    fields.splice(first..end, [joined]);
}
