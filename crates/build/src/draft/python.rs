//! Drafts the keys for a Python project.

use std::path::Path;

use host::shell::quoted;
use itertools::Itertools;

use super::text::commented_key;
use crate::snapshot::is_environment;

pub(super) const SETUP_SCRIPT: &str = "setup.py";
/// Words in a script's name that suggest that it is worth measuring, the strongest first.
const SCRIPT_HINTS: [&str; 3] = ["bench", "train", "main"];

/// The sorted names in a folder. A folder that cannot be read has none.
fn names_in(folder: &Path) -> Vec<String> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .sorted()
        .collect()
}

/// A `[python]` table with the project's environment as it is, and the same with its requirements
/// upgraded. `cuda-compare init` drafts it, so that the first comparison shows whether an upgrade
/// is slower.
pub(super) fn axis_table(folder: &Path) -> String {
    let own_environment = names_in(folder)
        .into_iter()
        .find(|name| is_environment(&folder.join(name)));
    let requirements = if folder.join("requirements.txt").is_file() {
        "requirements.txt"
    } else {
        "pyproject.toml"
    };
    let now = match own_environment {
        Some(name) => toml::Value::from(name).to_string(),
        None if folder.join("uv.lock").is_file() => r#"{ lock = "uv.lock" }"#.into(),
        None => format!(r#"{{ install = ["-r", "{requirements}"] }}"#),
    };
    format!(
        "\n[python]  # the first is the baseline\n\
         now = {now}\n\
         upgraded = {{ from = \"now\", install = [\"--upgrade\", \"--requirement={requirements}\"] }}  # a guess: name what you mean to upgrade\n"
    )
}

/// The `run` and `data` lines that `cuda-compare init` drafts for the Python project in `folder`.
/// They run its likeliest script, or else its tests, and list its packages as data.
pub(super) fn run_keys(folder: &Path) -> String {
    let names = names_in(folder);
    let script = names
        .iter()
        .filter(|name| name.ends_with(".py") && *name != SETUP_SCRIPT)
        .min_by_key(|name| script_rank(name));
    let command = match script {
        Some(script) => format!("python3 {}", quoted(script)),
        None if names.iter().any(|name| name == "tests") => "python3 -m pytest -q".into(),
        None => "python3 SCRIPT.py".into(),
    };
    let packages = names
        .into_iter()
        .filter(|name| folder.join(name).join("__init__.py").is_file())
        .collect_vec();
    let run = commented_key("run", &command, "a guess");
    format!("{run}data = {}\n", toml::Value::from(packages))
}

/// A key that sorts the likeliest script first. For each hint, it says whether the name lacks it.
fn script_rank(name: &str) -> Vec<bool> {
    SCRIPT_HINTS
        .iter()
        .map(|hint| !name.contains(hint))
        .collect()
}
