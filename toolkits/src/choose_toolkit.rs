//! Chooses a toolkit, and fetches one where there is none to choose.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use model::cuda::Version;
use rattler_conda_types::RepoDataRecord;

use crate::cache::{children, symlink};
use crate::channel::{Index, PLATFORM};
use crate::describe::{Nvcc, nvcc_paths};
use crate::error::cache_error;
use crate::{Error, Store, Toolkit, discover, layout};

pub(crate) const CACHE_KIND: &str = "toolkits";

/// The package of nvcc with its headers and runtime, and without conda's choice of gcc.
const COMPILER: &str = "cuda-nvcc-impl";

/// The disassemblers' packages. They read the output of older releases, so a later release can
/// stand in.
const DISASSEMBLERS: [&str; 2] = ["cuda-cuobjdump", "cuda-nvdisasm"];

/// The packages of the stub for `-lcuda` and of `cuda_profiler_api.h`. They come with every
/// toolkit, because they are small and enough programs need them.
fn extra_packages() -> [String; 2] {
    [
        format!("cuda-driver-dev_{PLATFORM}"),
        "cuda-profiler-api".to_owned(),
    ]
}

/// The names of all the packages that a fetched toolkit is asked for by.
pub(crate) fn packages() -> Vec<String> {
    let mut packages = vec![COMPILER.to_owned()];
    packages.extend(DISASSEMBLERS.map(String::from));
    packages.extend(extra_packages());
    packages
}

impl Store {
    /// Every toolkit that is installed or already fetched, oldest first. One that cannot be
    /// described is left out, with a note on standard error.
    pub fn installed(&self) -> Vec<Toolkit> {
        let installed = self.installed_nvccs();
        let mut nvccs = installed.to_vec();
        for entry in self.cache.versions(CACHE_KIND) {
            // `CUDA_HOME` or `PATH` may lead into the cache.
            if let Ok(fetched) = identify_in(&entry.folder)
                && installed.iter().all(|nvcc| nvcc.root != fetched.root)
            {
                nvccs.push(fetched);
            }
        }
        nvccs.sort_by_key(|nvcc| nvcc.version);

        let mut toolkits = Vec::new();
        for nvcc in nvccs {
            match nvcc.describe(&self.cache) {
                Ok(toolkit) => toolkits.push(toolkit),
                Err(error) => say!("note: {} is left out: {error}", nvcc.root.display()),
            }
        }
        toolkits
    }

    /// The newest toolkit that matches `version` and is installed or cached. Failing that, the
    /// newest match on the channel is fetched.
    pub fn toolkit(&self, version: Version) -> Result<Toolkit, Error> {
        let mut candidates: Vec<Nvcc> = self.installed_matching(version).cloned().collect();
        let cached = self.cache.versions(CACHE_KIND);
        if let Some(entry) = cached.iter().find(|entry| version.matches(entry.version)) {
            candidates.push(identify_in(&entry.folder)?);
        }
        candidates.sort_by_key(|nvcc| Reverse(nvcc.version));

        // An nvcc with no runtime in sight is often only a part of a toolkit, so it is used only if
        // a whole one cannot be fetched.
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

    /// The roots of the installed toolkits that match `version` but have no libcudart. They are
    /// used only as a last resort, and a note tells the user which were passed over.
    pub fn partial_toolkits(&self, version: Version) -> Vec<PathBuf> {
        self.installed_matching(version)
            .filter_map(|nvcc| nvcc.describe(&self.cache).ok())
            .filter(|toolkit| toolkit.runtime.is_none())
            .map(|toolkit| toolkit.root)
            .collect()
    }

    /// The toolkit at a path that the user gave, which may be its root folder, its `bin` folder or
    /// nvcc itself. With no path, it is the one on `PATH`. `wrapper` is a command that its tools
    /// run behind, such as one that enters a container, and then the path need not exist on this
    /// machine.
    pub fn toolkit_at(&self, path: Option<&Path>, wrapper: &[String]) -> Result<Toolkit, Error> {
        let nvcc = match path {
            Some(path) if wrapper.is_empty() => identify_in(path)?,
            Some(path) => identify_behind(path, wrapper)?,
            None if wrapper.is_empty() => identify_on_path()?,
            None => Nvcc::identify(Path::new("nvcc"), wrapper)?,
        };
        nvcc.describe(&self.cache)
    }

    /// Each nvcc that is installed on this machine and matches `version`.
    fn installed_matching(&self, version: Version) -> impl Iterator<Item = &Nvcc> {
        self.installed_nvccs()
            .iter()
            .filter(move |nvcc| version.matches(nvcc.version))
    }

    /// Fetches the newest matching toolkit that the channel can supply whole, and returns its root.
    fn fetch_toolkit(&self, wanted: Version) -> Result<PathBuf, Error> {
        let index = self.channel.index(&format!("CUDA {wanted}"), &packages())?;
        for version in index.versions(COMPILER).into_iter().rev() {
            if wanted.matches(version)
                && let Some(mut records) = solve_compiler(&index, version)
            {
                records.extend(optional_packages(&index, version.release()));
                return self.install_toolkit(version, &records);
            }
        }
        Err(Error::NoCompiler {
            wanted,
            available: complete_versions(&index),
        })
    }

    /// Downloads the conda packages of a toolkit and installs them in the cache, unless it is there
    /// already. Returns its root.
    fn install_toolkit(
        &self,
        version: Version,
        records: &[RepoDataRecord],
    ) -> Result<PathBuf, Error> {
        self.cache
            .entry(CACHE_KIND, &version.to_string(), |staging| {
                self.channel.announce_licence();
                self.channel
                    .install(&format!("CUDA {version}"), records, staging)?;
                add_usual_folders(&staging.folder)
            })
    }
}

/// Identifies the nvcc in a toolkit's folder or its `bin` folder, or at that very path.
fn identify_in(place: &Path) -> Result<Nvcc, Error> {
    let path = discover::nvcc_in(place).ok_or_else(|| Error::NoNvcc(place.to_owned()))?;
    Nvcc::identify(&path, &[])
}

/// Identifies the first nvcc on `PATH`.
fn identify_on_path() -> Result<Nvcc, Error> {
    let path = which::which("nvcc").map_err(|_| Error::NoNvcc("any folder on PATH".into()))?;
    identify_in(&path)
}

/// Finds the nvcc at a path that the user gave behind a wrapper, such as a command that enters a
/// container, where files cannot be looked for. So it runs nvcc with `place` as a toolkit's root,
/// as its `bin` folder and as nvcc itself. If all fail, it reports the failure of the likeliest.
fn identify_behind(place: &Path, wrapper: &[String]) -> Result<Nvcc, Error> {
    let place = std::path::absolute(place).map_err(|_| Error::NoNvcc(place.to_owned()))?;
    let mut paths = nvcc_paths(&place);
    if place.ends_with("nvcc") {
        paths.reverse();
    }
    let [likeliest, others @ ..] = paths;
    let first_attempt = Nvcc::identify(&likeliest, wrapper);
    if first_attempt.is_err() {
        for path in others {
            if let Ok(nvcc) = Nvcc::identify(&path, wrapper) {
                return Ok(nvcc);
            }
        }
    }
    first_attempt
}

/// The packages that one version of nvcc needs, or `None` if the channel lacks some of them.
fn solve_compiler(index: &Index, version: Version) -> Option<Vec<RepoDataRecord>> {
    index.solve(&[format!("{COMPILER} =={version}")])
}

/// The versions of nvcc for which the channel has every package that they need, oldest first.
pub(crate) fn complete_versions(index: &Index) -> Vec<Version> {
    let mut versions = index.versions(COMPILER);
    versions.retain(|version| solve_compiler(index, *version).is_some());
    versions
}

/// The conda packages that come with a fetched toolkit if the channel has them: the disassemblers,
/// the stub for `-lcuda` and the profiler's header. nvcc works without them, so they are no
/// requirements for the solver, and a gap in the channel costs only that package.
fn optional_packages(index: &Index, release: Version) -> Vec<RepoDataRecord> {
    let mut records = Vec::new();
    for name in DISASSEMBLERS {
        let versions = index.versions(name);
        // A disassembler reads the output of older releases, so a later one can stand in.
        if let Some(nearest) = versions.iter().find(|version| **version >= release)
            && let Some(record) = index.newest(name, nearest.release())
        {
            records.push(record.clone());
        }
    }
    for name in extra_packages() {
        if let Some(record) = index.newest(&name, release) {
            records.push(record.clone());
        }
    }
    records
}

/// Adds `include` and `lib64` to the root of a fetched toolkit, as links. Makefiles expect them
/// under `$CUDA_HOME`, but conda keeps them under `targets/`.
fn add_usual_folders(root: &Path) -> Result<(), Error> {
    let Some(target) = layout::target_dir(root) else {
        return Ok(());
    };
    symlink(target.join("lib"), &root.join("lib64"))?;

    // Packages may have made `include` already, so the headers are linked one by one.
    let include = root.join("include");
    let target_include = target.join("include");
    std::fs::create_dir_all(&include).map_err(cache_error(&include))?;
    for header in children(&root.join(&target_include)) {
        if let Some(name) = header.file_name() {
            let from_include = Path::new("..").join(&target_include).join(name);
            symlink(from_include, &include.join(name))?;
        }
    }
    Ok(())
}
