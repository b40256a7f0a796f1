//! Reads pip's settings, so that they can be passed on to uv, which does not read them. One that uv
//! has no counterpart for is refused, since the environment might otherwise differ from the one
//! that pip would make.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use configparser::ini::Ini;
use model::files;

use super::indexes::Indexes;

const MAX_FILE_BYTES: u64 = 1_000_000;
/// Each of pip's keys, and the variable in which uv takes the same value.
const VARIABLES: [(&str, &str); 6] = [
    ("cert", "SSL_CERT_FILE"),
    ("client-cert", "SSL_CLIENT_CERT"),
    ("proxy", "ALL_PROXY"),
    ("timeout", "UV_HTTP_TIMEOUT"),
    ("default-timeout", "UV_HTTP_TIMEOUT"),
    ("retries", "UV_HTTP_RETRIES"),
];
/// The settings that take a list, and that `uv pip install` has an option of the same name for.
const LISTS: [&str; 6] = [
    "constraint",
    "build-constraint",
    "no-binary",
    "only-binary",
    "config-settings",
    "trusted-host",
];
/// The settings that are on or off, and that `uv pip install` has an option of the same name for.
const SWITCHES: [&str; 4] = ["pre", "no-deps", "require-hashes", "upgrade"];
/// The settings that change how pip talks or where it writes, and not which packages it chooses.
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

/// The values that pip reads as true.
const TRUE_VALUES: [&str; 6] = ["1", "y", "yes", "t", "true", "on"];

/// pip's settings, in the forms in which uv takes them.
#[derive(Clone, Debug, Default)]
pub(crate) struct PipSettings {
    pub indexes: Indexes,
    /// Options for `uv pip install`.
    pub options: Vec<String>,
    /// Environment variables for any command of uv's.
    pub variables: BTreeMap<&'static str, String>,
}

/// One `pip.conf`.
struct ConfigFile {
    path: PathBuf,
    text: String,
}

impl PipSettings {
    /// Reads the settings that pip would use here, from its files and its `PIP_` variables. They
    /// are passed on to uv, which makes the environments and does not read them itself.
    pub(crate) fn of_this_machine() -> Result<Self> {
        let mut configs = Vec::new();
        for path in config_paths().into_iter().filter(|path| path.is_file()) {
            let text = files::read_text(&path, MAX_FILE_BYTES)?;
            configs.push(ConfigFile { path, text });
        }
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self::of(&merged(&configs, variables)?)
    }

    /// Translates pip's settings, given by key, into what uv takes. uv makes the environments, and
    /// does not read pip's settings itself.
    fn of(values: &BTreeMap<String, String>) -> Result<Self> {
        let mut settings = Self::default();
        for (key, value) in values {
            settings.add(key, value)?;
        }
        Ok(settings)
    }

    /// Translates one of pip's settings into what uv takes, since uv makes the environments and
    /// does not read them itself. It is an error if the setting could change which packages are
    /// installed, and uv has no counterpart.
    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        let option = format!("--{key}");
        let is_on = TRUE_VALUES.contains(&&*value.to_lowercase());
        match key {
            "index-url" | "extra-index-url" => {
                for url in value.split_whitespace() {
                    self.indexes.add(&option, url);
                }
            }
            "find-links" => {
                for place in value.split_whitespace().filter_map(existing_place) {
                    self.indexes.add(&option, &place);
                }
            }
            "no-index" => self.indexes.is_offline = is_on,
            // pip reads this one the wrong way round: only a false value turns isolation off.
            "no-build-isolation" => {
                if !is_on {
                    self.options.push(option);
                }
            }
            _ if LISTS.contains(&key) => {
                for item in list_items(key, value) {
                    self.options.push(format!("{option}={item}"));
                }
            }
            _ if SWITCHES.contains(&key) => {
                if is_on {
                    self.options.push(option);
                }
            }
            _ if HARMLESS.contains(&key) => {}
            _ => self.add_variable(key, value)?,
        }
        Ok(())
    }

    /// Translates a setting that uv takes as an environment variable. It is an error if there is no
    /// such variable.
    fn add_variable(&mut self, key: &str, value: &str) -> Result<()> {
        let Some((_, variable)) = VARIABLES.into_iter().find(|(known, _)| *known == key) else {
            bail!(
                "pip's setting `{key}` has no counterpart in uv; remove it, or hide pip's files with \
                 PIP_CONFIG_FILE=/dev/null and unset its variable"
            );
        };
        let value = if variable == "UV_HTTP_TIMEOUT" {
            // uv counts whole seconds.
            value.split('.').next().unwrap_or_default()
        } else {
            value
        };
        self.variables.insert(variable, value.into());
        Ok(())
    }
}

/// The items in the value of a setting of pip's that takes a list, so that each can be given to uv
/// as an option. The paths of constraints are made absolute, since uv runs in another folder, and
/// the names of packages may be parted by commas too.
fn list_items(key: &str, value: &str) -> Vec<String> {
    let words = value.split_whitespace();
    match key {
        "constraint" | "build-constraint" => words
            .map(|place| existing_place(place).unwrap_or(place.into()))
            .collect(),
        "no-binary" | "only-binary" => words
            .flat_map(|word| word.split(','))
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect(),
        _ => words.map(String::from).collect(),
    }
}

/// A URL as it is, or a path made absolute. `None` for a path that is not there, which pip passes
/// over. uv gets these from pip's settings, and may run in another folder.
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

/// The paths at which pip looks for its settings, in its order: a later file outranks an earlier
/// one. They are read so that the user's settings can be passed on to uv.
fn config_paths() -> Vec<PathBuf> {
    let chosen = path_in_variable("PIP_CONFIG_FILE");
    if chosen.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let shared_folders = path_in_variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into());
    let mut paths: Vec<PathBuf> = std::env::split_paths(&shared_folders)
        .map(|folder| folder.join("pip/pip.conf"))
        .collect();
    paths.push("/etc/pip.conf".into());
    // A chosen file that exists takes the place of the user's own.
    if !chosen.as_ref().is_some_and(|path| path.exists())
        && let Some(home) = std::env::home_dir()
    {
        paths.push(home.join(".pip/pip.conf"));
        let config_home = path_in_variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config"));
        paths.push(config_home.join("pip/pip.conf"));
    }
    // The environment whose pip the user would run has a file too, beside its `bin` folder.
    if let Ok(python) = which::which("python3")
        && let Some(prefix) = python.ancestors().nth(2)
    {
        paths.push(prefix.join("pip.conf"));
    }
    paths.extend(chosen);
    paths
}

/// The value of an environment variable. `None` if it is unset or empty.
fn path_in_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The value that pip would use for each key. `variables` outrank `[install]` in any file, and that
/// outranks `[global]`.
fn merged(
    configs: &[ConfigFile],
    variables: impl Iterator<Item = (String, String)>,
) -> Result<BTreeMap<String, String>> {
    let mut parsed = Vec::new();
    for ConfigFile { path, text } in configs {
        let mut parser = Ini::new();
        parser.set_multiline(true);
        // A URL may hold either sign of a comment.
        parser.set_inline_comment_symbols(Some(&[]));
        let sections = parser
            .read(text.clone())
            .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
        parsed.push(sections);
    }
    let mut values = BTreeMap::new();
    for section in ["global", "install"] {
        for (key, value) in parsed.iter().filter_map(|file| file.get(section)).flatten() {
            if let Some(value) = value {
                values.insert(normal_key(key), value.clone());
            }
        }
    }
    for (name, value) in variables {
        if let Some(key) = name.strip_prefix("PIP_")
            && !value.is_empty()
        {
            values.insert(normal_key(key), value);
        }
    }
    // A blank value counts as no setting, and so cancels one that it outranks.
    values.retain(|_, value| !value.trim().is_empty());
    Ok(values)
}

/// A key as pip spells it, so that `INDEX_URL` and `--index-url` are both `index-url`.
fn normal_key(key: &str) -> String {
    key.to_lowercase()
        .replace('_', "-")
        .trim_start_matches("--")
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "[install]\r\nindex_url = https://a.example/s#x\r\n[global]\r\n; mirror\r\nindex-url = https://b.example\r\n\
                        find-links =\r\n  https://c.example\r\n  /absent\r\n  https://d.example\r\nno-index: Yes\r\npre = true\r\n";

    /// The settings for one `pip.conf` with this text, and these environment variables.
    fn settings(text: &str, variables: &[(&str, &str)]) -> Result<PipSettings> {
        let variables = variables
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        let config = ConfigFile {
            path: "pip.conf".into(),
            text: text.into(),
        };
        PipSettings::of(&merged(&[config], variables)?)
    }

    #[test]
    fn settings_rank_as_they_do_for_pip() {
        // `FILE` names the index `a` under `[install]` and `b` under `[global]`. It also turns on
        // `pre` and `no-index`, and has three `find-links`, of which one is a path that is absent.
        let found = settings(
            FILE,
            &[
                ("PIP_PRE", "0"),
                ("PIP_ONLY_BINARY", "a,b"),
                ("PIPELINE", "x"),
            ],
        )
        .unwrap();
        assert_eq!(
            found.indexes.default.as_deref(),
            Some("https://a.example/s#x")
        );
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
