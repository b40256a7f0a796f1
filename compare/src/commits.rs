//! The commit axis: which commits the user's names stand for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::cell::Commit;
use model::error::bad_input;

use crate::git::{self, git};
use crate::matrix::Matrix;
use crate::shell::quoted;

const WORKING_TREE: &str = "working-tree";
const MOST_IN_A_RANGE: usize = 20_000;
const DEEPEN: &str = "this clone is shallow, and `git fetch --unshallow` gets the rest";
const FIELDS: &str = "--format=%m%x00%H%x00%P%x00%s";

/// A value on the axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub name: String,
    pub commit: Commit,
    /// Of the user's checkout.
    pub top: PathBuf,
}

pub struct Repository(PathBuf);

impl Repository {
    pub fn here() -> Result<Self> {
        Self::above(&std::env::current_dir()?)
    }

    fn above(folder: &Path) -> Result<Self> {
        let top = git::top_above(folder);
        top.map(Self)
            .map_err(|error| bad_input!("commits need a git repository at {}: {error}", folder.display()))
    }

    /// The one that holds the matrix's code.
    pub fn of(matrix: &Matrix) -> Result<Self> {
        if let Some(it) = matrix.programs.iter().find(|it| !it.executables.is_empty()) {
            return Err(bad_input!(
                "{} has `executables`, which no commit changes; say how to build it, or drop the commits",
                it.name.0
            ));
        }
        let sources = matrix.kernels.iter().flat_map(|it| &it.sources).map(|it| model::files::folder_of(it));
        let projects = matrix.programs.iter().map(|it| it.source.as_deref().unwrap_or(".".as_ref()));
        let folders = projects.chain(sources).map(|it| matrix.folder.join(it)).collect_vec();
        let Some(first) = folders.first() else {
            return Err(bad_input!(
                "the probes are the same at every commit; name a .cu file, or run `cuda-compare init`"
            ));
        };
        // The project may be a submodule of the matrix's repository.
        let holds_code =
            |top: &PathBuf| folders.iter().flat_map(|it| it.canonicalize()).any(|it| it.starts_with(top));
        git::top_of(&matrix.folder).filter(holds_code).map_or_else(|| Self::above(first), |top| Ok(Self(top)))
    }

    /// Each is a revision, `.` for the working tree, or `A...B` for the merge base, where B is `HEAD` unless given.
    pub fn revisions(&self, names: &[String]) -> Result<Vec<Revision>> {
        let revision = |name: &str| {
            let commit = self.commit(if name == "." { "HEAD" } else { name })?;
            let is_working_tree = name == ".";
            let name = match name {
                "." => WORKING_TREE.to_owned(),
                // A branch may have that name too.
                WORKING_TREE if names.iter().any(|other| other.trim() == ".") => format!("heads/{name}"),
                _ if name == commit.id => commit.short_id().to_owned(),
                _ => name.to_owned(),
            };
            anyhow::Ok(Revision { name, commit: Commit { is_working_tree, ..commit }, top: self.0.clone() })
        };
        let all: Vec<_> = names.iter().map(|name| revision(name.trim())).try_collect()?;
        match all.iter().map(|it| &it.name).duplicates().next() {
            Some(name) => Err(bad_input!("the commit `{name}` is named twice; drop one")),
            None => Ok(all),
        }
    }

    /// For `GOOD..BAD`: the good end, the other commits that the range starts from, and then the range itself,
    /// parents first. Only those of the range have their parents.
    pub fn range(&self, text: &str) -> Result<Vec<Revision>> {
        // After the three dots of a merge base, as in `main.....HEAD`, or with only those, the last two part the ends.
        let ends = text.rsplit_once("..").filter(|(good, _)| !good.is_empty() && !text.contains(','));
        let (good, bad) =
            ends.ok_or_else(|| bad_input!("give the commits as GOOD..BAD, such as v1.0..HEAD"))?;
        let good = if good.ends_with('.') && !good.ends_with("...") { text } else { good };
        let (good, bad) = (self.commit(good)?, self.commit(if bad.is_empty() { "HEAD" } else { bad })?);
        let (most, range) =
            (format!("--max-count={}", MOST_IN_A_RANGE + 1), format!("{}..{}", good.id, bad.id));
        let listed = self.log(&["--topo-order", "--boundary", &most, &range])?;
        let (starts, within): (Vec<_>, Vec<_>) = listed.into_iter().rev().partition(|it| it.0);
        if within.is_empty() || within.len() > MOST_IN_A_RANGE {
            return Err(bad_input!(
                "{text} must hold 1 to {MOST_IN_A_RANGE} commits; name the older one first, and ends that are nearer"
            ));
        }
        if within.iter().any(|it| it.1.parents.is_empty()) && self.is_shallow() {
            return Err(bad_input!("some commits of {text} are missing; {DEEPEN}"));
        }
        let starts =
            [good].into_iter().chain(starts.into_iter().map(|it| it.1)).unique_by(|it| it.id.clone());
        let all =
            starts.map(|it| Commit { parents: Vec::new(), ..it }).chain(within.into_iter().map(|it| it.1));
        Ok(all
            .map(|commit| Revision { name: commit.short_id().into(), commit, top: self.0.clone() })
            .collect())
    }

    fn commit(&self, name: &str) -> Result<Commit> {
        let id = match name.split_once("...") {
            Some((one, other)) => {
                let [one, other] = [one, other].map(|it| self.commit(if it.is_empty() { "HEAD" } else { it }));
                git(&self.0, ["merge-base", &one?.id, &other?.id]).text().map_err(|_| {
                    bad_input!("`{name}` has no merge base; {}", if self.is_shallow() { DEEPEN } else { "name a commit" })
                })?
            }
            None => self.id_of(name).ok_or_else(|| {
                let remote = format!("origin/{name}");
                let advice = match self.id_of(&remote) {
                    Some(_) => format!("did you mean `{remote}`?"),
                    None if self.is_shallow() && name.contains(['~', '^']) => DEEPEN.into(),
                    None => {
                        let branch = quoted(name.trim_start_matches("origin/"));
                        format!("check its name, or fetch it: git fetch origin {branch}:refs/remotes/origin/{branch}")
                    }
                };
                bad_input!("{} has no commit `{name}`; {advice}", self.0.display())
            })?,
        };
        let commit =
            self.log(&["--max-count=1", &id])?.pop().map(|it| Commit { parents: Vec::new(), ..it.1 });
        commit.ok_or_else(|| bad_input!("git does not show `{name}`; name a commit"))
    }

    fn is_shallow(&self) -> bool {
        git(&self.0, ["rev-parse", "--is-shallow-repository"]).text().is_ok_and(|it| it == "true")
    }

    fn id_of(&self, name: &str) -> Option<String> {
        let verify =
            |name: &str| git(&self.0, ["rev-parse", "--verify", "--end-of-options", name]).text().ok();
        verify(&format!("{}^{{commit}}", verify(name)?)).filter(|id| !id.starts_with('^'))
    }

    /// Each with whether it is a boundary.
    fn log(&self, arguments: &[&str]) -> Result<Vec<(bool, Commit)>> {
        let text =
            git(&self.0, [&["rev-list", "--encoding=UTF-8", FIELDS], arguments, &["--"]].concat()).text()?;
        let commit = |(mark, id, parents, subject): (&str, &str, &str, &str)| {
            let parents = parents.split_whitespace().map(String::from).collect();
            (mark == "-", Commit { id: id.into(), subject: subject.into(), is_working_tree: false, parents })
        };
        Ok(text.lines().filter_map(|line| line.split('\0').collect_tuple()).map(commit).collect())
    }
}

impl Revision {
    /// Tells its files from those of others.
    pub fn key(&self) -> &str {
        if self.commit.is_working_tree { WORKING_TREE } else { self.commit.short_id() }
    }

    /// The files that the user's checkout tracks. None for the working tree, whose own they are.
    pub fn files_of_checkout(&self) -> Vec<PathBuf> {
        if self.commit.is_working_tree {
            return Vec::new();
        }
        let tracked =
            git(&self.top, ["ls-files", "-z", "--recurse-submodules"]).entries().unwrap_or_default();
        tracked.into_iter().map(|path| self.top.join(path)).collect()
    }

    /// Set if one of these is, or holds, a tracked file of the user's checkout, which would stand in for this
    /// commit's own.
    pub fn objection<'a>(&self, read: impl Iterator<Item = &'a Path>) -> Option<String> {
        let inside =
            read.flat_map(Path::canonicalize).filter(|path| path.starts_with(&self.top)).collect_vec();
        if inside.is_empty() {
            return None;
        }
        let tracked = self.files_of_checkout();
        let tracked: HashSet<&Path> = tracked.iter().flat_map(|file| file.ancestors()).collect();
        let path = inside.iter().find(|path| tracked.contains(path.as_path()))?.display();
        Some(format!(
            "it reads {path} from your checkout, and not from its own commit; name that by a relative path"
        ))
    }
}
