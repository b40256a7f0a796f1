//! What an unfinished search has found out, kept so that the same command can go on from there.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use host::progress::note;
use model::files;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The error that ends a search when the user interrupts it.
#[derive(Debug, thiserror::Error)]
#[error("interrupted; the same command goes on from here")]
pub struct Interrupted;

/// A folder with one file for each answer that a search has had.
pub struct Journal {
    folder: PathBuf,
    /// How often each question has come up, by its digest. Asking again must give a fresh answer.
    times_asked: HashMap<String, usize>,
}

impl Journal {
    /// The journal in `folder`, which need not exist yet.
    pub fn at(folder: PathBuf) -> Self {
        Self {
            folder,
            times_asked: HashMap::new(),
        }
    }

    /// Returns the answer that an interrupted search saved, or else calls `find_out` and saves its
    /// answer. `question` is the key, so it must hold all that the answer depends on.
    pub(super) fn recall<T: Serialize + DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
        find_out: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let key = files::digest([env!("CARGO_PKG_VERSION"), &serde_json::to_string(question)?]);
        // A search that asks again wants a fresh measurement, so each asking has its own file.
        let times = self.times_asked.entry(key.clone()).or_insert(0);
        *times += 1;
        let path = self.folder.join(format!("{key}-{times}.json"));
        if let Some(known) = files::read_json(&path) {
            note("going on from an interrupted search; --fresh starts again");
            return Ok(known);
        }
        let answer = find_out()?;
        files::write_json(&path, &answer)?;
        Ok(answer)
    }

    /// Deletes the saved answers, if there are any.
    pub fn clear(&self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
