//! Keeps what nvcc made, by a digest of all that it saw.
//!
//! Files appear by renaming and are checked when they are used, so several runs can share the cache, and any can be
//! killed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::files;
use serde::{Deserialize, Serialize};

use super::Preprocessed;
use crate::build::cost::Cost;

#[derive(Clone, Serialize, Deserialize)]
pub struct Cache {
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct CachedCall {
    /// Of each output.
    digests: Vec<String>,
    cost: Cost,
}

impl Cache {
    pub fn open(cache_dir: &Path) -> Result<Self> {
        let folder = cache_dir.join("builds/nvcc");
        fs_err::create_dir_all(&folder).context("set CUDA_COMPARE_CACHE to a folder you can write")?;
        Ok(Self { folder })
    }

    /// Puts the call's outputs in their places, and returns what it took to make them.
    pub fn restore(&self, call: &Preprocessed) -> Option<Cost> {
        let key = call.key.as_ref()?;
        let cached: CachedCall = files::read_json(&self.folder.join(format!("{key}.json")))?;
        for (index, output) in call.outputs.iter().enumerate() {
            let bytes = std::fs::read(self.folder.join(format!("{key}.{index}"))).ok()?;
            if cached.digests.get(index)? != &files::digest([&bytes]) {
                return None;
            }
            std::fs::write(output, bytes).ok()?;
        }
        Some(cached.cost)
    }

    /// For a call that has succeeded. A cache that cannot be written only makes the next build slower.
    pub fn keep(&self, call: &Preprocessed, cost: &Cost) {
        if let Some(key) = call.key.as_ref().filter(|_| !call.is_outdated()) {
            let _ = self.write(key, &call.outputs, cost);
        }
    }

    fn write(&self, key: &str, outputs: &[PathBuf], cost: &Cost) -> Result<()> {
        let mut digests = Vec::new();
        for (index, output) in outputs.iter().enumerate() {
            anyhow::ensure!(output.is_file(), "it went to a device");
            let bytes = fs_err::read(output)?;
            files::write_whole(&self.folder.join(format!("{key}.{index}")), |file| {
                Ok(file.write_all(&bytes)?)
            })?;
            digests.push(files::digest([bytes]));
        }
        files::write_json(
            &self.folder.join(format!("{key}.json")),
            &CachedCall { digests, cost: cost.clone() },
        )
    }
}
