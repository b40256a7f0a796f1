//! Runs on one model of GPU, gathered into nights.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::summary::{Key, Summary};

/// Not the calendar's day, since a job's shards may start on both sides of midnight.
const LONGEST_NIGHT: Duration = Duration::from_hours(12);

#[derive(Debug, Serialize)]
pub struct Night {
    /// Of its first run, in RFC 3339.
    pub started: String,
    /// The day in UTC, with the time where the day has several nights.
    pub label: String,
    /// What was not as on the last night that recorded it.
    pub changed: Vec<Difference>,
    #[serde(skip)]
    pub runs: Vec<Summary>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub what: String,
    pub from: String,
    pub to: String,
}

pub fn gather(mut runs: Vec<Summary>) -> Vec<Night> {
    runs.sort_by_key(|run| run.started);
    let mut nights: Vec<Night> = Vec::new();
    for run in runs {
        match nights.last_mut() {
            Some(night) if night.runs.iter().any(|held| is_copy(held, &run)) => {}
            Some(night) if night.takes(&run) => night.runs.push(run),
            _ => {
                let started = humantime::format_rfc3339_seconds(run.started).to_string();
                nights.push(Night { started, label: String::new(), changed: Vec::new(), runs: vec![run] });
            }
        }
    }
    let per_day = nights.iter().map(|night| night.started[..10].to_owned()).counts();
    let mut known = IndexMap::new();
    for night in &mut nights {
        let length = if per_day[&night.started[..10]] > 1 { 16 } else { 10 };
        night.label = night.started[..length].replace('T', " ");
        for (what, to) in night.facts() {
            if let Some(from) = known.insert(what.clone(), to.clone()).filter(|from| *from != to) {
                night.changed.push(Difference { what, from, to });
            }
        }
    }
    nights
}

fn is_copy(one: &Summary, other: &Summary) -> bool {
    (one.started, &one.card, &one.settings, &one.levels)
        == (other.started, &other.card, &other.settings, &other.levels)
}

impl Night {
    /// Another shard or another card belongs to the night. The same work on the same card starts the next.
    fn takes(&self, run: &Summary) -> bool {
        let is_held = |key: &Key| {
            let alike = |held: &Summary| held.settings.get(&key.cell) == run.settings.get(&key.cell);
            self.runs.iter().any(|held| held.card == run.card && held.levels.contains_key(key) && alike(held))
        };
        let is_soon = run.started.duration_since(self.runs[0].started).is_ok_and(|gap| gap < LONGEST_NIGHT);
        is_soon && !run.levels.keys().all(is_held)
    }

    fn facts(&self) -> Vec<(String, String)> {
        let mut facts: IndexMap<&String, BTreeSet<&String>> = IndexMap::new();
        for (what, value) in self.runs.iter().flat_map(|run| &run.facts) {
            facts.entry(what).or_default().insert(value);
        }
        facts.into_iter().map(|(what, values)| (what.clone(), values.iter().join(", "))).collect()
    }
}
