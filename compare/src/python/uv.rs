//! Runs uv, in the project's folder so that it finds the user's settings.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

/// uv does not read pip's settings, so they are passed on: each by its key, and by the variable that uv reads.
const FROM_PIP: [(&str, &str); 4] = [
    ("index-url", "UV_INDEX_URL"),
    ("extra-index-url", "UV_EXTRA_INDEX_URL"),
    ("find-links", "UV_FIND_LINKS"),
    ("cert", "SSL_CERT_FILE"),
];
const MOST_RELEASES: usize = 200;

#[derive(Clone, Copy)]
pub struct Uv<'a> {
    pub folder: &'a Path,
    pub is_offline: bool,
}

impl Uv<'_> {
    /// None where uv has settings of its own.
    fn for_pip(&self) -> Vec<(String, String)> {
        static LISTING: LazyLock<String> = LazyLock::new(|| {
            let output = Command::new("python3").args(["-m", "pip", "config", "list"]).output();
            output.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default()
        });
        let has_own = self.folder.join("uv.toml").exists()
            || std::env::var_os("UV_DEFAULT_INDEX").is_some()
            || std::fs::read_to_string(self.folder.join("pyproject.toml"))
                .is_ok_and(|it| it.contains("tool.uv.index"));
        let setting = |(key, variable): &(&str, &str)| {
            let mut places = [":env:", "install", "global"].into_iter();
            let value = places.find_map(|place| {
                LISTING.lines().find_map(|it| it.strip_prefix(&format!("{place}.{key}=")))
            })?;
            // pip passes over a folder that is not there, and uv does not.
            let value = value.trim_matches('\'');
            (!value.starts_with('/') || Path::new(value).exists())
                .then(|| (variable.to_string(), value.into()))
        };
        FROM_PIP
            .iter()
            .filter(|it| !has_own && std::env::var_os(it.1).is_none())
            .filter_map(setting)
            .collect()
    }

    /// What decides where packages come from.
    pub fn settings(&self) -> Vec<Vec<u8>> {
        let own = std::env::vars().filter(|(name, _)| name.starts_with("UV_") && name.contains("INDEX"));
        let variables = own.sorted().chain(self.for_pip()).map(|it| format!("{it:?}").into_bytes());
        variables.chain(std::fs::read(self.folder.join("uv.toml"))).collect()
    }

    /// Returns what it printed. `input` is its standard input.
    pub fn run(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>, input: &str) -> Result<String> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_bytes()).and_then(|()| file.rewind())?;
        let mut command = Command::new("uv");
        command.args(["--quiet", "--color=never"]).args(self.is_offline.then_some("--offline")).args(words);
        command.envs(self.for_pip());
        let output = command.current_dir(self.folder).stdin(file).output();
        let output = output.context("making an environment takes uv; `pip install uv` gets it")?;
        crate::interrupt::await_after(output.status);
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            bail!(
                "uv: {}",
                said.split_whitespace().filter(|it| it.chars().any(|it| it.is_ascii())).join(" ")
            );
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Those that this interpreter can install, from one end to the other. uv cannot list them, but finds each next.
    pub fn releases(&self, package: &str, [from, to]: [&str; 2], python: &Path) -> Result<Vec<String>> {
        let lowest = |bounds: String| {
            let words = [
                "pip",
                "compile",
                "--no-deps",
                "--no-header",
                "--no-annotate",
                "--resolution=lowest",
                "-",
                "--python",
            ];
            let pin = self.run(
                words.map(OsStr::new).into_iter().chain([python.as_os_str()]),
                &format!("{package}{bounds}"),
            )?;
            Ok(pin
                .lines()
                .find_map(|it| it.split_once("=="))
                .context("uv named no release")?
                .1
                .trim()
                .to_owned())
        };
        let exact =
            |end: &str| lowest(format!("=={end}")).or_else(|_: anyhow::Error| lowest(format!("=={end}.*")));
        let (good, bad) = (exact(from)?, exact(to)?);
        let is_backwards = lowest(format!(">={good},<={bad}")).is_err();
        let (mut found, last) = if is_backwards { (vec![bad], good) } else { (vec![good], bad) };
        while let Some(newest) = found.last().filter(|it| **it != last) {
            anyhow::ensure!(
                found.len() < MOST_RELEASES,
                "{package} has over {MOST_RELEASES} releases there; give nearer ends"
            );
            found.push(lowest(format!(">{newest},<={last}"))?);
        }
        found.chunks_mut(usize::MAX).filter(|_| is_backwards).for_each(<[_]>::reverse);
        Ok(found)
    }
}
