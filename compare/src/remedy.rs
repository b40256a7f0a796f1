//! `remedy`: writes a patch that makes slow kernels faster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use build::matrix::{Flags, Name};
use build::plan::Plan;
use clap::Args;
use host::bundle::Bundle;
use host::progress::{note, say};
use investigate::remedy;
use itertools::Itertools;
use measure::Experiment;
use model::cuda::{Arch, Gpu};
use model::error::bad_input;
use model::files;
use model::glob::{any_reaches, reaches};
use toolkits::Store;

use crate::carry::{
    NO_GPU_HERE, exit_after_building, quoted_for_ssh, say_build_failures, say_how_to_carry,
};
use crate::exit::Exit;
use crate::options::{
    Building, Comparing, FoundGpus, Measuring, check_one_gpu_for_search, has_own_code,
    parse_flag_set,
};
use crate::{cache_paths, output};

const HELP_FOR_ONLY: &str =
    "Kernels or benchmarks to make faster, slower or not; '*' for all [default: the slower ones]";

const PAIRED_COMMITS_NOTE: &str = "a patch is for your files as they are now, so `remedy` leaves \
    out the paired commits and builds these under each toolkit. If only the last one builds them, \
    name it with --toolkits, and the slower kernels with --only";

/// The options of `remedy`.
#[derive(Args)]
#[command(mut_arg("only", |only| only.value_name("KERNEL").help(HELP_FOR_ONLY)))]
pub struct Remedy {
    /// A matrix, a .cu file, or a bundle that `remedy` built [default: ./matrix.toml]
    #[arg(value_name = "MATRIX, FILE.cu or BUNDLE")]
    input: Option<PathBuf>,
    /// Write the patch here, and not to standard output
    #[arg(short, long, value_name = "PATCH")]
    output: Option<PathBuf>,
    /// The cell to make faster [default: the one with the worst slowdown; with --only, the last]
    #[arg(long, value_name = "CELL")]
    cell: Option<String>,
    /// Versions, paths or [custom] names, in place of the matrix's; the first is the baseline
    #[arg(long, value_name = "12.4,13.0", value_delimiter = ',')]
    toolkits: Vec<String>,
    /// Add a flag set, such as --flags rdc=-rdc=true
    #[arg(long, value_name = "NAME=FLAGS", value_parser = parse_flag_set)]
    flags: Vec<(Name, Flags)>,
    /// Take the first toolkit with the first flag set or environment, then the second with the second
    #[arg(long)]
    pair: bool,
    /// The GPU architectures [default: the GPU here; with none, a few common ones]
    #[arg(long, value_name = "sm_90", value_delimiter = ',')]
    arch: Vec<Arch>,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    measuring: Measuring,
}

impl Remedy {
    /// Builds the user's code or opens a bundle of it, searches for remedies, and writes the patch.
    /// On a machine with no GPU, it builds a bundle to carry to one.
    pub fn run(&self, store: &Store) -> Result<Exit> {
        output::check_for_report(self.output.as_deref(), [])?;
        let carried_bundle = self.input.as_deref().filter(|path| Bundle::is_at(path));
        let FoundGpus { gpus, no_gpu } = self.measuring.find_gpus()?;
        if carried_bundle.is_some()
            && let Some(no_gpu) = no_gpu
        {
            return Err(no_gpu).context(NO_GPU_HERE);
        }
        check_one_gpu_for_search(&gpus)?;
        let bundles = cache_paths::bundles_folder(store)?;
        if let Some(path) = carried_bundle {
            return self.search(Bundle::open(path)?, None, &gpus[0], store);
        }

        let plan = self.plan(store, &gpus)?;
        let Some(gpu) = gpus.first() else {
            return self.build_to_carry(&plan, store);
        };
        let folder = tempfile::tempdir_in(bundles)?;
        let bundle = build::build(&plan, store, &folder.path().join("bundle"))?;
        self.search(bundle, Some(&plan), gpu, store)
    }

    /// The plan of a build of only the user's own code, with no built-in probes. Its bundle also
    /// keeps ptxas and the sources, with which `remedy` compiles changed kernels.
    fn plan(&self, store: &Store, gpus: &[Gpu]) -> Result<Plan> {
        let building = Building {
            input: self.input.clone(),
            toolkits: self.toolkits.clone(),
            flags: self.flags.clone(),
            pair: self.pair,
            arch: self.arch.clone(),
            ..Building::default()
        };
        let mut matrix = building.matrix()?;
        if matrix.pair == Some(true) && matrix.commits.len() > 1 {
            note(PAIRED_COMMITS_NOTE);
            matrix.pair = None;
        }
        // A patch is for the files as they are now.
        matrix.commits.clear();
        if !has_own_code(&matrix) {
            return Err(bad_input!(
                "there is no code of yours to change; name a matrix or a .cu file, or run \
                 `cuda-compare init`"
            ));
        }
        // `--only` may name kernels here, which are not known before the build.
        let comparing = Comparing {
            only: Vec::new(),
            ..self.comparing.clone()
        };
        let mut plan = building.plan_of(&matrix, &comparing, store, gpus)?;
        plan.packs_kit = true;
        plan.modules.retain(|module| !module.built_in);
        let programs = &mut plan.programs;
        let names = programs.iter().map(|program| program.name.0.clone());
        let names = names.collect_vec();
        programs.retain(|program| self.is_program_wanted(&program.name.0, &names));
        Ok(plan)
    }

    /// Whether `program`, which is one of `all_programs`, may hold what `--only` asks for.
    ///
    /// A kernel's own name does not say which program has it, but a benchmark's `PROGRAM/KERNEL`
    /// does. So a program can be ruled out only if every glob has that form.
    fn is_program_wanted(&self, program: &str, all_programs: &[String]) -> bool {
        let only = &self.comparing.only;
        let each_names_its_program = only.iter().all(|glob| names_program(glob, all_programs));
        if only.is_empty() || !each_names_its_program {
            return true;
        }
        any_reaches(only, program)
    }

    /// Searches for remedies on `gpu`, and writes what it found. With the `plan` that the bundle
    /// was just built from, changed sources can be built too.
    fn search(
        &self,
        bundle: Bundle,
        plan: Option<&Plan>,
        gpu: &Gpu,
        store: &Store,
    ) -> Result<Exit> {
        host::cpu::check_runs_here(&bundle.manifest)?;
        let request = remedy::Request {
            plan,
            only: &self.comparing.only,
            cell: self.cell.as_deref(),
            gpu,
            store,
        };
        let answer = remedy::find(self.experiment(bundle)?, &request)?;
        if self.output.is_some() {
            output::print(&answer.summary)?;
        }
        // The summary can stand in the same file, since git skips the text above a patch.
        let text = [&answer.summary, &answer.patch]
            .into_iter()
            .filter(|part| !part.is_empty())
            .join("\n");
        output::write_report(&text, self.output.as_deref())?;
        Ok(Exit::Done)
    }

    /// The experiment in which `remedy` looks for slow kernels: `bundle` under the options, without
    /// the programs that `--only` rules out.
    fn experiment(&self, bundle: Bundle) -> Result<Experiment> {
        let overrides = self
            .comparing
            .overrides()
            .timed_as(&self.measuring.overrides());
        let experiment = Experiment::of(bundle).with_overrides(&overrides)?;
        // The workloads that have parts, such as kernels and copies, are the programs.
        let programs = experiment
            .contents()
            .workloads()
            .filter(|workload| workload.has_parts())
            .map(|program| program.name().to_owned())
            .collect_vec();
        let mut unwanted = programs.iter().map(String::as_str).collect_vec();
        unwanted.retain(|program| !self.is_program_wanted(program, &programs));
        Ok(experiment.with_only_workloads(|name| !unwanted.contains(&name)))
    }

    /// Builds `plan` into a bundle in the cache, and tells the user how to search it for remedies
    /// on a GPU machine.
    fn build_to_carry(&self, plan: &Plan, store: &Store) -> Result<Exit> {
        let asked_for = (&plan.design, &plan.modules, &plan.programs);
        let digest = files::digest([format!("remedy {asked_for:?}")]);
        let bundle = build::build(plan, store, &cache_paths::bundle_to_carry(store, &digest)?)?;
        say_build_failures(&bundle.manifest);
        if !bundle.manifest.contents.has_anything_to_run() {
            return Ok(Exit::Failed);
        }
        say("There is no GPU here. The bundle has ptxas, and the source of your kernels.");
        let mut options = String::new();
        for glob in &self.comparing.only {
            options += &format!(" --only {}", quoted_for_ssh(glob));
        }
        if let Some(cell) = &self.cell {
            options += &format!(" --cell {}", quoted_for_ssh(cell));
        }
        say_how_to_carry(&bundle, &format!("remedy bundle{options} -o remedy.patch"));
        Ok(exit_after_building(&bundle.manifest.contents))
    }
}

/// Whether `glob` has the form `PROGRAM/KERNEL`, for one of `programs`.
fn names_program(glob: &str, programs: &[String]) -> bool {
    glob.contains('/') && programs.iter().any(|program| reaches(glob, program))
}
