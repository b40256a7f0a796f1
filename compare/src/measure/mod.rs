//! Runs a bundle on a GPU, round after round, until everything is decided or the budget ends.

pub mod capture;
mod library;
mod lock;
mod machine;
mod pace;
mod program;
pub mod replay;
mod resume;
mod round;
mod wanted;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use itertools::Itertools;
use judge::looks::{self, LAST_ROUND};
use model::bundle::Manifest;
use model::cell::Cell;
use model::code::names;
use model::cuda::{Gpu, Target, Version};
use model::files;
use model::problem::Problem;
use model::quantity::count;
use model::result::{Benchmark, Ending, Record, Run, Shard};
use model::stored::Stored;

use crate::bundle::Bundle;
use crate::interrupt;
use crate::progress::Status;
use capture::{Order, Shelf, Taken};
use library::LibraryRunner;
use machine::Monitor;
use program::ProgramRunner;
use replay::{Replay, ReplayRunner};
pub use round::Schedule;
use round::{Runner, Site, Stop};
use wanted::{Goal, Wanted};

/// The result of a bundle that could not be timed.
pub fn not_measured(manifest: &Manifest, reason: String) -> Record {
    let mut record = new_record(manifest);
    record.runs.push(Run { ending: Ending::NotMeasured(reason), ..new_run(manifest, None, None) });
    drop_spare_diffs(&mut record);
    record
}

/// Measures on each GPU in turn, and saves the result to `path` after every round.
pub fn measure(
    bundle: &Bundle,
    replays: &[Replay],
    schedule: &Schedule,
    gpus: &[Gpu],
    path: Option<&Path>,
) -> Result<Record> {
    interrupt::catch()?;
    let mut record = new_record(&bundle.manifest);
    record.runs = gpus.iter().map(|gpu| new_run(&bundle.manifest, Some(gpu), schedule.shard)).collect();
    for run in &mut record.runs {
        run.benchmarks
            .extend(replays.iter().map(|it| (it.name.clone(), it.benchmark(&bundle.manifest.design))));
    }
    if let Some(path) = path {
        if schedule.resume {
            resume::take_up(&mut record, path)?;
        }
        files::check_writable(path)?;
    }

    for (index, gpu) in gpus.iter().enumerate() {
        if record.runs[index].has_ended() {
            continue;
        }
        match at_site(bundle, schedule, gpu, |site| hold_rounds(site, replays, &mut record, index, path))? {
            Some(held) => held?,
            None => record.runs[index].ending = Ending::Interrupted,
        }
    }
    path.filter(|_| record.runs.iter().any(|run| run.rounds > 0)).map_or(Ok(()), |path| record.save(path))?;
    Ok(record)
}

/// Runs each workload that the orders name in one cell, and saves those launches.
pub fn capture(
    bundle: &Bundle,
    schedule: &Schedule,
    gpu: &Gpu,
    cell: &Cell,
    orders: &[Order],
    shelf: &Arc<Shelf>,
) -> Result<Taken> {
    match at_site(bundle, schedule, gpu, |site| capture::take(site, cell, orders, shelf))? {
        Some(Ok(taken)) => Ok(taken),
        Some(Err(Stop::Broken(error))) => Err(error),
        _ => anyhow::bail!("interrupted"),
    }
}

/// `None` if Ctrl-C ended the wait for the GPU.
fn at_site<T>(
    bundle: &Bundle,
    schedule: &Schedule,
    gpu: &Gpu,
    work: impl FnOnce(&Site) -> T,
) -> Result<Option<T>> {
    let Some(_turn) = lock::wait_for(gpu)? else { return Ok(None) };
    let (scratch, monitor) = (tempfile::Builder::new().prefix("cuda-compare-").tempdir()?, Monitor::new(gpu));
    let (cpu, _claim) = lock::claim_cpu()?;
    Ok(Some(work(&Site { bundle, schedule, gpu, scratch: scratch.path(), monitor: &monitor, cpu })))
}

fn runners<'a>(manifest: &'a Manifest, replays: &'a [Replay], run: &Run) -> Vec<Box<dyn Runner + 'a>> {
    let mut runners: Vec<Box<dyn Runner>> =
        vec![Box::new(ReplayRunner(replays)), Box::new(LibraryRunner::new(&manifest.contents.libraries))];
    for program in &manifest.contents.programs {
        if let Some(record) = run.benchmarks.get(&program.name) {
            runners.push(Box::new(ProgramRunner::new(program, record)));
        }
    }
    runners
}

fn hold_rounds(
    site: &Site,
    replays: &[Replay],
    record: &mut Record,
    index: usize,
    path: Option<&Path>,
) -> Result<()> {
    let manifest @ Manifest { design, budget, .. } = &site.bundle.manifest;
    let (mut runners, goal) =
        (runners(manifest, replays, &record.runs[index]), Goal::new(manifest, *site.schedule));
    let mut wanted = wanted::everything(manifest, &record.runs[index]);
    let earlier = Duration::try_from_secs_f64(record.runs[index].seconds).unwrap_or_default();
    if record.runs[index].rounds > 0 {
        // A first round sizes the turns, fills caches and meets each cell's output. This one is not kept.
        let mut rehearsal = Run { rounds: 0, ..record.runs[index].clone() };
        if let Err(Stop::Broken(error)) = hold_round(site, &mut runners, &wanted, &mut rehearsal) {
            return Err(error);
        }
        if let Some(run) = resume::at_last_look(&record.runs[index]) {
            wanted = goal.look(&run, LAST_ROUND).wanted;
        }
    }
    let (status, started) = (Status::still(), Instant::now());
    let spent = || earlier.saturating_add(started.elapsed());
    status.say(format_args!(
        "Measuring {} in {} on {}",
        count(wanted.len(), "benchmark"),
        count(design.cells.len(), "cell"),
        site.gpu.name
    ));

    loop {
        let (run, round_started) = (&mut record.runs[index], Instant::now());
        let round = run.rounds + 1;
        status.show(format!("round {round}, {} left", count(wanted.len(), "benchmark")));
        match hold_round(site, &mut runners, &wanted, run) {
            Err(Stop::Broken(error)) => return Err(error),
            Err(_) => {
                run.forget_later_rounds();
                run.ending = Ending::Interrupted;
                return Ok(());
            }
            Ok(()) => (run.rounds, run.seconds) = (round, spent().as_millis() as f64 / 1000.0),
        }

        if round == 1 {
            drop_spare_diffs(record);
        }
        let run = &mut record.runs[index];
        let reach = last_round_in_reach(round, budget.0.saturating_sub(spent()), round_started.elapsed());
        let reach = reach.max(site.schedule.least_rounds).min(site.schedule.most_rounds.unwrap_or(u32::MAX));
        goal.narrow(&mut wanted, run, reach);
        if looks::is_look(round) {
            let open = count(wanted.values().map(wanted::Open::comparisons).sum(), "comparison");
            status.say(format_args!("Round {round} ({:.0} s): {open} undecided", run.seconds));
        }
        if wanted.is_empty() || round >= LAST_ROUND {
            run.ending = Ending::Complete;
            return Ok(());
        }
        if reach <= round {
            run.ending = Ending::OutOfBudget;
            return Ok(());
        }
        path.map_or(Ok(()), |path| record.save(path))?;
    }
}

/// A round is never cut short, so one that would not fit, with a margin, is not begun.
fn last_round_in_reach(round: u32, left: Duration, last_round: Duration) -> u32 {
    round.saturating_add((left.div_duration_f64(last_round) - 0.2) as u32)
}

fn hold_round(
    site: &Site,
    runners: &mut [Box<dyn Runner + '_>],
    wanted: &Wanted,
    run: &mut Run,
) -> Result<(), Stop> {
    let mut conditions = site.monitor.before_round();
    fastrand::shuffle(runners);
    for runner in runners {
        runner.hold(site, wanted, run, &mut conditions)?;
    }
    run.conditions.push(conditions);
    Ok(())
}

/// Once it is known which kernels run, the others can turn out no slower.
fn drop_spare_diffs(record: &mut Record) {
    let benchmarks = record.runs.iter().flat_map(|run| run.benchmarks.values());
    let launched: HashSet<_> =
        benchmarks.flat_map(|it| &it.launches).map(|it| names::readable(&it.kernel)).collect();
    record
        .contents
        .code
        .diffs
        .retain(|it| !it.is_spare || launched.contains(names::without_twin(&it.kernel).0));
}

fn new_record(manifest: &Manifest) -> Record {
    let (design, contents) = (manifest.design.clone(), manifest.contents.clone());
    Record { contents, bundle: Some(manifest.digest.clone()), ..Record::new(design) }
}

/// A run with no samples yet, but with all that is known not to work.
fn new_run(manifest: &Manifest, gpu: Option<&Gpu>, shard: Option<Shard>) -> Run {
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let machine = gpu.map(|gpu| Monitor::new(gpu).machine());
    let mut run = Run { started: Some(started), gpu: gpu.cloned(), machine, shard, ..Run::default() };
    let unfit = |cell: &Cell| Some((cell.id.clone(), Problem::Unavailable(objection(cell, gpu?)?)));
    let unfit = manifest.design.cells.iter().filter_map(unfit).collect_vec();
    for workload in manifest.contents.workloads() {
        for (name, _) in workload.benchmarks() {
            let absent = manifest.design.cells.iter().filter(|cell| !workload.has(&cell.id, name));
            let absent = absent.map(|cell| (cell.id.clone(), Problem::not_in_commit()));
            let problems = unfit.iter().cloned().chain(absent).chain(workload.failures().clone()).collect();
            run.benchmarks.insert(name.clone(), Benchmark { problems, ..Benchmark::named(name) });
        }
    }
    if let Some(own) = shard.map(|shard| shard.benchmarks(&manifest.contents)) {
        run.benchmarks.retain(|name, _| own.contains(&name));
    }
    run
}

/// Why a cell that was built elsewhere cannot run on this GPU.
fn objection(cell: &Cell, gpu: &Gpu) -> Option<String> {
    let built = cell.toolchain.as_ref().filter(|built| !built.targets.is_empty())?;
    let fits =
        |target: &Target| matches!(*target, Target::MachineCode(code) if model::cuda::runs_on(code, gpu.sm));
    let Some(target) = built.targets.iter().copied().rfind(fits).or_else(|| {
        // PTX that was asked for. What comes beside machine code would time the driver's compiler.
        built.targets.iter().copied().find(|target| matches!(target, Target::Ptx(sm) if *sm <= gpu.sm))
    }) else {
        let (targets, sm) = (built.targets.iter().join(", "), gpu.sm);
        return Some(format!("built for {targets}, and this GPU is sm_{sm}; build with --arch sm_{sm}"));
    };
    let driver = Version::from_number(gpu.driver_cuda);
    model::cuda::check_driver(built.compiler, built.runtime, target, driver)
        .err()
        .map(|reason| reason.to_string())
}
