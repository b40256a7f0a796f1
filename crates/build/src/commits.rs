//! The commit axis: which commits the user's names stand for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use host::git::{self, git};
use host::shell::quoted;
use itertools::Itertools;
use model::cell::Commit;
use model::error::bad_input;

/// The name that the working tree has on the axis.
const WORKING_TREE: &str = "working-tree";
const MAX_RANGE_LENGTH: usize = 20_000;
const SHALLOW_CLONE_ADVICE: &str =
    "this clone is shallow, and `git fetch --unshallow` gets the rest";
/// Has `git rev-list` print each commit's boundary mark, id, parents and subject, between NULs.
const LOG_FORMAT: &str = "--format=%m%x00%H%x00%P%x00%s";

/// A value on the commit axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub name: String,
    pub commit: Commit,
    /// The top folder of the user's checkout.
    pub top: PathBuf,
}

/// A git repository of the user's.
pub struct Repository {
    /// The top folder of its checkout.
    top: PathBuf,
}

/// A commit as `git rev-list` lists it.
struct LogEntry {
    commit: Commit,
    /// Whether it lies just outside the range, as the parent of a commit within it.
    is_boundary: bool,
}

impl Repository {
    /// The repository that holds the current folder.
    pub fn here() -> Result<Self> {
        Self::above(&std::env::current_dir()?)
    }

    /// The repository that holds `folder`.
    fn above(folder: &Path) -> Result<Self> {
        match git::enclosing_repository(folder) {
            Ok(top) => Ok(Self { top }),
            Err(error) => Err(bad_input!(
                "commits need a git repository at {}: {error}",
                folder.display()
            )),
        }
    }

    /// The repository that holds the code in `folders`, for a matrix that lies in `matrix_folder`.
    pub(crate) fn holding(folders: &[PathBuf], matrix_folder: &Path) -> Result<Self> {
        // There are no folders if only the built-in probes were asked for, and git tracks none of
        // those.
        let Some(first) = folders.first() else {
            return Err(bad_input!(
                "the probes are the same at every commit; name a .cu file, or run `cuda-compare init`"
            ));
        };
        // The matrix's repository comes first, since the project may be a submodule of it.
        let mut real_folders = folders.iter().flat_map(|folder| folder.canonicalize());
        if let Some(top) = git::tracking_repository(matrix_folder)
            && real_folders.any(|folder| folder.starts_with(&top))
        {
            return Ok(Self { top });
        }
        Self::above(first)
    }

    /// Looks up the commits that the user has named. A name is a git revision, `.` for the working
    /// tree, or `A...B` for the merge base, where B is `HEAD` unless it is given.
    pub fn revisions(&self, names: &[String]) -> Result<Vec<Revision>> {
        let has_working_tree = names.iter().any(|name| name.trim() == ".");
        let mut revisions = Vec::new();
        for given in names {
            let given = given.trim();
            let is_working_tree = given == ".";
            let mut commit = self.commit(if is_working_tree { "HEAD" } else { given })?;
            commit.is_working_tree = is_working_tree;
            let name = if is_working_tree {
                WORKING_TREE.to_owned()
            } else if given == WORKING_TREE && has_working_tree {
                // A branch may have the working tree's name too.
                format!("heads/{given}")
            } else if given == commit.id {
                commit.short_id().to_owned()
            } else {
                given.to_owned()
            };
            revisions.push(self.revision(name, commit));
        }
        if let Some(name) = revisions
            .iter()
            .map(|revision| &revision.name)
            .duplicates()
            .next()
        {
            return Err(bad_input!("the commit `{name}` is named twice; drop one"));
        }
        Ok(revisions)
    }

    /// Lists the commits for `GOOD..BAD`: the good end, the other commits that the range starts
    /// from, and then the range itself, parents first. Only those within the range have their
    /// parents filled in. `bisect --commits` searches this list.
    pub fn range(&self, text: &str) -> Result<Vec<Revision>> {
        let (good, bad) = split_range(text)?;
        let good = self.commit(good)?;
        let bad = self.commit(or_head(bad))?;
        let limit = format!("--max-count={}", MAX_RANGE_LENGTH + 1);
        let range = format!("{}..{}", good.id, bad.id);
        let newest_first = self.log(&["--topo-order", "--boundary", &limit, &range])?;

        let mut starts = vec![good];
        let mut within = Vec::new();
        for entry in newest_first.into_iter().rev() {
            if entry.is_boundary {
                starts.push(without_parents(entry.commit));
            } else {
                within.push(entry.commit);
            }
        }
        if within.is_empty() || within.len() > MAX_RANGE_LENGTH {
            return Err(bad_input!(
                "{text} must hold 1 to {MAX_RANGE_LENGTH} commits; name the older one first, and ends that are nearer"
            ));
        }
        if within.iter().any(|commit| commit.parents.is_empty()) && self.is_shallow() {
            return Err(bad_input!(
                "some commits of {text} are missing; {SHALLOW_CLONE_ADVICE}"
            ));
        }
        Ok(starts
            .into_iter()
            .unique_by(|commit| commit.id.clone())
            .chain(within)
            .map(|commit| self.revision(commit.short_id().into(), commit))
            .collect())
    }

    fn revision(&self, name: String, commit: Commit) -> Revision {
        Revision {
            name,
            commit,
            top: self.top.clone(),
        }
    }

    /// The commit that a git revision or `A...B` stands for, without its parents.
    fn commit(&self, name: &str) -> Result<Commit> {
        let id = match name.split_once("...") {
            Some((one, other)) => self.merge_base(name, one, other)?,
            None => self.id_of(name).ok_or_else(|| self.no_such_commit(name))?,
        };
        match self.log(&["--max-count=1", &id])?.pop() {
            Some(entry) => Ok(without_parents(entry.commit)),
            None => Err(bad_input!("git does not show `{name}`; name a commit")),
        }
    }

    /// The id of the merge base of two revisions. `name` is how the user wrote the whole of it.
    fn merge_base(&self, name: &str, one: &str, other: &str) -> Result<String> {
        let one = self.commit(or_head(one))?;
        let other = self.commit(or_head(other))?;
        if let Ok(id) = git(&self.top, ["merge-base", &one.id, &other.id]).text() {
            return Ok(id);
        }
        let advice = if self.is_shallow() {
            SHALLOW_CLONE_ADVICE
        } else {
            "name a commit"
        };
        Err(bad_input!("`{name}` has no merge base; {advice}"))
    }

    /// The error for a name that git does not know, with the likeliest remedy.
    fn no_such_commit(&self, name: &str) -> anyhow::Error {
        let remote = format!("origin/{name}");
        let advice = if self.id_of(&remote).is_some() {
            format!("did you mean `{remote}`?")
        } else if self.is_shallow() && name.contains(['~', '^']) {
            SHALLOW_CLONE_ADVICE.into()
        } else {
            let branch = quoted(name.trim_start_matches("origin/"));
            format!(
                "check its name, or fetch it: git fetch origin {branch}:refs/remotes/origin/{branch}"
            )
        };
        bad_input!("{} has no commit `{name}`; {advice}", self.top.display())
    }

    fn is_shallow(&self) -> bool {
        git(&self.top, ["rev-parse", "--is-shallow-repository"])
            .text()
            .is_ok_and(|answer| answer == "true")
    }

    /// The full id of the commit that a git revision names. `None` if it names no commit.
    fn id_of(&self, name: &str) -> Option<String> {
        let rev_parse = |name: &str| {
            git(
                &self.top,
                ["rev-parse", "--verify", "--end-of-options", name],
            )
            .text()
            .ok()
        };
        let object = rev_parse(name)?;
        let id = rev_parse(&format!("{object}^{{commit}}"))?;
        // git also accepts `^NAME`, which excludes a commit.
        if id.starts_with('^') { None } else { Some(id) }
    }

    /// The commits that `git rev-list` lists for these arguments.
    fn log(&self, arguments: &[&str]) -> Result<Vec<LogEntry>> {
        let mut words = vec!["rev-list", "--encoding=UTF-8", LOG_FORMAT];
        words.extend(arguments);
        words.push("--");
        let text = git(&self.top, words).text()?;
        Ok(text.lines().filter_map(LogEntry::parse).collect())
    }
}

impl LogEntry {
    /// Reads a line that `git rev-list` printed in `LOG_FORMAT`: a boundary mark, the id, the
    /// parents and the subject. `None` for the other lines that git prints.
    fn parse(line: &str) -> Option<Self> {
        let (mark, id, parents, subject) = line.split('\0').collect_tuple()?;
        let commit = Commit {
            id: id.into(),
            subject: subject.into(),
            is_working_tree: false,
            parents: parents.split_whitespace().map(String::from).collect(),
        };
        Some(Self {
            commit,
            is_boundary: mark == "-",
        })
    }
}

/// Splits `GOOD..BAD` into the names of its good end and its bad end.
fn split_range(text: &str) -> Result<(&str, &str)> {
    // The last two dots part the ends, since the good end may be a merge base: `main.....HEAD`.
    match text.rsplit_once("..") {
        Some((good, bad)) if !good.is_empty() && !text.contains(',') => {
            // With only three dots, as in `main...HEAD`, the range starts at that merge base.
            let is_only_merge_base = good.ends_with('.') && !good.ends_with("...");
            Ok((if is_only_merge_base { text } else { good }, bad))
        }
        _ => Err(bad_input!(
            "give the commits as GOOD..BAD, such as v1.0..HEAD"
        )),
    }
}

/// As in git, an end of a range that is left out means `HEAD`.
fn or_head(name: &str) -> &str {
    if name.is_empty() { "HEAD" } else { name }
}

fn without_parents(commit: Commit) -> Commit {
    Commit {
        parents: Vec::new(),
        ..commit
    }
}

impl Revision {
    /// A short name that tells this revision's files from those of others. It goes into the names
    /// of a bundle's folders.
    pub(crate) fn key(&self) -> &str {
        if self.commit.is_working_tree {
            WORKING_TREE
        } else {
            self.commit.short_id()
        }
    }

    /// The files that the user's checkout tracks, which a build of this revision must not read. The
    /// list is empty for the working tree, since those are its own files.
    pub(crate) fn files_of_checkout(&self) -> Vec<PathBuf> {
        if self.commit.is_working_tree {
            return Vec::new();
        }
        let tracked = git(&self.top, ["ls-files", "-z", "--recurse-submodules"])
            .entries()
            .unwrap_or_default();
        tracked
            .into_iter()
            .map(|path| self.top.join(path))
            .collect()
    }

    /// A complaint if one of the paths that were `read` is, or holds, a tracked file of the user's
    /// checkout. That file would stand in for this commit's own.
    pub(crate) fn checkout_objection<'a>(
        &self,
        read: impl Iterator<Item = &'a Path>,
    ) -> Option<String> {
        let in_checkout = read
            .flat_map(Path::canonicalize)
            .filter(|path| path.starts_with(&self.top))
            .collect_vec();
        if in_checkout.is_empty() {
            return None;
        }
        let tracked_files = self.files_of_checkout();
        let tracked: HashSet<&Path> = tracked_files
            .iter()
            .flat_map(|file| file.ancestors())
            .collect();
        let path = in_checkout
            .iter()
            .find(|path| tracked.contains(path.as_path()))?
            .display();
        Some(format!(
            "it reads {path} from your checkout, and not from its own commit; name that by a relative path"
        ))
    }
}
