//! Runs a bundle on a GPU, round after round, until everything is decided or the budget ends.

mod contention;
mod groups;
mod lock;
mod machine;
mod outputs;
mod pace;
mod program;
mod resume;
mod sitting;
mod stage;
mod wanted;

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use itertools::Itertools;
use launch_probe::driver::{self, Gpu};
use toolkits::{Target, Version};

use crate::bundle::{BuiltProgram, Bundle, Manifest};
use crate::design::Cell;
use crate::files;
use crate::interrupt;
use crate::judge::LOOKS;
use crate::problem::Problem;
use crate::progress::Status;
use crate::quantity::count;
use crate::result::{Benchmark, Ending, Record, Run, Shard};
use crate::stored::Stored;
use machine::Monitor;
use program::ProgramStage;
use stage::Stage;
use wanted::Wanted;

/// What a round needs to know of its surroundings.
struct Bench<'a> {
    bundle: &'a Bundle,
    gpu: &'a Gpu,
    /// For compiled PTX and saved outputs.
    scratch: &'a Path,
    monitor: &'a Monitor,
    /// Where all turns run, so that paired turns see the same host.
    cpu: usize,
}

impl Bench<'_> {
    fn env_for(&self, cell: &Cell) -> Vec<(OsString, OsString)> {
        // Never the user's cache of compiled PTX, whose contents would decide what a cell pays.
        let mut env = vec![("CUDA_CACHE_PATH".into(), self.scratch.join("ptx").into())];
        // Inherited, it would make the gate's own launch wait.
        env.push(("CUDA_LAUNCH_BLOCKING".into(), "0".into()));
        env.extend(cell.env.iter().map(|(name, value)| (name.into(), value.into())));
        // No cell may choose another GPU, by its number or by the order of the numbers.
        let order = std::env::var_os("CUDA_DEVICE_ORDER").unwrap_or("FASTEST_FIRST".into());
        env.push(("CUDA_DEVICE_ORDER".into(), order));
        env.push(("CUDA_VISIBLE_DEVICES".into(), driver::visible_alone(self.gpu).into()));
        env
    }
}

/// Why a round, or a part of one, ended early.
enum Stop {
    Interrupted,
    /// The GPU cannot hold all the workers at once.
    Crowded,
    Broken(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

/// How much of a bundle to measure. The default is all of it.
#[derive(Clone, Copy, Default)]
pub struct Portion {
    pub shard: Option<Shard>,
    /// Whether to keep the rounds that are saved already.
    pub resume: bool,
}

/// The result of a bundle that could not be timed.
pub fn not_measured(manifest: &Manifest, reason: String) -> Record {
    let mut record = new_record(manifest);
    record.runs.push(Run { ending: Ending::NotMeasured(reason), ..new_run(manifest, None, None) });
    record
}

/// Measures on each GPU in turn, and saves the result to `path` after every round.
pub fn measure(bundle: &Bundle, gpus: &[Gpu], path: &Path) -> Result<Record> {
    measure_portion(bundle, gpus, path, Portion::default())
}

pub fn measure_portion(bundle: &Bundle, gpus: &[Gpu], path: &Path, portion: Portion) -> Result<Record> {
    interrupt::catch()?;
    let mut record = new_record(&bundle.manifest);
    record.runs = gpus.iter().map(|gpu| new_run(&bundle.manifest, Some(gpu), portion.shard)).collect();
    if portion.resume {
        resume::take_up(&mut record, path)?;
    }
    files::check_writable(path)?;

    for (index, gpu) in gpus.iter().enumerate() {
        if record.runs[index].has_ended() {
            continue;
        }
        let Some(_turn) = lock::wait_for(gpu)? else {
            record.runs[index].ending = Ending::Interrupted;
            continue;
        };
        let (scratch, monitor) =
            (tempfile::Builder::new().prefix("cuda-compare-").tempdir()?, Monitor::new(gpu));
        let (cpu, _claim) = lock::claim_cpu()?;
        let bench = Bench { bundle, gpu, scratch: scratch.path(), monitor: &monitor, cpu };
        hold_rounds(&bench, &mut record, index, path)?;
    }
    if record.runs.iter().any(|run| run.rounds > 0) {
        record.save(path)?;
    }
    Ok(record)
}

fn hold_rounds<'a>(bench: &Bench<'a>, record: &mut Record, index: usize, path: &Path) -> Result<()> {
    let Manifest { design, contents, budget, least_rounds, .. } = &bench.bundle.manifest;
    let mut stages = contents.libraries.iter().flat_map(Stage::of_library).collect_vec();
    let programs = contents.programs.iter().filter(|it| record.runs[index].benchmarks.contains_key(&it.name));
    let stage =
        |it: &'a BuiltProgram| ProgramStage::new(it, design, &record.runs[index].benchmarks[&it.name]);
    let mut programs = programs.map(stage).collect_vec();
    let mut wanted = wanted::everything(design, &record.runs[index]);
    let earlier = Duration::try_from_secs_f64(record.runs[index].seconds).unwrap_or_default();
    if record.runs[index].rounds > 0 {
        // A first round sizes the turns, fills caches and meets each cell's output. This one is not kept.
        let mut rehearsal = Run { rounds: 0, ..record.runs[index].clone() };
        if let Err(Stop::Broken(error)) =
            hold_round(bench, &mut stages, &mut programs, &wanted, &mut rehearsal)
        {
            return Err(error);
        }
        if let Some(run) = resume::at_last_look(&record.runs[index]) {
            wanted = wanted::undecided(&bench.bundle.manifest, &run, LOOKS[LOOKS.len() - 1]).0;
        }
    }
    let (status, started) = (Status::still(), Instant::now());
    let spent = || earlier.saturating_add(started.elapsed());
    status.say(format_args!(
        "Measuring {} in {} on {}",
        count(wanted.len(), "benchmark"),
        count(design.cells.len(), "cell"),
        bench.gpu.name
    ));

    loop {
        let (run, round_started) = (&mut record.runs[index], Instant::now());
        let round = run.rounds + 1;
        status.show(format!("round {round}, {} left", count(wanted.len(), "benchmark")));
        match hold_round(bench, &mut stages, &mut programs, &wanted, run) {
            Err(Stop::Broken(error)) => return Err(error),
            Err(_) => {
                run.forget_later_rounds();
                run.ending = Ending::Interrupted;
                return Ok(());
            }
            Ok(()) => (run.rounds, run.seconds) = (round, spent().as_millis() as f64 / 1000.0),
        }

        let reach = last_round_in_reach(round, budget.0.saturating_sub(spent()), round_started.elapsed());
        let reach = reach.max(*least_rounds);
        wanted::narrow(&mut wanted, &bench.bundle.manifest, run, reach);
        if LOOKS.contains(&round) {
            let open = count(wanted.values().map(wanted::Open::comparisons).sum(), "comparison");
            status.say(format_args!("Round {round} ({:.0} s): {open} undecided", run.seconds));
        }
        if wanted.is_empty() || Some(&round) >= LOOKS.last() {
            run.ending = Ending::Complete;
            return Ok(());
        }
        if reach <= round {
            run.ending = Ending::OutOfBudget;
            return Ok(());
        }
        record.save(path)?;
    }
}

/// A round is never cut short, so one that would not fit, with a margin, is not begun.
fn last_round_in_reach(round: u32, left: Duration, last_round: Duration) -> u32 {
    round.saturating_add((left.div_duration_f64(last_round) - 0.2) as u32)
}

fn hold_round(
    bench: &Bench,
    stages: &mut [Stage],
    programs: &mut [ProgramStage],
    wanted: &Wanted,
    run: &mut Run,
) -> Result<(), Stop> {
    let mut conditions = bench.monitor.before_round();
    fastrand::shuffle(stages);
    for stage in stages {
        stage.hold(bench, wanted, run, &mut conditions)?;
    }
    for program in programs {
        program.hold(bench, wanted, run, &mut conditions)?;
    }
    run.conditions.push(conditions);
    Ok(())
}

fn new_record(manifest: &Manifest) -> Record {
    let (design, contents) = (manifest.design.clone(), manifest.contents.clone());
    Record { contents, bundle: Some(manifest.digest()), ..Record::new(design) }
}

/// A run with no samples yet, but with all that is known not to work.
fn new_run(manifest: &Manifest, gpu: Option<&Gpu>, shard: Option<Shard>) -> Run {
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let machine = gpu.map(|gpu| Monitor::new(gpu).machine());
    let mut run = Run { started: Some(started), gpu: gpu.cloned(), machine, shard, ..Run::default() };
    let unfit = |cell: &Cell| Some((cell.name.clone(), Problem::unavailable(objection(cell, gpu?)?)));
    let unfit = manifest.design.cells.iter().filter_map(unfit).collect_vec();
    for library in &manifest.contents.libraries {
        for (name, _) in library.listed() {
            let problems = unfit.iter().cloned().chain(library.failures.clone()).collect();
            run.benchmarks.insert(name.clone(), Benchmark { problems, ..Benchmark::named(name) });
        }
    }
    for program in &manifest.contents.programs {
        let problems = unfit.iter().cloned().chain(program.failures.clone()).collect();
        let notes =
            vec!["whole programs run one after another, in shuffled order, so drift cancels less".into()];
        run.benchmarks.insert(program.name.clone(), Benchmark { problems, notes, ..Benchmark::default() });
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
        |target: &Target| matches!(*target, Target::MachineCode(code) if toolkits::runs_on(code, gpu.sm));
    let Some(target) = built.targets.iter().copied().rfind(fits).or_else(|| {
        // PTX that was asked for. What comes beside machine code would time the driver's compiler.
        built.targets.iter().copied().find(|target| matches!(target, Target::Ptx(sm) if *sm <= gpu.sm))
    }) else {
        let (targets, sm) = (built.targets.iter().join(", "), gpu.sm);
        return Some(format!("built for {targets}, and this GPU is sm_{sm}; build with --arch sm_{sm}"));
    };
    let driver = Version::from_number(gpu.driver_cuda);
    toolkits::check_driver(built.compiler, built.runtime, target, driver)
        .err()
        .map(|reason| reason.to_string())
}
