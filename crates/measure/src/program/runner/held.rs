//! Hands a round's traced runs to the holder, where what has been measured so far allows that.

use judge::looks;
use judge::next_round::Wanted;
use model::result::{Agreement, Conditions, Run};

use super::{ProgramRunner, RoundResults};
use crate::experiment::Experiment;
use crate::program::jobs::{Job, RunKind};
use crate::program::launcher::Launcher;
use crate::round::Stop;

/// Plain runs are no longer put off once this share of the budget is spent.
const LATEST_SHARE_OF_BUDGET: f64 = 1.0 / 3.0;

impl ProgramRunner<'_> {
    /// Keeps each run from starting before its own round. Call it where what runs read is changed
    /// between rounds.
    pub fn stop_starting_ahead(&mut self) {
        self.holder.stop_starting_ahead();
    }

    /// Starts the traced ones of a round's `jobs` side by side, if that is safe. It then takes them
    /// out of `jobs`, and adds what they gave to `results`. Either all of them are held or none is,
    /// so that the cells are treated alike.
    pub(super) fn run_held_jobs(
        &mut self,
        launcher: &Launcher,
        jobs: &mut Vec<Job>,
        wanted: &Wanted,
        run: &mut Run,
        conditions: &mut Conditions,
        results: &mut RoundResults,
    ) -> Result<(), Stop> {
        let name = &self.program.name;
        let experiment = launcher.site.experiment;
        self.holder.begin_round(launcher, run.rounds + 1)?;
        if run.rounds == 0 {
            return Ok(());
        }
        if !self.gives_no_cause_for_doubt(experiment, run) {
            self.holder.end_waiting_runs();
            return Ok(());
        }
        if self.can_put_off_plain_runs(experiment, run)
            && self.holder.is_worth_starting(&traced_among(jobs), 0)
        {
            jobs.retain(|job| job.kind == RunKind::Traced);
        }
        let traced = traced_among(jobs);
        // No run of ours waits while a plain run or another workload is timed.
        let is_all_that_runs =
            traced.len() == jobs.len() && self.is_all_that_is_wanted(wanted, run);
        let later_rounds = if is_all_that_runs {
            rounds_up_to_next_look(experiment, run)
        } else {
            0
        };
        let outcomes = self
            .holder
            .run_round(launcher, &traced, later_rounds, conditions)?;
        if let Some(reason) = self.holder.refusal() {
            run.benchmarks[name].note_method(format!("its runs start one by one, since {reason}"));
        }
        let Some(mut outcomes) = outcomes else {
            return Ok(());
        };
        if let Some(file) = self.holder.left_file() {
            run.benchmarks[name].note_method(format!(
                "no run starts before its own round, since one leaves the file {}",
                file.display()
            ));
        }
        for job in traced {
            let outcome = outcomes
                .remove(&job.participant)
                .expect("each job has had its turn");
            match self.accept_traced(launcher, job.cell, outcome)? {
                Ok(trace) => {
                    results.traces.insert(job.participant.clone(), trace);
                }
                Err(problem) => {
                    let problems = &mut run.benchmarks[name].problems;
                    problems.entry(job.cell.id.clone()).or_insert(problem);
                }
            }
        }
        results.were_held = true;
        jobs.retain(|job| job.kind == RunKind::Plain);
        Ok(())
    }

    /// Whether the next round's plain runs can wait until after the first look. They cannot be held,
    /// and so cost most of a round. Until later rounds have made up for them, the judge gives no
    /// verdict on `wall`.
    fn can_put_off_plain_runs(&self, experiment: &Experiment, run: &Run) -> bool {
        let rigor = experiment.schedule().rigor;
        let give_only_wall = self.program.figures.is_empty() && self.program.results.is_none();
        let has_time_for_them_later =
            run.seconds < LATEST_SHARE_OF_BUDGET * experiment.budget().as_secs_f64();
        give_only_wall
            && rigor.serves_gate
            && !rigor.thorough
            && run.rounds < looks::LOOKS[0]
            && has_time_for_them_later
    }

    /// Whether the rounds so far allow holding. Where outputs differ, held runs could blur that,
    /// since what a program prints of the time may vary more in them.
    fn gives_no_cause_for_doubt(&self, experiment: &Experiment, run: &Run) -> bool {
        let name = &self.program.name;
        let benchmark = &run.benchmarks[name];
        self.untraceable.is_empty()
            && benchmark
                .outputs
                .iter()
                .all(|check| check.agreement == Agreement::Agrees)
            && judge::holding::held_rounds_count(experiment.design(), name, benchmark)
    }

    /// Whether this program and its parts are all that is still measured.
    fn is_all_that_is_wanted(&self, wanted: &Wanted, run: &Run) -> bool {
        wanted.keys().all(|name| {
            let part = run.benchmarks[name].part.as_ref();
            *part.map_or(name, |part| &part.program) == self.program.name
        })
    }
}

fn traced_among<'j, 'c>(jobs: &'j [Job<'c>]) -> Vec<&'j Job<'c>> {
    jobs.iter()
        .filter(|job| job.kind == RunKind::Traced)
        .collect()
}

/// How many rounds may follow the next one of `run` with the same runs in them, up to the next
/// look. Should the rounds end sooner, little is lost, since their runs only start beside the others.
fn rounds_up_to_next_look(experiment: &Experiment, run: &Run) -> usize {
    let round = run.rounds + 1;
    let next_look = looks::all().find(|look| *look >= round).unwrap_or(round);
    let last_round = next_look.min(experiment.schedule().most_rounds.unwrap_or(u32::MAX));
    last_round.saturating_sub(round) as usize
}
