//! Captured launches as a workload. In each round, one process loads every cell's version of a
//! kernel afresh, and the versions take turns on the same memory.

use std::collections::VecDeque;

use anyhow::Result;
use itertools::Itertools;
use judge::LOOKS;
use judge::next_round::Wanted;
use model::cuda::Gpu;
use model::design::Design;
use model::result::{Conditions, Run};

use super::job::{Job, Replay};
use super::process::{self, Outcome};
use super::script;
use crate::experiment::{Experiment, Schedule};
use crate::round::{Measurable, Runner, Stop};
use crate::rounds::{self, Judged};
use crate::site::Site;

/// A replay's rounds are short, so it gets this many whatever the budget: up to the first look.
const LEAST_ROUNDS: u32 = LOOKS[0];
/// A replay ends soon after that, at the third look.
const MOST_ROUNDS: u32 = LOOKS[2];
/// How often in a row the replayer may end before it begins any launch. The captured addresses may
/// happen to be taken in a new process, so another process is worth a try.
const MOST_FALSE_STARTS: u32 = 4;
/// After this many false starts, the replayer gets one launch at a time. One launch whose addresses
/// are never to be had must not hold up the others.
const FALSE_STARTS_IN_BATCHES: u32 = 2;

/// The launches that one experiment replays.
#[derive(Clone, Copy)]
struct Replays<'a> {
    replays: &'a [Replay],
}

/// The jobs that a round has still to do.
struct Queue<'a> {
    jobs: VecDeque<Job<'a>>,
    /// How many runs of the replayer in a row have begun no launch.
    false_starts: u32,
}

/// Times captured launches with each cell's version of their kernels, and judges whether the cells
/// of `design` differ. The thresholds and the budget are those of `source`. Where `rounds` is
/// given, it is both the least and the most that are held.
pub fn time_and_judge(
    source: &Experiment,
    design: Design,
    replays: &[Replay],
    rounds: Option<u32>,
    gpu: &Gpu,
) -> Result<Judged> {
    let schedule = Schedule {
        least_rounds: rounds.unwrap_or(LEAST_ROUNDS),
        most_rounds: Some(rounds.unwrap_or(MOST_ROUNDS)),
        ..Schedule::default()
    };
    let design = Design {
        thresholds: source.design().thresholds.clone(),
        // Every metric is judged, even if the design was narrowed to one.
        focus: None,
        ..design
    };
    let experiment = source
        .clone()
        .without_workloads()
        .with_design(design)
        .with_schedule(schedule);
    rounds::judged(&experiment, &[Box::new(Replays { replays })], gpu)
}

impl Measurable for Replays<'_> {
    fn add_benchmarks(&self, design: &Design, run: &mut Run) {
        for replay in self.replays {
            run.benchmarks
                .insert(replay.name.clone(), replay.empty_benchmark(design));
        }
    }

    fn runner<'a>(&'a self, _: &Run) -> Option<Box<dyn Runner + 'a>> {
        Some(Box::new(*self))
    }
}

impl Runner for Replays<'_> {
    /// Replays all wanted launches in one process. After a fault, another process goes on with the
    /// rest.
    fn run_round(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        conditions: &mut Conditions,
    ) -> Result<(), Stop> {
        let design = site.experiment.design();
        let round = run.rounds + 1;
        let jobs = self
            .replays
            .iter()
            .filter_map(|replay| Job::new(replay, design, wanted, run));
        let mut queue = Queue {
            jobs: jobs.collect(),
            false_starts: 0,
        };
        while !queue.jobs.is_empty() {
            let outcome = run_batch(site, &queue.next_batch(), round)?;
            site.monitor.observe(conditions);
            queue.advance(outcome, round, run);
        }
        Ok(())
    }
}

/// Times one round of one or more captured launches, in a single run of the replayer's executable.
/// Their captures must lie in the same store.
fn run_batch(site: &Site, batch: &[&Job], round: u32) -> Result<Outcome, Stop> {
    let mut script = script::opening(batch.iter().map(|job| &*job.replay.capture));
    for job in batch {
        script += &job.script(round)?;
    }
    // This is how long a step of each job may take before the replayer counts as hung.
    let patience = batch
        .iter()
        .map(|job| job.patience().unwrap_or(site.experiment.timeout()))
        .collect_vec();
    let store = &batch[0].replay.capture.store;
    process::run(site, store, &script, &patience)
}

impl Queue<'_> {
    /// The launches for the next run of the replayer: all of them, or only the first once it has
    /// repeatedly failed to begin any. One launch whose captured addresses cannot be had must not
    /// hold up the others.
    fn next_batch(&self) -> Vec<&Job<'_>> {
        if self.false_starts < FALSE_STARTS_IN_BATCHES {
            self.jobs.iter().collect()
        } else {
            self.jobs.iter().take(1).collect()
        }
    }

    /// Records the jobs that a run of the replayer finished, and takes them off the queue. If it
    /// had a fault, the next job loses the cell that is to blame, and stays for another try without
    /// it. A run that began no launch is tried again a few times, since the captured addresses may
    /// happen to be taken in one process and free in the next.
    fn advance(&mut self, mut outcome: Outcome, round: u32, run: &mut Run) {
        let is_false_start = outcome.launches.is_empty();
        if is_false_start {
            self.false_starts += 1;
            if self.false_starts <= MOST_FALSE_STARTS {
                return;
            }
            outcome
                .fault
                .get_or_insert("the replayer did nothing".into());
        } else {
            self.false_starts = 0;
        }

        if outcome.fault.is_some() {
            // The last launch that was begun is the one that did not finish.
            outcome.launches.pop();
        }
        for report in &outcome.launches {
            if let Some(job) = self.jobs.pop_front() {
                job.record(report, round, &mut run.benchmarks[&job.replay.name]);
            }
        }

        if let Some(fault) = outcome.fault
            && let Some(job) = self.jobs.front_mut()
        {
            let benchmark = &mut run.benchmarks[&job.replay.name];
            job.remove_culprit(outcome.culprit, &fault, benchmark);
            if !job.has_participants() {
                self.jobs.pop_front();
                // The next job gets tries of its own.
                self.false_starts = self.false_starts.min(FALSE_STARTS_IN_BATCHES);
            }
        }
    }
}
