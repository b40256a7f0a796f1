//! Runs a whole program in each cell of a round.

mod held;
mod traced;

use judge::next_round::Wanted;
use model::bundle::BuiltProgram;
use model::cell::{Cell, CellId};
use model::problem::Problem;
use model::result::{Conditions, Run};
use model::workload::Workload;

use super::growing::GrowingOperators;
use super::holding::Holder;
use super::jobs::{self, Job, RunKind};
use super::launcher::{Finished, Launcher, RunOptions};
use super::outputs::Outputs;
use super::server::WorkDone;
use super::trace::Trace;
use super::{needs, parts, quickest_steps, series};
use crate::experiment::Experiment;
use crate::round::{ByParticipant, Measurable, Runner, Stop};
use crate::site::Site;

/// A program, as it is measured.
pub struct Program<'a> {
    pub program: &'a BuiltProgram,
}

/// Runs one program through all rounds.
pub struct ProgramRunner<'a> {
    program: &'a BuiltProgram,
    outputs: Outputs,
    /// Starts traced runs side by side, where that is safe.
    holder: Holder<'a>,
    /// They are found in the first round, so that every round has the same rows.
    growing_operators: GrowingOperators,
    /// The cells in which a traced run gave nothing, and is not tried again.
    untraceable: Vec<CellId>,
    /// What it has done in each cell, if it is a server.
    work_done: WorkDone,
}

/// Whether a program's wall time and printed figures are worth plain runs in a round.
pub enum PlainRuns {
    Wanted,
    /// They are held only if the program is not traced, or writes a file of results.
    OnlyIfRequired,
    /// They have been held already, and gave these.
    Held(ByParticipant<Finished>),
}

/// What the runs of one round gave.
#[derive(Default)]
struct RoundResults {
    traces: ByParticipant<Trace>,
    /// Whether the traced runs started side by side, and were held until their turns.
    were_held: bool,
    plain_runs: ByParticipant<Finished>,
}

impl Measurable for Program<'_> {
    fn runner<'a>(&'a self, run: &Run) -> Option<Box<dyn Runner + 'a>> {
        Some(Box::new(ProgramRunner::new(self.program, run)?))
    }
}

impl Runner for ProgramRunner<'_> {
    /// Measures one round of the program, with plain runs for its wall time as well as traced ones
    /// for its GPU work.
    fn run_round(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        conditions: &mut Conditions,
    ) -> Result<(), Stop> {
        let launcher = self.begin_round(site, wanted, run);
        self.measure(&launcher, PlainRuns::Wanted, wanted, run, conditions)
    }
}

impl<'a> ProgramRunner<'a> {
    /// A runner for `program`, or `None` if `run` does not measure it.
    pub fn new(program: &'a BuiltProgram, run: &Run) -> Option<Self> {
        Some(Self {
            program,
            outputs: Outputs::new(run.benchmarks.get(&program.name)?),
            holder: Holder::new(program),
            growing_operators: GrowingOperators::default(),
            untraceable: Vec::new(),
            work_done: WorkDone::default(),
        })
    }

    /// Returns the launcher for the next round's runs. Before the first round, it also gives a
    /// problem to each cell for which this machine lacks a library or a wrapper.
    pub fn begin_round<'s>(&self, site: &'s Site, wanted: &Wanted, run: &mut Run) -> Launcher<'s>
    where
        'a: 's,
    {
        let name = &self.program.name;
        if run.rounds == 0 && wanted.contains_key(name) {
            let problems = &mut run.benchmarks[name].problems;
            for cell in &site.experiment.design().cells {
                if let Some(installed) = self.program.cells.get(&cell.id)
                    && let Some(lack) =
                        needs::what_is_lacking(site.experiment.root(), installed, cell)
                {
                    problems
                        .entry(cell.id.clone())
                        .or_insert(Problem::failed(lack));
                }
            }
        }
        Launcher::new(site, self.program)
    }

    /// Runs the program in each cell that this round needs, and adds what the runs gave to `run`.
    /// Traced runs show what the GPU did. Plain ones give the wall time and printed figures, since
    /// tracing makes launches dearer. A cell that fails gets a problem, and is not run again.
    pub fn measure(
        &mut self,
        launcher: &Launcher,
        plain_runs: PlainRuns,
        wanted: &Wanted,
        run: &mut Run,
        conditions: &mut Conditions,
    ) -> Result<(), Stop> {
        let name = &self.program.name;
        let experiment = launcher.site.experiment;
        if run.rounds == 0 {
            self.outputs
                .start(self.program, launcher, &run.benchmarks[name]);
        }
        let mut jobs = jobs::for_next_round(self.program, experiment.design(), wanted, run);
        if !self.needs_plain_runs(&plain_runs, experiment) {
            jobs.retain(|job| job.kind == RunKind::Traced);
        }

        let mut results = RoundResults::default();
        if let PlainRuns::Held(held) = plain_runs {
            for (participant, finished) in &held {
                self.outputs.add(&participant.cell, finished);
            }
            results.plain_runs = held;
        }
        self.run_held_jobs(launcher, &mut jobs, wanted, run, conditions, &mut results)?;
        let problems = &mut run.benchmarks[name].problems;
        for job in jobs {
            let cell = &job.cell.id;
            let is_futile = job.kind == RunKind::Traced && self.untraceable.contains(cell);
            if is_futile || problems.contains_key(cell) {
                continue;
            }
            let problem = self.run_job(launcher, job, &mut results)?;
            launcher.site.monitor.observe(conditions);
            if let Some(problem) = problem {
                problems.insert(cell.clone(), problem);
            }
        }
        if run.rounds == 0 {
            self.growing_operators = GrowingOperators::in_traces(results.traces.values());
        }
        for trace in results.traces.values_mut() {
            self.growing_operators.join(trace);
        }
        self.record(&results, experiment, run);
        Ok(())
    }

    /// Whether a round must have plain runs. They are the only source of times for a program that
    /// is not traced, and of those in a file of results.
    fn needs_plain_runs(&self, plain_runs: &PlainRuns, experiment: &Experiment) -> bool {
        let are_required = !self.program.trace || self.program.results.is_some();
        match plain_runs {
            PlainRuns::Wanted => are_required || !experiment.schedule().traced_only,
            PlainRuns::OnlyIfRequired => are_required,
            PlainRuns::Held(_) => false,
        }
    }

    /// Runs the program once for one participant, traced or plain as `job` says, and adds what it
    /// gave to the round's `results`. Returns the cell's problem if it failed.
    fn run_job(
        &mut self,
        launcher: &Launcher,
        job: Job,
        results: &mut RoundResults,
    ) -> Result<Option<Problem>, Stop> {
        let options = RunOptions::of(&job.participant);
        match job.kind {
            RunKind::Traced => match self.run_traced(launcher, &job)? {
                Ok(trace) => {
                    results.traces.insert(job.participant, trace);
                }
                Err(problem) => return Ok(Some(problem)),
            },
            RunKind::Plain => match self.run_once(launcher, job.cell, options)? {
                Ok(finished) => {
                    results.plain_runs.insert(job.participant, finished);
                }
                Err(problem) => return Ok(Some(problem)),
            },
        }
        Ok(None)
    }

    /// Runs the program in a cell, and keeps its output for comparison. The inner error is the
    /// cell's problem, and the outer one ends the round.
    fn run_once(
        &mut self,
        launcher: &Launcher,
        cell: &Cell,
        mut options: RunOptions,
    ) -> Result<Result<Finished, Problem>, Stop> {
        // The files that the program writes may be part of the output that is compared.
        options.lists_written_files = self.outputs.wants_files(&cell.id);
        let outcome = launcher.run(cell, options)?;
        if let Ok(finished) = &outcome {
            self.outputs.add(&cell.id, finished);
        }
        Ok(outcome)
    }

    /// Adds a round's times, notes and output checks to the program's own benchmark in `run`, and
    /// to those of its parts, such as its kernels. The judge gives its verdicts from these.
    fn record(&mut self, results: &RoundResults, experiment: &Experiment, run: &mut Run) {
        let RoundResults {
            traces,
            plain_runs,
            were_held,
        } = results;
        let program = self.program;
        let design = experiment.design();
        let round = run.rounds + 1;

        let benchmark = &mut run.benchmarks[&program.name];
        benchmark.is_program = true;
        if program.trace {
            series::add_gpu_totals(benchmark, round, traces);
            quickest_steps::add(benchmark, round, traces, &design.baseline.itself());
        }
        if *were_held {
            series::mark_as_held(benchmark, round);
        }
        if program.is_server() {
            self.work_done.check(traces, design, benchmark);
            if self.measured_ranges().is_none() {
                WorkDone::check_for_cache(traces, benchmark);
            }
        }
        benchmark.note_method(
            "whole programs run one after another, in shuffled order, so drift cancels less",
        );
        series::add_wall_and_figures(program, benchmark, round, plain_runs);
        // A metric that `informs` is reported, but cannot fail the gate.
        for (metric, series) in &mut benchmark.metrics {
            series.informs |= !program.gates_metric(metric);
        }
        // A cell that ran only prebuilt kernels says nothing about the code that it compiled.
        self.mark_cells_with_only_other_code(experiment, benchmark, traces);
        if program.trace {
            self.note_scope(benchmark, traces);
        }
        self.outputs.compare(design, benchmark);

        if program.trace {
            parts::add_traces(run, program, traces, &design.baseline.itself());
        }
        parts::add_results(run, program, plain_runs);
    }
}
