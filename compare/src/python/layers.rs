//! Layers: the environments in the cache.
//!
//! A layer is an environment of its own, in which every file of the one below is a link until a package replaces it.
//! Libraries find each other by relative paths, so nothing less would swap one.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use model::files;
use model::python::{Interpreter, Layer};
use model::quantity::some_of;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::indexes::Indexes;
use super::located::{Located, write_command};
use super::packages::{self, is_local_pin};
use super::uv::Uv;
use crate::bundle::Staging;
use crate::progress::say;
use crate::shell::quoted;
use crate::snapshot::without_dots;

/// In the cache.
pub const FOLDER: &str = "python";
/// A bundle has local packages' files below this folder, which stands for `site-packages`. It lies as deep as that,
/// since packages name their commands from there, as `../../../bin/NAME`.
const CARRIED_SITE: &str = "lib/python/site-packages";

/// A layer that is being made. It gets its place in the cache only when it is whole.
pub(super) struct Draft {
    scratch: TempDir,
    pub located: Located,
    /// A digest of the interpreter, and of the names of the files that are linked.
    pub foundation: String,
}

impl Draft {
    /// `version` is that of Python, for a layer with no `base`.
    pub fn start(base: Option<&Located>, version: Option<&str>, uv: Uv, cache: &Path) -> Result<Self> {
        if base.is_some() {
            uv.check_that_it_replaces_links()?;
        }
        fs_err::create_dir_all(cache.join(FOLDER))?;
        let scratch = tempfile::Builder::new().prefix("draft-").tempdir_in(cache.join(FOLDER))?;
        let folder = scratch.path().join("environment");
        let mut venv = uv.command(&["venv", "--no-project", "--relocatable"])?;
        if let Some(python) = base.map(|base| base.python.clone()).or(version.map(PathBuf::from)) {
            venv.arg("--python").arg(python);
        }
        uv.run(venv.arg(&folder), "")?;

        let located = Located::at(&folder)?;
        let mut linked = vec![fs_err::canonicalize(&located.python)?];
        if let Some(base) = base {
            for theirs in &base.sites {
                linked.extend(link_files(theirs, located.site()?)?);
            }
            pass_commands_on(base, &located)?;
        }
        let linked = linked.iter().filter(|path| !path.iter().any(|name| name == "__pycache__"));
        let foundation = files::digest(linked.map(|path| path.as_os_str().as_encoded_bytes()));
        Ok(Self { scratch, located, foundation })
    }

    /// If the cache has that layer already, that one is kept, with the bytecode that it has gathered.
    pub fn keep(self, key: &str, base: Option<&Located>, cache: &Path) -> Result<Located> {
        let folder = folder_of(key, base, cache);
        let lock = fs_err::File::create(folder.with_extension("lock"))?.into_file();
        lock.lock()?;
        if Located::at(&folder).is_err() {
            let _ = std::fs::remove_dir_all(&folder);
            fs_err::rename(self.scratch.path().join("environment"), &folder)?;
        }
        Located::at(&folder)
    }
}

fn folder_of(key: &str, base: Option<&Located>, cache: &Path) -> PathBuf {
    let below = base.map(|base| format!("{:?}", (&base.python, base.packages()))).unwrap_or_default();
    cache.join(FOLDER).join(format!("layer-{}", &files::digest([key, &below])[..16]))
}

/// Returns the files that it linked to.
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

/// A package's own commands, such as `accelerate`, name the base's Python in their first line.
fn pass_commands_on(base: &Located, layer: &Located) -> Result<()> {
    let files = base.packages().into_values().flat_map(|package| package.files());
    let commands = files.filter(|file| files::folder_of(file).ends_with("../bin"));
    for command in commands.flat_map(|command| command.canonicalize()) {
        let mut start = Vec::new();
        fs_err::File::open(&command)?.take(512).read_to_end(&mut start)?;
        let own = layer.python.with_file_name(command.file_name().unwrap_or_default());
        if !start.starts_with(b"#!") || !String::from_utf8_lossy(&start).contains("python") || own.exists() {
            continue;
        }
        if start.starts_with(b"#!/bin/sh\nexec") {
            // It was passed on to the base in the same way.
            fs_err::copy(command, own)?;
        } else {
            write_command(
                &own,
                &format!("exec \"${{0%/*}}/python\" {}", quoted(&command.to_string_lossy())),
            )?;
        }
    }
    Ok(())
}

/// For an environment that was resolved on this machine.
pub fn in_cache(interpreter: &Interpreter, cache: &Path) -> Result<Located> {
    let mut found = interpreter.existing.as_deref().map(Located::at).transpose()?;
    for layer in &interpreter.layers {
        found = Some(Located::at(&folder_of(&layer.key, found.as_ref(), cache))?);
    }
    found.context("it names no Python")
}

/// For an environment of the `bundle`. A layer that this machine lacks is made again, from its pins.
pub fn made_here(interpreter: &Interpreter, bundle: &Path, uv: Uv, cache: &Path) -> Result<Located> {
    let mut found = interpreter.existing.as_deref().map(Located::at).transpose()?;
    for layer in &interpreter.layers {
        let base = found.as_ref();
        found = Some(match Located::at(&folder_of(&layer.key, base, cache)) {
            Ok(cached) => cached,
            Err(_) => {
                let draft = Draft::start(base, interpreter.version.as_deref(), uv, cache)?;
                install_pins(layer, &draft.located, bundle, uv)?;
                draft.keep(&layer.key, base, cache)?
            }
        });
    }
    found.context("it names no Python")
}

fn install_pins(layer: &Layer, located: &Located, bundle: &Path, uv: Uv) -> Result<()> {
    let is_carried = |pin: &&String| layer.local_packages.is_some() && is_local_pin(pin);
    let (carried, pins): (Vec<&String>, Vec<&String>) = layer.pins.iter().partition(is_carried);
    if !pins.is_empty() {
        let pins = pins
            .into_iter()
            .map(|pin| pin.replace(&format!("://{}@", model::secrets::MASK), "://"))
            .collect_vec();
        let own = uv.own_indexes()?;
        let indexes = Indexes::of_options(&layer.indexes).for_this_machine(&own)?;
        say(format_args!("Installing {}", some_of(&pins)));
        let mut install = uv.command(&["pip", "install", "--no-deps", "--constraint=-", "--python"])?;
        install.arg(&located.python).args(indexes.choices()).args(pins);
        Uv::forget_own_indexes(&mut install);
        uv.run(&mut install, &indexes.lines())?;
    }
    let Some(folder) = &layer.local_packages else { return Ok(()) };
    let replaced = located.packages();
    for package in carried.iter().filter_map(|pin| replaced.get(&packages::normal(pin))) {
        package.remove_links();
    }
    let carried_site = bundle.join(folder).join(CARRIED_SITE);
    for entry in
        WalkDir::new(bundle.join(folder)).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let place = match entry.path().strip_prefix(&carried_site) {
            Ok(below) => located.site()?.join(below),
            Err(_) => located.prefix.join(entry.path().strip_prefix(bundle.join(folder))?),
        };
        fs_err::create_dir_all(files::folder_of(&place))?;
        // Writing through a link would change the environment below.
        let _ = std::fs::remove_file(&place);
        fs_err::copy(entry.path(), place)?;
    }
    Ok(())
}

/// No index has the packages that were installed from a path, so the bundle gets their installed files.
pub fn carry_local_packages(
    interpreter: &mut Interpreter,
    cache: &Path,
    staging: &mut Staging,
) -> Result<()> {
    for index in 0..interpreter.layers.len() {
        let layer = &interpreter.layers[index];
        let local =
            layer.pins.iter().filter(|pin| is_local_pin(pin)).map(|pin| packages::normal(pin)).collect_vec();
        if local.is_empty() {
            continue;
        }
        let located = in_cache(
            &Interpreter { layers: interpreter.layers[..=index].into(), ..interpreter.clone() },
            cache,
        )?;
        let folder = format!("cells/@python/{}", &layer.key[..16]);
        let installed = located.packages();
        for file in local.iter().filter_map(|name| installed.get(name)).flat_map(packages::Package::files) {
            let place = without_dots(&Path::new(CARRIED_SITE).join(file.strip_prefix(located.site()?)?));
            if file.is_file() {
                staging.add(&format!("{folder}/{}", place.display()), &file)?;
                // The layer's key stands for them.
                staging.disregard(&format!("{folder}/{}", place.display()));
            }
        }
        interpreter.layers[index].local_packages = Some(folder);
    }
    Ok(())
}
