//! Follows each cell's own times over many nights, and finds where they changed. A driver update
//! moves all cells at once, so no comparison within a night can see it.

mod bisect_command;
mod changes;
mod nights;
mod series;
#[cfg(test)]
mod simulation;
mod steps;
mod summary;

use std::collections::BTreeMap;

use itertools::Itertools;
use model::quantity::{change, count, some_of};
use rayon::prelude::*;
use serde::Serialize;

use crate::rule::Verdict;
use changes::DatedMove;
use nights::{Difference, Night};
use series::Series;
use steps::SHORTEST_LEVEL;
use summary::Key;
pub use summary::{Summary, summarise};

/// What a folder of results shows over time. It is also the JSON report, so keys may be added, but
/// none is ever removed or given another meaning.
#[derive(Debug, Serialize)]
pub struct History {
    pub schema: u32,
    /// The headline.
    pub answer: String,
    pub gpus: Vec<GpuHistory>,
    /// The reason for each file that was left out.
    pub skipped: Vec<String>,
}

/// All that ran on one model of GPU.
#[derive(Debug, Serialize)]
pub struct GpuHistory {
    pub gpu: String,
    pub nights: Vec<Night>,
    /// The change points, the newest first.
    pub changes: Vec<ChangePoint>,
    /// The series whose last night stands out, too lately to be a change point.
    pub unconfirmed: Option<ChangePoint>,
    pub series: Vec<Trend>,
}

/// The series that moved on one night.
#[derive(Debug, Serialize)]
pub struct ChangePoint {
    pub night: String,
    /// What else changed around that night, the nearest in time first.
    pub also_changed: Vec<Suspect>,
    /// The command that finds the commit, where the source changed around that night.
    pub bisect: Option<String>,
    /// How each series moved, the largest move first.
    pub moves: Vec<Move>,
}

/// A change in the conditions, such as a new driver, that may explain a change point.
#[derive(Debug, Serialize)]
pub struct Suspect {
    pub night: String,
    #[serde(flatten)]
    pub difference: Difference,
}

/// The step of one series from one level to another.
#[derive(Debug, Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub key: Key,
    pub before: f64,
    pub after: f64,
    pub ratio: f64,
    /// The size of the step in standard deviations between nights. It is null while the step is
    /// unconfirmed.
    pub deviations: Option<f64>,
    pub verdict: Verdict,
}

/// The values of one series over all nights.
#[derive(Debug, Serialize)]
pub struct Trend {
    #[serde(flatten)]
    pub key: Key,
    /// `first` and `last` are the geometric means of the series' first and last week, or of its
    /// halves if it is shorter than two weeks.
    pub first: f64,
    pub last: f64,
    pub ratio: f64,
    /// The series' change points, as indices into `values`.
    pub steps: Vec<usize>,
    /// The value on each night, or null where the series was not measured.
    pub values: Vec<Option<f64>>,
}

/// The runs on one model of GPU, arranged for the search for change points.
struct Timeline {
    gpu: String,
    nights: Vec<Night>,
    series: Vec<Series>,
}

impl History {
    /// Finds the nights on which times stepped to a new level in `runs`, for the `history` command.
    /// A new driver moves all cells at once, so no single run can show that. `skipped` has the
    /// reason for each file that gave no run. The rate of false alarms holds for all the series of
    /// all the models of GPU together.
    pub fn of(runs: Vec<Summary>, skipped: Vec<String>) -> Self {
        let mut runs_by_model: BTreeMap<String, Vec<Summary>> = BTreeMap::new();
        for run in runs.into_iter().filter(|run| !run.levels.is_empty()) {
            runs_by_model
                .entry(run.model.clone())
                .or_default()
                .push(run);
        }
        let mut timelines = Vec::new();
        for (gpu, runs) in runs_by_model {
            let nights = nights::gather(runs);
            let series = series::gather(&nights);
            timelines.push(Timeline {
                gpu,
                nights,
                series,
            });
        }
        let series_count = timelines.iter().map(|timeline| timeline.series.len()).sum();
        let gpus = timelines
            .into_iter()
            .map(|timeline| GpuHistory::of(timeline, series_count))
            .collect_vec();
        Self {
            schema: 1,
            answer: headline(&gpus),
            gpus,
            skipped,
        }
    }
}

impl GpuHistory {
    /// Finds the nights on which each series of nightly times on one model of GPU stepped to a new
    /// level, and groups the steps by night for the report. The chance of a false alarm is shared
    /// among `series_count` series, which include those of other models.
    fn of(timeline: Timeline, series_count: usize) -> Self {
        let Timeline {
            gpu,
            nights,
            series,
        } = timeline;
        let findings: Vec<_> = series
            .par_iter()
            .map(|series| steps::find(&series.logs, series_count))
            .collect();

        let last_night = nights.len() - 1;
        let mut moves_by_night: BTreeMap<usize, Vec<DatedMove>> = BTreeMap::new();
        let mut unconfirmed_moves = Vec::new();
        let mut trends = Vec::new();
        for (series, findings) in series.into_iter().zip(findings) {
            let mut step_nights = Vec::new();
            for step in &findings.steps {
                let night = series.nights[step.at];
                moves_by_night
                    .entry(night)
                    .or_default()
                    .push(DatedMove::of_step(&series, step));
                step_nights.push(night);
            }
            if let Some(level) = findings.departed_from
                && series.nights.last() == Some(&last_night)
            {
                unconfirmed_moves.push(DatedMove::of_last_night(&series, level));
            }
            trends.push(series.into_trend(step_nights, nights.len()));
        }

        let changes = moves_by_night
            .into_iter()
            .rev()
            .map(|(night, moves)| ChangePoint::new(&nights, night, moves))
            .collect();
        let unconfirmed = if unconfirmed_moves.is_empty() {
            None
        } else {
            Some(ChangePoint::new(&nights, last_night, unconfirmed_moves))
        };
        Self {
            gpu,
            nights,
            changes,
            unconfirmed,
            series: trends,
        }
    }

    /// Describes the nights that are covered, as in "40 nights, 2026-01-01 to 2026-02-09".
    pub fn span(&self) -> String {
        let dates = match (self.nights.first(), self.nights.last()) {
            (Some(first), Some(last)) if first.label != last.label => {
                format!("{} to {}", first.label, last.label)
            }
            (Some(only), _) => only.label.clone(),
            (None, _) => String::new(),
        };
        format!("{}, {dates}", count(self.nights.len(), "night"))
    }
}

/// Sums up a history in a few sentences: its latest change point or that it has none, and whether
/// the last night stands out.
fn headline(gpus: &[GpuHistory]) -> String {
    let nights = gpus
        .iter()
        .map(|gpu_history| gpu_history.nights.len())
        .max()
        .unwrap_or(0);
    let mut headline = if let Some(changes) = describe_changes(gpus, nights) {
        changes
    } else if nights < 2 * SHORTEST_LEVEL {
        let so_far = count(nights, "night");
        format!("Only {so_far} so far; a change point needs {SHORTEST_LEVEL} on each side.")
    } else {
        format!("No change point in {}.", count(nights, "night"))
    };
    let unconfirmed: usize = gpus
        .iter()
        .filter_map(|gpu_history| gpu_history.unconfirmed.as_ref())
        .map(|change| change.moves.len())
        .sum();
    if unconfirmed > 0 {
        headline += &format!(" The last night stands out in {unconfirmed} series.");
    }
    headline
}

/// Says on how many of `all_nights` times changed, and describes the latest change. It is `None` if
/// there is no change point.
fn describe_changes(gpus: &[GpuHistory], all_nights: usize) -> Option<String> {
    let mut changes = Vec::new();
    for gpu_history in gpus {
        changes.extend(
            gpu_history
                .changes
                .iter()
                .map(|change| (&gpu_history.gpu, change)),
        );
    }
    let (gpu, latest) = changes.iter().max_by_key(|(_, change)| &change.night)?;
    let changed_nights = changes
        .iter()
        .unique_by(|(_, change)| &change.night)
        .count();
    let largest = &latest.moves[0];
    let mut text = format!(
        "Times changed on {} of {all_nights}. The latest is {} on {gpu}: {}, led by {} {} at {}.",
        count(changed_nights, "night"),
        latest.night,
        latest.tally(),
        largest.key.benchmark,
        largest.key.metric,
        change(largest.ratio)
    );
    let suspects = some_of(
        latest
            .also_changed
            .iter()
            .map(|suspect| &suspect.difference.what),
    );
    if !suspects.is_empty() {
        text += &format!(" Also changed: {suspects}.");
    }
    Some(text)
}
