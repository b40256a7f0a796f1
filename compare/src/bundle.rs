//! A folder of built cells plus the executable: all that a GPU machine needs.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cuda_shim::Process;
use indexmap::IndexMap;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::code::Code;
use crate::design::Design;
use crate::error::bad_input;
use crate::files;
use crate::matrix::{Check, Figure, Inside, Pattern, Program};
use crate::problem::{Problem, ProblemKind};
use crate::quantity::Span;
use crate::stored::{Stamp, Stored};

const MANIFEST: &str = "bundle.json";
/// Where the header, the shim and the probes stand among the sources.
pub const SUPPORT_SOURCES: &str = "cuda-compare";
pub const EXECUTABLE: &str = "cuda-compare";
/// From `cells/TOOLKIT/FLAGS/` to that toolkit's libraries. No flag set's name has an `@`.
pub const LIBRARY_PATH: &str = "$ORIGIN/../@lib";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: Stamp,
    pub design: Design,
    pub contents: Contents,
    pub budget: Span,
    /// Rounds that are held whatever the budget.
    #[serde(skip)]
    pub least_rounds: u32,
    /// Whether a program's `wall` is worth more runs only to show that it is the same.
    #[serde(skip)]
    pub thorough: bool,
    /// Set where benchmarks of different lengths are to be timed alike.
    #[serde(skip)]
    pub largest_batch: Option<u32>,
    /// How long a worker may take over one request.
    pub timeout: Span,
    /// The SHA-256 of each file that is measured or loaded.
    pub files: BTreeMap<String, String>,
}

/// What was built. A result keeps a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Contents {
    pub libraries: Vec<Library>,
    pub programs: Vec<BuiltProgram>,
    pub code: Code,
    /// The text of the benchmarks' sources, by name.
    pub sources: BTreeMap<String, String>,
    /// The git commit of the matrix's folder, with `-dirty` if files there had been changed.
    pub revision: Option<String>,
}

/// One module's shared library in every cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    pub name: String,
    pub benchmarks: IndexMap<String, Process>,
    /// By cell, relative to the bundle.
    pub paths: BTreeMap<String, String>,
    /// By cell.
    pub failures: BTreeMap<String, Problem>,
    pub ingredients: Ingredients,
}

/// What a library is made of, apart from the shim. Files and folders go by their names in `sources`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ingredients {
    pub files: Vec<String>,
    /// Those that are compiled.
    pub sources: Vec<String>,
    pub include: Vec<String>,
    pub flags: Vec<String>,
    pub libraries: Vec<String>,
}

/// One program in every cell, and how to run it. docs/programs.md explains the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BuiltProgram {
    pub name: String,
    pub figures: Vec<Figure>,
    pub check: Option<Check>,
    pub ignore: Vec<Pattern>,
    pub results: Option<Inside>,
    pub trace: bool,
    pub timeout: Option<Span>,
    /// Relative to the bundle, as all paths here are.
    pub cupti: Option<String>,
    pub cells: BTreeMap<String, Installed>,
    pub failures: BTreeMap<String, Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Installed {
    /// Laid over each other, these make `{build}`.
    pub folders: Vec<String>,
    pub library_folders: Vec<String>,
    /// The files that hold device code, by the name that their generated code goes by.
    pub binaries: BTreeMap<String, Carried>,
    /// A shell command.
    pub run: String,
    /// How to build it by hand.
    pub commands: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Carried {
    pub path: String,
    pub sha256: String,
}

impl BuiltProgram {
    pub fn of(program: &Program) -> Self {
        Self {
            name: program.name.0.clone(),
            figures: program.figures.clone(),
            check: program.check,
            ignore: program.ignore.clone(),
            results: program.results.clone(),
            trace: program.trace.unwrap_or(true),
            timeout: program.timeout,
            cupti: None,
            cells: BTreeMap::new(),
            failures: BTreeMap::new(),
        }
    }
}

impl Library {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A library that built nowhere has no benchmarks to name, and stands for them.
    pub fn listed(&self) -> impl Iterator<Item = (&String, Process)> {
        let stand_in = self.benchmarks.is_empty().then_some((&self.name, Process::Shared));
        self.benchmarks.iter().map(|(name, process)| (name, *process)).chain(stand_in)
    }
}

impl Contents {
    /// Each cell that lacks something, and why.
    pub fn failures(&self) -> impl Iterator<Item = (&String, &Problem)> {
        let programs = self.programs.iter().flat_map(|program| &program.failures);
        let all = self.libraries.iter().flat_map(|library| &library.failures).chain(programs);
        all.filter(|(_, problem)| problem.kind != ProblemKind::Skipped)
    }

    /// Of a binary whose generated code was read.
    pub fn path_of(&self, cell: &str, library: &str) -> Option<&String> {
        let mut installed = self.programs.iter().filter_map(|program| program.cells.get(cell));
        let of_program = installed.find_map(|it| Some(&it.binaries.get(library)?.path));
        of_program.or_else(|| self.libraries.iter().find(|it| it.name == library)?.paths.get(cell))
    }

    pub fn has_anything_to_run(&self) -> bool {
        self.libraries.iter().any(|library| !library.paths.is_empty())
            || self.programs.iter().any(|program| !program.cells.is_empty())
    }
}

impl Manifest {
    /// Tells one build from another.
    pub fn digest(&self) -> String {
        files::digest(self.files.iter().flat_map(|(name, digest)| [name, digest]))
    }
}

impl Stored for Manifest {
    const KIND: &str = "bundle";
    const SCHEMA: u32 = 2;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.format
    }

    fn migrate(&mut self, _: &str) -> serde_json::Result<()> {
        crate::result::migration::find_left_out(&mut self.design);
        Ok(())
    }
}

pub struct Bundle {
    pub root: PathBuf,
    pub manifest: Manifest,
}

impl Bundle {
    pub fn is_at(path: &Path) -> bool {
        path.join(MANIFEST).is_file()
    }

    pub fn open(root: &Path) -> Result<Self> {
        if !Self::is_at(root) {
            return Err(bad_input!(
                "{} is not a bundle: it has no {MANIFEST}. Make one with `cuda-compare build -o BUNDLE`",
                root.display()
            ));
        }
        let path = root.join(MANIFEST);
        let manifest = Manifest::parse(&files::read_text(&path, files::DATA_LIMIT)?, &path)?;
        manifest.files.par_iter().try_for_each(|(name, digest)| {
            let state = match files::file_digest(&root.join(name)) {
                Ok(found) if found == *digest => return Ok(()),
                Ok(_) => "is not the file that was built",
                Err(_) => "is missing",
            };
            Err(bad_input!("{} {state}; copy or build the bundle again", root.join(name).display()))
        })?;
        Ok(Self { root: fs_err::canonicalize(root)?, manifest })
    }
}

/// A bundle being written beside its destination, which it replaces only once it is whole.
pub struct Staging {
    scratch: TempDir,
    destination: PathBuf,
    files: BTreeMap<String, String>,
}

impl Staging {
    pub fn new(destination: &Path) -> Result<Self> {
        let ours = |entry: std::io::Result<std::fs::DirEntry>| {
            entry.is_ok_and(|entry| {
                [MANIFEST, EXECUTABLE, "cells"].iter().any(|name| entry.file_name() == *name)
            })
        };
        let replaceable = |mut entries: std::fs::ReadDir| match Bundle::is_at(destination) {
            true => entries.all(ours),
            false => entries.next().is_none(),
        };
        if destination.exists() && !destination.read_dir().is_ok_and(replaceable) {
            return Err(bad_input!(
                "{} holds files that are not a bundle's; move them, or name another folder",
                destination.display()
            ));
        }
        let destination = destination.canonicalize().or_else(|_| std::path::absolute(destination))?;
        let folder = files::folder_of(&destination);
        fs_err::create_dir_all(folder)?;
        let scratch = tempfile::Builder::new().prefix(".cuda-compare-").tempdir_in(folder);
        let scratch = scratch.with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { scratch, destination, files: BTreeMap::new() })
    }

    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    /// Copies, since a link would let a change to the bundle reach the cache.
    pub fn add(&mut self, name: &str, source: &Path) -> Result<()> {
        if !self.files.contains_key(name) {
            let path = self.root().join(name);
            fs_err::create_dir_all(files::folder_of(&path))?;
            fs_err::copy(source, &path)?;
            self.files.insert(name.into(), files::file_digest(&path)?);
        }
        Ok(())
    }

    pub fn finish(self, mut manifest: Manifest) -> Result<Bundle> {
        let root = self.root();
        manifest.files = self.files;
        manifest.save(&root.join(MANIFEST))?;
        fs_err::copy(crate::worker::OWN_EXECUTABLE, root.join(EXECUTABLE))?;
        fs_err::set_permissions(root.join(EXECUTABLE), std::fs::Permissions::from_mode(0o755))?;
        files::replace_folder(&root, &self.destination, &self.scratch.path().join("old"))?;
        Ok(Bundle { root: fs_err::canonicalize(self.destination)?, manifest })
    }
}
