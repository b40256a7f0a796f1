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
    header: &'static str,
    package: &'static str,
}

const KNOWN: &[Known] = &[
    Known { name: "cublas", header: "cublas_v2.h", package: "libcublas-dev" },
    Known { name: "cufft", header: "cufft.h", package: "libcufft-dev" },
    Known { name: "cupti", header: "cupti.h", package: "cuda-cupti-dev" },
    Known { name: "curand", header: "curand.h", package: "libcurand-dev" },
    Known { name: "cusolver", header: "cusolverDn.h", package: "libcusolver-dev" },
    Known { name: "cusparse", header: "cusparse.h", package: "libcusparse-dev" },
    Known { name: "nvidia-ml", header: "nvml.h", package: "cuda-nvml-dev" },
    Known { name: "nvrtc", header: "nvrtc.h", package: "cuda-nvrtc-dev" },
];

/// The name and the main header of each library that can be fetched.
pub fn libraries() -> impl Iterator<Item = (&'static str, &'static str)> {
    KNOWN.iter().map(|known| (known.name, known.header))
}

impl Store {
    /// A library with its headers: the toolkit's own, or else the channel's for that release.
    pub fn library(&self, toolkit: &Toolkit, name: &str) -> Result<Library, Error> {
        let known = KNOWN.iter().find(|known| known.name == name).ok_or_else(|| Error::UnknownLibrary {
            name: name.to_owned(),
            known: KNOWN.iter().map(|known| known.name).collect::<Vec<_>>().join(", "),
        })?;
        let release = toolkit.version.release();
        let entry = format!("{name}-{release}");
        let own = toolkit.visible_root().and_then(|root| known.find_in(root));
        match own.or_else(|| known.find_in(&self.cache.shelf(SHELF).join(&entry))) {
            Some(library) => Ok(library),
            None => self.fetch_library(known, release, &entry),
        }
    }

    fn fetch_library(&self, known: &Known, release: Version, entry: &str) -> Result<Library, Error> {
        let label = format!("{} for CUDA {release}", known.name);
        let index = self.channel.index(&label, &[known.package.to_owned(), RELEASE.to_owned()])?;
        let records = index.solve(&known.specs(release)).ok_or_else(|| known.missing(release, &index))?;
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
        Some(Library {
            include_dirs: vec![layout::include_dir(root, self.header)?],
            library_dirs: vec![layout::library_dir(root, &[&file, &format!("stubs/{file}")])?],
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
