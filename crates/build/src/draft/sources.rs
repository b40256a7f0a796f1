//! Finds a project's sources, and the CUDA libraries that they include.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use host::bundle::Bundle;
use itertools::Itertools;
use model::files;
use model::text::pattern;
use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use super::kokkos;
use crate::matrix::is_cu_file;
use crate::snapshot::{is_documentation, is_environment};

/// A larger file is not worth reading.
const MAX_FILE_BYTES: u64 = 2_000_000;
/// How many levels below the project's folder are searched.
const MAX_DEPTH: usize = 8;
const HOST_SOURCE_EXTENSIONS: [&str; 4] = ["c", "cc", "cpp", "cxx"];
const HEADER_EXTENSIONS: [&str; 6] = ["cuh", "h", "hh", "hpp", "hxx", "inl"];
/// The names of the folders into which package managers put other projects.
const VENDOR_FOLDERS: [&str; 3] = ["node_modules", "site-packages", "_deps"];

/// A C, C++ or CUDA file of the project.
pub(super) struct Source {
    /// The file's path within the project.
    pub path: String,
    pub text: String,
    /// Whether its text shows that it is for nvcc, whatever its extension.
    has_device_code: bool,
}

impl Source {
    /// Reads the file at `path` below `project`. `None` if it is too large, or not text.
    fn read(path: &Path, project: &Path) -> Option<Self> {
        let text = files::read_text(path, MAX_FILE_BYTES).ok()?;
        Some(Self {
            path: path.strip_prefix(project).ok()?.to_str()?.to_owned(),
            has_device_code: text.contains("__global__") || text.contains("Kokkos_Core.hpp"),
            text,
        })
    }

    pub(super) fn is_cu_file(&self) -> bool {
        is_cu_file(Path::new(&self.path))
    }

    pub(super) fn is_header(&self) -> bool {
        has_extension(Path::new(&self.path), &HEADER_EXTENSIONS)
    }

    /// Whether the file holds CUDA code. Portable projects keep their kernels in C++ files, and
    /// have nvcc compile those.
    pub(super) fn is_cuda(&self) -> bool {
        self.is_cu_file() || self.has_device_code || self.path.ends_with(".cuh")
    }

    /// Whether the file defines a program's `main` function.
    pub(super) fn has_main(&self) -> bool {
        static MAIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:int|auto)\s+main\s*\("));
        MAIN.is_match(&self.text)
    }

    /// Whether the file is written against cuda-compare's header for benchmarks.
    pub(super) fn has_benchmarks(&self) -> bool {
        self.is_cu_file() && self.text.contains("cuda_compare.h")
    }
}

/// The files and folders of a project, in the order of their names, apart from those that are
/// skipped.
fn entries(project: &Path) -> impl Iterator<Item = DirEntry> {
    WalkDir::new(project)
        .max_depth(MAX_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry))
        .flatten()
}

/// Reads the C, C++ and CUDA files of a project. `cuda-compare init` drafts a matrix from what they
/// hold.
pub(super) fn find_all(project: &Path) -> Vec<Source> {
    entries(project)
        .filter(|entry| is_code(entry.path()))
        .filter_map(|entry| Source::read(entry.path(), project))
        .collect()
}

/// The project's own folders, starting with its top.
pub(super) fn folders(project: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = entries(project).filter(|entry| entry.file_type().is_dir());
    folders.map(DirEntry::into_path)
}

/// Whether a folder holds any file beside its documentation, and so may be a project.
pub(super) fn holds_a_project(folder: &Path) -> bool {
    entries(folder).any(|entry| {
        let below = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        !entry.file_type().is_dir() && !is_documentation(below)
    })
}

/// Whether the entry holds none of the project's own sources: it is hidden, or is what a build has
/// made, a Python environment or another project such as Kokkos.
fn is_skipped(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    if !entry.file_type().is_dir() || name.starts_with('.') {
        return name.starts_with('.');
    }
    let path = entry.path();
    let has = |file: &str| path.join(file).exists();
    (has("CMakeCache.txt") && !has("CMakeLists.txt"))
        || has("CACHEDIR.TAG")
        || VENDOR_FOLDERS.contains(&&*name)
        || is_environment(path)
        || Bundle::is_at(path)
        || kokkos::is_source(path)
}

/// The sorted names in a folder. A folder that cannot be read has none.
pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .sorted()
        .collect()
}

/// Whether this is a folder with nothing in it.
pub(super) fn is_empty_folder(path: &Path) -> bool {
    path.read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}

fn is_code(path: &Path) -> bool {
    is_cu_file(path)
        || has_extension(path, &HOST_SOURCE_EXTENSIONS)
        || has_extension(path, &HEADER_EXTENSIONS)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let own = path.extension().unwrap_or_default();
    extensions.iter().any(|extension| own == *extension)
}

/// The text of a file. It is empty if the file is missing, unreadable or too large.
pub(super) fn text_or_empty(path: &Path) -> String {
    files::read_text(path, MAX_FILE_BYTES).unwrap_or_default()
}

/// The names of the CUDA libraries whose headers any of these texts of sources includes, in the
/// order in which `toolkits` lists them. A drafted matrix links them.
pub(crate) fn libraries_included_by(
    texts: impl Iterator<Item = impl AsRef<str>>,
) -> Vec<&'static str> {
    let mut included = BTreeSet::new();
    for text in texts {
        included.extend(includes_in(text.as_ref()).map(String::from));
    }
    let mut names = Vec::new();
    for (name, header) in toolkits::libraries() {
        let is_its_header = |path: &String| path.starts_with(name) || path.starts_with(header);
        if included.iter().any(is_its_header) {
            names.push(name);
        }
    }
    names
}

/// The paths that the `#include` lines of a source name.
pub(super) fn includes_in(text: &str) -> impl Iterator<Item = &str> {
    static INCLUDE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)"#));
    let lines = INCLUDE.captures_iter(text);
    lines.filter_map(|line| Some(line.get(1)?.as_str()))
}
