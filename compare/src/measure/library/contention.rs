//! How much of the timing CPU went to other programs, by the kernel's own counts.
//!
//! A worker's time in the run queue would not tell: it also waits there behind the next worker.

use std::path::Path;
use std::time::Instant;

#[derive(Clone, Copy, Default)]
pub struct Contention {
    seconds: f64,
    taken: f64,
}

/// The moment at which turns began.
pub struct Start {
    at: Instant,
    cpu: usize,
    workers: Vec<u32>,
    counts: Counts,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Counts {
    /// The CPU idled, or ran this thread or a worker's main one.
    accounted: f64,
    /// The workers' other threads ran, on any CPU.
    helpers: f64,
}

/// The kernel counts idle time in hundredths of a second, which would swamp less than this.
const LEAST_SECONDS: f64 = 0.2;
/// A benchmark's own threads cannot be told from other programs. The driver's run far less than this.
const BUSY_HELPERS: f64 = 0.1;

impl Start {
    /// `None` where the kernel keeps no such counts.
    pub fn now(cpu: usize, workers: Vec<u32>) -> Option<Self> {
        Some(Self { counts: counts(cpu, &workers)?, at: Instant::now(), cpu, workers })
    }
}

impl Contention {
    pub fn add_since(&mut self, start: Start) {
        let seconds = start.at.elapsed().as_secs_f64();
        if let Some(now) = counts(start.cpu, &start.workers) {
            self.add(seconds, start.counts, now);
        }
    }

    fn add(&mut self, seconds: f64, before: Counts, after: Counts) {
        if after.helpers - before.helpers < BUSY_HELPERS * seconds {
            self.seconds += seconds;
            self.taken += seconds - (after.accounted - before.accounted);
        }
    }

    /// Of all turns since the last answer. Those of short rounds add up until they can tell.
    pub fn take_share(&mut self) -> Option<f32> {
        let Self { seconds, taken } = (self.seconds >= LEAST_SECONDS).then(|| std::mem::take(self))?;
        Some((100.0 * (taken / seconds).max(0.0) as f32).round() / 100.0)
    }
}

fn counts(cpu: usize, workers: &[u32]) -> Option<Counts> {
    let mut counts = Counts { accounted: idled(cpu)? + ran("/proc/thread-self".as_ref())?, helpers: 0.0 };
    for worker in workers.iter().map(u32::to_string) {
        for thread in std::fs::read_dir(format!("/proc/{worker}/task")).ok()?.flatten() {
            match thread.file_name() == *worker {
                true => counts.accounted += ran(&thread.path())?,
                false => counts.helpers += ran(&thread.path()).unwrap_or_default(),
            }
        }
    }
    Some(counts)
}

fn ran(thread: &Path) -> Option<f64> {
    let counts = std::fs::read_to_string(thread.join("schedstat")).ok()?;
    Some(counts.split(' ').next()?.parse::<f64>().ok()? / 1e9)
}

fn idled(cpu: usize) -> Option<f64> {
    let all = std::fs::read_to_string("/proc/stat").ok()?;
    let line = all.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} ")))?;
    line.split(' ').skip(3).take(2).map(|ticks| Some(ticks.parse::<f64>().ok()? / 100.0)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_benchmarks_own_threads_are_not_other_programs() {
        let share = |helpers: f64| {
            let before = Counts { accounted: 5.0, helpers: 2.0 };
            let mut contention = Contention::default();
            contention.add(1.0, before, Counts { accounted: 5.95, helpers: 2.0 + helpers });
            contention.take_share()
        };
        assert_eq!([share(0.01), share(0.8)], [Some(0.05), None]);
    }

    #[test]
    fn short_rounds_are_judged_together() {
        let (mut contention, counts) =
            (Contention::default(), |accounted| Counts { accounted, helpers: 0.0 });
        let shares = [0.09, 0.15, 0.15, 0.15].map(|accounted| {
            contention.add(0.15, counts(0.0), counts(accounted));
            contention.take_share()
        });
        assert_eq!(shares, [None, Some(0.2), None, Some(0.0)]);
    }
}
