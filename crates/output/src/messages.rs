//! Quotes the part of a line that matters, and writes the `ignore` entry that would excuse the
//! line.

use std::sync::LazyLock;

use itertools::Itertools;
use model::text::pattern;
use regex::{Captures, Regex};

use crate::alignment::Row;
use crate::line::Line;

/// How many characters of a long line are quoted before the part that differs.
const QUOTE_CONTEXT: usize = 40;
/// The most characters of a line that are quoted.
const LONGEST_QUOTE: usize = 80;
/// The most words of a label that go into an `ignore` entry.
const MOST_LABEL_WORDS: usize = 8;
/// The most parts of a line without a label that go into an `ignore` entry.
const MOST_SHAPE_PARTS: usize = 16;

const ANY_WORD: &str = r"[\w.+-]+";
const ANY_WORD_WITH_A_DIGIT: &str = r"[\w.+-]*\d[\w.+-]*";
const ANY_NUMBER: &str = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?";

/// Matches a number, a word or any other character but a space.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?<number>{ANY_NUMBER})\b|(?<word>{ANY_WORD})|\S"
    ))
});

/// Quotes a line of a program's output in backticks, for a message. Of a long one, it quotes only
/// the part around the word or number at `position`, which is the one that the message is about.
pub(crate) fn quote(line: &Line, position: usize) -> String {
    let field = line.fields.get(position).or(line.fields.last());
    let field_start = field.map_or(0, |field| field.range.start);
    let is_long = line.text.trim().chars().count() > LONGEST_QUOTE;
    let mut start = 0;
    if is_long
        && let Some((offset, _)) = line.text[..field_start]
            .char_indices()
            .nth_back(QUOTE_CONTEXT)
    {
        start = offset;
    }
    let shown = line.text[start..].split_whitespace().join(" ");
    let ellipsis = if start > 0 { "…" } else { "" };
    format!(
        "`{ellipsis}{}`",
        console::truncate_str(&shown, LONGEST_QUOTE, "…")
    )
}

/// The position of the first word at which two printed lines differ, with all numbers counting as
/// equal. A message quotes the lines around that place.
pub(crate) fn first_difference(one: &Line, other: &Line) -> usize {
    one.fields
        .iter()
        .zip(&other.fields)
        .take_while(|(field, other_field)| one.word(field) == other.word(other_field))
        .count()
}

/// The `ignore` setting to suggest to a user whose program prints these lines differently in two
/// cells, in case they hold no result. Its pattern matches each line by the text near the word or
/// number at `position`.
pub(crate) fn ignore_entry(rows: &[Row], position: usize) -> String {
    let pattern = rows
        .iter()
        .map(|row| pattern_for(row, position))
        .unique()
        .join("|");
    // TOML's literal strings cannot hold an apostrophe.
    format!("ignore = ['{}']", pattern.replace('\'', r"\x27"))
}

/// A regular expression to suggest for the `ignore` setting, which leaves a line of output out of
/// the comparison. It must match in every run, so it takes words that do not vary: the last ones
/// before the field at `position`, or else the first ones after it. A line with no such words is
/// matched by its shape.
fn pattern_for(row: &Row, position: usize) -> String {
    let phrases = steady_phrases(row, position);
    let words = if let Some(before) = phrases.iter().rfind(|phrase| phrase.position < position) {
        &before.words[before.words.len().saturating_sub(MOST_LABEL_WORDS)..]
    } else if let Some(after) = phrases.first() {
        &after.words[..after.words.len().min(MOST_LABEL_WORDS)]
    } else {
        return shape_of(row);
    };
    words.iter().map(|word| regex::escape(word)).join(r"\s*")
}

/// A run of steady words and signs with only spaces between them.
struct Phrase<'a> {
    /// The position of the first word among the line's fields.
    position: usize,
    words: Vec<&'a str>,
}

/// The runs of words in a printed line that are the same in every run and have a letter in them.
/// The `ignore` pattern that a message suggests is made of one. A number, a word that varies or
/// skipped text such as a date ends a phrase, and a new one always starts at the position
/// `break_at`.
fn steady_phrases<'a>(row: &Row<'a>, break_at: usize) -> Vec<Phrase<'a>> {
    let text = &row.line.text;
    let mut phrases: Vec<Phrase> = Vec::new();
    let mut previous_word_end = None;
    for (position, field) in row.fields().enumerate() {
        let Some(field) = field.filter(|field| field.number.is_none()) else {
            previous_word_end = None;
            continue;
        };
        let word = row.line.spelling(field);
        if position != break_at
            && let Some(end) = previous_word_end
            && text[end..field.range.start].trim().is_empty()
            && let Some(phrase) = phrases.last_mut()
        {
            phrase.words.push(word);
        } else {
            phrases.push(Phrase {
                position,
                words: vec![word],
            });
        }
        previous_word_end = Some(field.range.end);
    }
    phrases.retain(|phrase| phrase.words.concat().contains(char::is_alphabetic));
    phrases
}

/// The regular expression to suggest for ignoring a line of output that has no fixed word to know
/// it by, such as a row of numbers. It matches the line's start, with any number in the place of
/// each of its own, and any word in the place of one that may vary.
fn shape_of(row: &Row) -> String {
    let mut parts = PART
        .captures_iter(&row.line.text)
        .map(|part| pattern_for_part(&part, row));
    let start: String = parts.by_ref().take(MOST_SHAPE_PARTS).join(r"\s*");
    let is_whole_line = parts.next().is_none();
    let end = if is_whole_line { r"\s*$" } else { "" };
    format!(r"^\s*{start}{end}")
}

/// The regular expression for one number, word or sign of a printed line, as a piece of the
/// `ignore` pattern that a message suggests. Whatever may change from run to run gets a wildcard.
fn pattern_for_part(part: &Captures, row: &Row) -> String {
    let text = &part[0];
    let is_number = part.name("number").is_some();
    let is_word = part.name("word").is_some();
    if row.has_varying_words() && (is_number || is_word) {
        ANY_WORD.into()
    } else if is_number {
        ANY_NUMBER.into()
    } else if is_word && text.contains(|character: char| character.is_ascii_digit()) {
        ANY_WORD_WITH_A_DIGIT.into()
    } else {
        regex::escape(text)
    }
}
