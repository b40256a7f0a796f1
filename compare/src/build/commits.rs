//! Builds a plan commit by commit, and joins the parts.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use model::bundle::{BuiltProgram, Contents, Library};
use model::cell::CellId;
use model::error::BadInput;
use model::problem::Problem;

use super::{Built, Context, build_part, fingerprint, renames};
use crate::bundle::Staging;
use crate::commits::Revision;
use crate::interrupt;
use crate::snapshot::{Snapshot, Snapshots};

/// What one commit gave its cells, or why it gave nothing.
struct Part {
    cells: Vec<CellId>,
    contents: Result<Contents, Problem>,
}

pub(super) fn build_each(context: &Context, staging: &mut Staging) -> Result<Built> {
    let plan = context.plan;
    let (mut whole, mut parts) = (Built::default(), Vec::new());
    for revision in plan.revisions() {
        let own = plan.variants.iter().filter(|it| it.revision.as_ref() == Some(revision));
        let cells = own.flat_map(|it| plan.cells_of(it)).collect();
        let built = build_one(context, revision, staging);
        anyhow::ensure!(!interrupt::interrupted(), "interrupted; what was compiled is kept");
        let contents = built?.map(|built| {
            whole.linked_files.extend(built.linked_files);
            whole.offered.extend(built.offered);
            whole.compiled += built.compiled;
            built.contents
        });
        parts.push(Part { cells, contents });
    }

    let contents = &mut whole.contents;
    contents.libraries = plan.modules.iter().filter_map(|it| join_library(&it.name, &parts)).collect();
    contents.programs = plan.programs.iter().map(|it| join_program(it.unbuilt(), &parts)).collect();
    for part in parts.into_iter().flat_map(|part| part.contents) {
        contents.sources.extend(part.sources);
        for (program, cells) in part.fingerprints {
            contents.fingerprints.entry(program).or_default().extend(cells);
        }
    }
    for library in &contents.libraries {
        // A library and a program may have one name, and then neither is known to be unchanged.
        if contents.programs.iter().any(|program| program.name == library.name) {
            contents.fingerprints.remove(&library.name);
        } else {
            contents.fingerprints.insert(library.name.clone(), fingerprint::of_library(library, staging));
        }
    }
    Ok(whole)
}

fn build_one(
    context: &Context,
    revision: &Revision,
    staging: &mut Staging,
) -> Result<Result<Built, Problem>> {
    let Context { plan, store, .. } = *context;
    let snapshot = match Snapshot::of_revision(revision, store.cache_dir()) {
        Ok(snapshot) => snapshot,
        Err(error) if error.is::<BadInput>() => return Err(error),
        Err(error) => return Ok(Err(Problem::Unavailable(format!("{error:#}")))),
    };
    let part = plan.at(&snapshot)?;
    let snapshots = &Snapshots::new(store.cache_dir(), Some(snapshot));
    match build_part(&Context { plan: &part, snapshots, ..*context }, staging) {
        // The matrix is today's, and need not suit an old commit.
        Err(error) if error.is::<BadInput>() && !revision.commit.is_working_tree => {
            Ok(Err(Problem::failed(error)))
        }
        built => built.map(Ok),
    }
}

/// Its benchmarks go by the names that the last commit gives them.
fn join_library(name: &str, parts: &[Part]) -> Option<Library> {
    let own =
        |part: &'_ Part| part.contents.as_ref().ok()?.libraries.iter().find(|it| it.name == name).cloned();
    let (mut whole, mut listings) = (Library::named(name), Vec::new());
    let mut registered = renames::Registrations::default();
    for part in parts.iter().rev() {
        let library = own(part).unwrap_or_default();
        let texts =
            library.ingredients.files.iter().filter_map(|it| part.contents.as_ref().ok()?.sources.get(it));
        let renamed = registered.add_older(texts);
        let mut names = BTreeMap::new();
        for (own_name, process) in &library.benchmarks {
            let name = renamed.apply(own_name);
            whole.benchmarks.entry(name.clone()).or_insert(*process);
            names.insert(name, own_name.clone());
        }
        if let Err(problem) = &part.contents {
            whole.failures.extend(part.cells.iter().map(|cell| (cell.clone(), problem.clone())));
        }
        if whole.paths.is_empty() {
            whole.ingredients = library.ingredients;
        }
        whole.paths.extend(library.paths);
        whole.failures.extend(library.failures);
        listings.push((&part.cells, names));
    }
    for (cells, names) in listings {
        let lacks = whole.benchmarks.keys().filter(|name| names.get(*name) != Some(name));
        let lacks: BTreeMap<_, _> = lacks.map(|name| (name.clone(), names.get(name).cloned())).collect();
        let built = cells.iter().filter(|cell| !whole.failures.contains_key(*cell) && !lacks.is_empty());
        whole.lacks.extend(built.map(|cell| (cell.clone(), lacks.clone())).collect_vec());
    }
    (!whole.paths.is_empty() || !whole.failures.is_empty()).then_some(whole)
}

fn join_program(mut whole: BuiltProgram, parts: &[Part]) -> BuiltProgram {
    for Part { cells, contents } in parts {
        match contents.as_ref().map(|it| it.programs.iter().find(|it| it.name == whole.name)) {
            Ok(Some(own)) => {
                whole.cells.extend(own.cells.clone());
                whole.failures.extend(own.failures.clone());
                whole.cupti = whole.cupti.into_iter().chain(own.cupti.clone()).unique().collect();
            }
            other => {
                let problem = other.err().cloned().unwrap_or_else(Problem::not_in_commit);
                whole.failures.extend(cells.iter().map(|cell| (cell.clone(), problem.clone())));
            }
        }
    }
    whole
}
