//! What holds for a run as a whole: its GPU's label, its share of the error rate, and its gaps.

use itertools::Itertools;
use model::bundle::Contents;
use model::quantity::count;
use model::result::{Ending, Run, Shard};

/// Few benchmarks have more.
const USUAL_METRICS: usize = 3;
/// An idle machine reads under 1%, and one whose 16 cores are all busy mostly 2% to 10%.
const BUSY_CPU: f32 = 0.02;

/// A generous guess at the tests of all shards, by one that has `own` of them and cannot see the others.
/// Its verdicts then still stand once they are merged.
pub fn tests_of_all_shards(contents: &Contents, pairs: usize, run: &Run, own: usize) -> usize {
    let Some(shard) = run.shard else { return own };
    let [all, here] = [Shard::WHOLE, shard].map(|it| it.benchmarks(contents).len());
    (own * shard.count).max(own + (all - here) * USUAL_METRICS * pairs)
}

/// A GPU goes by its model, and by a number too where there are several of one. Shards share a label.
pub fn gpu_labels(runs: &[&Run]) -> Vec<Option<String>> {
    let keys =
        runs.iter().map(|run| (run.gpu.as_ref().map(|gpu| gpu.name.as_str()), run.shard)).collect_vec();
    let gpus = keys.iter().enumerate().map(|(index, key @ (name, shard))| {
        (*name, shard.is_some(), keys[..index].iter().filter(|earlier| *earlier == key).count())
    });
    let by_model = gpus.clone().unique().into_group_map_by(|gpu| gpu.0);
    let label = |gpu: (Option<&str>, bool, usize)| match &by_model[&gpu.0][..] {
        [_] => gpu.0.map(String::from),
        alike => Some(format!("{} #{}", gpu.0.unwrap_or("input"), alike.iter().position(|it| *it == gpu)?)),
    };
    gpus.map(label).collect()
}

/// Why the run is not all that it was meant to be.
pub fn gap(run: &Run, gpu: Option<&str>, all: &[&Run]) -> Option<String> {
    let model = |run: &Run| run.gpu.as_ref().map(|gpu| gpu.name.clone());
    let is_retry = |other: &&Run| other.shard == run.shard && model(other) == model(run) && other.has_ended();
    let what = run.shard.map_or("the run".into(), Shard::title);
    let gpu = gpu.map_or(String::new(), |gpu| format!(" on {gpu}"));
    match run.ending {
        Ending::NotMeasured(_) if run.shard.is_some() => Some(format!("{what}{gpu} is missing")),
        _ if run.shard.is_some() && all.iter().any(is_retry) => None,
        _ if !run.has_ended() => Some(format!("{what}{gpu} did not finish")),
        _ => None,
    }
}

pub fn notes(run: &Run) -> Vec<String> {
    let rounds = count(run.rounds as usize, "round");
    let mut notes = Vec::from_iter(match run.ending {
        Ending::Unfinished => Some(format!("the run had not finished; it was saved after {rounds}")),
        Ending::Interrupted => Some(format!("the run was interrupted after {rounds}")),
        Ending::OutOfBudget => {
            Some(format!("the time budget ended the run after {rounds}; --budget allows more"))
        }
        Ending::Complete | Ending::NotMeasured(_) | Ending::Imported => None,
    });
    notes.extend(disturbances(run));
    let place = run.shard.map_or(String::new(), |shard| shard.title() + ": ");
    notes.into_iter().map(|note| format!("{place}{note}")).collect()
}

/// What made the run noisier than it need have been.
pub fn disturbances(run: &Run) -> Vec<String> {
    let causes = run.conditions.iter().flat_map(|seen| {
        let shared = (seen.other_processes > Some(0)).then(|| "another process was using the GPU".to_owned());
        let busy = (seen.cpu_taken > Some(BUSY_CPU)).then(|| "other programs were taking the CPU".to_owned());
        let throttles = seen.throttled.iter().map(|cause| format!("the GPU was slowed by {cause}"));
        shared.into_iter().chain(busy).chain(throttles)
    });
    let rounds = count(run.rounds as usize, "round");
    causes
        .counts()
        .into_iter()
        .sorted()
        .map(|(cause, seen)| format!("{cause} in {seen} of {rounds}"))
        .collect()
}

pub fn note_on_cards(runs: &[&Run], labels: &[Option<String>]) -> Option<String> {
    let cards = runs.iter().zip(labels).filter_map(|(run, label)| Some((label, &run.gpu.as_ref()?.uuid)));
    let note = "the shards ran on several cards. Each verdict comes from one card, \
                but the times of two benchmarks may not";
    (!cards.unique().map(|(label, _)| label).all_unique()).then(|| note.into())
}
