//! Ctrl-C and a scheduler's signal, which let the work in hand end in good order.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};

/// How soon a wait notices Ctrl-C.
pub const POLL: Duration = Duration::from_millis(50);
/// How long after a child this process may get a signal that was meant for both.
const LAG: Duration = Duration::from_secs(2);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on Ctrl-C or a scheduler's signal sets [`interrupted`], and a second one ends the process.
pub fn catch() -> std::io::Result<()> {
    static CAUGHT: AtomicBool = AtomicBool::new(false);
    if !CAUGHT.swap(true, Ordering::Relaxed) {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, INTERRUPTED.clone())?;
            signal_hook::flag::register(signal, INTERRUPTED.clone())?;
        }
    }
    Ok(())
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// A scheduler signals a job's processes one by one, so a child may end before [`interrupted`] is set.
/// Waiting for our turn keeps that from being stored as the child's own failure.
pub fn await_after(child: ExitStatus) {
    let terminated = child.signal() == Some(SIGTERM) || child.code() == Some(128 + SIGTERM);
    let started = Instant::now();
    while terminated && !interrupted() && started.elapsed() < LAG {
        std::thread::sleep(POLL);
    }
}
