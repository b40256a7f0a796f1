//! Where headers and libraries lie under a toolkit's root, for each way that CUDA is packaged.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

/// The folders under `targets/` for this machine. On Arm, servers and Tegra have one each.
fn targets() -> Vec<String> {
    let server = (ARCH == "aarch64").then(|| "targets/sbsa-linux".to_owned());
    server.into_iter().chain([format!("targets/{ARCH}-linux")]).collect()
}

/// The folder under `targets/` that `root` has, relative to it.
pub(crate) fn target_dir(root: &Path) -> Option<PathBuf> {
    targets().into_iter().map(PathBuf::from).find(|target| root.join(target).is_dir())
}

/// The root, and the places where NVIDIA's installers put CUPTI and the HPC SDK's math libraries.
fn bases(root: &Path) -> Vec<PathBuf> {
    let math = root.file_name().zip(root.ancestors().nth(2));
    let math = math.map(|(release, sdk)| sdk.join("math_libs").join(release));
    [root.to_owned(), root.join("extras/CUPTI")].into_iter().chain(math).collect()
}

fn search(root: &Path, in_target: &str, plain: &[&str]) -> Vec<PathBuf> {
    let folders: Vec<String> = (targets().iter().map(|target| format!("{target}/{in_target}")))
        .chain(plain.iter().map(|&folder| folder.to_owned()))
        .collect();
    bases(root).iter().flat_map(|base| folders.iter().map(|folder| base.join(folder))).collect()
}

/// The folder that holds `header`.
pub(crate) fn include_dir(root: &Path, header: &str) -> Option<PathBuf> {
    search(root, "include", &["include"]).into_iter().find(|folder| folder.join(header).is_file())
}

/// The first of `names` in the first library folder that has one.
pub(crate) fn library(root: &Path, names: &[&str]) -> Option<PathBuf> {
    search(root, "lib", &["lib64", &format!("lib/{ARCH}-linux-gnu"), "lib"])
        .iter()
        .flat_map(|folder| names.iter().map(|name| folder.join(name)))
        .find(|file| file.is_file())
}

/// The folder that [`library`] finds a file in.
pub(crate) fn library_dir(root: &Path, names: &[&str]) -> Option<PathBuf> {
    Some(library(root, names)?.parent()?.to_owned())
}
