//! Which CPU a thread runs on.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPU on which all turns run, so that paired turns see the same host. Runs on different GPUs
/// pass different slots. Counted from the last, since the first ones serve most interrupts.
pub fn timing_cpu(slot: usize) -> io::Result<usize> {
    let allowed = sched_getaffinity(None)?;
    let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).rev().filter(|&cpu| allowed.is_set(cpu)).collect();
    Ok(cpus[slot % cpus.len()])
}

/// Pinned only for turns: set-up runs beside that of other workers, and threads that it starts
/// must be free to spread.
pub struct Placement {
    anywhere: CpuSet,
    timing: CpuSet,
    pinned: bool,
}

impl Placement {
    pub fn new(cpu: usize) -> io::Result<Self> {
        let mut timing = CpuSet::new();
        timing.set(cpu);
        Ok(Self { anywhere: sched_getaffinity(None)?, timing, pinned: false })
    }

    pub fn pin(&mut self, pinned: bool) -> io::Result<()> {
        if pinned != self.pinned {
            sched_setaffinity(None, if pinned { &self.timing } else { &self.anywhere })?;
            self.pinned = pinned;
        }
        Ok(())
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        let _ = self.pin(false);
    }
}
