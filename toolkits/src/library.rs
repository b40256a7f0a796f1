//! CUDA's optional libraries.

use std::path::{Path, PathBuf};

use model::cuda::Version;

use crate::channel::Index;
use crate::{Error, Store, Toolkit, layout};

const SHELF: &str = "libraries";

/// The package through which all others state the CUDA release that they belong to.
const RELEASE: &str = "cuda-version";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Library {
    pub include_dirs: Vec<PathBuf>,
    pub library_dirs: Vec<PathBuf>,
}

struct Known {
    name: &'static str,
    /// Empty where the toolkit has it in any case.
    header: &'static str,
    /// How the names of all its headers start.
    stem: &'static str,
    package: &'static str,
}

const fn known(name: &'static str, header: &'static str, stem: &'static str, package: &'static str) -> Known {
    Known { name, header, stem, package }
}

/// It is only headers.
pub const NVTX: &str = "nvtx";

/// Headers and stubs, for which a later release can stand in.
const WITHOUT_CODE: [&str; 3] = ["cuda", "nvidia-ml", NVTX];

const KNOWN: &[Known] = &[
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
    let linked = KNOWN.iter().filter(|known| known.name != NVTX && !known.header.is_empty());
    linked.map(|known| (known.name, known.header))
}

/// Those that a failed build's log says are missing, going by gcc, clang, the linkers and CMake.
pub fn missing_libraries(log: &str) -> Vec<&'static str> {
    let is_missing = |Known { name, stem, .. }: &&Known| {
        let lacks_header = |line: &str| {
            let is_absence = ["No such file", "file not found", "cannot open source file"]
                .iter()
                .any(|it| line.contains(it));
            let mut names = line.split([' ', '\'', '"', ':']).filter(|word| word.contains(".h"));
            is_absence && !stem.is_empty() && names.any(|header| header.starts_with(stem))
        };
        let signs = [
            format!("-l{name}"),
            format!("CUDA::{name}"),
            format!("CUDA::{stem}"),
            format!("CUDA_{name}_LIBRARY"),
        ];
        let lacks_library = |line: &str| {
            let words = line.split([' ', '\'', '"', ':']);
            let is_linkers = line.contains("cannot find -l") || line.contains("find library -l");
            let is_its = |word: &str| {
                [word, word.trim_end_matches("_static").trim_end_matches("Lt")].contains(&&*signs[0])
            };
            is_linkers && { words }.any(is_its)
                || !stem.is_empty()
                    && signs[1..]
                        .iter()
                        .any(|sign| line.trim().to_lowercase().starts_with(&sign.to_lowercase()))
        };
        log.lines().any(|line| lacks_header(line) || lacks_library(line))
    };
    KNOWN.iter().filter(is_missing).map(|known| known.name).collect()
}

impl Store {
    /// A library with its headers: the toolkit's own, or else the channel's for that release.
    pub fn library(&self, toolkit: &Toolkit, name: &str) -> Result<Library, Error> {
        self.find_library(toolkit.visible_root(), toolkit.version.release(), name)
    }

    /// The channel's, whatever is installed.
    pub fn library_of(&self, release: Version, name: &str) -> Result<Library, Error> {
        self.find_library(None, release.release(), name)
    }

    fn find_library(&self, root: Option<&Path>, release: Version, name: &str) -> Result<Library, Error> {
        let known = KNOWN.iter().find(|known| known.name == name).ok_or_else(|| Error::UnknownLibrary {
            name: name.to_owned(),
            known: KNOWN.iter().map(|known| known.name).collect::<Vec<_>>().join(", "),
        })?;
        let entry = format!("{name}-{release}");
        let own = root.and_then(|root| known.find_in(root));
        match own.or_else(|| known.find_in(&self.cache.shelf(SHELF).join(&entry))) {
            Some(library) => Ok(library),
            None => self.fetch_library(known, release, &entry),
        }
    }

    fn fetch_library(&self, known: &Known, release: Version, entry: &str) -> Result<Library, Error> {
        let label = format!("{} for CUDA {release}", known.name);
        let index = self.channel.index(&label, &[known.package.to_owned(), RELEASE.to_owned()])?;
        let later =
            index.versions(RELEASE).into_iter().filter(|it| *it > release && it.major == release.major);
        let mut releases = [release].into_iter().chain(later.filter(|_| WITHOUT_CODE.contains(&known.name)));
        let records = releases.find_map(|it| index.solve(&known.specs(it)));
        let records = records.ok_or_else(|| known.missing(release, &index))?;
        let root = self.cache.entry(SHELF, entry, |staging| {
            self.channel.announce_licence();
            self.channel.install(&label, &records, staging)
        })?;
        known.find_in(&root).ok_or_else(|| known.missing(release, &index))
    }
}

impl Known {
    fn find_in(&self, root: &Path) -> Option<Library> {
        // Of a library that comes with the driver, a toolkit has only a stub to link against.
        let file = format!("lib{}.so", self.name);
        let headers = || layout::include_dir(root, self.header).map(|it| vec![it]);
        let files = || layout::library_dir(root, &[&file, &format!("stubs/{file}")]).map(|it| vec![it]);
        Some(Library {
            include_dirs: if self.header.is_empty() { Vec::new() } else { headers()? },
            library_dirs: if self.name == NVTX { Vec::new() } else { files()? },
        })
    }

    fn specs(&self, release: Version) -> [String; 2] {
        [self.package.to_owned(), format!("{RELEASE} =={release}")]
    }

    fn missing(&self, release: Version, index: &Index) -> Error {
        let mut available = index.versions(RELEASE);
        available.retain(|other| *other != release && index.solve(&self.specs(*other)).is_some());
        Error::NoLibrary { name: self.name.to_owned(), package: self.package.to_owned(), release, available }
    }
}

#[test]
fn what_is_missing_is_read_from_the_log_of_each_tool() {
    for (log, expected) in [
        ("a.cu:1:10: fatal error: nvtx3/nvToolsExt.h: No such file or directory", &["nvtx"][..]),
        ("a.cu:1:10: fatal error: 'curand_kernel.h' file not found", &["curand"]),
        (
            "/usr/bin/ld: cannot find -lnvidia-ml: No such file\n/usr/bin/ld: cannot find -lcuda",
            &["cuda", "nvidia-ml"],
        ),
        ("/usr/bin/ld: cannot find -lcublasLt_static", &["cublas"]),
        ("  Target \"app\" links to:\n\n    CUDA::cufft\n\n  but the target was not found.", &["cufft"]),
        ("/usr/bin/ld: cannot find -lcudart\nnvcc a.cu -lcublas", &[]),
        ("cublas_test.cu:1:10: fatal error: mpi.h: No such file or directory", &[]),
    ] {
        assert_eq!(missing_libraries(log), expected, "{log}");
    }
}
