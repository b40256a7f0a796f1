//! Goes on from what an earlier run saved.

use std::path::Path;

use anyhow::Result;
use host::progress::say;
use judge::looks;
use model::error::bad_input;
use model::quantity::count;
use model::result::{Ending, Record, Run, Shard};

/// The card and the driver that a run was measured on. One comparison never spans two of these.
#[derive(PartialEq)]
struct Hardware<'a> {
    gpu_uuid: &'a str,
    driver_cuda: u32,
    driver_version: Option<&'a String>,
}

/// Puts the runs that were saved at `path`, if any were, in place of the record's empty ones. It
/// fails if they are of another experiment. `--resume` goes on from them.
pub fn restore_saved_runs(record: &mut Record, path: &Path) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let saved = import::read_result(path)?;
    // The saved record has its secrets masked, so only a masked one can equal it.
    let masked = record.masked()?;
    if let Some(origin) = other_origin(&saved, masked.as_ref().unwrap_or(record)) {
        return Err(bad_input!(
            "{} is from {origin}; repeat the first command, or leave out --resume to replace the file",
            path.display()
        ));
    }
    for (run, saved) in record.runs.iter_mut().zip(saved.runs) {
        if saved.rounds > 0 {
            restore_run(run, saved);
        }
    }
    Ok(())
}

/// For `--resume`, puts a saved run in place of an empty one, unless it ran on other hardware. It
/// tells the user whether the run starts again, is kept as it ended, or goes on.
fn restore_run(run: &mut Run, saved: Run) {
    let rounds = count(saved.rounds as usize, "round");
    if hardware_of(&saved) != hardware_of(run) {
        say(format_args!(
            "note: starting again, since the {rounds} saved ran on another card or driver"
        ));
    } else if saved.has_ended() {
        say(format_args!("Keeping a run that ended after {rounds}"));
        *run = saved;
    } else {
        say(format_args!("Going on after {rounds}"));
        *run = Run {
            ending: Ending::Unfinished,
            ..saved
        };
    }
}

/// If a saved record is not of the same experiment as the new one, says what it is from. `--resume`
/// refuses such a record, since their rounds must not be mixed.
fn other_origin(saved: &Record, new: &Record) -> Option<&'static str> {
    if saved.bundle != new.bundle {
        Some("another build")
    } else if gpu_models(saved) != gpu_models(new) {
        Some("other GPUs")
    } else if shards(saved) != shards(new) {
        Some("another shard")
    } else if saved.design != new.design || listed_benchmarks(saved) != listed_benchmarks(new) {
        Some("a run with other options")
    } else {
        None
    }
}

/// The name of each run's GPU.
fn gpu_models(record: &Record) -> Vec<Option<&String>> {
    let gpus = record.runs.iter().map(|run| run.gpu.as_ref());
    gpus.map(|gpu| Some(&gpu?.name)).collect()
}

/// The shard of each run.
fn shards(record: &Record) -> Vec<Option<Shard>> {
    record.runs.iter().map(|run| run.shard).collect()
}

/// The names of each run's benchmarks, by which `--resume` tells whether a saved record measures
/// the same things. Those that are found only as a program runs, such as its kernels, are left out,
/// since a new record has none yet.
fn listed_benchmarks(record: &Record) -> Vec<&String> {
    record
        .runs
        .iter()
        .flat_map(|run| &run.benchmarks)
        .filter(|(_, benchmark)| benchmark.part.is_none())
        .map(|(name, _)| name)
        .collect()
}

/// The card and the driver of a run. A saved run is resumed only on the same ones.
fn hardware_of(run: &Run) -> Option<Hardware<'_>> {
    let gpu = run.gpu.as_ref()?;
    let machine = run.machine.as_ref();
    Some(Hardware {
        gpu_uuid: &gpu.uuid,
        driver_cuda: gpu.driver_cuda,
        driver_version: machine.and_then(|machine| machine.driver.as_ref()),
    })
}

/// The run as it stood at the last round after which a look at its verdicts was planned. Judging it
/// after any other round would raise the rate of false verdicts.
pub fn at_last_look(run: &Run) -> Option<Run> {
    let rounds = looks::all().rfind(|look| *look <= run.rounds)?;
    let mut earlier = Run {
        rounds,
        ..run.clone()
    };
    earlier.forget_later_rounds();
    Some(earlier)
}
