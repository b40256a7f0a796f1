//! The options that say what to build, and the matrix and the plan that follow from them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use build::matrix::{DriverSpec, Flags, Matrix, Name};
use build::plan::{self, Pairing, Plan, Request};
use clap::Args;
use host::progress::note;
use host::shell::quoted;
use itertools::Itertools;
use model::axis::DEFAULT;
use model::cuda::{Arch, Gpu};
use model::error::bad_input;
use toolkits::Store;

use super::comparing::Comparing;

/// The options that name a matrix, and that replace or add to its keys.
#[derive(Args, Default)]
#[command(next_help_heading = "What to build")]
pub struct Building {
    /// A matrix, a Python script, or a .cu file written against cuda_compare.h [default: ./matrix.toml, else the built-in one]
    #[arg(value_name = "MATRIX, SCRIPT.py or FILE.cu", help_heading = None)]
    pub input: Option<PathBuf>,
    /// Versions, paths or [custom] names, in place of the matrix's; the first is the baseline
    #[arg(long, value_name = "12.4,13.0", value_delimiter = ',')]
    pub toolkits: Vec<String>,
    /// Git revisions, . for the working tree, or main... for the merge base; the first is the baseline
    #[arg(long, value_name = "main,.", value_delimiter = ',')]
    pub commits: Vec<String>,
    /// Drivers to run under: installed, branches, versions or folders; the first is the baseline
    #[arg(long, value_name = "installed,595", value_delimiter = ',')]
    pub drivers: Vec<DriverSpec>,
    /// Take the first toolkit with the first commit, driver or environment, then the second with the second
    #[arg(long)]
    pub pair: bool,
    /// The script's arguments; with no script, Python's, such as -m pytest
    #[arg(last = true, help_heading = None)]
    pub arguments: Vec<String>,
    /// Environments, interpreters or [python] names, in place of the matrix's; the first is the baseline
    #[arg(long, value_name = ".venv-old,.venv-new", value_delimiter = ',')]
    pub python: Vec<String>,
    /// Add a flag set, such as --flags rdc=-rdc=true
    #[arg(long, value_name = "NAME=FLAGS", value_parser = parse_flag_set)]
    pub flags: Vec<(Name, Flags)>,
    /// The GPU architectures [default: the GPU here; with none, a few common ones]
    #[arg(long, value_name = "sm_90", value_delimiter = ',')]
    pub arch: Vec<Arch>,
    /// Test a remedy: build each cell but the baseline once more, with these flags added
    #[arg(long = "try", value_name = "FLAGS", allow_hyphen_values = true)]
    pub remedy: Option<Flags>,
    /// The one cell that --try applies to, or that explain's --diff shows
    #[arg(long, value_name = "CELL")]
    pub cell: Option<String>,
    /// Also build one toolkit's PTX with the other's ptxas, to tell which of the two changed the code
    #[arg(long)]
    pub stages: bool,
    /// Show the cells and the nvcc commands, and build nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Building {
    /// The plan of what to build for `gpus`, from the matrix and all the options.
    pub fn plan(&self, comparing: &Comparing, store: &Store, gpus: &[Gpu]) -> Result<Plan> {
        self.plan_of(&self.matrix()?, comparing, store, gpus)
    }

    /// The plan of what to build for `gpus` from `matrix`, with the cells that `--stages` and
    /// `--try` add.
    pub fn plan_of(
        &self,
        matrix: &Matrix,
        comparing: &Comparing,
        store: &Store,
        gpus: &[Gpu],
    ) -> Result<Plan> {
        let mut request = Request {
            only: comparing.only.clone(),
            pairing: Pairing::of(matrix),
            ..Request::of(matrix)
        };
        // Leaving a toolkit out would give the later ones the wrong partners.
        if request.pairing == Pairing::Always {
            request.leave_out_unsuitable = false;
        }
        if !matrix.commits.is_empty() {
            request.revisions = matrix.repository()?.revisions(&matrix.commits)?;
        }
        // Commits and drivers are compared under one toolkit, unless the user has named toolkits.
        if !matrix.commits.is_empty() || matrix.drivers.len() > 1 {
            request.keep_to_one_toolkit(store);
        }
        let mut plan = plan::plan(&request, store, gpus)?;
        plan.check_executables()?;
        comparing.overrides().apply(&mut plan.design)?;
        if self.stages {
            plan.add_stages(store)?;
        }
        if let Some(Flags(flags)) = &self.remedy {
            plan.try_flags(flags, self.cell.as_deref())?;
        }
        Ok(plan)
    }

    /// Refuses `--cell` without `--try`, whose flags are in `remedy`, since it would do nothing.
    /// `explain --diff` skips this check, because it has its own use for `--cell`.
    pub fn check_cell(&self) -> Result<()> {
        if self.cell.is_some() && self.remedy.is_none() {
            return Err(bad_input!(
                "--cell chooses the cell for --try; add that, or use --toolkits"
            ));
        }
        Ok(())
    }

    /// The arguments that give another command the same cells. Each is quoted for a shell, and has
    /// a space in front. They go into the `remedy` command that `run` suggests after a slowdown.
    pub fn as_shell_arguments(&self) -> String {
        let mut words = Vec::new();
        if let Some(input) = &self.input {
            words.push(input.display().to_string());
        }
        if !self.toolkits.is_empty() {
            words.push(format!("--toolkits={}", self.toolkits.join(",")));
        }
        if !self.drivers.is_empty() {
            words.push(format!("--drivers={}", self.drivers.iter().join(",")));
        }
        if self.pair {
            words.push("--pair".into());
        }
        if !self.python.is_empty() {
            words.push(format!("--python={}", self.python.join(",")));
        }
        for (Name(name), Flags(flags)) in &self.flags {
            let flags = flags.iter().map(|flag| quoted(flag)).join(" ");
            words.push(format!("--flags={name}={flags}"));
        }
        words
            .iter()
            .map(|word| format!(" {}", quoted(word)))
            .collect()
    }

    /// Whether the options ask for cells that test an explanation.
    pub fn adds_cells(&self) -> bool {
        self.stages || self.remedy.is_some()
    }

    /// Whether any option was given that only a build could follow.
    pub fn asks_for_a_build(&self) -> bool {
        let lists = [&self.toolkits, &self.commits, &self.arguments, &self.python];
        lists.iter().any(|list| !list.is_empty())
            || !self.drivers.is_empty()
            || !self.flags.is_empty()
            || !self.arch.is_empty()
            || self.remedy.is_some()
            || self.stages
            || self.dry_run
    }

    /// The matrix, or description of what to build and compare, that the command line's input
    /// stands for. Options such as `--toolkits` override its keys, and it gets the default toolkits
    /// if neither names any.
    pub fn matrix(&self) -> Result<Matrix> {
        let mut matrix = self.matrix_of_input()?;
        if let Some(input) = &self.input
            && !input.exists()
        {
            return Err(bad_input!(
                "there is no {}; check its name",
                input.display()
            ));
        }
        self.override_keys(&mut matrix)?;
        matrix.with_default_toolkits()
    }

    /// The matrix for a command that runs nothing. Every driver would get the same build, so it has
    /// none, and `--drivers` is refused.
    pub fn matrix_without_drivers(&self) -> Result<Matrix> {
        if !self.drivers.is_empty() {
            return Err(bad_input!(
                "drivers differ only as code runs, and this command runs none; use `run` or `verify`"
            ));
        }
        let mut matrix = self.matrix()?;
        if matrix.drivers.len() > 1 {
            note("the matrix's drivers are not compared, since nothing is run");
        }
        matrix.drivers.clear();
        Ok(matrix)
    }

    /// The matrix that the input and the words after `--` stand for, before any option changes it.
    fn matrix_of_input(&self) -> Result<Matrix> {
        if self.arguments.is_empty() {
            return Matrix::find(self.input.as_deref());
        }
        // Unless Python is asked for, a single word after `--` is the input itself.
        if let [file] = &self.arguments[..]
            && self.input.is_none()
            && self.python.is_empty()
        {
            return Matrix::find(Some(Path::new(file)));
        }
        let mut python_arguments = Vec::new();
        if let Some(script) = &self.input {
            if script.extension().is_none_or(|extension| extension != "py") {
                return Err(bad_input!(
                    "what follows -- is for a Python script; a matrix gives arguments in `run`"
                ));
            }
            python_arguments.push(script.display().to_string());
        }
        python_arguments.extend_from_slice(&self.arguments);
        Matrix::of_script(&python_arguments)
    }

    /// Replaces each key of `matrix` for which an option was given. Flag sets are added instead.
    fn override_keys(&self, matrix: &mut Matrix) -> Result<()> {
        if !self.python.is_empty() {
            if matrix.programs.is_empty() {
                return Err(bad_input!(
                    "--python is for programs; name a script, or a matrix that has [[programs]]"
                ));
            }
            matrix.choose_pythons(&self.python)?;
        }
        if !self.toolkits.is_empty() {
            matrix.toolkits = self
                .toolkits
                .iter()
                .map(|name| absolute_if_path(name.trim()))
                .try_collect()?;
            // The user asked for these, so one that the GPU cannot use is reported, not dropped.
            matrix.leave_out_unsuitable = false;
            matrix.names_no_toolkit = false;
        }
        if !self.commits.is_empty() {
            matrix.commits.clone_from(&self.commits);
        }
        if !self.drivers.is_empty() {
            matrix.drivers = self.drivers.iter().map(absolute_if_folder).try_collect()?;
        }
        if self.pair {
            matrix.pair = Some(true);
        }
        // An added flag set needs a baseline to be compared with.
        if !self.flags.is_empty() && matrix.flags.is_empty() {
            matrix.flags.insert(Name(DEFAULT.into()), Flags::default());
        }
        matrix.flags.extend(self.flags.iter().cloned());
        if !self.arch.is_empty() {
            matrix.arch.clone_from(&self.arch);
        }
        Ok(())
    }
}

/// Makes a toolkit's name absolute if it is a path. On the command line, a path starts from the
/// current folder, and not from the matrix's.
fn absolute_if_path(toolkit: &str) -> std::io::Result<String> {
    if !toolkit.contains('/') {
        return Ok(toolkit.to_owned());
    }
    Ok(std::path::absolute(toolkit)?.display().to_string())
}

/// Makes a driver's path absolute if it is a folder, as [`absolute_if_path`] does a toolkit's.
fn absolute_if_folder(driver: &DriverSpec) -> std::io::Result<DriverSpec> {
    match driver {
        DriverSpec::Folder(folder) => Ok(DriverSpec::Folder(std::path::absolute(folder)?)),
        other => Ok(other.clone()),
    }
}

/// Parses a flag set that is given as `NAME=FLAGS`.
pub fn parse_flag_set(text: &str) -> Result<(Name, Flags), String> {
    match text.split_once('=') {
        // In `-rdc=true`, what stands before the sign is a flag and no name.
        Some((name, flags)) if !name.starts_with('-') => Ok((name.parse()?, flags.parse()?)),
        _ => Err("give the set a name, as in rdc=-rdc=true".into()),
    }
}

/// Whether `matrix` has kernels or programs of the user's, and not only built-in probes.
pub fn has_own_code(matrix: &Matrix) -> bool {
    !matrix.kernels.is_empty() || !matrix.programs.is_empty()
}
