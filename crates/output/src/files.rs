//! Lists the files that two cells' runs wrote differently. No verdict rests on them: a file may
//! hold a result, or a log with times in it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::quantity::some_of;

/// The digest of each file that one run made or changed, by its path.
pub type WrittenFiles = BTreeMap<String, String>;

/// What all the runs of one cell did to a file.
#[derive(PartialEq)]
enum Written<'a> {
    Never,
    /// Every run wrote the contents that have this digest.
    Always(&'a String),
    Variously,
}

impl<'a> Written<'a> {
    /// Whether none of a cell's runs wrote the file at `path`, all wrote the same contents, or they
    /// differ among themselves. Only a file that is steady can show a difference between cells.
    fn by(runs: &'a [WrittenFiles], path: &str) -> Self {
        match runs.iter().map(|run| run.get(path)).all_equal_value() {
            Ok(None) => Self::Never,
            Ok(Some(digest)) => Self::Always(digest),
            Err(_) => Self::Variously,
        }
    }
}

/// Compares the files that the runs of a baseline and of a cell wrote. Returns a sentence for each
/// kind of difference, which names some of its files. The report only lists these, since a file may
/// hold a result or just a log.
pub fn differences(baseline: &[WrittenFiles], cell: &[WrittenFiles]) -> Vec<String> {
    let paths: BTreeSet<&String> = baseline
        .iter()
        .chain(cell)
        .flat_map(BTreeMap::keys)
        .collect();
    let mut by_kind: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for path in paths {
        let kind = match (Written::by(baseline, path), Written::by(cell, path)) {
            (Written::Variously, _) => "files that vary between runs",
            (old, new) if old == new => continue,
            (Written::Never, Written::Always(_)) => "files that only this cell writes",
            (Written::Always(_), Written::Never) => "files that only the baseline writes",
            _ => "files that the cells write differently",
        };
        by_kind.entry(kind).or_default().push(format!("`{path}`"));
    }
    by_kind
        .into_iter()
        .map(|(kind, paths)| format!("{kind}: {}", some_of(paths)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a run wrote, from pairs of a path and a digest.
    fn run(files: &[(&str, &str)]) -> WrittenFiles {
        files
            .iter()
            .map(|(path, digest)| (path.to_string(), digest.to_string()))
            .collect()
    }

    #[test]
    fn each_file_that_is_not_the_same_everywhere_is_listed_by_how_it_differs() {
        let old_run = |log| run(&[("same", "1"), ("out.bin", "1"), ("gone", "1"), ("log", log)]);
        let new_run = |log| run(&[("same", "1"), ("out.bin", "2"), ("core", "1"), ("log", log)]);
        let old = [old_run("1"), old_run("2")];
        let new = [new_run("3"), new_run("4")];
        let expected = [
            "files that only the baseline writes: `gone`",
            "files that only this cell writes: `core`",
            "files that the cells write differently: `out.bin`",
            "files that vary between runs: `log`",
        ];
        assert_eq!(differences(&old, &new), expected);
    }
}
