//! Reads which indexes uv's own variables and files of settings name.

use std::path::{Path, PathBuf};
use std::process::Command;

use model::files::{self, without_dots};
use toml::{Table, Value};

use super::indexes::Indexes;

/// uv's variables for indexes, each with its option and what separates its values.
const INDEX_VARIABLES: [(&str, &str, char); 7] = [
    ("UV_INDEX_URL", "--index-url", ' '),
    ("UV_DEFAULT_INDEX", "--index-url", ' '),
    ("UV_INDEX", "--index", ' '),
    ("UV_EXTRA_INDEX_URL", "--index", ' '),
    ("UV_FIND_LINKS", "--find-links", ','),
    ("UV_INDEX_STRATEGY", "--index-strategy", ' '),
    ("UV_TORCH_BACKEND", "--torch-backend", ' '),
];

/// The indexes that uv's variables and files name, for a command that runs in `folder`. The
/// variables come first. A bundle records where its packages came from, so this must be known
/// outside uv too.
pub(crate) fn indexes(folder: &Path) -> Indexes {
    let mut indexes = Indexes::default();
    for (name, option, separator) in INDEX_VARIABLES {
        let values = std::env::var(name).unwrap_or_default();
        for value in values.split(separator).filter(|value| !value.is_empty()) {
            indexes.add(option, value);
        }
    }
    indexes.followed_by(&indexes_in_uv_files(folder))
}

/// Keeps this machine's variables from outranking the indexes that a command of uv's is given.
pub(crate) fn unset_index_variables(command: &mut Command) {
    for (name, ..) in INDEX_VARIABLES {
        command.env_remove(name);
    }
}

/// The indexes that uv's files of settings name, for a command that runs in `folder`. The project's
/// file comes first, then the user's, and then the system's. They are needed so that a bundle can
/// record where its packages came from.
pub fn indexes_in_uv_files(folder: &Path) -> Indexes {
    if let Some(chosen) = std::env::var_os("UV_CONFIG_FILE") {
        return indexes_in_file(Path::new(&chosen)).unwrap_or_default();
    }
    let folder = std::path::absolute(folder).unwrap_or_default();
    let mut indexes = folder
        .ancestors()
        .flat_map(|above| [above.join("uv.toml"), above.join("pyproject.toml")])
        .find_map(|path| indexes_in_file(&path))
        .unwrap_or_default();

    let mut config_folders = Vec::new();
    if let Some(config_home) = std::env::var_os("XDG_CONFIG_HOME") {
        config_folders.push(PathBuf::from(config_home));
    } else if let Some(home) = std::env::home_dir() {
        config_folders.push(home.join(".config"));
    }
    config_folders.push("/etc".into());
    for config_folder in config_folders {
        if let Some(further) = indexes_in_file(&config_folder.join("uv/uv.toml")) {
            indexes = indexes.followed_by(&further);
        }
    }
    indexes
}

/// The indexes in one `uv.toml` or `pyproject.toml`, with those of its `pip` table first. `None` if
/// the file cannot be read, or has no settings for uv.
fn indexes_in_file(path: &Path) -> Option<Indexes> {
    let mut table: Table = std::fs::read_to_string(path).ok()?.parse().ok()?;
    if path.ends_with("pyproject.toml") {
        table = table.get("tool")?.get("uv")?.as_table()?.clone();
    }
    let pip_table = table
        .get("pip")
        .and_then(Value::as_table)
        .cloned()
        .unwrap_or_default();
    let folder = files::folder_of(path);
    Some(indexes_in_table(&pip_table, folder).followed_by(&indexes_in_table(&table, folder)))
}

/// The package indexes that one table of uv's settings names, such as `[tool.uv]` or its `pip`
/// table. Relative paths start at `folder`.
fn indexes_in_table(table: &Table, folder: &Path) -> Indexes {
    let mut indexes = Indexes::default();
    for (key, value) in table {
        let items = match value {
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        for item in items {
            add_setting(&mut indexes, key, item, folder);
        }
    }
    indexes
}

/// Adds one value of a key in uv's settings to `indexes`, if the key is about indexes. Relative
/// paths start at `folder`.
fn add_setting(indexes: &mut Indexes, key: &str, value: &Value, folder: &Path) {
    let option = format!("--{key}");
    match (key, value) {
        ("index", Value::Table(index)) => {
            if let Some(url) = index.get("url").and_then(Value::as_str) {
                indexes.add(option_for_index(index), &locate(url, folder));
            }
        }
        ("index-url" | "extra-index-url" | "find-links", Value::String(given)) => {
            indexes.add(&option, &locate(given, folder));
        }
        ("index-strategy" | "torch-backend", Value::String(given)) => indexes.add(&option, given),
        ("no-index", _) => indexes.is_offline = value.as_bool() == Some(true),
        _ => {}
    }
}

/// The command-line option of uv that means the same as an `[[index]]` table in its settings.
/// Package indexes are kept in that one form, whether a file or a variable named them.
fn option_for_index(index: &Table) -> &'static str {
    if index.get("format").and_then(Value::as_str) == Some("flat") {
        "--find-links"
    } else if index.get("default").and_then(Value::as_bool) == Some(true) {
        "--index-url"
    } else {
        "--index"
    }
}

/// Where a package index in uv's settings is: a URL as it is, or a path resolved against `folder`,
/// which holds the settings file.
fn locate(given: &str, folder: &Path) -> String {
    if given.contains("://") {
        given.to_owned()
    } else {
        without_dots(&folder.join(given)).display().to_string()
    }
}
