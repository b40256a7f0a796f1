//! A project's sources, and the CUDA libraries that they include.

use crate::matrix::is_source;
use model::files;
use regex::Regex;
use std::path::Path;
use walkdir::WalkDir;

pub const SIZE_LIMIT: u64 = 2_000_000;

/// How deep to look, and how much of a file is worth reading.
const DEPTH: usize = 4;
const HOST_SOURCES: [&str; 4] = ["c", "cc", "cpp", "cxx"];
pub const HEADERS: [&str; 3] = ["cuh", "h", "hpp"];

/// A file's path within the project, and its text.
pub type Source = (String, String);

pub fn sources(folder: &Path) -> Vec<Source> {
    let visible = |entry: &walkdir::DirEntry| {
        let built = entry.depth() > 0
            && (entry.path().join("CMakeCache.txt").exists()
                || crate::snapshot::is_environment(entry.path()));
        !built && (entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.'))
    };
    let entries =
        WalkDir::new(folder).max_depth(DEPTH).sort_by_file_name().into_iter().filter_entry(visible).flatten();
    let read = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned();
        Some((name, files::read_text(entry.path(), SIZE_LIMIT).ok()?))
    };
    let is_code = |path: &Path| is_source(path) || ends_in(path, &HOST_SOURCES) || ends_in(path, &HEADERS);
    entries.filter(|entry| is_code(entry.path())).filter_map(read).collect()
}

pub fn ends_in(path: impl AsRef<Path>, extensions: &[&str]) -> bool {
    path.as_ref().extension().is_some_and(|found| extensions.iter().any(|it| found == *it))
}

/// Portable projects keep their kernels in C++ files, and have nvcc compile those.
pub fn is_cuda(source: &Source) -> bool {
    is_source(Path::new(&source.0)) || source.1.contains("__global__")
}

pub fn libraries(sources: &[&Source]) -> Vec<&'static str> {
    let is_included = |(name, header): &(&str, &str)| {
        let include = Regex::new(&format!(r#"(?m)^\s*#\s*include\s*["<]({name}|{header})"#));
        include.is_ok_and(|include| sources.iter().any(|(_, text)| include.is_match(text)))
    };
    toolkits::libraries().filter(is_included).map(|(name, _)| name).collect()
}
