//! The part of a plan that one commit builds, with its paths redirected to that commit's files.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::{Module, Plan, Variant};
use crate::commits::Revision;
use crate::matrix::Program;
use crate::snapshot::Snapshot;

impl Plan {
    /// The commits that the plan compares, each once. It is empty if the files are built where they
    /// lie.
    pub(crate) fn revisions(&self) -> Vec<&Revision> {
        self.variants
            .iter()
            .filter_map(|variant| variant.revision.as_ref())
            .unique_by(|revision| &revision.name)
            .collect()
    }

    /// The part of the plan that is built from this commit, with its paths pointed at the commit's
    /// files and not at the user's checkout. It leaves out the benchmark sources and programs that
    /// the commit does not have.
    pub(crate) fn at_commit(&self, commit: &Snapshot) -> Result<Self> {
        let variants = self
            .variants
            .iter()
            .filter(|variant| variant.revision == commit.revision)
            .map(|variant| Variant {
                flags: redirect_flags(&variant.flags, commit),
                ..variant.clone()
            });
        let modules = self
            .modules
            .iter()
            .filter_map(|module| module_at(module, commit))
            .collect();
        let programs = self
            .programs
            .iter()
            .filter(|program| is_built_at(program, commit, &self.matrix_folder))
            .cloned()
            .collect();
        // nvcc runs in the matrix's folder, which the commit may not have yet.
        let folder = commit.place_of(&self.matrix_folder);
        fs_err::create_dir_all(&folder)?;
        Ok(Self {
            variants: variants.collect(),
            modules,
            programs,
            folder,
            ..self.clone()
        })
    }
}

/// Points the paths in `flags` that name the user's files at the commit's.
fn redirect_flags(flags: &[String], commit: &Snapshot) -> Vec<String> {
    flags
        .iter()
        .map(|flag| commit.redirect_paths(flag))
        .collect()
}

/// The same library of benchmarks, to be built from the commit's files in place of the user's
/// checkout. `None` if the commit has none of its sources.
fn module_at(module: &Module, commit: &Snapshot) -> Option<Module> {
    // The built-in probes come with cuda-compare, and are the same at every commit.
    if module.built_in {
        return Some(module.clone());
    }
    let sources = module
        .sources
        .iter()
        .filter_map(|source| commit.find(source))
        .collect_vec();
    if sources.is_empty() {
        return None;
    }
    // An include folder that the commit lacks is still read from where the matrix names it.
    let include = module
        .include
        .iter()
        .map(|folder| commit.find(folder).unwrap_or(folder.clone()))
        .collect();
    Some(Module {
        sources,
        include,
        flags: redirect_flags(&module.flags, commit),
        ..module.clone()
    })
}

/// Whether the program belongs in the commit's part of the plan.
fn is_built_at(program: &Program, commit: &Snapshot, matrix_folder: &Path) -> bool {
    let source = program.source_in(matrix_folder);
    let is_in_commit = commit.place_of(&source).join(&program.folder.0).is_dir();
    // A folder that the checkout lacks too is a mistake in the matrix, which the build reports.
    is_in_commit || !source.join(&program.folder.0).is_dir()
}
