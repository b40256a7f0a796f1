//! Searches the places where this machine may have a toolkit.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::cache::children;
use crate::describe::{Nvcc, nvcc_paths, resolve};

/// The paths at which a toolkit, its `bin` folder or its nvcc may be. Those that the user chose
/// come first, then the system's, and then conda's environments.
pub(crate) fn usual_places() -> Vec<PathBuf> {
    let mut places = Vec::new();
    for name in ["CUDA_HOME", "CUDA_PATH"] {
        if let Some(folder) = non_empty_variable(name) {
            places.push(folder.into());
        }
    }
    if let Ok(on_path) = which::which_all("nvcc") {
        places.extend(on_path);
    }
    for pattern in system_patterns().split(':') {
        if !pattern.is_empty()
            && let Ok(matches) = glob::glob(pattern)
        {
            places.extend(matches.flatten().filter(|place| place.is_dir()));
        }
    }
    if let Some(active_environment) = non_empty_variable("CONDA_PREFIX") {
        places.push(active_environment.into());
    }
    if let Some(home) = dirs::home_dir() {
        places.extend(conda_environments(&home));
    }
    places
}

/// The value of an environment variable, unless it is unset or empty.
pub(crate) fn non_empty_variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// The globs, separated by colons, of the folders in which systems install toolkits. A site that
/// has other folders, or wants none searched, replaces them with `CUDA_COMPARE_SYSTEM_TOOLKITS`.
fn system_patterns() -> String {
    env::var("CUDA_COMPARE_SYSTEM_TOOLKITS").unwrap_or_else(|_| {
        let hpc_sdk = format!("/opt/nvidia/hpc_sdk/Linux_{}/*/cuda/*", env::consts::ARCH);
        format!("/usr/local/cuda*:/opt/cuda*:/opt/cuda/[0-9]*:/opt/nvidia/cuda*:{hpc_sdk}")
    })
}

/// The folders of the environments that conda lists in a user's home folder.
pub(crate) fn conda_environments(home: &Path) -> Vec<PathBuf> {
    let list = fs::read_to_string(home.join(".conda/environments.txt")).unwrap_or_default();
    list.lines()
        .map(|line| PathBuf::from(line.trim()))
        .filter(|path| path.is_absolute())
        .collect()
}

/// The toolkits that `ci/debian-toolkit` unpacked into the cache. Its unfinished work has a name
/// that starts with a dot, and is left out.
pub(crate) fn debian_places(cache_dir: &Path) -> Vec<PathBuf> {
    let mut places = children(&cache_dir.join("debian"));
    places.retain(|place| {
        let name = place.file_name().unwrap_or_default();
        !name.as_encoded_bytes().starts_with(b".")
    });
    places
}

/// The nvcc in a toolkit's folder or its `bin` folder, or at that very path.
pub(crate) fn nvcc_in(place: &Path) -> Option<PathBuf> {
    nvcc_paths(place).iter().find_map(|path| resolve(path))
}

/// Each working nvcc in `places`. Where several paths lead to one toolkit, only the first counts.
pub(crate) fn identify_all(places: &[PathBuf]) -> Vec<Nvcc> {
    let mut tried_paths = HashSet::new();
    let mut seen_toolkits = HashSet::new();
    let mut nvccs = Vec::new();
    for path in places.iter().filter_map(|place| nvcc_in(place)) {
        if !tried_paths.insert(path.clone()) {
            continue;
        }
        let Ok(nvcc) = Nvcc::identify(&path, &[]) else {
            continue;
        };
        if seen_toolkits.insert((nvcc.root.canonicalize().ok(), nvcc.version)) {
            nvccs.push(nvcc);
        }
    }
    nvccs
}
