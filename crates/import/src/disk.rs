//! Finds input files in a folder, and reads their text.

use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::read::MultiGzDecoder;
use model::error::bad_input;
use model::files::{self, DATA_LIMIT};
use walkdir::{DirEntry, WalkDir};

/// Reads the text of a file, and decompresses it if its name ends in `.gz`.
pub fn read_text(path: &Path) -> Result<String> {
    if path.extension().is_none_or(|extension| extension != "gz") {
        return files::read_text(path, DATA_LIMIT);
    }
    let file = files::open_input(path)?;
    files::text_from(MultiGzDecoder::new(file), path, DATA_LIMIT)
}

/// The JSON files in a folder and in `depth` levels below it, sorted by name. Hidden files and
/// folders are left out.
pub fn json_files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    files_ending(folder, depth, &[".json"])
}

/// The files in a folder and in `depth` levels below it whose names, in lower case, have one of the
/// `endings`. They are sorted by name, and hidden files and folders are left out. This finds the
/// inputs when `diff` or `history` is given a folder.
pub fn files_ending(folder: &Path, depth: usize, endings: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .max_depth(depth + 1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry));
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry.map_err(|error| bad_input!("{error}; name a folder that can be read"))?;
        let path = entry.into_path();
        let name = path.to_string_lossy().to_lowercase();
        if endings.iter().any(|ending| name.ends_with(ending)) && path.is_file() {
            found.push(path);
        }
    }
    Ok(found)
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}
