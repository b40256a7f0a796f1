//! Packs what lets kernels be compiled anew, and their definitions be found, on another machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use host::bundle::Staging;
use model::bundle::{Kit, Sources};
use model::cell::CellId;
use model::files;
use model::files::without_dots;
use model::problem::Problem;

use super::libraries::Linked;
use super::sources;
use crate::matrix::Program;
use crate::plan::Plan;
use crate::snapshot::{Audience, GitStatus, Snapshots, is_c_family};

/// Words that mark a file as holding device code. `threadIdx` is among them since a kernel may be
/// declared only through a macro of the project's.
const DEVICE_CODE_SIGNS: [&str; 3] = ["__global__", "__device__", "threadIdx"];

/// Makes the bundle's kit, with which `remedy` recompiles kernels and finds their definitions on a
/// GPU machine that has no toolkit. It holds each toolkit's ptxas, and the user's sources. `cupti`
/// holds the paths of the CUPTI libraries that are in the bundle already.
pub(super) fn pack(
    plan: &Plan,
    linked: &[Result<Linked, Problem>],
    cupti: Vec<String>,
    snapshots: &Snapshots,
    staging: &mut Staging,
) -> Result<Kit> {
    let ptxas = carry_ptxas(plan, staging)?;
    let mut sources = BTreeMap::new();
    for module in plan.modules.iter().filter(|module| !module.built_in) {
        let builds = Linked::of_module(linked, &module.name);
        sources.insert(module.name.clone(), module_sources(&builds, plan));
    }
    for program in plan.programs.iter().filter(|program| program.is_built()) {
        sources.insert(
            program.name.0.clone(),
            program_sources(program, plan, snapshots)?,
        );
    }
    Ok(Kit {
        ptxas,
        cupti,
        sources,
    })
}

/// Adds each toolkit's ptxas to the bundle, so that `remedy` can recompile kernels where there is
/// no toolkit. It returns the path there for each cell. A toolkit behind a wrapper, such as a
/// container, has none that can be copied.
fn carry_ptxas(plan: &Plan, staging: &mut Staging) -> Result<BTreeMap<CellId, String>> {
    let mut by_cell = BTreeMap::new();
    for variant in &plan.variants {
        let Ok(tools) = &variant.tools else { continue };
        if !tools.toolkit.wrapper.is_empty() {
            continue;
        }
        let ptxas = tools.toolkit.tool("ptxas");
        if ptxas.is_file() {
            let name = format!("cells/{}/@bin/ptxas", variant.toolkit);
            staging.add(&name, &ptxas)?;
            for cell in plan.cells_of(variant) {
                by_cell.insert(cell, name.clone());
            }
        }
    }
    Ok(by_cell)
}

/// The user's files that were read for these builds of one library of benchmarks. The bundle
/// carries their text, so that `remedy` can find and patch a kernel's definition.
fn module_sources(builds: &[&Linked], plan: &Plan) -> Sources {
    let paths = sources::files_read(builds).users;
    let folders = paths.iter().map(|path| files::folder_of(path));
    let root = files::common_folder(folders).unwrap_or(&plan.folder);
    Sources {
        root: root.into(),
        folder: root.into(),
        files: read_texts(&paths),
    }
}

/// The files of a program's project that may hold device code, in which `remedy` finds and patches
/// a kernel's definition. Those that git ignores are left out of a bundle that may leave this
/// machine.
fn program_sources(program: &Program, plan: &Plan, snapshots: &Snapshots) -> Result<Sources> {
    let (snapshot, source) = snapshots.holding(&program.source_in(&plan.matrix_folder))?;
    let mut paths = Vec::new();
    for (path, entry) in snapshot.below(&source) {
        let may_be_shown =
            entry.status != GitStatus::Ignored || plan.audience == Audience::ThisMachine;
        let original = snapshot.origin.join(path);
        if is_c_family(path) && may_be_shown && !original.is_symlink() {
            paths.push(original);
        }
    }
    let mut files = read_texts(&paths);
    files.retain(|path, text| may_hold_device_code(path, text));
    let root = without_dots(&snapshot.origin.join(source));
    Ok(Sources {
        folder: root.join(&program.folder.0),
        root,
        files,
    })
}

fn may_hold_device_code(path: &Path, text: &str) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension == "cu"
        || extension == "cuh"
        || DEVICE_CODE_SIGNS.iter().any(|sign| text.contains(sign))
}

/// Reads source files byte for byte, since the patches that `remedy` proposes must match them. It
/// leaves out those that are too large, or whose name or content is not UTF-8.
fn read_texts(paths: &[PathBuf]) -> BTreeMap<PathBuf, String> {
    let mut texts = BTreeMap::new();
    for path in paths {
        if path.to_str().is_some()
            && path
                .metadata()
                .is_ok_and(|file| file.len() <= sources::MAX_SOURCE_BYTES)
            && let Ok(text) = std::fs::read_to_string(path)
        {
            texts.insert(path.clone(), text);
        }
    }
    texts
}
