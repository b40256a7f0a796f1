//! Keeps a project's build to its own copy.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;

use crate::process::Confinement;
use crate::snapshot::{Kind, Snapshot, Status};

/// These would lead a tool's products into a folder that other cells use too. Without them, the tool writes into
/// the copy or into `XDG_CACHE_HOME`, which is the build's own.
const SHARED_FOLDER_VARIABLES: [&str; 5] =
    ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR", "TORCH_EXTENSIONS_DIR"];
/// These belong to the `make` that started cuda-compare, if one did.
const MAKE_VARIABLES: [&str; 3] = ["MAKEFLAGS", "MFLAGS", "MAKELEVEL"];
/// A compiler cache does not see the flags that the stand-in adds, and would give one cell another's objects.
const NO_COMPILER_CACHE: [(&str, &str); 2] = [("CCACHE_DISABLE", "1"), ("SCCACHE_RECACHE", "1")];
/// Set this to see the guard that is used where the kernel has no Landlock.
const NO_LANDLOCK: &str = "CUDA_COMPARE_NO_LANDLOCK";
/// Of what lies behind one link that leaves the project.
const MOST_WATCHED: usize = 20_000;

pub struct Sandbox<'a> {
    snapshot: &'a Snapshot,
    /// The project, as a path in the snapshot.
    source: &'a Path,
    scratch: &'a Path,
    guard: Guard,
}

enum Guard {
    /// The kernel stops the build. This is the file with its rules.
    Landlock(PathBuf),
    /// The user's files as they were before the build, to be compared afterwards.
    Comparison(BTreeMap<PathBuf, Stamp>),
}

/// Changes whenever a file is written.
#[derive(PartialEq)]
struct Stamp {
    bytes: u64,
    changed: (i64, i64),
}

impl<'a> Sandbox<'a> {
    /// The build may write in `scratch` and in `also_writable`. A toolkit's wrapper cannot be confined, since
    /// starting a container takes rights that Landlock removes.
    pub fn new(
        snapshot: &'a Snapshot,
        source: &'a Path,
        scratch: &'a Path,
        also_writable: &Path,
        has_wrapper: bool,
    ) -> Result<Self> {
        for name in ["tmp", "cache"] {
            fs_err::create_dir_all(scratch.join(name))?;
        }
        let guard = if has_wrapper || std::env::var_os(NO_LANDLOCK).is_some() || !Confinement::is_supported()
        {
            Guard::Comparison(stamps(snapshot, source))
        } else {
            let own = [scratch, also_writable, Path::new("/dev"), Path::new("/proc")].map(PathBuf::from);
            let writable = own.into_iter().chain(download_folders()).collect();
            let rules = scratch.join("rules.json");
            Confinement { writable, hidden: originals(snapshot, source).into_iter().collect() }
                .save(&rules)?;
            Guard::Landlock(rules)
        };
        Ok(Self { snapshot, source, scratch, guard })
    }

    pub fn rules(&self) -> Option<&Path> {
        if let Guard::Landlock(rules) = &self.guard { Some(rules) } else { None }
    }

    /// Leads the paths in the command's arguments and variables into the `copy` of the project.
    pub fn prepare(&self, given: &Command, copy: &Path) -> Command {
        let redirect = |text: &std::ffi::OsStr| match text.to_str() {
            Some(text) => self.snapshot.redirect_to_copy(text, self.source, copy).into(),
            None => text.to_owned(),
        };
        let mut command = Command::new(given.get_program());
        command.args(given.get_args().map(redirect));
        command.envs(
            std::env::vars_os()
                .filter(|(name, _)| name != "HOME")
                .map(|(name, value)| (name, redirect(&value))),
        );
        command.envs(given.get_envs().filter_map(|(name, value)| Some((name, redirect(value?)))));
        if let Some(folder) = given.get_current_dir() {
            // Makefiles read `$(PWD)`, which only a shell keeps up to date.
            command.current_dir(folder).env("PWD", folder);
        }
        command.env("TMPDIR", self.scratch.join("tmp")).env("XDG_CACHE_HOME", self.scratch.join("cache"));
        command.envs(NO_COMPILER_CACHE).env("PYTHONDONTWRITEBYTECODE", "1");
        for name in SHARED_FOLDER_VARIABLES.iter().chain(&MAKE_VARIABLES) {
            command.env_remove(name);
        }
        command
    }

    /// Says so if the build, which printed `log`, tried to leave its copy.
    pub fn complaint(&self, log: &str, has_failed: bool) -> Option<String> {
        if let Guard::Comparison(before) = &self.guard {
            let after = stamps(self.snapshot, self.source);
            if let Some(path) =
                after.keys().chain(before.keys()).find(|path| before.get(*path) != after.get(*path))
            {
                return Some(format!(
                    "{} changed during the build. If the build wrote it, have it use relative paths; if you did, run again",
                    path.display()
                ));
            }
        }
        let denial = log.lines().find(|line| line.contains("Permission denied")).filter(|_| has_failed)?;
        Some(format!(
            "the build was stopped ({}). It works in a copy of the project, and may not write outside that or use \
             the originals. Have it use relative paths, and no link that leaves the project",
            denial.trim().trim_start_matches("error: ")
        ))
    }
}

/// Where package managers keep the sources that they download, which no cell changes.
fn download_folders() -> Vec<PathBuf> {
    let cargo = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or(std::env::home_dir().map(|home| home.join(".cargo")));
    cargo.into_iter().chain(std::env::var_os("CPM_SOURCE_CACHE").map(PathBuf::from)).collect()
}

/// The user's files that a build must not reach by their whole paths: what an earlier build may have left, and
/// for a commit, all that the checkout has another version of.
fn originals(snapshot: &Snapshot, source: &Path) -> Vec<PathBuf> {
    let own_executable = std::env::current_exe().unwrap_or_default();
    let compiled = snapshot.compiled_files(source).map(|path| snapshot.origin.join(path));
    let tracked = snapshot.revision.iter().flat_map(|revision| revision.files_of_checkout());
    compiled.chain(tracked).filter(|path| *path != own_executable).collect()
}

/// Of the project's files, and of what its links lead to. Files that git ignores count only if they are compiled,
/// since a log or an editor's file may change at any time.
fn stamps(snapshot: &Snapshot, source: &Path) -> BTreeMap<PathBuf, Stamp> {
    let mut paths = Vec::new();
    let mut folders = vec![snapshot.origin.join(source)];
    for (path, entry) in snapshot.below(source) {
        let original = snapshot.origin.join(path);
        match entry.kind {
            Kind::Folder => folders.push(original),
            Kind::Link => {
                let behind = WalkDir::new(original).into_iter().take(MOST_WATCHED).flatten();
                paths.extend(
                    behind
                        .map(walkdir::DirEntry::into_path)
                        .filter(|path| crate::snapshot::is_compiled(path)),
                );
            }
            Kind::File if entry.status == Status::Tracked => paths.push(original),
            Kind::File | Kind::Compiled | Kind::Elsewhere => {}
        }
    }
    let in_folders =
        folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten().map(|file| file.path());
    paths.extend(in_folders.filter(|path| crate::snapshot::is_compiled(path)));
    let stamp = |path: PathBuf| {
        let file = path.metadata().ok()?;
        Some((path, Stamp { bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }))
    };
    paths.into_iter().filter_map(stamp).collect()
}
