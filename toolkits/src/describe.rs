//! Asks an nvcc what it is.

use std::path::{Path, PathBuf};

use model::cuda::{Version, known_archs, parse_digits};

use crate::cache::Cache;
use crate::fingerprint::fingerprint;
use crate::{Error, Origin, Toolkit, layout, process, runtime};

/// The files of a toolkit that decide what code it generates.
const COMPILER_FILES: [&str; 5] = [
    "bin/nvcc",
    "bin/nvcc.profile",
    "bin/ptxas",
    "bin/nvlink",
    "nvvm/bin/cicc",
];

/// An nvcc that has told its version. That is enough to choose among several, so only the chosen
/// one needs to be described in full.
#[derive(Debug, Clone)]
pub(crate) struct Nvcc {
    pub path: PathBuf,
    pub root: PathBuf,
    pub version: Version,
    version_text: String,
    wrapper: Vec<String>,
}

impl Nvcc {
    /// Runs an nvcc to learn its version and its root folder, which is enough to choose among
    /// several toolkits. `wrapper` is any command that it must run behind, such as one that enters
    /// a container.
    pub fn identify(path: &Path, wrapper: &[String]) -> Result<Self, Error> {
        let mut command = process::wrapped(wrapper, path);
        let version_text = process::stdout(command.arg("--version"))?.trim().to_owned();
        let version = parse_version(&version_text)
            .ok_or_else(|| process::failed(&command, "it printed no CUDA release".to_owned()))?;
        let root = find_root(path, wrapper);
        Ok(Self {
            path: path.to_owned(),
            root,
            version,
            version_text,
            wrapper: wrapper.to_vec(),
        })
    }

    /// Describes the toolkit of this nvcc in full, with its architectures and its runtime.
    pub fn describe(&self, cache: &Cache) -> Result<Toolkit, Error> {
        let archs = self.archs();
        let runtime = if self.is_visible() {
            runtime::of_toolkit(&self.root, self.version, cache)?
        } else {
            None
        };
        let origin = match cache.root.canonicalize() {
            Ok(cache_root) if self.root.starts_with(&cache_root) => Origin::Fetched,
            _ => Origin::Installed,
        };
        Ok(Toolkit {
            version: self.version,
            nvcc: self.path.clone(),
            root: self.root.clone(),
            wrapper: self.wrapper.clone(),
            origin,
            archs,
            version_text: self.version_text.clone(),
            runtime,
            fingerprint: self.fingerprint(),
        })
    }

    /// The sm numbers that this nvcc can target. The oldest releases have no option to list them,
    /// so theirs come from a table.
    fn archs(&self) -> Vec<u32> {
        let mut command = process::wrapped(&self.wrapper, &self.path);
        let listing = process::stdout(command.arg("--list-gpu-arch")).unwrap_or_default();
        let listed = parse_archs(&listing);
        if listed.is_empty() {
            known_archs(self.version).unwrap_or_default()
        } else {
            listed
        }
    }

    /// Whether the toolkit's files can be read without the wrapper. A container's `/usr/local/cuda`
    /// is not this machine's, so the same nvcc must answer at that path outside.
    fn is_visible(&self) -> bool {
        self.wrapper.is_empty()
            || Self::identify(&self.root.join("bin/nvcc"), &[])
                .is_ok_and(|outside| outside.version_text == self.version_text)
    }

    /// A hash that changes when the compiler does, or the wrapper that it runs behind, such as a
    /// container. Cached builds are keyed by it, so that they are not reused after such a change.
    fn fingerprint(&self) -> String {
        // A wrapper's files are its script or its container image.
        let wrapper_files = self
            .wrapper
            .iter()
            .map(PathBuf::from)
            .filter(|word| word.is_file());
        let files = COMPILER_FILES
            .iter()
            .map(|part| self.root.join(part))
            .chain([self.path.clone()])
            .chain(wrapper_files);
        fingerprint(&format!("{}{:?}", self.version_text, self.wrapper), files)
    }
}

/// The paths at which nvcc may be, given a toolkit's folder, its `bin` folder or nvcc itself.
pub(crate) fn nvcc_paths(path: &Path) -> [PathBuf; 3] {
    [path.join("bin/nvcc"), path.join("nvcc"), path.to_owned()]
}

/// The path to start an nvcc by, or `None` if there is no such file. Links are followed, because
/// nvcc looks for its parts beside the name that it was started by.
pub(crate) fn resolve(nvcc: &Path) -> Option<PathBuf> {
    let real = nvcc.canonicalize().ok()?;
    if !real.is_file() {
        return None;
    }
    // A launcher such as ccache goes by the name of its link, so that link is not followed.
    if real.ends_with("nvcc") {
        Some(real)
    } else {
        std::path::absolute(nvcc).ok()
    }
}

/// The root folder of the toolkit that an nvcc belongs to. The given file may be only a launcher
/// for the real nvcc.
fn find_root(nvcc: &Path, wrapper: &[String]) -> PathBuf {
    let above_bin = nvcc.ancestors().nth(2).unwrap_or(Path::new("")).to_owned();
    let is_real = nvcc.with_file_name("nvcc.profile").is_file();
    // Distributions keep a launcher in /usr/bin and the headers in /usr/include.
    if wrapper.is_empty()
        && (is_real || layout::include_dir(&above_bin, "cuda_runtime.h").is_some())
    {
        return above_bin;
    }
    if let Some(bin) = ask_for_bin_folder(nvcc, wrapper)
        && let Some(root) = bin.parent()
    {
        return root.to_owned();
    }
    above_bin
}

/// Asks nvcc which folder it really runs from, which only the real nvcc knows. Under `--verbose` it
/// says so before it rejects the input.
fn ask_for_bin_folder(nvcc: &Path, wrapper: &[String]) -> Option<PathBuf> {
    let mut command = process::wrapped(wrapper, nvcc);
    let output = process::output(command.args(["--verbose", "no-input"])).ok()?;
    let report = String::from_utf8_lossy(&output.stderr);
    let folder = report
        .lines()
        .find_map(|line| line.strip_prefix("#$ _HERE_="))?;
    Some(folder.trim().into())
}

/// Reads the version from what `nvcc --version` prints, which has a line that ends like
/// `, release 12.4, V12.4.131`. Without the part that starts with `V`, the result has no patch.
pub(crate) fn parse_version(text: &str) -> Option<Version> {
    let (_, rest) = text.split_once(", release ")?;
    let mut words = rest.lines().next()?.split(',').map(str::trim);
    let release = words.next()?.parse().ok();
    let with_patch = words.find_map(|word| word.strip_prefix('V')?.parse().ok());
    with_patch.or(release)
}

/// Reads the sm numbers, lowest first, from what `nvcc --list-gpu-arch` prints. Architectures with
/// a suffix, such as `compute_90a`, are left out.
pub(crate) fn parse_archs(text: &str) -> Vec<u32> {
    let mut archs: Vec<u32> = text
        .split_whitespace()
        .filter_map(|word| parse_digits(word.strip_prefix("compute_")?))
        .collect();
    archs.sort_unstable();
    archs.dedup();
    archs
}
