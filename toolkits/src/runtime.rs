//! The CUDA runtime library, which can come from another release than the compiler.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use crate::cache::{Cache, symlink};
use crate::channel::{Index, PLATFORM, version_of};
use crate::fingerprint::fingerprint;
use crate::{Error, Store, Version, layout, nvcc};

const SHELF: &str = "runtimes";
const LINK_NAME: &str = "libcudart.so";

/// Older runtimes lack calls that every supported compiler emits.
const OLDEST: Version = Version::new(10, 2);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runtime {
    pub version: Version,
    /// The real libcudart file, not a link.
    pub library: PathBuf,
    /// The name that a linked program asks the loader for.
    pub soname: String,
    /// Holds a `libcudart.so`, for `-cudart shared -L`.
    pub link_dir: PathBuf,
    /// Changes when the library does.
    pub fingerprint: String,
}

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

pub(crate) fn soname(version: Version) -> String {
    match version.major {
        ..=10 => format!("{LINK_NAME}.{}", version.release()),
        11 => format!("{LINK_NAME}.11.0"),
        major => format!("{LINK_NAME}.{major}"),
    }
}

fn fetched(version: Version, folder: &Path) -> Runtime {
    describe(version, folder.join(soname(version)), folder.to_owned())
}

fn describe(version: Version, library: PathBuf, link_dir: PathBuf) -> Runtime {
    let fingerprint = fingerprint(&version.to_string(), [&library]);
    Runtime { version, library, soname: soname(version), link_dir, fingerprint }
}

/// The shared runtime under the root of a toolkit whose nvcc is `compiler`.
pub(crate) fn of_toolkit(root: &Path, compiler: Version, cache: &Cache) -> Result<Option<Runtime>, Error> {
    let Some(found) = layout::library(root, &[LINK_NAME, &soname(compiler)]) else { return Ok(None) };
    let Ok(library) = found.canonicalize() else { return Ok(None) };
    let in_name =
        library.file_name().and_then(|name| name.to_str()?.strip_prefix("libcudart.so.")?.parse().ok());
    // Without a patch, the name is only a soname, and every 11.x would read as 11.0.
    let version = in_name.filter(|version: &Version| version.patch.is_some()).unwrap_or(compiler.release());
    // Alone in a folder: beside another compiler, the toolkit's own would also supply its device runtime.
    let link_dir = cache.entry("links", &fingerprint("", [&library]), |staging| {
        symlink(&library, &staging.folder.join(soname(version)))?;
        symlink(&library, &staging.folder.join(LINK_NAME))
    })?;
    Ok(Some(describe(version, library, link_dir)))
}
