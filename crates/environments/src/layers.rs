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
    /// Begins a layer: a new Python environment with links to all of the packages of `base`, so
    /// that some can be replaced without touching `base`. It lies in the cache's scratch space
    /// until it is whole. `version` is that of Python, for a layer with no base.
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
        // This digest of what lies below the layer becomes part of its key in the cache. Bytecode
        // is left out, since it comes and goes.
        let linked = linked.iter().filter(|path| !is_bytecode(path));
        let foundation = files::digest(linked.map(|path| path.as_os_str().as_encoded_bytes()));
        Ok(Self {
            scratch,
            environment,
            foundation,
        })
    }

    /// Moves this finished Python environment to its place in the cache, where later runs find it
    /// by `key` and by the `base` that it lies over. If the cache has it already, that one is kept
    /// instead, with the bytecode that it has gathered.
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

/// The cache's folder for a layer: a Python environment that adds packages over `base`, and whose
/// `key` is a digest that identifies them. The folder changes when the base's packages do, so that
/// a stale layer is not used.
fn folder_of(key: &str, base: Option<&PythonEnvironment>, cache: &Path) -> PathBuf {
    let below = match base {
        Some(base) => format!("{:?}", (&base.python, base.packages())),
        None => String::new(),
    };
    let digest = files::digest([key, &below]);
    cache.join(FOLDER).join(format!("layer-{}", &digest[..16]))
}

/// Rebuilds the folders of `from` in `to`, with a link for each file that is not there yet. It
/// returns the files that it linked to. A new Python environment gets the packages of its base in
/// this way, and can replace some without changing the base.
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
            // A package lists its commands from `site-packages`, as `../../../bin/NAME`.
            if files::folder_of(&file).ends_with("../bin")
                && let Ok(command) = file.canonicalize()
            {
                pass_command_on(&command, layer)?;
            }
        }
    }
    Ok(())
}

/// Gives `layer`, a Python environment that lies over another, its own version of a `command` of
/// the one below. The original names the lower Python, and so would miss the layer's packages. It
/// does nothing for a file that is no Python script, or if the layer has a command of that name.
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

/// Finds the user's own Python environment, if a cell starts from one. The packages that the cell
/// adds or replaces are laid over it.
fn locate_existing(interpreter: &Interpreter) -> Result<Option<PythonEnvironment>> {
    interpreter
        .existing
        .as_deref()
        .map(PythonEnvironment::at)
        .transpose()
}

/// Finds a cell's Python environment on the machine that resolved it, and makes nothing. It is a
/// stack of layers, each of which adds packages to the one below, and all must be in the cache.
/// Returns the top one.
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

/// Finds a Python environment of the `bundle` on this machine, which need not be the one that built
/// it. The environment is a stack of layers, each of which adds packages to the one below. A layer
/// that the cache lacks is made again, from the exact versions that the bundle lists.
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

/// Puts the packages that a bundle lists for one `layer` of a Python environment into
/// `environment`, to make it again on this machine. Those that were built from a local path come
/// from the bundle, and the others from the layer's indexes.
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

/// Has uv install exactly these packages, from the indexes that a bundle has `recorded`. The
/// machine that measures thus gets the versions that were chosen when the bundle was built.
fn install_pins(
    pins: &[&String],
    recorded: &[String],
    environment: &PythonEnvironment,
    uv: Uv,
) -> Result<()> {
    // A bundle masks the logins in its URLs, so this machine's own settings must supply them.
    let pins = pins
        .iter()
        .map(|pin| without_masked_login(pin))
        .collect_vec();
    let indexes = Indexes::of_options(recorded).for_this_machine(&uv.own_indexes()?)?;
    say(format_args!("Installing {}", some_of(&pins)));
    // The indexes go in on standard input, since others could read a password on a command line.
    let mut install = uv.command(&["pip", "install", "--no-deps", "--constraint=-", "--python"])?;
    install
        .arg(&environment.python)
        .args(indexes.options_for_pins())
        .args(pins);
    uv_settings::unset_index_variables(&mut install);
    uv.run(&mut install, &indexes.lines())?;
    Ok(())
}

/// Copies the files of local packages from their `folder` in a bundle into an environment. They
/// were installed from a path on the machine that built the bundle, so no index has them.
fn unpack_carried_files(folder: &Path, environment: &PythonEnvironment) -> Result<()> {
    let carried_site = folder.join(CARRIED_SITE);
    for entry in WalkDir::new(folder).into_iter().flatten() {
        if !entry.file_type().is_file() {
            continue;
        }
        // Modules go into `site-packages`, and other files, such as commands, below the prefix.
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

/// Puts into the bundle the installed files of each Python package that came from a local path,
/// since the machine that measures can get them from no index. A layer is one step of the
/// environment that adds packages, and each records the folder that holds its own.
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
/// bundle. No index has them, so the machine that measures can get them only from there.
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
