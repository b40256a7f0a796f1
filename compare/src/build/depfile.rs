//! Reads the Make rule in which nvcc lists the files that it read.

use std::path::PathBuf;

/// nvcc writes the target, then one file to a line, with a backslash before each space.
pub fn inputs(rule: &str) -> Vec<PathBuf> {
    let Some((_, files)) = rule.split_once(" : ") else { return Vec::new() };
    let lines = files.lines().map(|line| line.strip_suffix(" \\").unwrap_or(line).trim_start());
    lines.filter(|line| !line.is_empty()).map(|line| line.replace("\\ ", " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn every_path_comes_back(paths in prop::collection::vec("/[a-zé #$:/]{1,20}\\.h", 1..6)) {
            let rule = format!("a.o : {}\n", paths.iter().map(|path| path.replace(' ', "\\ ")).join(" \\\n    "));
            prop_assert_eq!(inputs(&rule), paths.iter().map(PathBuf::from).collect_vec());
        }

        #[test]
        fn a_damaged_rule_gives_no_empty_path(rule in model::testing::damaged("a.o : my\\ a.cu \\\n  b$$.h\n")) {
            assert!(inputs(&rule).iter().all(|path| !path.as_os_str().is_empty()));
        }
    }
}
