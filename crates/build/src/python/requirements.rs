//! Finds the files, local packages and indexes that an install names, in its arguments and in the
//! files that those name in turn. uv does the installing; this only tells what it will need.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use environments::Indexes;
use model::files::{self, without_dots};
use regex::{Captures, Regex};

use super::Step;
use crate::snapshot::Snapshots;

const MAX_FILE_BYTES: u64 = 100_000_000;
/// The options that take the path of a file of requirements.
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
static COMMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(^|\s)#.*").expect("the pattern is valid"));

/// What one install will read. All paths are absolute, and are the user's.
#[derive(Debug, Default)]
pub(super) struct InstallInputs {
    /// Files of requirements and locks, with the text that each has in the commit that is being
    /// built.
    pub texts: BTreeMap<PathBuf, String>,
    /// Folders that are built into packages.
    pub projects: BTreeSet<PathBuf>,
    /// Wheels, and folders of them.
    pub only_read: BTreeSet<PathBuf>,
    /// The paths that were given as absolute ones, as they are spelt.
    pub absolute_paths: BTreeSet<String>,
    pub indexes: Indexes,
    /// Whether a file of requirements adds an index, which then means what it means to pip.
    pub has_index_in_a_file: bool,
}

/// Follows an install's arguments and files, and notes what they name.
struct Scanner<'a> {
    /// The folder in which uv runs.
    folder: &'a Path,
    snapshots: &'a Snapshots,
    inputs: InstallInputs,
}

impl InstallInputs {
    /// Finds the files, local packages and indexes that one step of a Python install names, for a
    /// uv that runs in `folder`. uv is given a copy of those files, and the bundle records the
    /// indexes.
    pub(super) fn of(step: &Step, folder: &Path, snapshots: &Snapshots) -> Result<Self> {
        let mut scanner = Scanner {
            folder,
            snapshots,
            inputs: Self::default(),
        };
        if let Some(lock) = &step.lock {
            scanner.scan_lock(&without_dots(lock))?;
        }
        scanner.scan_arguments(&step.install, None)?;
        Ok(scanner.inputs)
    }
}

impl Scanner<'_> {
    /// Notes the files, local packages and indexes that arguments of `uv pip install` name, since
    /// uv runs in a scratch folder that must be given them. `file` is the file of requirements that
    /// the words are a line of, if they are not from the command line.
    fn scan_arguments(&mut self, words: &[String], file: Option<&Path>) -> Result<()> {
        let beside_file = file.map_or(self.folder, files::folder_of);
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let Some((option, attached)) = split_option(word) else {
                self.scan_requirement(word);
                continue;
            };
            let mut take_value = || attached.or_else(|| words.next()).unwrap_or_default();
            if FILE_OPTIONS.contains(&option) {
                self.scan_requirements_file(take_value(), beside_file)?;
            } else if option == "-e" || option == "--editable" {
                self.scan_requirement(take_value());
            } else if option == "--group" {
                // The value is `GROUP` or `PATH:GROUP`.
                let project = take_value()
                    .rsplit_once(':')
                    .map_or("pyproject.toml", |(path, _)| path);
                self.scan_requirements_file(project, beside_file)?;
            } else if option == "-f" || option == "--find-links" {
                self.scan_find_links(take_value(), beside_file);
            } else if Indexes::takes_value(option) {
                self.inputs.indexes.add(option, take_value());
                // uv must then choose among the indexes as pip would.
                self.inputs.has_index_in_a_file |= file.is_some() && option == "--extra-index-url";
            } else {
                self.inputs.indexes.add(option, "");
            }
        }
        Ok(())
    }

    /// Notes the value of `--find-links`. A relative path is looked for in the folder `beside_file`
    /// first, and then in uv's. The scratch folder in which uv runs must be given a local folder of
    /// wheels.
    fn scan_find_links(&mut self, value: &str, beside_file: &Path) {
        for folder in [beside_file, self.folder] {
            if let Some(path) = self.local_path(value, folder)
                && self.snapshots.find(&path).is_some()
            {
                self.inputs
                    .indexes
                    .add("--find-links", &path.to_string_lossy());
                self.inputs.only_read.insert(path);
                return;
            }
        }
        self.inputs.indexes.add("--find-links", value);
    }

    /// Notes a file of requirements, and all that its lines name. A relative path starts at
    /// `folder`. A file on another machine is left to uv. The others are copied into the scratch
    /// folder in which uv runs.
    fn scan_requirements_file(&mut self, given: &str, folder: &Path) -> Result<()> {
        let Some(path) = self.local_path(given, folder) else {
            return Ok(());
        };
        // Given a file such as `pyproject.toml`, uv reads the whole project around it.
        if PROJECT_FILES.iter().any(|name| path.ends_with(name)) {
            self.inputs.projects.insert(files::folder_of(&path).into());
            return Ok(());
        }
        // Files may name each other in a circle.
        if self.inputs.texts.contains_key(&path) {
            return Ok(());
        }
        let text = self.read(&path)?;
        self.inputs.texts.insert(path.clone(), text.clone());
        for line in logical_lines(&text) {
            if line.starts_with('-')
                && let Some(words) = shlex::split(&line)
            {
                self.scan_arguments(&words, Some(&path))?;
            } else {
                // Options such as `--hash` may follow a requirement.
                self.scan_requirement(line.split(" --").next().unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Reads one of the user's files, as the commit that is being built has it.
    fn read(&self, path: &Path) -> Result<String> {
        let scope = if self.snapshots.commit.is_some() {
            " in this commit"
        } else {
            ""
        };
        let found = self
            .snapshots
            .find(path)
            .with_context(|| format!("there is no {}{scope}", path.display()))?;
        files::read_text(&found, MAX_FILE_BYTES)
    }

    /// Notes a requirement if it is a path, as in `./pkg[gpu]` or `pkg @ file:///pkg ; sys_platform
    /// == "linux"`. Such a local package must be put into the scratch folder in which uv runs.
    fn scan_requirement(&mut self, text: &str) {
        let without_marker = text.split(';').next().unwrap_or_default();
        let without_name = match without_marker.split_once('@') {
            Some((name, source)) if !name.contains('/') => source,
            _ => without_marker,
        };
        let source = without_name
            .split(['[', '#'])
            .next()
            .unwrap_or_default()
            .trim();
        let is_path = source.starts_with('.')
            || source.contains('/')
            || ARCHIVE_ENDINGS
                .iter()
                .any(|ending| source.ends_with(ending));
        if is_path && let Some(path) = self.local_path(source, self.folder) {
            self.add_local_package(path);
        }
    }

    /// Notes a package on this machine, as a project if it is a folder and as an archive otherwise.
    /// For the install, a project is copied, since building it writes there, and an archive is only
    /// linked to.
    fn add_local_package(&mut self, path: PathBuf) {
        // uv will report one that is missing.
        let Some(found) = self.snapshots.find(&path) else {
            return;
        };
        if found.is_dir() {
            self.inputs.projects.insert(path);
        } else {
            self.inputs.only_read.insert(path);
        }
    }

    /// The absolute path that a path or a `file:` URL in a Python install stands for, starting at
    /// `folder`. `None` for a URL of another machine. One that is given as absolute is noted, so
    /// that it can be pointed into the scratch folder in which uv runs.
    fn local_path(&mut self, given: &str, folder: &Path) -> Option<PathBuf> {
        let in_file_url = given
            .strip_prefix("file://")
            .or(given.strip_prefix("file:"));
        let spelt = in_file_url.unwrap_or(given);
        if spelt.contains("://") {
            return None;
        }
        if spelt.starts_with('/') {
            self.inputs.absolute_paths.insert(spelt.to_owned());
        }
        let path = match in_file_url {
            Some(encoded) => percent_encoding::percent_decode_str(encoded).decode_utf8_lossy(),
            None => given.into(),
        };
        Some(without_dots(&folder.join(&*path)))
    }

    /// Notes a lock file, its project, and where its packages come from. The local ones must be put
    /// into the scratch folder in which uv runs, and the bundle records the indexes.
    fn scan_lock(&mut self, path: &Path) -> Result<()> {
        let text = self.read(path)?;
        let lock: toml::Table = text.parse().unwrap_or_default();
        anyhow::ensure!(
            lock.contains_key("requires-python"),
            "{} is not a lock of uv's; for a list of pins, use install = [\"-r\", FILE]",
            path.display()
        );
        let project = files::folder_of(path);
        self.inputs.projects.insert(project.into());
        // uv knows a lock only as the `uv.lock` of a project, so one of any other name takes that
        // one's place.
        self.inputs.texts.insert(project.join("uv.lock"), text);

        let Some(packages) = lock.get("package").and_then(toml::Value::as_array) else {
            return Ok(());
        };
        let sources = packages
            .iter()
            .filter_map(|package| package.get("source")?.as_table());
        for (kind, place) in sources.flatten() {
            if let Some(place) = place.as_str() {
                self.scan_locked_source(kind, place, project);
            }
        }
        Ok(())
    }

    /// Notes where one package of a lock comes from, as in `source = { KIND = "PLACE" }`. A
    /// relative path starts at the lock's `project`. The GPU machine needs the indexes to install
    /// the packages again, and uv needs the local files.
    fn scan_locked_source(&mut self, kind: &str, place: &str, project: &Path) {
        match (kind, self.local_path(place, project)) {
            ("registry", None) if !place.contains("://pypi.org/") => {
                self.inputs.indexes.add("--index", place);
            }
            ("registry", Some(folder)) => {
                self.inputs
                    .indexes
                    .add("--find-links", &folder.to_string_lossy());
                self.inputs.only_read.insert(folder);
            }
            ("path" | "directory" | "editable" | "virtual", Some(local)) => {
                self.add_local_package(local);
            }
            _ => {}
        }
    }
}

/// Splits a word into its option and the value that is attached to it, as in `--index=URL` or
/// `-rFILE`. `None` if the word is no option.
fn split_option(word: &str) -> Option<(&str, Option<&str>)> {
    if word.starts_with("--") {
        return Some(match word.split_once('=') {
            Some((option, value)) => (option, Some(value)),
            None => (word, None),
        });
    }
    if !word.starts_with('-') {
        return None;
    }
    let (option, rest) = word.split_at_checked(2)?;
    match rest.trim_start_matches('=') {
        "" => Some((option, None)),
        value => Some((option, Some(value))),
    }
}

/// The lines of a file of requirements as pip reads them: joined at backslashes, without comments,
/// and with variables filled in.
fn logical_lines(text: &str) -> Vec<String> {
    let joined = text.replace("\\\r\n", "").replace("\\\n", "");
    let value_of = |found: &Captures| std::env::var(&found[1]).unwrap_or(found[0].to_owned());
    let mut lines = Vec::new();
    for line in joined.lines() {
        let without_comment = COMMENT.replace(line, "");
        let filled = VARIABLE.replace_all(without_comment.trim(), value_of);
        if !filled.is_empty() {
            lines.push(filled.into_owned());
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTER: &str = "\u{feff}# Pins\r\n-r sub/inner.txt\r\ntorch==2.9 \\\r\n  --hash=sha256:0 # exact\r\n./pkg[gpu]\r\n";

    /// Scans an install of `outer.txt`, which has this text, in a new folder with the files that it
    /// may name.
    fn scan(outer: &str) -> (tempfile::TempDir, Result<InstallInputs>) {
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
        let step = Step {
            install: ["--requirement=outer.txt", "-U"].map(String::from).into(),
            ..Step::default()
        };
        let inputs = InstallInputs::of(&step, folder.path(), &Snapshots::new(folder.path(), None));
        (folder, inputs)
    }

    /// `OUTER` is a file of requirements that names `./pkg` and `sub/inner.txt`. That one names the
    /// wheels, the index, and the outer file again.
    #[test]
    fn nested_files_give_their_packages_and_indexes() {
        let (folder, inputs) = scan(OUTER);
        let inputs = inputs.unwrap();
        let path = |name: &str| folder.path().join(name);
        assert_eq!(
            BTreeSet::from_iter(inputs.texts.into_keys()),
            [path("outer.txt"), path("sub/inner.txt")].into()
        );
        assert_eq!(inputs.projects, [path("pkg")].into());
        assert_eq!(
            inputs.only_read,
            [path("sub/wheels"), path("w-1.whl")].into()
        );
        assert_eq!(inputs.indexes.extra, ["https://example.org/a"]);
    }

    proptest::proptest! {
        #![proptest_config(
            proptest::prelude::ProptestConfig { cases: 64, ..model::testing::seeded() }
        )]

        /// `OUTER` is a valid file of requirements, which is scanned after a few random edits.
        #[test]
        fn damage_gives_only_paths_that_exist_or_names_the_missing_file(
            text in model::testing::damaged(OUTER)
        ) {
            let (_folder, outcome) = scan(&text);
            match outcome {
                Ok(inputs) => {
                    let mut paths = inputs.projects.iter().chain(&inputs.only_read);
                    assert!(paths.all(|path| path.exists()));
                }
                Err(error) => assert!(error.to_string().contains('/'), "{error}"),
            }
        }
    }
}
