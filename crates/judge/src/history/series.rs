//! Turns nights of runs into series, each of one benchmark, metric and cell.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use model::result::levels::mean;

use super::Trend;
use super::nights::Night;
use super::summary::Key;

/// A trend compares this many nights at each end of its series.
const WEEK: usize = 7;

/// The values of one benchmark, metric and cell, over the nights on which it was measured.
pub(super) struct Series {
    pub key: Key,
    /// The indices of those nights, in rising order.
    pub nights: Vec<usize>,
    /// The logarithm of the value on each of those nights.
    pub logs: Vec<f64>,
}

/// By the index of a night, the logarithm of the value that each card gave.
type LogsByNight = BTreeMap<usize, Vec<f64>>;

/// Turns `nights` into one series of values for each benchmark, metric and cell, in which `history`
/// looks for steps. Several cards on one night give one value.
///
/// A cell stays one series while each of its settings gives way to the next for good. Settings that
/// run side by side, or take turns, are really different cells, and so get a series each.
pub(super) fn gather(nights: &[Night]) -> Vec<Series> {
    let mut by_key: IndexMap<&Key, IndexMap<Option<&String>, LogsByNight>> = IndexMap::new();
    for (index, night) in nights.iter().enumerate() {
        for run in &night.runs {
            for (key, log) in &run.levels {
                let by_settings = by_key.entry(key).or_default();
                let by_night = by_settings.entry(run.settings.get(&key.cell)).or_default();
                by_night.entry(index).or_default().push(*log);
            }
        }
    }
    let mut all_series = Vec::new();
    for (key, by_settings) in by_key {
        let nights_in_order_of_settings = by_settings.values().flat_map(BTreeMap::keys);
        if nights_in_order_of_settings.is_sorted_by(|earlier, later| earlier < later) {
            all_series.push(Series::new(key.clone(), by_settings.values()));
        } else {
            for (settings, by_night) in &by_settings {
                let key = Key {
                    settings: settings.cloned(),
                    ..key.clone()
                };
                all_series.push(Series::new(key, [by_night]));
            }
        }
    }
    all_series
}

impl Series {
    /// Makes the series of nightly values, as logarithms, of the benchmark, metric and cell in
    /// `key`, with each night's GPUs averaged. Each of `stretches` has the nights under one set of
    /// the cell's flags and environment. They are joined, so that a lasting change of those shows
    /// as a step.
    fn new<'a>(key: Key, stretches: impl IntoIterator<Item = &'a LogsByNight>) -> Self {
        let mut series = Self {
            key,
            nights: Vec::new(),
            logs: Vec::new(),
        };
        for (night, logs_of_cards) in stretches.into_iter().flatten() {
            series.nights.push(*night);
            series.logs.push(mean(logs_of_cards));
        }
        series
    }

    /// The series as a report gives it, with a value or a gap for each of `all_nights`. `steps` are
    /// the indices of the nights of its change points.
    pub fn into_trend(self, steps: Vec<usize>, all_nights: usize) -> Trend {
        // The overall change is from the first week to the last, or between the halves of a short
        // series.
        let nights_at_each_end = (self.logs.len() / 2).clamp(1, WEEK);
        let first = mean(&self.logs[..nights_at_each_end]).exp();
        let last = mean(&self.logs[self.logs.len() - nights_at_each_end..]).exp();
        let mut values = vec![None; all_nights];
        for (night, log) in self.nights.iter().zip(&self.logs) {
            values[*night] = Some(log.exp());
        }
        Trend {
            key: self.key,
            first,
            last,
            ratio: last / first,
            steps,
            values,
        }
    }
}
