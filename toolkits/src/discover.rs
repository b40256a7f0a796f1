//! The places where this machine may have a toolkit.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::cache::children;
use crate::describe::{Nvcc, nvcc_paths, resolve};

/// Toolkit and `bin` folders, those that the user chose first.
pub(crate) fn usual_places() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let mut places: Vec<_> = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable).collect();
    places.extend(which::which_all("nvcc").into_iter().flatten());
    for pattern in system_patterns().split(':').filter(|pattern| !pattern.is_empty()) {
        places.extend(glob::glob(pattern).into_iter().flatten().flatten().filter(|place| place.is_dir()));
    }
    places.extend(variable("CONDA_PREFIX"));
    places.extend(dirs::home_dir().map(|home| conda_environments(&home)).unwrap_or_default());
    places
}

/// `CUDA_COMPARE_SYSTEM_TOOLKITS` replaces them, for a site that has others, or with none.
fn system_patterns() -> String {
    env::var("CUDA_COMPARE_SYSTEM_TOOLKITS").unwrap_or_else(|_| {
        let hpc_sdk = format!("/opt/nvidia/hpc_sdk/Linux_{}/*/cuda/*", env::consts::ARCH);
        format!("/usr/local/cuda*:/opt/cuda*:/opt/cuda/[0-9]*:/opt/nvidia/cuda*:{hpc_sdk}")
    })
}

pub(crate) fn conda_environments(home: &Path) -> Vec<PathBuf> {
    let list = fs::read_to_string(home.join(".conda/environments.txt")).unwrap_or_default();
    list.lines().map(|line| PathBuf::from(line.trim())).filter(|path| path.is_absolute()).collect()
}

/// What `ci/debian-toolkit` unpacked. Its unfinished work has a name that starts with a dot.
pub(crate) fn debian_places(cache_dir: &Path) -> Vec<PathBuf> {
    let is_whole =
        |path: &PathBuf| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."));
    children(&cache_dir.join("debian")).into_iter().filter(is_whole).collect()
}

/// The nvcc in a toolkit's folder or its `bin` folder, or at that very path.
pub(crate) fn nvcc_in(place: &Path) -> Option<PathBuf> {
    nvcc_paths(place).iter().find_map(|path| resolve(path))
}

/// Each working nvcc in `places`, once.
pub(crate) fn identify_all(places: &[PathBuf]) -> Vec<Nvcc> {
    let (mut paths, mut toolkits) = (HashSet::new(), HashSet::new());
    places
        .iter()
        .filter_map(|place| nvcc_in(place))
        .filter(|path| paths.insert(path.clone()))
        .filter_map(|path| Nvcc::identify(&path, &[]).ok())
        .filter(|nvcc| toolkits.insert((nvcc.root.canonicalize().ok(), nvcc.version)))
        .collect()
}
