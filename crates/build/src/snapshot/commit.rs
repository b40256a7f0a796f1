//! Has git write one commit's files, with those of its submodules and of LFS.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use host::git::{self, Git, git};
use host::progress::note;
use host::shell::quoted;
use itertools::Itertools;

use crate::commits::Revision;

/// How `git ls-tree` starts the line of a submodule.
const SUBMODULE: &str = "160000 commit ";

/// The sizes that a file may have if it is only a pointer to content in LFS.
const LFS_POINTER_BYTES: std::ops::Range<u64> = 100..1024;

/// One commit of one repository, which may be a submodule.
struct CommitSource<'a> {
    /// The folder in which git is asked, so that the repository's filters act as they do for the
    /// user.
    repository: &'a Path,
    /// The user's checkout of it.
    checkout: &'a Path,
    id: &'a str,
}

/// Writes the commit `id` of the repository at `top` into `folder`. It can then be built there,
/// without touching the user's checkout.
pub(super) fn write(top: &Path, id: &str, folder: &Path) -> Result<()> {
    let source = CommitSource {
        repository: top,
        checkout: top,
        id,
    };
    source.write(folder)
}

/// The path, below the top, that one of the checkout's files had in this commit, if git finds it
/// renamed. The matrix names files as they are called today, and must serve older commits too.
pub(super) fn former_name(revision: &Revision, path: &Path) -> Option<PathBuf> {
    let arguments = [
        "diff-index",
        "-z",
        "--name-status",
        "--find-renames",
        "--diff-filter=R",
        &revision.commit.id,
    ];
    let fields = git(&revision.top, arguments).entries().ok()?;
    for (_status, old_name, new_name) in fields.into_iter().tuples() {
        if revision.top.join(new_name) == path {
            return Some(old_name);
        }
    }
    None
}

impl CommitSource<'_> {
    /// Writes the commit into `folder`: its own files, git's metadata, its submodules, and the
    /// content behind its LFS pointers. The commit can then be built without touching the user's
    /// checkout.
    fn write(&self, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        self.write_own_files(folder)?;
        // Only builds that ask git for their version need the metadata, so a failure is ignored.
        let _ = git::mirror(self.repository, folder, Some(self.id));
        for line in git(self.repository, ["ls-tree", "-rz", "--full-tree", self.id]).entries()? {
            let line = line.to_string_lossy();
            let Some((object, path)) = line.split_once('\t') else {
                continue;
            };
            match object.strip_prefix(SUBMODULE) {
                Some(id) => self.write_submodule(path, id, folder)?,
                None => self.fill_lfs_pointer(path, folder)?,
            }
        }
        Ok(())
    }

    /// The absolute path of the repository's `.git` folder.
    fn git_folder(&self) -> Result<String> {
        git(self.repository, ["rev-parse", "--absolute-git-dir"]).text()
    }

    /// Checks the commit's files out into `folder`, apart from its submodules. It uses an index of
    /// its own, so that the user's stays as it is, and ignores a sparse checkout.
    fn write_own_files(&self, folder: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let settings = [
            "-c",
            "core.sparseCheckout=false",
            "-c",
            "core.splitIndex=false",
            "-c",
            "index.sparse=false",
        ];
        let read_tree = [
            "read-tree",
            "--reset",
            "-u",
            "--no-recurse-submodules",
            self.id,
        ];
        let mut checkout = git(folder, settings.into_iter().chain(read_tree));
        let Git(command) = &mut checkout;
        command
            .env("GIT_DIR", self.git_folder()?)
            .env("GIT_WORK_TREE", folder)
            .env("GIT_INDEX_FILE", scratch.path().join("index"));
        checkout
            .text()
            .map_err(|error| self.say_what_to_fetch(&error))?;
        Ok(())
    }

    /// Turns git's failure to produce the commit's files into an error with the command that gets
    /// them.
    fn say_what_to_fetch(&self, error: &anyhow::Error) -> anyhow::Error {
        let error = error.to_string();
        let fetch = if error.contains("lfs") {
            "lfs fetch"
        } else {
            "fetch"
        };
        let cause = error.lines().next_back().unwrap_or_default();
        let checkout = quoted(&self.checkout.to_string_lossy());
        anyhow::anyhow!(
            "its files are not all here ({cause}); get them with: git -C {checkout} {fetch} origin {}",
            self.id
        )
    }

    /// Replaces the LFS pointer at `path` in `folder` with its content, if the user's checkout has
    /// the real file. LFS may be set to leave pointers, and the user has then fetched the files by
    /// hand.
    fn fill_lfs_pointer(&self, path: &str, folder: &Path) -> Result<()> {
        let written = folder.join(path);
        let users = self.checkout.join(path);
        if !is_lfs_pointer(&written) || !users.is_file() || is_lfs_pointer(&users) {
            return Ok(());
        }
        // The user's file may be of another commit, so LFS is asked for this one's, unfiltered.
        let words = [
            "-c",
            "lfs.fetchexclude=",
            "-c",
            "lfs.fetchinclude=",
            "lfs",
            "smudge",
            "--",
            path,
        ];
        let mut smudge = git(self.repository, words);
        let Git(command) = &mut smudge;
        command
            .env_remove("GIT_LFS_SKIP_SMUDGE")
            .stdin(File::open(&written)?);
        let content = smudge
            .bytes()
            .map_err(|error| self.say_what_to_fetch(&error.context("git lfs failed")))?;
        Ok(fs_err::write(written, content)?)
    }

    /// Writes the commit `id` of the submodule at `path` below `folder`. If this machine does not
    /// have the submodule, it is left empty with a note.
    fn write_submodule(&self, path: &str, id: &str, folder: &Path) -> Result<()> {
        let checkout = self.checkout.join(path);
        let mut repositories = Vec::new();
        if checkout.join(".git").exists() {
            repositories.push(checkout.clone());
        }
        // One that has been moved or removed since is still among the repository's modules.
        if let Some(name) = submodule_name(folder, path) {
            let shared = self
                .repository
                .join(git(self.repository, ["rev-parse", "--git-common-dir"]).text()?);
            for git_folder in [self.git_folder()?.into(), shared] {
                repositories.push(git_folder.join("modules").join(&name));
            }
        }
        let Some(repository) = repositories.iter().find(|repository| repository.exists()) else {
            note(&format!(
                "the submodule {path} is left empty; if the build needs it, run: git submodule update --init --recursive"
            ));
            return Ok(());
        };
        let submodule = CommitSource {
            repository,
            checkout: &checkout,
            id,
        };
        submodule
            .write(&folder.join(path))
            .context(format!("in the submodule {path}"))
    }
}

/// The name that the `.gitmodules` in `folder` gives the submodule at `path`. git keeps the
/// submodule's repository under that name, even after it was moved or removed.
fn submodule_name(folder: &Path, path: &str) -> Option<String> {
    let query = [
        "config",
        "-z",
        "--file=.gitmodules",
        "--get-regexp",
        r"^submodule\..*\.path$",
    ];
    // git prints each setting as `submodule.NAME.path`, a newline, and the value.
    let ending = format!(".path\n{path}");
    let settings = git(folder, query).entries().ok()?;
    settings
        .iter()
        .find_map(|setting| {
            setting
                .to_str()?
                .strip_prefix("submodule.")?
                .strip_suffix(&ending)
        })
        .map(String::from)
}

fn is_lfs_pointer(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|file| file.is_file() && LFS_POINTER_BYTES.contains(&file.len()))
        && std::fs::read(path)
            .is_ok_and(|bytes| bytes.starts_with(b"version https://git-lfs.github.com/spec/"))
}
