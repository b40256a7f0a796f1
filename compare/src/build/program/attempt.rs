//! One run of a project's build, from a fresh copy to its products.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use itertools::Itertools;
use model::problem::Problem;
use toolkits::Library;

use super::builder::Builder;
use super::linker::{self, Links};
use super::nvcc::{self, CallRecord};
use super::products::{FileTimes, Harvest, Products};
use super::sandbox::Sandbox;
use super::stand_in::{StandIn, redirect, settle_native};
use super::system::System;
use super::{confirm, remarks};
use crate::build::cost::{self, Cost, Failure};
use crate::build::nvcc::Cache;
use crate::plan::Variant;
use crate::scratch::Scratch;
use crate::snapshot::{self, CopyOptions};

/// What an attempt is given beside the project's sources and the toolkit.
pub struct Provisions<'a> {
    /// The names of CUDA libraries.
    pub libraries: &'a [String],
    /// Compiled files, by their paths in the snapshot.
    pub prebuilt: &'a BTreeSet<PathBuf>,
}

pub struct Attempt {
    pub outcome: Result<Products, Problem>,
    /// Those of the withheld files that the build made, or set out to make.
    pub made: BTreeSet<PathBuf>,
    /// What a command that failed has printed.
    pub log: String,
    /// Whether nvcc refused a source, which no further file would mend.
    pub failed_to_compile: bool,
}

/// What the build's commands did.
#[derive(Default)]
struct Observed {
    costs: Vec<Cost>,
    calls: Vec<CallRecord>,
    links: Links,
    failure: Option<Failure>,
}

/// The folders of one attempt.
struct Workspace<'a> {
    builder: &'a Builder<'a>,
    stand_in: StandIn,
    /// It stands for the snapshot's root.
    place: PathBuf,
    /// The copy of the program's `source`.
    copy: PathBuf,
    system: System<'a>,
    /// What `{build}` stands for.
    output: PathBuf,
}

/// `withheld` are the compiled files of which the caller wants to know whether the build makes them.
pub fn run(builder: &Builder, provisions: &Provisions, withheld: &BTreeSet<PathBuf>) -> Result<Attempt> {
    let Builder { program, snapshot, source, variant, tools, store, .. } = builder;
    let libraries: Result<Vec<Library>, _> =
        provisions.libraries.iter().map(|name| store.library(&tools.toolkit, name)).collect();
    let libraries = match libraries {
        Ok(libraries) => libraries,
        Err(error) => {
            let outcome = Err(Problem::failed(error));
            return Ok(Attempt {
                outcome,
                made: withheld.clone(),
                log: String::new(),
                failed_to_compile: false,
            });
        }
    };
    let fetched = fetched_names(builder, provisions.libraries, &libraries);

    // Every commit is built at the same path, so that the same source gives the same binary.
    let at_any_commit = Variant { revision: None, ..Variant::clone(variant) }.name();
    let purpose =
        format!("{:?}", (store.cache_dir(), snapshot.origin.join(source), &program.name.0, at_any_commit));
    let scratch = Scratch::reserved(store.cache_dir(), &purpose)?;
    let cache = Cache::open(store.cache_dir())?;
    let sandbox =
        Sandbox::new(snapshot, source, scratch.path(), &cache.folder, !tools.toolkit.wrapper.is_empty())?;
    let workspace = Workspace::create(builder, scratch.path(), libraries, cache, provisions.prebuilt)?;
    let before = FileTimes::of(&workspace.product_folders());
    let observed = workspace.run_commands(&sandbox)?;

    let outputs: BTreeSet<&PathBuf> = observed.calls.iter().filter_map(|call| call.output.as_ref()).collect();
    let is_made = |path: &&PathBuf| {
        let place = workspace.place.join(path);
        place.symlink_metadata().is_ok()
            || outputs.iter().any(|output| snapshot::without_dots(output) == place)
    };
    let made = withheld.iter().filter(is_made).cloned().collect();
    let log = observed.failure.as_ref().map(|failure| failure.log.clone()).unwrap_or_default();
    let failed_to_compile =
        observed.failure.is_some() && observed.calls.iter().any(|call| call.failed_to_compile);
    let outcome = match (sandbox.complaint(&log, observed.failure.is_some()), &observed.failure) {
        (Some(complaint), failure) => {
            let log = failure.as_ref().map(|failure| failure.problem().log().to_owned()).unwrap_or_default();
            Err(Problem::Failed { reason: refusal(&complaint), log })
        }
        (None, Some(failure)) => Err(advised(failure.problem())),
        (None, None) => workspace
            .products(&before, &observed, provisions.prebuilt, &fetched)?
            .map_err(|complaint| Problem::failed(refusal(&complaint))),
    };
    let outcome = outcome.map(|products| Products { _scratch: Some(scratch.into()), ..products });
    Ok(Attempt { outcome, made, log, failed_to_compile })
}

/// Those libraries that the toolkit itself does not have.
fn fetched_names(builder: &Builder, names: &[String], libraries: &[Library]) -> Vec<String> {
    let is_fetched = |library: &Library| {
        library.include_dirs.iter().chain(&library.library_dirs).any(|folder| {
            folder.starts_with(builder.store.cache_dir()) && !folder.starts_with(&builder.tools.toolkit.root)
        })
    };
    names
        .iter()
        .zip(libraries)
        .filter(|(_, library)| is_fetched(library))
        .map(|(name, _)| name.clone())
        .collect()
}

impl<'a> Workspace<'a> {
    fn create(
        builder: &'a Builder<'a>,
        scratch: &Path,
        libraries: Vec<Library>,
        cache: Cache,
        prebuilt: &BTreeSet<PathBuf>,
    ) -> Result<Self> {
        let stand_in = StandIn::create(scratch, builder, libraries, cache)?;
        let rewrite =
            |text: &str| settle_native(&redirect(text, &stand_in.root), &stand_in.recipe).into_owned();
        let options = CopyOptions {
            prebuilt: prebuilt.clone(),
            edits: Some(&builder.plan.edits),
            rewrite: Some(&rewrite),
        };
        let place = scratch.join("source");
        let copy = builder.snapshot.copy(builder.source, &place, &options)?;
        let system = System::of(builder.program, &builder.top())?;
        let output = system.output_folder(&copy.join(&builder.program.folder.0), scratch);
        Ok(Self { builder, stand_in, place, copy, system, output })
    }

    /// The folder of the copy in which the build starts.
    fn top(&self) -> PathBuf {
        snapshot::without_dots(&self.copy.join(&self.builder.program.folder.0))
    }

    /// A CMake project may put its executables beside its sources. A run sees both folders as one.
    fn product_folders(&self) -> Vec<PathBuf> {
        [self.output.clone()].into_iter().chain((self.system == System::CMake).then(|| self.top())).collect()
    }

    fn run_commands(&self, sandbox: &Sandbox) -> Result<Observed> {
        let top = self.top();
        let mut observed = Observed::default();
        for command in self.system.commands(self.builder.program, &top, &self.output, &self.stand_in)? {
            let outcome = cost::run(&sandbox.prepare(&command, &self.copy), sandbox.rules())?;
            // Only the last command's count, since those of a configure step only try the compiler out.
            observed.calls = nvcc::take_records(&self.stand_in.root);
            observed.links = linker::take_links(&self.stand_in.root);
            match outcome {
                Ok(cost) => observed.costs.push(cost),
                Err(failure) => {
                    observed.failure = Some(failure);
                    break;
                }
            }
        }
        Ok(observed)
    }

    /// The inner error says why the products are not the cell's.
    fn products(
        &self,
        before: &FileTimes,
        observed: &Observed,
        prebuilt: &BTreeSet<PathBuf>,
        fetched: &[String],
    ) -> Result<Result<Products, String>> {
        let Self { builder, stand_in, .. } = self;
        let Observed { calls, links, .. } = observed;
        let inputs: BTreeSet<&Path> =
            calls.iter().flat_map(|call| &call.inputs).map(PathBuf::as_path).collect();
        let read = inputs.iter().copied().chain(links.inputs.iter().map(PathBuf::as_path));
        if let Some(objection) =
            builder.variant.revision.as_ref().and_then(|revision| revision.objection(read))
        {
            return Ok(Err(objection));
        }
        let compiled_sources = self.compiled_sources(&inputs);
        let prebuilt = prebuilt.iter().map(|path| self.place.join(path)).collect_vec();
        let folders = &self.product_folders();
        let harvest = Harvest { builder, stand_in, folders, copy: &self.copy, links, prebuilt };
        let mut products = match harvest.collect(&before.products(folders))? {
            Ok(_) if calls.is_empty() => {
                return Ok(Err(format!("the build never called the cell's nvcc. {}", confirm::REMEDY)));
            }
            Ok(products) => products,
            Err(complaint) => return Ok(Err(complaint)),
        };

        let cost = Cost::total(&observed.costs);
        // CMake may have only repeated what it learnt of the stand-in.
        let cmake_chose = self.system == System::CMake && !builder.names_its_targets();
        products.commands =
            builder.commands(!cmake_chose && calls.iter().all(|call| call.changes.added.is_empty()))?;
        products.remarks = remarks::of(calls, builder, cmake_chose, &cost.log, &self.copy);
        if !fetched.is_empty() {
            products.remarks.changes.push(format!("completed the toolkit with {}", fetched.join(", ")));
        }
        let is_partial = calls.iter().any(|call| call.is_from_cache);
        products.cost = Some(Cost { is_partial, log: calls.iter().map(|call| &call.log).join(""), ..cost });
        Ok(Ok(Products { compiled_sources, ..products }))
    }

    /// The C, C++ and CUDA sources that the build read, by their paths in the snapshot. nvcc tells which it read,
    /// and for other compilers the time of access does, where the file system keeps one.
    fn compiled_sources(&self, read_by_nvcc: &BTreeSet<&Path>) -> BTreeSet<PathBuf> {
        let read_by_nvcc: BTreeSet<PathBuf> =
            read_by_nvcc.iter().flat_map(|path| path.canonicalize()).collect();
        let was_read = |path: &&Path| {
            let place = self.place.join(path);
            let accessed = place
                .symlink_metadata()
                .ok()
                .filter(|file| file.is_file())
                .and_then(|file| file.accessed().ok());
            place.canonicalize().is_ok_and(|real| read_by_nvcc.contains(&real))
                || accessed.is_some_and(|time| time > SystemTime::UNIX_EPOCH)
        };
        let sources = self.builder.snapshot.below(self.builder.source).map(|(path, _)| path);
        sources.filter(|path| snapshot::is_c_family(path)).filter(was_read).map(PathBuf::from).collect()
    }
}

fn refusal(complaint: &str) -> String {
    format!("refusing to compare: {complaint}")
}

fn advised(mut problem: Problem) -> Problem {
    if let Problem::Unbuilt { reason, .. } = &mut problem
        && ["No such file", "cannot find -l"].iter().any(|sign| reason.contains(sign))
        && !reason.contains("output file")
    {
        *reason += ". If what is missing lies above `source`, point `source` higher and set `folder`";
    }
    problem
}
