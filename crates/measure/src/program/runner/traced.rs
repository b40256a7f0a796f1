//! Runs a program under the tracer, and says how far its trace can be trusted.

use std::collections::BTreeMap;

use model::cell::Cell;
use model::code::Code;
use model::metric::Metric;
use model::problem::Problem;
use model::provenance::KernelIndex;
use model::result::{Benchmark, NANOSECONDS};

use super::ProgramRunner;
use crate::experiment::Experiment;
use crate::program::jobs::Job;
use crate::program::launcher::{Launcher, RunOptions};
use crate::program::session::{TraceSession, TracedRun, baseline_names};
use crate::program::trace::Trace;
use crate::round::{ByParticipant, Stop};

impl ProgramRunner<'_> {
    /// Runs the program by itself under the tracer. The inner error is the cell's problem, and the
    /// outer one ends the round.
    pub(super) fn run_traced(
        &mut self,
        launcher: &Launcher,
        job: &Job,
    ) -> Result<Result<Trace, Problem>, Stop> {
        let experiment = launcher.site.experiment;
        let session = TraceSession::new(launcher.scratch())?;
        let mut options = RunOptions::of(&job.participant);
        options.env = session.environment(experiment.bundle(), Some(self.program));
        options.lists_written_files = self.outputs.wants_files(&job.cell.id);
        let survey = self.holder.begin_survey(launcher, &mut options.env)?;

        let outcome = match launcher.run(job.cell, options)? {
            Ok(finished) => Ok(TracedRun {
                trace: session.collect(&baseline_names(experiment, job.cell))?,
                finished,
            }),
            Err(problem) => Err(problem),
        };
        // The tracer's own files must be gone, so as not to pass for files that the program left.
        drop(session);
        if let (Some(survey), Ok(traced)) = (survey, &outcome) {
            let findings = survey.findings(launcher, &job.participant, traced);
            self.holder.add_findings(&job.participant, findings);
        }
        self.accept_traced(launcher, job.cell, outcome)
    }

    /// Keeps the output of a traced run in a cell, and returns its trace or the cell's problem. If
    /// it fails only when it is traced, that is no problem of the cell's: the trace is then empty,
    /// and says why.
    pub(super) fn accept_traced(
        &mut self,
        launcher: &Launcher,
        cell: &Cell,
        outcome: Result<TracedRun, Problem>,
    ) -> Result<Result<Trace, Problem>, Stop> {
        let experiment = launcher.site.experiment;
        let code = &experiment.contents().code;
        let renamed = baseline_names(experiment, cell);
        let (mut trace, log) = match outcome {
            Ok(TracedRun { trace, finished }) => {
                self.outputs.add(&cell.id, &finished);
                (trace, finished.log)
            }
            // This is not the tracer's doing, though a second run might happen to hide it.
            Err(problem @ Problem::Unavailable(_)) => return Ok(Err(problem)),
            Err(problem) => {
                let untraced = self.run_once(launcher, cell, RunOptions::default())?;
                if untraced.is_err() {
                    return Ok(Err(problem));
                }
                let empty = Trace {
                    doubt: Some(format!("traced, the program {}", problem.reason())),
                    ..Trace::default()
                };
                (empty, problem.log().into())
            }
        };
        trace.average_over(self.program.repeats());
        if let Some(name) = kernel_that_launches_work(code, cell, &renamed, &trace) {
            trace.doubt.get_or_insert(format!(
                "`{name}` launches work from the GPU, which CUPTI does not trace; `trace = false` judges by `wall`"
            ));
        }
        // With no kernel, a sound trace means a failed program, and a doubtful one a failed tracer.
        if !trace.has_kernels() {
            if trace.doubt.is_none() {
                let reason = self.why_no_kernel_ran(&trace);
                return Ok(Err(Problem::Failed { reason, log }));
            }
            self.untraceable.push(cell.id.clone());
        }
        Ok(Ok(trace))
    }

    /// The reason to give for a sound trace that has no kernel in it.
    fn why_no_kernel_ran(&self, trace: &Trace) -> String {
        if !trace.is_limited && !self.program.is_server() {
            "no kernel ran, though it exited with 0; it may be ignoring CUDA errors".into()
        } else if let Some(glob) = self.measured_ranges() {
            format!("no kernel was launched in an NVTX range `{glob}`; check `range`")
        } else if self.program.is_server() {
            "launched no kernel while its `load` ran; check that the load reaches it, and that it \
             does not answer from a cache"
                .into()
        } else {
            "no kernel was launched after cudaProfilerStart; `range = \"\"` measures the whole run"
                .into()
        }
    }

    /// The glob over the NVTX ranges that alone are measured, if the matrix gives one.
    pub(super) fn measured_ranges(&self) -> Option<&String> {
        self.program.range.as_ref().filter(|glob| !glob.is_empty())
    }

    /// Marks the cells that built the program, and yet ran only kernels that they could not have
    /// changed, such as a prebuilt library's. Their GPU times say nothing about the code that they
    /// compiled.
    pub(super) fn mark_cells_with_only_other_code(
        &self,
        experiment: &Experiment,
        benchmark: &mut Benchmark,
        traces: &ByParticipant<Trace>,
    ) {
        let code = &experiment.contents().code;
        for (participant, trace) in traces {
            if !trace.has_kernels() {
                continue;
            }
            let cell = &participant.cell;
            let installed = &self.program.cells[cell];
            // A script's libraries change with its environment. A bundle of schema 2, which has no
            // project, does not list the other code.
            if !installed.is_built() || installed.python.is_some() || installed.project.is_none() {
                continue;
            }
            let index = KernelIndex::new(code, installed, cell, &experiment.design().baseline);
            if !trace.kernels().any(|name| index.is_of_the_cell(name)) {
                benchmark.ran_only_other_code.insert(cell.clone());
            }
        }
    }

    /// Tells the reader of a report if the traces cover only a part of the run, or several GPUs.
    pub(super) fn note_scope(&self, benchmark: &mut Benchmark, traces: &ByParticipant<Trace>) {
        if self.program.is_server() {
            let loads = self.program.repeats();
            benchmark.note(format!(
                "a server's run is one `load`: the mean of {loads}, after one that warms it up"
            ));
        }
        // A server's trace is always limited to its load, which is what its `wall` times too.
        let covers_wall = self.program.is_server() && self.measured_ranges().is_none();
        if !covers_wall && traces.values().any(|trace| trace.is_limited) {
            let part = match &self.program.range {
                Some(glob) => format!("in the NVTX ranges `{glob}`"),
                None => "between cudaProfilerStart and cudaProfilerStop".into(),
            };
            benchmark.note(format!(
                "only what is launched {part} counts, so `wall` does not gate"
            ));
            benchmark.series(Metric::Wall, NANOSECONDS).informs = true;
        }
        if traces.values().any(|trace| trace.timeline.gpus > 1) {
            benchmark.note(
                "it uses several GPUs: gpu_time is the busiest one's, and kernels are summed over \
                 all",
            );
        }
    }
}

/// The name of a kernel in `trace` whose code launches further kernels from the GPU, if there is
/// one. `renamed` gives the baseline's name, which the trace uses, for those that the cell renames.
/// CUPTI does not trace those, so the trace's totals would read too low.
fn kernel_that_launches_work<'a>(
    code: &'a Code,
    cell: &Cell,
    renamed: &'a BTreeMap<String, String>,
    trace: &Trace,
) -> Option<&'a String> {
    code.builds_of(&cell.id)
        .flat_map(|build| &build.binary.kernels)
        .filter(|kernel| kernel.launches_work())
        .map(|kernel| renamed.get(&kernel.name).unwrap_or(&kernel.name))
        .find(|name| trace.has_kernel(name))
}
