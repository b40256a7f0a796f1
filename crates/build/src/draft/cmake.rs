//! Drafts the keys for a CMake project.

use std::path::Path;

use host::shell::quoted;
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::sources::text_or_empty;
use super::text::{DEFAULT_RUN, commented_key, key, source_above};
use crate::compile::declares_project;

/// Captures the name of each executable in a CMakeLists.txt.
const EXECUTABLE: &str = r"(?m)^\s*(?:cuda_)?add_executable\s*\(\s*([\w.+-]+)";
/// Captures the command of each test in a CMakeLists.txt, if it has only plain words.
const TEST_COMMAND: &str = r"(?m)^\s*add_test\s*\(\s*NAME\s+\S+\s+COMMAND\s+([-\w.+=\s]+)\)";

/// Drafts, for `cuda-compare init`, the lines of a `[[programs]]` table for the CMakeLists.txt in
/// `lists_folder`, which may be only a part of a larger CMake project. `location` holds the
/// `source` and `folder` lines to use unless that project starts above the matrix's folder.
pub(super) fn keys(matrix_folder: &Path, lists_folder: &Path, location: &str) -> String {
    let root = lists_folder
        .ancestors()
        .take_while(|folder| folder.join("CMakeLists.txt").is_file())
        .find(|folder| declares_project(folder))
        .unwrap_or(lists_folder);
    let levels_up = matrix_folder
        .strip_prefix(root)
        .map_or(0, |below| below.iter().count());
    let source = match levels_up {
        0 => location.into(),
        _ => source_above(levels_up, "the top of the CMake project"),
    };
    let options = match release_preset(root) {
        Some(name) => commented_key("options", &format!("--preset {}", quoted(&name)), "a guess"),
        None => "# options = \"-DNAME=value\"  # for CMake\n".into(),
    };
    source + &options + &run_key(root, lists_folder)
}

/// The `run` line that `cuda-compare init` drafts for the CMakeLists.txt in `lists_folder`, within
/// the CMake project at `root`. It runs the first test of one of the executables, or else the first
/// executable.
fn run_key(root: &Path, lists_folder: &Path) -> String {
    let lists = text_or_empty(&lists_folder.join("CMakeLists.txt"));
    let executables = captures(EXECUTABLE, &lists);
    let tests = captures(TEST_COMMAND, &lists);
    let test = tests.iter().find(|test| is_runnable(test, &executables));

    let below_root = lists_folder.strip_prefix(root).unwrap_or(Path::new(""));
    let in_build = |command: &str| {
        let path = Path::new("{build}").join(below_root).join(command);
        path.to_string_lossy().into_owned()
    };
    match (test, &executables[..]) {
        (Some(test), _) => commented_key("run", &in_build(test), "a guess: the first test"),
        (None, [first, _, ..]) => {
            commented_key("run", &in_build(first), "a guess: the first of several")
        }
        // The rest of the project may make other executables, so this one must be named.
        (None, [only]) if root != lists_folder => key("run", &in_build(only)),
        // This line runs `{executable}`, which stands for the only one that the project makes.
        _ => DEFAULT_RUN.into(),
    }
}

/// Whether a test's command starts one of the executables, and needs no `WORKING_DIRECTORY`.
fn is_runnable(test: &str, executables: &[String]) -> bool {
    let program = test.split(' ').next().unwrap_or_default();
    executables.iter().any(|name| name == program) && !test.contains("WORKING_")
}

/// The first group of each match of `pattern`, with single spaces between its words.
fn captures(pattern: &str, text: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).expect("the pattern is valid");
    pattern
        .captures_iter(text)
        .map(|found| found[1].split_whitespace().join(" "))
        .collect()
}

/// The name of the project's first configure preset for an optimised build, if it has one.
/// `cuda-compare init` puts it into the matrix that it drafts.
fn release_preset(root: &Path) -> Option<String> {
    let text = text_or_empty(&root.join("CMakePresets.json"));
    let presets: Value = serde_json::from_str(&text).ok()?;
    presets["configurePresets"]
        .as_array()?
        .iter()
        .filter(|preset| preset["hidden"] != true)
        .filter_map(|preset| preset["name"].as_str())
        .find(|name| name.to_lowercase().contains("release"))
        .map(String::from)
}
