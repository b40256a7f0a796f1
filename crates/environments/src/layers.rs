//! Layers: the environments in the cache.
//!
//! A layer is an environment of its own, in which every file of the one below is a link until a
//! package replaces it. Libraries find each other by relative paths, so nothing less would swap
//! one.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use host::bundle::Staging;
use host::progress::say;
use host::shell::quoted;
use itertools::Itertools;
use model::files::{self, without_dots};
use model::python::{Interpreter, Layer};
use model::quantity::some_of;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::environment::{PythonEnvironment, write_command};
use super::indexes::{Indexes, without_masked_login};
use super::packages::{self, is_local_pin};
use super::uv::Uv;
use super::uv_settings;

/// The folder of the cache that holds the layers.
pub const FOLDER: &str = "python";
/// A bundle has local packages' files below this folder, which stands for `site-packages`. It lies
/// as deep as that, since packages name their commands from there, as `../../../bin/NAME`.
const CARRIED_SITE: &str = "lib/python/site-packages";
/// How much of a command's start is read to find the line that names its interpreter.
const SHEBANG_BYTES: u64 = 512;

/// A layer that is being made. It gets its place in the cache only when it is whole.
pub struct Draft {
    scratch: TempDir,
    pub environment: PythonEnvironment,
    /// A digest of the interpreter, and of the names of the files that are linked.
    pub foundation: String,
}

impl Draft {
    /// Makes a new environment in the cache's scratch space, with links to all of the packages of
    /// `base`. `version` is that of Python, for a layer with no base.
    pub fn start(
        base: Option<&PythonEnvironment>,
        version: Option<&str>,
        uv: Uv,
        cache: &Path,
    ) -> Result<Self> {
        if base.is_some() {
            uv.check_that_it_replaces_links()?;
        }
        fs_err::create_dir_all(cache.join(FOLDER))?;
        let scratch = tempfile::Builder::new()
            .prefix("draft-")
            .tempdir_in(cache.join(FOLDER))?;
        let folder = scratch.path().join("environment");
        let mut venv = uv.command(&["venv", "--no-project", "--relocatable"])?;
        if let Some(base) = base {
            venv.arg("--python").arg(&base.python);
        } else if let Some(version) = version {
            venv.arg("--python").arg(version);
        }
        uv.run(venv.arg(&folder), "")?;

        let environment = PythonEnvironment::at(&folder)?;
        let mut linked = vec![fs_err::canonicalize(&environment.python)?];
        if let Some(base) = base {
            for site in &base.sites {
                linked.extend(link_files(site, environment.site()?)?);
            }
            pass_commands_on(base, &environment)?;
        }
        let linked = linked.iter().filter(|path| !is_bytecode(path));
        let foundation = files::digest(linked.map(|path| path.as_os_str().as_encoded_bytes()));
        Ok(Self {
            scratch,
            environment,
            foundation,
        })
    }

    /// Moves the finished layer to its place in the cache. If the cache has that layer already,
    /// that one is kept instead, with the bytecode that it has gathered.
    pub fn keep(
        self,
        key: &str,
        base: Option<&PythonEnvironment>,
        cache: &Path,
    ) -> Result<PythonEnvironment> {
        let folder = folder_of(key, base, cache);
        let lock = fs_err::File::create(folder.with_extension("lock"))?.into_file();
        lock.lock()?;
        if PythonEnvironment::at(&folder).is_err() {
            let _ = std::fs::remove_dir_all(&folder);
            fs_err::rename(self.scratch.path().join("environment"), &folder)?;
        }
        PythonEnvironment::at(&folder)
    }
}

/// Whether a file is Python's cached bytecode, which comes and goes as an environment is used.
fn is_bytecode(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__")
}

/// The cache's folder for the layer that has this key and lies over `base`. It changes when the
/// base's packages do.
fn folder_of(key: &str, base: Option<&PythonEnvironment>, cache: &Path) -> PathBuf {
    let below = match base {
        Some(base) => format!("{:?}", (&base.python, base.packages())),
        None => String::new(),
    };
    let digest = files::digest([key, &below]);
    cache.join(FOLDER).join(format!("layer-{}", &digest[..16]))
}

/// Rebuilds the folders of `from` in `to`, with a link for each file that is not there yet. It
/// returns the files that it linked to.
fn link_files(from: &Path, to: &Path) -> Result<Vec<PathBuf>> {
    let mut linked = Vec::new();
    for entry in WalkDir::new(from).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        let place = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(place)?;
        } else if place.symlink_metadata().is_err() {
            std::os::unix::fs::symlink(entry.path(), place)?;
            linked.push(entry.into_path());
        }
    }
    Ok(linked)
}

/// Gives the layer its own version of each command that the base's packages have installed, such as
/// `accelerate`. Those name the base's Python in their first line, and must run with the layer's.
fn pass_commands_on(base: &PythonEnvironment, layer: &PythonEnvironment) -> Result<()> {
    for package in base.packages().values() {
        for file in package.files() {
            if files::folder_of(&file).ends_with("../bin")
                && let Ok(command) = file.canonicalize()
            {
                pass_command_on(&command, layer)?;
            }
        }
    }
    Ok(())
}

/// Gives the layer a command that runs this Python script with the layer's interpreter. It does
/// nothing for another kind of file, or if the layer has a command of that name.
fn pass_command_on(command: &Path, layer: &PythonEnvironment) -> Result<()> {
    let mut start = Vec::new();
    fs_err::File::open(command)?
        .take(SHEBANG_BYTES)
        .read_to_end(&mut start)?;
    let is_python_script =
        start.starts_with(b"#!") && String::from_utf8_lossy(&start).contains("python");
    let own = layer
        .python
        .with_file_name(command.file_name().unwrap_or_default());
    if !is_python_script || own.exists() {
        return Ok(());
    }
    if start.starts_with(b"#!/bin/sh\nexec") {
        // It was passed on to the base in the same way.
        fs_err::copy(command, own)?;
        return Ok(());
    }
    let script = quoted(&command.to_string_lossy());
    write_command(&own, &format!("exec \"${{0%/*}}/python\" {script}"))
}

/// Finds the user's own environment that an interpreter's layers lie over, if it has one.
fn locate_existing(interpreter: &Interpreter) -> Result<Option<PythonEnvironment>> {
    interpreter
        .existing
        .as_deref()
        .map(PythonEnvironment::at)
        .transpose()
}

/// Finds an environment that was resolved on this machine, so that all of its layers are in the
/// cache.
pub fn in_cache(interpreter: &Interpreter, cache: &Path) -> Result<PythonEnvironment> {
    let mut top = locate_existing(interpreter)?;
    for layer in &interpreter.layers {
        top = Some(PythonEnvironment::at(&folder_of(
            &layer.key,
            top.as_ref(),
            cache,
        ))?);
    }
    top.context("it names no Python")
}

/// Finds an environment of the `bundle` on this machine. A layer that the cache lacks is made
/// again, from its pins.
pub fn find_or_recreate(
    interpreter: &Interpreter,
    bundle: &Path,
    uv: Uv,
    cache: &Path,
) -> Result<PythonEnvironment> {
    let mut top = locate_existing(interpreter)?;
    for layer in &interpreter.layers {
        let base = top.as_ref();
        if let Ok(cached) = PythonEnvironment::at(&folder_of(&layer.key, base, cache)) {
            top = Some(cached);
            continue;
        }
        let draft = Draft::start(base, interpreter.version.as_deref(), uv, cache)?;
        install_layer(layer, &draft.environment, bundle, uv)?;
        top = Some(draft.keep(&layer.key, base, cache)?);
    }
    top.context("it names no Python")
}

/// Puts a layer's packages into an environment: from the bundle if it carries them, and otherwise
/// from the layer's indexes.
fn install_layer(
    layer: &Layer,
    environment: &PythonEnvironment,
    bundle: &Path,
    uv: Uv,
) -> Result<()> {
    let is_carried = |pin: &&String| layer.local_packages.is_some() && is_local_pin(pin);
    let (carried, from_indexes): (Vec<&String>, Vec<&String>) =
        layer.pins.iter().partition(is_carried);
    if !from_indexes.is_empty() {
        install_pins(&from_indexes, &layer.indexes, environment, uv)?;
    }
    if let Some(folder) = &layer.local_packages {
        // The carried packages replace any of the same names in the environment below.
        let installed = environment.packages();
        for pin in carried {
            if let Some(package) = installed.get(&packages::normalized_name(pin)) {
                package.remove_links();
            }
        }
        unpack_carried_files(&bundle.join(folder), environment)?;
    }
    Ok(())
}

/// Has uv install exactly these packages, from the indexes that a bundle has `recorded`.
fn install_pins(
    pins: &[&String],
    recorded: &[String],
    environment: &PythonEnvironment,
    uv: Uv,
) -> Result<()> {
    let pins = pins
        .iter()
        .map(|pin| without_masked_login(pin))
        .collect_vec();
    let indexes = Indexes::of_options(recorded).for_this_machine(&uv.own_indexes()?)?;
    say(format_args!("Installing {}", some_of(&pins)));
    let mut install = uv.command(&["pip", "install", "--no-deps", "--constraint=-", "--python"])?;
    install
        .arg(&environment.python)
        .args(indexes.options_for_pins())
        .args(pins);
    uv_settings::unset_index_variables(&mut install);
    uv.run(&mut install, &indexes.lines())?;
    Ok(())
}

/// Copies the files of local packages from their `folder` in a bundle into an environment.
fn unpack_carried_files(folder: &Path, environment: &PythonEnvironment) -> Result<()> {
    let carried_site = folder.join(CARRIED_SITE);
    for entry in WalkDir::new(folder).into_iter().flatten() {
        if !entry.file_type().is_file() {
            continue;
        }
        let place = match entry.path().strip_prefix(&carried_site) {
            Ok(below) => environment.site()?.join(below),
            Err(_) => environment.prefix.join(entry.path().strip_prefix(folder)?),
        };
        fs_err::create_dir_all(files::folder_of(&place))?;
        // Writing through a link would change the environment below.
        let _ = std::fs::remove_file(&place);
        fs_err::copy(entry.path(), place)?;
    }
    Ok(())
}

/// Puts the installed files of each package that came from a path into the bundle, since no index
/// has them. Each layer that has such packages records their folder.
pub fn carry_local_packages(
    interpreter: &mut Interpreter,
    cache: &Path,
    staging: &mut Staging,
) -> Result<()> {
    for index in 0..interpreter.layers.len() {
        let layer = &interpreter.layers[index];
        let names = layer
            .pins
            .iter()
            .filter(|pin| is_local_pin(pin))
            .map(|pin| packages::normalized_name(pin))
            .collect_vec();
        if names.is_empty() {
            continue;
        }
        let up_to_layer = Interpreter {
            layers: interpreter.layers[..=index].into(),
            ..interpreter.clone()
        };
        let folder = format!("cells/@python/{}", &layer.key[..16]);
        carry_packages(&names, &in_cache(&up_to_layer, cache)?, &folder, staging)?;
        interpreter.layers[index].local_packages = Some(folder);
    }
    Ok(())
}

/// Copies the installed files of the named packages from an environment into a `folder` of the
/// bundle.
fn carry_packages(
    names: &[String],
    environment: &PythonEnvironment,
    folder: &str,
    staging: &mut Staging,
) -> Result<()> {
    let installed = environment.packages();
    let packages = names.iter().filter_map(|name| installed.get(name));
    for file in packages.flat_map(packages::Package::files) {
        let below_site = file.strip_prefix(environment.site()?)?;
        let place = without_dots(&Path::new(CARRIED_SITE).join(below_site));
        if file.is_file() {
            let name = format!("{folder}/{}", place.display());
            staging.add(&name, &file)?;
            // The layer's key already tells builds with different files apart.
            staging.disregard(&name);
        }
    }
    Ok(())
}
