//! Which CPU a thread runs on.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// In rising order, and never none.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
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
