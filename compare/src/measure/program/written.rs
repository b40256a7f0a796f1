//! Finds the files that a run has made or changed in its folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use model::files;
use output::WrittenFiles;
use walkdir::WalkDir;

/// The size and time of each file in a folder, before a run.
pub struct Listing(HashMap<PathBuf, (u64, Option<SystemTime>)>);

impl Listing {
    pub fn of(folder: &Path) -> Self {
        let entries =
            WalkDir::new(folder).into_iter().filter_entry(|entry| entry.file_name() != "__pycache__");
        let files = entries.flatten().filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((entry.into_path(), (metadata.len(), metadata.modified().ok())))
        });
        Self(files.collect())
    }

    /// Paths are from `folder`, which is the one that was listed.
    pub fn written_since(&self, folder: &Path) -> WrittenFiles {
        let changed = Self::of(folder).0.into_iter().filter(|(path, state)| self.0.get(path) != Some(state));
        let with_digest = |path: &Path| {
            Some((path.strip_prefix(folder).ok()?.display().to_string(), files::file_digest(path).ok()?))
        };
        changed.filter_map(|(path, _)| with_digest(&path)).collect()
    }
}
