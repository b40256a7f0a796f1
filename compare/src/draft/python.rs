//! The keys for a project in Python.

use std::path::Path;

use itertools::Itertools;

use super::keys::{SETUP, key};
use crate::shell::quoted;
use crate::snapshot::is_environment;

fn names_in(folder: &Path) -> Vec<String> {
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|it| it.file_name().into_string())
        .sorted()
        .collect()
}

/// The project's environment as it is, and the same with its requirements upgraded.
pub fn axis(folder: &Path) -> String {
    let own = names_in(folder).into_iter().find(|it| is_environment(&folder.join(it)));
    let listing =
        if folder.join("requirements.txt").is_file() { "requirements.txt" } else { "pyproject.toml" };
    let now = match own {
        Some(own) => toml::Value::from(own).to_string(),
        None if folder.join("uv.lock").is_file() => r#"{ lock = "uv.lock" }"#.into(),
        None => format!(r#"{{ install = ["-r", "{listing}"] }}"#),
    };
    format!(
        "\n[python]  # the first is the baseline\n\
         now = {now}\n\
         upgraded = {{ from = \"now\", install = [\"--upgrade\", \"--requirement={listing}\"] }}  # a guess: name what you mean to upgrade\n"
    )
}

pub fn run(top: &Path) -> String {
    let names = names_in(top);
    let scripts = names.iter().filter(|it| it.ends_with(".py") && *it != SETUP);
    let script = scripts.min_by_key(|it| ["bench", "train", "main"].map(|sign| !it.contains(sign)));
    let tests = names.iter().any(|it| it == "tests").then_some("python3 -m pytest -q".to_owned());
    let line =
        script.map(|it| format!("python3 {}", quoted(it))).or(tests).unwrap_or("python3 SCRIPT.py".into());
    let packages =
        names.iter().filter(|it| top.join(it).join("__init__.py").is_file()).cloned().collect_vec();
    format!("{}data = {}\n", key("run", &line, "a guess"), toml::Value::from(packages))
}
