//! What the header of a CSV of samples says that each column holds.

use std::sync::LazyLock;

use csv::StringRecord;
use itertools::Itertools;
use regex::Regex;

use crate::imported::{NS_PER_SECOND, nanoseconds_per};

/// Advice that several errors give.
pub const HOW_TO_NAME_A_TIME: &str = "end a time's name in _ns, _us, _ms or _time_s";
pub const HOW_TO_LEAVE_OUT: &str = "put # before its name to leave it out";

/// `items_s` is items a second, and anything can be counted, so `_s` is seconds only after these.
const TIME_WORDS: [&str; 14] = [
    "time", "t", "wall", "elapsed", "duration", "latency", "runtime", "total", "cpu", "gpu",
    "host", "device", "kernel", "enqueue",
];

/// The index of each column that has a meaning.
pub struct Columns {
    /// The names of all the columns, as the file spells them.
    pub names: Vec<String>,
    pub round: usize,
    pub cell: usize,
    pub benchmark: Option<usize>,
    pub turn: Option<usize>,
    pub metrics: Vec<MetricColumn>,
    /// The columns that are none of the above, and that were not left out on purpose.
    pub unread: Vec<usize>,
}

/// A column of times.
pub struct MetricColumn {
    pub column: usize,
    /// The column's normalised name without its unit.
    pub name: String,
    pub nanoseconds_per_unit: f64,
}

/// A column's name in lower case with underscores between its words, so that `Enqueue (us)` becomes
/// `enqueue_us`.
fn normalise(name: &str) -> String {
    name.to_lowercase()
        .split(|character: char| character.is_whitespace() || "_-()[]".contains(character))
        .filter(|word| !word.is_empty())
        .join("_")
}

impl MetricColumn {
    /// Takes a CSV column for one of times to compare if its normalised name ends in a unit of
    /// time, as `enqueue_us` does. A user puts `#` before a name to leave that column out.
    fn of(column: usize, normalised_name: &str) -> Option<Self> {
        if normalised_name.starts_with('#') {
            return None;
        }
        let (name, unit) = normalised_name.rsplit_once('_')?;
        Some(Self {
            column,
            name: name.into(),
            nanoseconds_per_unit: nanoseconds_per(unit)?,
        })
    }

    /// Whether the name could mean an amount per unit of time, as `bytes_per_ns` and `img_s` do.
    /// Such a column is refused, since a higher rate would be judged as a longer time.
    fn could_be_rate(&self) -> bool {
        static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("^(per|.*/|[kmgt]i?b|[kmgt]?(bytes|bits|flops?|ops)|items|elements|tokens)$")
                .expect("the pattern is valid")
        });
        let last_word = self.name.rsplit('_').next().unwrap_or_default();
        let is_in_seconds = self.nanoseconds_per_unit == NS_PER_SECOND;
        AMOUNT.is_match(last_word) || (is_in_seconds && !TIME_WORDS.contains(&last_word))
    }
}

impl Columns {
    /// Reads a row as the header of a CSV of samples, and works out which column holds what.
    /// Returns `None` if it lacks the column `round` or `cell`, as a title above the header does.
    pub fn of(row: &StringRecord) -> Option<Self> {
        let normalised = row.iter().map(normalise).collect_vec();
        let find = |wanted| normalised.iter().position(|name| name == wanted);
        let mut columns = Self {
            round: find("round")?,
            cell: find("cell")?,
            benchmark: find("benchmark"),
            turn: find("turn"),
            names: row.iter().map(|name| name.trim().to_owned()).collect(),
            metrics: Vec::new(),
            unread: Vec::new(),
        };
        for (column, name) in normalised.iter().enumerate() {
            // pandas and R number their rows in a first column with no name.
            let is_left_out = name.starts_with('#') || (column == 0 && name.is_empty());
            if let Some(metric) = MetricColumn::of(column, name) {
                columns.metrics.push(metric);
            } else if !is_left_out && !columns.is_key(column) {
                columns.unread.push(column);
            }
        }
        Some(columns)
    }

    /// Whether this column says where a row belongs: its round, cell, benchmark or turn.
    fn is_key(&self, column: usize) -> bool {
        column == self.round
            || column == self.cell
            || Some(column) == self.benchmark
            || Some(column) == self.turn
    }

    /// Refuses a header that names what could be a rate, names something twice, or names no time.
    pub fn check(&self) -> Result<(), String> {
        if let Some(metric) = self.metrics.iter().find(|metric| metric.could_be_rate()) {
            return Err(format!(
                "`{}` could be a rate, and only times are judged. If it is a time, put `time` \
                 before its unit, as in copy_time_s; if not, give the time that the work took, or \
                 {HOW_TO_LEAVE_OUT}",
                self.names[metric.column]
            ));
        }
        let names = self
            .names
            .iter()
            .map(|name| normalise(name))
            .filter(|name| !name.is_empty());
        // Columns such as `a_ns` and `a_us` differ in name, and would still be one metric.
        let metrics = self.metrics.iter().map(|metric| metric.name.clone());
        if let Some(name) = names.duplicates().chain(metrics.duplicates()).next() {
            return Err(format!("two columns are named `{name}`; rename one"));
        }
        if self.metrics.is_empty() {
            return Err(format!(
                "no column is named as a time, and rates are not judged; {HOW_TO_NAME_A_TIME}"
            ));
        }
        Ok(())
    }
}
