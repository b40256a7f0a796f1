//! Has git write one commit's files, with those of its submodules and of LFS.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::commits::Revision;
use crate::git::{self, git};
use crate::progress::note;
use crate::shell::quoted;

/// How `git ls-tree` starts the line of a submodule.
const SUBMODULE: &str = "160000 commit ";

/// One commit of one repository, which may be a submodule.
struct Source<'a> {
    /// Where git is asked, so that the repository's filters act as they do for the user.
    repository: &'a Path,
    /// The user's checkout of it.
    checkout: &'a Path,
    id: &'a str,
}

/// Writes the commit `id` of the repository at `top` into `folder`.
pub(super) fn write(top: &Path, id: &str, folder: &Path) -> Result<()> {
    Source { repository: top, checkout: top, id }.write(folder)
}

/// The path, below the top, that one of the checkout's files had in this commit, if git finds it renamed.
pub(super) fn former_name(revision: &Revision, path: &Path) -> Option<PathBuf> {
    let renames =
        ["diff-index", "-z", "--name-status", "--find-renames", "--diff-filter=R", &revision.commit.id];
    let mut renames = git(&revision.top, renames).entries().ok()?.into_iter().tuples();
    renames.find(|(_, _, to)| revision.top.join(to) == path).map(|(_, from, _)| from)
}

impl Source<'_> {
    fn write(&self, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        self.write_own_files(folder)?;
        let _ = git::mirror(self.repository, folder, Some(self.id));
        for line in git(self.repository, ["ls-tree", "-rz", "--full-tree", self.id]).entries()? {
            let line = line.to_string_lossy();
            let Some((object, path)) = line.split_once('\t') else { continue };
            match object.strip_prefix(SUBMODULE) {
                Some(id) => self.write_submodule(path, id, folder)?,
                None => self.fill_lfs_pointer(path, folder)?,
            }
        }
        Ok(())
    }

    fn git_folder(&self) -> Result<String> {
        git(self.repository, ["rev-parse", "--absolute-git-dir"]).text()
    }

    fn write_own_files(&self, folder: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let settings =
            ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "index.sparse=false"];
        let reading = ["read-tree", "--reset", "-u", "--no-recurse-submodules", self.id];
        let mut writing = git(folder, settings.into_iter().chain(reading));
        writing.0.env("GIT_DIR", self.git_folder()?).env("GIT_WORK_TREE", folder);
        writing.0.env("GIT_INDEX_FILE", scratch.path().join("index"));
        writing.text().map(drop).map_err(|error| self.say_what_to_fetch(&error))
    }

    fn say_what_to_fetch(&self, error: &anyhow::Error) -> anyhow::Error {
        let error = error.to_string();
        let fetch = if error.contains("lfs") { "lfs fetch" } else { "fetch" };
        let cause = error.lines().next_back().unwrap_or_default();
        let checkout = quoted(&self.checkout.to_string_lossy());
        anyhow::anyhow!(
            "its files are not all here ({cause}); get them with: git -C {checkout} {fetch} origin {}",
            self.id
        )
    }

    /// LFS may be set to leave pointers, and the user has then fetched the files by hand.
    fn fill_lfs_pointer(&self, path: &str, folder: &Path) -> Result<()> {
        let (written, users) = (folder.join(path), self.checkout.join(path));
        if !is_lfs_pointer(&written) || !users.is_file() || is_lfs_pointer(&users) {
            return Ok(());
        }
        let words = ["-c", "lfs.fetchexclude=", "-c", "lfs.fetchinclude=", "lfs", "smudge", "--", path];
        let mut smudge = git(self.repository, words);
        smudge.0.env_remove("GIT_LFS_SKIP_SMUDGE").stdin(File::open(&written)?);
        let content =
            smudge.bytes().map_err(|error| self.say_what_to_fetch(&error.context("git lfs failed")))?;
        Ok(fs_err::write(written, content)?)
    }

    fn write_submodule(&self, path: &str, id: &str, folder: &Path) -> Result<()> {
        let checkout = self.checkout.join(path);
        let mut repositories = Vec::new();
        if checkout.join(".git").exists() {
            repositories.push(checkout.clone());
        }
        // One that has been moved or removed since is still among the repository's modules.
        if let Some(name) = submodule_name(folder, path) {
            let shared =
                self.repository.join(git(self.repository, ["rev-parse", "--git-common-dir"]).text()?);
            repositories
                .extend([self.git_folder()?.into(), shared].map(|own| own.join("modules").join(&name)));
        }
        let Some(repository) = repositories.iter().find(|repository| repository.exists()) else {
            note(&format!(
                "the submodule {path} is left empty; if the build needs it, run: git submodule update --init --recursive"
            ));
            return Ok(());
        };
        let submodule = Source { repository, checkout: &checkout, id };
        submodule.write(&folder.join(path)).context(format!("in the submodule {path}"))
    }
}

fn submodule_name(folder: &Path, path: &str) -> Option<String> {
    let query = ["config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
    git(folder, query).entries().ok()?.into_iter().find_map(|setting| {
        let name = setting.to_str()?.strip_prefix("submodule.")?.strip_suffix(&format!(".path\n{path}"))?;
        Some(name.to_owned())
    })
}

fn is_lfs_pointer(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file() && (100..1024).contains(&file.len()))
        && std::fs::read(path)
            .is_ok_and(|bytes| bytes.starts_with(b"version https://git-lfs.github.com/spec/"))
}
