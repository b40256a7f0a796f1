//! Pins the thread that times turns to one CPU.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that this thread may run on, in rising order. There is always at least one.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect())
}

/// Moves the current thread between one CPU and all that it may use.
///
/// A thread is pinned only for turns. Set-up runs beside that of other workers, and threads that it
/// starts must be free to spread.
pub struct Placement {
    allowed_cpus: CpuSet,
    timing_cpu: CpuSet,
    is_pinned: bool,
}

impl Placement {
    /// Prepares to pin the current thread to `cpu`, but does not pin it yet. All workers time their
    /// turns on one CPU, so that differences between CPUs do not enter a comparison.
    pub fn new(cpu: usize) -> io::Result<Self> {
        let mut timing_cpu = CpuSet::new();
        timing_cpu.set(cpu);
        Ok(Self {
            allowed_cpus: sched_getaffinity(None)?,
            timing_cpu,
            is_pinned: false,
        })
    }

    /// Pins the current thread to the timing CPU, or frees it again. This makes no system call if
    /// the thread is as asked already. A worker is pinned while it times, and free during set-up,
    /// which runs beside that of other workers.
    pub fn pin(&mut self, should_pin: bool) -> io::Result<()> {
        if should_pin != self.is_pinned {
            let cpus = if should_pin {
                &self.timing_cpu
            } else {
                &self.allowed_cpus
            };
            sched_setaffinity(None, cpus)?;
            self.is_pinned = should_pin;
        }
        Ok(())
    }
}

impl Drop for Placement {
    /// Frees the thread if it is pinned.
    fn drop(&mut self) {
        if self.is_pinned {
            let _ = sched_setaffinity(None, &self.allowed_cpus);
        }
    }
}
