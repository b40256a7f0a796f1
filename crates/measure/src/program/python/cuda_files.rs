//! Finds the files of CUDA that come in Python packages.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use environments::packages::Package;
use regex::Regex;

/// Only packages whose names start like this are looked through for CUDA's files.
const WITH_CUDA: [&str; 6] = ["nvidia-", "cuda-", "torch", "cupy", "jax", "cutensor"];

static CUDA_LIBRARY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(lib(?:cu(?:dart|blas|dnn|fft|rand|solver|sparse|tensor)|nccl|nv(?:rtc|JitLink|shmem|vm|jpeg))[\w-]*)\.so")
        .expect("the pattern is valid")
});

/// A file, and the package that it came in.
pub struct PackageFile {
    pub path: PathBuf,
    pub package: String,
    /// The version of the package.
    pub version: String,
}

/// All the files of those `packages` that may hold a part of CUDA. Callers look among them for
/// CUDA's libraries, CUPTI and ptxas.
pub fn cuda_files(packages: &BTreeMap<String, Package>) -> Vec<PackageFile> {
    let mut files = Vec::new();
    for (name, package) in packages {
        if !WITH_CUDA.iter().any(|start| name.starts_with(start)) {
            continue;
        }
        for path in package.files() {
            files.push(PackageFile {
                path,
                package: name.clone(),
                version: package.version.clone(),
            });
        }
    }
    files
}

/// The name of a CUDA library without its version, such as `libcublas`. Any other file has none.
pub fn library_name(path: &Path) -> Option<String> {
    Some(CUDA_LIBRARY.captures(path.file_name()?.to_str()?)?[1].to_owned())
}
