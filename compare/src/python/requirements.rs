//! Finds the files, local packages and indexes that an install names, in its arguments and in the files that those
//! name in turn. uv does the installing; this only tells what it will need.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use model::files;
use regex::{Captures, Regex};

use super::Step;
use super::indexes::Indexes;
use crate::snapshot::{Snapshots, without_dots};

const SIZE_LIMIT: u64 = 100_000_000;
/// Each takes the path of a file of requirements.
const FILE_OPTIONS: [&str; 11] = [
    "-r",
    "--requirement",
    "--requirements",
    "-c",
    "--constraint",
    "--constraints",
    "--override",
    "--overrides",
    "-b",
    "--build-constraint",
    "--build-constraints",
];
/// With one of these as its file of requirements, uv reads a whole project.
const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
const ARCHIVE_ENDINGS: [&str; 3] = [".whl", ".tar.gz", ".zip"];

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("the pattern is valid"));
static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(^|\s)#.*").expect("the pattern is valid"));

/// All paths are whole, and are the user's.
#[derive(Debug, Default)]
pub struct Named {
    /// Files of requirements and locks, with the text that each has in the commit that is being built.
    pub texts: BTreeMap<PathBuf, String>,
    /// Folders that are built into packages.
    pub projects: BTreeSet<PathBuf>,
    /// Wheels, and folders of them.
    pub only_read: BTreeSet<PathBuf>,
    /// How those that were given by their whole paths are spelt.
    pub whole_paths: BTreeSet<String>,
    pub indexes: Indexes,
    /// Whether a file of requirements adds an index, which then means what it means to pip.
    pub has_index_in_a_file: bool,
}

struct Scanner<'a> {
    /// Where uv runs.
    folder: &'a Path,
    snapshots: &'a Snapshots,
    named: Named,
}

impl Named {
    pub fn by(step: &Step, folder: &Path, snapshots: &Snapshots) -> Result<Self> {
        let mut scanner = Scanner { folder, snapshots, named: Self::default() };
        if let Some(lock) = &step.lock {
            scanner.lock(&without_dots(lock))?;
        }
        scanner.arguments(&step.install, None)?;
        Ok(scanner.named)
    }
}

impl Scanner<'_> {
    /// `file` is the one that the words are a line of.
    fn arguments(&mut self, words: &[String], file: Option<&Path>) -> Result<()> {
        let beside_file = file.map_or(self.folder, files::folder_of).to_owned();
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let Some((option, joined)) = split_option(word) else {
                self.requirement(word);
                continue;
            };
            let mut value = || joined.or_else(|| words.next()).unwrap_or_default();
            if FILE_OPTIONS.contains(&option) {
                self.file_of_requirements(value(), &beside_file)?;
            } else if ["-e", "--editable"].contains(&option) {
                self.requirement(value());
            } else if option == "--group" {
                let project = value().rsplit_once(':').map_or("pyproject.toml", |(path, _)| path);
                self.file_of_requirements(project, &beside_file)?;
            } else if ["-f", "--find-links"].contains(&option) {
                let value = value();
                let places = [&beside_file, self.folder].map(|folder| self.local_path(value, folder));
                let local = places.into_iter().flatten().find(|path| self.snapshots.find(path).is_some());
                self.named
                    .indexes
                    .add(option, &local.as_ref().map_or(value.into(), |path| path.to_string_lossy()));
                self.named.only_read.extend(local);
            } else if Indexes::takes_value(option) {
                self.named.indexes.add(option, value());
                self.named.has_index_in_a_file |= file.is_some() && option == "--extra-index-url";
            } else {
                self.named.indexes.add(option, "");
            }
        }
        Ok(())
    }

    fn file_of_requirements(&mut self, given: &str, folder: &Path) -> Result<()> {
        let Some(path) = self.local_path(given, folder) else { return Ok(()) };
        if PROJECT_FILES.iter().any(|name| path.ends_with(name)) {
            self.named.projects.insert(files::folder_of(&path).into());
            return Ok(());
        }
        if self.named.texts.contains_key(&path) {
            return Ok(());
        }
        let text = self.read(&path)?;
        self.named.texts.insert(path.clone(), text.clone());
        for line in logical_lines(&text) {
            match shlex::split(&line).filter(|_| line.starts_with('-')) {
                Some(words) => self.arguments(&words, Some(&path))?,
                None => self.requirement(line.split(" --").next().unwrap_or_default()),
            }
        }
        Ok(())
    }

    fn read(&self, path: &Path) -> Result<String> {
        let place = if self.snapshots.commit.is_some() { " in this commit" } else { "" };
        let found =
            self.snapshots.find(path).with_context(|| format!("there is no {}{place}", path.display()))?;
        files::read_text(&found, SIZE_LIMIT)
    }

    /// Notes it if it is a path, as in `./pkg[gpu]` or `pkg @ file:///pkg ; sys_platform == "linux"`.
    fn requirement(&mut self, text: &str) {
        let source = text.split(';').next().unwrap_or_default();
        let source = source
            .split_once('@')
            .filter(|(name, _)| !name.contains('/'))
            .map_or(source, |(_, source)| source);
        let source = source.split(['[', '#']).next().unwrap_or_default().trim();
        let is_path = source.starts_with('.')
            || source.contains('/')
            || ARCHIVE_ENDINGS.iter().any(|ending| source.ends_with(ending));
        if is_path && let Some(path) = self.local_path(source, self.folder) {
            self.local_source(path);
        }
    }

    fn local_source(&mut self, path: PathBuf) {
        match self.snapshots.find(&path) {
            Some(found) if found.is_dir() => self.named.projects.insert(path),
            Some(_) => self.named.only_read.insert(path),
            // uv will say that it is missing.
            None => false,
        };
    }

    /// `None` for a URL of another machine.
    fn local_path(&mut self, given: &str, folder: &Path) -> Option<PathBuf> {
        let spelt = given.strip_prefix("file://").or(given.strip_prefix("file:")).unwrap_or(given);
        if spelt.contains("://") {
            return None;
        }
        if spelt.starts_with('/') {
            self.named.whole_paths.insert(spelt.to_owned());
        }
        let path = if spelt == given {
            spelt.into()
        } else {
            percent_encoding::percent_decode_str(spelt).decode_utf8_lossy()
        };
        Some(without_dots(&folder.join(&*path)))
    }

    /// uv knows a lock only as the `uv.lock` of a project, so one of any other name takes that one's place.
    fn lock(&mut self, path: &Path) -> Result<()> {
        let text = self.read(path)?;
        let lock: toml::Table = text
            .parse()
            .ok()
            .filter(|lock: &toml::Table| lock.contains_key("requires-python"))
            .with_context(|| {
                format!(
                    "{} is not a lock of uv's; for a list of pins, use install = [\"-r\", FILE]",
                    path.display()
                )
            })?;
        let project = files::folder_of(path);
        self.named.projects.insert(project.into());
        self.named.texts.insert(project.join("uv.lock"), text);

        let packages = lock.get("package").and_then(toml::Value::as_array).into_iter().flatten();
        let sources = packages.filter_map(|package| package.get("source")?.as_table()).flatten();
        let mut registries = Vec::new();
        for (kind, place) in sources.filter_map(|(kind, place)| Some((kind.as_str(), place.as_str()?))) {
            match (kind, self.local_path(place, project)) {
                ("registry", None) => registries.push(place),
                ("registry", Some(folder)) => {
                    self.named.indexes.add("--find-links", &folder.to_string_lossy());
                    self.named.only_read.insert(folder);
                }
                ("path" | "directory" | "editable" | "virtual", Some(local)) => self.local_source(local),
                _ => {}
            }
        }
        for registry in registries.into_iter().filter(|registry| !registry.contains("://pypi.org/")) {
            self.named.indexes.add("--index", registry);
        }
        Ok(())
    }
}

/// The option, and its value if the word holds that too. `None` if it is no option.
fn split_option(word: &str) -> Option<(&str, Option<&str>)> {
    if word.starts_with("--") {
        return Some(word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value))));
    }
    let (option, value) = word.split_at_checked(2).filter(|_| word.starts_with('-'))?;
    Some((option, Some(value.trim_start_matches('=')).filter(|value| !value.is_empty())))
}

/// As pip reads them: joined at backslashes, without comments, and with variables filled in.
fn logical_lines(text: &str) -> Vec<String> {
    let joined = text.replace("\\\r\n", "").replace("\\\n", "");
    let fill = |found: &Captures| std::env::var(&found[1]).unwrap_or(found[0].to_owned());
    let lines =
        joined.lines().map(|line| VARIABLE.replace_all(COMMENT.replace(line, "").trim(), fill).into_owned());
    lines.filter(|line| !line.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTER: &str =
        "\u{feff}# Pins\r\n-r sub/inner.txt\r\ntorch==2.9 \\\r\n  --hash=sha256:0 # exact\r\n./pkg[gpu]\r\n";

    fn named(outer: &str) -> (tempfile::TempDir, Result<Named>) {
        let folder = tempfile::tempdir().unwrap();
        let inner = "--extra-index-url https://example.org/a\n-c../outer.txt\n-f wheels\nw @ file:w-1.whl ; python_version > '3'";
        for (name, text) in [
            ("outer.txt", outer),
            ("sub/inner.txt", inner),
            ("pkg/a", ""),
            ("sub/wheels/a", ""),
            ("w-1.whl", ""),
        ] {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let step =
            Step { install: ["--requirement=outer.txt", "-U"].map(String::from).into(), ..Step::default() };
        let named = Named::by(&step, folder.path(), &Snapshots::new(folder.path(), None));
        (folder, named)
    }

    #[test]
    fn nested_files_give_their_packages_and_indexes() {
        let (folder, named) = named(OUTER);
        let (named, paths) = (named.unwrap(), |names: &[&str]| {
            BTreeSet::from_iter(names.iter().map(|name| folder.path().join(name)))
        });
        assert_eq!(BTreeSet::from_iter(named.texts.into_keys()), paths(&["outer.txt", "sub/inner.txt"]));
        assert_eq!((named.projects, named.only_read), (paths(&["pkg"]), paths(&["sub/wheels", "w-1.whl"])));
        assert_eq!(named.indexes.extra, ["https://example.org/a"]);
    }

    proptest::proptest! {
        #![proptest_config(proptest::prelude::ProptestConfig { cases: 64, ..model::testing::seeded() })]

        #[test]
        fn damage_gives_only_paths_that_exist_or_names_the_missing_file(text in model::testing::damaged(OUTER)) {
            match named(&text) {
                (_folder, Ok(named)) => assert!(named.projects.iter().chain(&named.only_read).all(|path| path.exists())),
                (_, Err(error)) => assert!(error.to_string().contains('/'), "{error}"),
            }
        }
    }
}
