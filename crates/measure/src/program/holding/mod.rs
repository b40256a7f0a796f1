//! Starts a program's traced runs side by side, holds each just before it creates its context, and
//! releases them in turn. A long start-up, such as a script's imports, is then paid for once.
//!
//! No run is released until all have stopped, so nothing else runs while one is timed. Plain runs
//! are never held. The first round's runs are not held either: a `survey` of each shows whether the
//! program is fit for it, and what its held runs must look like.

mod capacity;
mod held_run;
mod pool;
mod survey;

use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use model::bundle::BuiltProgram;
use model::cell::Participant;
use model::problem::Problem;
use model::result::Conditions;

use super::environment::Environment;
use super::jobs::Job;
use super::launcher::Launcher;
use super::session::TracedRun;
use crate::round::{ByParticipant, Stop};
use capacity::Cores;
use held_run::Turn;
use pool::{Order, Pool};
use survey::{Findings, Survey};

/// Names the folder through which a run is surveyed or held. `tracer/hold.h` describes its files.
const FOLDER_VARIABLE: &str = "CUDA_COMPARE_HOLD";
/// A program that starts up more quickly than this gains too little from being held.
const SHORTEST_START: Duration = Duration::from_millis(500);

/// What a traced run gave: its trace and output, or why it failed.
pub type Outcome = Result<TracedRun, Problem>;

/// Holds the traced runs of one program, through all rounds.
pub struct Holder<'a> {
    program: &'a BuiltProgram,
    /// It is `None` if this machine or this kind of program allows no holding.
    cores: Option<Cores>,
    /// Whether the traced runs of the present round are surveyed.
    is_surveying: bool,
    /// What each participant's first traced run showed.
    findings: ByParticipant<Findings>,
    pool: Pool,
    /// Whether a run may start before those of earlier rounds have ended.
    may_start_ahead: bool,
    /// Why no more runs are started side by side.
    refusal: Option<String>,
}

impl<'a> Holder<'a> {
    pub fn new(program: &'a BuiltProgram) -> Self {
        Self {
            program,
            cores: None,
            is_surveying: false,
            findings: ByParticipant::new(),
            pool: Pool::default(),
            may_start_ahead: true,
            refusal: None,
        }
    }

    /// Call this before each round. Only the first round's traced runs are surveyed, and only if
    /// this machine and this kind of program allow holding at all.
    pub fn begin_round(&mut self, launcher: &Launcher, round: u32) -> Result<(), Stop> {
        if round == 1 && self.program.trace && launcher.runs_directly() {
            self.cores = Some(Cores::of_this_machine()?).filter(|cores| cores.runs_at_once > 1);
        }
        self.is_surveying = round == 1 && self.cores.is_some();
        Ok(())
    }

    /// Has the traced run with the variables `env` surveyed, if surveys are being made.
    pub fn begin_survey(
        &self,
        launcher: &Launcher,
        env: &mut Environment,
    ) -> Result<Option<Survey>, Stop> {
        if !self.is_surveying {
            return Ok(None);
        }
        Ok(Some(Survey::begin(launcher.scratch(), env)?))
    }

    /// Keeps what the survey of a participant's run found.
    pub fn add_findings(&mut self, participant: &Participant, findings: Findings) {
        // A run of a later round would start before it could read what this round's has left.
        self.may_start_ahead &= findings.left_file.is_none();
        self.findings.insert(participant.clone(), findings);
    }

    /// A file that a run has left outside its folder, which keeps later rounds from starting ahead.
    pub fn left_file(&self) -> Option<&Path> {
        self.findings
            .values()
            .find_map(|findings| findings.left_file.as_deref())
    }

    /// Why the program's runs are not held, though its start-up is long enough for that to pay.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// Keeps each run from starting before its own round.
    pub fn stop_starting_ahead(&mut self) {
        self.may_start_ahead = false;
        self.pool.clear();
    }

    /// Ends the runs that were started for later rounds.
    pub fn end_waiting_runs(&mut self) {
        self.pool.clear();
    }

    /// Holds the traced runs of one round, releases them in the order of `jobs`, and returns their
    /// outcomes. It may also start the runs of so many `later_rounds`. It returns
    /// `None` if the round must be run without holding.
    pub fn run_round(
        &mut self,
        launcher: &Launcher,
        jobs: &[&Job],
        later_rounds: usize,
        conditions: &mut Conditions,
    ) -> Result<Option<ByParticipant<Outcome>>, Stop> {
        let later_rounds = if self.may_start_ahead {
            later_rounds
        } else {
            0
        };
        let is_prepared = !jobs.is_empty() && jobs.iter().all(|job| self.pool.has(job));
        if !is_prepared {
            self.pool.clear();
            if !self.is_worth_starting(jobs, later_rounds) {
                return Ok(None);
            }
        }
        let mut outcomes = ByParticipant::new();
        let mut to_come = jobs.to_vec();
        while !to_come.is_empty() {
            if !self.pool.has(to_come[0]) {
                let later_rounds = if outcomes.is_empty() { later_rounds } else { 0 };
                if !self.start_runs(launcher, &to_come, later_rounds)? {
                    return Ok(None);
                }
            }
            // A run that has ended before its turn goes first, so that no failure is left unseen.
            let ended = to_come.iter().position(|job| self.pool.has_ended(job));
            let job = to_come.remove(ended.unwrap_or(0));
            let Some(outcome) = self.take_turn(launcher, job, conditions)? else {
                self.pool.clear();
                return Ok(None);
            };
            outcomes.insert(job.participant.clone(), outcome);
        }
        Ok(Some(outcomes))
    }

    /// Whether the runs of `jobs` may start side by side, and would gain from it.
    pub fn is_worth_starting(&mut self, jobs: &[&Job], later_rounds: usize) -> bool {
        let is_surveyed = |job: &&Job| self.findings.contains_key(&job.participant);
        if self.refusal.is_some() || jobs.is_empty() || !jobs.iter().all(is_surveyed) {
            return false;
        }
        let starts = jobs
            .iter()
            .map(|job| self.findings[&job.participant].start_up);
        if starts.sum::<Duration>() < SHORTEST_START * jobs.len() as u32 {
            return false;
        }
        self.refusal = survey::objection(&self.findings);
        self.refusal.is_none() && (jobs.len() > 1 || later_rounds > 0)
    }

    /// Starts as many of `jobs` as there is room for, and whole `later_rounds` of them in any room
    /// that is left, and waits until all are held. Returns whether their turns can be taken.
    fn start_runs(
        &mut self,
        launcher: &Launcher,
        jobs: &[&Job],
        later_rounds: usize,
    ) -> Result<bool, Stop> {
        let Some(cores) = self.cores else {
            return Ok(false);
        };
        self.pool.clear();
        let room = capacity::runs_that_fit(cores, launcher.scratch(), self.findings.values());
        if room < 2 {
            self.refusal = Some("there is too little free memory, or room in TMPDIR".into());
            return Ok(false);
        }
        let rounds = (room / jobs.len()).clamp(1, 1 + later_rounds);
        let in_each_round = &jobs[..jobs.len().min(room)];
        let orders = (0..rounds)
            .flat_map(|_| in_each_round)
            .map(|job| self.order_for(job))
            .collect_vec();
        match self.pool.fill(launcher, self.program, &orders)? {
            Ok(share_of_time) => {
                if orders.len() > 1 && !cores.gain_enough(share_of_time) {
                    self.refusal = Some("they start hardly sooner side by side".into());
                }
                Ok(true)
            }
            Err(reason) => {
                self.refusal = Some(reason.into());
                Ok(false)
            }
        }
    }

    /// What the pool needs to know to start a run of `job`.
    fn order_for<'j>(&self, job: &'j Job<'j>) -> Order<'j> {
        Order {
            job,
            start_up: self.findings[&job.participant].start_up,
        }
    }

    /// Releases a held run of `job`, and returns its outcome. It returns `None` if holding has
    /// changed what the program does, so that the round must be run again without it.
    ///
    /// A run that fails, or launches other work than its first did, may have done so anyway. That
    /// must not be hidden, so holding is blamed only if it brings the same about again.
    fn take_turn(
        &mut self,
        launcher: &Launcher,
        job: &Job,
        conditions: &mut Conditions,
    ) -> Result<Option<Outcome>, Stop> {
        let turn = self.pool.release(launcher, job)?;
        launcher.site.monitor.observe(conditions);
        let Some(Turn { outcome, waited }) = turn else {
            self.refusal = Some("one of them did not stay stopped until its turn".into());
            return Ok(None);
        };
        if self.is_as_surveyed(job, &outcome) {
            return Ok(Some(outcome));
        }
        self.pool.clear();
        if self.goes_wrong_again(launcher, job, waited)? {
            self.refusal = Some("it fails, or launches other work, when it is held".into());
            return Ok(None);
        }
        self.refusal = Some("its runs are not all alike".into());
        Ok(Some(outcome))
    }

    /// Whether a held run of `job` succeeded, and launched as much as the one that was surveyed.
    fn is_as_surveyed(&self, job: &Job, outcome: &Outcome) -> bool {
        outcome.as_ref().is_ok_and(|TracedRun { trace, .. }| {
            trace.doubt.is_none() && trace.launches() == self.findings[&job.participant].launches
        })
    }

    /// Starts two runs of `job` side by side, holds them for as long as one that went wrong has
    /// `waited`, and returns whether either goes wrong too.
    fn goes_wrong_again(
        &self,
        launcher: &Launcher,
        job: &Job,
        waited: Duration,
    ) -> Result<bool, Stop> {
        let mut pool = Pool::default();
        let orders = [self.order_for(job), self.order_for(job)];
        if pool.fill(launcher, self.program, &orders)?.is_err() {
            return Ok(true);
        }
        pool.keep_waiting(waited)?;
        for _ in &orders {
            let turn = pool.release(launcher, job)?;
            if !turn.is_some_and(|turn| self.is_as_surveyed(job, &turn.outcome)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
