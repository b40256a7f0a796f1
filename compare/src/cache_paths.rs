//! The places in the cache where commands keep bundles, searches and results.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use model::files;
use toolkits::{Network, Store};

/// The cache's folder for bundles that were built without `-o`.
pub const BUNDLES: &str = "bundles";
/// The cache's folder for what unfinished searches have found so far.
pub const SEARCHES: &str = "searches";
/// The cache's folder for results that were saved without `-o`.
pub const RESULTS: &str = "results";

/// How many digits of a digest name a bundle. The user has to type or copy that name.
const BUNDLE_NAME_DIGITS: usize = 8;
/// How many digits of a digest name a search.
const SEARCH_NAME_DIGITS: usize = 16;

/// Opens the store so that it fetches nothing, whether or not `--offline` was given.
pub fn offline_store() -> Result<Store> {
    Ok(Store::open(Network::Offline)?)
}

/// The cache's folder for bundles, which is made if need be.
pub fn bundles_folder(store: &Store) -> Result<PathBuf> {
    let folder = store.cache_dir().join(BUNDLES);
    fs_err::create_dir_all(&folder)?;
    Ok(folder)
}

/// The place for a bundle that the user is to carry to a GPU machine. `digest` is of what was asked
/// for, so that asking again replaces the bundle. The current folder counts too, since two projects
/// may have identical matrices.
pub fn bundle_to_carry(store: &Store, digest: &str) -> Result<PathBuf> {
    let here = std::env::current_dir()?;
    let digest = files::digest([format!("{digest} {here:?}")]);
    let name = &digest[..BUNDLE_NAME_DIGITS];
    Ok(store.cache_dir().join(BUNDLES).join(name))
}

/// The place for the journal of a search. `digest` is of its command, so that the same command
/// finds the journal again.
pub fn search_journal(store: &Store, digest: &str) -> PathBuf {
    let name = &digest[..SEARCH_NAME_DIGITS];
    store.cache_dir().join(SEARCHES).join(name)
}

/// Where to save a result: at the path that `-o` gave, or else in a new file in the cache.
pub fn result_path(output: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = output {
        return Ok(path.to_owned());
    }
    let now = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace(':', "");
    let folder = offline_store()?.cache_dir().join(RESULTS);
    fs_err::create_dir_all(&folder).context("say where to save the result with -o")?;
    Ok(folder.join(format!("{now}-{}.json", std::process::id())))
}
