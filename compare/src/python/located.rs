//! An environment on this machine.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::packages::{self, Package};

#[derive(Clone)]
pub struct Located {
    pub python: PathBuf,
    pub prefix: PathBuf,
    /// Of Python, as in 3.12.4.
    pub version: String,
    /// Where it has its packages.
    pub(super) sites: Vec<PathBuf>,
}

impl Located {
    /// `path` is an environment's folder, an interpreter, or the name of one on `PATH`.
    pub(super) fn at(path: &Path) -> Result<Self> {
        // Not through its link, which leads out of the environment.
        let python = which::which(if path.is_dir() { path.join("bin/python") } else { path.into() }).ok();
        let python = python.with_context(|| format!("this machine has no Python at {}", path.display()))?;
        // It may be a shim, such as pyenv's, that would choose another in another folder.
        let listing = "import sys; print(sys.executable, sys.prefix, sys.version.split()[0], \
                       *(folder for folder in sys.path if folder.endswith('-packages')), sep='\\n')";
        let output = Command::new(&python).args(["-B", "-c", listing]).env_remove("PYTHONPATH").output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut lines = text.lines();
        let found = lines.next_tuple().filter(|_| output.status.success());
        let (python, prefix, version) =
            found.with_context(|| format!("{} does not run as Python 3", python.display()))?;
        Ok(Self {
            python: python.into(),
            prefix: prefix.into(),
            version: version.into(),
            sites: lines.map(PathBuf::from).collect(),
        })
    }

    /// The folder that packages are installed into.
    pub(super) fn site(&self) -> Result<&Path> {
        Ok(self.sites.first().context("the environment has no site-packages")?)
    }

    pub fn packages(&self) -> BTreeMap<String, Package> {
        packages::in_folders(&self.sites)
    }
}

/// Writes a shell script that runs `command` with its own arguments added.
pub fn write_command(path: &Path, command: &str) -> Result<()> {
    fs_err::write(path, format!("#!/bin/sh\n{command} \"$@\"\n"))?;
    Ok(fs_err::set_permissions(path, PermissionsExt::from_mode(0o755))?)
}
