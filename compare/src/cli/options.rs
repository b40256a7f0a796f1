//! Options that several commands share, and what each group does to its stage.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Result;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use judge::{Gate, Outcome, Policy, USUAL_NOISE};
use model::cell::DEFAULT;
use model::code::Limits;
use model::cuda::{Arch, Gpu};
use model::design::Thresholds;
use model::error::{bad_input, suggest};
use model::glob::selects;
use model::quantity::{Percent, Span};
use model::result::Record;
use report::{Format, Report};
use toolkits::Store;

use super::exit::Exit;
use super::output;
use crate::commits::Repository;
use crate::experiment::Overrides;
use crate::matrix::{Flags, Matrix, Name};
use crate::plan::{self, Plan, Request};
use crate::shell::quoted;

const MOST_COMPARISONS: usize = 200_000;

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
    /// The script's arguments; with no script, Python's, such as -m pytest
    #[arg(last = true, help_heading = None)]
    pub arguments: Vec<String>,
    /// Environments, interpreters or [python] names, in place of the matrix's; the first is the baseline
    #[arg(long, value_name = ".venv-old,.venv-new", value_delimiter = ',')]
    pub python: Vec<String>,
    /// Add a flag set, such as --flags rdc=-rdc=true
    #[arg(long, value_name = "NAME=FLAGS", value_parser = flag_set)]
    pub flags: Vec<(Name, Flags)>,
    /// The GPU architectures [default: the GPU here; with none, a few common ones]
    #[arg(long, value_name = "sm_90", value_delimiter = ',')]
    pub arch: Vec<Arch>,
    /// Test a remedy: build each cell but the baseline once more, with these flags added
    #[arg(long = "try", value_name = "FLAGS", allow_hyphen_values = true)]
    pub remedy: Option<Flags>,
    /// Apply --try or --diff to this cell alone
    #[arg(long, value_name = "CELL")]
    pub cell: Option<String>,
    /// Tell whether the front end or ptxas changed the code, by mixing the two
    #[arg(long)]
    pub stages: bool,
    /// Show the cells and the nvcc commands, and build nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Building {
    pub fn plan(&self, comparing: &Comparing, store: &Store, gpus: &[Gpu]) -> Result<Plan> {
        self.plan_of(&self.matrix()?, comparing, store, gpus)
    }

    pub fn plan_of(
        &self,
        matrix: &Matrix,
        comparing: &Comparing,
        store: &Store,
        gpus: &[Gpu],
    ) -> Result<Plan> {
        let mut request = Request { only: comparing.only.clone(), ..Request::of(matrix) };
        if !matrix.commits.is_empty() {
            request.revisions = Repository::of(matrix)?.revisions(&matrix.commits)?;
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

    /// For the commands that have no `--diff`.
    pub fn check_cell(&self) -> Result<()> {
        match (&self.cell, &self.remedy) {
            (Some(_), None) => {
                Err(bad_input!("--cell chooses the cell for --try; add that, or use --toolkits"))
            }
            _ => Ok(()),
        }
    }

    /// What gives another command the same cells, each word after a space.
    pub fn words(&self) -> String {
        let lists = [("toolkits", &self.toolkits), ("python", &self.python)];
        let lists =
            lists.iter().filter(|it| !it.1.is_empty()).map(|(key, it)| format!("--{key}={}", it.join(",")));
        let flags = self
            .flags
            .iter()
            .map(|(name, it)| format!("--flags={}={}", name.0, it.0.iter().map(|it| quoted(it)).join(" ")));
        let words = self.input.iter().map(|it| it.display().to_string()).chain(lists).chain(flags);
        words.map(|it| format!(" {}", quoted(&it))).collect()
    }

    pub fn adds_cells(&self) -> bool {
        self.stages || self.remedy.is_some()
    }

    pub fn matrix(&self) -> Result<Matrix> {
        let mut matrix = match (&self.input, &self.arguments[..]) {
            (input, []) => Matrix::find(input.as_deref())?,
            (None, [file]) if self.python.is_empty() => Matrix::find(Some(Path::new(file)))?,
            (Some(input), _) if input.extension().is_none_or(|it| it != "py") => {
                return Err(bad_input!(
                    "what follows -- is for a Python script; a matrix gives arguments in `run`"
                ));
            }
            (script, arguments) => Matrix::of_script(
                &script.iter().map(|it| it.display().to_string()).chain(arguments.to_vec()).collect_vec(),
            )?,
        };
        if let Some(missing) = self.input.as_ref().filter(|it| !it.exists()) {
            return Err(bad_input!("there is no {}; check its name", missing.display()));
        }
        if !self.python.is_empty() {
            if matrix.programs.is_empty() {
                return Err(bad_input!(
                    "--python is for programs; name a script, or a matrix that has [[programs]]"
                ));
            }
            matrix.choose_pythons(&self.python)?;
        }
        if !self.toolkits.is_empty() {
            // On the command line, a path starts from the current folder and not the matrix's.
            let resolve = |name: &str| match name.contains('/') {
                true => std::path::absolute(name).map(|path| path.display().to_string()),
                false => Ok(name.to_owned()),
            };
            matrix.toolkits = self.toolkits.iter().map(|name| resolve(name.trim())).try_collect()?;
            (matrix.leave_out_unsuitable, matrix.names_no_toolkit) = (false, false);
        }
        if !self.commits.is_empty() {
            matrix.commits.clone_from(&self.commits);
        }
        if !self.flags.is_empty() && matrix.flags.is_empty() {
            matrix.flags.insert(Name(DEFAULT.into()), Flags::default());
        }
        matrix.flags.extend(self.flags.iter().cloned());
        if !self.arch.is_empty() {
            matrix.arch.clone_from(&self.arch);
        }
        matrix.with_default_toolkits()
    }
}

pub fn flag_set(text: &str) -> Result<(Name, Flags), String> {
    let named = text.split_once('=').filter(|(name, _)| !name.starts_with('-'));
    let (name, flags) = named.ok_or("give the set a name, as in rdc=-rdc=true")?;
    Ok((name.parse()?, flags.parse()?))
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "What to compare")]
pub struct Comparing {
    /// Only the benchmarks that match; * also matches /. Repeat it for more
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<String>,
    /// The cell that the others are compared with
    #[arg(long, value_name = "CELL")]
    pub baseline: Option<String>,
    /// The smallest change that matters, such as 3% or device=1% [default: device 2%, cold 30%, else 3%]
    #[arg(long, value_name = "[WHAT=]PERCENT", value_parser = selected::<Percent>)]
    pub threshold: Vec<(String, Percent)>,
    /// The smallest change that matters, per operation [default: device 150ns, else 50ns]
    #[arg(long, value_name = "[WHAT=]TIME", value_parser = selected::<Span>)]
    pub floor: Vec<(String, Span)>,
}

fn selected<T: FromStr<Err = String>>(text: &str) -> Result<(String, T), String> {
    let (selector, value) = text.rsplit_once('=').unwrap_or(("*", text));
    Ok((selector.into(), value.parse()?))
}

impl Comparing {
    pub fn overrides(&self) -> Overrides {
        let thresholds = Thresholds { relative: self.threshold.clone(), floors: self.floor.clone() };
        Overrides { thresholds, baseline: self.baseline.clone(), ..Overrides::default() }
    }

    /// Applies all the options to what has been measured already.
    pub fn narrow(&self, records: &mut [Record]) -> Result<()> {
        self.check_only(
            records.iter().flat_map(|record| &record.runs).flat_map(|run| run.benchmarks.keys()),
        )?;
        for record in records {
            self.overrides().apply(&mut record.design)?;
            record.runs.iter_mut().for_each(|run| run.retain(|name| self.wants(name)));
        }
        Ok(())
    }

    pub fn wants(&self, benchmark: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|glob| selects(glob, benchmark))
    }

    /// An `--only` that matches nothing is a mistake.
    pub fn check_only<'a>(&self, benchmarks: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
        match self.only.iter().find(|glob| !benchmarks.clone().any(|name| selects(glob, name))) {
            Some(glob) => Err(bad_input!(
                "no benchmark matches `{glob}`; {}",
                suggest(glob, benchmarks.map(String::as_str))
            )),
            None => Ok(()),
        }
    }
}

#[derive(Args)]
pub struct Limiting {
    /// A key of [limits], such as registers=10% or new_spills=false. Repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = limit, help_heading = "What to compare")]
    limit: Vec<Limits>,
}

fn limit(text: &str) -> Result<Limits, String> {
    let (key, value) = text.split_once('=').ok_or("give a key and its value, as in registers=10%")?;
    let value = value.trim().parse().map_or_else(|_| value.into(), serde_json::Value::Bool);
    serde_json::from_value(serde_json::json!({ key.trim(): value })).map_err(|error| error.to_string())
}

impl Limiting {
    pub fn apply(&self, limits: &mut Limits) {
        self.limit.iter().for_each(|it| limits.override_with(it));
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "How to measure")]
pub struct Measuring {
    /// GPUs by number, or `all`; each is judged separately [default: the first, though a program sees all]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub device: Vec<String>,
    /// Stop starting rounds when this is spent, on each GPU [default: the matrix's, else 10m]
    #[arg(long, value_name = "5m")]
    pub budget: Option<Span>,
    /// Call a cell hung after waiting this long for it [default: the matrix's, else 1m; for a program 10m]
    #[arg(long, value_name = "1m")]
    pub timeout: Option<Span>,
}

impl Measuring {
    pub fn choose(&self, gpus: Vec<Gpu>) -> Result<Vec<Gpu>> {
        if self.device.iter().any(|name| name.eq_ignore_ascii_case("all")) {
            return Ok(gpus);
        }
        if self.device.is_empty() {
            return Ok(gpus.into_iter().take(1).collect());
        }
        let known = || gpus.iter().map(|gpu| format!("{} ({})", gpu.index, gpu.name)).join(", ");
        let find = |name: &String| {
            let gpu = gpus.iter().find(|gpu| name.trim().parse() == Ok(gpu.index)).cloned();
            gpu.ok_or_else(|| {
                bad_input!("there is no usable GPU `{name}`; choose from {}, or `all`", known())
            })
        };
        self.device.iter().unique().map(find).collect()
    }

    pub fn overrides(&self) -> Overrides {
        let keeps_to_one_gpu = !self.device.is_empty();
        Overrides { budget: self.budget, timeout: self.timeout, keeps_to_one_gpu, ..Overrides::default() }
    }
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum TextOrJson {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Strictness {
    /// Pass small undecided changes
    Normal,
    /// Pass no undecided change
    Strict,
}

#[derive(Args)]
#[command(next_help_heading = "How to report")]
pub struct Reporting {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// List every comparison and timing, not only what changed
    #[arg(long)]
    pub all: bool,
    /// Exit with 1 if anything gated is slower or wrong, else with 3 if the evidence is incomplete
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "normal", ignore_case = true)]
    pub gate: Option<Strictness>,
    /// The noise to assume between runs, where there are too few to measure it
    #[arg(long, value_name = "PERCENT", default_value_t = USUAL_NOISE)]
    pub noise: Percent,
}

impl Reporting {
    pub fn is_strict(&self) -> bool {
        self.gate == Some(Strictness::Strict)
    }

    /// Judges the records, writes the report to `output` or standard output, and applies the gate.
    pub(super) fn report(&self, records: &[Record], output: Option<&Path>) -> Result<Exit> {
        self.write(records, output, false)
    }

    /// The same, about the generated code.
    pub(super) fn explain(&self, records: &[Record], output: Option<&Path>) -> Result<Exit> {
        self.write(records, output, true)
    }

    fn write(&self, records: &[Record], output: Option<&Path>, code_only: bool) -> Result<Exit> {
        let size = |record: &Record| {
            let benchmarks = record.runs.iter().flat_map(|run| run.benchmarks.values());
            record.design.pairs().len() * benchmarks.map(|it| it.metrics.len().max(1)).sum::<usize>()
        };
        if records.iter().map(size).sum::<usize>() > MOST_COMPARISONS {
            return Err(bad_input!(
                "that is over {MOST_COMPARISONS} comparisons; report on a part, with --only"
            ));
        }
        let records = &*without_secrets(records)?;
        let judgement = judge::judge(records, self.noise);
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let colour = output.is_none() && console::colors_enabled() && !declined;
        let gate = &Gate::of(
            records,
            &judgement,
            Policy { strict: self.is_strict(), code_only, is_enforced: self.gate.is_some() },
        );
        let report = Report { records, judgement: &judgement, gate, everything: self.all, colour };
        output::write_report(&report.render(self.format)?, output)?;
        Ok(if self.gate.is_some() && gate.outcome != Outcome::Pass {
            Exit::Gate(gate.outcome)
        } else {
            Exit::Done
        })
    }
}

/// A report wraps and escapes its text, so secrets are masked before it is made.
fn without_secrets(records: &[Record]) -> Result<Cow<'_, [Record]>> {
    let mut all = Cow::Borrowed(records);
    for (index, record) in records.iter().enumerate() {
        if let Some(masked) = record.masked()? {
            all.to_mut()[index] = masked;
        }
    }
    Ok(all)
}
