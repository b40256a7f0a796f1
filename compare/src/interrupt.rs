//! Ctrl-C and a scheduler's signal, which let the work in hand end in good order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// How soon a wait notices Ctrl-C.
pub const POLL: Duration = Duration::from_millis(50);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on Ctrl-C or a scheduler's signal sets [`interrupted`], and a second one ends the process.
pub fn catch() -> std::io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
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
