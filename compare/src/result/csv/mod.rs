//! Samples from any harness: `round`, `cell`, optional `benchmark` and `turn`, and a column per metric.

use std::path::Path;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::{Benchmark, Block, Ending, NANOSECONDS, Record, Run, TIME_UNITS};
use crate::design::{Design, MOST_CELLS};
use crate::error::bad_input;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may stand, below a title or comments.
const HEADER_LINES: usize = 50;
const UNNAMED_BENCHMARK: &str = "samples";

pub fn parse(text: &str, path: &Path) -> Result<Record> {
    read(text).map_err(|message| bad_input!("{}: {message}", path.display()))
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

struct Columns {
    names: Vec<String>,
    round: usize,
    cell: usize,
    benchmark: Option<usize>,
    turn: Option<usize>,
    /// Each metric's column, name, and nanoseconds per unit.
    metrics: Vec<(usize, String, f64)>,
}

fn column_name(field: &str) -> String {
    field.to_lowercase().split([' ', '_', '-', '(', ')', '[', ']']).filter(|word| !word.is_empty()).join("_")
}

impl Columns {
    fn of(line: &str, separator: u8) -> Option<Self> {
        let names = reader(line, separator).records().next()?.ok()?.iter().map(column_name).collect_vec();
        let find = |wanted| names.iter().position(|name| name == wanted);
        let metric = |(column, name): (usize, &String)| {
            // `items_per_s` is a rate.
            let (metric, unit) = name.rsplit_once('_').filter(|(metric, _)| !metric.ends_with("_per"))?;
            TIME_UNITS
                .iter()
                .find(|(known, _)| *known == unit)
                .map(|(_, scale)| (column, metric.to_owned(), *scale))
        };
        Some(Self {
            round: find("round")?,
            cell: find("cell")?,
            benchmark: find("benchmark"),
            turn: find("turn"),
            metrics: names.iter().enumerate().filter_map(metric).collect(),
            names,
        })
    }

    fn check(&self) -> Result<(), String> {
        let names = self.names.iter().filter(|name| !name.is_empty());
        if let Some(name) =
            names.duplicates().chain(self.metrics.iter().map(|metric| &metric.1).duplicates()).next()
        {
            return Err(format!("two columns are named `{name}`; rename one"));
        }
        if self.metrics.is_empty() {
            return Err("no column holds times; name each NAME_ns, NAME_us, NAME_ms or NAME_s".into());
        }
        Ok(())
    }

    fn unused(&self) -> impl Iterator<Item = &String> {
        let keys = [Some(self.round), Some(self.cell), self.benchmark, self.turn];
        let used = move |column| {
            keys.contains(&Some(column)) || self.metrics.iter().any(|metric| metric.0 == column)
        };
        self.names
            .iter()
            .enumerate()
            .filter(move |(column, name)| !used(*column) && !name.is_empty())
            .map(|it| it.1)
    }
}

/// One benchmark in one round.
#[derive(Default)]
struct Round {
    turns: IndexSet<String>,
    /// By cell: each row's turn, and its value for every metric.
    rows: IndexMap<usize, (Vec<usize>, Vec<Option<f32>>)>,
}

#[derive(Default)]
struct Table {
    benchmarks: IndexSet<String>,
    rounds: IndexSet<String>,
    cells: IndexSet<String>,
    by_round: IndexMap<(usize, usize), Round>,
    points: Points,
}

/// What the points in a file's times are known to mean.
#[derive(Default)]
enum Points {
    #[default]
    Unseen,
    /// Every time with a point is like this one, in which it could group thousands.
    Doubtful(String),
    Decimal,
}

impl Points {
    fn see(&mut self, field: &str) {
        match (&self, field.split_once('.')) {
            (Self::Decimal, _) | (_, None) => {}
            (_, Some(parts)) if !could_be_thousands(parts) => *self = Self::Decimal,
            (Self::Unseen, _) => *self = Self::Doubtful(field.to_owned()),
            (Self::Doubtful(_), _) => {}
        }
    }
}

fn could_be_thousands((whole, part): (&str, &str)) -> bool {
    part.len() == 3 && whole.len() <= 3 && !whole.starts_with('0')
}

fn intern(set: &mut IndexSet<String>, text: &str) -> usize {
    set.get_index_of(text).unwrap_or_else(|| set.insert_full(text.to_owned()).0)
}

/// Rounds and turns are all numbered or all named, so that a mistyped one does not pass for one more.
fn intern_label(set: &mut IndexSet<String>, label: &str, column: &str) -> Result<usize, String> {
    let number = |label: &str| label.parse::<u64>().ok();
    if let Some(first) = set.first().filter(|first| number(first).is_some() != number(label).is_some()) {
        return Err(format!(
            "`{column}` holds both `{first}` and `{label}`; use whole numbers throughout, or names throughout"
        ));
    }
    let plain = match number(label) {
        Some(0) => "0",
        Some(_) => label.trim_start_matches('0'),
        None => label,
    };
    Ok(intern(set, plain))
}

fn read(text: &str) -> Result<Record, String> {
    let mut offset = 0;
    let header = text.split_inclusive(['\n', '\r']).take(2 * HEADER_LINES).find_map(|line| {
        offset += line.len();
        SEPARATORS.into_iter().find_map(|separator| Some((Columns::of(line, separator)?, separator)))
    });
    let (columns, separator) = header.ok_or(
        "this is neither a result nor a CSV of samples, whose header has the columns `round` and `cell`",
    )?;
    columns.check()?;

    let (mut table, mut row) = (Table::default(), csv::StringRecord::new());
    let mut rows = reader(&text[offset..], separator);
    while rows.read_record(&mut row).map_err(|error| error.to_string())? {
        table.add(&row, &columns).map_err(|message| {
            let start = offset + row.position().map_or(0, |position| position.byte() as usize);
            let start = text.len() - text[start..].trim_start_matches(['\r', '\n']).len();
            format!("line {}: {message}", text[..start].matches('\n').count() + 1)
        })?;
    }
    if table.by_round.is_empty() {
        return Err("there are no samples below the header".into());
    }
    // Spreadsheets write semicolons where the comma is the decimal mark.
    if let (b';', Points::Doubtful(time)) = (separator, &table.points) {
        return Err(format!(
            "`{time}` could have a decimal point or a thousands separator; save the file with commas \
             between its fields, and no grouping"
        ));
    }
    table.into_record(&columns)
}

impl Table {
    fn add(&mut self, row: &csv::StringRecord, columns: &Columns) -> Result<(), String> {
        let field = |column: usize| row.get(column).unwrap_or_default().trim();
        let repeats_header = field(columns.round).eq_ignore_ascii_case("round");
        // A name may start with # too.
        let has_times = || columns.metrics.iter().any(|it| matches!(time(field(it.0), it.2), Ok(Some(_))));
        let is_comment = field(0).starts_with('#')
            && !(has_times() && [columns.benchmark, Some(columns.cell)].contains(&Some(0)));
        if row.iter().all(|field| is_missing(field.trim())) || is_comment || repeats_header {
            return Ok(());
        }
        let last_named = columns.names.iter().rposition(|name| !name.is_empty()).unwrap_or(0);
        if row.len() <= last_named || (columns.names.len()..row.len()).any(|column| !field(column).is_empty())
        {
            return Err(format!("it has {} fields and the header has {}", row.len(), columns.names.len()));
        }
        let key = |column: usize| match field(column) {
            "" => Err(format!("`{}` is empty; fill it in, or delete the row", columns.names[column])),
            value => Ok(value),
        };
        let benchmark = intern(&mut self.benchmarks, columns.benchmark.map_or(Ok(UNNAMED_BENCHMARK), key)?);
        let round = intern_label(&mut self.rounds, key(columns.round)?, "round")?;
        let cell = intern(&mut self.cells, key(columns.cell)?);
        if cell >= MOST_CELLS {
            return Err(format!("there are over {MOST_CELLS} cells; is `cell` the right column?"));
        }

        let in_round = self.by_round.entry((benchmark, round)).or_default();
        let (turns, values) = in_round.rows.entry(cell).or_default();
        turns.push(match columns.turn {
            Some(column) => intern_label(&mut in_round.turns, key(column)?, "turn")?,
            None => turns.len(),
        });
        for (column, _, scale) in &columns.metrics {
            self.points.see(field(*column));
            let time = time(field(*column), *scale);
            values.push(
                time.map_err(|why| format!("`{}` in `{}` {why}", field(*column), columns.names[*column]))?,
            );
        }
        Ok(())
    }

    fn into_record(self, columns: &Columns) -> Result<Record, String> {
        let mut benchmarks: IndexMap<String, Benchmark> = IndexMap::new();
        for ((benchmark, round), in_round) in self.by_round {
            let place = |cell: &str| format!("cell {cell} in round {}", self.rounds[round]);
            let mut blocks =
                vec![Block { round: round as u32 + 1, ..Block::default() }; columns.metrics.len()];
            for (cell, (turns, values)) in in_round.rows {
                let (cell, length) = (&self.cells[cell], turns.iter().max().map_or(0, |last| last + 1));
                if let Some(turn) = turns.iter().duplicates().next() {
                    let turn = &in_round.turns[*turn];
                    return Err(format!(
                        "{} has turn {turn} twice; is a `benchmark` column missing?",
                        place(cell)
                    ));
                }
                if length > 16 * turns.len() + 16 {
                    return Err(format!(
                        "{} shares few turns with the rest; count turns within each cell",
                        place(cell)
                    ));
                }
                for (metric, block) in blocks.iter_mut().enumerate() {
                    let mut aligned = vec![None; length];
                    for (turn, row) in turns.iter().zip(values.chunks(columns.metrics.len())) {
                        aligned[*turn] = row[metric];
                    }
                    if aligned.iter().any(Option::is_some) {
                        block.turns.insert(cell.clone(), aligned);
                    }
                }
            }
            let benchmark = benchmarks.entry(self.benchmarks[benchmark].clone()).or_default();
            for ((_, name, _), block) in
                columns.metrics.iter().zip(blocks).filter(|it| !it.1.turns.is_empty())
            {
                benchmark.series(name, NANOSECONDS).add(block);
            }
        }
        let mut design = Design::of_names(self.cells.iter().map(String::as_str));
        let unused =
            |name| format!("the column `{name}` was not read: a metric's name ends in _ns, _us, _ms or _s");
        design.notes.extend(columns.unused().map(unused));
        let run =
            Run { rounds: self.rounds.len() as u32, ending: Ending::Imported, benchmarks, ..Run::default() };
        Ok(Record { runs: vec![run], ..Record::new(design) })
    }
}

fn is_missing(field: &str) -> bool {
    ["", "na", "n/a", "nan", "null", "-"].iter().any(|missing| field.eq_ignore_ascii_case(missing))
}

/// In nanoseconds; `None` where nothing was measured.
fn time(field: &str, scale: f64) -> Result<Option<f32>, &'static str> {
    if is_missing(field) {
        return Ok(None);
    }
    let number = match field.split_once(',') {
        Some(parts) if could_be_thousands(parts) => {
            return Err(
                "could have a decimal comma or a thousands separator; write it with a point and no grouping",
            );
        }
        Some((whole, part)) => format!("{whole}.{part}").parse::<f64>(),
        None => field.parse(),
    };
    match (number.map_err(|_| "is not a plain number; write it like 1234.5")? * scale) as f32 {
        time if time.is_normal() && time > 0.0 => Ok(Some(time)),
        _ => Err("is not a time above zero; leave the field empty where nothing was measured"),
    }
}

#[cfg(test)]
mod tests;
