//! Chooses a runtime, and fetches one where there is none to choose.

use crate::cache::symlink;
use crate::channel::{Index, PLATFORM, version_of};
use crate::runtime::{LINK_NAME, Runtime, describe, of_toolkit, soname};
use crate::{Error, Store, nvcc};
use model::cuda::Version;
use std::cmp::Reverse;
use std::path::Path;

const SHELF: &str = "runtimes";

/// Older runtimes lack calls that every supported compiler emits.
const OLDEST: Version = Version::new(10, 2);

impl Store {
    /// The newest matching runtime of a toolkit here, or in the cache; failing that, from the channel.
    pub fn runtime(&self, version: Version) -> Result<Runtime, Error> {
        let installed = self.on_machine().iter().map(|nvcc| (nvcc.version, nvcc.root.clone()));
        let mut candidates = Vec::new();
        for (found, root) in installed.chain(self.cache.versions(nvcc::SHELF)) {
            if found.release() == version.release() {
                candidates.extend(of_toolkit(&root, found, &self.cache)?);
            }
        }
        candidates.extend(self.cache.versions(SHELF).iter().map(|(found, folder)| fetched(*found, folder)));
        candidates.retain(|runtime| version.matches(runtime.version));
        match candidates.into_iter().min_by_key(|runtime| Reverse(runtime.version)) {
            Some(runtime) => Ok(runtime),
            None => self.fetch_runtime(version),
        }
    }

    fn fetch_runtime(&self, wanted: Version) -> Result<Runtime, Error> {
        let index = self.channel.index(&format!("the CUDA {wanted} runtime"), &packages())?;
        let (version, record) = (packages().iter())
            .find_map(|name| index.newest(name, wanted))
            .and_then(|record| Some((version_of(record).filter(|version| *version >= OLDEST)?, record)))
            .ok_or_else(|| Error::NoRuntime { wanted, available: versions(&index) })?;
        let folder = self.cache.entry(SHELF, &version.to_string(), |staging| {
            let soname = soname(version);
            let (label, library) = (format!("the CUDA {version} runtime"), staging.folder.join(&soname));
            self.channel.announce_licence();
            self.channel.extract_file(&label, record, LINK_NAME, &library, staging)?;
            symlink(&soname, &staging.folder.join(LINK_NAME))
        })?;
        Ok(fetched(version, &folder))
    }
}

/// From 12.0 on the library has a package to itself. Before, it is one file among all the libraries.
pub(crate) fn packages() -> Vec<String> {
    vec![format!("cuda-cudart_{PLATFORM}"), "cudatoolkit".to_owned()]
}

pub(crate) fn versions(index: &Index) -> Vec<Version> {
    let mut versions: Vec<_> = packages().iter().flat_map(|name| index.versions(name)).collect();
    versions.retain(|version| *version >= OLDEST);
    versions.sort();
    versions.dedup();
    versions
}

fn fetched(version: Version, folder: &Path) -> Runtime {
    describe(version, folder.join(soname(version)), folder.to_owned())
}
