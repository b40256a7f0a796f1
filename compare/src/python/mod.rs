//! Python environments: the user's own, and those that are made in the cache.

pub mod packages;
mod uv;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use model::files;
use model::python::{Interpreter, Layer};
use walkdir::WalkDir;

use crate::progress::say;
use packages::Package;
pub use uv::Uv;

/// In the cache.
pub const FOLDER: &str = "python";
const READY: &str = "ready";

/// What a matrix asks for.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub existing: Option<PathBuf>,
    pub version: Option<String>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Arguments for `uv pip install`.
    pub install: Vec<String>,
    /// A `uv.lock`, whose packages come too.
    pub lock: Option<PathBuf>,
    /// Whether its packages may go unused.
    pub is_tentative: bool,
}

/// An environment on this machine.
pub struct Located {
    pub python: PathBuf,
    /// Where it has its packages.
    sites: Vec<PathBuf>,
}

impl Recipe {
    /// Makes what must be made. An environment that is only named may be on another machine.
    pub fn resolve(&self, uv: Uv, cache: &Path) -> Result<Interpreter> {
        let mut made = Interpreter {
            existing: self.existing.clone(),
            version: self.version.clone(),
            layers: Vec::new(),
        };
        for step in &self.steps {
            let base = (made.existing.is_some() || !made.layers.is_empty())
                .then(|| locate(&made, uv, cache))
                .transpose()?;
            let locked = step.lock.iter().map(|lock| {
                let words =
                    ["export", "--frozen", "--no-hashes", "--no-emit-project", "--no-header", "--project"];
                uv.run(words.map(Path::new).into_iter().chain([files::folder_of(lock)]), "")
            });
            let locked: String = locked.try_collect()?;
            let named =
                step.install.iter().map(|it| state_of(&uv.folder.join(it.rsplit('=').next().unwrap_or(it))));
            let asked = format!("{:?}", (&step.install, &locked, &self.version)).into_bytes();
            let key = files::digest([asked].into_iter().chain(named).chain(uv.settings()));
            let layer = layer(base.as_ref(), &made, &key, &step.install, &locked, uv, cache)?;

            let before = base.as_ref().map(Located::packages).unwrap_or_default();
            let new = layer
                .packages()
                .into_iter()
                .filter(|(name, it)| before.get(name).is_none_or(|old| old.version != it.version));
            let pins = new.map(|(name, it)| format!("{name}=={}", it.version)).collect();
            let swapped =
                step.install.iter().filter(|it| base.is_some() && !step.is_tentative && !it.starts_with('-'));
            made.layers.push(Layer { key, pins, swapped: swapped.map(|it| packages::normal(it)).collect() });
        }
        Ok(made)
    }
}

/// Changes when a file that `install` names does, or anything in such a folder.
fn state_of(path: &Path) -> Vec<u8> {
    let entries = WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| it.depth() == 0 || !is_generated(it.path()));
    let digests =
        entries.flatten().filter(|it| it.file_type().is_file()).flat_map(|it| files::file_digest(it.path()));
    files::digest(digests).into_bytes()
}

/// Whether it is an environment, a cache or hidden, and so no part of a project.
pub fn is_generated(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || name == "__pycache__" || name.ends_with(".egg-info") || is_environment(path)
}

pub fn is_environment(folder: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|it| folder.join(it).exists())
}

/// A layer that this machine lacks is made again, from its pins.
pub fn locate(interpreter: &Interpreter, uv: Uv, cache: &Path) -> Result<Located> {
    let mut found = interpreter.existing.as_deref().map(Located::at).transpose()?;
    for Layer { key, pins, .. } in &interpreter.layers {
        found = Some(layer(
            found.as_ref(),
            interpreter,
            key,
            &["--no-deps".into()],
            &pins.join("\n"),
            uv,
            cache,
        )?);
    }
    found.context("it names no Python")
}

/// An environment of its own, in which every file of `base` is a link until a package replaces it. Libraries
/// find each other by relative paths, so nothing less would swap one.
fn layer(
    base: Option<&Located>,
    of: &Interpreter,
    key: &str,
    install: &[String],
    listed: &str,
    uv: Uv,
    cache: &Path,
) -> Result<Located> {
    let under = base.map(|it| format!("{:?}", (&it.python, it.packages())));
    let folder = cache.join(FOLDER).join(&files::digest([key, &under.unwrap_or_default()])[..16]);
    fs_err::create_dir_all(files::folder_of(&folder))?;
    let lock = fs_err::File::create(folder.with_extension("lock"))?.into_file();
    lock.lock()?;
    if let Some(made) = Located::at(&folder).ok().filter(|_| folder.join(READY).exists()) {
        return Ok(made);
    }
    let what = install
        .iter()
        .map(String::as_str)
        .chain(listed.lines())
        .filter(|it| !it.starts_with(['-', '#', ' ']));
    say(format_args!("Installing {}", model::quantity::some_of(what)));
    let _ = std::fs::remove_dir_all(&folder);
    let python = base.map(|it| it.python.clone()).or(of.version.as_ref().map(PathBuf::from));
    let choice = python.iter().flat_map(|it| [Path::new("--python"), it]);
    uv.run([Path::new("venv"), Path::new("--no-project"), &folder].into_iter().chain(choice), "")?;
    let made = Located::at(&folder)?;
    let site = made.sites.first().context("the new environment has no site-packages")?;
    base.iter().flat_map(|it| &it.sites).try_for_each(|theirs| link_files(theirs, site))?;
    let words = ["pip", "install", "--python", &made.python.to_string_lossy()].map(String::from);
    let from_input = ["-r", "-"].map(String::from).into_iter().filter(|_| !listed.is_empty());
    if !listed.is_empty() || install.iter().any(|it| it != "--no-deps") {
        uv.run(words.into_iter().chain(install.iter().cloned()).chain(from_input), listed)?;
    }
    fs_err::write(folder.join(READY), "")?;
    Ok(made)
}

fn link_files(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let place = to.join(entry.path().strip_prefix(from)?);
        match entry.file_type().is_dir() {
            true => fs_err::create_dir_all(place)?,
            false if place.symlink_metadata().is_ok() => {}
            false => std::os::unix::fs::symlink(entry.path(), place)?,
        }
    }
    Ok(())
}

impl Located {
    fn at(path: &Path) -> Result<Self> {
        // Not through its link, which leads out of the environment.
        let python = which::which(if path.is_dir() { path.join("bin/python") } else { path.into() }).ok();
        let python = python.with_context(|| format!("this machine has no Python at {}", path.display()))?;
        let listing = "import sys; print(*(it for it in sys.path if it.endswith('-packages')), sep='\\n')";
        let output = Command::new(&python).args(["-B", "-c", listing]).output()?;
        ensure!(output.status.success(), "{} does not run as Python 3", python.display());
        Ok(Self {
            python,
            sites: String::from_utf8_lossy(&output.stdout).lines().map(PathBuf::from).collect(),
        })
    }

    pub fn packages(&self) -> BTreeMap<String, Package> {
        packages::in_folders(&self.sites)
    }
}
