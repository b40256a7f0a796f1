//! Runs uv, in the project's folder so that it finds the user's settings.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use model::{files, secrets};

use super::indexes::Indexes;
use super::pip_settings::PipSettings;
use crate::process;
use crate::snapshot::without_dots;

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
const MOST_RELEASES: usize = 200;

#[derive(Clone, Copy)]
pub struct Uv<'a> {
    pub folder: &'a Path,
    pub is_offline: bool,
}

impl Uv<'_> {
    /// What uv's own variables and files say.
    fn uvs_indexes(&self) -> Indexes {
        let mut indexes = Indexes::default();
        for (name, option, separator) in INDEX_VARIABLES {
            for value in
                std::env::var(name).unwrap_or_default().split(separator).filter(|value| !value.is_empty())
            {
                indexes.add(option, value);
            }
        }
        indexes.before(&indexes_in_files(self.folder))
    }

    /// None where uv has been told of a source itself.
    pub(super) fn pips_indexes(&self) -> Result<Indexes> {
        let from_pip = PipSettings::of_this_machine()?.indexes;
        Ok(if self.uvs_indexes().names_a_source() { Indexes::default() } else { from_pip })
    }

    pub(super) fn pips_options(&self) -> Result<Vec<String>> {
        Ok(PipSettings::of_this_machine()?.options)
    }

    /// Where this machine takes packages from, unless an install says otherwise.
    pub(super) fn own_indexes(&self) -> Result<Indexes> {
        Ok(self.uvs_indexes().before(&self.pips_indexes()?))
    }

    pub(super) fn has_index_strategy(&self) -> bool {
        self.uvs_indexes().strategy.is_some()
    }

    /// Keeps this machine's variables from outranking the indexes that a command is given.
    pub(super) fn forget_own_indexes(command: &mut Command) {
        for (name, ..) in INDEX_VARIABLES {
            command.env_remove(name);
        }
    }

    pub(super) fn command(&self, words: &[&str]) -> Result<Command> {
        let uv =
            which::which("uv").ok().context("making an environment takes uv; `pip install uv` gets it")?;
        let mut command = Command::new(uv);
        command.args(["--quiet", "--color=never"]).args(self.is_offline.then_some("--offline")).args(words);
        let from_pip = PipSettings::of_this_machine()?.variables;
        command.envs(from_pip.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
        // A message that is wrapped could part a URL from its secret.
        command.env("UV_NO_WRAP", "1").current_dir(self.folder);
        Ok(command)
    }

    /// Returns what it printed. `input` is its standard input.
    pub(super) fn run(&self, command: &mut Command, input: &str) -> Result<String> {
        let [mut given, mut printed, mut errors] =
            [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
        given.write_all(input.as_bytes())?;
        given.rewind()?;
        let mut supervised = process::supervised(command);
        supervised.stdin(given).stdout(printed.try_clone()?).stderr(errors.try_clone()?);
        if !process::run_to_end(&mut supervised)?.status.success() {
            let said = files::read_log(&mut errors);
            // uv draws its messages with boxes.
            let said =
                said.split_whitespace().filter(|word| word.chars().any(|letter| letter.is_ascii())).join(" ");
            // With the indexes before it, a token is known wherever the message repeats it.
            let given = command.get_args().map(|word| word.to_string_lossy()).chain([input.into()]).join(" ");
            let masked = secrets::mask(&format!("{given} \0{said}")).into_owned();
            bail!("uv: {}", masked.rsplit('\0').next().unwrap_or_default());
        }
        Ok(files::read_log(&mut printed))
    }

    /// An older one copies a file through a link, and so into the user's environment.
    pub(super) fn check_that_it_replaces_links(&self) -> Result<()> {
        let said = self.run(&mut self.command(&["--version"])?, "")?;
        let version = said.split([' ', '.', '\n']).filter_map(|word| word.parse::<u32>().ok()).collect_vec();
        ensure!(
            version[..] >= [0, 10, 12][..],
            "`from` needs uv 0.10.12 or later; `pip install -U uv` gets it"
        );
        Ok(())
    }

    /// Those that this interpreter can install, from one end to the other. uv cannot list them, but finds each next.
    pub fn releases(&self, package: &str, [from, to]: [&str; 2], python: &Path) -> Result<Vec<String>> {
        let lowest = |bounds: String| self.lowest_release(&format!("{package}{bounds}"), python);
        let exact = |end: &str| lowest(format!("=={end}")).or_else(|_| lowest(format!("=={end}.*")));
        let (good, bad) = (exact(from)?, exact(to)?);
        let is_backwards = lowest(format!(">={good},<={bad}")).is_err();
        let (mut found, last) = if is_backwards { (vec![bad], good) } else { (vec![good], bad) };
        while let Some(newest) = found.last().filter(|newest| **newest != last) {
            ensure!(
                found.len() < MOST_RELEASES,
                "{package} has over {MOST_RELEASES} releases there; give nearer ends"
            );
            found.push(lowest(format!(">{newest},<={last}"))?);
        }
        if is_backwards {
            found.reverse();
        }
        Ok(found)
    }

    fn lowest_release(&self, requirement: &str, python: &Path) -> Result<String> {
        let mut compile =
            self.command(&["pip", "compile", "--no-deps", "--no-header", "--no-annotate", "-"])?;
        compile.args(["--resolution=lowest", "--python"]).arg(python);
        let from_pip = self.pips_indexes()?;
        if !from_pip.extra.is_empty() && !self.has_index_strategy() {
            compile.arg("--index-strategy=unsafe-best-match");
        }
        let pins = self.run(&mut compile, &format!("{}{requirement}", from_pip.lines()))?;
        let (_, version) =
            pins.lines().find_map(|line| line.split_once("==")).context("uv named no release")?;
        Ok(version.trim().to_owned())
    }
}

/// What uv's files of settings say, for a command that runs in `folder`. The nearest file comes first.
pub(super) fn indexes_in_files(folder: &Path) -> Indexes {
    let read = |path: PathBuf| {
        let mut table: toml::Table = std::fs::read_to_string(&path).ok()?.parse().ok()?;
        if path.ends_with("pyproject.toml") {
            table = table.get("tool")?.get("uv")?.as_table()?.clone();
        }
        let of_pip = table.get("pip").and_then(toml::Value::as_table).cloned().unwrap_or_default();
        let beside = files::folder_of(&path);
        Some(indexes_in_table(&of_pip, beside).before(&indexes_in_table(&table, beside)))
    };
    if let Some(chosen) = std::env::var_os("UV_CONFIG_FILE") {
        return read(chosen.into()).unwrap_or_default();
    }
    let folder = std::path::absolute(folder).unwrap_or_default();
    let of_project = folder
        .ancestors()
        .flat_map(|above| ["uv.toml", "pyproject.toml"].map(|name| above.join(name)))
        .find_map(read);
    let home = std::env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or(std::env::home_dir().map(|home| home.join(".config")));
    let others = home.into_iter().chain(["/etc".into()]).filter_map(|folder| read(folder.join("uv/uv.toml")));
    others.fold(of_project.unwrap_or_default(), |nearer, further| nearer.before(&further))
}

/// Relative paths start at `folder`.
fn indexes_in_table(table: &toml::Table, folder: &Path) -> Indexes {
    let place = |given: &str| {
        if given.contains("://") {
            given.to_owned()
        } else {
            without_dots(&folder.join(given)).display().to_string()
        }
    };
    let mut indexes = Indexes::default();
    for (key, value) in table {
        let option = format!("--{key}");
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            match (key.as_str(), item.as_str(), item.get("url").and_then(toml::Value::as_str)) {
                ("index", _, Some(url))
                    if item.get("format").and_then(toml::Value::as_str) == Some("flat") =>
                {
                    indexes.add("--find-links", &place(url));
                }
                ("index", _, Some(url)) if item.get("default") == Some(&true.into()) => {
                    indexes.add("--index-url", &place(url))
                }
                ("index", _, Some(url)) => indexes.add("--index", &place(url)),
                ("index-url" | "extra-index-url" | "find-links", Some(given), _) => {
                    indexes.add(&option, &place(given))
                }
                ("index-strategy" | "torch-backend", Some(given), _) => indexes.add(&option, given),
                ("no-index", ..) => indexes.is_offline = *item == true.into(),
                _ => {}
            }
        }
    }
    indexes
}
