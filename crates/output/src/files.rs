//! Lists the files that two cells' runs wrote differently. No verdict rests on them: a file may hold a result, or
//! a log with times in it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::quantity::some_of;

/// The digest of each file that one run made or changed, by its path.
pub type WrittenFiles = BTreeMap<String, String>;

/// A sentence for each kind of difference.
pub fn differences(baseline: &[WrittenFiles], cell: &[WrittenFiles]) -> Vec<String> {
    let paths: BTreeSet<&String> = baseline.iter().chain(cell).flat_map(BTreeMap::keys).collect();
    let mut by_kind: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for path in paths {
        let [old, new] =
            [baseline, cell].map(|runs| runs.iter().map(|run| run.get(path)).all_equal_value().ok());
        let kind = match (old, new) {
            (Some(old), Some(new)) if old == new => continue,
            (Some(None), Some(_)) => "files that only this cell writes",
            (Some(_), Some(None)) => "files that only the baseline writes",
            (Some(_), _) => "files that the cells write differently",
            (None, _) => "files that vary between runs",
        };
        by_kind.entry(kind).or_default().push(format!("`{path}`"));
    }
    by_kind.into_iter().map(|(kind, paths)| format!("{kind}: {}", some_of(paths))).collect()
}

#[test]
fn each_file_that_is_not_the_same_everywhere_is_listed_by_how_it_differs() {
    let run = |files: &[(&str, &str)]| {
        files.iter().map(|(path, digest)| (path.to_string(), digest.to_string())).collect()
    };
    let old = ["1", "2"].map(|log| run(&[("same", "1"), ("out.bin", "1"), ("gone", "1"), ("log", log)]));
    let new = ["3", "4"].map(|log| run(&[("same", "1"), ("out.bin", "2"), ("core", "1"), ("log", log)]));
    let expected = [
        "files that only the baseline writes: `gone`",
        "files that only this cell writes: `core`",
        "files that the cells write differently: `out.bin`",
        "files that vary between runs: `log`",
    ];
    assert_eq!(differences(&old, &new), expected);
}
