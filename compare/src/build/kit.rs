//! Packs what lets kernels be compiled anew, and their definitions be found, on another machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::bundle::{Kit, Sources};
use model::files;
use model::problem::Problem;

use super::libraries::Linked;
use super::sources;
use crate::bundle::Staging;
use crate::plan::Plan;
use crate::snapshot::{Audience, Snapshots, Status, is_c_family};

pub fn pack(
    plan: &Plan,
    linked: &[Result<Linked, Problem>],
    cupti: Vec<String>,
    snapshots: &Snapshots,
    staging: &mut Staging,
) -> Result<Kit> {
    let mut kit = Kit { cupti, ..Kit::default() };
    for variant in &plan.variants {
        let toolkit = variant.tools.iter().map(|it| &it.toolkit).find(|it| it.wrapper.is_empty());
        if let Some(ptxas) = toolkit.map(|it| it.tool("ptxas")).filter(|it| it.is_file()) {
            let name = format!("cells/{}/@bin/ptxas", variant.toolkit);
            staging.add(&name, &ptxas)?;
            kit.ptxas.extend(plan.cells_of(variant).into_iter().map(|cell| (cell, name.clone())));
        }
    }
    for module in plan.modules.iter().filter(|it| !it.built_in) {
        let built = linked.iter().flatten().filter(|it| it.job.module.name == module.name).collect_vec();
        let [_, theirs] = sources::read_for(&built);
        let root = files::common_folder(theirs.iter().map(|it| files::folder_of(it))).unwrap_or(&plan.folder);
        let files = texts(theirs.iter().map(PathBuf::as_path));
        kit.sources.insert(module.name.clone(), Sources { root: root.into(), folder: root.into(), files });
    }
    for program in plan.programs.iter().filter(|program| program.is_built()) {
        let (snapshot, source) = snapshots.holding(&program.source_in(&plan.matrix_folder))?;
        let is_shown = |status: Status| status != Status::Ignored || plan.audience == Audience::ThisMachine;
        let sources =
            snapshot.below(&source).filter(|(path, entry)| is_c_family(path) && is_shown(entry.status));
        let sources = sources.map(|(path, _)| snapshot.origin.join(path)).filter(|path| !path.is_symlink());
        let mut files = texts(sources.collect_vec().iter().map(PathBuf::as_path));
        // A kernel may be marked only by a macro of the project's.
        files.retain(|path, text| {
            path.extension().is_some_and(|it| it == "cu" || it == "cuh")
                || ["__global__", "__device__", "threadIdx"].iter().any(|it| text.contains(it))
        });
        let root = crate::snapshot::without_dots(&snapshot.origin.join(source));
        kit.sources
            .insert(program.name.0.clone(), Sources { folder: root.join(&program.folder.0), root, files });
    }
    Ok(kit)
}

/// Byte for byte, since a patch must match them.
fn texts<'a>(paths: impl Iterator<Item = &'a Path>) -> BTreeMap<PathBuf, String> {
    let fit = paths
        .filter(|it| it.to_str().is_some() && it.metadata().is_ok_and(|it| it.len() <= sources::SIZE_LIMIT));
    fit.filter_map(|path| Some((path.to_owned(), std::fs::read_to_string(path).ok()?))).collect()
}
