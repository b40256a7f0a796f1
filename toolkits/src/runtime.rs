//! Describes the CUDA runtime library, which can come from another release than the compiler.

use std::path::{Path, PathBuf};

use model::cuda::Version;

use crate::cache::{Cache, symlink};
use crate::fingerprint::fingerprint;
use crate::{Error, layout};

/// The name that the linker looks for under `-lcudart`.
pub(crate) const LINK_NAME: &str = "libcudart.so";

/// A shared CUDA runtime library.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runtime {
    pub version: Version,
    /// The real libcudart file, not a link.
    pub library: PathBuf,
    /// The name that a linked program asks the loader for.
    pub soname: String,
    /// A folder that holds a `libcudart.so`, for `-cudart shared -L`.
    pub link_dir: PathBuf,
    /// A hash that changes when the library does.
    pub fingerprint: String,
}

/// The name that programs load this version of the runtime by. Up to CUDA 10 each release has its
/// own, and from CUDA 11 on each major version has one.
pub(crate) fn soname(version: Version) -> String {
    match version.major {
        ..=10 => format!("{LINK_NAME}.{}", version.release()),
        11 => format!("{LINK_NAME}.11.0"),
        major => format!("{LINK_NAME}.{major}"),
    }
}

/// Describes the libcudart whose file is `library`, with what a build needs to link it: its soname,
/// the folder `link_dir` to give to `-L`, and a hash that changes when the file does.
pub(crate) fn describe(version: Version, library: PathBuf, link_dir: PathBuf) -> Runtime {
    let fingerprint = fingerprint(&version.to_string(), [&library]);
    Runtime {
        version,
        library,
        soname: soname(version),
        link_dir,
        fingerprint,
    }
}

/// The shared runtime under the root of a toolkit whose nvcc has the version `compiler`, if it has
/// one. A folder to link it from is made in the cache.
pub(crate) fn of_toolkit(
    root: &Path,
    compiler: Version,
    cache: &Cache,
) -> Result<Option<Runtime>, Error> {
    let Some(found) = layout::library(root, &[LINK_NAME, &soname(compiler)]) else {
        return Ok(None);
    };
    let Ok(library) = found.canonicalize() else {
        return Ok(None);
    };
    let version = version_in_file_name(&library).unwrap_or(compiler.release());
    // The library gets a folder to itself. With another compiler, the toolkit's own folder would
    // also supply its device runtime.
    let link_dir = cache.entry("links", &fingerprint("", [&library]), |staging| {
        symlink(&library, &staging.folder.join(soname(version)))?;
        symlink(&library, &staging.folder.join(LINK_NAME))
    })?;
    Ok(Some(describe(version, library, link_dir)))
}

/// The version in a file name such as `libcudart.so.12.4.127`. A name without a patch gives `None`,
/// because it is only a soname, by which every 11.x would read as 11.0.
fn version_in_file_name(library: &Path) -> Option<Version> {
    let name = library.file_name()?.to_str()?;
    let version: Version = name.strip_prefix("libcudart.so.")?.parse().ok()?;
    version.patch.is_some().then_some(version)
}
