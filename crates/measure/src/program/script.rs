//! Runs a Python script in each cell of a round.
//!
//! A script is measured as a program is, but it compiles and tunes kernels as it runs. So before
//! the timed runs, it gets untimed ones that fill its caches and settle its autotuners. A server
//! warms itself up in each run, and is dear to start, so it gets no run that is not timed.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use judge::next_round::Wanted;
use model::bundle::BuiltProgram;
use model::cell::Participant;
use model::metric::Metric;
use model::problem::Problem;
use model::python::Interpreter;
use model::result::{Benchmark, Block, Conditions, NANOSECONDS, Run};
use model::workload::Workload;

use super::jobs::{self, Job, RunKind};
use super::launcher::{Finished, Launcher, RunOptions};
use super::python::imports::Imports;
use super::python::tuning::SharedPicks;
use super::python::{self, triton_ptxas};
use super::runner::{PlainRuns, ProgramRunner};
use crate::round::{Measurable, Runner, Stop};
use crate::site::Site;

/// Names the folder in which each of a script's processes reports what it imported and loaded.
const REPORTS_VARIABLE: &str = "CUDA_COMPARE_LOADED";

/// A Python script, as it is measured.
pub struct Script<'a> {
    pub program: &'a BuiltProgram,
}

/// Runs one script through all rounds.
struct ScriptRunner<'a> {
    program: &'a BuiltProgram,
    /// Holds the timed runs.
    runner: ProgramRunner<'a>,
    shared_picks: SharedPicks,
    /// How long the first runs took in all.
    warm_up_time: Duration,
}

/// A participant's first run of a script, with empty caches.
struct FirstRun {
    participant: Participant,
    finished: Finished,
    /// The version of each package and CUDA library that it loaded.
    loaded: BTreeMap<String, String>,
}

impl Measurable for Script<'_> {
    /// What runs this Python script in each round: a program's runner, with the untimed runs that a
    /// script needs first. It is `None` if `run` does not include the script.
    fn runner<'a>(&'a self, run: &Run) -> Option<Box<dyn Runner + 'a>> {
        Some(Box::new(ScriptRunner {
            program: self.program,
            runner: ProgramRunner::new(self.program, run)?,
            shared_picks: SharedPicks::default(),
            warm_up_time: Duration::ZERO,
        }))
    }
}

impl Runner for ScriptRunner<'_> {
    /// Gives the Python script untimed runs, which keep compiling and autotuning out of its times,
    /// and then measures it as any other program.
    fn run_round(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        conditions: &mut Conditions,
    ) -> Result<(), Stop> {
        let launcher = self.runner.begin_round(site, wanted, run);
        let jobs = jobs::for_next_round(self.program, site.experiment.design(), wanted, run);
        let is_first_round = run.rounds == 0;
        let benchmark = &mut run.benchmarks[&self.program.name];
        let plain_runs = if is_first_round {
            let started = Instant::now();
            let first_runs = self.warm_up(&launcher, &jobs, benchmark)?;
            self.warm_up_time = started.elapsed();
            self.record_first_runs(site, first_runs, benchmark)
        } else {
            // Autotuner choices that the cells cannot share are made afresh in each round.
            self.tune_again(&launcher, &jobs, benchmark)?;
            self.plain_runs(site)
        };
        self.runner
            .measure(&launcher, plain_runs, wanted, run, conditions)
    }

    /// A server's first runs serve as the plain ones, which later rounds have too.
    fn time_spent_only_once(&self) -> Duration {
        if self.program.is_server() {
            Duration::ZERO
        } else {
            self.warm_up_time
        }
    }
}

impl ScriptRunner<'_> {
    /// Whether a round needs plain runs. It does if a verdict that gates comes from them, or if every
    /// verdict is wanted. A traced script's `wall` is mostly its imports, and only informs. A server's
    /// is that of its load.
    fn plain_runs(&self, site: &Site) -> PlainRuns {
        let program = self.program;
        let decide_the_gate = program.gates_metric(&Metric::Wall)
            || !program.figures.is_empty()
            || program.results.is_some();
        if decide_the_gate || site.experiment.schedule().rigor.thorough {
            PlainRuns::Wanted
        } else {
            PlainRuns::OnlyIfRequired
        }
    }

    /// Gives each participant of the first round's `jobs` its first run, which fills its caches and
    /// shows what it loads. Then all get the same autotuned configurations, so that a tuner's luck
    /// does not read as a change.
    fn warm_up(
        &mut self,
        launcher: &Launcher,
        jobs: &[Job],
        benchmark: &mut Benchmark,
    ) -> Result<Vec<FirstRun>, Stop> {
        let mut first_runs = Vec::new();
        // In the first round, each participant has exactly one traced job. The control's comes
        // last, since its cell's shows whether it is needed.
        let traced = jobs.iter().filter(|job| job.kind == RunKind::Traced);
        for job in traced.sorted_by_key(|job| job.participant.is_control) {
            let cell = &job.cell.id;
            let Some(interpreter) = &self.program.cells[cell].python else {
                continue;
            };
            if benchmark.problems.contains_key(cell) {
                continue;
            }
            let scratch = launcher.site.scratch;
            let of_cell = python::own_folder(scratch, &cell.itself());
            if self.can_skip_first_run(&job.participant, &of_cell) {
                python::copy_caches(&of_cell, &python::own_folder(scratch, &job.participant))?;
                continue;
            }
            match self.run_first(launcher, job, interpreter)? {
                Ok(first_run) => {
                    benchmark
                        .loaded
                        .insert(cell.clone(), first_run.loaded.clone());
                    first_runs.push(first_run);
                }
                Err(problem) => {
                    benchmark.problems.insert(cell.clone(), problem);
                }
            }
        }
        let folders = first_runs
            .iter()
            .map(|first_run| python::own_folder(launcher.site.scratch, &first_run.participant))
            .collect_vec();
        self.shared_picks = SharedPicks::agree(&folders)?;
        Ok(first_runs)
    }

    /// Whether `participant` is the control, and a copy of the caches in its cell's own folder serves
    /// as well as a first run. It never does for a server, whose first run is also a timed one.
    fn can_skip_first_run(&self, participant: &Participant, folder_of_cell: &Path) -> bool {
        participant.is_control
            && !self.program.is_server()
            && python::can_copy_caches(folder_of_cell)
    }

    /// Makes use of the first runs, and returns which plain runs the first round still needs. A
    /// server's loads come after its warm-up even in its first run, so that serves as a plain one.
    fn record_first_runs(
        &self,
        site: &Site,
        first_runs: Vec<FirstRun>,
        benchmark: &mut Benchmark,
    ) -> PlainRuns {
        if self.program.is_server() {
            let held = first_runs
                .into_iter()
                .map(|first_run| (first_run.participant, first_run.finished));
            return PlainRuns::Held(held.collect());
        }
        self.add_cold_times(&first_runs, benchmark);
        self.plain_runs(site)
    }

    /// Records the wall times of the first runs as the metric `cold` of the first round. They show
    /// what the script costs with empty caches, with the compiling of its GPU code.
    fn add_cold_times(&self, first_runs: &[FirstRun], benchmark: &mut Benchmark) {
        if first_runs.is_empty() {
            return;
        }
        let times = first_runs.iter().map(|first_run| {
            let walls = first_run.finished.walls.iter();
            let nanoseconds = walls.map(|wall| wall.as_nanos() as f64);
            (&first_run.participant, nanoseconds.collect())
        });
        let series = benchmark.series(Metric::Cold, NANOSECONDS);
        series.informs = !self.program.gates_metric(&Metric::Cold);
        series.add(Block::of(1, times));
    }

    /// Runs the script for the first time in one participant, and checks what it loaded. The inner
    /// error is the cell's problem, and the outer one ends the round.
    fn run_first(
        &self,
        launcher: &Launcher,
        job: &Job,
        interpreter: &Interpreter,
    ) -> Result<Result<FirstRun, Problem>, Stop> {
        let reports = tempfile::tempdir_in(launcher.scratch())?;
        let mut options = RunOptions::of(&job.participant);
        options.env.set_path(REPORTS_VARIABLE, reports.path());
        let mut finished = match launcher.run(job.cell, options)? {
            Ok(finished) => finished,
            Err(problem) => return Ok(Err(problem)),
        };
        let imports = Imports::read(reports.path())?;
        // Cells share bytecode, so whichever comes first would otherwise seem slow to start.
        let start = match &mut finished.time_to_ready {
            Some(time_to_ready) => time_to_ready,
            None => &mut finished.walls[0],
        };
        *start = start.saturating_sub(imports.time_spent_on_bytecode());
        match self.check_first_run(launcher, job, interpreter, &imports) {
            Ok(loaded) => Ok(Ok(FirstRun {
                participant: job.participant.clone(),
                finished,
                loaded,
            })),
            Err(error) => Ok(Err(Problem::failed(error))),
        }
    }

    /// Checks a first run that has just ended, by the `imports` that it has reported. It
    /// fails unless the Python, the code, the libraries and the ptxas that ran are the cell's.
    /// Returns the version of each package and CUDA library that the script loaded.
    fn check_first_run(
        &self,
        launcher: &Launcher,
        job: &Job,
        interpreter: &Interpreter,
        imports: &Imports,
    ) -> anyhow::Result<BTreeMap<String, String>> {
        let site = launcher.site;
        let cell = job.cell;
        let installed = &self.program.cells[&cell.id];
        let run_folder = launcher.run_folder();
        let own_folder = python::own_folder(site.scratch, &job.participant);
        let python_environment = site.python(interpreter)?;

        imports.check_prefix(&python_environment)?;
        if cell.commit.is_some() {
            imports.check_own_code(installed, &python_environment, run_folder.top())?;
        }
        // If the cell asks for a ptxas, the cubins in Triton's cache show whether that one was
        // used.
        let start = run_folder.start(installed);
        let triton_cache = match cell.env.get(python::TRITON_CACHE) {
            Some(path) => start.join(path),
            None => own_folder.join(python::TRITON_CACHE),
        };
        let of_wheel = triton_ptxas::of_swapped_wheel(interpreter, &python_environment);
        let design = site.experiment.design();
        triton_ptxas::check(design, cell, of_wheel, &triton_cache, &start)?;
        imports.versions(
            interpreter,
            &python_environment,
            run_folder.top(),
            &own_folder,
        )
    }

    /// Where the participants of `jobs` cannot share an autotuner's picks, removes each one's own,
    /// and gives it an untimed run in which to pick afresh. A pick is the configuration that a
    /// tuner chose, and a lucky one that lasted through all rounds would read as a change.
    fn tune_again(
        &mut self,
        launcher: &Launcher,
        jobs: &[Job],
        benchmark: &mut Benchmark,
    ) -> Result<(), Stop> {
        for job in jobs.iter().unique_by(|job| &job.participant) {
            let folder = python::own_folder(launcher.site.scratch, &job.participant);
            let had_own_picks = self.shared_picks.forget_others(&folder)?;
            if !had_own_picks {
                continue;
            }
            self.runner.stop_starting_ahead();
            benchmark.note(
                "its cells cannot share an autotuner's picks, so those are drawn afresh in each \
                 round",
            );
            // A server tunes in the warm-up of its next run.
            if self.program.is_server() {
                continue;
            }
            if let Err(problem) = launcher.run(job.cell, RunOptions::of(&job.participant))? {
                benchmark.problems.insert(job.cell.id.clone(), problem);
            }
        }
        Ok(())
    }
}
