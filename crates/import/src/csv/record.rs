//! Turns the gathered rows of a CSV of samples into a result.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use model::design::Design;
use model::result::{Benchmark, Block, Ending, NANOSECONDS, Record, Run};

use super::columns::Columns;
use super::table::{CellRows, Round, Table};

/// A cell's samples are stored with a gap for each turn that only other cells have. So that gaps
/// cannot fill the memory, a cell may span this many turns for each of its rows, and as many more.
const MOST_TURNS_PER_ROW: usize = 16;

/// Turns the rows of a CSV of samples into a result, so that they are judged like cuda-compare's
/// own measurements. It has one run, whose baseline is the first cell in the file.
pub fn from_table(table: Table, columns: &Columns) -> Result<Record, String> {
    let mut benchmarks: IndexMap<String, Benchmark> = IndexMap::new();
    for (key, round) in table.by_round {
        check_turns(&round, &table.rounds[key.round], &table.cells)?;
        let benchmark = benchmarks
            .entry(table.benchmarks[key.benchmark].clone())
            .or_default();
        for (index, metric) in columns.metrics.iter().enumerate() {
            let mut block = Block {
                round: key.round as u32 + 1,
                ..Block::default()
            };
            for (&cell, rows) in &round.by_cell {
                let times = times_by_turn(rows, index, columns);
                if times.iter().any(Option::is_some) {
                    block.turns.insert(table.cells[cell].clone().into(), times);
                }
            }
            if !block.turns.is_empty() {
                benchmark
                    .series((&metric.name).into(), NANOSECONDS)
                    .add(block);
            }
        }
    }
    let run = Run {
        rounds: table.rounds.len() as u32,
        ending: Ending::Imported,
        benchmarks,
        ..Run::default()
    };
    Ok(Record {
        runs: vec![run],
        ..Record::new(design(&table.cells, columns))
    })
}

/// Refuses a round of a CSV whose samples cannot be paired between cells by their `turn` column:
/// one in which a cell has a turn twice, or has few of the turns that others have.
fn check_turns(round: &Round, round_label: &str, cells: &IndexSet<String>) -> Result<(), String> {
    for (&cell, rows) in &round.by_cell {
        let cell = &cells[cell];
        if let Some(&turn) = rows.turns.iter().duplicates().next() {
            return Err(format!(
                "cell {cell} in round {round_label} has turn {} twice; is a `benchmark` column \
                 missing?",
                round.turns[turn]
            ));
        }
        if turns_spanned(rows) > MOST_TURNS_PER_ROW * (rows.turns.len() + 1) {
            return Err(format!(
                "cell {cell} in round {round_label} shares few turns with the rest; count turns \
                 within each cell"
            ));
        }
    }
    Ok(())
}

/// The number of the round's turns up to and including the last one that this cell has.
fn turns_spanned(rows: &CellRows) -> usize {
    rows.turns.iter().max().map_or(0, |last| last + 1)
}

/// A cell's times for the metric with this index, each at the place of its turn, so that they pair
/// up with those of other cells.
fn times_by_turn(rows: &CellRows, metric: usize, columns: &Columns) -> Vec<Option<f32>> {
    let mut times = vec![None; turns_spanned(rows)];
    for (&turn, time) in rows.turns.iter().zip(rows.times_of(metric, columns)) {
        times[turn] = time;
    }
    times
}

/// Says what to compare in an imported CSV: each cell with the first. It adds a note on each column
/// that was not read, which the report shows.
fn design(cells: &IndexSet<String>, columns: &Columns) -> Design {
    let mut design = Design::of_names(cells.iter().map(String::as_str));
    for &column in &columns.unread {
        let name = &columns.names[column];
        if !name.is_empty() {
            design.notes.push(format!(
                "the column `{name}` holds no numbers, and was not read"
            ));
        }
    }
    design
}
