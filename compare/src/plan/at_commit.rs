//! The part of a plan that one commit builds, with its paths led into that commit's files.

use anyhow::Result;
use itertools::Itertools;

use super::{Module, Plan, Variant};
use crate::commits::Revision;
use crate::matrix::Program;
use crate::snapshot::Snapshot;

impl Plan {
    pub fn revisions(&self) -> Vec<&Revision> {
        self.variants
            .iter()
            .flat_map(|variant| &variant.revision)
            .unique_by(|revision| &revision.name)
            .collect()
    }

    /// Without the modules and programs that the commit does not have.
    pub fn at(&self, commit: &Snapshot) -> Result<Self> {
        let redirected =
            |words: &[String]| words.iter().map(|word| commit.redirect_paths(word)).collect_vec();
        let own_variants = self.variants.iter().filter(|variant| variant.revision == commit.revision);
        let variants =
            own_variants.map(|variant| Variant { flags: redirected(&variant.flags), ..variant.clone() });

        let mut modules = Vec::new();
        for module in &self.modules {
            let sources = module.sources.iter().filter_map(|source| commit.find(source)).collect_vec();
            let include =
                module.include.iter().map(|folder| commit.find(folder).unwrap_or(folder.clone())).collect();
            if module.built_in {
                modules.push(module.clone());
            } else if !sources.is_empty() {
                modules.push(Module { sources, include, flags: redirected(&module.flags), ..module.clone() });
            }
        }

        let is_in_commit = |program: &&Program| {
            let source = program.source_in(&self.matrix_folder);
            // One that the checkout lacks too is a mistake in the matrix, which building it reports.
            commit.place_of(&source).join(&program.folder.0).is_dir()
                || !source.join(&program.folder.0).is_dir()
        };
        let programs = self.programs.iter().filter(is_in_commit).cloned().collect();
        let folder = commit.place_of(&self.matrix_folder);
        fs_err::create_dir_all(&folder)?;
        Ok(Self { variants: variants.collect(), modules, programs, folder, ..self.clone() })
    }
}
