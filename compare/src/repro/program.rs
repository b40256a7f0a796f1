//! What a reproducer holds of a whole program: its commands, its binaries' code, and if asked its source.

use std::path::Path;

use anyhow::Result;
use model::bundle::BuiltProgram;
use model::error::bad_input;
use model::files;
use model::quantity::some_of;
use toolkits::Store;
use walkdir::{DirEntry, WalkDir};

use super::case::{Case, Side};
use super::folder;
use super::listings::Binary;
use super::package::{DIGESTS, Package};
use crate::build::{self, Tree};
use crate::bundle::Bundle;
use crate::shell::quoted;

pub const SOURCE: &str = "source";
const MOST_BYTES: u64 = 200_000_000;

/// For a shell, in a fresh copy of the project.
pub fn commands<'a>(case: &Case<'a>, program: &BuiltProgram, side: &Side<'a>) -> Vec<String> {
    let Some(installed) = program.cells.get(&side.cell.id) else { return Vec::new() };
    let mut lines = installed.commands.clone();
    lines.extend(installed.commands.iter().any(|it| it == build::CMAKE_BUILD).then(|| "cd build".into()));
    if let Some(built) = side.toolchain().filter(|_| side.has_swapped_runtime()) {
        let runtime = built.runtime.release();
        lines.insert(
            0,
            format!("# Link the CUDA {runtime} runtime: add -cudart=shared -LFOLDER to nvcc's flags."),
        );
    }
    lines.extend(case.environment(side).into_iter().map(|(name, value)| match value {
        Some(value) => format!("export {}={}", quoted(name), quoted(value)),
        None => format!("unset {}", quoted(name)),
    }));
    lines.push(installed.run.replace("{build}", "."));
    lines
}

/// Those that are in the bundle or were built here, and are still the files that were measured.
pub fn binaries(case: &Case, program: &BuiltProgram, bundle: Option<&Bundle>, store: &Store) -> Vec<Binary> {
    let mut found = Vec::new();
    for side in &case.sides {
        for (library, carried) in program.cells.get(&side.cell.id).into_iter().flat_map(|it| &it.binaries) {
            let places = bundle.map(|bundle| bundle.root.join(&carried.path));
            let mut places = places.into_iter().chain([build::remembered(store, &carried.sha256)]);
            let is_it =
                |path: &Path| path.is_file() && files::file_digest(path).is_ok_and(|it| it == carried.sha256);
            let binary =
                |path| Binary { role: side.role, library: Some(library.clone()), path, toolkit: None };
            found.extend(places.find(|path| is_it(path)).map(binary));
        }
    }
    found
}

/// How a build file reads `CUDA_HOME`. One that named its own toolkit would build both sides alike.
fn toolkit_variable(file: &Path) -> &'static Path {
    Path::new(match file.extension().and_then(|it| it.to_str()) {
        Some("txt" | "cmake") => "$ENV{CUDA_HOME}",
        Some("sh") => "${CUDA_HOME}",
        // Make refuses `CUDA_HOME = ${CUDA_HOME}`.
        _ => "${REPRO_CUDA_HOME}",
    })
}

/// Packs what a build is given, less hidden files and whatever lies outside the project. Returns a
/// remark on what was left out.
pub fn pack_source(source: &Path, package: &mut Package) -> Result<Option<String>> {
    if !source.is_dir() {
        return Err(bad_input!("--source takes the program's folder, and {} is not one", source.display()));
    }
    let scratch = tempfile::tempdir()?;
    let copy = scratch.path().canonicalize()?;
    Tree::read(source)?.copy_to(&copy, |file, text| build::redirect(text, toolkit_variable(file)))?;
    let is_ours = |entry: &DirEntry| {
        let path = entry.path();
        entry.file_name() == crate::matrix::FILE_NAME
            || path.join(DIGESTS).exists()
            || folder::is_archive(path)
    };
    let is_private = |entry: &DirEntry| {
        let stays_inside = entry.path().canonicalize().is_ok_and(|path| path.starts_with(&copy));
        !stays_inside || entry.file_name().as_encoded_bytes().starts_with(b".")
    };

    let (mut left_out, mut bytes) = (Vec::new(), 0);
    let mut leave_out =
        |path: &Path| left_out.push(path.strip_prefix(&copy).unwrap_or(path).display().to_string());
    let mut entries = WalkDir::new(&copy).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Ok(entry) => entry,
            // A link that dangles or loops.
            Err(error) => {
                error.path().into_iter().for_each(&mut leave_out);
                continue;
            }
        };
        if is_ours(&entry) || is_private(&entry) {
            leave_out(entry.path());
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        } else if entry.file_type().is_file() {
            bytes += entry.metadata()?.len();
            if bytes > MOST_BYTES {
                return Err(bad_input!(
                    "{} holds over 200 MB; give --source a smaller copy",
                    source.display()
                ));
            }
            let content = fs_err::read(entry.path())?;
            match package.can_hold(&content) {
                true => package
                    .add(&format!("{SOURCE}/{}", entry.path().strip_prefix(&copy)?.display()), &content)?,
                false => leave_out(entry.path()),
            }
        }
    }
    Ok((!left_out.is_empty()).then(|| format!("Left out of the source: {}.", some_of(left_out))))
}
