//! What a run printed, as lines of words and numbers.

use std::ops::Range;

/// Stands for any number in a line's wording.
const NUMBER_MARK: &str = "\u{1}";

/// What one run printed.
pub(crate) struct Printout {
    pub lines: Vec<Line>,
    pub warnings: Vec<Line>,
    /// Logged warnings, and text that was overwritten. They may come and go, but where all runs
    /// have them they are compared like any line.
    pub optional: Vec<Line>,
    /// The size of all that the run printed.
    pub bytes: usize,
}

pub(crate) struct Line {
    pub text: String,
    /// The parts of the text, without spaces, dates, and what is known to differ between the cells.
    pub fields: Vec<Field>,
    /// The line's words, with a mark for each number. Lines are set side by side if this is the
    /// same.
    pub wording: String,
}

/// A word, a sign or a number. Its *position* is its index among the fields of its line.
pub(crate) struct Field {
    /// Where the field lies in the line's text.
    pub range: Range<usize>,
    pub number: Option<Number>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Number {
    pub value: f64,
    /// What one in the last printed digit is worth, such as 0.01 for 2.76. It is 0 for a whole
    /// number.
    pub last_digit: f64,
    pub label: Label,
}

/// What the text around a number says about it. The variants go from the least to the most certain
/// sign that the number is no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Label {
    Other,
    /// Some word says that the number is a time or a throughput, as in `time per step`. But so does
    /// a word of `runtime errors`.
    HasTimeWord,
    /// The last word before the number says that it is a time or a throughput.
    EndsInTimeWord,
    /// The number counts bytes one by one. A size does that, but so does a check of how many
    /// differ.
    Bytes,
    /// The number has a unit of time, of size or of work in a time, or is one of the program's
    /// `figures`.
    Unit,
}

impl Line {
    /// The text of one of the line's fields, as it was printed.
    pub fn spelling(&self, field: &Field) -> &str {
        &self.text[field.range.clone()]
    }

    /// The text of a field of this printed line, or a fixed mark if it is a number. Two runs' lines
    /// that have the same words are thus matched up, whatever their numbers.
    pub fn word(&self, field: &Field) -> &str {
        if field.number.is_some() {
            NUMBER_MARK
        } else {
            self.spelling(field)
        }
    }

    pub fn has_nan_or_infinity(&self) -> bool {
        self.fields
            .iter()
            .filter_map(|field| field.number)
            .any(|number| !number.value.is_finite())
    }
}

/// Whether a character can be part of a word. Words include names such as `out.bin` and `x86-64`.
pub(crate) fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || "_.+-".contains(character)
}
