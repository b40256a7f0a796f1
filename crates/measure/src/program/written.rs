//! Finds the files that a run has made or changed in its folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use model::files;
use output::WrittenFiles;
use walkdir::WalkDir;

/// The files in a folder at one moment.
pub struct Listing {
    files: HashMap<PathBuf, Stamp>,
}

/// What shows that a file has been written to.
#[derive(PartialEq)]
struct Stamp {
    bytes: u64,
    modified: Option<SystemTime>,
}

impl Listing {
    /// Lists the files in `folder` at any depth, apart from Python's bytecode. A listing from
    /// before a run shows afterwards which files the run wrote.
    pub fn of(folder: &Path) -> Self {
        let entries = WalkDir::new(folder)
            .into_iter()
            .filter_entry(|entry| entry.file_name() != "__pycache__");
        let mut files = HashMap::new();
        for entry in entries.flatten() {
            if entry.file_type().is_file()
                && let Ok(metadata) = entry.metadata()
            {
                let stamp = Stamp {
                    bytes: metadata.len(),
                    modified: metadata.modified().ok(),
                };
                files.insert(entry.into_path(), stamp);
            }
        }
        Self { files }
    }

    /// The digest of each file that is new or changed since this listing of `folder` was made, by
    /// its path from there. They show whether a program writes the same files in two cells.
    pub fn written_since(&self, folder: &Path) -> WrittenFiles {
        let mut written = WrittenFiles::new();
        for (path, stamp) in Self::of(folder).files {
            if self.files.get(&path) != Some(&stamp)
                && let Ok(relative) = path.strip_prefix(folder)
                && let Ok(digest) = files::file_digest(&path)
            {
                written.insert(relative.display().to_string(), digest);
            }
        }
        written
    }
}
