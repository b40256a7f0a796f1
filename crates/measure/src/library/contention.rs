//! How much of the timing CPU went to other programs, by the kernel's own counts.
//!
//! A worker's time in the run queue would not tell: it also waits there behind the next worker.

use std::path::Path;
use std::time::Instant;

/// The kernel counts idle time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;
/// In a shorter time than this, the kernel's coarse count of idle time would swamp the answer.
const LEAST_SECONDS: f64 = 0.2;
/// If the workers' other threads run for this share of the time, nothing is concluded, since a
/// benchmark's own threads cannot be told from other programs. The driver's run far less than this.
const BUSY_HELPERS: f64 = 0.1;

/// A tally of the time spent on turns, and of how much of it other programs took.
#[derive(Clone, Copy, Default)]
pub struct Contention {
    seconds: f64,
    seconds_taken: f64,
}

/// The kernel's counts at the moment at which turns began.
pub struct Start {
    at: Instant,
    cpu: usize,
    /// The workers' process ids.
    workers: Vec<u32>,
    counts: Counts,
}

/// Running totals of the kernel's, in seconds.
#[derive(Clone, Copy)]
struct Counts {
    /// How long the CPU has idled, or has run this thread or a worker's main one.
    accounted: f64,
    /// How long the workers' other threads have run, on any CPU.
    helpers: f64,
}

impl Start {
    /// Reads the counts for the timing CPU and the workers with these process ids. Returns `None`
    /// where the kernel keeps no such counts. `add_since` later tells from them how much of that
    /// CPU other programs took.
    pub fn now(cpu: usize, workers: Vec<u32>) -> Option<Self> {
        Some(Self {
            counts: read_counts(cpu, &workers)?,
            at: Instant::now(),
            cpu,
            workers,
        })
    }
}

impl Contention {
    /// Adds the time from `start` until now to the tally.
    pub fn add_since(&mut self, start: Start) {
        let seconds = start.at.elapsed().as_secs_f64();
        if let Some(now) = read_counts(start.cpu, &start.workers) {
            self.add(seconds, start.counts, now);
        }
    }

    /// Adds a stretch of timing to the tally of how much of the CPU other programs took, which is
    /// whatever the counts do not account for. A stretch in which the benchmark's own threads were
    /// busy is left out, since they cannot be told from other programs.
    fn add(&mut self, seconds: f64, before: Counts, after: Counts) {
        if after.helpers - before.helpers < BUSY_HELPERS * seconds {
            self.seconds += seconds;
            self.seconds_taken += seconds - (after.accounted - before.accounted);
        }
    }

    /// Returns the share of the CPU that other programs took, to two decimals, and starts a new
    /// tally. While the tally is too short to tell, it returns `None`, so short rounds add up.
    pub fn take_share(&mut self) -> Option<f32> {
        if self.seconds < LEAST_SECONDS {
            return None;
        }
        let tally = std::mem::take(self);
        let share = (tally.seconds_taken / tally.seconds).max(0.0) as f32;
        Some((100.0 * share).round() / 100.0)
    }
}

/// Reads from `/proc` how long `cpu` has idled, and how long this thread and the workers have run.
/// Any other time on that CPU went to other programs, which disturb the timing.
fn read_counts(cpu: usize, workers: &[u32]) -> Option<Counts> {
    let mut counts = Counts {
        accounted: seconds_idle(cpu)? + seconds_run("/proc/thread-self".as_ref())?,
        helpers: 0.0,
    };
    for worker in workers.iter().map(u32::to_string) {
        let threads = std::fs::read_dir(format!("/proc/{worker}/task")).ok()?;
        for thread in threads.flatten() {
            let is_main_thread = thread.file_name() == *worker;
            if is_main_thread {
                counts.accounted += seconds_run(&thread.path())?;
            } else {
                // A worker's other threads may run on any CPU, so they are counted apart.
                counts.helpers += seconds_run(&thread.path()).unwrap_or_default();
            }
        }
    }
    Some(counts)
}

/// How long the thread that has this folder in `/proc` has run.
fn seconds_run(thread: &Path) -> Option<f64> {
    let counts = std::fs::read_to_string(thread.join("schedstat")).ok()?;
    let nanoseconds: f64 = counts.split(' ').next()?.parse().ok()?;
    Some(nanoseconds / 1e9)
}

/// How long a CPU has idled since the machine started, waits for input and output included. Idle
/// time must not be counted as taken by other programs.
fn seconds_idle(cpu: usize) -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    let prefix = format!("cpu{cpu} ");
    let fields = stat.lines().find_map(|line| line.strip_prefix(&prefix))?;
    // The fields are `user nice system idle iowait …`.
    let idle_and_iowait = fields.split(' ').skip(3).take(2);
    idle_and_iowait
        .map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_benchmarks_own_threads_are_not_other_programs() {
        // Of one second, 0.05 s is unaccounted for, and the benchmark's threads run for `helpers`.
        let share = |helpers: f64| {
            let before = Counts {
                accounted: 5.0,
                helpers: 2.0,
            };
            let after = Counts {
                accounted: 5.95,
                helpers: 2.0 + helpers,
            };
            let mut contention = Contention::default();
            contention.add(1.0, before, after);
            contention.take_share()
        };
        assert_eq!(share(0.01), Some(0.05));
        // Threads this busy may have taken that time themselves, so nothing is concluded.
        assert_eq!(share(0.8), None);
    }

    #[test]
    fn short_rounds_are_judged_together() {
        let counts = |accounted| Counts {
            accounted,
            helpers: 0.0,
        };
        let mut contention = Contention::default();
        let mut shares = Vec::new();
        // A round of 0.15 s is too short alone. Others take 0.06 s of the first two, or a fifth.
        for accounted in [0.09, 0.15, 0.15, 0.15] {
            contention.add(0.15, counts(0.0), counts(accounted));
            shares.push(contention.take_share());
        }
        assert_eq!(shares, [None, Some(0.2), None, Some(0.0)]);
    }
}
