//! Progress, on standard error: a status line on a terminal, and plain lines everywhere.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use itertools::Itertools;

/// How often a ticking status line is redrawn.
const TICK: Duration = Duration::from_millis(200);

/// Prints a line on standard error, with secrets masked and control characters made harmless.
pub fn say(text: impl Display) {
    let text = model::secrets::mask(&text.to_string())
        .split('\n')
        .map(model::terminal::printable)
        .join("\n");
    // A closed standard error must not end the job.
    // A line that GitHub's runners would obey as a command is escaped.
    let _ = writeln!(
        std::io::stderr(),
        "{}",
        model::terminal::escape_runner_commands(&text)
    );
}

/// Prints a note once, however often its cause comes up.
pub fn note(text: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_new = SAID.lock().is_ok_and(|mut said| said.insert(text.into()));
    if is_new {
        say(format_args!("note: {text}"));
    }
}

/// A status line on a terminal, which disappears when it is dropped.
pub struct Status {
    spinner: ProgressBar,
}

impl Status {
    /// A status line that is redrawn only when it changes, so that no thread wakes during timing.
    pub fn still() -> Self {
        Self {
            spinner: ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear),
        }
    }

    /// A status line whose spinner a thread keeps turning.
    pub fn ticking() -> Self {
        let status = Self::still();
        status.spinner.enable_steady_tick(TICK);
        status
    }

    /// Replaces the text of the status line.
    pub fn show(&self, text: String) {
        self.spinner.set_message(text);
    }

    /// Prints a line that stays, above the status line.
    pub fn say(&self, line: impl Display) {
        self.spinner.suspend(|| say(line));
    }
}
