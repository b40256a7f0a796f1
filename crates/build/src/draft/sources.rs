//! Finds a project's sources, and the CUDA libraries that they include.

use std::path::Path;

use model::files;
use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::matrix::is_cu_file;
use crate::snapshot::is_environment;

/// A larger file is not worth reading.
const MAX_FILE_BYTES: u64 = 2_000_000;
/// How many levels below the project's folder are searched.
const MAX_DEPTH: usize = 4;
const HOST_SOURCE_EXTENSIONS: [&str; 4] = ["c", "cc", "cpp", "cxx"];
const HEADER_EXTENSIONS: [&str; 3] = ["cuh", "h", "hpp"];

/// A C, C++ or CUDA file of the project.
pub(super) struct Source {
    /// The file's path within the project.
    pub path: String,
    pub text: String,
}

impl Source {
    /// Reads the file at `path` below `project`. `None` if it is too large, or not text.
    fn read(path: &Path, project: &Path) -> Option<Self> {
        Some(Self {
            path: path.strip_prefix(project).ok()?.to_str()?.to_owned(),
            text: files::read_text(path, MAX_FILE_BYTES).ok()?,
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
        self.is_cu_file() || self.text.contains("__global__")
    }

    /// Whether the file is written against cuda-compare's header for benchmarks.
    pub(super) fn has_benchmarks(&self) -> bool {
        self.is_cu_file() && self.text.contains("cuda_compare.h")
    }
}

/// Reads the C, C++ and CUDA files near the top of a project, in the order of their names.
/// `cuda-compare init` drafts a matrix from what they hold.
pub(super) fn find_all(project: &Path) -> Vec<Source> {
    WalkDir::new(project)
        .max_depth(MAX_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry))
        .flatten()
        .filter(|entry| is_code(entry.path()))
        .filter_map(|entry| Source::read(entry.path(), project))
        .collect()
}

/// Whether the entry is a CMake build folder, a Python environment or hidden, and so holds none of
/// the project's own sources.
fn is_skipped(entry: &DirEntry) -> bool {
    entry.path().join("CMakeCache.txt").exists()
        || is_environment(entry.path())
        || entry.file_name().to_string_lossy().starts_with('.')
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

/// The names of the CUDA libraries whose headers any of these sources includes. A drafted matrix
/// links them.
pub(super) fn included_libraries(sources: &[&Source]) -> Vec<&'static str> {
    let mut names = Vec::new();
    for (name, header) in toolkits::libraries() {
        if let Ok(include) = Regex::new(&format!(r#"(?m)^\s*#\s*include\s*["<]({name}|{header})"#))
            && sources.iter().any(|source| include.is_match(&source.text))
        {
            names.push(name);
        }
    }
    names
}
