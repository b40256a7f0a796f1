//! The CUDA runtime library, which can come from another release than the compiler.

use std::path::{Path, PathBuf};

use model::cuda::Version;

use crate::cache::{Cache, symlink};
use crate::fingerprint::fingerprint;
use crate::{Error, layout};

pub(crate) const LINK_NAME: &str = "libcudart.so";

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

pub(crate) fn soname(version: Version) -> String {
    match version.major {
        ..=10 => format!("{LINK_NAME}.{}", version.release()),
        11 => format!("{LINK_NAME}.11.0"),
        major => format!("{LINK_NAME}.{major}"),
    }
}

pub(crate) fn describe(version: Version, library: PathBuf, link_dir: PathBuf) -> Runtime {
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
