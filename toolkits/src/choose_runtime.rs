//! Chooses a runtime, and fetches one where there is none to choose.

use std::cmp::Reverse;
use std::path::Path;

use model::cuda::Version;

use crate::cache::symlink;
use crate::channel::{Index, PLATFORM, version_of};
use crate::runtime::{self, LINK_NAME, Runtime};
use crate::{Error, Store, choose_toolkit};

const CACHE_KIND: &str = "runtimes";

/// The oldest runtime that is fetched. Older ones lack calls that every supported compiler emits.
const OLDEST: Version = Version::new(10, 2);

impl Store {
    /// The newest CUDA runtime library that matches `version`, for a cell that links another
    /// runtime than its compiler's. It comes from a toolkit on this machine or from the cache.
    /// Failing that, one is fetched from the conda channel.
    pub fn runtime(&self, version: Version) -> Result<Runtime, Error> {
        let mut candidates = self.runtimes_of_toolkits(version.release())?;
        for entry in self.cache.versions(CACHE_KIND) {
            candidates.push(fetched_runtime(entry.version, &entry.folder));
        }
        // Among equals, `min_by_key` takes the first, so a toolkit's own runtime is preferred.
        let newest = candidates
            .into_iter()
            .filter(|runtime| version.matches(runtime.version))
            .min_by_key(|runtime| Reverse(runtime.version));
        match newest {
            Some(runtime) => Ok(runtime),
            None => self.fetch_runtime(version),
        }
    }

    /// The libcudart of each installed and then each cached toolkit of one release. Any of them
    /// spares the download of that runtime.
    fn runtimes_of_toolkits(&self, release: Version) -> Result<Vec<Runtime>, Error> {
        let mut runtimes = Vec::new();
        let installed = self
            .installed_nvccs()
            .iter()
            .map(|nvcc| (nvcc.version, &nvcc.root));
        let entries = self.cache.versions(choose_toolkit::CACHE_KIND);
        let cached = entries.iter().map(|entry| (entry.version, &entry.folder));
        for (compiler, root) in installed.chain(cached) {
            if compiler.release() == release
                && let Some(runtime) = runtime::of_toolkit(root, compiler, &self.cache)?
            {
                runtimes.push(runtime);
            }
        }
        Ok(runtimes)
    }

    /// Downloads into the cache the conda channel's newest CUDA runtime that matches `wanted`, for
    /// a machine that has none. Only libcudart is kept of its package.
    fn fetch_runtime(&self, wanted: Version) -> Result<Runtime, Error> {
        let packages = packages();
        let index = self
            .channel
            .index(&format!("the CUDA {wanted} runtime"), &packages)?;
        let not_on_channel = || Error::NoRuntime {
            wanted,
            available: versions(&index),
        };
        let record = packages
            .iter()
            .find_map(|name| index.newest(name, wanted))
            .ok_or_else(not_on_channel)?;
        // A runtime before `OLDEST` lacks calls that every supported compiler emits.
        let version = version_of(record)
            .filter(|version| *version >= OLDEST)
            .ok_or_else(not_on_channel)?;

        let folder = self
            .cache
            .entry(CACHE_KIND, &version.to_string(), |staging| {
                let label = format!("the CUDA {version} runtime");
                let soname = runtime::soname(version);
                let library = staging.folder.join(&soname);
                self.channel.announce_licence();
                self.channel
                    .extract_file(&label, record, LINK_NAME, &library, staging)?;
                symlink(&soname, &staging.folder.join(LINK_NAME))
            })?;
        Ok(fetched_runtime(version, &folder))
    }
}

/// The names of the packages that can hold a runtime. From 12.0 on the library has a package to
/// itself. Before that, it is one file among all the libraries in `cudatoolkit`.
pub(crate) fn packages() -> Vec<String> {
    vec![format!("cuda-cudart_{PLATFORM}"), "cudatoolkit".to_owned()]
}

/// The versions of the CUDA runtime that can be fetched from the conda channel, oldest first, for
/// telling the user what there is to choose from.
pub(crate) fn versions(index: &Index) -> Vec<Version> {
    let mut versions: Vec<_> = packages()
        .iter()
        .flat_map(|name| index.versions(name))
        .collect();
    versions.retain(|version| *version >= OLDEST);
    versions.sort();
    versions.dedup();
    versions
}

/// Describes the runtime in a cache entry that was fetched.
fn fetched_runtime(version: Version, folder: &Path) -> Runtime {
    let library = folder.join(runtime::soname(version));
    runtime::describe(version, library, folder.to_owned())
}
