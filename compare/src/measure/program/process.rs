//! One run of a program, in a folder of its own, so that it can write without touching the bundle.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use import::Imported;
use itertools::Itertools;
use model::bundle::{BuiltProgram, Installed};
use model::cell::{Cell, Participant};
use model::files;
use model::problem::Problem;
use model::python::Interpreter;
use model::quantity::Span;
use output::WrittenFiles;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::imports::Imports;
use super::launch::{self, Environment};
use super::written::Listing;
use super::{script, triton_ptxas};
use crate::measure::round::{Site, Stop};
use crate::process::{self, Ending};
use crate::python::Located;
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
    /// Where they were asked for.
    pub written: Option<WrittenFiles>,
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
        let mut command = process::timed_shell(&format!("exec {line}"));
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

    /// Where each run has its copy of the project. It is the same in every cell, in case the program prints it.
    fn run_folder(&self) -> PathBuf {
        self.scratch().canonicalize().unwrap_or(self.scratch().into()).join("run")
    }

    /// The folder that `{build}` stands for, and that a run starts in.
    fn start_folder(&self, installed: &Installed) -> PathBuf {
        let subfolder = installed.project.iter().flat_map(|project| &project.subfolder.0);
        self.run_folder().iter().chain(subfolder).collect()
    }

    /// Makes a fresh copy of the program and its project, and returns the folder to start in.
    fn lay_out(&self, installed: &Installed) -> Result<PathBuf, Stop> {
        let (bundle, top) = (&self.site.bundle.root, self.run_folder());
        let _ = std::fs::remove_dir_all(&top);
        let folder = self.start_folder(installed);
        for layer in &installed.folders {
            mirror(&bundle.join(layer), &folder)?;
        }
        if let Some(project) = &installed.project {
            mirror(&bundle.join(&project.folder), &top)?;
        }
        Ok(folder)
    }

    fn enter_python(&self, env: &mut Environment, installed: &Installed, cell: &Cell) -> anyhow::Result<()> {
        let Some(interpreter) = &installed.python else { return Ok(()) };
        let located = script::locate(interpreter, &self.site.bundle.root)?;
        if let Some(project) = &installed.project {
            env.values.insert("CUDA_COMPARE_ORIGIN".into(), project.origin.display().to_string());
            env.values.insert("CUDA_COMPARE_COPY".into(), self.run_folder().display().to_string());
            // A package that was installed from the checkout must not hide the commit's own.
            if cell.commit.is_some() && !has_local_packages(interpreter) {
                let tops = [self.run_folder().join(&project.subfolder.0), self.run_folder()];
                let folders = tops.iter().flat_map(|top| [top.join("src"), top.clone()]).unique();
                env.values.insert(
                    "CUDA_COMPARE_OWN_PACKAGES".into(),
                    std::env::join_paths(folders)?.to_string_lossy().into(),
                );
            }
        }
        script::equip(env, interpreter, &located, cell, self.site.scratch)
    }

    /// `None` unless it is a script, and its environment can be had.
    pub fn python_of(&self, cell: &Cell) -> Option<Located> {
        script::locate(self.program.cells.get(&cell.id)?.python.as_ref()?, &self.site.bundle.root).ok()
    }

    /// Those that a run may print, and that differ from cell to cell.
    pub fn own_paths(&self, cell: &Cell) -> Vec<PathBuf> {
        let libraries =
            self.program.cells.get(&cell.id).into_iter().flat_map(|installed| &installed.library_folders);
        let caches = [cell.id.itself(), cell.id.control()]
            .map(|member| script::own_folder(self.site.scratch, &member));
        // Ready executables may have different names, and a program may print its own.
        let executable = self.program.cells.get(&cell.id).and_then(|installed| {
            let first_word = shlex::Shlex::new(&installed.run).next()?;
            Some(self.start_folder(installed).join(first_word.strip_prefix("{build}/")?))
        });
        libraries.map(|folder| self.site.bundle.root.join(folder)).chain(caches).chain(executable).collect()
    }

    /// For a script's first run, which has just ended and has left its reports in `folder`. It fails unless what
    /// ran is what the cell is about. Returns what the script loaded.
    pub fn check_first_run(
        &self,
        cell: &Cell,
        member: &Participant,
        interpreter: &Interpreter,
        folder: &Path,
    ) -> anyhow::Result<BTreeMap<String, String>> {
        let located = script::locate(interpreter, &self.site.bundle.root)?;
        let imports = Imports::read(folder)?;
        imports.check_prefix(&located)?;
        if cell.commit.is_some() {
            imports.check_own_code(&self.program.cells[&cell.id], &located, &self.run_folder())?;
        }
        let start = self.start_folder(&self.program.cells[&cell.id]);
        let own_cache = script::own_folder(self.site.scratch, member).join(script::TRITON_CACHE);
        let cache = cell.env.get(script::TRITON_CACHE).map_or(own_cache, |path| start.join(path));
        let of_wheel = triton_ptxas::of_swapped_wheel(interpreter, &located);
        triton_ptxas::check(&self.site.bundle.manifest.design, cell, of_wheel, &cache, &start)?;
        imports.versions(interpreter, &located, &self.run_folder())
    }

    pub fn run(&self, cell: &Cell, mut env: Environment) -> Result<Result<Finished, Problem>, Stop> {
        let installed = &self.program.cells[&cell.id];
        if let Err(error) = self.enter_python(&mut env, installed, cell) {
            return if crate::interrupt::interrupted() {
                Err(Stop::Interrupted)
            } else {
                Ok(Err(Problem::Unavailable(format!("{error:#}"))))
            };
        }
        let folder = self.lay_out(installed)?;
        // One that came with the project would be taken for this run's.
        let results = self.program.results.as_ref().map(|file| folder.join(&file.0));
        results.iter().for_each(|stale| drop(std::fs::remove_file(stale)));

        let before = env.lists_written_files.then(|| Listing::of(&self.run_folder()));
        let (mut out, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = self.command(cell, &folder, env)?;
        command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(errors.try_clone()?);

        let timeout = self.program.timeout.unwrap_or(USUAL_TIMEOUT);
        let ending = process::run(&mut command, Some(timeout.0))?;
        let log = format!("{}\n{}", files::tail_of(&mut out), files::tail_of(&mut errors)).trim().to_owned();
        let failed = |reason: String| Ok(Err(Problem::Failed { reason, log: log.clone() }));
        let process::Finished { status, wall, .. } = match ending {
            Ending::Finished(finished) => finished,
            Ending::TimedOut => {
                return failed(format!(
                    "hung: still running after {timeout}; if it is only slow, raise `timeout`"
                ));
            }
            Ending::Interrupted => return Err(Stop::Interrupted),
        };
        if status.code() == Some(NOT_EXECUTABLE) {
            return failed(format!(
                "failed ({status}); check that it is executable, and that TMPDIR is not mounted noexec"
            ));
        }
        if !status.success() {
            return failed(format!("failed ({status})"));
        }
        let wall = self.time_within().unwrap_or(wall);
        let reported = match results.as_deref().map(import::read).transpose() {
            Ok(reported) => reported,
            Err(error) => return failed(format!("its `results` cannot be read: {error:#}")),
        };
        let fits = out.metadata()?.len().max(errors.metadata()?.len()) <= files::LONGEST_LOG;
        let printed = fits.then(|| [&mut out, &mut errors].map(files::read_log));
        // Its times are judged, so it is not one of the files that merely differ.
        results.iter().for_each(|file| drop(std::fs::remove_file(file)));
        let written = before.map(|before| before.written_since(&self.run_folder()));
        Ok(Ok(Finished { wall, printed, log, results: reported, written }))
    }
}

fn has_local_packages(interpreter: &Interpreter) -> bool {
    interpreter.layers.iter().any(|layer| layer.local_packages.is_some())
}

/// Copies, so that a run can change its input and the next still finds it as it was. What `folder` has already stays.
fn mirror(layer: &Path, folder: &Path) -> Result<(), Stop> {
    fs_err::create_dir_all(folder)?;
    let mut entries = WalkDir::new(layer).min_depth(1).into_iter();
    while let Some(Ok(entry)) = entries.next() {
        let place = folder.join(entry.path().strip_prefix(layer)?);
        if entry.file_type().is_dir() && place.is_file() {
            // CMake has made an executable that has the name of its sources' folder.
            entries.skip_current_dir();
        } else if entry.file_type().is_dir() {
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
