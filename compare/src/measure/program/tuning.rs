//! Keeps an autotuner's luck from reading as a change.
//!
//! A tuner picks among near equals by timing them, and a cache would keep its pick through all rounds, as if the
//! cell were slower or faster. So where every member has tuned the same code, all get one pick. Any other pick is
//! drawn afresh in each round, by the control as by the cells, which makes it noise.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::script::{INDUCTOR_CACHE, JAX_CACHE, TRITON_CACHE};

/// The endings of files in which Inductor and Triton keep one pick. The path stands for the code and its compiler.
const PICK_FILES: [&str; 2] = [".best_config", ".autotune.json"];

/// A tuner whose picks are compiled into code, so that they cannot be handed from one member to another.
struct CompilingTuner {
    cache: &'static str,
    /// The folder in that cache that has files once it has tuned.
    picks: &'static str,
    /// The folders in that cache that rest on its picks.
    compiled: &'static [&'static str],
}

const COMPILING_TUNERS: [CompilingTuner; 2] = [
    CompilingTuner { cache: INDUCTOR_CACHE, picks: "cache", compiled: &["cache", "fxgraph", "aotautograd"] },
    CompilingTuner { cache: JAX_CACHE, picks: "xla_gpu_per_fusion_autotune_cache_dir", compiled: &[""] },
];

/// The picks that all members share, by their paths in a member's own folder.
#[derive(Default)]
pub struct SharedPicks(BTreeSet<PathBuf>);

impl SharedPicks {
    /// `folders` are the members' own, after their first runs. All get the picks of the first.
    pub fn agree(folders: &[PathBuf]) -> Result<Self> {
        let in_all = folders.iter().map(|folder| pick_files(folder)).reduce(|all, own| &all & &own);
        let shared = in_all.unwrap_or_default();
        for pick in &shared {
            for other in &folders[1..] {
                fs_err::copy(folders[0].join(pick), other.join(pick))?;
            }
        }
        Ok(Self(shared))
    }

    /// Removes a member's other picks. Returns whether it had any, and so must tune again before it is timed.
    pub fn forget_others(&self, folder: &Path) -> Result<bool> {
        let mut had_any = false;
        for pick in pick_files(folder).difference(&self.0) {
            fs_err::remove_file(folder.join(pick))?;
            had_any = true;
        }
        for tuner in COMPILING_TUNERS {
            let cache = folder.join(tuner.cache);
            if files_in(&cache.join(tuner.picks)).next().is_none() {
                continue;
            }
            for compiled in tuner.compiled.iter().map(|name| cache.join(name)).filter(|path| path.exists()) {
                fs_err::remove_dir_all(compiled)?;
            }
            had_any = true;
        }
        Ok(had_any)
    }
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| entry.into_path())
}

fn pick_files(folder: &Path) -> BTreeSet<PathBuf> {
    let is_pick = |path: &PathBuf| PICK_FILES.iter().any(|ending| path.to_string_lossy().ends_with(ending));
    let picks = [INDUCTOR_CACHE, TRITON_CACHE]
        .into_iter()
        .flat_map(|cache| files_in(&folder.join(cache)))
        .filter(is_pick);
    picks.filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_owned())).collect()
}
