//! How much of the timing CPU went to other programs, by the kernel's own counts.
//!
//! A worker's time in the run queue would not tell: it also waits there behind the next worker.

use std::time::Instant;

#[derive(Default)]
pub struct Contention {
    seconds: f64,
    taken: f64,
}

/// The moment at which turns began.
pub struct Start {
    at: Instant,
    cpu: usize,
    workers: Vec<u32>,
    accounted: f64,
}

/// The kernel counts idle time in hundredths of a second, which would swamp less than this.
const LEAST_SECONDS: f64 = 0.2;

impl Start {
    /// `None` where the kernel keeps no such counts.
    pub fn now(cpu: usize, workers: Vec<u32>) -> Option<Self> {
        Some(Self { accounted: accounted(cpu, &workers)?, at: Instant::now(), cpu, workers })
    }
}

impl Contention {
    pub fn add_since(&mut self, start: Start) {
        let seconds = start.at.elapsed().as_secs_f64();
        if let Some(accounted) = accounted(start.cpu, &start.workers) {
            self.seconds += seconds;
            self.taken += seconds - (accounted - start.accounted);
        }
    }

    pub fn share(&self) -> Option<f32> {
        let share = (self.taken / self.seconds).max(0.0) as f32;
        (self.seconds >= LEAST_SECONDS).then(|| (100.0 * share).round() / 100.0)
    }
}

/// The seconds for which the CPU has idled, and for which this thread and the workers have run.
fn accounted(cpu: usize, workers: &[u32]) -> Option<f64> {
    let ran = |task: String| {
        let counts = std::fs::read_to_string(format!("/proc/{task}/schedstat")).ok()?;
        Some(counts.split(' ').next()?.parse::<f64>().ok()? / 1e9)
    };
    let ran: Option<f64> = workers.iter().map(u32::to_string).chain(["thread-self".into()]).map(ran).sum();
    let all = std::fs::read_to_string("/proc/stat").ok()?;
    let line = all.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} ")))?;
    let idle: Option<f64> = line.split(' ').skip(3).take(2).map(|ticks| ticks.parse::<f64>().ok()).sum();
    Some(ran? + idle? / 100.0)
}
