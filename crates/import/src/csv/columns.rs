//! What a header says that each column holds.

use std::sync::LazyLock;

use itertools::Itertools;
use model::result::TIME_UNITS;
use regex::Regex;

pub const TIME_NAMES: &str = "end a time's name in _ns, _us, _ms or _time_s";
pub const LEAVE_OUT: &str = "put # before its name to leave it out";

/// `items_s` is items a second, and anything can be counted, so `_s` is seconds only after these.
const TIME_WORDS: [&str; 14] = [
    "time", "t", "wall", "elapsed", "duration", "latency", "runtime", "total", "cpu", "gpu", "host",
    "device", "kernel", "enqueue",
];

pub struct Columns {
    /// As the file spells them.
    pub names: Vec<String>,
    pub round: usize,
    pub cell: usize,
    pub benchmark: Option<usize>,
    pub turn: Option<usize>,
    pub metrics: Vec<Metric>,
    /// Those that are neither of the above, nor left out on purpose.
    pub unread: Vec<usize>,
}

pub struct Metric {
    pub column: usize,
    pub name: String,
    pub nanoseconds_per_unit: f64,
}

fn plain(name: &str) -> String {
    let between_words = |letter: char| letter.is_whitespace() || "_-()[]".contains(letter);
    name.to_lowercase().split(between_words).filter(|word| !word.is_empty()).join("_")
}

impl Metric {
    fn of(column: usize, name: &str) -> Option<Self> {
        let (name, unit) = name.rsplit_once('_').filter(|_| !name.starts_with('#'))?;
        let (_, nanoseconds_per_unit) = *TIME_UNITS.iter().find(|(known, _)| *known == unit)?;
        Some(Self { column, name: name.into(), nanoseconds_per_unit })
    }

    fn could_be_rate(&self) -> bool {
        static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("^(per|.*/|[kmgt]i?b|[kmgt]?(bytes|bits|flops?|ops)|items|elements|tokens)$")
                .expect("the pattern is valid")
        });
        let last_word = self.name.rsplit('_').next().unwrap_or_default();
        AMOUNT.is_match(last_word) || self.nanoseconds_per_unit == 1e9 && !TIME_WORDS.contains(&last_word)
    }
}

impl Columns {
    /// `None` unless the row is a header.
    pub fn of(row: &csv::StringRecord) -> Option<Self> {
        let names = row.iter().map(plain).collect_vec();
        let find = |wanted| names.iter().position(|name| name == wanted);
        let (round, cell, benchmark, turn) = (find("round")?, find("cell")?, find("benchmark"), find("turn"));
        let metrics = names.iter().enumerate().filter_map(|(at, name)| Metric::of(at, name)).collect_vec();
        let is_read = |column: usize| {
            [Some(round), Some(cell), benchmark, turn].contains(&Some(column))
                || metrics.iter().any(|metric| metric.column == column)
        };
        // pandas and R number their rows in a first column with no name.
        let is_left_out =
            |column: usize| names[column].starts_with('#') || column == 0 && names[0].is_empty();
        let unread = (0..names.len()).filter(|column| !is_read(*column) && !is_left_out(*column)).collect();
        let names = row.iter().map(|name| name.trim().to_owned()).collect();
        Some(Self { names, round, cell, benchmark, turn, metrics, unread })
    }

    pub fn check(&self) -> Result<(), String> {
        if let Some(metric) = self.metrics.iter().find(|metric| metric.could_be_rate()) {
            return Err(format!(
                "`{}` could be a rate, and only times are judged. If it is a time, put `time` before its \
                 unit, as in copy_time_s; if not, give the time that the work took, or {LEAVE_OUT}",
                self.names[metric.column]
            ));
        }
        let names = self.names.iter().map(|name| plain(name)).filter(|name| !name.is_empty());
        let metrics = self.metrics.iter().map(|metric| metric.name.clone());
        if let Some(name) = names.duplicates().chain(metrics.duplicates()).next() {
            return Err(format!("two columns are named `{name}`; rename one"));
        }
        if self.metrics.is_empty() {
            return Err(format!("no column is named as a time, and rates are not judged; {TIME_NAMES}"));
        }
        Ok(())
    }
}
