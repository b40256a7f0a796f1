//! Asks an nvcc what it is.

use std::path::{Path, PathBuf};

use model::cuda::{Version, known_archs, parse_digits};

use crate::cache::Cache;
use crate::fingerprint::fingerprint;
use crate::{Error, Origin, Toolkit, layout, process, runtime};

/// An nvcc that has told its version: enough to choose among several before describing one.
#[derive(Debug, Clone)]
pub(crate) struct Nvcc {
    pub path: PathBuf,
    pub root: PathBuf,
    pub version: Version,
    version_text: String,
    wrapper: Vec<String>,
}

impl Nvcc {
    pub fn identify(path: &Path, wrapper: &[String]) -> Result<Self, Error> {
        let mut command = process::behind(wrapper, path);
        let version_text = process::stdout(command.arg("--version"))?.trim().to_owned();
        let version = parse_version(&version_text)
            .ok_or_else(|| process::failed(&command, "it printed no CUDA release".to_owned()))?;
        let root = find_root(path, wrapper);
        Ok(Self { path: path.to_owned(), root, version, version_text, wrapper: wrapper.to_vec() })
    }

    pub fn describe(&self, cache: &Cache) -> Result<Toolkit, Error> {
        let listed = process::stdout(process::behind(&self.wrapper, &self.path).arg("--list-gpu-arch"));
        // The oldest releases have no such option.
        let listed = listed.ok().map(|text| parse_archs(&text)).filter(|archs| !archs.is_empty());
        let runtime =
            if self.is_visible() { runtime::of_toolkit(&self.root, self.version, cache)? } else { None };
        let in_cache = cache.root.canonicalize().is_ok_and(|cache| self.root.starts_with(cache));
        Ok(Toolkit {
            version: self.version,
            nvcc: self.path.clone(),
            root: self.root.clone(),
            wrapper: self.wrapper.clone(),
            origin: if in_cache { Origin::Fetched } else { Origin::Installed },
            archs: listed.or_else(|| known_archs(self.version)).unwrap_or_default(),
            version_text: self.version_text.clone(),
            runtime,
            fingerprint: self.fingerprint(),
        })
    }

    /// A container's `/usr/local/cuda` is not this machine's, so the same nvcc must answer outside.
    fn is_visible(&self) -> bool {
        self.wrapper.is_empty()
            || Self::identify(&self.root.join("bin/nvcc"), &[])
                .is_ok_and(|outside| outside.version_text == self.version_text)
    }

    fn fingerprint(&self) -> String {
        let parts = ["bin/nvcc", "bin/nvcc.profile", "bin/ptxas", "bin/nvlink", "nvvm/bin/cicc"];
        // A wrapper's files are its script or its container image.
        let wrapper_files = self.wrapper.iter().map(PathBuf::from).filter(|word| word.is_file());
        let files =
            parts.iter().map(|part| self.root.join(part)).chain([self.path.clone()]).chain(wrapper_files);
        fingerprint(&format!("{}{:?}", self.version_text, self.wrapper), files)
    }
}

/// Where nvcc may be, given a toolkit's folder, its `bin` folder or nvcc itself.
pub(crate) fn nvcc_paths(path: &Path) -> [PathBuf; 3] {
    [path.join("bin/nvcc"), path.join("nvcc"), path.to_owned()]
}

/// Follows links, because nvcc looks for its parts beside the name it was started by.
pub(crate) fn resolve(nvcc: &Path) -> Option<PathBuf> {
    let real = nvcc.canonicalize().ok().filter(|real| real.is_file())?;
    // A launcher such as ccache goes by the name of its link.
    if real.ends_with("nvcc") { Some(real) } else { std::path::absolute(nvcc).ok() }
}

fn find_root(nvcc: &Path, wrapper: &[String]) -> PathBuf {
    let above = nvcc.ancestors().nth(2).unwrap_or(Path::new("")).to_owned();
    let is_real = nvcc.with_file_name("nvcc.profile").is_file();
    // Distributions keep a launcher in /usr/bin and the headers in /usr/include.
    if wrapper.is_empty() && (is_real || layout::include_dir(&above, "cuda_runtime.h").is_some()) {
        return above;
    }
    // Only the real nvcc knows where it is. It says so before it rejects the input.
    let report = process::output(process::behind(wrapper, nvcc).args(["--verbose", "no-input"]));
    let here = report.ok().and_then(|report| parse_here(&String::from_utf8_lossy(&report.stderr)));
    here.as_deref().and_then(Path::parent).map_or(above, Path::to_owned)
}

pub(crate) fn parse_version(text: &str) -> Option<Version> {
    let (_, rest) = text.split_once(", release ")?;
    let mut words = rest.lines().next()?.split(',').map(str::trim);
    let release = words.next()?.parse().ok();
    words.find_map(|word| word.strip_prefix('V')?.parse().ok()).or(release)
}

pub(crate) fn parse_archs(text: &str) -> Vec<u32> {
    let mut archs: Vec<u32> =
        text.split_whitespace().filter_map(|word| parse_digits(word.strip_prefix("compute_")?)).collect();
    archs.sort_unstable();
    archs.dedup();
    archs
}

fn parse_here(report: &str) -> Option<PathBuf> {
    report.lines().find_map(|line| line.strip_prefix("#$ _HERE_=")).map(|here| here.trim().into())
}
