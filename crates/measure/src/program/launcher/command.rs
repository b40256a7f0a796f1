//! Makes the shell command of a run, with its cell's variables, libraries and wrapper.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use host::process;
use host::shell::{self, quoted};
use itertools::Itertools;
use model::bundle::ProgramInCell;
use model::cell::Cell;

use super::Launcher;
use crate::drivers;
use crate::program::environment::Environment;
use crate::program::ranks;

/// One shell command of a run.
pub struct Invocation<'a> {
    /// The matrix's key for it, which tells it from the run's other commands.
    pub name: &'static str,
    pub line: &'a str,
    pub env: Environment,
    /// The words of a command that it is run by, such as a sanitizer.
    pub tool: &'a [String],
}

impl Launcher<'_> {
    /// The command for an `invocation` in a cell, from the folder `start`, with the cell's
    /// variables and its own. It runs below a supervisor, so that nothing outlives it. Where a
    /// toolkit has a wrapper, such as a container, the run times itself from within, to leave out
    /// the wrapper's start-up.
    pub fn command(
        &self,
        cell: &Cell,
        start: &Path,
        invocation: Invocation,
    ) -> anyhow::Result<Command> {
        let installed = &self.program.cells[&cell.id];
        // These shell words set the run's variables. Each MPI or Slurm rank gets them too.
        let mut entrance = self.write_entrance(cell, invocation.name, invocation.env)?;
        let line = ranks::with_entrance(invocation.line, &entrance, start)
            .replace("{build}", &quoted_path(start));
        for word in invocation.tool {
            entrance = format!("{entrance} {}", quoted(word));
        }

        let mut command;
        if let Some(stopwatch) = self.stopwatch() {
            let timed = timed_from_within(&line, &entrance, start, &stopwatch);
            let wrapper = installed.wrapper.iter().map(String::as_str);
            let words = wrapper.chain(["sh", "-c", &timed]).map(quoted).join(" ");
            // It starts in our own folder, since a wrapper may name files by their paths from here.
            command = process::timed_shell(&format!("exec {words}"));
        } else {
            let line = quoted(&shell::in_place_of_shell(&line));
            let line = format!("exec {entrance} sh -c {line}");
            command = match self.slot {
                Some(_) => process::stoppable_shell(&line),
                None => process::timed_shell(&line),
            };
            command.current_dir(start);
        }
        if self.site.experiment.schedule().keeps_to_one_gpu {
            command.envs(self.site.gpu_env());
        }
        Ok(command)
    }

    /// Writes a script that sets `env`, the cell's variables and its library path. Returns the
    /// shell words to put before the command of this `name`, so that it runs with them.
    ///
    /// A script also works inside a wrapper or on another machine, which this process's variables
    /// do not reach.
    fn write_entrance(
        &self,
        cell: &Cell,
        name: &str,
        mut env: Environment,
    ) -> anyhow::Result<String> {
        drivers::make_links(self.scratch(), self.site.experiment.root(), cell)?;
        let mut folders = Vec::from_iter(drivers::link_folder(self.scratch(), cell));
        folders.extend(self.library_folders(&self.program.cells[&cell.id]));
        // The tracer library lies there, and is preloaded by its name alone.
        folders.push(self.scratch().to_owned());
        let library_path = std::env::join_paths(folders)?;
        env.prepend("LD_LIBRARY_PATH", library_path.to_string_lossy());

        // The variables that choose a GPU are left out: which GPUs a rank sees is for its launcher
        // to say. The run's own variables go over the cell's.
        let of_run = std::mem::take(&mut env.values);
        for (name, value) in self.site.cell_env(cell) {
            env.set(&name, value.to_string_lossy());
        }
        env.values.extend(of_run);

        let script = self.scratch().join(match self.slot {
            Some(slot) => format!("enter-{name}-{slot}"),
            None => format!("enter-{name}"),
        });
        fs_err::write(&script, env.script())?;
        Ok(format!("sh {}", quoted_path(&script)))
    }

    /// The full paths of the folders in which the bundle carries a program's libraries.
    pub(super) fn library_folders(&self, installed: &ProgramInCell) -> Vec<PathBuf> {
        let root = self.site.experiment.root();
        let folders = installed.library_folders.iter();
        folders.map(|folder| root.join(folder)).collect()
    }

    /// The file in which a run notes when it starts and ends, if runs are timed from within. They
    /// all are where any cell runs behind a wrapper, such as a container, whose own start-up is no
    /// part of the program's wall time.
    fn stopwatch(&self) -> Option<PathBuf> {
        let has_wrapper = self
            .program
            .cells
            .values()
            .any(|installed| !installed.wrapper.is_empty());
        has_wrapper.then(|| self.scratch().join("times"))
    }

    /// The wall time of the last run, if it wrote its own start and end to a file. Runs do that
    /// where a toolkit has a wrapper, such as a container, whose start-up must not count.
    pub(super) fn read_stopwatch(&self) -> Option<Duration> {
        let times = std::fs::read_to_string(self.stopwatch()?).ok()?;
        let (start, end) = times
            .lines()
            .filter_map(|line| line.parse::<u64>().ok())
            .collect_tuple()?;
        end.checked_sub(start).map(Duration::from_nanos)
    }
}

/// A shell line that runs `line` in the folder `start`, after the words `entrance`, which set its
/// variables. It writes the time in nanoseconds to the file `stopwatch` before, and again after a
/// success, so that the start-up of a wrapper around it is not timed.
fn timed_from_within(line: &str, entrance: &str, start: &Path, stopwatch: &Path) -> String {
    let line = quoted(line);
    let start = quoted_path(start);
    let file = quoted_path(stopwatch);
    format!("cd {start} && date +%s%N >{file} && {entrance} sh -c {line} && date +%s%N >>{file}")
}

/// A path as one word for a shell.
fn quoted_path(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}
