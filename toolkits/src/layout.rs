//! Where headers and libraries lie under a toolkit's root, for each way that CUDA is packaged.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

/// The folders under `targets/` that can suit this machine, relative to a toolkit's root. On Arm,
/// servers and Tegra have one each. NVIDIA's installers and conda keep headers and libraries there.
fn target_dirs() -> Vec<String> {
    let mut folders = Vec::new();
    if ARCH == "aarch64" {
        folders.push("targets/sbsa-linux".to_owned());
    }
    folders.push(format!("targets/{ARCH}-linux"));
    folders
}

/// The folder under `targets/` that a toolkit has for this machine, relative to its root.
pub(crate) fn target_dir(root: &Path) -> Option<PathBuf> {
    target_dirs()
        .into_iter()
        .map(PathBuf::from)
        .find(|target| root.join(target).is_dir())
}

/// A toolkit's root, and the places where NVIDIA's installers put CUPTI and the HPC SDK's math
/// libraries. Each can have folders of headers and libraries.
fn prefixes(root: &Path) -> Vec<PathBuf> {
    let mut prefixes = vec![root.to_owned(), root.join("extras/CUPTI")];
    // The HPC SDK has `SDK/math_libs/RELEASE` beside the root, which is `SDK/cuda/RELEASE`.
    if let Some(release) = root.file_name()
        && let Some(sdk) = root.ancestors().nth(2)
    {
        prefixes.push(sdk.join("math_libs").join(release));
    }
    prefixes
}

/// The folders of a toolkit in which to look for a header or a library, in order, since each way of
/// packaging CUDA has its own. Below the root and each like folder, such as CUPTI's,
/// `targets/TARGET/` with `under_target` comes first, and then the folders named in `under_prefix`.
fn search_path(root: &Path, under_target: &str, under_prefix: &[&str]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for prefix in prefixes(root) {
        for target in target_dirs() {
            folders.push(prefix.join(target).join(under_target));
        }
        for name in under_prefix {
            folders.push(prefix.join(name));
        }
    }
    folders
}

/// The folder of a toolkit that holds `header`.
pub(crate) fn include_dir(root: &Path, header: &str) -> Option<PathBuf> {
    search_path(root, "include", &["include"])
        .into_iter()
        .find(|folder| folder.join(header).is_file())
}

/// The path of the first of `names` in the first of a toolkit's library folders that has one.
pub(crate) fn library(root: &Path, names: &[&str]) -> Option<PathBuf> {
    let debian_folder = format!("lib/{ARCH}-linux-gnu");
    for folder in search_path(root, "lib", &["lib64", &debian_folder, "lib"]) {
        for name in names {
            let file = folder.join(name);
            if file.is_file() {
                return Some(file);
            }
        }
    }
    None
}

/// The folder that [`library`] finds a file in.
pub(crate) fn library_dir(root: &Path, names: &[&str]) -> Option<PathBuf> {
    Some(library(root, names)?.parent()?.to_owned())
}
