//! Gathers the runs on one model of GPU into nights.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::summary::{Key, Summary};

/// A night holds the runs that start within this time of its first. It is not the calendar's day,
/// since a job's shards may start on both sides of midnight.
const LONGEST_NIGHT: Duration = Duration::from_hours(12);
/// The length of the date at the start of a time in RFC 3339.
const DATE_LENGTH: usize = "2026-01-31".len();
/// The length of a time in RFC 3339 up to its minutes.
const DATE_AND_TIME_LENGTH: usize = "2026-01-31T23:59".len();

/// The runs of one nightly job, which give one value for each series.
#[derive(Debug, Serialize)]
pub struct Night {
    /// When the night's first run started, in RFC 3339.
    pub started: String,
    /// The day in UTC, with the time where the day has several nights.
    pub label: String,
    /// The conditions that are not as they were on the last night that recorded them.
    pub changed: Vec<Difference>,
    #[serde(skip)]
    pub runs: Vec<Summary>,
}

/// A condition, such as the driver's version, that differs from an earlier night.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub what: String,
    pub from: String,
    pub to: String,
}

/// Gathers runs into nights, the oldest first, so that the shards and cards of one nightly job make
/// one point in a history. A run that was saved twice counts once.
pub(super) fn gather(mut runs: Vec<Summary>) -> Vec<Night> {
    runs.sort_by_key(|run| run.started);
    let mut nights: Vec<Night> = Vec::new();
    for run in runs {
        match nights.last_mut() {
            Some(night) if night.runs.iter().any(|earlier| is_copy(earlier, &run)) => {}
            Some(night) if night.takes(&run) => night.runs.push(run),
            _ => nights.push(Night::starting_with(run)),
        }
    }
    add_labels(&mut nights);
    add_differences(&mut nights);
    nights
}

/// Whether two summaries are of the very same run. A run that was saved in two files must count
/// only once in a history.
fn is_copy(one: &Summary, other: &Summary) -> bool {
    one.started == other.started
        && one.card == other.card
        && one.settings == other.settings
        && one.levels == other.levels
}

/// Labels each night with its date, and with its time too if another night has the same date.
fn add_labels(nights: &mut [Night]) {
    let nights_per_date = nights.iter().map(|night| night.date().to_owned()).counts();
    for night in nights {
        night.label = if nights_per_date[night.date()] > 1 {
            night.started[..DATE_AND_TIME_LENGTH].replace('T', " ")
        } else {
            night.date().to_owned()
        };
    }
}

/// Notes on each night the conditions that differ from the last night that recorded them. A new
/// driver or commit is then offered as the explanation if times step around that night.
fn add_differences(nights: &mut [Night]) {
    let mut latest_values = HashMap::new();
    for night in nights {
        for (what, to) in night.conditions() {
            if let Some(from) = latest_values.insert(what.clone(), to.clone())
                && from != to
            {
                night.changed.push(Difference { what, from, to });
            }
        }
    }
}

impl Night {
    /// Starts a night, which gathers the runs of one nightly job, with its first run. Its label and
    /// its differences from earlier nights are filled in once all nights are known.
    fn starting_with(run: Summary) -> Self {
        Self {
            started: humantime::format_rfc3339_seconds(run.started).to_string(),
            label: String::new(),
            changed: Vec::new(),
            runs: vec![run],
        }
    }

    fn date(&self) -> &str {
        &self.started[..DATE_LENGTH]
    }

    /// Whether a later run belongs to this night. Another shard or another card does, if it starts
    /// soon enough. The same work on the same card starts the next night.
    fn takes(&self, run: &Summary) -> bool {
        let since_start = run.started.duration_since(self.runs[0].started);
        let is_soon = since_start.is_ok_and(|gap| gap < LONGEST_NIGHT);
        is_soon && !run.levels.keys().all(|key| self.has_measured(key, run))
    }

    /// Whether the night already has a value for the benchmark, metric and cell in `key`, from the
    /// card and the settings of `run`. A run that only repeats such values belongs to the next
    /// night.
    fn has_measured(&self, key: &Key, run: &Summary) -> bool {
        self.runs.iter().any(|earlier| {
            earlier.card == run.card
                && earlier.levels.contains_key(key)
                && earlier.settings.get(&key.cell) == run.settings.get(&key.cell)
        })
    }

    /// The value of each condition on this night, such as the driver's version, by name. Nights are
    /// compared by them to explain a step in times. Where the night's runs disagree, all their
    /// values are listed.
    fn conditions(&self) -> IndexMap<String, String> {
        let mut values_by_name: IndexMap<&String, BTreeSet<&String>> = IndexMap::new();
        for condition in self.runs.iter().flat_map(|run| &run.conditions) {
            values_by_name
                .entry(&condition.name)
                .or_default()
                .insert(&condition.value);
        }
        values_by_name
            .into_iter()
            .map(|(name, values)| (name.clone(), values.iter().join(", ")))
            .collect()
    }
}
