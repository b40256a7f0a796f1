//! Splits the text of a line into words, signs and numbers.

use std::sync::LazyLock;

use model::text::pattern;
use regex::Regex;

use crate::line::{Field, Label, Number, is_word_character};
use crate::vocabulary::{self};

/// A sign that is repeated this often is a leader, as in `sum ..... 4`.
const SHORTEST_LEADER: usize = 3;

/// Matches a number at the start of a text, or a NaN or an infinity.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^[-+]?(?:(?:[0-9]+\.[0-9]+|\.[0-9]+|[0-9]+(?:\.\B)?)(?:e[-+]?[0-9]+)?|(?:nan|infinity|inf)\b)",
    )
});
/// Matches a number at the start of a text whose thousands may be grouped by commas.
static GROUPED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?"));

/// Splits a line that a program printed into words, signs and numbers, from the offset `start` on,
/// and adds them to `fields`. Between cells, words must be equal, while numbers have a tolerance.
pub(crate) fn split(text: &str, mut start: usize, fields: &mut Vec<Field>) {
    while let Some(character) = text[start..].chars().next() {
        let rest = &text[start..];
        if character.is_whitespace() {
            start += character.len_utf8();
            continue;
        }
        // A row of dots or signs only leads the eye, and its length depends on what is beside it.
        let repeated_bytes = rest.len() - rest.trim_start_matches(character).len();
        if !character.is_alphanumeric() && repeated_bytes >= SHORTEST_LEADER * character.len_utf8()
        {
            start += repeated_bytes;
            continue;
        }
        let field = number_field(text, start).unwrap_or_else(|| Field {
            range: start..start + word_length(rest).max(character.len_utf8()),
            number: None,
        });
        start = field.range.end;
        fields.push(field);
    }
}

/// The length in bytes of the word that `text` starts with. Two dots end a word, and a full stop at
/// its end is not part of it. This is for splitting a program's output, where `out.bin` is one word
/// and a row of dots is only padding.
fn word_length(text: &str) -> usize {
    let word = text
        .split(|character| !is_word_character(character))
        .next()
        .unwrap_or_default();
    let before_dots = word.split("..").next().unwrap_or_default();
    before_dots.trim_end_matches('.').len()
}

/// Reads the number that starts at the offset `start` of a printed line, if one does, with its
/// value and its precision. It takes in any unit of time, size or rate that follows, since such a
/// number may differ between cells without being a wrong result.
fn number_field(line: &str, start: usize) -> Option<Field> {
    let digits = leading_digits(&line[start..])?;
    let rest = &line[start + digits.len()..];
    let unit_length = vocabulary::unit_after_number(rest);
    if unit_length.is_none() && runs_into_a_word(digits, rest) {
        return None;
    }

    let plain = digits.to_lowercase().replace(',', "");
    let last_digit = worth_of_last_digit(&plain)?;
    let value: f64 = plain.parse().ok()?;
    // A hash such as 12e9999 is no infinity.
    if value.is_infinite() && !plain.contains("inf") {
        return None;
    }
    let label = match unit_length {
        Some(length) => Label::of_unit(&rest[..length]),
        None => Label::Other,
    };
    Some(Field {
        range: start..start + digits.len() + unit_length.unwrap_or(0),
        number: Some(Number {
            value,
            last_digit,
            label,
        }),
    })
}

/// The text of the number that `text` starts with. Commas are part of it only if a unit follows,
/// since only that shows that they group thousands, and do not separate a list.
fn leading_digits(text: &str) -> Option<&str> {
    if let Some(grouped) = GROUPED.find(text)
        && vocabulary::unit_after_number(&text[grouped.end()..]).is_some()
    {
        return Some(grouped.as_str());
    }
    Some(NUMBER.find(text)?.as_str())
}

/// Whether `digits`, which are followed by `rest`, are only the start of a name, a hash or a
/// version. They are still a number if they have one decimal point, or are a factor such as `3x`.
fn runs_into_a_word(digits: &str, rest: &str) -> bool {
    let next_word = &rest[..word_length(rest)];
    let has_one_decimal_point = digits.contains('.') && !rest.starts_with('.');
    !next_word.is_empty() && next_word != "x" && !has_one_decimal_point
}

/// What one in the last digit of a number in lower case is worth, such as 0.01 for `2.76` and 10
/// for `1.5e2`. It is 0 for a number without decimals. Two printed results may differ by that much
/// through rounding alone.
fn worth_of_last_digit(number: &str) -> Option<f64> {
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    let (_, decimals) = mantissa.split_once('.').unwrap_or_default();
    if decimals.is_empty() {
        return Some(0.0);
    }
    let exponent: f64 = exponent.parse().ok()?;
    Some(10f64.powf(exponent - decimals.len() as f64))
}
