//! What a build made that running the program may need.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use itertools::Itertools;
use machine_code::elf;
use model::bundle::Remarks;
use model::files;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::confirm;
use super::project::Builder;
use super::stand_in::StandIn;
use super::tree::{has_device_code, is_executable};
use crate::build::cost::Cost;

/// `nvcc -keep` leaves those from `.ii` on.
const INTERMEDIATE_ENDINGS: [&str; 15] = [
    ".o",
    ".obj",
    ".p",
    ".d",
    ".cmake",
    ".make",
    ".ninja",
    ".rsp",
    ".ii",
    ".cudafe1.c",
    ".cudafe1.cpp",
    ".cudafe1.gpu",
    ".stub.c",
    ".fatbin.c",
    ".module_id",
];
const INTERMEDIATE_NAMES: [&str; 9] = [
    "CMakeFiles",
    "CMakeCache.txt",
    "Makefile",
    "_deps",
    "compile_commands.json",
    ".git",
    "meson-private",
    "meson-logs",
    "meson-info",
];

/// When each file in a folder was last written.
pub struct FileTimes(HashMap<PathBuf, Option<SystemTime>>);

impl FileTimes {
    pub fn of(folder: &Path) -> Self {
        let wanted = |entry: &DirEntry| {
            let named = INTERMEDIATE_NAMES.iter().any(|name| entry.file_name() == *name);
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !named && !INTERMEDIATE_ENDINGS.iter().any(|it| name.ends_with(it))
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

/// Of copies, the one with the shortest path. Archives count only where nothing was linked from them.
fn with_device_code(built: &[PathBuf]) -> Vec<&PathBuf> {
    let files = || built.iter().filter(|path| !path.is_symlink());
    let holds_code = |path: &&PathBuf| machine_code::embedded(path).is_ok_and(|it| !it.targets.is_empty());
    let mut found = files().filter(|path| has_device_code(path)).collect_vec();
    if found.is_empty() {
        found.extend(
            files()
                .filter(|path| ["a", "fatbin", "cubin"].iter().any(|it| has_extension(path, it)))
                .filter(holds_code),
        );
    }
    let is_library = |path: &Path| !is_executable(path) || is_shared_library(path);
    let by_length = found.into_iter().sorted_by_key(|path| path.as_os_str().len());
    let identity = |path: &&PathBuf| {
        files::file_digest(path).ok().filter(|_| is_library(path)).ok_or(*path).map_err(Clone::clone)
    };
    by_length.unique_by(identity).sorted().collect()
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension)
}

fn is_shared_library(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"))
}

/// Confirms that the cell took effect, and frees the binaries of the folders they were built in. `linked`
/// holds all that a linker opened.
pub fn keep(
    built: &[PathBuf],
    output: &Path,
    linked: &[PathBuf],
    builder: &Builder,
    stand_in: &StandIn,
) -> Result<Result<Products, String>> {
    let place = |path: &PathBuf| path.strip_prefix(output).unwrap_or(path).to_owned();
    let binaries = with_device_code(built);
    if let Err(complaint) =
        confirm::confirm(&binaries, builder, stand_in).and_then(|()| confirm::runtime(linked, builder))
    {
        return Ok(Err(complaint));
    }
    let built =
        &built.iter().filter(|it| !has_extension(it, "a") || binaries.contains(it)).cloned().collect_vec();

    // The system's own are for the GPU machine to have.
    let is_systems =
        |folder: &&Path| ["/usr/lib", "/lib"].iter().any(|it| folder.to_string_lossy().starts_with(it));
    let outside = linked.iter().filter(|it| is_shared_library(it)).filter_map(|it| it.parent());
    let outside = outside
        .filter(|it| !is_systems(it) && !it.components().any(|it| it.as_os_str() == "sysroot"))
        .map(PathBuf::from);
    let folders =
        [stand_in.library_folders(), builder.tools.toolkit.library_dirs(), outside.unique().collect()];
    let mut libraries = libraries_for(built, folders.concat())?;
    // The build's own travel with it. Any other from the copy of the source is about to be deleted.
    libraries.retain(|(name, _)| !built.iter().any(|path| path.ends_with(name)));
    let mut files = built.iter().map(|path| (place(path), path.clone())).collect_vec();
    let scratch = fs_err::canonicalize(files::folder_of(&stand_in.root))?;
    files.extend(
        libraries
            .extract_if(.., |(_, path)| path.starts_with(&scratch))
            .map(|(name, path)| (name.into(), path)),
    );
    for path in built.iter().filter(|path| !path.is_symlink() && elf::section(path, ".dynamic").is_some()) {
        elf::set_library_path(path, "$ORIGIN")?;
    }

    let runnable = |path: &&PathBuf| {
        !path.is_symlink()
            && !is_shared_library(path)
            && is_executable(path)
            && elf::section(path, ".text").is_some()
    };
    // Its device code may all be in a library.
    let executable = binaries.iter().copied().filter(runnable).at_most_one().ok();
    let executable =
        executable.and_then(|it| it.or_else(|| built.iter().filter(runnable).exactly_one().ok())).map(place);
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
    pub remarks: Remarks,
}

impl Products {
    pub fn device_code(&self) -> impl Iterator<Item = &(PathBuf, PathBuf)> {
        self.files.iter().filter(|(place, _)| self.binaries.contains(place))
    }

    /// What it loads and does not carry, beside the driver.
    pub fn needs(&self) -> Vec<String> {
        let files =
            self.files.iter().map(|(_, path)| path).chain(self.libraries.iter().map(|(_, path)| path));
        let is_carried = |name: &String| {
            self.libraries.iter().any(|it| it.0 == *name)
                || self.files.iter().any(|(place, _)| place.ends_with(name))
        };
        elf::needs(files.map(PathBuf::as_path)).into_iter().filter(|it| !is_carried(it)).collect()
    }
}
