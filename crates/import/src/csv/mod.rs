//! Reads samples from any harness, as CSV with the columns `round`, `cell`, optionally `benchmark`
//! and `turn`, and one for each metric.

mod checks;
mod columns;
pub mod numbers;
mod record;
mod table;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use csv::StringRecord;
use model::error::bad_input;
use model::result::Record;

use columns::Columns;
use table::Table;

/// The characters that may separate the fields, in the order in which they are tried.
pub const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may stand, below a title or comments.
pub const HEADER_LINES: usize = 50;

/// A file's header, and what it shows of the file's layout.
struct Header {
    columns: Columns,
    separator: u8,
    /// The offset in the text, in bytes, at which the rows below the header start.
    end: usize,
}

/// Parses a CSV of samples into a result with one run. `path` names the text in errors.
pub fn parse(text: &str, path: &Path) -> Result<Record> {
    read(text).map_err(|message| bad_input!("{}: {message}", path.display()))
}

/// A CSV reader that gives every row as it is, however many fields it has. Callers find the header
/// themselves, since a title may stand above it.
pub fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// Reads a CSV of samples into a result, or says what is wrong with it.
fn read(text: &str) -> Result<Record, String> {
    let header = find_header(text).ok_or(
        "this is neither a result nor a CSV of samples, whose header has the columns `round` and \
         `cell`",
    )?;
    header.columns.check()?;
    let table = read_rows(text, &header)?;
    if table.by_round.is_empty() {
        return Err("there are no samples below the header".into());
    }
    checks::check_decimal_points(&table, &header.columns, header.separator)?;
    checks::check_lost_samples(&table, &header.columns)?;
    record::from_table(table, &header.columns)
}

/// Finds the first line near the top that is a header under any of the separators. Spreadsheets
/// differ in their separator, and may put a title above the header.
fn find_header(text: &str) -> Option<Header> {
    let mut end = 0;
    // A line that ends in "\r\n" comes as two pieces here.
    for line in text.split_inclusive(['\n', '\r']).take(2 * HEADER_LINES) {
        end += line.len();
        for separator in SEPARATORS {
            if let Some(Ok(row)) = reader(line, separator).records().next()
                && let Some(columns) = Columns::of(&row)
            {
                return Some(Header {
                    columns,
                    separator,
                    end,
                });
            }
        }
    }
    None
}

/// Reads all the rows below the header. An error in a row names its line.
fn read_rows(text: &str, header: &Header) -> Result<Table, String> {
    let mut table = Table::new(&header.columns);
    let mut rows = reader(&text[header.end..], header.separator);
    let mut row = StringRecord::new();
    while rows
        .read_record(&mut row)
        .map_err(|error| error.to_string())?
    {
        if let Err(message) = table.add_row(&row, &header.columns) {
            let offset = row
                .position()
                .map_or(0, |position| position.byte() as usize);
            let line = line_number(text, header.end + offset);
            return Err(format!("line {line}: {message}"));
        }
    }
    Ok(table)
}

/// The number of the line on which a CSV row starts, for an error message, given the row's `offset`
/// in bytes. The CSV reader puts that offset before any blank lines that it skipped.
fn line_number(text: &str, offset: usize) -> usize {
    let from_row_on = text[offset..].trim_start_matches(['\r', '\n']);
    let before_row = &text[..text.len() - from_row_on.len()];
    // Old spreadsheets end each line with a carriage return alone.
    before_row
        .replace("\r\n", "\n")
        .matches(['\r', '\n'])
        .count()
        + 1
}

#[test]
fn lines_are_counted_however_they_end() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = ["a", "b", "c"].join(ending);
        assert_eq!(line_number(&text, text.len() - 1), 3);
    }
}
