//! Tries a benchmark out before it is timed, to find a size of turn that suits every cell.

use std::time::{Duration, Instant};

use cuda_shim::{Metric, Opened, Sample, Turn};
use itertools::Itertools;
use launch_probe::protocol::Request;
use launch_probe::sizing;
use model::result::{Benchmark, Launch};

use super::Workers;
use super::requests::blocker_timed_out;
use crate::library::pace::Pace;
use crate::round::Stop;

/// The slowest cell's turn may be this many times as long as a turn is meant to be.
const MOST_OVERRUN: f64 = 4.0;
/// A batch that does not fit in the launch queue is divided by this.
const BATCH_DIVISOR: u32 = 4;

impl Workers<'_> {
    /// Tries the benchmark `name` out, to find its pace: a number of calls for each timed batch
    /// that suits every cell, and what such a batch takes. Returns `None` if it ran in no cell.
    /// Work that waits for the GPU cannot be queued while the GPU is held, so it gets only the
    /// metrics that need no holding. It also records in `benchmark` which kernels it launches.
    pub fn find_pace(
        &mut self,
        name: &str,
        benchmark: &mut Benchmark,
    ) -> Result<Option<Pace>, Stop> {
        let Some(opened) = self.open(name, None, benchmark)? else {
            return Ok(None);
        };
        let mut metrics = opened.metrics.clone();
        let mut trials = self.try_turn(&sizing::trial(metrics.clone()), benchmark)?;
        if trials.is_none() {
            benchmark.note(
                "it waits for the GPU, so launch and execution cannot be told apart, and it is \
                 timed as round_trip",
            );
            metrics = sizing::unblocked(&metrics);
            trials = self.try_turn(&sizing::trial(metrics.clone()), benchmark)?;
        }
        let trials = trials.unwrap_or_default();

        let mut turn = sizing::turn(&opened, metrics, call_ns_to_size_for(&opened, &trials));
        if let Some(largest_batch) = self.site.experiment.schedule().largest_batch {
            turn.batch = turn.batch.min(largest_batch);
        }
        let cost = self.fit_in_queue(&mut turn, benchmark)?;
        // Only work that could be blocked is asked for its launches, since it never waits.
        if turn.metrics.contains(&Metric::Device) {
            self.record_launches(&opened, benchmark)?;
        }
        self.close(benchmark)?;
        if trials.is_empty() {
            return Ok(None);
        }
        Ok(Some(Pace { turn, cost }))
    }

    /// Shrinks the batch of calls in `turn` until the driver's launch queue can hold it all, as it
    /// must while a blocking kernel keeps the GPU from starting on it. Returns what one such turn
    /// takes, by which a round's time is shared out.
    fn fit_in_queue(
        &mut self,
        turn: &mut Turn,
        benchmark: &mut Benchmark,
    ) -> Result<Duration, Stop> {
        loop {
            let started = Instant::now();
            match self.try_turn(turn, benchmark)? {
                Some(samples) => return Ok(started.elapsed() / samples.len().max(1) as u32),
                // One call fits behind the blocker and the batch does not, so the queue is full.
                None if turn.batch > 1 => turn.batch = turn.batch.div_ceil(BATCH_DIVISOR),
                // Not even one call can be queued, and the batch cannot shrink any further.
                None => return Ok(started.elapsed()),
            }
        }
    }

    /// Records the kernels that the open benchmark launches, which ties it to their machine code,
    /// and how many one operation takes, since the floor of a threshold applies to each. Every cell
    /// is asked, so that all processes have the same past.
    fn record_launches(&mut self, opened: &Opened, benchmark: &mut Benchmark) -> Result<(), Stop> {
        let answers = self.ask_all::<Vec<Launch>>(|_| Request::Launches, benchmark)?;
        benchmark.gpu_steps = answers
            .iter()
            .map(|answer| answer.value.len() as f64 / opened.operations)
            .reduce(f64::max);
        benchmark.launches = answers
            .into_iter()
            .flat_map(|answer| answer.value)
            .unique()
            .collect();
        Ok(())
    }

    /// Has each participant time one trial batch, and returns their samples, by which batches are
    /// sized. Returns `None` if the batch cannot be queued while the GPU is held, which shows as
    /// the blocking kernel timing out twice running.
    fn try_turn(
        &mut self,
        turn: &Turn,
        benchmark: &mut Benchmark,
    ) -> Result<Option<Vec<Sample>>, Stop> {
        let request = Request::Turn(turn.clone());
        let mut samples = Vec::new();
        for member in self.active_members() {
            let mut reply = self.ask(member, &request);
            if blocker_timed_out(&reply) {
                reply = self.ask(member, &request);
            }
            if blocker_timed_out(&reply) {
                return Ok(None);
            }
            if let Some(sample) = self.accept(member, reply, benchmark)? {
                samples.push(sample);
            }
        }
        Ok(Some(samples))
    }
}

/// The time of one call from which the size of a timed batch is worked out, given each cell's
/// trial. All cells use the same size. So it is the fastest cell's time, unless that would make the
/// slowest cell's batches far too long.
fn call_ns_to_size_for(opened: &Opened, trials: &[Sample]) -> f64 {
    let mut fastest = f64::MAX;
    let mut slowest = 0.0;
    for trial in trials {
        let call_ns = sizing::call_ns(opened, trial);
        fastest = call_ns.min(fastest);
        slowest = call_ns.max(slowest);
    }
    fastest.max(slowest / MOST_OVERRUN)
}
