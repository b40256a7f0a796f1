//! `bisect`: the release, the commit or the flags that a change comes with.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indexmap::IndexMap;
use itertools::Itertools;
use launch_probe::driver;
use model::cell::{Cell, DEFAULT};
use model::cuda::{Arch, Gpu, Version};
use model::error::{bad_input, suggest};
use model::files;
use model::metric::Metric;
use model::result::{Bisection, Over, Record};
use model::stored::Stored;
use toolkits::Store;

use super::exit::Exit;
use super::options::{Building, Comparing, Measuring, Reporting, flag_set};
use super::output;
use super::stages::{NO_GPU_HERE, result_in_cache, say_how_to_carry};
use crate::bisect::oracles::{Command, Figures, Replayed, Times};
use crate::bisect::packages;
use crate::bisect::{self, Bounds, Builder, Candidates, Interrupted, Journal, Supply};
use crate::build::Session;
use crate::bundle::Bundle;
use crate::commits::Repository;
use crate::matrix::{Flags, Matrix};
use crate::plan::Request;
use crate::progress::say;
use crate::python::Uv;
use crate::shell::quoted;
use crate::{interrupt, measure};

const EXAMPLES: &str = "\
Examples:
  cuda-compare bisect saxpy.cu --good 12.4 --bad 13.2 --metric device
  cuda-compare bisect kernels.cu --good 12.4 --bad 13.2 --metric registers
  cuda-compare bisect --commits v1.0..HEAD --only 'solver/relax' --metric device
  cuda-compare bisect --good 10.2 --bad 11.8 --compiler 12.0 --only startup/first-launch
  cuda-compare bisect --reduce '-rdc=true -lineinfo' --only kernel/call --metric device
  cuda-compare bisect train.py --package nvidia-cublas-cu12 --good 12.4 --bad 12.9
  cuda-compare bisect --good 12.4 --bad 13.2 --command 'make clean test'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("all", |all| all.help("Look at every candidate, even if the ends agree")))]
#[command(mut_arg("baseline", |baseline| baseline.hide(true)))]
#[command(mut_arg("budget", |budget| budget.help("What each experiment may take, once it has held 6 rounds")))]
pub struct Bisect {
    /// A matrix, a .cu file, a Python script or a bundle [default: as for `run`]
    input: Option<PathBuf>,
    /// The release that behaves as it should; it may be the newer one
    #[arg(long, value_name = "VERSION", requires = "bad")]
    good: Option<String>,
    /// The release that does not
    #[arg(long, value_name = "VERSION", requires = "good")]
    bad: Option<String>,
    /// The candidates, from good to bad [default: every release in the range, else the matrix's]
    #[arg(long, value_name = "12.4,13.0", value_delimiter = ',')]
    toolkits: Vec<String>,
    /// Search these commits, under one toolkit
    #[arg(long, value_name = "GOOD..BAD", conflicts_with_all = ["good", "bad", "compiler", "reduce", "package", "all"])]
    commits: Option<String>,
    /// Search the releases of this Python package, in the first environment
    #[arg(long, value_name = "NAME", requires = "good", conflicts_with_all = ["compiler", "reduce", "command"])]
    package: Option<String>,
    /// Python environments. Without --package, find the fewest of the second's packages that show the change in the first
    #[arg(long, value_name = "OLD,NEW", value_delimiter = ',')]
    python: Vec<String>,
    /// The script's arguments; with no script, Python's
    #[arg(last = true)]
    arguments: Vec<String>,
    /// Hold this compiler, and bisect runtimes
    #[arg(long, value_name = "VERSION")]
    compiler: Option<Version>,
    /// Find the fewest of these flags that show the change, under one toolkit
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, conflicts_with_all = ["good", "bad", "compiler"])]
    reduce: Option<Flags>,
    /// A timing metric, `wrong`, `registers`, `spill_bytes`, `stack_bytes`, `instructions`, `size`, `build_time` or
    /// `build_memory` [default: all times]
    #[arg(long)]
    metric: Option<String>,
    /// A shell command that exits with 0 if good, 125 if it cannot tell, and else up to 127 if bad
    #[arg(long, conflicts_with_all = ["metric", "reduce", "compiler", "only", "flags", "env"])]
    command: Option<String>,
    /// Flags for every candidate: as they are, as NAME=FLAGS, or the name of a flag set [default: the matrix's first]
    #[arg(long, allow_hyphen_values = true)]
    flags: Option<String>,
    /// The name of an environment [default: the matrix's first]
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// The GPU architectures [default: the GPU here; with none, a few common ones]
    #[arg(long, value_name = "sm_90", value_delimiter = ',')]
    arch: Vec<Arch>,
    /// Forget what an interrupted search had found
    #[arg(long)]
    fresh: bool,
    /// Where to save the result, for `repro` and `report` [default: in the cache]
    #[arg(short, long, value_name = "RESULT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    reporting: Reporting,
}

impl Bisect {
    pub(super) fn run(mut self, store: &Store) -> Result<Exit> {
        if self.comparing.baseline.is_some() {
            return Err(bad_input!("a search has no baseline; name its ends with --good and --bad"));
        }
        if self.command.as_ref().is_some_and(|line| line.trim().is_empty()) {
            return Err(bad_input!("--command is empty, so every release would pass; give a shell command"));
        }
        self.metric = self.metric.map(|metric| metric.trim().to_lowercase());
        output::check_for_result(self.output.as_deref())?;
        // Here it widens the search, and not the report.
        let all = std::mem::take(&mut self.reporting.all);
        let (gpus, no_gpu) = match driver::gpus() {
            Ok(gpus) => (self.measuring.choose(gpus)?, None),
            Err(no_gpu) => (Vec::new(), Some(no_gpu)),
        };
        if gpus.len() > 1 {
            return Err(bad_input!("a search runs on one GPU; name one with --device"));
        }
        if self.commits.is_some() && self.bundle().is_some() {
            return Err(bad_input!("a bundle's commits were chosen when it was built; leave out --commits"));
        }
        let (input, toolkits, arch) = (self.input.clone(), self.toolkits.clone(), self.arch.clone());
        let building = Building {
            input,
            toolkits,
            arch,
            python: self.python.clone(),
            arguments: self.arguments.clone(),
            ..Building::default()
        };
        let matrix = self.bundle().is_none().then(|| building.matrix()).transpose()?;
        let (supply, kernels) = self.supply(matrix.as_ref(), store, &gpus)?;

        crate::interrupt::catch()?;
        let typed = std::env::args().skip(1).filter(|word| word != "--fresh");
        let key = files::digest(typed.chain([std::env::current_dir()?.display().to_string()]));
        let mut journal = Journal::at(store.cache_dir().join("searches").join(&key[..16]));
        if self.fresh {
            journal.clear();
        }
        let overrides = &self.comparing.overrides().timed_as(self.measuring.overrides());
        let (candidates, threshold) = (&supply.candidates, self.comparing.threshold.last().map(|it| it.1));
        let found = match (&self.command, self.figure(matrix.as_ref()), no_gpu) {
            (Some(line), ..) => {
                bisect::bisect(candidates, &mut Command::new(&supply, &mut journal, line), all)
            }
            (_, Some(figure), _) => {
                bisect::bisect(candidates, &mut Figures::new(&supply, figure, &kernels, threshold), all)
            }
            (.., Some(no_gpu)) if self.bundle().is_some() || candidates.get(0).python.is_some() => {
                return Err(no_gpu).context(NO_GPU_HERE);
            }
            (.., Some(no_gpu)) => {
                let bundle = supply.to_carry(&store.cache_dir().join("bundles").join(&key[..8]))?;
                let record = measure::not_measured(&bundle.manifest, no_gpu.to_string());
                self.output.iter().try_for_each(|path| record.save(path))?;
                let exit = self.reporting.report(&[record], None)?;
                say_how_to_carry(&bundle, &self.carried_command(candidates, all));
                return Ok(exit);
            }
            (.., None) => {
                let metric =
                    self.metric.as_ref().map(|it| if it == "wrong" { Metric::Output } else { it.into() });
                let times = Times {
                    supply: &supply,
                    journal: &mut journal,
                    gpu: &gpus[0],
                    metric,
                    only: &self.comparing.only,
                    overrides,
                    has_programs: false,
                    evidence: IndexMap::new(),
                    ends: Default::default(),
                };
                bisect::bisect(candidates, &mut Replayed::new(times, store.cache_dir()), all)
            }
        };
        if interrupt::interrupted() || found.as_ref().is_err_and(anyhow::Error::is::<Interrupted>) {
            say(Interrupted);
            return Ok(Exit::Interrupted);
        }
        let exit = self.finish(found?)?;
        journal.clear();
        Ok(exit)
    }

    fn finish(&self, record: Record) -> Result<Exit> {
        let nothing_tested = record.bisections.iter().all(|search| search.lacks_an_end());
        let exit = self.reporting.report(std::slice::from_ref(&record), None)?;
        let path = self.output.clone().map_or_else(result_in_cache, Ok)?;
        record.save(&path)?;
        say(format_args!("Saved the result as {}", path.display()));
        let is_reportable = |search: &Bisection| !search.steps.is_empty() && search.over != Over::Commits;
        if self.command.is_none() && record.bisections.iter().any(is_reportable) {
            say(format_args!(
                "For a bug report: cuda-compare repro {} -o repro",
                quoted(&path.to_string_lossy())
            ));
        }
        Ok(if nothing_tested && exit == Exit::Done { Exit::Failed } else { exit })
    }

    /// A program's own figure of that name comes before one of the build.
    fn figure(&self, matrix: Option<&Matrix>) -> Option<Metric> {
        let carried =
            self.bundle().and_then(|it| Bundle::open(it).ok()).map(|it| it.manifest.contents.programs);
        let own = matrix.iter().flat_map(|it| &it.programs).flat_map(|it| &it.figures);
        let own = own
            .chain(carried.iter().flatten().flat_map(|it| &it.figures))
            .map(|it| it.metric())
            .collect_vec();
        self.metric
            .as_ref()
            .map(Metric::from)
            .filter(|it| Metric::OF_CODE.contains(it) || it.is_of_builds() && !own.contains(it))
    }

    fn bundle(&self) -> Option<&PathBuf> {
        self.input.as_ref().filter(|path| Bundle::is_at(path))
    }

    /// With the kernels that a figure is asked of.
    fn supply<'a>(
        &self,
        matrix: Option<&'a Matrix>,
        store: &'a Store,
        gpus: &'a [Gpu],
    ) -> Result<(Supply<'a>, Vec<String>)> {
        let mut bounds = Bounds {
            ends: self.good.clone().zip(self.bad.clone()).map(Into::into),
            list: self.toolkits.iter().map(|name| name.trim().into()).collect(),
            compiler: self.compiler,
            reduce: self.reduce.clone().map(|flags| flags.0),
        };
        let only = self.comparing.only.clone();
        let Some(matrix) = matrix else {
            let bundle = Bundle::open(self.bundle().context("there is no bundle")?)?;
            let design = &bundle.manifest.design;
            let sets = design.cells.iter().map(|cell| (cell.flag_set(), &cell.flags));
            let (flags, environments) =
                (self.flag_set(sets.collect())?, design.cells.iter().map(Cell::environment));
            let env = self.environment(environments.unique().collect())?;
            let like = design.cells.iter().find(|cell| cell.flags == flags && cell.environment() == env);
            let like = like
                .ok_or_else(|| bad_input!("no cell of the bundle has these flags; check --flags"))?
                .clone();
            return Ok((Supply::carried(bounds.in_bundle(design, &like)?, bundle, like), only));
        };

        if !bounds.list.is_empty() {
            bounds.list.clone_from(&matrix.toolkits);
        }
        let (pythons, uv) =
            (matrix.pythons()?, Uv { folder: &matrix.folder, is_offline: store.is_offline() });
        let varies_toolkits = bounds.ends.is_some() || bounds.reduce.is_some() || matrix.toolkits.len() > 1;
        let candidates = match (&self.package, &bounds.ends, &pythons.values().collect_vec()[..]) {
            _ if self.commits.is_some() && self.toolkits.len() > 1 => {
                return Err(bad_input!("--commits works under one toolkit; name one with --toolkits"));
            }
            _ if let Some(range) = &self.commits => {
                let repository =
                    if self.command.is_some() { Repository::here() } else { Repository::of(matrix) };
                Candidates::of_commits(repository?.range(range)?)
            }
            (Some(package), Some([good, bad]), [base, ..]) => {
                packages::releases(base, package, [good, bad], uv, store.cache_dir())?
            }
            (Some(_), ..) => return Err(bad_input!("--package needs a script, or a matrix with [python]")),
            (None, _, [good, .., bad]) if !varies_toolkits => {
                packages::differences([good, bad], uv, store.cache_dir())?
            }
            _ => bounds.in_store(matrix, store)?,
        };
        // For a figure, --only names the user's kernels; among the probes it names benchmarks as ever.
        let figure = self.figure(Some(matrix));
        let (code_only, times_builds) = (figure.is_some(), figure.is_some_and(|it| it.is_of_builds()));
        let names_kernels = code_only && !(matrix.kernels.is_empty() && matrix.programs.is_empty());
        let (only, kernels) = if names_kernels { (Vec::new(), only) } else { (only, Vec::new()) };
        let mut whole = Request::of(matrix);
        if self.commits.is_some() {
            whole.keep_to_one_toolkit(store);
        }
        let flags =
            self.flag_set(whole.flag_sets.iter().map(|(name, flags)| (&name[..], flags)).collect())?;
        let env = self.environment(whole.environments.iter().map(|it| &it.0[..]).collect())?;
        let env = whole.environments.iter().filter(|it| it.0 == env).map(|it| (DEFAULT.into(), it.1.clone()));
        let (flag_sets, environments, limits) =
            (vec![(DEFAULT.into(), flags)], env.collect(), Default::default());
        let request = Request {
            flag_sets,
            environments,
            only,
            code_only,
            times_builds,
            limits,
            leave_out_unsuitable: false,
            ..whole
        };
        let scratch = store.cache_dir().join("bundles");
        fs_err::create_dir_all(&scratch)?;
        let scratch = tempfile::tempdir_in(scratch)?;
        Ok((
            Supply::building(
                candidates,
                Builder { request, store, gpus, scratch, session: Session::for_a_search(store)? },
            )?,
            kernels,
        ))
    }

    fn flag_set(&self, sets: Vec<(&str, &Vec<String>)>) -> Result<Vec<String>> {
        let Some(given) = &self.flags else {
            return Ok(sets.first().map(|it| it.1.clone()).unwrap_or_default());
        };
        match sets.iter().find(|(name, _)| name == given) {
            Some((_, flags)) => Ok((*flags).clone()),
            None if given.starts_with('-') => {
                Ok(given.parse::<Flags>().map_err(|error| bad_input!("{error}"))?.0)
            }
            // As `run` takes them.
            None if given.contains('=') => Ok(flag_set(given).map_err(|error| bad_input!("{error}"))?.1.0),
            None => {
                let advice = suggest(given, sets.iter().map(|it| it.0).unique());
                Err(bad_input!("`{given}` is neither flags nor the name of a flag set; {advice}"))
            }
        }
    }

    fn environment(&self, names: Vec<&str>) -> Result<String> {
        match &self.env {
            Some(given) if !names.contains(&given.as_str()) => {
                Err(bad_input!("no environment is named `{given}`; {}", suggest(given, names)))
            }
            given => Ok(given.as_deref().or(names.first().copied()).unwrap_or(DEFAULT).into()),
        }
    }

    /// This search, as it is made from its bundle.
    fn carried_command(&self, candidates: &Candidates, all: bool) -> String {
        let mut words = vec!["bisect".to_owned(), "bundle".into()];
        let mut option = |name: &str, value: &str| words.push(quoted(&format!("--{name}={value}")));
        match &self.reduce {
            Some(_) => option("reduce", &candidates.name(candidates.last())),
            None if self.toolkits.is_empty() => {
                self.good.iter().for_each(|good| option("good", good));
                self.bad.iter().for_each(|bad| option("bad", bad));
            }
            None => {}
        }
        self.metric.iter().for_each(|metric| option("metric", metric));
        self.comparing.only.iter().for_each(|glob| option("only", glob));
        self.comparing.threshold.iter().for_each(|(what, it)| option("threshold", &format!("{what}={it}")));
        self.comparing.floor.iter().for_each(|(what, it)| option("floor", &format!("{what}={it}")));
        words.extend(all.then(|| "--all".into()));
        words.join(" ") + " -o result.json"
    }
}
