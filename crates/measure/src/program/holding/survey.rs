//! Observes a traced run that is not held, to learn whether the program's runs can be.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use model::cell::Participant;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::FOLDER_VARIABLE;
use crate::program::environment::Environment;
use crate::program::launcher::Launcher;
use crate::program::python;
use crate::program::session::TracedRun;
use crate::round::ByParticipant;

/// The name under which the library of `tracer/writes.c` is preloaded.
const WRITE_WATCHER: &str = "libcuda-compare-writes.so";

/// The folder in which one run notes when it creates its context, and which files it writes.
pub struct Survey {
    folder: TempDir,
}

/// What the survey of one run found.
pub struct Findings {
    /// The time from the run's start until it first asked for a context.
    pub start_up: Duration,
    /// How many kernels and copies it ran.
    pub launches: u64,
    /// The peak host memory of its largest process.
    pub peak_bytes: u64,
    /// The size of its folder once it had ended.
    pub folder_bytes: u64,
    /// A file that it left outside its folder, which a later run might read.
    pub left_file: Option<PathBuf>,
    /// All that it wrote outside its folder.
    written_outside: BTreeSet<PathBuf>,
    /// Why such a run cannot be held, whatever the others do.
    objection: Option<&'static str>,
}

impl Survey {
    /// Adds what a survey takes to the variables `env` of a traced run. `scratch` must be on the
    /// run's library path.
    pub fn begin(scratch: &Path, env: &mut Environment) -> Result<Self> {
        let folder = tempfile::tempdir_in(scratch)?;
        fs_err::write(folder.path().join("released"), "")?;
        let library = scratch.join(WRITE_WATCHER);
        if !library.exists() {
            fs_err::write(library, cuda_shim::WRITE_WATCHER)?;
        }
        env.set_path(FOLDER_VARIABLE, folder.path());
        env.append("LD_PRELOAD", WRITE_WATCHER);
        Ok(Self { folder })
    }

    /// Reads what the run has noted. Call it as soon as the run has ended.
    pub fn findings(
        self,
        launcher: &Launcher,
        participant: &Participant,
        traced: &TracedRun,
    ) -> Findings {
        let written_outside = self.written_outside(launcher, participant);
        let objection = if traced.trace.doubt.is_some() {
            Some("its trace may lack work")
        } else {
            self.objection_to_arrivals()
        };
        Findings {
            start_up: self.start_up().unwrap_or_default(),
            launches: traced.trace.launches(),
            peak_bytes: traced.finished.peak_bytes,
            folder_bytes: size_of_folder(launcher.run_folder().top()),
            left_file: written_outside.iter().find(|path| path.is_file()).cloned(),
            written_outside,
            objection,
        }
    }

    /// The time from the start of the run's first process until one asked for a context.
    fn start_up(&self) -> Option<Duration> {
        let time_of = |name| {
            self.folder
                .path()
                .join(name)
                .metadata()
                .ok()?
                .modified()
                .ok()
        };
        time_of("arrivals")?
            .duration_since(time_of("started")?)
            .ok()
    }

    /// Why the run could not be held, going by how its processes came to their contexts.
    fn objection_to_arrivals(&self) -> Option<&'static str> {
        let arrivals = std::fs::read_to_string(self.folder.path().join("arrivals"));
        match arrivals.unwrap_or_default().lines().collect_vec()[..] {
            ["ready"] => None,
            ["unwatched"] => {
                Some("it replaces LD_PRELOAD, so the files that it writes are not known")
            }
            [_, _, ..] => Some("several of its processes use the GPU"),
            _ => Some("it gets its context before the tracer can hold it"),
        }
    }

    /// The files that the run wrote outside its own folder, apart from those that are safe to share.
    fn written_outside(&self, launcher: &Launcher, participant: &Participant) -> BTreeSet<PathBuf> {
        let harmless_folders = [
            launcher.run_folder().top(),
            self.folder.path(),
            // The driver uses its cache only once it has a context, and so in the run's own turn.
            &launcher.site.usual_ptx_cache(),
            &python::own_folder(launcher.site.scratch, participant).join(python::DRIVER_CACHE),
            Path::new("/proc"),
            Path::new("/sys"),
        ]
        .map(|folder| folder.canonicalize().unwrap_or(folder.into()));
        let list = std::fs::read(self.folder.path().join("written")).unwrap_or_default();
        list.split(|byte| *byte == 0)
            .map(|bytes| PathBuf::from(OsStr::from_bytes(bytes)))
            .filter(|path| path.is_absolute() && !is_bytecode(path))
            .filter(|path| {
                !harmless_folders
                    .iter()
                    .any(|folder| path.starts_with(folder))
            })
            .collect()
    }
}

/// Why a program cannot be held, going by the surveys of all its participants.
pub fn objection(surveyed: &ByParticipant<Findings>) -> Option<String> {
    if let Some(objection) = surveyed.values().find_map(|findings| findings.objection) {
        return Some(objection.into());
    }
    let all_written = surveyed
        .values()
        .flat_map(|findings| &findings.written_outside);
    if let Some(shared) = all_written.duplicates().next() {
        return Some(format!("more than one writes {}", shared.display()));
    }
    for (participant, findings) in surveyed {
        if let Some(of_cell) = surveyed.get(&participant.cell.itself())
            && of_cell.launches != findings.launches
        {
            return Some("the number of its launches varies".into());
        }
    }
    None
}

/// Whether this is a file of Python's bytecode, or the draft of one. Python replaces those in one
/// step, and checks them against their sources.
fn is_bytecode(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".pyc") || name.contains(".pyc.")
}

/// The bytes in all the files of a folder, at any depth.
fn size_of_folder(folder: &Path) -> u64 {
    let entries = WalkDir::new(folder).into_iter().flatten();
    entries
        .filter_map(|entry| entry.metadata().ok())
        .map(|metadata| metadata.len())
        .sum()
}
