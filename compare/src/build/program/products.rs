//! What a build made that running the program may need.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use itertools::Itertools;
use machine_code::elf;
use model::problem::Problem;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::confirm;
use super::project::Builder;
use super::stand_in::StandIn;
use super::tree::{has_device_code, is_executable};
use crate::build::cost::Cost;

const INTERMEDIATE_EXTENSIONS: [&str; 8] = ["o", "obj", "a", "d", "cmake", "make", "ninja", "rsp"];
const INTERMEDIATE_NAMES: [&str; 5] =
    ["CMakeFiles", "CMakeCache.txt", "Makefile", "_deps", "compile_commands.json"];

/// When each file in a folder was last written.
pub struct FileTimes(HashMap<PathBuf, Option<SystemTime>>);

impl FileTimes {
    pub fn of(folder: &Path) -> Self {
        let wanted = |entry: &DirEntry| {
            let named = INTERMEDIATE_NAMES.iter().any(|name| entry.file_name() == *name);
            let extension = entry.path().extension().unwrap_or_default();
            entry.depth() == 0 || !named && !INTERMEDIATE_EXTENSIONS.iter().any(|known| extension == *known)
        };
        let files = WalkDir::new(folder)
            .into_iter()
            .filter_entry(wanted)
            .flatten()
            .filter(|entry| entry.path().is_file());
        let written = |entry: &DirEntry| entry.metadata().ok()?.modified().ok();
        Self(files.map(|entry| (entry.path().to_owned(), written(&entry))).collect())
    }

    /// The files that are new or changed since these times.
    pub fn products(&self, folder: &Path) -> Vec<PathBuf> {
        let now = Self::of(folder).0.into_iter();
        now.filter(|(path, written)| self.0.get(path) != Some(written))
            .map(|(path, _)| path)
            .sorted()
            .collect()
    }
}

/// The libraries that these files load from their own library paths or from `folders`.
pub fn libraries_for(files: &[PathBuf], folders: Vec<PathBuf>) -> Result<Vec<(String, PathBuf)>> {
    let mut libraries = Vec::new();
    for file in files.iter().filter(|file| elf::section(file, ".dynamic").is_some()) {
        let folders = [folders.clone(), elf::library_path(file)?].concat();
        for (name, path) in elf::libraries_to_carry(file, &folders)? {
            libraries.push((name, fs_err::canonicalize(path)?));
        }
    }
    Ok(libraries.into_iter().unique_by(|(name, _)| name.clone()).collect())
}

/// Confirms that the cell took effect, and frees the binaries of the folders they were built in.
pub fn keep(
    built: &[PathBuf],
    output: &Path,
    builder: &Builder,
    stand_in: &StandIn,
) -> Result<Result<Products, Problem>> {
    let place = |path: &PathBuf| path.strip_prefix(output).unwrap_or(path).to_owned();
    let binaries = built.iter().filter(|path| !path.is_symlink() && has_device_code(path)).collect_vec();
    if let Err(complaint) = confirm::confirm(&binaries, builder, stand_in) {
        return Ok(Err(Problem::failed(format!("refusing to compare: {complaint}"))));
    }

    let mut libraries =
        libraries_for(built, [stand_in.library_folders(), builder.tools.toolkit.library_dirs()].concat())?;
    // The build's own travel with it. Any other from the copy of the source is about to be deleted.
    libraries.retain(|(name, _)| !built.iter().any(|path| path.ends_with(name)));
    let mut files = built.iter().map(|path| (place(path), path.clone())).collect_vec();
    let scratch = fs_err::canonicalize(stand_in.tool("").join("../.."))?;
    files.extend(
        libraries
            .extract_if(.., |(_, path)| path.starts_with(&scratch))
            .map(|(name, path)| (name.into(), path)),
    );
    for path in built.iter().filter(|path| !path.is_symlink() && elf::section(path, ".dynamic").is_some()) {
        elf::set_library_path(path, "$ORIGIN")?;
    }

    let runnable = |path: &&&PathBuf| {
        let library = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
        !library && is_executable(path)
    };
    let executable = binaries.iter().filter(runnable).exactly_one().ok().map(|path| place(path));
    let binaries = binaries.into_iter().map(place).collect();
    Ok(Ok(Products { files, libraries, binaries, executable, ..Products::default() }))
}

/// A program as built for one cell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Products {
    /// Each file's place below `{build}`, and where it is now.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Shared libraries from outside the build, by the name that they are loaded by.
    pub libraries: Vec<(String, PathBuf)>,
    /// Those of `files` that hold device code.
    pub binaries: Vec<PathBuf>,
    /// What `{executable}` stands for, where there is only one to choose.
    pub executable: Option<PathBuf>,
    /// How someone with only the toolkit would build it.
    pub commands: Vec<String>,
    pub cost: Option<Cost>,
}

impl Products {
    pub fn device_code(&self) -> impl Iterator<Item = &(PathBuf, PathBuf)> {
        self.files.iter().filter(|(place, _)| self.binaries.contains(place))
    }
}
