//! Keeps what nvcc made, by a digest of all that it saw.
//!
//! Files appear by renaming and are checked when they are used, so several runs can share the
//! cache, and any can be killed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::files;
use serde::{Deserialize, Serialize};

use super::Preprocessed;
use crate::compile::cost::Cost;

/// A folder that holds, for each key, a record in `KEY.json` and the outputs in `KEY.0`, `KEY.1`
/// and so on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cache {
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct CachedCall {
    /// The digest of each output, by which a damaged one is recognised.
    digests: Vec<String>,
    cost: Cost,
}

impl Cache {
    /// Opens the cache of nvcc's outputs below cuda-compare's cache folder, and creates it if need
    /// be.
    pub(crate) fn open(cache_dir: &Path) -> Result<Self> {
        let folder = cache_dir.join("builds/nvcc");
        fs_err::create_dir_all(&folder)
            .context("set CUDA_COMPARE_CACHE to a folder you can write")?;
        Ok(Self { folder })
    }

    /// Spares a call of nvcc by copying its cached outputs to where it would write them. It returns
    /// what it once took to make them, or `None` if the cache does not have them all intact.
    pub(crate) fn restore(&self, call: &Preprocessed) -> Option<Cost> {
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

    /// Stores the outputs of a call that has succeeded, unless an input has changed meanwhile.
    /// Errors are ignored, since a cache that cannot be written only makes the next build slower.
    pub(crate) fn keep(&self, call: &Preprocessed, cost: &Cost) {
        if let Some(key) = &call.key
            && !call.is_outdated()
        {
            let _ = self.write(key, &call.outputs, cost);
        }
    }

    /// Copies the outputs into the cache under `key`. The record is written last, so that it names
    /// only files that are there.
    fn write(&self, key: &str, outputs: &[PathBuf], cost: &Cost) -> Result<()> {
        let mut digests = Vec::new();
        for (index, output) in outputs.iter().enumerate() {
            // An output such as `/dev/null` cannot be read back.
            anyhow::ensure!(output.is_file(), "it went to a device");
            let bytes = fs_err::read(output)?;
            files::write_whole(&self.folder.join(format!("{key}.{index}")), |file| {
                Ok(file.write_all(&bytes)?)
            })?;
            digests.push(files::digest([bytes]));
        }
        let record = CachedCall {
            digests,
            cost: cost.clone(),
        };
        files::write_json(&self.folder.join(format!("{key}.json")), &record)
    }
}
