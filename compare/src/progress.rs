//! Progress, on standard error: a status line on a terminal, and plain lines everywhere.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::ProgressBar;
use itertools::Itertools;

/// A closed standard error must not end the job.
pub fn say(text: impl Display) {
    let text = model::secrets::mask(&text.to_string()).split('\n').map(report::layout::printable).join("\n");
    let _ = writeln!(std::io::stderr(), "{}", report::layout::inert(&text));
}

/// Said once, however often its cause comes up.
pub fn note(text: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(text.into())) {
        say(format_args!("note: {text}"));
    }
}

/// Disappears when dropped.
pub struct Status(ProgressBar);

impl Status {
    /// Redraws only when told to, so that no thread wakes during a turn.
    pub fn still() -> Self {
        Self(ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear))
    }

    pub fn ticking() -> Self {
        let status = Self::still();
        status.0.enable_steady_tick(Duration::from_millis(200));
        status
    }

    pub fn show(&self, text: String) {
        self.0.set_message(text);
    }

    pub fn say(&self, line: impl Display) {
        self.0.suspend(|| say(line));
    }
}
