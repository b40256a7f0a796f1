//! Works out which shared libraries must travel with a file, and which the machine must supply.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use model::files::folder_of;
use regex::Regex;

use super::dynamic::{library_path, needed};
use super::sections::section;

/// How the names start of the libraries that the machine which runs a bundle supplies: its driver,
/// and its C and C++ libraries.
const SYSTEM_LIBRARIES: [&str; 11] = [
    "libcuda.",
    "libnvidia-",
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libutil.",
    "libgcc_s.",
    "libstdc++.",
    "ld-linux",
];

/// How the names start of the libraries that NVRTC loads as it runs.
const LOADED_BY_NVRTC: &[&str] = &["libnvrtc-builtins.so."];
/// How the names start of the libraries that cuDNN loads as it runs.
const LOADED_BY_CUDNN: &[&str] = &[
    "libcudnn_",
    "libcublasLt.so.",
    "libnvrtc.so.",
    "libnvrtc-builtins.so.",
];

/// Matches a symbol version of the C or C++ library, such as `GLIBC_2.17`, in a string table.
static SYMBOL_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x00(?<library>GLIBC|GLIBCXX)_(?<version>[0-9.]+)").expect("the pattern is valid")
});

fn is_system_library(name: &str) -> bool {
    SYSTEM_LIBRARIES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Finds the shared libraries that must be copied along with a file for it to run on another
/// machine: those that it loads, directly or not, from `folders` or the library path of whatever
/// loads them. The keys are the names that they are loaded by. The driver and the C and C++
/// libraries are left out, since that machine supplies them.
pub fn libraries_to_carry(path: &Path, folders: &[PathBuf]) -> Result<BTreeMap<String, PathBuf>> {
    let mut found = BTreeMap::new();
    let mut to_visit = vec![path.to_owned()];
    while let Some(path) = to_visit.pop() {
        // A library's own path leads to those that it needs in turn, as cuBLAS needs cuBLASLt.
        let folders = [folders, &library_path(&path)?].concat();
        for name in needed(&path)? {
            if is_system_library(&name) || name.contains('/') || found.contains_key(&name) {
                continue;
            }
            let mut candidates = folders.iter().map(|folder| folder.join(&name));
            if let Some(library) = candidates.find(|file| file.is_file()) {
                to_visit.push(library.clone());
                found.extend(loaded_at_run_time(&name, &library, &folders));
                found.insert(name, library);
            }
        }
    }
    Ok(found)
}

/// The library that is loaded as `name`, together with those from its own folder that it loads. The
/// keys are the names that they are loaded by. When a cell swaps in another release of a library
/// such as cuBLAS, these must come from that release too.
pub fn with_its_own(name: &str, library: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let mut found = libraries_to_carry(library, &[folder_of(library).into()])?;
    found.extend(loaded_at_run_time(name, library, &[]));
    found.insert(name.into(), library.into());
    Ok(found)
}

/// The libraries that NVRTC or cuDNN loads by name as it runs, which its dynamic section does not
/// list. Each is looked for beside `library`, and then in `folders`. Other libraries have none.
/// Without these, a copy of NVRTC or cuDNN would fail on another machine.
fn loaded_at_run_time(
    name: &str,
    library: &Path,
    folders: &[PathBuf],
) -> BTreeMap<String, PathBuf> {
    let prefixes = match name.split_once(".so") {
        Some(("libnvrtc", _)) => LOADED_BY_NVRTC,
        Some(("libcudnn", _)) => LOADED_BY_CUDNN,
        _ => return BTreeMap::new(),
    };
    let other_folders = folders.iter().map(PathBuf::as_path);
    let mut found = BTreeMap::new();
    for folder in std::iter::once(folder_of(library)).chain(other_folders) {
        let Ok(files) = folder.read_dir() else {
            continue;
        };
        for file in files.flatten() {
            if let Ok(file_name) = file.file_name().into_string()
                && prefixes.iter().any(|prefix| file_name.starts_with(prefix))
                && is_soname(&file_name)
            {
                found.entry(file_name).or_insert_with(|| file.path());
            }
        }
    }
    found
}

/// Whether a file name is one that libraries are loaded by, such as `libnvrtc.so.12` or
/// `libnvrtc.so.11.2`, rather than one with a full version, such as `libnvrtc.so.12.4.127`.
fn is_soname(file_name: &str) -> bool {
    file_name
        .split_once(".so.")
        .is_some_and(|(_, version)| version.matches('.').count() < 2)
}

/// What these files need of the machine that runs them, to tell a user who builds on one machine
/// and measures on another. First come the newest symbol versions of the C and C++ libraries that
/// they use, such as `GLIBC_2.17`. Then come the names of the libraries that they load, apart from
/// the driver and the C and C++ libraries.
pub fn needs<'a>(files: impl Iterator<Item = &'a Path>) -> Vec<String> {
    let mut libraries = BTreeSet::new();
    let mut newest_versions: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for file in files {
        let Some(strings) = section(file, ".dynstr").and_then(|section| section.read().ok()) else {
            continue;
        };
        libraries.extend(needed(file).unwrap_or_default());
        for groups in SYMBOL_VERSION.captures_iter(&String::from_utf8_lossy(&strings)) {
            let version: Vec<u32> = groups["version"]
                .split('.')
                .filter_map(|number| number.parse().ok())
                .collect();
            let newest = newest_versions.entry(groups["library"].into()).or_default();
            if version > *newest {
                *newest = version;
            }
        }
    }
    libraries.retain(|name| !is_system_library(name));
    newest_versions
        .iter()
        .map(|(library, version)| format!("{library}_{}", version.iter().join(".")))
        .chain(libraries)
        .collect()
}
