//! What an unfinished search has found out, kept so that the same command can go on from there.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use model::files;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::progress::note;

#[derive(Debug, thiserror::Error)]
#[error("interrupted; the same command goes on from here")]
pub struct Interrupted;

pub struct Journal {
    folder: PathBuf,
    /// How often each question has come up. Asking again must give a fresh answer.
    asked: HashMap<String, usize>,
}

impl Journal {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder, asked: HashMap::new() }
    }

    /// `question` must hold all that the answer depends on.
    pub fn recall<T: Serialize + DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
        find_out: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let key = files::digest([env!("CARGO_PKG_VERSION"), &serde_json::to_string(question)?]);
        let times = self.asked.entry(key.clone()).and_modify(|times| *times += 1).or_insert(1);
        let path = self.folder.join(format!("{key}-{times}.json"));
        if let Some(known) = files::read_json(&path) {
            note("going on from an interrupted search; --fresh starts again");
            return Ok(known);
        }
        let answer = find_out()?;
        files::write_json(&path, &answer)?;
        Ok(answer)
    }

    pub fn clear(&self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
