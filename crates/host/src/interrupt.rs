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
/// A shell reports that a signal ended a command as this exit status plus the signal's number.
pub(crate) const SIGNAL_EXIT_BASE: i32 = 128;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Catches signals. From now on, Ctrl-C or a scheduler's SIGTERM only sets [`interrupted`], and a
/// second one ends the process.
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

/// Whether Ctrl-C or a scheduler's SIGTERM has come since [`catch`] was called.
pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// If SIGTERM ended a child, waits a moment for the same signal to reach this process.
///
/// A scheduler signals a job's processes one by one, so a child may end before [`interrupted`] is
/// set. Waiting keeps that from being stored as the child's own failure.
pub fn wait_if_terminated(child: ExitStatus) {
    let terminated =
        child.signal() == Some(SIGTERM) || child.code() == Some(SIGNAL_EXIT_BASE + SIGTERM);
    let started = Instant::now();
    while terminated && !interrupted() && started.elapsed() < LAG {
        std::thread::sleep(POLL);
    }
}
