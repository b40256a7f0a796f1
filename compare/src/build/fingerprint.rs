//! Digests by which two commits are known to need no timing.
//!
//! Two cells have the same digest only if their binaries are the same, and every other file that differs between
//! them is either a source that was compiled into those binaries, or documentation.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use model::bundle::{Installed, Library};
use model::cell::CellId;
use model::files;

use super::project_files::ProjectFiles;
use crate::bundle::Staging;
use crate::snapshot::{Kind, Status, is_documentation, is_executable};

/// A benchmark is given no files of the project, so only its library counts.
pub fn of_library(library: &Library, staging: &Staging) -> BTreeMap<CellId, String> {
    let mut by_cell = BTreeMap::new();
    for (cell, path) in &library.paths {
        // The path is `cells/TOOLKIT/FLAGS/NAME.so`.
        let Some(toolkit_folder) = path.rsplitn(3, '/').last() else { continue };
        let Some(own) = staging.identity(path) else { continue };
        by_cell.insert(
            cell.clone(),
            files::digest([own, &of_folder(&format!("{toolkit_folder}/@lib"), staging)]),
        );
    }
    by_cell
}

/// `compiled` are the sources that the build read, by their paths in the snapshot.
pub fn of_program(
    installed: &Installed,
    project: &ProjectFiles,
    compiled: &BTreeSet<PathBuf>,
    staging: &Staging,
) -> String {
    let folders = installed.folders.iter().chain(&installed.library_folders);
    let mut parts = folders.map(|folder| of_folder(folder, staging)).collect_vec();
    parts.push(format!("{:?}", (&installed.run, &installed.python, &project.chosen.borrowed)));

    // Such a program may read a header again when it runs, for code that the build left out.
    let may_compile = installed.python.is_some() || uses_nvrtc(installed, staging);
    let is_settled =
        |in_snapshot: &Path| is_documentation(in_snapshot) || !may_compile && compiled.contains(in_snapshot);
    let snapshot = &project.snapshot;
    for (path, entry) in snapshot.below(&project.project) {
        let is_of_every_commit = entry.status == Status::Ignored || path.ends_with(crate::matrix::FILE_NAME);
        if is_of_every_commit || entry.kind == Kind::Folder || is_settled(path) {
            continue;
        }
        parts.push(format!("{path:?} {}", state(&snapshot.root.join(path))));
    }
    // What the program names, or reaches through a link, counts whatever its kind.
    for (path, file) in &project.chosen.files {
        let is_through_link = file.content != snapshot.root.join(&project.project).join(path);
        if file.is_named || is_through_link && file.status != Status::Ignored {
            parts.push(format!("{path:?} {}", state(&file.content)));
        }
    }
    files::digest(parts)
}

/// An archive is not run, and what is linked from it counts where it is linked.
fn of_folder(folder: &str, staging: &Staging) -> String {
    let files = staging.identities_in(folder).filter(|(name, _)| !name.ends_with(".a"));
    files.map(|(name, identity)| format!("{} {identity}", &name[folder.len()..])).join("\n")
}

/// A file's content and mode, and a link's target too.
fn state(path: &Path) -> String {
    let content = path.is_file().then(|| files::file_digest(path).ok());
    format!("{:?}", (path.read_link().ok(), content, is_executable(path)))
}

/// It may be linked statically or loaded by name, so the binaries are searched for its function.
fn uses_nvrtc(installed: &Installed, staging: &Staging) -> bool {
    let function = regex::bytes::Regex::new("nvrtcCompileProgram").expect("the pattern is valid");
    let mut names =
        installed.folders.iter().flat_map(|folder| staging.identities_in(folder)).map(|(name, _)| name);
    names.any(|name| std::fs::read(staging.root().join(name)).is_ok_and(|bytes| function.is_match(&bytes)))
}
