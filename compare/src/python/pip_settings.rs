//! uv does not read pip's settings, so they are read here and passed on. One that uv has no counterpart for is
//! refused, since the environment might otherwise differ from the one that pip would make.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use configparser::ini::Ini;
use model::files;

use super::indexes::Indexes;

const SIZE_LIMIT: u64 = 1_000_000;
/// Each of pip's keys, and the variable in which uv takes the same value.
const VARIABLES: [(&str, &str); 6] = [
    ("cert", "SSL_CERT_FILE"),
    ("client-cert", "SSL_CLIENT_CERT"),
    ("proxy", "ALL_PROXY"),
    ("timeout", "UV_HTTP_TIMEOUT"),
    ("default-timeout", "UV_HTTP_TIMEOUT"),
    ("retries", "UV_HTTP_RETRIES"),
];
/// `uv pip install` has options of these names. The first take a list, and the others are switches.
const LISTS: [&str; 6] =
    ["constraint", "build-constraint", "no-binary", "only-binary", "config-settings", "trusted-host"];
const SWITCHES: [&str; 4] = ["pre", "no-deps", "require-hashes", "upgrade"];
/// These change how pip talks or where it writes, and not which packages it chooses.
const HARMLESS: [&str; 26] = [
    "break-system-packages",
    "cache-dir",
    "compile",
    "config-file",
    "debug",
    "disable-pip-version-check",
    "download-cache",
    "exists-action",
    "format",
    "index",
    "keyring-provider",
    "log",
    "no-cache-dir",
    "no-color",
    "no-compile",
    "no-input",
    "no-python-version-warning",
    "no-warn-conflicts",
    "no-warn-script-location",
    "progress-bar",
    "quiet",
    "require-virtualenv",
    "root-user-action",
    "user",
    "verbose",
    "version",
];

#[derive(Clone, Debug, Default)]
pub struct PipSettings {
    pub indexes: Indexes,
    /// For `uv pip install`.
    pub options: Vec<String>,
    pub variables: BTreeMap<&'static str, String>,
}

impl PipSettings {
    pub fn of_this_machine() -> Result<Self> {
        let mut texts = Vec::new();
        for path in config_files().iter().filter(|path| path.is_file()) {
            texts.push((path.clone(), files::read_text(path, SIZE_LIMIT)?));
        }
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self::of(&merged(&texts, variables)?)
    }

    fn of(values: &BTreeMap<String, String>) -> Result<Self> {
        let mut settings = Self::default();
        for (key, value) in values {
            let option = format!("--{key}");
            let is_on = ["1", "y", "yes", "t", "true", "on"].contains(&&*value.to_lowercase());
            match key.as_str() {
                "index-url" | "extra-index-url" => {
                    for url in value.split_whitespace() {
                        settings.indexes.add(&option, url);
                    }
                }
                "find-links" => {
                    for place in value.split_whitespace().filter_map(existing_place) {
                        settings.indexes.add(&option, &place);
                    }
                }
                "no-index" => settings.indexes.is_offline = is_on,
                // pip reads this one the wrong way round: only a false value turns isolation off.
                "no-build-isolation" => settings.options.extend((!is_on).then_some(option)),
                "constraint" | "build-constraint" => {
                    let places =
                        value.split_whitespace().map(|place| existing_place(place).unwrap_or(place.into()));
                    settings.options.extend(places.map(|place| format!("{option}={place}")));
                }
                key if LISTS.contains(&key) => {
                    let items = value.split(|letter: char| {
                        letter.is_whitespace() || letter == ',' && key.ends_with("binary")
                    });
                    settings
                        .options
                        .extend(items.filter(|item| !item.is_empty()).map(|item| format!("{option}={item}")));
                }
                key if SWITCHES.contains(&key) => settings.options.extend(is_on.then_some(option)),
                key if HARMLESS.contains(&key) => {}
                key => match VARIABLES.iter().find(|(known, _)| *known == key) {
                    // uv counts whole seconds.
                    Some((_, name @ "UV_HTTP_TIMEOUT")) => {
                        drop(settings.variables.insert(name, value.split('.').take(1).collect()))
                    }
                    Some((_, name)) => drop(settings.variables.insert(name, value.clone())),
                    None => bail!(
                        "pip's setting `{key}` has no counterpart in uv; remove it, or hide pip's files with \
                         PIP_CONFIG_FILE=/dev/null and unset its variable"
                    ),
                },
            }
        }
        Ok(settings)
    }
}

/// A URL, or a whole path. pip passes over a path that is not there.
fn existing_place(given: &str) -> Option<String> {
    if given.contains("://") {
        return Some(given.into());
    }
    let path = match given.strip_prefix("~/") {
        Some(in_home) => std::env::home_dir()?.join(in_home),
        None => given.into(),
    };
    Some(path.canonicalize().ok()?.to_string_lossy().into_owned())
}

/// In pip's order: a later one outranks an earlier one.
fn config_files() -> Vec<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    let chosen = variable("PIP_CONFIG_FILE").map(PathBuf::from);
    if chosen.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let shared = variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into());
    let mut all: Vec<PathBuf> =
        std::env::split_paths(&shared).map(|folder| folder.join("pip/pip.conf")).collect();
    all.push("/etc/pip.conf".into());
    if let Some(home) = std::env::home_dir().filter(|_| !chosen.as_ref().is_some_and(|path| path.exists())) {
        all.push(home.join(".pip/pip.conf"));
        all.push(
            variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from).join("pip/pip.conf"),
        );
    }
    // That of the environment whose pip the user would run.
    let python = which::which("python3").ok();
    all.extend(
        python.as_deref().and_then(|python| python.ancestors().nth(2)).map(|prefix| prefix.join("pip.conf")),
    );
    all.extend(chosen);
    all
}

/// By key. Variables outrank `[install]` in any file, and that outranks `[global]`.
fn merged(
    files: &[(PathBuf, String)],
    variables: impl Iterator<Item = (String, String)>,
) -> Result<BTreeMap<String, String>> {
    let normal = |key: &str| key.to_lowercase().replace('_', "-").trim_start_matches("--").to_owned();
    let mut parsed = Vec::new();
    for (path, text) in files {
        let mut parser = Ini::new();
        parser.set_multiline(true);
        // A URL may hold either sign of a comment.
        parser.set_inline_comment_symbols(Some(&[]));
        parsed.push(
            parser.read(text.clone()).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?,
        );
    }
    let mut values = BTreeMap::new();
    for section in ["global", "install"] {
        let settings = parsed.iter().filter_map(|file| file.get(section)).flatten();
        values.extend(settings.filter_map(|(key, value)| Some((normal(key), value.clone()?))));
    }
    let variables = variables.filter(|(_, value)| !value.is_empty());
    values.extend(variables.filter_map(|(name, value)| Some((normal(name.strip_prefix("PIP_")?), value))));
    values.retain(|_, value| !value.trim().is_empty());
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "[install]\r\nindex_url = https://a.example/s#x\r\n[global]\r\n; mirror\r\nindex-url = https://b.example\r\n\
                        find-links =\r\n  https://c.example\r\n  /absent\r\n  https://d.example\r\nno-index: Yes\r\npre = true\r\n";

    fn settings(text: &str, variables: &[(&str, &str)]) -> Result<PipSettings> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        PipSettings::of(&merged(&[("pip.conf".into(), text.into())], variables)?)
    }

    #[test]
    fn settings_rank_as_they_do_for_pip() {
        let found =
            settings(FILE, &[("PIP_PRE", "0"), ("PIP_ONLY_BINARY", "a,b"), ("PIPELINE", "x")]).unwrap();
        assert_eq!(found.indexes.default.as_deref(), Some("https://a.example/s#x"));
        assert_eq!(
            found.indexes.lines(),
            "--find-links https://c.example\n--find-links https://d.example\n--no-index\n"
        );
        assert_eq!(found.options, ["--only-binary=a", "--only-binary=b"]);
    }

    #[test]
    fn a_setting_that_uv_lacks_is_refused_by_name() {
        assert!(
            settings("[install]\nprefer-binary = yes", &[])
                .unwrap_err()
                .to_string()
                .contains("`prefer-binary`")
        );
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn damage_gives_settings_or_an_error_that_names_pip(text in model::testing::damaged(FILE)) {
            if let Err(error) = settings(&text, &[]) {
                assert!(error.to_string().contains("pip"), "{error}");
            }
        }
    }
}
