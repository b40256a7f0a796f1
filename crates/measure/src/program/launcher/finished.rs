//! What a run leaves: its cost, and what it printed.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Duration;

use import::Imported;
use model::files;
use output::WrittenFiles;

/// What a command that succeeded took.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub wall: Duration,
    /// The peak host memory of the one process that took the most.
    pub peak_bytes: u64,
}

/// What a run that succeeded has left. Of a server, that is mostly what its measured loads left.
pub struct Finished {
    /// The wall time of each repeat. Only a server's run has several.
    pub walls: Vec<Duration>,
    /// The peak host memory of the one process that took the most.
    pub peak_bytes: u64,
    /// For a server, the time from its start until it was ready.
    pub time_to_ready: Option<Duration>,
    /// All that it printed, unless a stream is too long to read.
    pub printed: Option<Printed>,
    /// The last of both its streams.
    pub log: String,
    /// The benchmarks in the file that `results` names, from each repeat.
    pub results: Vec<Imported>,
    /// The files that it made or changed, if they were asked for.
    pub written: Option<WrittenFiles>,
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// The temporary files that a run prints into.
pub struct Streams {
    stdout: File,
    stderr: File,
}

impl Finished {
    /// Adds what a further repeat left, as if it had been printed after all that came before.
    pub fn add_repeat(&mut self, repeat: Self) {
        self.walls.extend(repeat.walls);
        self.results.extend(repeat.results);
        match (&mut self.printed, repeat.printed) {
            (Some(printed), Some(more)) => printed.add(&more),
            _ => self.printed = None,
        }
    }
}

impl Printed {
    /// Adds `more` to each stream, from the start of a line.
    fn add(&mut self, more: &Self) {
        for (text, addition) in [
            (&mut self.stdout, &more.stdout),
            (&mut self.stderr, &more.stderr),
        ] {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text.push_str(addition);
        }
    }
}

impl Streams {
    /// Has a command print into new files, and gives it nothing to read.
    pub fn of(command: &mut Command) -> std::io::Result<Self> {
        let streams = Self {
            stdout: tempfile::tempfile()?,
            stderr: tempfile::tempfile()?,
        };
        command
            .stdin(Stdio::null())
            .stdout(streams.stdout.try_clone()?)
            .stderr(streams.stderr.try_clone()?);
        Ok(streams)
    }

    /// The last of standard output, followed by the last of standard error.
    pub fn tails(&mut self) -> String {
        let stdout = files::tail_of(&mut self.stdout);
        let stderr = files::tail_of(&mut self.stderr);
        format!("{stdout}\n{stderr}").trim().to_owned()
    }

    /// All that was printed, or `None` if either stream is too long to read.
    pub(super) fn read_all(&mut self) -> std::io::Result<Option<Printed>> {
        let stdout_bytes = self.stdout.metadata()?.len();
        let stderr_bytes = self.stderr.metadata()?.len();
        if stdout_bytes.max(stderr_bytes) > files::LONGEST_LOG {
            return Ok(None);
        }
        Ok(Some(Printed {
            stdout: files::read_log(&mut self.stdout),
            stderr: files::read_log(&mut self.stderr),
        }))
    }
}
