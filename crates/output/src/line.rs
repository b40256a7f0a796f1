//! Splits printed text into lines, and each line into words and numbers.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::known::Known;
use crate::labels::{self, Header, Label};
use crate::vocabulary::{self, CLOCK, pattern};
use crate::warnings::Warning;
use crate::{Rules, figures, warnings};

/// Stands for any number in a line's wording.
const NUMBER_MARK: &str = "\u{1}";

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^[-+]?(?:(?:[0-9]+\.[0-9]+|\.[0-9]+|[0-9]+(?:\.\B)?)(?:e[-+]?[0-9]+)?|(?:nan|infinity|inf)\b)",
    )
});
/// Only a unit shows that the commas group thousands, and do not part a list.
static GROUPED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?"));

static PROGRESS_BAR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"%\s*[|\[]|\[[=#>. ]{5,}\]|━|\bETA\b|it/s|s/it"));

/// What one run printed.
pub struct Printout {
    pub lines: Vec<Line>,
    pub warnings: Vec<Line>,
    /// Logged warnings, and text that was overwritten. They may come and go, but where all runs have them they are
    /// compared like any line.
    pub optional: Vec<Line>,
    pub bytes: usize,
}

pub struct Line {
    pub text: String,
    /// Without spaces, dates, and what is known to differ between the cells.
    pub fields: Vec<Field>,
    /// Its words, with a mark for each number. Lines are set side by side if this is the same.
    pub wording: String,
}

/// A word, a sign or a number.
pub struct Field {
    pub place: Range<usize>,
    pub number: Option<Number>,
}

#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub value: f64,
    /// The worth of its last digit, or 0 for a whole number.
    pub last_digit: f64,
    pub label: Label,
}

impl Line {
    pub fn spelling(&self, field: &Field) -> &str {
        &self.text[field.place.clone()]
    }

    /// The field's part of the wording.
    pub fn word(&self, field: &Field) -> &str {
        if field.number.is_some() { NUMBER_MARK } else { self.spelling(field) }
    }

    pub fn has_nan_or_infinity(&self) -> bool {
        self.fields.iter().flat_map(|field| &field.number).any(|number| !number.value.is_finite())
    }
}

pub fn is_word_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_.+-".contains(letter)
}

pub struct Reader<'a> {
    pub rules: &'a Rules,
    pub known: &'a Known,
}

impl Reader<'_> {
    pub fn read(&self, streams: [&str; 2]) -> Printout {
        let mut printout = Printout {
            lines: Vec::new(),
            warnings: Vec::new(),
            optional: Vec::new(),
            bytes: streams[0].len() + streams[1].len(),
        };
        for stream in streams {
            let plain = console::strip_ansi_codes(stream);
            let written =
                plain.lines().map(|text| text.trim_end().rsplit_once('\r').unwrap_or(("", text.trim_end())));
            let (overwritten, texts): (Vec<&str>, Vec<&str>) = written.unzip();
            for text in
                overwritten.into_iter().flat_map(|texts| texts.split('\r')).filter(|text| self.counts(text))
            {
                let mut line = self.line(text, None);
                // How far a progress bar has got depends on the speed.
                if PROGRESS_BAR.is_match(text) {
                    line.fields
                        .iter_mut()
                        .flat_map(|field| &mut field.number)
                        .for_each(|number| number.label = Label::Unit);
                }
                printout.optional.push(line);
            }
            let mut header = None;
            for (text, warning) in texts.iter().zip(warnings::find(&texts)) {
                if text.trim().is_empty() {
                    header = None;
                }
                if !self.counts(text) {
                    continue;
                }
                let line = self.line(text, header.as_ref());
                if line.fields.iter().all(|field| field.number.is_none()) {
                    header = Header::of(text);
                }
                if warning == Some(Warning::Logged) {
                    printout.optional.push(self.line(&warnings::without_source_lines(text), None));
                }
                if warning.is_some() { &mut printout.warnings } else { &mut printout.lines }.push(line);
            }
        }
        printout
    }

    /// Blank lines, rules and what the matrix ignores do not.
    fn counts(&self, text: &str) -> bool {
        let is_rule = text.chars().all(|letter| "-=+|_.: \t─━".contains(letter));
        !is_rule && !self.rules.ignore.iter().any(|pattern| pattern.0.is_match(text))
    }

    fn line(&self, text: &str, header: Option<&Header>) -> Line {
        let excused = self.known.places_in(text).chain(CLOCK.find_iter(text).map(|found| found.range()));
        let excused = excused.chain(warnings::counts_in(text)).sorted_by_key(|place| place.start);
        let mut fields = Vec::new();
        let mut start = 0;
        for place in excused.chain(std::iter::once(text.len()..text.len())) {
            if start < place.start {
                split(&text[..place.start], start, &mut fields);
            }
            start = start.max(place.end);
        }
        fields.retain(|field| field.number.is_some() || !self.known.is_setting(&text[field.place.clone()]));
        labels::assign(text, &mut fields, header);
        self.mark_figures(text, &mut fields);

        let mut line = Line { text: text.into(), fields, wording: String::new() };
        line.wording = line.fields.iter().map(|field| line.word(field)).join(" ");
        line
    }

    /// Each becomes one field, however its digits are grouped.
    fn mark_figures(&self, text: &str, fields: &mut Vec<Field>) {
        let groups = self.rules.figures.iter().flat_map(|pattern| pattern.0.captures_iter(text));
        for figure in groups.filter_map(|found| Some(figures::whole_number(text, found.get(1)?.range()))) {
            let first = fields.partition_point(|field| field.place.end <= figure.start);
            let end = fields.partition_point(|field| field.place.start < figure.end).max(first);
            let within = &fields[first..end];
            let is_of_a_number = |field: &Field| {
                field.number.is_some() || [",", "'", "."].contains(&&text[field.place.clone()])
            };
            let Some(number) =
                within.first().and_then(|field| field.number).filter(|_| within.iter().all(is_of_a_number))
            else {
                continue;
            };
            let place = fields[first].place.start..fields[end - 1].place.end;
            fields
                .splice(first..end, [Field { place, number: Some(Number { label: Label::Unit, ..number }) }]);
        }
    }
}

/// Adds the fields of `text` from `start` on.
fn split(text: &str, mut start: usize, fields: &mut Vec<Field>) {
    while let Some(letter) = text[start..].chars().next() {
        let rest = &text[start..];
        if letter.is_whitespace() {
            start += letter.len_utf8();
            continue;
        }
        // A row of dots or signs leads the eye, and its length depends on what stands beside it.
        let leader = rest.len() - rest.trim_start_matches(letter).len();
        if !letter.is_alphanumeric() && leader >= 3 * letter.len_utf8() {
            start += leader;
            continue;
        }
        let (length, number) = match number_at(rest) {
            Some((length, number)) => (length, Some(number)),
            None => (word_length(rest).max(letter.len_utf8()), None),
        };
        fields.push(Field { place: start..start + length, number });
        start += length;
    }
}

fn word_length(text: &str) -> usize {
    let word = text.split(|letter| !is_word_letter(letter)).next().unwrap_or_default();
    word.split("..").next().unwrap_or_default().trim_end_matches('.').len()
}

/// The number that `text` starts with, and its length with any unit of time, size or rate.
fn number_at(text: &str) -> Option<(usize, Number)> {
    let with_unit = |digits: &str| vocabulary::unit_after_number(&text[digits.len()..]);
    let grouped = GROUPED.find(text).map(|found| found.as_str()).filter(|digits| with_unit(digits).is_some());
    let digits = grouped.or(NUMBER.find(text).map(|found| found.as_str()))?;
    let rest = &text[digits.len()..];
    let unit = with_unit(digits);
    // Digits that run on into a word are a name, a hash or a version, unless they have a decimal point.
    let runs_on = word_length(rest) > 0 && (!digits.contains('.') || rest.starts_with('.'));
    if runs_on && unit.is_none() && &rest[..word_length(rest)] != "x" {
        return None;
    }

    let plain = digits.to_lowercase().replace(',', "");
    let (mantissa, exponent) = plain.split_once('e').unwrap_or((&plain, "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let last_digit =
        if decimals == 0 { 0.0 } else { 10f64.powf(exponent.parse::<f64>().ok()? - decimals as f64) };
    let value: f64 = plain.parse().ok()?;
    // A hash such as 12e9999 is no infinity.
    if value.is_infinite() && !plain.contains("inf") {
        return None;
    }
    let label = unit.map_or(Label::Other, |length| Label::of_unit(&rest[..length]));
    Some((digits.len() + unit.unwrap_or(0), Number { value, last_digit, label }))
}
