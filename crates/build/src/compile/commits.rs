//! Builds a plan commit by commit, and joins the parts.

use std::collections::BTreeMap;

use anyhow::Result;
use host::bundle::Staging;
use host::interrupt;
use itertools::Itertools;
use model::bundle::{BuiltProgram, Contents, Library};
use model::cell::CellId;
use model::error::BadInput;
use model::problem::Problem;

use super::{Built, Context, build_part, fingerprint, renames};
use crate::commits::Revision;
use crate::matrix::Program;
use crate::plan::Plan;
use crate::snapshot::{Snapshot, Snapshots};

/// The part of a bundle that one commit has built.
struct Part {
    /// The cells that are of this commit.
    cells: Vec<CellId>,
    /// What was built for them, or why nothing was.
    contents: Result<Contents, Problem>,
}

/// The benchmarks that one commit has in a library.
struct Listing<'a> {
    /// The cells that are of this commit.
    cells: &'a [CellId],
    /// By each benchmark's name in the bundle, the name that it has in this commit.
    own_names: BTreeMap<String, String>,
}

/// Builds a plan that compares git commits. Each commit's cells are built in turn, from that
/// commit's files, and all are joined into one bundle so that they can be measured side by side.
pub(super) fn build_each(context: &Context, staging: &mut Staging) -> Result<Built> {
    let plan = context.plan;
    let mut whole = Built::default();
    let mut parts = Vec::new();
    for revision in plan.revisions() {
        let cells = plan
            .variants
            .iter()
            .filter(|variant| variant.revision.as_ref() == Some(revision))
            .flat_map(|variant| plan.cells_of(variant))
            .collect();
        // An interrupt is reported in place of any error that it has caused.
        let outcome = build_commit(context, revision, staging);
        anyhow::ensure!(
            !interrupt::interrupted(),
            "interrupted; what was compiled is kept"
        );
        let contents = match outcome? {
            Ok(built) => {
                whole.linked_files.extend(built.linked_files);
                // These are the names of all benchmarks in the libraries, selected or not.
                whole.offered.extend(built.offered);
                whole.compiled_count += built.compiled_count;
                Ok(built.contents)
            }
            Err(problem) => Err(problem),
        };
        parts.push(Part { cells, contents });
    }
    whole.contents = join_contents(plan, parts);
    add_library_fingerprints(&mut whole.contents, staging);
    Ok(whole)
}

/// Builds one commit's part of the plan from a snapshot of that commit. The inner error fails only
/// this commit's cells, and the outer one the whole build.
fn build_commit(
    context: &Context,
    revision: &Revision,
    staging: &mut Staging,
) -> Result<Result<Built, Problem>> {
    let cache = context.store.cache_dir();
    let snapshot = match Snapshot::of_revision(revision, cache) {
        Ok(snapshot) => snapshot,
        Err(error) if error.is::<BadInput>() => return Err(error),
        Err(error) => return Ok(Err(Problem::Unavailable(format!("{error:#}")))),
    };
    let plan = context.plan.at_commit(&snapshot)?;
    let snapshots = Snapshots::new(cache, Some(snapshot));
    let context = Context {
        plan: &plan,
        snapshots: &snapshots,
        ..*context
    };
    match build_part(&context, staging) {
        Ok(built) => Ok(Ok(built)),
        // Every commit is built with the matrix of the working tree, which need not suit an old
        // one.
        Err(error) if error.is::<BadInput>() && !revision.commit.is_working_tree => {
            Ok(Err(Problem::failed(error)))
        }
        Err(error) => Err(error),
    }
}

/// Merges what each commit has built into the contents of one bundle, so that the commits can be
/// measured side by side. Fingerprints are the digests by which two commits are known to need no
/// timing.
fn join_contents(plan: &Plan, parts: Vec<Part>) -> Contents {
    let libraries = plan
        .modules
        .iter()
        .filter_map(|module| join_library(&module.name, &parts));
    let programs = plan
        .programs
        .iter()
        .map(|program| join_program(program, &parts));
    let mut whole = Contents {
        libraries: libraries.collect(),
        programs: programs.collect(),
        ..Contents::default()
    };
    for part in parts {
        let Ok(contents) = part.contents else {
            continue;
        };
        whole.sources.extend(contents.sources);
        for (program, by_cell) in contents.fingerprints {
            whole
                .fingerprints
                .entry(program)
                .or_default()
                .extend(by_cell);
        }
    }
    whole
}

/// Records a digest of each library in each cell. Two commits with equal digests have built the
/// same, and need no timing.
fn add_library_fingerprints(contents: &mut Contents, staging: &Staging) {
    for library in &contents.libraries {
        // A library and a program may have one name, and then neither is known to be unchanged.
        if contents
            .programs
            .iter()
            .any(|program| program.name == library.name)
        {
            contents.fingerprints.remove(&library.name);
        } else {
            let by_cell = fingerprint::of_library(library, staging);
            contents.fingerprints.insert(library.name.clone(), by_cell);
        }
    }
}

impl Part {
    /// This commit's library of that name. It is empty if the commit has none, or did not build.
    fn library(&self, name: &str) -> Library {
        let Ok(contents) = &self.contents else {
            return Library::default();
        };
        let found = contents
            .libraries
            .iter()
            .find(|library| library.name == name);
        found.cloned().unwrap_or_default()
    }

    /// The texts of the files that one of this commit's libraries was built from. Renamed
    /// benchmarks are recognised from them.
    fn sources_of(&self, library: &Library) -> Vec<&String> {
        let Ok(contents) = &self.contents else {
            return Vec::new();
        };
        let names = library.ingredients.files.iter();
        names
            .filter_map(|name| contents.sources.get(name))
            .collect()
    }

    /// Records `problem` as the failure of each of this commit's cells.
    fn fail_cells(&self, problem: &Problem, failures: &mut BTreeMap<CellId, Problem>) {
        for cell in &self.cells {
            failures.insert(cell.clone(), problem.clone());
        }
    }
}

/// Merges the builds of one library from all commits. A benchmark that was renamed goes by the name
/// that the last commit gives it. `None` if no cell has the library or a failure to build it.
fn join_library(name: &str, parts: &[Part]) -> Option<Library> {
    let mut whole = Library::named(name);
    let mut listings = Vec::new();
    let mut registrations = renames::Registrations::default();
    for part in parts.iter().rev() {
        let library = part.library(name);
        let renames = registrations.add_older(&part.sources_of(&library));
        let mut own_names = BTreeMap::new();
        for (own_name, process) in &library.benchmarks {
            let newest_name = renames.apply(own_name);
            whole
                .benchmarks
                .entry(newest_name.clone())
                .or_insert(*process);
            own_names.insert(newest_name, own_name.clone());
        }
        listings.push(Listing {
            cells: &part.cells,
            own_names,
        });

        if let Err(problem) = &part.contents {
            part.fail_cells(problem, &mut whole.failures);
        }
        // The ingredients are those of the last commit that has built the library.
        if whole.paths.is_empty() {
            whole.ingredients = library.ingredients;
        }
        whole.paths.extend(library.paths);
        whole.failures.extend(library.failures);
    }
    for listing in &listings {
        record_lacks(&mut whole, listing);
    }
    let is_in_no_cell = whole.paths.is_empty() && whole.failures.is_empty();
    if is_in_no_cell { None } else { Some(whole) }
}

/// Records which of the library's benchmarks a commit lacks or has under another name, for each of
/// its cells that did not fail. Measuring can then ask each commit for a benchmark by its own name,
/// and a new or removed one is no failure.
fn record_lacks(library: &mut Library, listing: &Listing) {
    let mut lacks = BTreeMap::new();
    for name in library.benchmarks.keys() {
        let own_name = listing.own_names.get(name);
        if own_name != Some(name) {
            lacks.insert(name.clone(), own_name.cloned());
        }
    }
    if lacks.is_empty() {
        return;
    }
    for cell in listing.cells {
        if !library.failures.contains_key(cell) {
            library.lacks.insert(cell.clone(), lacks.clone());
        }
    }
}

/// Merges the builds of one program from all commits. The cells of a commit that lacks the program
/// get a failure that says so.
fn join_program(program: &Program, parts: &[Part]) -> BuiltProgram {
    let mut whole = program.unbuilt();
    for part in parts {
        let programs = match &part.contents {
            Ok(contents) => &contents.programs,
            Err(problem) => {
                part.fail_cells(problem, &mut whole.failures);
                continue;
            }
        };
        let Some(own) = programs.iter().find(|built| built.name == whole.name) else {
            part.fail_cells(&Problem::not_in_commit(), &mut whole.failures);
            continue;
        };
        whole.cells.extend(own.cells.clone());
        whole.failures.extend(own.failures.clone());
        whole.cupti.extend_from_slice(&own.cupti);
    }
    // These are the CUPTI libraries that trace the program, which commits may share.
    whole.cupti = whole.cupti.into_iter().unique().collect();
    whole
}
