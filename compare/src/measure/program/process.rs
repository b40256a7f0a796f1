//! One run of a program, in a folder of its own, so that it can write without touching the bundle.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use import::Imported;
use itertools::Itertools;
use model::bundle::BuiltProgram;
use model::cell::Cell;
use model::files;
use model::problem::Problem;
use model::quantity::Span;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::launch::{self, Environment};
use super::script;
use crate::interrupt;
use crate::measure::round::{Site, Stop};
use crate::shell::{self, quoted};

pub const USUAL_TIMEOUT: Span = Span(Duration::from_secs(600));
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
    /// For ranks, which may run on machines that do not see this one's TMPDIR.
    shared: Option<TempDir>,
}

impl<'a> Launcher<'a> {
    pub fn new(site: &'a Site<'a>, program: &'a BuiltProgram) -> Self {
        let shared = || {
            let folder = toolkits::Store::open(true).ok()?.cache_dir().join("builds/scratch");
            std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempdir_in(folder)).ok()
        };
        let has_ranks = program.cells.values().any(|it| launch::starts_ranks(&it.run));
        Self { site, program, shared: has_ranks.then(shared).flatten() }
    }

    pub fn scratch(&self) -> &Path {
        self.shared.as_ref().map_or(self.site.scratch, TempDir::path)
    }

    /// A wrapper's own start-up is no part of `wall`. Where any cell has one, all are timed from within.
    fn stopwatch(&self) -> Option<PathBuf> {
        self.program.cells.values().any(|it| !it.wrapper.is_empty()).then(|| self.scratch().join("times"))
    }

    fn command(&self, cell: &Cell, folder: &Path, mut env: Environment) -> Result<Command, Stop> {
        let (root, installed) = (&self.site.bundle.root, &self.program.cells[&cell.id]);
        let text = |path: &Path| quoted(&path.to_string_lossy());
        let libraries = installed.library_folders.iter().map(|folder| root.join(folder));
        let libraries = std::env::join_paths(libraries.chain([self.scratch().to_owned()]))?;
        env.entries.push(("LD_LIBRARY_PATH", libraries.to_string_lossy().into(), true));
        // Which GPUs a rank sees is for its launcher to say.
        let own = self.site.cell_env(cell).map(|(name, value)| (name, value.to_string_lossy().into_owned()));
        env.values = own.chain(env.values).collect();
        let script = self.scratch().join("enter");
        fs_err::write(&script, env.script())?;

        let enter = format!("sh {}", text(&script));
        let line = launch::with_entrance(&installed.run, &enter, folder).replace("{build}", &text(folder));
        let line = match self.stopwatch().map(|file| text(&file)) {
            None => format!("{enter} sh -c {}", quoted(&shell::in_place_of_shell(&line))),
            Some(file) => {
                let (place, line) = (text(folder), quoted(&line));
                let timed = format!(
                    "cd {place} && date +%s%N >{file} && {enter} sh -c {line} && date +%s%N >>{file}"
                );
                installed.wrapper.iter().map(String::as_str).chain(["sh", "-c", &timed]).map(quoted).join(" ")
            }
        };
        let mut command = shell::tethered_shell(&format!("exec {line}"));
        // A wrapper may name files by their paths from here.
        if self.stopwatch().is_none() {
            command.current_dir(folder);
        }
        command.envs(self.site.gpu_env().into_iter().filter(|_| self.site.schedule.keeps_to_one_gpu));
        Ok(command)
    }

    fn time_within(&self) -> Option<Duration> {
        let times = std::fs::read_to_string(self.stopwatch()?).ok()?;
        let (start, end) = times.lines().filter_map(|it| it.parse::<u64>().ok()).collect_tuple()?;
        end.checked_sub(start).map(Duration::from_nanos)
    }

    pub fn run(&self, cell: &Cell, mut env: Environment) -> Result<Result<Finished, Problem>, Stop> {
        let (root, installed) = (&self.site.bundle.root, &self.program.cells[&cell.id]);
        if let Some(Err(error)) =
            installed.python.as_ref().map(|it| script::equip(&mut env, it, cell, self.site.scratch))
        {
            return Ok(Err(Problem::Unavailable(format!("{error:#}"))));
        }
        // The same path in every cell, in case the program prints it.
        let folder = self.scratch().join("run");
        let _ = std::fs::remove_dir_all(&folder);
        installed.folders.iter().try_for_each(|layer| mirror(&root.join(layer), &folder))?;
        // One that came with the project would be taken for this run's.
        let results = self.program.results.as_ref().map(|file| folder.join(&file.0));
        results.iter().for_each(|stale| drop(std::fs::remove_file(stale)));

        let (mut out, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = self.command(cell, &folder, env)?;
        command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(errors.try_clone()?);

        let timeout = self.program.timeout.unwrap_or(USUAL_TIMEOUT);
        let ended = wait(&mut command, timeout.0)?;
        let log = format!("{}\n{}", files::tail_of(&mut out), files::tail_of(&mut errors)).trim().to_owned();
        let failed = |reason: String| Ok(Err(Problem::Failed { reason, log: log.clone() }));
        let wall = match ended {
            Some((status, wall)) if status.success() => self.time_within().unwrap_or(wall),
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
fn wait(command: &mut Command, timeout: Duration) -> Result<Option<(ExitStatus, Duration)>, Stop> {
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
