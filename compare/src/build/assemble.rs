//! Lays built libraries out as a bundle, and asks each what it holds.

use std::path::Path;

use anyhow::Result;
use cuda_shim::Benchmark;
use indexmap::IndexMap;
use itertools::{Itertools, iproduct};
use launch_probe::protocol::Request;
use machine_code::elf;
use model::bundle::{Contents, Library};
use model::error::{bad_input, suggest};
use model::problem::Problem;
use rayon::prelude::*;

use super::libraries::Linked;
use super::program::SharedLibrary;
use super::{Built, LinkedFile, sources};
use crate::bundle::Staging;
use crate::plan::{Module, Plan};
use crate::worker::{Worker, WorkerSpec};

/// `linked` has an entry for each variant and module, variant by variant.
pub fn assemble(plan: &Plan, linked: &[Result<Linked, Problem>], staging: &mut Staging) -> Result<Built> {
    let placed: Vec<Result<String, Problem>> = (linked.iter())
        .map(|linked| match linked {
            Ok(linked) => place(linked, staging).map(Ok),
            Err(problem) => Ok(Err(problem.clone())),
        })
        .try_collect()?;
    let listed: Vec<Result<_, Problem>> = (placed.into_par_iter())
        .map(|path| path.and_then(|path| Ok((path.clone(), list(&staging.root().join(path), plan)?))))
        .collect();

    let mut libraries: IndexMap<&str, Library> = IndexMap::new();
    let mut offered = Vec::new();
    for ((variant, module), listed) in iproduct!(&plan.variants, &plan.modules).zip(listed) {
        let library = libraries.entry(&module.name).or_insert_with(|| Library::named(&module.name));
        if let Ok((_, Some(listing))) = &listed {
            offered.extend(listing.iter().map(|benchmark| benchmark.name.clone()));
            add_benchmarks(library, module, listing, plan)?;
        }
        for cell in plan.design.cells.iter().filter(|cell| variant.builds(cell)) {
            match &listed {
                Ok((path, _)) => drop(library.paths.insert(cell.id.clone(), path.clone())),
                Err(problem) => drop(library.failures.insert(cell.id.clone(), problem.clone())),
            }
        }
    }
    let mut libraries: Vec<Library> = libraries.into_values().collect();
    libraries.retain(|library| plan.code_only || !library.benchmarks.is_empty() || library.paths.is_empty());

    let mut contents = Contents::default();
    for library in &mut libraries {
        let built =
            linked.iter().flatten().filter(|linked| linked.job.module.name == library.name).collect_vec();
        library.ingredients = sources::collect(&built, &mut contents.sources);
    }
    let linked_file = |linked: &Linked| LinkedFile {
        library: linked.job.module.name.clone(),
        cells: plan.cells_of(linked.job.variant),
        path: staging.root().join(path_in_bundle(linked)),
        toolkit: Some(linked.job.nvcc.tools.toolkit.clone()),
        cost: Some(linked.cost.clone()),
    };
    let linked_files = linked.iter().flatten().map(linked_file).collect();
    Ok(Built { contents: Contents { libraries, ..contents }, linked_files, offered, ..Built::default() })
}

fn path_in_bundle(linked: &Linked) -> String {
    format!("cells/{}/{}.so", linked.job.variant.folder(), linked.job.module.name)
}

fn place(linked: &Linked, staging: &mut Staging) -> Result<String> {
    let variant = linked.job.variant;
    let libraries = elf::libraries_to_carry(&linked.library, &linked.job.library_folders())?;
    let libraries = libraries.into_iter().map(|(name, path)| SharedLibrary { name, path }).collect_vec();
    for SharedLibrary { name, path } in super::install::with_swaps(&libraries, linked.job.nvcc.tools)? {
        staging.add(&format!("cells/{}{}/@lib/{name}", variant.toolkit, variant.commit_mark()), &path)?;
    }
    let path = path_in_bundle(linked);
    staging.add(&path, &linked.library)?;
    Ok(path)
}

fn list(library: &Path, plan: &Plan) -> Result<Option<Vec<Benchmark>>, Problem> {
    if plan.code_only {
        return Ok(None);
    }
    let spec = WorkerSpec { libraries: &[library], env: Vec::new(), cpu: 0, patience: plan.timeout.0 };
    let mut worker = Worker::start(&spec).map_err(Problem::failed)?;
    worker.ask(0, &Request::List).map(Some).map_err(|fault| worker.problem(fault))
}

fn add_benchmarks(library: &mut Library, module: &Module, listing: &[Benchmark], plan: &Plan) -> Result<()> {
    let source = module.sources[0].display();
    if let Some(name) = listing.iter().map(|benchmark| &benchmark.name).duplicates().next() {
        return Err(bad_input!("{source} registers `{name}` twice; give each benchmark a name of its own"));
    }
    if listing.is_empty() {
        return Err(bad_input!(
            "{source} registers no benchmark; include <cuda_compare.h> and add CUDA_COMPARE_BENCHMARK(\"name\", \
             function), as docs/kernels.md shows. To compare only its code, use `cuda-compare explain`"
        ));
    }
    for benchmark in listing.iter().filter(|found| plan.selection.wants(&found.name, module.built_in)) {
        library.benchmarks.entry(benchmark.name.clone()).or_insert(benchmark.process);
    }
    Ok(())
}

pub fn check_names(libraries: &[Library], offered: &[String], plan: &Plan) -> Result<()> {
    let programs = plan.programs.iter().map(|program| &program.name.0);
    if let Some(name) =
        libraries.iter().flat_map(|library| library.benchmarks.keys()).chain(programs).duplicates().next()
    {
        return Err(bad_input!("two benchmarks are named `{name}`; give each a name of its own"));
    }
    match plan.selection.only.first() {
        Some(glob) if libraries.is_empty() && plan.programs.is_empty() => {
            let advice = suggest(glob, offered.iter().map(String::as_str).unique());
            Err(bad_input!("no benchmark matches `{glob}`; {advice}"))
        }
        _ => Ok(()),
    }
}
