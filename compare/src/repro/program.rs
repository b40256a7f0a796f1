//! What a reproducer holds of a whole program: its commands, its binaries' code, and if asked its source.

use std::path::{Path, PathBuf};

use anyhow::Result;
use model::bundle::BuiltProgram;
use model::error::bad_input;
use model::quantity::some_of;
use model::{files, secrets};
use toolkits::Store;

use super::case::{Case, Side};
use super::folder;
use super::listings::Binary;
use super::package::{DIGESTS, Package};
use crate::build;
use crate::bundle::Bundle;
use crate::shell::quoted;
use crate::snapshot::{self, Audience, RunFiles, Snapshot, Status, Wanted};

pub const SOURCE: &str = "source";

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
            let is_unchanged =
                |path: &PathBuf| files::file_digest(path).is_ok_and(|digest| digest == carried.sha256);
            let in_bundle = bundle.map(|bundle| bundle.root.join(&carried.path)).filter(is_unchanged);
            let in_cache = Some(build::remembered(store, &carried.sha256)).filter(|path| path.is_file());
            let binary =
                |path| Binary { role: side.role, library: Some(library.clone()), path, toolkit: None };
            found.extend(in_bundle.or(in_cache).map(binary));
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

/// Packs what a build is given, less hidden, ignored and earlier built files, and whatever lies outside the project. Returns a
/// remark on what was left out.
pub fn pack_source(source: &Path, package: &mut Package) -> Result<Option<String>> {
    if !source.is_dir() {
        return Err(bad_input!("--source takes the program's folder, and {} is not one", source.display()));
    }
    let snapshot = Snapshot::of_folder(source, Store::open(true)?.cache_dir())?;
    let top = source.canonicalize()?.strip_prefix(&snapshot.origin)?.to_owned();
    let wanted = Wanted { project: &top, data: Vec::new(), words: Vec::new(), audience: Audience::Anyone };
    let RunFiles { files, mut withheld, too_large, .. } = snapshot.run_files(&wanted)?;
    if !too_large.is_empty() {
        return Err(bad_input!("{} holds over 200 MB; give --source a smaller copy", source.display()));
    }
    for (path, file) in &files {
        let is_reproducer = folder::is_archive(&file.content)
            || path
                .ancestors()
                .skip(1)
                .any(|above| !above.as_os_str().is_empty() && files.contains_key(&above.join(DIGESTS)));
        let is_leftover = file.is_compiled && file.status != Status::Tracked;
        let mut content = fs_err::read(&file.content)?;
        if let Ok(text) = std::str::from_utf8(&content) {
            let redirected = if snapshot::is_build_file(path) {
                build::redirect(text, toolkit_variable(path))
            } else {
                text.into()
            };
            content = secrets::mask(&redirected).into_owned().into_bytes();
        }
        if is_reproducer || is_leftover || snapshot::is_hidden(path) || !package.can_hold(&content) {
            withheld.insert(path.clone());
        } else {
            package.add(&format!("{SOURCE}/{}", path.display()), &content)?;
        }
    }
    let left_out = withheld.iter().map(|path| path.display().to_string());
    Ok((!withheld.is_empty()).then(|| format!("Left out of the source: {}.", some_of(left_out))))
}
