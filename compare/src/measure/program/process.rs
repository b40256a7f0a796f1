//! One run of a program, in a folder of its own, so that it can write without touching the bundle.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use import::Imported;
use model::bundle::BuiltProgram;
use model::cell::Cell;
use model::files;
use model::problem::Problem;
use model::quantity::Span;
use rustix::process::{Pid, Signal, kill_process_group};
use walkdir::WalkDir;

use crate::interrupt;
use crate::measure::round::{Site, Stop};
use crate::shell::{self, quoted, search_first};

const USUAL_TIMEOUT: Span = Span(Duration::from_secs(600));
/// What a shell exits with.
const NOT_EXECUTABLE: i32 = 126;
/// A larger file is only linked to.
const LARGEST_COPY: u64 = 100_000_000;

pub struct Finished {
    pub wall: Duration,
    /// Its standard output and standard error, unless one is too long to read.
    pub printed: Option<[String; 2]>,
    /// The last of both its streams.
    pub log: String,
    /// The benchmarks in the file that `results` names.
    pub results: Option<Imported>,
}

pub struct Launcher<'a> {
    pub site: &'a Site<'a>,
    program: &'a BuiltProgram,
}

impl<'a> Launcher<'a> {
    pub fn new(site: &'a Site<'a>, program: &'a BuiltProgram) -> Self {
        Self { site, program }
    }

    pub fn run(&self, cell: &Cell, env: &[(OsString, OsString)]) -> Result<Result<Finished, Problem>, Stop> {
        let (root, installed) = (&self.site.bundle.root, &self.program.cells[&cell.id]);
        // The same path in every cell, in case the program prints it.
        let folder = self.site.scratch.join("run");
        let _ = std::fs::remove_dir_all(&folder);
        installed.folders.iter().try_for_each(|layer| mirror(&root.join(layer), &folder))?;
        // One that came with the project would be taken for this run's.
        let results = self.program.results.as_ref().map(|file| folder.join(&file.0));
        results.iter().for_each(|stale| drop(std::fs::remove_file(stale)));

        let libraries = installed.library_folders.iter().map(|folder| root.join(folder));
        let libraries = libraries.chain([self.site.scratch.to_owned()]);
        let (mut out, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command =
            shell::tethered_shell(&installed.run.replace("{build}", &quoted(&folder.to_string_lossy())));
        command.current_dir(&folder).env("LD_LIBRARY_PATH", search_first("LD_LIBRARY_PATH", libraries)?);
        command.envs(self.site.env_for(cell)).envs(env.iter().cloned());
        command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(errors.try_clone()?);

        let timeout = self.program.timeout.unwrap_or(USUAL_TIMEOUT);
        let ended = wait(&mut command, timeout.0)?;
        let log = format!("{}\n{}", files::tail_of(&mut out), files::tail_of(&mut errors)).trim().to_owned();
        let failed = |reason: String| Ok(Err(Problem::Failed { reason, log: log.clone() }));
        let wall = match ended {
            Some((status, wall)) if status.success() => wall,
            Some((status, _)) if status.code() == Some(NOT_EXECUTABLE) => {
                return failed(format!(
                    "failed ({status}); check that it is executable, and that TMPDIR is not mounted noexec"
                ));
            }
            Some((status, _)) => return failed(format!("failed ({status})")),
            None => {
                return failed(format!(
                    "hung: still running after {timeout}; if it is only slow, raise `timeout`"
                ));
            }
        };
        let results = match results.as_deref().map(import::read).transpose() {
            Ok(results) => results,
            Err(error) => return failed(format!("its `results` cannot be read: {error:#}")),
        };
        let fits = out.metadata()?.len().max(errors.metadata()?.len()) <= files::LONGEST_LOG;
        let printed = fits.then(|| [&mut out, &mut errors].map(files::read_log));
        Ok(Ok(Finished { wall, printed, log, results }))
    }
}

/// Copies, so that a run can change its input and the next still finds it as it was.
fn mirror(layer: &Path, folder: &Path) -> Result<(), Stop> {
    fs_err::create_dir_all(folder)?;
    for entry in WalkDir::new(layer).min_depth(1).into_iter().flatten() {
        let place = folder.join(entry.path().strip_prefix(layer)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(place)?;
        } else if place.exists() {
            continue;
        } else if entry.metadata()?.len() > LARGEST_COPY {
            symlink(entry.path(), place)?;
        } else {
            fs_err::copy(entry.path(), place)?;
        }
    }
    Ok(())
}

/// `None` if it was still running at the time-out. Whatever it started is ended either way.
fn wait(
    command: &mut std::process::Command,
    timeout: Duration,
) -> Result<Option<(ExitStatus, Duration)>, Stop> {
    let started = Instant::now();
    let mut child = command.spawn()?;
    let (group, (sender, receiver)) = (Pid::from_child(&child), mpsc::channel());
    // A thread, so that the time is read the moment it ends and not at the next poll.
    let waiter =
        std::thread::spawn(move || sender.send(child.wait().map(|status| (status, started.elapsed()))));
    let ended = loop {
        match receiver.recv_timeout(interrupt::POLL) {
            Ok(ended) => break Some(ended),
            Err(_) if interrupt::interrupted() || started.elapsed() > timeout => break None,
            Err(_) => {}
        }
    };
    let _ = kill_process_group(group, Signal::KILL);
    let _ = waiter.join();
    if let Some(Ok((status, _))) = ended {
        interrupt::await_after(status);
    }
    if interrupt::interrupted() { Err(Stop::Interrupted) } else { Ok(ended.transpose()?) }
}
