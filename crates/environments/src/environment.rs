//! Finds a Python environment on this machine, and asks it where its packages are.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::packages::{self, Package};

/// A Python script that prints the interpreter's path, its prefix, its version and then each of its
/// folders of packages, one on a line.
const DESCRIBE_SCRIPT: &str = "import sys; print(sys.executable, sys.prefix, sys.version.split()[0], \
    *(folder for folder in sys.path if folder.endswith('-packages')), sep='\\n')";

/// A Python environment that exists on this machine.
#[derive(Clone)]
pub struct PythonEnvironment {
    pub python: PathBuf,
    pub prefix: PathBuf,
    /// The version of Python, such as 3.12.4.
    pub version: String,
    /// The folders that hold its packages, in the order in which they are searched.
    pub sites: Vec<PathBuf>,
}

impl PythonEnvironment {
    /// Runs a Python environment's interpreter to learn its own path, prefix, version and folders
    /// of packages, so that further packages can be installed on top of it. `path` is the
    /// environment's folder, an interpreter, or the name of one on `PATH`.
    pub fn at(path: &Path) -> Result<Self> {
        // The interpreter's link is not resolved, since it leads out of the environment.
        let program = if path.is_dir() {
            path.join("bin/python")
        } else {
            path.into()
        };
        let Ok(program) = which::which(program) else {
            bail!("this machine has no Python at {}", path.display());
        };
        // Python is asked for its own path, since the program may be a shim, such as pyenv's, that
        // would choose another Python in another folder.
        let output = Command::new(&program)
            .args(["-B", "-c", DESCRIBE_SCRIPT])
            .env_remove("PYTHONPATH")
            .output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut lines = text.lines();
        match lines.next_tuple() {
            Some((python, prefix, version)) if output.status.success() => Ok(Self {
                python: python.into(),
                prefix: prefix.into(),
                version: version.into(),
                sites: lines.map(PathBuf::from).collect(),
            }),
            _ => bail!("{} does not run as Python 3", program.display()),
        }
    }

    /// The folder that packages are installed into.
    pub(crate) fn site(&self) -> Result<&Path> {
        Ok(self
            .sites
            .first()
            .context("the environment has no site-packages")?)
    }

    /// The installed packages, by their normalised names.
    pub fn packages(&self) -> BTreeMap<String, Package> {
        packages::in_folders(&self.sites)
    }
}

/// Writes a shell script that runs `command` with its own arguments added. This is how a command
/// such as `pytest` is made to run with one environment's Python.
pub fn write_command(path: &Path, command: &str) -> Result<()> {
    fs_err::write(path, format!("#!/bin/sh\n{command} \"$@\"\n"))?;
    Ok(fs_err::set_permissions(
        path,
        PermissionsExt::from_mode(0o755),
    )?)
}
