//! Builds every module of a plan in every variant, in parallel and through the cache, into a bundle.

mod assemble;
mod commits;
mod cost;
mod fingerprint;
mod inspect;
mod install;
mod job;
mod kit;
mod libraries;
mod lines;
mod nvcc;
mod paths;
mod program;
mod project_files;
mod renames;
mod session;
mod sources;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use itertools::iproduct;
use model::bundle::{Contents, Kit, Manifest};
use model::code::Code;
use model::problem::Problem;
use model::quantity::count;
use model::stored::Stored;
use toolkits::Store;

use crate::bundle::{Bundle, Staging};
use crate::plan::{Module, Plan};
use crate::progress::Status;
use crate::scratch::Scratch;
use crate::snapshot::Snapshots;
pub use inspect::{LinkedFile, cuobjdump, inspect, remembered, toolkit_for};
use job::Job;
use libraries::{Linked, Workbench};
pub use lines::add_lines;
pub use program::{CMAKE_BUILD, System, declares_project, nvcc as stand_in_nvcc, redirect};
pub use session::Session;

/// What all the steps of building one commit, or the files as they lie, have in common.
struct Context<'a> {
    plan: &'a Plan,
    session: &'a Session,
    snapshots: &'a Snapshots,
    store: &'a Store,
    status: &'a Status,
}

/// One job for each variant and module, variant by variant.
fn jobs<'a>(plan: &'a Plan, modules: &'a [Module], store: &Store) -> Vec<Result<Job<'a>, Problem>> {
    iproduct!(&plan.variants, modules)
        .map(|(variant, module)| Job::new(variant, module, plan, store))
        .collect()
}

/// What a plan, or its part for one commit, has added to a bundle.
#[derive(Default)]
struct Built {
    contents: Contents,
    linked_files: Vec<LinkedFile>,
    /// The benchmarks that the libraries hold, wanted or not.
    offered: Vec<String>,
    kit: Option<Kit>,
    compiled: usize,
}

/// A cell that does not build is recorded in the bundle, and the others go on.
pub fn build(plan: &Plan, store: &Store, destination: &Path) -> Result<Bundle> {
    build_in(&Session::for_one_bundle(store), plan, store, destination)
}

/// The same, as one of several builds.
pub fn build_in(session: &Session, plan: &Plan, store: &Store, destination: &Path) -> Result<Bundle> {
    // So that Ctrl-C leaves no half-made bundle.
    crate::interrupt::catch()?;
    let (mut staging, status, started) = (Staging::new(destination)?, Status::ticking(), Instant::now());
    let context = Context { plan, session, snapshots: &session.snapshots, store, status: &status };
    let Built { mut contents, linked_files, offered, kit, compiled } = match plan.revisions()[..] {
        [] => build_part(&context, &mut staging)?,
        _ => commits::build_each(&context, &mut staging)?,
    };
    assemble::check_names(&contents.libraries, &offered, plan)?;

    status.show("reading the generated code".into());
    let (code, notes) = inspect(&linked_files, &plan.design, !plan.code_only, store);
    contents.code = Code { limits: plan.limits.clone(), trials: plan.trials.clone(), ..code };
    contents.revision = crate::git::revision(&plan.folder);
    let sources = plan.modules.iter().flat_map(|module| module.sources.iter().chain(&module.include));
    paths::blame([store.cache_dir()].into_iter().chain(sources.map(AsRef::as_ref)), &mut contents);
    anyhow::ensure!(!crate::interrupt::interrupted(), "interrupted; what was compiled is kept");

    let (mut design, budget, timeout) = (plan.design.clone(), plan.budget, plan.timeout);
    design.notes.extend(notes);
    let bundle = staging.finish(Manifest {
        format: Manifest::new_stamp(),
        design,
        contents,
        budget,
        timeout,
        files: Default::default(),
        digest: String::new(),
        kit,
    })?;
    if compiled > 0 {
        status.say(format_args!("Built in {:.0} s", started.elapsed().as_secs_f64()));
    }
    Ok(bundle)
}

/// Builds the plan's libraries and programs from one state of the user's files.
fn build_part(context: &Context, staging: &mut Staging) -> Result<Built> {
    let Context { plan, snapshots, store, status, .. } = *context;
    let scratch = Scratch::new(store.cache_dir())?;
    let cells = count(plan.design.cells.len(), "cell");
    let workbench = Workbench {
        cache: &nvcc::Cache::open(store.cache_dir())?,
        scratch: scratch.path(),
        status,
        purpose: plan.revisions().first().map_or(cells, |revision| revision.name.clone()),
    };
    let mut modules = plan.modules.clone();
    loop {
        let jobs = jobs(plan, &modules, store);
        let (linked, compiled) = workbench.build(&jobs)?;
        if let Some(completed) = with_missing_libraries(&modules, &linked) {
            drop(linked);
            modules = completed;
            continue;
        }
        let programs = install::build_all(context, staging)?;
        let mut built = assemble::assemble(plan, &linked, staging)?;
        built.linked_files.splice(0..0, programs.linked_files);
        if plan.keeps_ingredients {
            let cupti = install::carry_cupti(&built.linked_files, store, staging)?;
            built.kit = Some(kit::pack(plan, &linked, cupti, snapshots, staging)?);
        }
        built.contents.programs = programs.programs;
        built.contents.fingerprints = programs.fingerprints;
        return Ok(Built { compiled, ..built });
    }
}

/// `None` if no failure names a library that its module does not have yet.
fn with_missing_libraries(modules: &[Module], linked: &[Result<Linked, Problem>]) -> Option<Vec<Module>> {
    let (mut completed, mut is_new) = (modules.to_vec(), false);
    for (index, problem) in
        linked.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref().err()?)))
    {
        let libraries = &mut completed[index % modules.len()].libraries;
        for name in toolkits::missing_libraries(problem.log()).into_iter().map(String::from) {
            if !libraries.contains(&name) {
                libraries.push(name);
                is_new = true;
            }
        }
    }
    is_new.then_some(completed)
}

/// The cells, and the commands that would build them.
pub fn dry_run(plan: &Plan, store: &Store) -> Result<String> {
    let mut lines = vec![format!("{}:", count(plan.design.cells.len(), "cell"))];
    for cell in &plan.design.cells {
        let mut facts = Vec::new();
        if let Some(built) = &cell.toolchain {
            facts.push(format!("nvcc {}, runtime {}", built.compiler, built.runtime));
            facts.push(format!("host compiler {}", built.host_compiler));
            facts.extend(built.targets.iter().map(ToString::to_string));
        }
        facts.extend(cell.env.iter().map(|(name, value)| format!("{name}={value}")));
        facts.extend((cell.id == plan.design.baseline).then(|| "the baseline".into()));
        lines.push(format!("  {}: {}", cell.id, facts.join(", ")));
    }
    for ((variant, module), job) in
        iproduct!(&plan.variants, &plan.modules).zip(jobs(plan, &plan.modules, store))
    {
        lines.push(format!("\n# {}: {}", variant.name(), module.name));
        match job {
            Ok(job) => lines.extend(job.commands()),
            Err(problem) => lines.push(format!("# {}", problem.reason())),
        }
    }
    lines.extend(install::dry_run(plan, store)?);
    Ok(lines.join("\n") + "\n")
}
