//! Runs git. The user's repository is only read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{executable, interrupt};

/// In a git hook, these variables name the user's repository. A `git clone` in a build would then
/// write to it.
const HOOK_VARIABLES: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

/// A git command that has not run yet.
pub struct Git(pub Command);

/// If this process runs in a git hook, starts it again without the hook's variables. The function
/// returns only if none of them is set, or if starting again fails. They name the user's
/// repository, so a `git clone` in a build would write to it.
pub fn leave_hook() -> std::io::Result<()> {
    let is_in_hook = HOOK_VARIABLES
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    if !is_in_hook {
        return Ok(());
    }
    let mut again = executable::command();
    for name in HOOK_VARIABLES {
        again.env_remove(name);
    }
    Err(again.args(std::env::args_os().skip(1)).exec())
}

/// Prepares a git command in `folder` that runs no hooks and takes paths literally. It is set up so
/// that asking about the user's repository changes nothing in it.
pub fn git<T: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = T>) -> Git {
    let mut command = Command::new("git");
    let is_git_dir = folder.join("HEAD").is_file() && folder.join("objects").is_dir();
    if is_git_dir {
        // The repository of a removed submodule still names a work tree, which is gone.
        command.arg("--work-tree=.");
    }
    // Without this, `git status` would refresh the index.
    command.arg("--no-optional-locks");
    command
        .arg("--literal-pathspecs")
        .args(["-c", "core.hooksPath=/dev/null"])
        .args(["-c", "core.fsmonitor=false"])
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null());
    Git(command)
}

impl Git {
    /// Runs the command and returns its standard output. If it fails, its own message is the error.
    pub fn bytes(self) -> Result<Vec<u8>> {
        let Self(mut command) = self;
        let output = command.output().context("cannot run git; install it")?;
        // If SIGTERM ended git, wait for it to arrive here too, so that git is not blamed.
        interrupt::wait_if_terminated(output.status);
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(output.stdout)
    }

    /// Runs the command and returns its standard output as text, without white space at the end.
    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end().into())
    }

    /// Runs a command that has `-z`, and returns the entries that it prints between zero bytes.
    pub fn entries(self) -> Result<Vec<PathBuf>> {
        let bytes = self.bytes()?;
        Ok(bytes
            .split(|byte| *byte == 0)
            .filter(|entry| !entry.is_empty())
            .map(|entry| OsStr::from_bytes(entry).into())
            .collect())
    }
}

/// The top folder of the repository that `folder` lies in, whether or not it tracks any file there.
pub fn enclosing_repository(folder: &Path) -> Result<PathBuf> {
    let top = git(folder, ["rev-parse", "--show-toplevel"]).text()?;
    Ok(fs_err::canonicalize(top)?)
}

/// The top folder of the repository that tracks files of `folder`, if one does. A project that
/// merely lies untracked inside a repository has none.
pub fn tracking_repository(folder: &Path) -> Option<PathBuf> {
    let tracked = git(folder, ["ls-tree", "HEAD"]).text().ok()?;
    if tracked.is_empty() {
        return None;
    }
    enclosing_repository(folder).ok()
}

/// Where a repository keeps one of git's own files, such as `objects`. Its worktrees may share it.
fn own_path(repository: &Path, name: &str) -> Result<PathBuf> {
    Ok(repository.join(git(repository, ["rev-parse", "--git-path", name]).text()?))
}

/// Whether the repository that holds `folder` ignores it as a whole. Its ignore rules then say
/// nothing about which files in it belong to the project.
pub fn is_ignored(folder: &Path) -> bool {
    let mut check = Command::new("git");
    check
        .args(["check-ignore", "--quiet", "."])
        .current_dir(folder)
        .stdin(Stdio::null());
    check.output().is_ok_and(|output| output.status.success())
}

/// Whether git tracks this file, or any file in this folder.
pub fn is_tracked(path: &Path) -> bool {
    let arguments = [
        OsStr::new("ls-files"),
        OsStr::new("--"),
        path.file_name().unwrap_or_default(),
    ];
    git(model::files::folder_of(path), arguments)
        .bytes()
        .is_ok_and(|listed| !listed.is_empty())
}

/// The commit that is checked out, with `-dirty` if tracked files in `folder` have been changed. A
/// bundle records it, to say which code was built.
pub fn revision(folder: &Path) -> Option<String> {
    let commit = git(folder, ["rev-parse", "--short=12", "HEAD"])
        .text()
        .ok()?;
    let status = ["status", "--porcelain", "--untracked-files=no", "."];
    let changes = git(folder, status).text().ok()?;
    if changes.is_empty() {
        Some(commit)
    } else {
        Some(format!("{commit}-dirty"))
    }
}

/// Makes `copy` a repository, for builds that ask git for their version. It borrows the objects of
/// the repository at `top`, and has the same branches and tags. Its HEAD is `commit`, or else the
/// same as at `top`. The files in `copy` stay as they are.
pub fn mirror(top: &Path, copy: &Path, commit: Option<&str>) -> Result<()> {
    init_like(top, copy)?;
    let git_dir = copy.join(".git");
    // Some builds install a hook.
    fs_err::create_dir_all(git_dir.join("hooks"))?;
    fs_err::write(
        git_dir.join("objects/info/alternates"),
        own_path(top, "objects")?.as_os_str().as_bytes(),
    )?;
    // Only a shallow clone has this file.
    let _ = std::fs::copy(own_path(top, "shallow")?, git_dir.join("shallow"));
    fs_err::write(git_dir.join("packed-refs"), packed_refs(top)?)?;
    let head = match commit {
        Some(commit) => commit.to_owned(),
        None => head_file(top)?,
    };
    fs_err::write(git_dir.join("HEAD"), head)?;
    // This fills the index, without which git would take no file for tracked.
    git(copy, ["read-tree", "HEAD"]).text()?;
    Ok(())
}

/// Makes an empty repository in `copy`, for a build that asks git for its version. It has the same
/// kind of hashes as the one at `top`, whose objects it is to borrow, and keeps its references in
/// plain files, so that they can be written without git.
fn init_like(top: &Path, copy: &Path) -> Result<()> {
    let format = git(top, ["rev-parse", "--show-object-format"]).text()?;
    let format = format!("--object-format={format}");
    let Git(mut init) = git(copy, ["init", "--quiet", "--template=", &format]);
    init.env("GIT_DEFAULT_REF_FORMAT", "files");
    Git(init).text()?;
    Ok(())
}

/// The text of a `packed-refs` file that has the branches and tags of `repository`. With it, a copy
/// of the project that is being built can ask git for its version.
fn packed_refs(repository: &Path) -> Result<String> {
    let arguments = [
        "for-each-ref",
        "--format=%(objectname) %(refname)",
        "refs/heads",
        "refs/tags",
    ];
    let references = git(repository, arguments).text()?;
    Ok(references.lines().map(|line| format!("{line}\n")).collect())
}

/// The text of a `HEAD` file that names the branch of `repository`, or its commit if it is on none.
fn head_file(repository: &Path) -> Result<String> {
    match git(repository, ["symbolic-ref", "HEAD"]).text() {
        Ok(branch) => Ok(format!("ref: {branch}\n")),
        Err(_) => git(repository, ["rev-parse", "HEAD"]).text(),
    }
}
