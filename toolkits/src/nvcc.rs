//! Chooses a toolkit, and fetches one where there is none to choose.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use model::cuda::Version;
use rattler_conda_types::RepoDataRecord;

use crate::cache::{children, symlink};
use crate::channel::{Index, PLATFORM};
use crate::describe::{Nvcc, nvcc_paths};
use crate::error::in_cache;
use crate::{Error, Store, Toolkit, discover, layout};

pub(crate) const SHELF: &str = "toolkits";

/// nvcc with its headers and runtime, and without conda's choice of gcc.
const COMPILER: &str = "cuda-nvcc-impl";

/// These read the output of older releases, so a later release can stand in.
const DISASSEMBLERS: [&str; 2] = ["cuda-cuobjdump", "cuda-nvdisasm"];

/// Small, and enough programs need them: the stub for `-lcuda`, and `cuda_profiler_api.h`.
fn extras() -> [String; 2] {
    [format!("cuda-driver-dev_{PLATFORM}"), "cuda-profiler-api".to_owned()]
}

pub(crate) fn packages() -> Vec<String> {
    [COMPILER].into_iter().chain(DISASSEMBLERS).map(str::to_owned).chain(extras()).collect()
}

impl Store {
    /// Every toolkit that is installed or already fetched, oldest first.
    pub fn installed(&self) -> Vec<Toolkit> {
        let fetched = self.cache.versions(SHELF).into_iter().filter_map(|(_, root)| identify_in(&root).ok());
        let mut all = self.on_machine().to_vec();
        all.extend(fetched.filter(|nvcc| self.on_machine().iter().all(|known| known.root != nvcc.root)));
        all.sort_by_key(|nvcc| nvcc.version);
        let unusable =
            |nvcc: &Nvcc, error: &Error| say!("note: {} is left out: {error}", nvcc.root.display());
        all.iter()
            .filter_map(|nvcc| nvcc.describe(&self.cache).inspect_err(|it| unusable(nvcc, it)).ok())
            .collect()
    }

    /// The newest matching toolkit that is installed or cached; failing that, the newest on the channel.
    pub fn toolkit(&self, version: Version) -> Result<Toolkit, Error> {
        let mut candidates: Vec<Nvcc> =
            self.on_machine().iter().filter(|nvcc| version.matches(nvcc.version)).cloned().collect();
        let cached = self.cache.versions(SHELF).into_iter().find(|(found, _)| version.matches(*found));
        candidates.extend(cached.map(|(_, root)| identify_in(&root)).transpose()?);
        candidates.sort_by_key(|nvcc| Reverse(nvcc.version));

        // An nvcc with no runtime in sight is often part of a toolkit, so a fetched one goes first.
        let mut last_resort = None;
        for nvcc in candidates {
            let toolkit = nvcc.describe(&self.cache)?;
            if toolkit.runtime.is_some() {
                return Ok(toolkit);
            }
            last_resort.get_or_insert(toolkit);
        }
        match self.fetch_toolkit(version) {
            Ok(root) => identify_in(&root)?.describe(&self.cache),
            Err(error) => last_resort.ok_or(error),
        }
    }

    /// The roots of the installed ones that [`Self::toolkit`] takes only as a last resort.
    pub fn partial_toolkits(&self, version: Version) -> Vec<PathBuf> {
        let matching = self.on_machine().iter().filter(|nvcc| version.matches(nvcc.version));
        matching
            .filter_map(|it| it.describe(&self.cache).ok())
            .filter(|it| it.runtime.is_none())
            .map(|it| it.root)
            .collect()
    }

    /// The toolkit at a root folder, a `bin` folder or nvcc itself; with no path, the one on `PATH`.
    /// Behind a wrapper, the path need not exist here.
    pub fn toolkit_at(&self, path: Option<&Path>, wrapper: &[String]) -> Result<Toolkit, Error> {
        let nvcc = match path {
            Some(path) if wrapper.is_empty() => identify_in(path),
            Some(path) => identify_behind(path, wrapper),
            None if wrapper.is_empty() => {
                identify_in(&which::which("nvcc").map_err(|_| Error::NoNvcc("any folder on PATH".into()))?)
            }
            None => Nvcc::identify(Path::new("nvcc"), wrapper),
        };
        nvcc?.describe(&self.cache)
    }

    fn fetch_toolkit(&self, wanted: Version) -> Result<PathBuf, Error> {
        let index = self.channel.index(&format!("CUDA {wanted}"), &packages())?;
        let (version, mut records) = (index.versions(COMPILER).into_iter().rev())
            .filter(|version| wanted.matches(*version))
            .find_map(|version| Some((version, solve(&index, version)?)))
            .ok_or_else(|| Error::NoCompiler { wanted, available: complete_versions(&index) })?;
        records.extend(companions(&index, version.release()));
        self.cache.entry(SHELF, &version.to_string(), |staging| {
            self.channel.announce_licence();
            self.channel.install(&format!("CUDA {version}"), &records, staging)?;
            add_usual_folders(&staging.folder)
        })
    }
}

fn identify_in(place: &Path) -> Result<Nvcc, Error> {
    Nvcc::identify(&discover::nvcc_in(place).ok_or_else(|| Error::NoNvcc(place.to_owned()))?, &[])
}

/// Tries each reading of the path, and reports the failure of the likeliest.
fn identify_behind(place: &Path, wrapper: &[String]) -> Result<Nvcc, Error> {
    let place = std::path::absolute(place).map_err(|_| Error::NoNvcc(place.to_owned()))?;
    let mut paths = nvcc_paths(&place);
    if place.ends_with("nvcc") {
        paths.reverse();
    }
    let [likeliest, others @ ..] = paths;
    Nvcc::identify(&likeliest, wrapper)
        .or_else(|error| others.iter().find_map(|path| Nvcc::identify(path, wrapper).ok()).ok_or(error))
}

fn solve(index: &Index, version: Version) -> Option<Vec<RepoDataRecord>> {
    index.solve(&[format!("{COMPILER} =={version}")])
}

pub(crate) fn complete_versions(index: &Index) -> Vec<Version> {
    index.versions(COMPILER).into_iter().filter(|version| solve(index, *version).is_some()).collect()
}

/// Packages that nvcc works without. They stay out of the solve, so that a gap costs only that package.
fn companions(index: &Index, release: Version) -> Vec<RepoDataRecord> {
    let disassemblers = DISASSEMBLERS.iter().filter_map(|name| {
        let nearest = index.versions(name).into_iter().find(|version| *version >= release)?;
        index.newest(name, nearest.release())
    });
    let extras = extras();
    let extras = extras.iter().filter_map(|name| index.newest(name, release));
    disassemblers.chain(extras).cloned().collect()
}

/// Makefiles expect `$CUDA_HOME/include` and `$CUDA_HOME/lib64`, which conda keeps under `targets/`.
fn add_usual_folders(root: &Path) -> Result<(), Error> {
    let Some(target) = layout::target_dir(root) else { return Ok(()) };
    symlink(target.join("lib"), &root.join("lib64"))?;
    let (include, headers) = (root.join("include"), target.join("include"));
    std::fs::create_dir_all(&include).map_err(in_cache(&include))?;
    for name in children(&root.join(&headers)).iter().filter_map(|header| header.file_name()) {
        symlink(Path::new("..").join(&headers).join(name), &include.join(name))?;
    }
    Ok(())
}
