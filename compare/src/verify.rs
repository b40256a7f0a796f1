//! `verify`: compares what kernels compute, and times nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use build::plan::Plan;
use clap::Args;
use host::bundle::Bundle;
use host::interrupt;
use host::progress::say;
use investigate::remedy;
use measure::{Experiment, Verifying};
use model::cuda::Gpu;
use model::error::bad_input;
use model::files;
use model::result::Verification;
use model::stored::Stored;
use toolkits::Store;

use crate::carry::{NO_GPU_HERE, exit_after_building, say_build_failures, say_how_to_carry};
use crate::exit::Exit;
use crate::options::{Building, Comparing, FoundGpus, Measuring, Reporting, has_own_code};
use crate::{cache_paths, output};

const HELP_FOR_BUDGET: &str =
    "Spend a fifth of this on launches beyond the first and last [default: the matrix's, else 10m]";
const NO_OWN_CODE: &str =
    "there is no code of yours to check; name a matrix or a .cu file, or run `cuda-compare init`";

/// The options of `verify`.
#[derive(Args)]
#[command(mut_arg("input", |input| input.value_name("MATRIX, FILE.cu or BUNDLE")))]
#[command(mut_arg("budget", |budget| budget.help(HELP_FOR_BUDGET)))]
pub struct Verify {
    /// Where to save the result [default: in the cache]
    #[arg(short, long, value_name = "RESULT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    building: Building,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    reporting: Reporting,
}

impl Verify {
    /// Builds the user's code or opens a bundle of it, compares what its kernels compute, and
    /// reports. On a machine with no GPU, it builds a bundle to carry to one.
    pub fn run(&self, store: &Store) -> Result<Exit> {
        output::check_for_result(self.output.as_deref())?;
        let FoundGpus { gpus, no_gpu } = self.measuring.find_gpus()?;
        if let Some(path) = self
            .building
            .input
            .as_deref()
            .filter(|path| Bundle::is_at(path))
        {
            let experiment = self.open(path)?.fetching_like(store);
            return match no_gpu {
                Some(no_gpu) => Err(no_gpu).context(NO_GPU_HERE),
                None => self.verify(experiment, &gpus),
            };
        }

        self.building.check_cell()?;
        let matrix = self.building.matrix()?;
        if !has_own_code(&matrix) {
            return Err(bad_input!("{NO_OWN_CODE}"));
        }
        let mut plan = self
            .building
            .plan_of(&matrix, &self.comparing, store, &gpus)?;
        plan.modules.retain(|module| !module.built_in);
        if self.building.dry_run {
            output::print(&build::dry_run(&plan, store)?)?;
            return Ok(Exit::Done);
        }
        let bundles = cache_paths::bundles_folder(store)?;
        if no_gpu.is_some() {
            return self.build_to_carry(&plan, store);
        }
        let folder = tempfile::tempdir_in(bundles)?;
        let bundle = build::build(&plan, store, &folder.path().join("bundle"))?;
        self.verify(Experiment::of(bundle).fetching_like(store), &gpus)
    }

    /// Opens a bundle that was built before, and keeps what `--only` selects of it.
    fn open(&self, path: &Path) -> Result<Experiment> {
        if self.building.asks_for_a_build() {
            return Err(bad_input!(
                "{} is built already; give the options for building to `build`, or name the matrix",
                path.display()
            ));
        }
        let overrides = self.comparing.overrides();
        let experiment = Experiment::of(Bundle::open(path)?).with_overrides(&overrides)?;
        if self.comparing.only.is_empty() {
            return Ok(experiment);
        }
        Ok(experiment.with_only_benchmarks(&self.comparing.only, &[]))
    }

    fn verify(&self, experiment: Experiment, gpus: &[Gpu]) -> Result<Exit> {
        let experiment = experiment.with_overrides(&self.measuring.overrides())?;
        let experiment = experiment.without_probes();
        if experiment.contents().workloads().next().is_none() {
            return Err(bad_input!("{NO_OWN_CODE}"));
        }
        let record = experiment.verify(gpus, Verifying::Everything)?;
        let path = cache_paths::result_path(self.output.as_deref())?;
        record.save(&path)?;
        let exit = self.reporting.report(std::slice::from_ref(&record), None)?;
        say(format_args!("Saved the result as {}", path.display()));

        if remedy::is_worth_trying(&record) {
            say("`remedy` looks for a way round the fault, and `repro` writes a bug report.");
        }

        let benchmarks = record.runs.iter().flat_map(|run| run.benchmarks.values());
        let mut verifications = benchmarks.flat_map(|benchmark| &benchmark.verifications);
        if interrupt::interrupted() {
            Ok(Exit::Interrupted)
        } else if verifications.any(Verification::has_checked_any) {
            Ok(exit)
        } else {
            Ok(exit.without_success())
        }
    }

    /// Builds `plan` into a bundle in the cache, and tells the user how to check it on a GPU
    /// machine.
    fn build_to_carry(&self, plan: &Plan, store: &Store) -> Result<Exit> {
        let asked_for = (&plan.design, &plan.modules, &plan.programs);
        let digest = files::digest([format!("verify {asked_for:?}")]);
        let bundle = build::build(plan, store, &cache_paths::bundle_to_carry(store, &digest)?)?;
        say_build_failures(&bundle.manifest);
        if !bundle.manifest.contents.has_anything_to_run() {
            return Ok(Exit::Failed);
        }
        say("There is no GPU here, so no kernel was checked.");
        say_how_to_carry(&bundle, "verify bundle -o result.json");
        let exit = exit_after_building(&bundle.manifest.contents);
        if exit == Exit::Done && self.reporting.gate.is_some() {
            return Ok(Exit::Gate(judge::Outcome::Incomplete));
        }
        Ok(exit)
    }
}
