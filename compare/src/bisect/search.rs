//! Carries out a search whose candidates are known, and reports what it found.

use anyhow::{Context, Result};
use host::interrupt;
use host::progress::say;
use host::shell::quoted;
use investigate::bisect::oracles::{Command, Figures, Oracle, Replayed, Times};
use investigate::bisect::{self, Coverage, Interrupted, Journal, Supply};
use launch_probe::driver::NoGpu;
use model::cuda::Gpu;
use model::error::bad_input;
use model::files;
use model::metric::Metric;
use model::result::{Bisection, Record, SearchAxis};
use model::stored::Stored;
use toolkits::Store;

use super::{Bisect, CodeFigure, Source};
use crate::cache_paths;
use crate::carry::{NO_GPU_HERE, quoted_for_ssh, say_how_to_carry};
use crate::exit::Exit;

/// A search that is ready to start.
pub(super) struct Search<'a> {
    pub options: &'a Bisect,
    pub store: &'a Store,
    pub source: &'a Source,
    /// The candidates, and the means to get a build of each.
    pub supply: &'a Supply<'a>,
    /// The figure that is compared, if it is one of the code or of the build.
    pub figure: Option<CodeFigure>,
    pub coverage: Coverage,
}

impl Search<'_> {
    /// Runs a bisection, which tests each step with the user's command, by a figure of the code
    /// such as registers, or else by timing on the one GPU in `gpus`. If there is `no_gpu` for
    /// that, it builds a bundle to carry to one. What it finds goes into a journal, from which the
    /// same command resumes after an interrupt.
    pub fn run(&self, gpus: &[Gpu], no_gpu: Option<NoGpu>) -> Result<Exit> {
        interrupt::catch()?;
        let digest = digest_of_command()?;
        let mut journal = Journal::at(cache_paths::search_journal(self.store, &digest));
        if self.options.fresh {
            journal.clear();
        }
        let found = if let Some(command) = &self.options.command {
            self.search_with(&mut Command::new(self.supply, &mut journal, command))
        } else if let Some(figure) = &self.figure {
            self.search_by_figure(figure)
        } else if let Some(no_gpu) = no_gpu {
            return self.build_to_carry(no_gpu, &digest);
        } else {
            self.search_by_timing(&gpus[0], &mut journal)
        };
        if interrupt::interrupted() || found.as_ref().is_err_and(anyhow::Error::is::<Interrupted>) {
            say(Interrupted);
            return Ok(Exit::Interrupted);
        }
        let exit = self.report_and_save(&found?)?;
        journal.clear();
        Ok(exit)
    }

    /// Searches the candidates, asking `oracle` whether two of them differ.
    fn search_with(&self, oracle: &mut dyn Oracle) -> Result<Record> {
        bisect::bisect(&self.supply.candidates, oracle, self.coverage)
    }

    /// Bisects for a change in a figure of the code or of the build, such as a kernel's registers,
    /// which needs no GPU. The last `--threshold` says how much of a change counts, whatever metric
    /// it names.
    fn search_by_figure(&self, figure: &CodeFigure) -> Result<Record> {
        if self.supply.candidates.over() == SearchAxis::Drivers {
            return Err(bad_input!(
                "all drivers run one build, which has one `{}`; search a time, `wrong` or --command",
                figure.metric
            ));
        }
        let thresholds = &self.options.comparing.threshold;
        let threshold = thresholds.last().map(|(_, percent)| *percent);
        let metric = figure.metric.clone();
        // This builds each toolkit or commit that the search asks about, and reads its figure.
        let mut oracle = Figures::new(self.supply, metric, &figure.kernels, threshold);
        self.search_with(&mut oracle)
    }

    /// Bisects for a change in a time or in the output, by running the toolkits, commits or flags
    /// in question on `gpu`. The `journal` keeps what is measured, so that the search can resume.
    fn search_by_timing(&self, gpu: &Gpu, journal: &mut Journal) -> Result<Record> {
        let options = self.options;
        let metric = match options.metric.as_deref() {
            Some("wrong") => Some(Metric::Output),
            name => name.map(Metric::from),
        };
        let overrides = options
            .comparing
            .overrides()
            .timed_as(&options.measuring.overrides());
        let only = &options.comparing.only;
        let times = Times::new(self.supply, journal, gpu, metric, only, &overrides);
        // Where it can, `Replayed` times one captured launch in place of the whole program.
        self.search_with(&mut Replayed::new(times, self.store.cache_dir()))
    }

    /// For a machine with no GPU, builds the toolkits or commits to be searched into one bundle,
    /// and tells the user how to search it on a GPU machine. That cannot be done for what is a
    /// bundle already, or for Python environments.
    fn build_to_carry(&self, no_gpu: NoGpu, digest: &str) -> Result<Exit> {
        let is_bundle = matches!(self.source, Source::Bundle(_));
        if is_bundle || self.supply.candidates.get(0).python.is_some() {
            return Err(no_gpu).context(NO_GPU_HERE);
        }
        let folder = cache_paths::bundle_to_carry(self.store, digest)?;
        let experiment = self.supply.to_carry(&folder)?;
        let Bisect {
            reporting, output, ..
        } = self.options;
        let exit =
            reporting.report_unmeasured(&experiment, no_gpu.to_string(), output.as_deref())?;
        say_how_to_carry(experiment.bundle(), &self.command_for_bundle());
        Ok(exit)
    }

    /// The arguments that make this search from its bundle on another machine, quoted for a shell.
    /// A user with no GPU is given them to paste after `ssh`.
    fn command_for_bundle(&self) -> String {
        let options = self.options;
        let candidates = &self.supply.candidates;
        let mut words = vec!["bisect".to_owned(), "bundle".to_owned()];
        let mut add_option = |name: &str, value: &str| {
            words.push(quoted_for_ssh(&format!("--{name}={value}")));
        };
        if options.reduce.is_some() {
            add_option("reduce", &candidates.name(candidates.last()));
        } else if options.toolkits.is_empty()
            && let (Some(good), Some(bad)) = (&options.good, &options.bad)
        {
            add_option("good", good);
            add_option("bad", bad);
        }
        if let Some(metric) = &options.metric {
            add_option("metric", metric);
        }
        for glob in &options.comparing.only {
            add_option("only", glob);
        }
        for (selector, percent) in &options.comparing.threshold {
            add_option("threshold", &format!("{selector}={percent}"));
        }
        for (selector, time) in &options.comparing.floor {
            add_option("floor", &format!("{selector}={time}"));
        }
        if self.coverage == Coverage::EveryCandidate {
            words.push("--all".into());
        }
        words.join(" ") + " -o result.json"
    }

    /// Prints the report of a finished bisection, and saves its result. The command fails if no
    /// search in it could test both its first and its last toolkit or commit, since nothing was
    /// compared then.
    fn report_and_save(&self, record: &Record) -> Result<Exit> {
        let options = self.options;
        let exit = options
            .reporting
            .report(std::slice::from_ref(record), None)?;
        let path = cache_paths::result_path(options.output.as_deref())?;
        record.save(&path)?;
        say(format_args!("Saved the result as {}", path.display()));
        if options.command.is_none() && record.bisections.iter().any(can_be_reproduced) {
            say(format_args!(
                "For a bug report: cuda-compare repro {} -o repro",
                quoted(&path.to_string_lossy())
            ));
        }
        if record.bisections.iter().all(Bisection::lacks_an_end) {
            return Ok(exit.without_success());
        }
        Ok(exit)
    }
}

/// Whether a search found a change that `repro` can write a bug report on. It takes no commits
/// and no drivers.
fn can_be_reproduced(search: &Bisection) -> bool {
    !search.steps.is_empty() && !matches!(search.over, SearchAxis::Commits | SearchAxis::Drivers)
}

/// A digest of the command that the user typed and of the folder that it runs in. It names the
/// journal of the search's progress, so that the same command resumes after an interrupt. `--fresh`
/// does not count, so that it finds the journal that it is to clear.
fn digest_of_command() -> Result<String> {
    let mut pieces: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| word != "--fresh")
        .collect();
    pieces.push(std::env::current_dir()?.display().to_string());
    Ok(files::digest(pieces))
}
