//! `run`, and the commands that each do a part of it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;
use launch_probe::driver;
use model::cuda::Gpu;
use model::error::bad_input;
use model::files;
use model::result::{self, Record, Shard};
use model::stored::Stored;
use toolkits::Store;

use super::exit::Exit;
use super::options::{Building, Comparing, Limiting, Measuring, Reporting};
use super::output::{self, print};
use crate::bundle::Bundle;
use crate::experiment::Experiment;
use crate::progress::say;
use crate::snapshot::Audience;
use crate::{build, executable, interrupt, jit, measure, remedy, replay, shell};

#[derive(Args)]
pub struct Run {
    /// Where to save the result [default: in the cache]
    #[arg(short, long, value_name = "RESULT")]
    output: Option<PathBuf>,
    /// Go on from the rounds that a stopped run saved in RESULT
    #[arg(long, requires = "output")]
    resume: bool,
    #[command(flatten)]
    building: Building,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    limiting: Limiting,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(Args)]
pub struct Build {
    /// The folder to write
    #[arg(short, long, value_name = "BUNDLE", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    #[command(flatten)]
    building: Building,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    limiting: Limiting,
}

#[derive(Args)]
pub struct Measure {
    bundle: PathBuf,
    /// Where to save the result, after every round [default: in the cache]
    #[arg(short, long, value_name = "RESULT")]
    output: Option<PathBuf>,
    /// Measure one part of the benchmarks, counting from 1; `report` merges the parts
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Go on from the rounds that a stopped run saved in RESULT
    #[arg(long, requires = "output")]
    resume: bool,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    limiting: Limiting,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(Args)]
pub struct Report {
    /// Results, their shards, or CSV files with the columns round, cell, and NAME_ns for each metric
    #[arg(value_name = "RESULT", required = true)]
    inputs: Vec<PathBuf>,
    /// Write the report here, and not to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    limiting: Limiting,
    #[command(flatten)]
    reporting: Reporting,
}

impl Run {
    pub(super) fn run(&self, store: &Store) -> Result<Exit> {
        output::check_for_result(self.output.as_deref().filter(|_| !self.building.dry_run))?;
        let (gpus, no_gpu) = match driver::gpus() {
            Ok(gpus) => (self.measuring.choose(gpus)?, None),
            Err(no_gpu) if self.resume => return Err(no_gpu).context(NO_GPU_HERE),
            Err(no_gpu) => (Vec::new(), Some(no_gpu)),
        };
        self.building.check_cell()?;
        let mut plan = self.building.plan(&self.comparing, store, &gpus)?;
        self.limiting.apply(&mut plan.limits);
        if self.building.dry_run {
            return print(&build::dry_run(&plan, store)?).map(|()| Exit::Done);
        }

        let bundles = store.cache_dir().join("bundles");
        fs_err::create_dir_all(&bundles)?;
        let Some(no_gpu) = no_gpu else {
            // This run's own, so that another's build cannot change it between rounds.
            let folder = tempfile::tempdir_in(bundles)?;
            let bundle = build::build(&plan, store, &folder.path().join("bundle"))?;
            if let Some(exit) = report_if_unchanged(&bundle, self.output.as_deref(), &self.reporting) {
                return exit;
            }
            let mut experiment = Experiment::new(bundle, &self.measuring.overrides())?;
            experiment.schedule.resume = self.resume;
            let offer = format!(": cuda-compare remedy{}", self.building.words());
            return measure_and_report(experiment, &gpus, self.output.as_deref(), &self.reporting, &offer);
        };

        let modules = plan.modules.iter().flat_map(|module| &module.sources);
        let name = files::digest([format!(
            "{:?}",
            (&plan.design, &plan.selection.only, modules.collect_vec(), &plan.programs)
        )]);
        let bundle = build::build(&plan, store, &bundles.join(&name[..8]))?;
        if let Some(exit) = report_if_unchanged(&bundle, self.output.as_deref(), &self.reporting) {
            return exit;
        }
        let record = measure::not_measured(&bundle.manifest, no_gpu.to_string());
        self.output.iter().try_for_each(|path| record.save(path))?;
        let exit = self.reporting.report(&[record], None)?;
        if !bundle.manifest.contents.has_anything_to_run() {
            return Ok(if exit == Exit::Done { Exit::Failed } else { exit });
        }
        say_how_to_carry(&bundle, MEASURE);
        Ok(exit)
    }
}

impl Build {
    pub(super) fn run(&self, store: &Store) -> Result<Exit> {
        self.building.check_cell()?;
        // Told the architecture, a build is for another machine, and the GPU here has no say.
        let gpus =
            if self.building.arch.is_empty() { driver::gpus().unwrap_or_default() } else { Vec::new() };
        let mut plan = self.building.plan(&self.comparing, store, &gpus)?;
        self.limiting.apply(&mut plan.limits);
        plan.audience = Audience::Anyone;
        let Some(output) = self.output.as_ref().filter(|_| !self.building.dry_run) else {
            return print(&build::dry_run(&plan, store)?).map(|()| Exit::Done);
        };
        let bundle = build::build(&plan, store, output)?;
        let failures = bundle.manifest.contents.failures().unique().collect_vec();
        for (cell, problem) in &failures {
            say(format_args!("error: {cell}: {}\n{}", problem.reason(), problem.log()));
        }
        let record = Record {
            contents: bundle.manifest.contents.clone(),
            ..Record::new(bundle.manifest.design.clone())
        };
        let obstacles = judge::Readiness::of(&[record]).obstacles;
        obstacles
            .iter()
            .filter(|it| it.built_without)
            .for_each(|it| say(format_args!("note: {}", it.sentence())));
        if bundle.manifest.contents.has_anything_to_run() {
            say_how_to_carry(&bundle, MEASURE);
        }
        Ok(if failures.is_empty() { Exit::Done } else { Exit::Failed })
    }
}

pub(super) const NO_GPU_HERE: &str = "cannot measure here; run this on the GPU machine";
const MEASURE: &str = "measure bundle -o result.json";

pub(super) fn say_how_to_carry(bundle: &Bundle, command: &str) {
    let built = bundle.manifest.design.cells.iter().filter_map(|cell| cell.toolchain.as_ref());
    let targets = built.flat_map(|built| &built.targets).unique().join(", ");
    let targets = if targets.is_empty() { targets } else { format!(" for {targets} (--arch chooses)") };
    let installed = bundle.manifest.contents.programs.iter().flat_map(|it| it.cells.values());
    let needs = match installed.flat_map(|it| &it.needs).unique().join(", ") {
        none if none.is_empty() => "only the NVIDIA driver".into(),
        some => format!("the NVIDIA driver and {some}"),
    };
    let root = shell::quoted(&bundle.root.to_string_lossy());
    say(format_args!(
        "\nThe bundle is built{targets}.\n\
         To time it, copy it to a GPU machine, which needs {needs}:\n  \
         scp -r {root} GPU_MACHINE:bundle\n  \
         ssh GPU_MACHINE bundle/{} {command}",
        executable::NAME
    ));
}

impl Measure {
    pub(super) fn run(&self) -> Result<Exit> {
        output::check_for_result(self.output.as_deref())?;
        let overrides = self.comparing.overrides().timed_as(self.measuring.overrides());
        let mut experiment = Experiment::new(Bundle::open(&self.bundle)?, &overrides)?;
        (experiment.schedule.shard, experiment.schedule.resume) = (self.shard, self.resume);
        let (contents, only) = (&mut experiment.bundle.manifest.contents, &self.comparing.only);
        self.limiting.apply(&mut contents.code.limits);
        if !only.is_empty() {
            let offered = contents.benchmarks().cloned().collect_vec();
            contents.narrow(only, &[]);
            // What lies inside a program is not known yet.
            if !contents.workloads().any(|it| it.has_parts()) {
                self.comparing.check_only(offered.iter())?;
            }
        }
        if let Some(exit) = report_if_unchanged(&experiment.bundle, self.output.as_deref(), &self.reporting) {
            return exit;
        }
        let gpus = self.measuring.choose(driver::gpus().context(NO_GPU_HERE)?)?;
        let offer = ", where the bundle was built: cuda-compare remedy";
        measure_and_report(experiment, &gpus, self.output.as_deref(), &self.reporting, offer)
    }
}

/// `None` unless the commits give the same binaries and data, which settles the gate with no GPU.
fn report_if_unchanged(
    bundle: &Bundle,
    output: Option<&Path>,
    reporting: &Reporting,
) -> Option<Result<Exit>> {
    let report = || {
        let record =
            measure::not_measured(&bundle.manifest, "the commits give the same binaries and data".into());
        output.iter().try_for_each(|path| record.save(path))?;
        reporting.report(&[record], None)
    };
    (!bundle.manifest.contents.needs_timing(&bundle.manifest.design)).then(report)
}

fn measure_and_report(
    mut experiment: Experiment,
    gpus: &[Gpu],
    output: Option<&Path>,
    reporting: &Reporting,
    offer: &str,
) -> Result<Exit> {
    experiment.schedule.thorough = reporting.is_strict();
    experiment.schedule.serves_gate = true;
    let path = output.map_or_else(result_in_cache, |path| Ok(path.to_owned()))?;
    let mut record = experiment.measure_into(gpus, &path)?;
    let is_timed = record.runs.iter().any(|run| run.rounds > 0);
    if is_timed && !record.contents.programs.is_empty() && !interrupt::interrupted() {
        // The verdicts stand without it.
        match look_closer(&experiment, &mut record) {
            Ok(()) => record.save(&path)?,
            Err(error) => say(format_args!("note: kernels could not be captured: {error:#}")),
        }
    }
    if let Some(shard) = experiment
        .schedule
        .shard
        .filter(|_| record.runs.iter().all(|run| run.is_empty_shard() && run.has_ended()))
    {
        say(format_args!(
            "note: {} has no benchmarks; `report` still needs {}",
            shard.title(),
            path.display()
        ));
        return Ok(Exit::Done);
    }
    let benchmarks = record.runs.iter().flat_map(|run| run.benchmarks.values());
    let timed =
        benchmarks.flat_map(|benchmark| benchmark.metrics.values()).any(|series| !series.blocks.is_empty());
    let saved = record.runs.iter().any(|run| run.rounds > 0);
    let has_loss = remedy::is_worth_trying(&record);
    let exit = reporting.report(&[record], None)?;
    if saved {
        say(format_args!("Saved the result as {}", path.display()));
    }
    if has_loss {
        say(format_args!("To look for a fix{offer} -o remedy.patch"));
    }
    Ok(match exit {
        _ if interrupt::interrupted() => Exit::Interrupted,
        Exit::Done if !timed => Exit::Failed,
        exit => exit,
    })
}

/// Adds what only capturing a program's kernels can show.
fn look_closer(experiment: &Experiment, record: &mut Record) -> Result<()> {
    let store = Store::open(true)?;
    record.runs.iter_mut().try_for_each(|run| replay::add_stages(experiment, run, store.cache_dir()))?;
    if let Some(run) = record.runs.first().filter(|_| {
        record.contents.code.builds == experiment.bundle.manifest.contents.code.builds
            && experiment.schedule.shard.is_none()
    }) {
        let (code, notes) = jit::code(experiment, run, &store)?;
        record.contents.code.builds.extend(code.builds);
        record.contents.code.diffs.extend(code.diffs);
        notes.iter().for_each(|it| crate::progress::note(it));
    }
    Ok(())
}

pub(super) fn result_in_cache() -> Result<PathBuf> {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
    let folder = Store::open(true)?.cache_dir().join("results");
    fs_err::create_dir_all(&folder).context("say where to save the result with -o")?;
    Ok(folder.join(format!("{now}-{}.json", std::process::id())))
}

impl Report {
    pub(super) fn run(&self) -> Result<Exit> {
        output::check_for_report(self.output.as_deref(), &self.inputs)?;
        let read =
            self.inputs.iter().map(|path| import::read_result(path).map(|record| (path.as_path(), record)));
        let mut records = read.process_results(|inputs| result::merge(inputs))??;
        if !records.iter().map(|record| record.bisections.is_empty()).all_equal() {
            return Err(bad_input!("a search cannot be judged beside other results; report on it by itself"));
        }
        self.comparing.narrow(&mut records)?;
        records.iter_mut().for_each(|it| self.limiting.apply(&mut it.contents.code.limits));
        self.reporting.report(&records, self.output.as_deref())
    }
}
