//! Gathers the rows of a CSV of samples by benchmark, round and cell, and refuses malformed rows.

use csv::StringRecord;
use indexmap::{IndexMap, IndexSet};
use model::design::MOST_CELLS;

use super::columns::{Columns, HOW_TO_LEAVE_OUT, HOW_TO_NAME_A_TIME};
use super::numbers::{PointEvidence, is_missing, is_number, parse_time};

/// The limit on levels. A level is one metric of one benchmark in one cell and round, and each
/// takes a kilobyte or so, however few its samples.
const MOST_LEVELS: usize = 1_000_000;
const MOST_BENCHMARKS: usize = 200_000;
/// The name of the one benchmark in a file that has no column `benchmark`.
const UNNAMED_BENCHMARK: &str = "samples";

/// The rows that have been read. Each name is stored once, and is elsewhere known by its index.
#[derive(Default)]
pub struct Table {
    pub benchmarks: IndexSet<String>,
    pub rounds: IndexSet<String>,
    pub cells: IndexSet<String>,
    pub by_round: IndexMap<RoundKey, Round>,
    /// What each metric's column shows of the meaning of a point.
    pub point_evidence: Vec<PointEvidence>,
    /// How many levels there are so far, to hold against [`MOST_LEVELS`].
    levels: usize,
}

/// The indices of a benchmark and of a round.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RoundKey {
    pub benchmark: usize,
    pub round: usize,
}

/// The rows of one benchmark in one round.
#[derive(Default)]
pub struct Round {
    /// The labels of the turns, if the file has a column for them.
    pub turns: IndexSet<String>,
    /// The rows of each cell, by the cell's index.
    pub by_cell: IndexMap<usize, CellRows>,
}

/// The rows of one cell, for one benchmark in one round.
#[derive(Default)]
pub struct CellRows {
    /// The index of each row's turn.
    pub turns: Vec<usize>,
    /// The nanoseconds of every metric in the first row, then in the second, and so on.
    times: Vec<Option<f32>>,
}

impl CellRows {
    /// Each row's time for one metric, which is given by its index among the metrics of `columns`.
    pub fn times_of(&self, metric: usize, columns: &Columns) -> impl Iterator<Item = Option<f32>> {
        self.times
            .chunks(columns.metrics.len())
            .map(move |row| row[metric])
    }
}

impl Table {
    /// An empty table for a file with these columns.
    pub fn new(columns: &Columns) -> Self {
        Self {
            point_evidence: vec![PointEvidence::default(); columns.metrics.len()],
            ..Self::default()
        }
    }

    /// Adds a row's samples, or says what is wrong with the row. A blank row, a comment and a
    /// repeated header add nothing.
    pub fn add_row(&mut self, row: &StringRecord, columns: &Columns) -> Result<(), String> {
        if holds_no_samples(row, columns) {
            return Ok(());
        }
        check_field_count(row, columns)?;
        check_unread_fields(row, columns)?;

        let benchmark_name = match columns.benchmark {
            Some(column) => required_field(row, column, columns)?,
            None => UNNAMED_BENCHMARK,
        };
        let round_label = required_field(row, columns.round, columns)?;
        let key = RoundKey {
            benchmark: intern(&mut self.benchmarks, benchmark_name),
            round: intern_label(&mut self.rounds, round_label, "round")?,
        };
        let cell = intern(&mut self.cells, required_field(row, columns.cell, columns)?);

        let round = self.by_round.entry(key).or_default();
        let rows = round.by_cell.entry(cell).or_default();
        // A cell's first row in a round adds an entry for each metric, and those are limited.
        if rows.turns.is_empty() {
            self.levels += columns.metrics.len();
        }
        check_size(self.cells.len(), self.benchmarks.len(), self.levels)?;

        let turn = match columns.turn {
            Some(column) => intern_label(
                &mut round.turns,
                required_field(row, column, columns)?,
                "turn",
            )?,
            None => rows.turns.len(),
        };
        rows.turns.push(turn);
        for (metric, evidence) in columns.metrics.iter().zip(&mut self.point_evidence) {
            let text = field(row, metric.column);
            let time = parse_time(text, metric.nanoseconds_per_unit)
                .map_err(|why| format!("`{text}` in `{}` {why}", columns.names[metric.column]))?;
            if time.is_some() {
                // The whole column later shows whether a point, as in `1.900`, groups thousands.
                evidence.observe(text);
            }
            rows.times.push(time);
        }
        Ok(())
    }
}

/// A row's field without the spaces around it. It is empty if the row is too short to have it.
fn field(row: &StringRecord, column: usize) -> &str {
    row.get(column).unwrap_or_default().trim()
}

/// A field that says where the row belongs, such as its cell, and so must not be empty.
fn required_field<'a>(
    row: &'a StringRecord,
    column: usize,
    columns: &Columns,
) -> Result<&'a str, String> {
    let text = field(row, column);
    if text.is_empty() {
        let name = &columns.names[column];
        return Err(format!("`{name}` is empty; fill it in, or delete the row"));
    }
    Ok(text)
}

/// Whether a row is blank, a comment, or the header once more.
fn holds_no_samples(row: &StringRecord, columns: &Columns) -> bool {
    let is_blank = row.iter().all(|text| is_missing(text.trim()));
    let repeats_header = field(row, columns.round).eq_ignore_ascii_case("round");
    is_blank || repeats_header || is_comment(row, columns)
}

/// Whether a row is a comment, which starts with `#`. A benchmark's or a cell's name may start with
/// `#` too, so a row that starts with such a name and has a time is none.
fn is_comment(row: &StringRecord, columns: &Columns) -> bool {
    if !field(row, 0).starts_with('#') {
        return false;
    }
    let starts_with_a_name = columns.benchmark == Some(0) || columns.cell == 0;
    let has_a_time = columns.metrics.iter().any(|metric| {
        let time = parse_time(field(row, metric.column), metric.nanoseconds_per_unit);
        matches!(time, Ok(Some(_)))
    });
    !(starts_with_a_name && has_a_time)
}

/// Refuses a row that ends before the header's last named column, or that has anything beyond the
/// header's end. Its fields may have shifted, as after an unquoted decimal comma.
fn check_field_count(row: &StringRecord, columns: &Columns) -> Result<(), String> {
    let expected = columns.names.len();
    let last_named = columns
        .names
        .iter()
        .rposition(|name| !name.is_empty())
        .unwrap_or(0);
    let is_too_short = row.len() <= last_named;
    let is_too_long = (expected..row.len()).any(|column| !field(row, column).is_empty());
    if is_too_short || is_too_long {
        return Err(format!(
            "it has {} fields and the header has {expected}",
            row.len()
        ));
    }
    Ok(())
}

/// Refuses a number in a column that is not read, since the user probably expects it to be judged.
fn check_unread_fields(row: &StringRecord, columns: &Columns) -> Result<(), String> {
    for &column in &columns.unread {
        let text = field(row, column);
        if is_number(text) {
            return Err(format!(
                "column {} (`{}`) holds the number `{text}`, which would not be judged; \
                 {HOW_TO_NAME_A_TIME}, give a rate as the time that the work took, or \
                 {HOW_TO_LEAVE_OUT}",
                column + 1,
                columns.names[column]
            ));
        }
    }
    Ok(())
}

/// Refuses a CSV that has grown too large to judge. `levels` counts the combinations of benchmark,
/// metric, cell and round, each of which takes a kilobyte or so of memory.
fn check_size(cells: usize, benchmarks: usize, levels: usize) -> Result<(), String> {
    if cells > MOST_CELLS {
        return Err(format!(
            "there are over {MOST_CELLS} cells; is `cell` the right column?"
        ));
    }
    if benchmarks > MOST_BENCHMARKS {
        return Err(format!(
            "there are over {MOST_BENCHMARKS} benchmarks; split the file"
        ));
    }
    if levels > MOST_LEVELS {
        return Err(format!(
            "there are over {MOST_LEVELS} rounds, counting each benchmark, cell and metric; a \
             round is a process, so number the samples of one in `turn`, or split the file"
        ));
    }
    Ok(())
}

/// The index of a name among `names`, to which it is added if it is new. Rows refer to their
/// benchmark, round and cell by this index, so that each name is stored once.
fn intern(names: &mut IndexSet<String>, name: &str) -> usize {
    if let Some(index) = names.get_index_of(name) {
        return index;
    }
    let (index, _) = names.insert_full(name.to_owned());
    index
}

/// The index of a round's or a turn's label among `labels`, to which it is added if it is new.
/// Leading zeros do not count. The labels of a column must be all numbers or all names, so that a
/// mistyped one does not pass for one more.
fn intern_label(labels: &mut IndexSet<String>, label: &str, column: &str) -> Result<usize, String> {
    let number = label.parse::<u64>().ok();
    if let Some(first) = labels.first()
        && first.parse::<u64>().is_ok() != number.is_some()
    {
        return Err(format!(
            "`{column}` holds both `{first}` and `{label}`; use whole numbers throughout, or names \
             throughout"
        ));
    }
    let normalised = match number {
        Some(0) => "0",
        Some(_) => label.trim_start_matches('0'),
        None => label,
    };
    Ok(intern(labels, normalised))
}
