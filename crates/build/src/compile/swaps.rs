//! Applies a toolkit's `libraries` key, which loads CUDA libraries of another release.

use anyhow::Result;
use itertools::Itertools;
use machine_code::elf;

use super::program::SharedLibrary;
use crate::plan::Tools;

/// The shared libraries to put into a bundle, where a custom toolkit may swap one, such as cuBLAS,
/// for that of another release in order to compare the two. A swapped library brings along those
/// that it loads in turn.
pub(super) fn with_swaps(libraries: &[SharedLibrary], tools: &Tools) -> Result<Vec<SharedLibrary>> {
    let mut all = Vec::new();
    for library in libraries {
        if let Some(swap) = tools.swap_for(&library.name) {
            for (name, path) in elf::with_its_own(&library.name, &swap.path)? {
                all.push(SharedLibrary { name, path });
            }
        }
    }
    // The first library of each name is kept, so the swapped ones win.
    all.extend_from_slice(libraries);
    Ok(all
        .into_iter()
        .unique_by(|library| library.name.clone())
        .collect())
}

/// The name of a library that a custom toolkit swaps for another release's, but that is not among
/// the `libraries` which the program loads. The cell would seem to test that release without doing
/// so.
pub(super) fn unused_swap<'a>(libraries: &[SharedLibrary], tools: &'a Tools) -> Option<&'a String> {
    let used = libraries
        .iter()
        .filter_map(|library| tools.swap_for(&library.name))
        .map(|swap| swap.name)
        .collect_vec();
    let mut names = tools.swaps.iter().map(|(name, _)| name);
    names.find(|name| !used.contains(name))
}
