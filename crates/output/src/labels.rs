//! Labels each number by what the words before it, or the heading above it, say about it.

use std::ops::Range;
use std::sync::LazyLock;

use model::text::pattern;
use regex::Regex;

use crate::line::{Field, Label};
use crate::vocabulary::{self};

/// Matches a label that only names a statistic, such as `max` or `p99`, and not what it is of.
static STATISTIC: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^\W*(min|max|mean|median|avg|average|std\w*|total|[cg]pu|p\d\d)\W*$")
});
/// Matches what separates the columns of a table, other than a single space.
static COLUMN_BREAK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\s*[|\t]\s*|\s*[,;]\s*|\s{2,}"));

impl Label {
    /// Classifies a printed number that has a unit, by how surely it is a measurement and not a
    /// result that must agree between cells. `text` is that unit, or words that end in it.
    pub fn of_unit(text: &str) -> Self {
        static BYTES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:^|[^a-z])bytes?\W*$"));
        // A count of bytes may be a size, but also a result, such as how many of them differ.
        if BYTES.is_match(text) {
            Self::Bytes
        } else {
            Self::Unit
        }
    }

    /// Classifies a printed number by the words before it or above it: by how surely they say that
    /// it is a time, a size or a rate. Those may differ between cells, while any other number is a
    /// result that must agree.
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

/// What is known of the number before the one that is being labelled.
struct PreviousNumber {
    /// Where the number ends in the line. It is 0 if there is no such number.
    end: usize,
    /// The label that the words before it or above it gave it.
    label_from_context: Label,
    has_unit: bool,
}

/// Marks each number of a printed line with how surely it is a time, a size or a rate, which may
/// differ between cells, rather than a result. That comes from the words before it or above it,
/// unless its own unit says more. `header` is the heading of the table that the line may be a row
/// of.
pub(crate) fn assign(text: &str, fields: &mut [Field], header: Option<&Header>) {
    let columns = match header {
        Some(header) => header.columns_of(text),
        None => Vec::new(),
    };
    let mut previous = PreviousNumber {
        end: 0,
        label_from_context: Label::Other,
        has_unit: false,
    };
    for index in 0..fields.len() {
        let Some(mut number) = fields[index].number else {
            continue;
        };
        let range = fields[index].range.clone();
        let label_from_context =
            match columns.binary_search_by_key(&range.start, |column| column.start) {
                Ok(column) => columns[column].label,
                Err(_) => label_from_line(text, &range, &previous),
            };
        number.label = if shares_unit_of_deviation(text, range.end, &fields[index + 1..]) {
            Label::Unit
        } else {
            number.label.max(label_from_context)
        };
        fields[index].number = Some(number);
        previous = PreviousNumber {
            end: range.end,
            label_from_context,
            has_unit: number.label == Label::Unit,
        };
    }
}

/// How surely the number at this range of a printed line is a time, a size or a rate, going by the
/// text between it and the previous number. Those may differ between cells, while any other number
/// is a result that must agree.
fn label_from_line(text: &str, number: &Range<usize>, previous: &PreviousNumber) -> Label {
    let before = &text[previous.end..number.start];
    let last_clause = before
        .rsplit([',', ';', '|'])
        .find(|clause| clause.contains(char::is_alphabetic));
    let Some(clause) = last_clause else {
        // In `1.2 s (97%)`, the percentage is a share of the time.
        if previous.has_unit && before.trim() == "(" && text[number.end..].starts_with("%)") {
            return Label::EndsInTimeWord;
        }
        // In `times: 1.2 1.3`, the label holds for every number. A unit is not passed on, since the
        // next column may hold anything.
        return previous.label_from_context.min(Label::HasTimeWord);
    };
    if previous.label_from_context != Label::Other && STATISTIC.is_match(clause) {
        // In `time: 1.2, max 1.9`, the maximum is of the time.
        Label::HasTimeWord
    } else if previous.end > 0 && vocabulary::is_only_a_unit(before) {
        // In `within 10 ms: 950`, the unit may belong to the number before it.
        Label::EndsInTimeWord
    } else {
        Label::of(clause)
    }
}

/// Whether the number that ends at `end` is followed by a deviation whose unit holds for both, as
/// in `12.3 ± 0.2 ms`. `later_fields` are the fields after that number. The number is then a
/// measurement too, and not a result that must agree between cells.
fn shares_unit_of_deviation(text: &str, end: usize, later_fields: &[Field]) -> bool {
    for field in later_fields {
        if let Some(next_number) = field.number {
            let between = text[end..field.range.start].trim();
            return next_number.label == Label::Unit && matches!(between, "±" | "+/-" | "+-");
        }
    }
    false
}

/// The heading of a table.
pub(crate) struct Header {
    text: String,
}

/// One column of one row of a table.
struct Column {
    /// The offset in the row at which the column's text starts.
    start: usize,
    /// The label that the column's heading gives to a number there.
    label: Label,
}

impl Header {
    /// Takes a printed line for the heading of a table, if it names a time or a unit. The numbers
    /// below such a heading can then be told from results, which must agree between cells.
    pub fn of(text: &str) -> Option<Self> {
        let mut parts = split_at_breaks(text)
            .into_iter()
            .chain(text.split_whitespace());
        if parts.any(|part| Label::of(part) != Label::Other) {
            Some(Self { text: text.into() })
        } else {
            None
        }
    }

    /// Where each column starts in a printed row of this table, and whether its heading marks it as
    /// a time or a size, which may differ between cells. There are none unless the line splits into
    /// as many parts as the heading does, at wide breaks or else at spaces. A line with labels of
    /// its own is no row.
    fn columns_of(&self, row: &str) -> Vec<Column> {
        if row.contains('=') || row.contains(": ") {
            return Vec::new();
        }
        for split in [split_at_breaks, split_at_spaces] {
            let headings = split(&self.text);
            let entries = split(row);
            if headings.len() != entries.len() || entries.len() < 2 {
                continue;
            }
            let columns = headings
                .into_iter()
                .zip(entries)
                .map(|(heading, entry)| Column {
                    // Each entry is a slice of the row.
                    start: entry.as_ptr().addr() - row.as_ptr().addr(),
                    label: label_of_heading(heading),
                });
            return columns.collect();
        }
        Vec::new()
    }
}

/// How surely a column's heading says that its numbers are times or sizes, and so no results to
/// compare. The table is known to be about times, so a bare statistic such as `Max` may be one of a
/// time.
fn label_of_heading(heading: &str) -> Label {
    if STATISTIC.is_match(heading) {
        Label::HasTimeWord
    } else {
        Label::of(heading)
    }
}

/// Splits a line at bars, tabs, commas, semicolons and runs of spaces.
fn split_at_breaks(line: &str) -> Vec<&str> {
    COLUMN_BREAK
        .split(line.trim())
        .filter(|part| !part.is_empty())
        .collect()
}

/// Splits a line at every space, except that a unit in brackets stays with the word before it.
fn split_at_spaces(line: &str) -> Vec<&str> {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern(r"\S+(?: [(\[][^\s\d]+[)\]])?"));
    PART.find_iter(line).map(|part| part.as_str()).collect()
}
