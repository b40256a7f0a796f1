//! Whether the participants of a round have a process each, or one for all, which spares their
//! contexts.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use host::bundle::LIBRARY_PATH;
use itertools::Itertools;
use machine_code::elf;
use model::files;

/// How participants are put into processes. The cheapest way comes first, and each falls back on
/// the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    /// One process holds all, which has not been seen to work yet. So nothing that goes wrong in it
    /// is a cell's fault.
    SharedOnTrial,
    /// One process holds all, as has worked before.
    Shared,
    /// Each has its own process, and they take turns.
    Apart,
    /// The GPU holds one process at a time.
    OneAfterAnother,
}

impl Isolation {
    /// Whether one process holds all participants.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::SharedOnTrial | Self::Shared)
    }
}

/// Whether the cells' libraries at these paths would run in one process as each does in its own. If
/// so, they can share one, which spares making a CUDA context for each.
pub fn can_load_together(libraries: &[PathBuf]) -> bool {
    if libraries
        .iter()
        .any(|library| elf::has_process_wide_variables(library))
    {
        return false;
    }
    // A process has one library of each name, such as libcudart.so.12.
    toolkit_libraries_by_name(libraries)
        .values()
        .all(|namesakes| have_same_content(namesakes))
}

/// The toolkit libraries that the bundle carries for these cells' libraries, by file name. A
/// process loads only one library of each name, so cells can share a process only if those are the
/// same.
fn toolkit_libraries_by_name(libraries: &[PathBuf]) -> HashMap<OsString, Vec<PathBuf>> {
    let relative_folder = LIBRARY_PATH.trim_start_matches("$ORIGIN/");
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    for library in libraries {
        let Ok(entries) = library.with_file_name(relative_folder).read_dir() else {
            continue;
        };
        for entry in entries.flatten() {
            let namesakes = by_name.entry(entry.file_name()).or_default();
            namesakes.push(entry.path());
        }
    }
    by_name
}

/// Whether all these files hold the same bytes. If the paths all lead to one file, it is not read.
fn have_same_content(paths: &[PathBuf]) -> bool {
    let distinct = paths
        .iter()
        .unique_by(|path| path.canonicalize().ok())
        .collect_vec();
    if distinct.len() == 1 {
        return true;
    }
    distinct
        .into_iter()
        .map(|path| files::file_digest(path).ok())
        .all_equal()
}
