//! Finds or fetches CUDA's optional libraries, and tells which of them a failed build lacked.

use std::path::{Path, PathBuf};

use model::cuda::Version;
use rattler_conda_types::RepoDataRecord;

use crate::channel::Index;
use crate::{Error, Store, Toolkit, layout};

const CACHE_KIND: &str = "libraries";

/// The package through which all others state the CUDA release that they belong to.
const RELEASE_PACKAGE: &str = "cuda-version";

/// Where a library's headers and files are, for `-I` and `-L`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Library {
    pub include_dirs: Vec<PathBuf>,
    pub library_dirs: Vec<PathBuf>,
}

/// A library that can be fetched.
struct KnownLibrary {
    /// The name to link it by, as in `-lcublas`.
    name: &'static str,
    /// Its main header, which is empty where every toolkit has the headers in any case.
    header: &'static str,
    /// How the names of all its headers start. This is empty if `header` is.
    header_prefix: &'static str,
    /// The conda package that has the library with its headers.
    package: &'static str,
}

/// Makes a row of the table of known libraries.
const fn known(
    name: &'static str,
    header: &'static str,
    header_prefix: &'static str,
    package: &'static str,
) -> KnownLibrary {
    KnownLibrary {
        name,
        header,
        header_prefix,
        package,
    }
}

/// The name of NVTX, which is only headers, and so has nothing to link.
pub const NVTX: &str = "nvtx";

/// The libraries that are only headers and stubs, so that a later release can stand in.
const WITHOUT_CODE: [&str; 3] = ["cuda", "nvidia-ml", NVTX];

/// What compilers say of a header that they cannot find.
const MISSING_HEADER_PHRASES: [&str; 3] =
    ["No such file", "file not found", "cannot open source file"];

const KNOWN: &[KnownLibrary] = &[
    known("cublas", "cublas_v2.h", "cublas", "libcublas-dev"),
    known("cuda", "", "", "cuda-driver-dev"),
    known("cudnn", "cudnn.h", "cudnn", "cudnn"),
    known("cufft", "cufft.h", "cufft", "libcufft-dev"),
    known("cupti", "cupti.h", "cupti", "cuda-cupti-dev"),
    known("curand", "curand.h", "curand", "libcurand-dev"),
    known("cusolver", "cusolverDn.h", "cusolver", "libcusolver-dev"),
    known("cusparse", "cusparse.h", "cusparse", "libcusparse-dev"),
    known("nccl", "nccl.h", "nccl", "nccl"),
    known("nvidia-ml", "nvml.h", "nvml", "cuda-nvml-dev"),
    known("nvJitLink", "nvJitLink.h", "nvJitLink", "libnvjitlink-dev"),
    known("nvjpeg", "nvjpeg.h", "nvjpeg", "libnvjpeg-dev"),
    known("nvrtc", "nvrtc.h", "nvrtc", "cuda-nvrtc-dev"),
    known(NVTX, "nvtx3/nvToolsExt.h", "nvtx3/", "cuda-nvtx-dev"),
];

/// The name and the main header of each library that can be fetched and linked.
pub fn libraries() -> impl Iterator<Item = (&'static str, &'static str)> {
    let linked = KNOWN
        .iter()
        .filter(|known| known.name != NVTX && !known.header.is_empty());
    linked.map(|known| (known.name, known.header))
}

/// The names of the libraries that a failed build's log says are missing. It understands the
/// messages of gcc, clang, the linkers and CMake. The caller supplies those CUDA libraries and
/// builds again.
pub fn missing_libraries(log: &str) -> Vec<&'static str> {
    KNOWN
        .iter()
        .filter(|known| known.is_reported_missing(log))
        .map(|known| known.name)
        .collect()
}

impl Store {
    /// A library with its headers: the toolkit's own, or else the channel's for that release.
    pub fn library(&self, toolkit: &Toolkit, name: &str) -> Result<Library, Error> {
        self.find_library(toolkit.visible_root(), toolkit.version.release(), name)
    }

    /// The channel's build of a library for a CUDA release, whatever is installed.
    pub fn library_of(&self, release: Version, name: &str) -> Result<Library, Error> {
        self.find_library(None, release.release(), name)
    }

    /// Finds the headers and files of a CUDA library such as cuBLAS, for a build that needs it. It
    /// looks under a toolkit's root if one is given, then in the cache, and then downloads it from
    /// the conda channel.
    fn find_library(
        &self,
        toolkit_root: Option<&Path>,
        release: Version,
        name: &str,
    ) -> Result<Library, Error> {
        let known = KnownLibrary::named(name)?;
        if let Some(root) = toolkit_root
            && let Some(own) = known.find_in(root)
        {
            return Ok(own);
        }
        let entry = format!("{name}-{release}");
        match known.find_in(&self.cache.folder_for(CACHE_KIND).join(&entry)) {
            Some(cached) => Ok(cached),
            None => self.fetch_library(known, release, &entry),
        }
    }

    /// Downloads a library such as cuBLAS for a CUDA release from the conda channel, for a build
    /// whose toolkit lacks it. It goes into the cache under the name `entry`.
    fn fetch_library(
        &self,
        known: &KnownLibrary,
        release: Version,
        entry: &str,
    ) -> Result<Library, Error> {
        let label = format!("{} for CUDA {release}", known.name);
        let packages = [known.package.to_owned(), RELEASE_PACKAGE.to_owned()];
        let index = self.channel.index(&label, &packages)?;
        let records = known
            .usable_releases(release, &index)
            .into_iter()
            .find_map(|usable| known.solve(usable, &index))
            .ok_or_else(|| known.not_on_channel(release, &index))?;
        let root = self.cache.entry(CACHE_KIND, entry, |staging| {
            self.channel.announce_licence();
            self.channel.install(&label, &records, staging)
        })?;
        known
            .find_in(&root)
            .ok_or_else(|| known.not_on_channel(release, &index))
    }
}

impl KnownLibrary {
    /// The known library that has this name. The error lists all the names.
    fn named(name: &str) -> Result<&'static Self, Error> {
        if let Some(known) = KNOWN.iter().find(|known| known.name == name) {
            return Ok(known);
        }
        let names: Vec<&str> = KNOWN.iter().map(|known| known.name).collect();
        Err(Error::UnknownLibrary {
            name: name.to_owned(),
            known: names.join(", "),
        })
    }

    /// Finds this library under the root of a toolkit or of a cache entry. Returns `None` unless
    /// both its header and its file are there, as far as it has them.
    fn find_in(&self, root: &Path) -> Option<Library> {
        let mut include_dirs = Vec::new();
        if !self.header.is_empty() {
            include_dirs.push(layout::include_dir(root, self.header)?);
        }
        let mut library_dirs = Vec::new();
        // NVTX is only headers.
        if self.name != NVTX {
            // Of a library that comes with the driver, a toolkit has only a stub to link against.
            let file = format!("lib{}.so", self.name);
            let stub = format!("stubs/{file}");
            library_dirs.push(layout::library_dir(root, &[&file, &stub])?);
        }
        Some(Library {
            include_dirs,
            library_dirs,
        })
    }

    /// The CUDA releases whose package of this library can be fetched for a toolkit of `release`,
    /// best first. A library that is only headers and stubs, such as NVTX, may also come from a
    /// later release of the same major version.
    fn usable_releases(&self, release: Version, index: &Index) -> Vec<Version> {
        let mut releases = vec![release];
        if WITHOUT_CODE.contains(&self.name) {
            let all = index.versions(RELEASE_PACKAGE).into_iter();
            releases.extend(all.filter(|other| *other > release && other.major == release.major));
        }
        releases
    }

    /// The packages that make up this library for a CUDA release, if the channel has them all.
    fn solve(&self, release: Version, index: &Index) -> Option<Vec<RepoDataRecord>> {
        index.solve(&[
            self.package.to_owned(),
            format!("{RELEASE_PACKAGE} =={release}"),
        ])
    }

    /// The error that says the channel lacks this library for `release`, and for which it has it.
    fn not_on_channel(&self, release: Version, index: &Index) -> Error {
        let mut available = index.versions(RELEASE_PACKAGE);
        available.retain(|other| *other != release && self.solve(*other, index).is_some());
        Error::NoLibrary {
            name: self.name.to_owned(),
            package: self.package.to_owned(),
            release,
            available,
        }
    }

    /// Whether any line of a build's log says that this library, or a header of it, is missing. If
    /// so, it can be fetched and the build tried again.
    fn is_reported_missing(&self, log: &str) -> bool {
        log.lines().any(|line| {
            self.compiler_lacks_header(line)
                || self.linker_lacks_file(line)
                || self.cmake_lacks_target(line)
        })
    }

    /// Whether a line is a compiler's complaint that it cannot find one of this library's headers.
    fn compiler_lacks_header(&self, line: &str) -> bool {
        !self.header_prefix.is_empty()
            && MISSING_HEADER_PHRASES
                .iter()
                .any(|phrase| line.contains(phrase))
            && words(line).any(|word| word.contains(".h") && word.starts_with(self.header_prefix))
    }

    /// Whether a line is a linker's complaint that it cannot find this library, or a variant of it
    /// such as `cublasLt_static`.
    fn linker_lacks_file(&self, line: &str) -> bool {
        if !line.contains("cannot find -l") && !line.contains("find library -l") {
            return false;
        }
        let flag = format!("-l{}", self.name);
        words(line).any(|word| {
            word == flag || word.trim_end_matches("_static").trim_end_matches("Lt") == flag
        })
    }

    /// Whether a line starts with CMake's target or variable for this library, which is how CMake
    /// lists those that it did not find.
    fn cmake_lacks_target(&self, line: &str) -> bool {
        // Only the driver's `cuda` has no prefix, and an empty one would match every target.
        if self.header_prefix.is_empty() {
            return false;
        }
        let cmake_names = [
            format!("CUDA::{}", self.name),
            format!("CUDA::{}", self.header_prefix),
            format!("CUDA_{}_LIBRARY", self.name),
        ];
        let line = line.trim().to_lowercase();
        cmake_names
            .iter()
            .any(|name| line.starts_with(&name.to_lowercase()))
    }
}

/// The words of a line of a build's log, without the quotes and colons around them.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\'', '"', ':'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_missing_is_read_from_the_log_of_each_tool() {
        for (log, expected) in [
            (
                "a.cu:1:10: fatal error: nvtx3/nvToolsExt.h: No such file or directory",
                &["nvtx"][..],
            ),
            (
                "a.cu:1:10: fatal error: 'curand_kernel.h' file not found",
                &["curand"],
            ),
            (
                "/usr/bin/ld: cannot find -lnvidia-ml: No such file\n/usr/bin/ld: cannot find -lcuda",
                &["cuda", "nvidia-ml"],
            ),
            ("/usr/bin/ld: cannot find -lcublasLt_static", &["cublas"]),
            (
                "  Target \"app\" links to:\n\n    CUDA::cufft\n\n  but the target was not found.",
                &["cufft"],
            ),
            // The runtime is no library to fetch, and merely naming cuBLAS is no complaint of it.
            ("/usr/bin/ld: cannot find -lcudart\nnvcc a.cu -lcublas", &[]),
            (
                "cublas_test.cu:1:10: fatal error: mpi.h: No such file or directory",
                &[],
            ),
        ] {
            assert_eq!(missing_libraries(log), expected, "{log}");
        }
    }
}
