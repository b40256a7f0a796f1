//! A project's git metadata, for builds that ask it for their version. The user's repository is only read.

use std::path::{Path, PathBuf};
use std::process::Command;

/// What it printed, if it succeeded.
fn git(folder: &Path, arguments: &[&dyn AsRef<std::ffi::OsStr>]) -> Option<String> {
    let mut git = Command::new("git");
    // A hook that runs cuda-compare sets these to the user's own.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let output = git.args(arguments.iter().map(AsRef::as_ref)).current_dir(folder).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().into())
}

/// The top of the repository that tracks files of `folder`.
pub fn top_of(folder: &Path) -> Option<PathBuf> {
    git(folder, &[&"ls-tree", &"HEAD"]).filter(|files| !files.is_empty())?;
    git(folder, &[&"rev-parse", &"--show-toplevel"]).and_then(|top| Path::new(&top).canonicalize().ok())
}

/// Changes with the commit, the branch and the tags.
pub fn state(top: &Path) -> Option<String> {
    git(top, &[&"rev-parse", &"HEAD", &"--tags", &"--symbolic-full-name", &"HEAD", &"--tags"])
}

/// Makes `copy` a repository at the commit of `top`, which borrows its objects. Its files stay as they are.
pub fn mirror(top: &Path, copy: &Path) -> Option<()> {
    let clone = tempfile::tempdir_in(copy).ok()?;
    git(copy, &[&"clone", &"--quiet", &"--shared", &"--no-checkout", &"--template=", &top, &clone.path()])?;
    std::fs::rename(clone.path().join(".git"), copy.join(".git")).ok()?;
    git(copy, &[&"remote", &"set-url", &"--push", &"origin", &"nowhere"])?;
    git(copy, &[&"read-tree", &"HEAD"]).map(drop)
}
