//! Going on from what an earlier run saved.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use judge::looks;
use model::error::bad_input;
use model::quantity::count;
use model::result::{Ending, Record, Run};

use crate::progress::say;

/// Puts the runs that were saved at `path`, if any were, in place of the record's empty ones.
pub fn take_up(record: &mut Record, path: &Path) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let saved = import::read_result(path)?;
    if let Some(difference) = difference(&saved, record.masked()?.as_ref().unwrap_or(record)) {
        return Err(bad_input!(
            "{} is from {difference}; repeat the first command, or leave out --resume to replace the file",
            path.display()
        ));
    }
    for (run, saved) in record.runs.iter_mut().zip(saved.runs).filter(|(_, saved)| saved.rounds > 0) {
        let rounds = count(saved.rounds as usize, "round");
        if setting(&saved) != setting(run) {
            say(format_args!("note: starting again, since the {rounds} saved ran on another card or driver"));
        } else if saved.has_ended() {
            say(format_args!("Keeping a run that ended after {rounds}"));
            *run = saved;
        } else {
            say(format_args!("Going on after {rounds}"));
            *run = Run { ending: Ending::Unfinished, ..saved };
        }
    }
    Ok(())
}

fn difference(saved: &Record, new: &Record) -> Option<&'static str> {
    let benchmarks = |record: &Record| {
        let names = record.runs.iter().flat_map(|run| &run.benchmarks).filter(|(_, it)| it.part.is_none());
        names.map(|(name, _)| name.clone()).collect_vec()
    };
    let models = |record: &Record| record.runs.iter().map(|run| Some(run.gpu.clone()?.name)).collect_vec();
    let shards = |record: &Record| record.runs.iter().map(|run| run.shard).collect_vec();
    let differences = [
        (saved.bundle != new.bundle, "another build"),
        (models(saved) != models(new), "other GPUs"),
        (shards(saved) != shards(new), "another shard"),
        (saved.design != new.design || benchmarks(saved) != benchmarks(new), "a run with other options"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}

/// A comparison never spans two of these.
fn setting(run: &Run) -> Option<(&String, u32, Option<&String>)> {
    let driver = run.machine.as_ref().and_then(|machine| machine.driver.as_ref());
    run.gpu.as_ref().map(|gpu| (&gpu.uuid, gpu.driver_cuda, driver))
}

/// The run as it stood at its last planned look. Looking at any other round would spend more error rate.
pub fn at_last_look(run: &Run) -> Option<Run> {
    let rounds = looks::all().rfind(|look| *look <= run.rounds)?;
    let mut earlier = Run { rounds, ..run.clone() };
    earlier.forget_later_rounds();
    Some(earlier)
}
