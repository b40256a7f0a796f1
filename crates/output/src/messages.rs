//! Quotes the part of a line that matters, and writes the `ignore` entry that would excuse the line.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::alignment::Row;
use crate::line::Line;
use crate::vocabulary::pattern;

/// In letters: before the part that differs, and in all.
const CONTEXT: usize = 40;
const LONGEST_QUOTE: usize = 80;
/// Of a label in an `ignore` entry.
const MOST_FIELDS: usize = 8;

const ANY_NUMBER: &str = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?";

/// The line, or of a long one the part around the field at `position`.
pub fn quote(line: &Line, position: usize) -> String {
    let at = line.fields.get(position).or(line.fields.last()).map_or(0, |field| field.place.start);
    let is_short = line.text.trim().chars().count() <= LONGEST_QUOTE;
    let start =
        line.text[..at].char_indices().rev().nth(CONTEXT).filter(|_| !is_short).map_or(0, |(start, _)| start);
    let shown = line.text[start..].split_whitespace().join(" ");
    format!("`{}{}`", if start > 0 { "…" } else { "" }, console::truncate_str(&shown, LONGEST_QUOTE, "…"))
}

/// The position of the first field in which the two differ.
pub fn first_difference(one: &Line, other: &Line) -> usize {
    one.fields
        .iter()
        .zip(&other.fields)
        .take_while(|(ours, theirs)| one.word(ours) == other.word(theirs))
        .count()
}

/// A pattern that matches each of the lines, near the field at `position`.
pub fn ignore_entry(rows: &[Row], position: usize) -> String {
    let pattern = rows.iter().map(|row| pattern_for(row, position)).unique().join("|");
    // TOML's literal strings cannot hold an apostrophe.
    format!("ignore = ['{}']", pattern.replace('\'', r"\x27"))
}

/// Its steady words before that field, or else the first after it, or else its whole shape.
fn pattern_for(row: &Row, position: usize) -> String {
    let text = &row.line.text;
    // Each is a stretch of steady words with only spaces between them, and the position of its first.
    let mut stretches: Vec<(usize, Vec<&str>)> = Vec::new();
    let mut previous_end = None;
    for (index, field) in row.fields().enumerate() {
        let Some(field) = field.filter(|field| field.number.is_none()) else {
            previous_end = None;
            continue;
        };
        let follows = previous_end.is_some_and(|end| text[end..field.place.start].trim().is_empty())
            && index != position;
        match stretches.last_mut() {
            Some((_, words)) if follows => words.push(row.line.spelling(field)),
            _ => stretches.push((index, vec![row.line.spelling(field)])),
        }
        previous_end = Some(field.place.end);
    }
    stretches.retain(|(_, words)| words.iter().any(|word| word.contains(char::is_alphabetic)));
    let before = stretches
        .iter()
        .rfind(|(start, _)| *start < position)
        .map(|(_, words)| &words[words.len().saturating_sub(MOST_FIELDS)..]);
    let after = stretches.first().map(|(_, words)| &words[..words.len().min(MOST_FIELDS)]);
    match before.or(after) {
        Some(words) => words.iter().map(|word| regex::escape(word)).join(r"\s*"),
        None => shape_of(row),
    }
}

/// For a line with no steady word: its start, with any number in the place of each of its own, and any word in the
/// place of one that varies.
fn shape_of(row: &Row) -> String {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"({ANY_NUMBER})\b|([\w.+-]+)|\S")));
    let mut parts = PART.captures_iter(&row.line.text).map(|part| match (part.get(1), part.get(2)) {
        (_, Some(_)) | (Some(_), _) if row.has_varying_words() => r"[\w.+-]+".into(),
        (Some(_), _) => ANY_NUMBER.into(),
        (_, Some(word)) if word.as_str().contains(|letter: char| letter.is_ascii_digit()) => {
            r"[\w.+-]*\d[\w.+-]*".into()
        }
        _ => regex::escape(&part[0]),
    });
    let start: String = parts.by_ref().take(2 * MOST_FIELDS).join(r"\s*");
    format!(r"^\s*{start}{}", if parts.next().is_none() { r"\s*$" } else { "" })
}
