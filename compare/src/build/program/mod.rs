//! Builds a user's project for one cell, in a fresh copy, and keeps what running it takes.

mod arguments;
mod attempt;
mod builder;
mod confirm;
mod linker;
pub mod nvcc;
mod products;
mod remarks;
mod sandbox;
mod stand_in;
mod system;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::error::bad_input;
use model::problem::Problem;
use model::quantity::some_of;

use crate::matrix::Program;
use crate::plan::Variant;
use crate::progress::Status;
use crate::snapshot;
use attempt::{Attempt, Provisions};
pub use builder::Builder;
pub use products::{Product, Products, SharedLibrary, code_file};
pub use stand_in::redirect;
pub use system::{CMAKE_BUILD, System, declares_project};

/// An executable that stands for a cell. `folder` is the matrix's.
pub fn adopt(program: &Program, variant: &Variant, folder: &Path) -> Result<Result<Products, Problem>> {
    let Some(path) = program.executables.get(&variant.name()) else {
        return Ok(Err(Problem::Skipped("`executables` has none for this cell".into())));
    };
    let path = fs_err::canonicalize(folder.join(path)).map_err(|error| bad_input!("{error}"))?;
    if !path.is_file() || !snapshot::is_executable(&path) {
        return Err(bad_input!(
            "`executables` names {}, which cannot be run; check the path, or use chmod +x",
            path.display()
        ));
    }
    let name = PathBuf::from(path.file_name().unwrap_or_default());
    let search = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    Ok(Ok(Products {
        libraries: products::libraries_for(
            std::slice::from_ref(&path),
            &std::env::split_paths(&search).collect_vec(),
        )?,
        files: vec![Product {
            place: name.clone(),
            is_binary: snapshot::has_device_code(&path),
            path,
            is_among_sources: false,
        }],
        executable: Some(name),
        ..Products::default()
    }))
}

/// Builds as often as it takes to learn what the project needs.
///
/// A CUDA library that it lacks is fetched, and added to `libraries` for the next cell.
///
/// A compiled file in the project may be a vendor's, or be left from an earlier build, and only a build can tell.
/// So the first attempt gets none, and later ones get those that no attempt has made.
pub fn build(
    builder: &Builder,
    libraries: &mut Vec<String>,
    status: &Status,
) -> Result<Result<Products, Problem>> {
    let mut unmade: BTreeSet<PathBuf> =
        builder.snapshot.possibly_prebuilt(builder.source).map(PathBuf::from).collect();
    let mut prebuilt = BTreeSet::new();
    loop {
        let Attempt { outcome, made, log, failed_to_compile } =
            attempt::run(builder, &Provisions { libraries, prebuilt: &prebuilt }, &unmade)?;
        unmade.retain(|path| !made.contains(path));

        let missing = toolkits::missing_libraries(outcome.as_ref().err().map_or("", Problem::log));
        let missing =
            missing.into_iter().map(String::from).filter(|name| !libraries.contains(name)).collect_vec();
        if !missing.is_empty() {
            libraries.extend(missing);
            continue;
        }
        if unmade.is_empty() || failed_to_compile {
            return Ok(outcome);
        }
        // A build that stopped early has not shown what it makes, so it first gets only what it asked for.
        let is_asked_for = |path: &&PathBuf| outcome.is_err() && is_named_in(&log, path);
        let asked_for: BTreeSet<PathBuf> = unmade.iter().filter(is_asked_for).cloned().collect();
        let given = if asked_for.is_empty() { std::mem::take(&mut unmade) } else { asked_for };
        unmade.retain(|path| !given.contains(path));
        let names =
            given.iter().map(|path| path.strip_prefix(builder.source).unwrap_or(path).display().to_string());
        status.say(format_args!("Building it again with {}, which it does not make", some_of(names)));
        prebuilt.extend(given);
    }
}

/// Whether an error in the log names the file, or the library that it is.
fn is_named_in(log: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split('.').next().unwrap_or_default();
    let option = stem.strip_prefix("lib").map(|library| format!("-l{library}"));
    let signs = ["No such file", "No rule to make", "cannot find", "not found", "missing"];
    let errors = log.lines().filter(|line| signs.iter().any(|sign| line.contains(sign)));
    let mut words = errors.flat_map(|line| line.split([' ', '/', ':', ',', '\'', '"', '`']));
    words.any(|word| word.split('.').next() == Some(stem) || Some(word) == option.as_deref())
}
