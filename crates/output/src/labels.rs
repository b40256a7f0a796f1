//! What the words before a number, or the heading above it, say about it.

use std::sync::LazyLock;

use regex::Regex;

use crate::line::Field;
use crate::vocabulary::{self, pattern};

static STATISTIC: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^\W*(min|max|mean|median|avg|average|std\w*|total|[cg]pu|p\d\d)\W*$"));
static COLUMN_BREAK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\s*[|\t]\s*|\s*[,;]\s*|\s{2,}"));

/// From the least to the most certain sign that a number is no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    Other,
    /// Some word says that it is a time or a throughput, as in `time per step`. So does one of `runtime errors`.
    HasTimeWord,
    /// The last word says so.
    EndsInTimeWord,
    /// It counts bytes one by one, as a size does, and as a check does of those that differ.
    Bytes,
    /// It has a unit of time, of size or of work in a time, or is one of the program's `figures`.
    Unit,
}

impl Label {
    /// `text` is a unit, or a label that ends in one.
    pub fn of_unit(text: &str) -> Self {
        static BYTES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:^|[^a-z])bytes?\W*$"));
        if BYTES.is_match(text) { Self::Bytes } else { Self::Unit }
    }

    fn of(words: &str) -> Self {
        if vocabulary::ends_in_unit(words) {
            Self::of_unit(words)
        } else if vocabulary::ends_in_time_word(words) {
            Self::EndsInTimeWord
        } else if vocabulary::has_time_word(words) {
            Self::HasTimeWord
        } else {
            Self::Other
        }
    }
}

/// Gives each number of the line that has no unit of its own the label that stands before or above it.
pub fn assign(text: &str, fields: &mut [Field], header: Option<&Header>) {
    let columns = header.map(|header| header.columns_of(text)).unwrap_or_default();
    let mut label_start = 0;
    let mut previous = Label::Other;
    let mut follows_a_unit = false;
    let mut numbers =
        fields.iter_mut().filter_map(|field| Some((field.place.clone(), field.number.as_mut()?))).peekable();
    while let Some((place, number)) = numbers.next() {
        let before = &text[label_start..place.start];
        let clause = before.rsplit([',', ';', '|']).find(|clause| clause.contains(char::is_alphabetic));
        let column = columns
            .binary_search_by_key(&place.start, |column| column.start)
            .map(|index| columns[index].label);
        let label = match (column, clause) {
            (Ok(label), _) => label,
            (_, Some(clause)) if previous != Label::Other && STATISTIC.is_match(clause) => Label::HasTimeWord,
            // In `within 10 ms: 950`, the unit may belong to the number before it.
            (_, Some(_)) if label_start > 0 && vocabulary::is_only_a_unit(before) => Label::EndsInTimeWord,
            (_, Some(clause)) => Label::of(clause),
            // As in `1.2 s (97%)`, which is a share of the time.
            (_, None) if follows_a_unit && before.trim() == "(" && text[place.end..].starts_with("%)") => {
                Label::EndsInTimeWord
            }
            // As in `times: 1.2 1.3`. A unit is not passed on, since the next column may hold anything.
            (_, None) => previous.min(Label::HasTimeWord),
        };
        // As in `12.3 ± 0.2 ms`.
        let shares_unit = numbers.peek().is_some_and(|(next, deviation)| {
            deviation.label == Label::Unit && ["±", "+/-", "+-"].contains(&text[place.end..next.start].trim())
        });
        previous = label;
        number.label = number.label.max(if shares_unit { Label::Unit } else { label });
        follows_a_unit = number.label == Label::Unit;
        label_start = place.end;
    }
}

/// The heading of a table.
pub struct Header {
    text: String,
}

struct Column {
    /// Where in the row it starts.
    start: usize,
    label: Label,
}

impl Header {
    /// `None` unless the line names a time or a unit.
    pub fn of(text: &str) -> Option<Self> {
        let names_one = split_at_breaks(text)
            .into_iter()
            .chain(text.split_whitespace())
            .any(|part| Label::of(part) != Label::Other);
        names_one.then(|| Self { text: text.into() })
    }

    /// Empty for a line that is no row of this table.
    fn columns_of(&self, row: &str) -> Vec<Column> {
        if row.contains('=') || row.contains(": ") {
            return Vec::new();
        }
        for split in [split_at_breaks, split_at_spaces] {
            let (headings, cells) = (split(&self.text), split(row));
            if headings.len() == cells.len() && cells.len() > 1 {
                let column = |(heading, cell): (&str, &str)| Column {
                    start: cell.as_ptr().addr() - row.as_ptr().addr(),
                    label: if STATISTIC.is_match(heading) { Label::HasTimeWord } else { Label::of(heading) },
                };
                return headings.into_iter().zip(cells).map(column).collect();
            }
        }
        Vec::new()
    }
}

fn split_at_breaks(line: &str) -> Vec<&str> {
    COLUMN_BREAK.split(line.trim()).filter(|part| !part.is_empty()).collect()
}

/// A unit in brackets stays with the word before it.
fn split_at_spaces(line: &str) -> Vec<&str> {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern(r"\S+(?: [(\[][^\s\d]+[)\]])?"));
    PART.find_iter(line).map(|part| part.as_str()).collect()
}
