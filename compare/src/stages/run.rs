//! `run`: builds, measures and reports in one go.

use std::path::PathBuf;

use anyhow::{Context, Result};
use build::plan::Plan;
use clap::Args;
use itertools::Itertools;
use launch_probe::driver::NoGpu;
use measure::{Experiment, Schedule};
use model::cuda::Gpu;
use model::files;
use toolkits::Store;

use super::MEASURE_COMMAND;
use super::timing::{measure_and_report, needs_timing, report_unchanged};
use crate::carry::{NO_GPU_HERE, say_how_to_carry};
use crate::exit::Exit;
use crate::options::{Building, Comparing, FoundGpus, Limiting, Measuring, Reporting};
use crate::{cache_paths, output};

/// The options of `run`.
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

impl Run {
    /// Builds the cells, measures them and reports. On a machine with no GPU, it builds a bundle to
    /// carry to one.
    pub fn run(&self, store: &Store) -> Result<Exit> {
        if !self.building.dry_run {
            output::check_for_result(self.output.as_deref())?;
        }
        let FoundGpus { gpus, no_gpu } = self.measuring.find_gpus()?;
        if self.resume
            && let Some(no_gpu) = no_gpu
        {
            return Err(no_gpu).context(NO_GPU_HERE);
        }
        // This refuses `--cell` without `--try`, where it would do nothing.
        self.building.check_cell()?;
        let mut plan = self.building.plan(&self.comparing, store, &gpus)?;
        self.limiting.apply(&mut plan.limits);
        if self.building.dry_run {
            output::print(&build::dry_run(&plan, store)?)?;
            return Ok(Exit::Done);
        }

        let bundles = cache_paths::bundles_folder(store)?;
        if let Some(no_gpu) = no_gpu {
            return self.build_to_carry(&plan, store, &no_gpu);
        }
        // The run has a folder of its own, so that another's build cannot change it between rounds.
        let folder = tempfile::tempdir_in(bundles)?;
        let bundle = build::build(&plan, store, &folder.path().join("bundle"))?;
        self.measure_here(Experiment::of(bundle).fetching_like(store), &gpus)
    }

    /// Measures an experiment that was just built, unless it needs no timing, and reports on it.
    fn measure_here(&self, experiment: Experiment, gpus: &[Gpu]) -> Result<Exit> {
        let experiment = experiment.with_overrides(&self.measuring.overrides())?;
        let output = self.output.as_deref();
        if !needs_timing(&experiment) {
            return report_unchanged(&experiment, output, &self.reporting);
        }
        let schedule = Schedule {
            resume: self.resume,
            ..experiment.schedule()
        };
        let experiment = experiment.with_schedule(schedule);
        let remedy_advice = format!(
            "To look for a fix: cuda-compare remedy{} -o remedy.patch",
            self.building.as_shell_arguments()
        );
        measure_and_report(experiment, gpus, output, &self.reporting, &remedy_advice)
    }

    /// Builds a bundle in the cache, reports what can be said without timing it, and tells the user
    /// how to measure it on a GPU machine.
    fn build_to_carry(&self, plan: &Plan, store: &Store, no_gpu: &NoGpu) -> Result<Exit> {
        let folder = cache_paths::bundle_to_carry(store, &digest_of(plan))?;
        let experiment = Experiment::of(build::build(plan, store, &folder)?);
        let output = self.output.as_deref();
        if !needs_timing(&experiment) {
            return report_unchanged(&experiment, output, &self.reporting);
        }
        let exit = self
            .reporting
            .report_unmeasured(&experiment, no_gpu.to_string(), output)?;
        let bundle = experiment.bundle();
        // With nothing to run, the bundle is not worth carrying, and the command has failed.
        if !bundle.manifest.contents.has_anything_to_run() {
            return Ok(exit.without_success());
        }
        say_how_to_carry(bundle, MEASURE_COMMAND);
        Ok(exit)
    }
}

/// A digest of what `plan` asks for: its cells, benchmarks, source paths and programs. It names the
/// bundle in the cache, so that asking for the same again replaces that bundle.
fn digest_of(plan: &Plan) -> String {
    let sources = plan
        .modules
        .iter()
        .flat_map(|module| &module.sources)
        .collect_vec();
    let asked_for = (&plan.design, &plan.selection.only, sources, &plan.programs);
    files::digest([format!("{asked_for:?}")])
}
