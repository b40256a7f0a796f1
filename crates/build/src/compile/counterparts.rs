//! Gives a program's binaries the same names in every cell, and notes where it has no kernels.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use model::bundle::{BuiltProgram, Contents};
use model::cell::CellId;
use model::design::Design;
use model::quantity::some_of;
use regex::Regex;

use super::{Built, LinkedFile};

/// Matches a number in a path, such as a version, which may differ from build to build.
static VARYING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\d+(\.\d+)*").expect("the pattern is valid"));

/// Renames each binary that its build named differently from cell to cell, so that it is still
/// compared. A project may put the CUDA release into a library's name, as in `libk_cuda129.so`, and
/// a port may raise its version. The binary takes the name that it has in the first cell.
pub(super) fn align_names(design: &Design, built: &mut Built) {
    for program in &mut built.contents.programs {
        let cells = design.cells.iter().map(|cell| &cell.id);
        let cells = cells
            .filter(|cell| program.cells.contains_key(*cell))
            .collect_vec();
        let Some((first, others)) = cells.split_first() else {
            continue;
        };
        let first_names = binary_names(program, first);
        for cell in others {
            let renames = renames(&binary_names(program, cell), &first_names);
            rename(program, cell, &renames, &mut built.linked_files);
        }
    }
}

fn binary_names(program: &BuiltProgram, cell: &CellId) -> Vec<String> {
    program.cells[cell].binaries.keys().cloned().collect()
}

/// For each of `own` names that the `wanted` ones lack, the wanted name that it stands for. Two
/// names are matched only if they differ in nothing but numbers, and neither has another match.
fn renames(own: &[String], wanted: &[String]) -> BTreeMap<String, String> {
    let by_shape = |names: &[String], others: &[String]| {
        let unmatched = names.iter().filter(|name| !others.contains(name)).cloned();
        unmatched.into_group_map_by(|name| VARYING.replace_all(name, "#").into_owned())
    };
    let wanted_by_shape = by_shape(wanted, own);
    let mut renames = BTreeMap::new();
    for (shape, own_names) in by_shape(own, wanted) {
        if let [own_name] = &own_names[..]
            && let Some([wanted_name]) = wanted_by_shape.get(&shape).map(Vec::as_slice)
        {
            renames.insert(own_name.clone(), wanted_name.clone());
        }
    }
    renames
}

/// Applies `renames` to a program's binaries in one cell, and to the files that they are read from.
fn rename(
    program: &mut BuiltProgram,
    cell: &CellId,
    renames: &BTreeMap<String, String>,
    linked_files: &mut [LinkedFile],
) {
    for (old_name, new_name) in renames {
        if let Some(installed) = program.cells.get_mut(cell)
            && let Some(binary) = installed.binaries.remove(old_name)
        {
            installed.binaries.insert(new_name.clone(), binary);
        }
        for file in linked_files.iter_mut() {
            if file.library == *old_name && file.cells.contains(cell) {
                file.library.clone_from(new_name);
            }
        }
    }
}

/// A note for each project that was built, and in whose binaries no kernel was found. Another
/// program's kernels would otherwise make the comparison of the code look whole.
pub(super) fn notes_on_missing_kernels(contents: &Contents) -> Vec<String> {
    let mut notes = Vec::new();
    for program in &contents.programs {
        let mut without_kernels = Vec::new();
        for (cell, installed) in &program.cells {
            let builds = contents.code.builds_of(cell);
            let mut own_builds =
                builds.filter(|build| installed.binaries.contains_key(&build.library));
            if installed.is_built() && own_builds.all(|build| build.binary.kernels.is_empty()) {
                without_kernels.push(cell);
            }
        }
        if !without_kernels.is_empty() {
            notes.push(format!(
                "{} has no kernel with machine code in {}, so none of its code was compared. It may \
                 hold PTX alone. If its kernels are in tests or examples, turn those on in `options` \
                 or `build`.",
                program.name,
                some_of(without_kernels)
            ));
        }
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renamed(own: &[&str], wanted: &[&str]) -> Vec<(String, String)> {
        let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect_vec();
        Vec::from_iter(renames(&owned(own), &owned(wanted)))
    }

    #[test]
    fn names_that_differ_only_in_numbers_are_matched_unless_that_is_ambiguous() {
        for (own, wanted) in [
            ("p/libk_cuda130.so", "p/libk_cuda129.so"),
            ("p/libk.so.2.0", "p/libk.so.1.9.3"),
        ] {
            let expected = [(own.to_owned(), wanted.to_owned())];
            assert_eq!(renamed(&["p/test1", own], &["p/test1", wanted]), expected);
        }
        assert_eq!(renamed(&["p/a"], &["p/b"]), []);
        assert_eq!(renamed(&["p/test3"], &["p/test1", "p/test2"]), []);
    }
}
