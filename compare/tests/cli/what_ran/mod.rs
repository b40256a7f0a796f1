//! What is measured is what the user has: this build's code, this commit's files, and nobody's secrets.

mod commits;
mod environments;
mod real_nvcc;
mod secrets;
mod stopping;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::support::*;

/// A lab in which `gpu` is the mock of a CUDA program.
fn with_mock_program(lab: Lab) -> Lab {
    lab.add_double("libcupti.so.13");
    lab.add_double("gpu");
    lab.with_first_on_path(&[""])
}

/// `repo` has a matrix for one program in the Python on `PATH`. `keys` go into its table.
fn script_repository(keys: &str) -> Lab {
    let lab = with_mock_program(Lab::double(&[], ""));
    lab.write(
        "repo/matrix.toml",
        &format!("[python]\nhere = 'python3'\n[[programs]]\nname = 'train'\n{keys}"),
    );
    lab
}

fn link(lab: &Lab, name: &str, target: &str) {
    std::fs::create_dir_all(lab.path(name).parent().unwrap()).unwrap();
    let _ = std::fs::remove_file(lab.path(name));
    std::os::unix::fs::symlink(target, lab.path(name)).unwrap();
}

/// Every entry of a folder, with its mode, its time, and its bytes or its target.
fn census(lab: &Lab, folder: &str) -> BTreeMap<PathBuf, String> {
    let describe = |entry: walkdir::DirEntry| {
        let metadata = entry.metadata().unwrap();
        let content = metadata.is_file().then(|| model::files::file_digest(entry.path()).unwrap());
        let state = format!(
            "{:?}",
            (metadata.permissions(), metadata.modified().ok(), content, entry.path().read_link().ok())
        );
        (entry.into_path(), state)
    };
    walkdir::WalkDir::new(lab.path(folder)).into_iter().map(|entry| describe(entry.unwrap())).collect()
}
