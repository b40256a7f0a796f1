//! Runs git. The user's repository is only read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::executable;

/// A hook sets these to the user's own, which a `git clone` in a build would then write to.
const OF_A_HOOK: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

pub struct Git(pub Command);

/// In a hook, this process starts again without them. It returns only if there are none, or that fails.
pub fn leave_hook() -> std::io::Result<()> {
    if OF_A_HOOK.iter().all(|name| std::env::var_os(name).is_none()) {
        return Ok(());
    }
    let mut again = Command::new(executable::PATH);
    OF_A_HOOK.iter().for_each(|name| _ = again.env_remove(name));
    Err(again.arg0(executable::NAME).args(std::env::args_os().skip(1)).exec())
}

pub fn git<T: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = T>) -> Git {
    let mut git = Command::new("git");
    // What is kept of a removed submodule still names its folder.
    git.args((folder.join("HEAD").is_file() && folder.join("objects").is_dir()).then_some("--work-tree=."));
    // Without the first, `git status` would refresh the index.
    git.args(["--no-optional-locks", "--literal-pathspecs"]);
    git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]);
    git.args(arguments).current_dir(folder).stdin(Stdio::null());
    Git(git)
}

impl Git {
    pub fn bytes(mut self) -> Result<Vec<u8>> {
        let output = self.0.output().context("cannot run git; install it")?;
        crate::interrupt::await_after(output.status);
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(output.stdout)
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end().into())
    }

    /// What it prints with `-z`.
    pub fn entries(self) -> Result<Vec<PathBuf>> {
        let bytes = self.bytes()?;
        Ok(bytes
            .split(|it| *it == 0)
            .filter(|it| !it.is_empty())
            .map(|it| OsStr::from_bytes(it).into())
            .collect())
    }
}

pub fn top_above(folder: &Path) -> Result<PathBuf> {
    Ok(fs_err::canonicalize(git(folder, ["rev-parse", "--show-toplevel"]).text()?)?)
}

/// The top of the repository that tracks files of `folder`.
pub fn top_of(folder: &Path) -> Option<PathBuf> {
    git(folder, ["ls-tree", "HEAD"]).text().ok().filter(|files| !files.is_empty())?;
    top_above(folder).ok()
}

/// Where one of a repository's own files lies, which its worktrees may share.
pub fn own_path(repository: &Path, name: &str) -> Result<PathBuf> {
    Ok(repository.join(git(repository, ["rev-parse", "--git-path", name]).text()?))
}

/// Whether the repository that holds `folder` ignores it as a whole.
pub fn is_ignored(folder: &Path) -> bool {
    let mut check = Command::new("git");
    check.args(["check-ignore", "--quiet", "."]).current_dir(folder).stdin(Stdio::null());
    check.output().is_ok_and(|output| output.status.success())
}

/// Whether git tracks this file, or any in this folder.
pub fn is_tracked(path: &Path) -> bool {
    let arguments = [OsStr::new("ls-files"), OsStr::new("--"), path.file_name().unwrap_or_default()];
    git(model::files::folder_of(path), arguments).bytes().is_ok_and(|listed| !listed.is_empty())
}

/// The commit, with `-dirty` if tracked files in `folder` have been changed.
pub fn revision(folder: &Path) -> Option<String> {
    let commit = git(folder, ["rev-parse", "--short=12", "HEAD"]).text().ok()?;
    let changes = git(folder, ["status", "--porcelain", "--untracked-files=no", "."]).text().ok()?;
    Some(format!("{commit}{}", if changes.is_empty() { "" } else { "-dirty" }))
}

/// For builds that ask git for their version: makes `copy` a repository that borrows the objects and has the
/// tags of `top`, at `commit` or else at the same one. Its files stay as they are.
pub fn mirror(top: &Path, copy: &Path, commit: Option<&str>) -> Result<()> {
    let format = git(top, ["rev-parse", "--show-object-format"]).text()?;
    let mut init = git(copy, ["init", "--quiet", "--template=", &format!("--object-format={format}")]);
    init.0.env("GIT_DEFAULT_REF_FORMAT", "files");
    init.text()?;
    let own = copy.join(".git");
    // Some builds install a hook.
    fs_err::create_dir_all(own.join("hooks"))?;
    fs_err::write(own.join("objects/info/alternates"), own_path(top, "objects")?.as_os_str().as_bytes())?;
    let _ = std::fs::copy(own_path(top, "shallow")?, own.join("shallow"));
    let names =
        git(top, ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"]).text()?;
    fs_err::write(own.join("packed-refs"), String::from_iter(names.lines().map(|line| format!("{line}\n"))))?;
    match commit {
        Some(commit) => fs_err::write(own.join("HEAD"), commit)?,
        None => match git(top, ["symbolic-ref", "HEAD"]).text() {
            Ok(branch) => fs_err::write(own.join("HEAD"), format!("ref: {branch}\n"))?,
            Err(_) => fs_err::write(own.join("HEAD"), git(top, ["rev-parse", "HEAD"]).text()?)?,
        },
    }
    git(copy, ["read-tree", "HEAD"]).text().map(drop)
}
