//! What can go wrong, each with its next step.

use std::io;
use std::path::{Path, PathBuf};

use model::cuda::Version;
use rattler_conda_types::RepoDataRecord;

/// Every message is whole: it includes its cause, so none has a `source`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no home folder to keep the cache in; set CUDA_COMPARE_CACHE to a folder")]
    NoCacheDir,

    #[error("cannot use {path}: {cause}; make room or fix its permissions, or set CUDA_COMPARE_CACHE")]
    Cache { path: PathBuf, cause: io::Error },

    #[error("there is no nvcc at {0}; give a toolkit's folder, its bin folder or nvcc itself")]
    NoNvcc(PathBuf),

    #[error("`{command}` did not work: {cause}; check the path and any wrapper by running it yourself")]
    Command { command: String, cause: String },

    #[error("{0} is neither installed nor in the cache; run once without --offline to fetch it")]
    Offline(String),

    #[error(
        "cannot read the channel {channel}: {cause}; check the network, set CUDA_COMPARE_CHANNEL to a \
         mirror's URL or folder, or pass --offline to use only what is here"
    )]
    Channel { channel: String, cause: String },

    #[error(
        "cannot fetch {package}: {cause}; nothing of it was kept, so try again, or set \
         CUDA_COMPARE_CHANNEL to another mirror"
    )]
    Download { package: String, cause: String },

    #[error(
        "nvcc {wanted} is not installed, and the channel does not have it (it has: {}); {}",
        offered(*wanted, available),
        instead_of_compiler(wanted.release(), available)
    )]
    NoCompiler { wanted: Version, available: Vec<Version> },

    #[error(
        "the CUDA {wanted} runtime is not installed, and the channel does not have it (it has: {}); \
         choose one of those, or install that toolkit and set CUDA_HOME",
        offered(*wanted, available)
    )]
    NoRuntime { wanted: Version, available: Vec<Version> },

    #[error(
        "found no working gcc {newest} or older, as these toolkits need ({cause}); install one, or name \
         one with `host_compiler` in matrix.toml"
    )]
    NoCommonHostCompiler { newest: u32, cause: String },

    #[error(
        "the channel does not have gcc {wanted} (it has: {}); choose one of those, or give a path",
        list(available.iter().map(|version| version.release()))
    )]
    NoGcc { wanted: String, available: Vec<Version> },

    #[error("there is no host compiler `{0}`; give a path, a program on PATH, or a gcc version such as 9.5")]
    NoHostCompiler(String),

    #[error("`{name}` is not a CUDA library that can be fetched; choose from {known}")]
    UnknownLibrary { name: String, known: String },

    #[error(
        "this CUDA {release} toolkit lacks {name}, and the channel has no {package} for {release} (it has \
         it for: {}); use one of those releases, or give the path of a full {release} installation",
        list(available.iter().copied())
    )]
    NoLibrary { name: String, package: String, release: Version, available: Vec<Version> },
}

/// Patches are worth listing only where the release is there and the patch is not.
fn offered(wanted: Version, available: &[Version]) -> String {
    list(available.iter().map(|&found| if wanted.release().matches(found) { found } else { found.release() }))
}

/// A runtime can stand in only for a release that is older than the compilers to be had.
fn instead_of_compiler(release: Version, available: &[Version]) -> String {
    let oldest = available.iter().min().map_or(Version::new(12, 0), |oldest| oldest.release());
    if release >= oldest {
        return "choose one of those, or install it and give its path".to_owned();
    }
    format!(
        "install it and give its path, or swap only the runtime: `[custom.\"{release}-runtime\"] \
         compiler = \"{oldest}\" runtime = \"{release}\"` in matrix.toml"
    )
}

/// For `map_err` on work in the cache.
pub(crate) fn in_cache(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Cache { path: path.to_owned(), cause }
}

/// An error and its sources on one line. Network errors keep the useful part deepest.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let text = cause.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

/// Lists versions for a message, oldest first and each once.
pub(crate) fn list(versions: impl IntoIterator<Item = Version>) -> String {
    let sorted: std::collections::BTreeSet<_> = versions.into_iter().collect();
    if sorted.is_empty() {
        return "none".to_owned();
    }
    sorted.iter().map(Version::to_string).collect::<Vec<_>>().join(", ")
}

pub(crate) type AnyError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) fn failed(record: &RepoDataRecord, cause: &dyn std::error::Error) -> Error {
    Error::Download { package: record.identifier.to_string(), cause: with_causes(cause) }
}
