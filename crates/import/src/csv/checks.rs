//! The checks that need all the rows of a CSV of samples. They refuse data that would mislead.

use std::collections::BTreeMap;

use model::quantity::count;

use super::columns::Columns;
use super::table::{CellRows, Round, Table};

/// The turns that fail may be the slow ones, so only one row in this many may lack its time.
const ROWS_PER_LOSS: usize = 5;

/// Refuses a column in which a time such as `1.900` could mean either 1.9 or 1900.
pub fn check_decimal_points(table: &Table, columns: &Columns, separator: u8) -> Result<(), String> {
    let any_column_has_decimals = table
        .point_evidence
        .iter()
        .any(|evidence| evidence.has_decimal_point);
    for (metric, evidence) in columns.metrics.iter().zip(&table.point_evidence) {
        let Some(time) = &evidence.first_ambiguous else {
            continue;
        };
        if evidence.has_decimal_point {
            continue;
        }
        // Spreadsheets write semicolons where a point groups thousands. And three decimals of a
        // nanosecond would be picoseconds, which few timers give.
        let is_in_nanoseconds = metric.nanoseconds_per_unit == 1.0;
        let grouping_is_likely = separator == b';' || (separator != b',' && is_in_nanoseconds);
        if evidence.has_time_without_point || (grouping_is_likely && !any_column_has_decimals) {
            return Err(format!(
                "`{time}` in `{}` could have a decimal point or a thousands separator; write the \
                 column with no grouping, or with four decimals",
                columns.names[metric.column]
            ));
        }
    }
    Ok(())
}

/// Refuses a file in which some cell has lost many of its rows or times, since the lost ones may be
/// the slow ones.
pub fn check_lost_samples(table: &Table, columns: &Columns) -> Result<(), String> {
    let mut by_benchmark: BTreeMap<usize, Vec<&Round>> = BTreeMap::new();
    for (key, round) in &table.by_round {
        by_benchmark.entry(key.benchmark).or_default().push(round);
    }
    for (benchmark, rounds) in by_benchmark {
        check_benchmark(&table.benchmarks[benchmark], &rounds, table, columns)?;
    }
    Ok(())
}

/// Refuses one benchmark of a CSV if a cell has lost many times or, where the cells share rounds,
/// has under half the rows of another. The lost samples may be the slow ones, which would flatter
/// that cell.
fn check_benchmark(
    benchmark: &str,
    rounds: &[&Round],
    table: &Table,
    columns: &Columns,
) -> Result<(), String> {
    let is_paired = rounds.iter().any(|round| round.by_cell.len() > 1);
    let mut by_cell: BTreeMap<usize, Vec<&CellRows>> = BTreeMap::new();
    for round in rounds {
        for (&cell, rows) in &round.by_cell {
            by_cell.entry(cell).or_default().push(rows);
        }
    }
    let most_rows = by_cell
        .values()
        .map(|rounds| count_rows(rounds))
        .max()
        .unwrap_or(0);

    for (cell, rounds) in by_cell {
        let subject = format!("cell {} of `{benchmark}`", table.cells[cell]);
        let rows = count_rows(&rounds);
        if is_paired && 2 * rows < most_rows {
            return Err(format!(
                "{subject} has {} where another has {most_rows}; check the spelling of its name, \
                 or give each cell the same rounds and turns, since lost ones may be the slow ones",
                count(rows, "row")
            ));
        }
        check_lost_times(&subject, &rounds, columns)?;
    }
    Ok(())
}

/// Refuses the rows of one cell, which `subject` names, if too many lack the time of some metric,
/// since the lost times may be the slow ones. A cell with no times at all is let through, and is
/// later reported as unmeasured.
fn check_lost_times(subject: &str, rounds: &[&CellRows], columns: &Columns) -> Result<(), String> {
    let rows = count_rows(rounds);
    for (index, metric) in columns.metrics.iter().enumerate() {
        let lost = rounds
            .iter()
            .flat_map(|round| round.times_of(index, columns))
            .filter(Option::is_none)
            .count();
        if lost < rows && lost * ROWS_PER_LOSS > rows {
            return Err(format!(
                "{subject} has no `{}` in {lost} of its {rows} rows, and the lost times may be the \
                 slow ones; find out why they failed, and measure again",
                columns.names[metric.column]
            ));
        }
    }
    Ok(())
}

/// How many rows a cell has over all its rounds.
fn count_rows(rounds: &[&CellRows]) -> usize {
    rounds.iter().map(|round| round.turns.len()).sum()
}
