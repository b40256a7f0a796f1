//! Compiles and links the libraries of benchmarks: the probes, and the user's `.cu` files.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use itertools::Itertools;
use machine_code::elf;
use model::problem::Problem;
use model::quantity::count;
use rayon::prelude::*;

use super::cost::{self, Cost};
use super::job::{Compile, Job};
use super::nvcc::{Cache, Preprocessed};
use crate::bundle::LIBRARY_PATH;
use crate::interrupt;
use crate::progress::Status;

/// A library, and what it was made of.
pub struct Linked<'a> {
    pub job: &'a Job<'a>,
    pub library: PathBuf,
    pub cost: Cost,
    /// Its sources, and every header that they include.
    pub inputs: BTreeSet<PathBuf>,
}

/// Where libraries are built, and who is told of it.
pub struct Workbench<'a> {
    pub cache: &'a Cache,
    /// It holds the objects and the libraries.
    pub scratch: &'a Path,
    pub status: &'a Status,
    /// Ends the line "Compiling 3 files for …".
    pub purpose: String,
}

struct Object {
    path: PathBuf,
    inputs: BTreeSet<PathBuf>,
    cost: Cost,
}

/// An object, after the cache has been asked for it.
struct Lookup<'a> {
    compile: &'a Compile<'a>,
    path: PathBuf,
    preprocessed: Option<Preprocessed>,
    /// Set if the cache had it.
    cost: Option<Cost>,
}

type Objects<'a> = HashMap<&'a str, Result<Object, Problem>>;

impl Workbench<'_> {
    /// Returns a library for each job, and how many files had to be compiled.
    pub fn build<'j>(
        &self,
        jobs: &'j [Result<Job<'j>, Problem>],
    ) -> Result<(Vec<Result<Linked<'j>, Problem>>, usize)> {
        // The modules of one variant share the shim's object.
        let compiles = jobs.iter().flatten().flat_map(|job| &job.compiles).unique_by(|compile| &compile.name);
        self.status.show("preprocessing".into());
        let lookups: Vec<Lookup> =
            compiles.collect_vec().into_par_iter().map(|compile| self.look_up(compile)).collect();
        anyhow::ensure!(!interrupt::interrupted(), "interrupted");

        let missing = lookups.iter().filter(|lookup| lookup.cost.is_none()).count();
        if missing > 0 {
            self.status.say(format_args!("Compiling {} for {}", count(missing, "file"), self.purpose));
        }
        let started = AtomicUsize::new(0);
        let objects = lookups.into_iter().par_bridge().map(|lookup| {
            if lookup.cost.is_none() {
                let number = started.fetch_add(1, Ordering::Relaxed) + 1;
                self.status.show(format!("compiling {number} of {missing}"));
            }
            Ok((lookup.compile.name.as_str(), self.compile(lookup)?))
        });
        let objects: Objects = objects.collect::<Result<_>>()?;

        self.status.show("linking".into());
        let linked = jobs.par_iter().enumerate().map(|(index, job)| match job {
            Ok(job) => link(job, &objects, self.scratch.join(format!("{index}.so"))),
            Err(problem) => Ok(Err(problem.clone())),
        });
        Ok((linked.collect::<Result<_>>()?, missing))
    }

    fn look_up<'c>(&self, compile: &'c Compile<'c>) -> Lookup<'c> {
        let path = self.scratch.join(format!("{}.o", compile.name));
        let preprocessed = if interrupt::interrupted() {
            None
        } else {
            Preprocessed::of(&compile.call(&path), Some(self.scratch))
        };
        let cost = preprocessed.as_ref().and_then(|preprocessed| self.cache.restore(preprocessed));
        Lookup { compile, path, preprocessed, cost }
    }

    fn compile(&self, lookup: Lookup) -> Result<Result<Object, Problem>> {
        let Lookup { compile, path, preprocessed, cost } = lookup;
        let cost = match cost {
            Some(cost) => cost,
            None => match cost::run(&compile.call(&path).command(), None)? {
                Ok(cost) => {
                    if let Some(preprocessed) = &preprocessed {
                        self.cache.keep(preprocessed, &cost);
                    }
                    cost
                }
                Err(failure) => return Ok(Err(failure.problem())),
            },
        };
        let mut inputs = preprocessed.map(|preprocessed| preprocessed.inputs).unwrap_or_default();
        inputs.insert(compile.source.clone());
        Ok(Ok(Object { path, inputs, cost }))
    }
}

fn link<'j>(job: &'j Job<'j>, objects: &Objects, library: PathBuf) -> Result<Result<Linked<'j>, Problem>> {
    let own: Result<Vec<&Object>, &Problem> =
        job.compiles.iter().map(|compile| objects[compile.name.as_str()].as_ref()).collect();
    let own = match own {
        Ok(own) => own,
        Err(problem) => return Ok(Err(problem.clone())),
    };
    let inputs: BTreeSet<PathBuf> = own.iter().flat_map(|object| &object.inputs).cloned().collect();
    let revision = job.variant.revision.as_ref();
    if let Some(objection) =
        revision.and_then(|revision| revision.objection(inputs.iter().map(PathBuf::as_path)))
    {
        return Ok(Err(Problem::failed(objection)));
    }
    let paths = own.iter().map(|object| object.path.clone()).collect_vec();
    let linking = match cost::run(&job.link_command(&paths, &library), None)? {
        Ok(cost) => cost,
        Err(failure) => return Ok(Err(failure.problem())),
    };
    elf::set_library_path(&library, LIBRARY_PATH)?;
    let cost = Cost::total(own.iter().map(|object| &object.cost).chain([&linking]));
    Ok(Ok(Linked { job, library, cost, inputs }))
}
