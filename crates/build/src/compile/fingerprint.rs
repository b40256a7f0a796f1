//! Digests by which two commits are known to need no timing.
//!
//! Two cells have the same digest only if their binaries are the same, and every other file that
//! differs between them is either a source that was compiled into those binaries, or documentation.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use host::bundle::Staging;
use itertools::Itertools;
use model::bundle::{Library, ProgramInCell};
use model::cell::CellId;
use model::files;

use super::project_files::ProjectFiles;
use crate::snapshot::{GitStatus, Kind, is_documentation, is_executable};

/// The digest of a library in each cell, with the shared libraries that it loads. A benchmark is
/// given no files of the project, so nothing else counts. Two commits with equal digests need no
/// timing.
pub(super) fn of_library(library: &Library, staging: &Staging) -> BTreeMap<CellId, String> {
    let mut by_cell = BTreeMap::new();
    for (cell, path) in &library.paths {
        // The path is `cells/TOOLKIT/FLAGS/NAME.so`.
        if let Some(toolkit_folder) = path.rsplitn(3, '/').last()
            && let Some(own) = staging.identity(path)
        {
            let loaded = describe_folder(&format!("{toolkit_folder}/@lib"), staging);
            by_cell.insert(cell.clone(), files::digest([own, &loaded]));
        }
    }
    by_cell
}

/// The digest of all that one cell's program runs and may read. Two commits with equal digests need
/// no timing. `compiled` holds the sources that its build read, by their paths in the project's
/// snapshot.
pub(super) fn of_program(
    installed: &ProgramInCell,
    project: &ProjectFiles,
    compiled: &BTreeSet<PathBuf>,
    staging: &Staging,
) -> String {
    let folders = installed.folders.iter().chain(&installed.library_folders);
    let mut parts = folders
        .map(|folder| describe_folder(folder, staging))
        .collect_vec();
    // The `borrowed` files are those that the commit lacks, and that come from the user's checkout.
    parts.push(format!(
        "{:?}",
        (&installed.run, &installed.python, &project.chosen.borrowed)
    ));

    // A program that compiles as it runs may read a header again, for code that the build left out.
    let may_compile = installed.python.is_some() || uses_nvrtc(installed, staging);
    let snapshot = &project.snapshot;
    for (path, entry) in snapshot.below(&project.project) {
        let is_same_in_every_commit =
            entry.status == GitStatus::Ignored || path.ends_with(files::MATRIX_NAME);
        let is_covered_by_binaries = !may_compile && compiled.contains(path);
        if is_same_in_every_commit
            || is_covered_by_binaries
            || entry.kind == Kind::Folder
            || is_documentation(path)
        {
            continue;
        }
        parts.push(format!(
            "{path:?} {}",
            describe_file(&snapshot.root.join(path))
        ));
    }
    // What the program names, or reaches through a link, counts whatever its kind.
    for (path, file) in &project.chosen.files {
        let is_through_link = file.content != snapshot.root.join(&project.project).join(path);
        if file.is_named || (is_through_link && file.status != GitStatus::Ignored) {
            parts.push(format!("{path:?} {}", describe_file(&file.content)));
        }
    }
    files::digest(parts)
}

/// A line with the name and digest of each file in a folder of the bundle, for telling whether two
/// commits built the same. Archives are left out, since they are not run, and what is linked from
/// one counts where it is linked.
fn describe_folder(folder: &str, staging: &Staging) -> String {
    staging
        .identities_in(folder)
        .filter(|(name, _)| !name.ends_with(".a"))
        .map(|(name, identity)| format!("{} {identity}", &name[folder.len()..]))
        .join("\n")
}

/// A text that changes with a file's content, its executable bit, and the target if it is a link.
/// It helps to tell whether two commits give a program the same files.
fn describe_file(path: &Path) -> String {
    let target = path.read_link().ok();
    let content = if path.is_file() {
        Some(files::file_digest(path).ok())
    } else {
        None
    };
    format!("{:?}", (target, content, is_executable(path)))
}

/// Whether the program may compile kernels with NVRTC. That may be linked statically or loaded by
/// name, so the program's files are searched for the name of its function. Such a program may read
/// a source as it runs, so equal binaries do not prove that two commits run the same code.
fn uses_nvrtc(installed: &ProgramInCell, staging: &Staging) -> bool {
    let function = regex::bytes::Regex::new("nvrtcCompileProgram").expect("the pattern is valid");
    for folder in &installed.folders {
        for (name, _) in staging.identities_in(folder) {
            if let Ok(bytes) = std::fs::read(staging.root().join(name))
                && function.is_match(&bytes)
            {
                return true;
            }
        }
    }
    false
}
