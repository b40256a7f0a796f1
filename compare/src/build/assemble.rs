//! Lays built libraries out as a bundle, and asks each what it holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::{Itertools, iproduct};
use launch_probe::protocol::{Listing, Request};
use rayon::prelude::*;

use super::{Linked, elf};
use crate::bundle::{Bundle, Contents, Library, Manifest, Staging};
use crate::error::{bad_input, suggest};
use crate::files::{self, Stored};
use crate::plan::{Module, Plan};
use crate::result::Problem;
use crate::worker::{Launch, Worker};

/// Sources larger than this are data, and are not kept with a result.
const SOURCE_LIMIT: u64 = 1_000_000;

/// `linked` has an entry for each variant and module, variant by variant.
pub fn assemble(plan: &Plan, linked: &[Result<Linked, Problem>], mut staging: Staging) -> Result<Bundle> {
    let placed: Vec<Result<String, Problem>> = (linked.iter())
        .map(|linked| match linked {
            Ok(linked) => place(linked, &mut staging).map(Ok),
            Err(problem) => Ok(Err(problem.clone())),
        })
        .try_collect()?;
    let listed: Vec<Result<(String, Listing), Problem>> = (placed.into_par_iter())
        .map(|path| path.and_then(|path| Ok((path.clone(), list(&staging.root().join(path), plan)?))))
        .collect();

    let mut libraries: IndexMap<&str, Library> = IndexMap::new();
    let mut offered = Vec::new();
    for ((variant, module), listed) in iproduct!(&plan.variants, &plan.modules).zip(listed) {
        let library = libraries.entry(&module.name).or_insert_with(|| Library::named(&module.name));
        if let Ok((_, listing)) = &listed {
            offered.extend(listing.benchmarks.iter().map(|benchmark| benchmark.name.clone()));
            add_benchmarks(library, module, listing, plan)?;
        }
        for cell in plan.design.cells.iter().filter(|cell| variant.builds(cell)) {
            match &listed {
                Ok((path, _)) => drop(library.paths.insert(cell.name.clone(), path.clone())),
                Err(problem) => drop(library.failures.insert(cell.name.clone(), problem.clone())),
            }
        }
    }
    let mut libraries: Vec<Library> = libraries.into_values().collect();
    libraries.retain(|library| !library.benchmarks.is_empty() || library.paths.is_empty());
    check_names(&libraries, &offered, plan)?;

    let contents = Contents { libraries, sources: sources(plan, linked), revision: revision(&plan.folder) };
    staging.finish(Manifest {
        format: Manifest::new_stamp(),
        design: plan.design.clone(),
        contents,
        budget: plan.budget,
        timeout: plan.timeout,
        files: BTreeMap::new(),
    })
}

fn place(linked: &Linked, staging: &mut Staging) -> Result<String> {
    let (variant, module) = (linked.job.variant, linked.job.module);
    for (name, library) in elf::libraries_to_carry(&linked.library, &linked.job.library_folders())? {
        staging.add(&format!("cells/{}/@lib/{name}", variant.toolkit), &library)?;
    }
    let path = format!("cells/{}/{}/{}.so", variant.toolkit, variant.flag_set, module.name);
    staging.add(&path, &linked.library)?;
    Ok(path)
}

fn list(library: &Path, plan: &Plan) -> Result<Listing, Problem> {
    let launch = Launch { library, env: Vec::new(), slot: 0, patience: plan.timeout.0 };
    let mut worker = Worker::start(&launch).map_err(Problem::failed)?;
    worker.ask(&Request::List).map_err(|fault| worker.problem(fault))
}

fn add_benchmarks(library: &mut Library, module: &Module, listing: &Listing, plan: &Plan) -> Result<()> {
    let source = module.sources[0].display();
    if let Some(name) = listing.benchmarks.iter().map(|benchmark| &benchmark.name).duplicates().next() {
        return Err(bad_input!("{source} registers `{name}` twice; give each benchmark a name of its own"));
    }
    if listing.benchmarks.is_empty() {
        return Err(bad_input!(
            "{source} registers no benchmark; include <cuda_compare.h> and add CUDA_COMPARE_BENCHMARK(\"name\", \
             function), as docs/kernels.md shows"
        ));
    }
    for benchmark in
        listing.benchmarks.iter().filter(|found| plan.selection.wants(&found.name, module.built_in))
    {
        library.benchmarks.entry(benchmark.name.clone()).or_insert(benchmark.process);
    }
    Ok(())
}

fn check_names(libraries: &[Library], offered: &[String], plan: &Plan) -> Result<()> {
    if let Some(name) = libraries.iter().flat_map(|library| library.benchmarks.keys()).duplicates().next() {
        return Err(bad_input!("two benchmarks are named `{name}`; give each a name of its own"));
    }
    match plan.selection.only.first() {
        Some(glob) if libraries.is_empty() => {
            let advice = suggest(glob, offered.iter().map(String::as_str).unique());
            Err(bad_input!("no benchmark matches `{glob}`; {advice}"))
        }
        _ => Ok(()),
    }
}

/// The text of each source and local header, under a name that does not tell where it was kept.
fn sources(plan: &Plan, linked: &[Result<Linked, Problem>]) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for module in &plan.modules {
        let built = || linked.iter().flatten().filter(|linked| linked.job.module.name == module.name);
        let read = built().flat_map(|linked| &linked.objects).flat_map(|object| &object.inputs);
        let read =
            read.map(|(path, _)| path).unique().filter_map(|path| plan.folder.join(path).canonicalize().ok());
        let (support, cache) = (real(&module.support), real(&module.support.join("../../..")));
        let toolkits = built().map(|linked| real(&linked.job.nvcc.tools.toolkit.root)).collect_vec();
        let foreign = toolkits.into_iter().chain([cache, "/usr".into()]).collect_vec();
        let (ours, others): (Vec<PathBuf>, Vec<PathBuf>) = read.partition(|path| path.starts_with(&support));
        let local =
            |path: &PathBuf| module.sources.contains(path) || !foreign.iter().any(|f| path.starts_with(f));
        let theirs = others.into_iter().filter(local).collect_vec();

        let top = theirs.first().and_then(|first| {
            first.ancestors().skip(1).find(|folder| theirs.iter().all(|path| path.starts_with(folder)))
        });
        let groups = [("cuda-compare", Some(support.as_path()), &ours), (&module.name, top, &theirs)];
        for (prefix, top, paths) in groups {
            for path in paths {
                let name = top.and_then(|top| path.strip_prefix(top).ok());
                if let (Some(name), Ok(text)) = (name, files::read_text(path, SOURCE_LIMIT)) {
                    texts.insert(format!("{prefix}/{}", name.display()), text);
                }
            }
        }
    }
    texts
}

fn revision(folder: &Path) -> Option<String> {
    let git = |arguments: &[&str]| {
        // Without this, `git status` refreshes the index, which writes in the user's tree.
        let output =
            Command::new("git").arg("--no-optional-locks").args(arguments).current_dir(folder).output();
        output.ok().filter(|output| output.status.success()).map(|output| output.stdout)
    };
    let commit = String::from_utf8(git(&["rev-parse", "--short=12", "HEAD"])?).ok()?;
    let clean = git(&["status", "--porcelain", "--untracked-files=no", "."])?.is_empty();
    Some(format!("{}{}", commit.trim(), if clean { "" } else { "-dirty" }))
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.to_owned())
}
