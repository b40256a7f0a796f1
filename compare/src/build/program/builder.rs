//! All that one cell's build of a project depends on.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::python::Interpreter;
use toolkits::Store;

use super::system::{self, System};
use crate::build::nvcc::FLAG_VARIABLES;
use crate::matrix::Program;
use crate::plan::{Plan, Tools, Variant};
use crate::snapshot::Snapshot;

pub struct Builder<'a> {
    pub program: &'a Program,
    pub snapshot: &'a Snapshot,
    /// The program's `source`, as a path in the snapshot.
    pub source: &'a Path,
    pub variant: &'a Variant,
    pub tools: &'a Tools,
    pub python: Option<&'a Interpreter>,
    pub plan: &'a Plan,
    pub store: &'a Store,
}

impl Builder<'_> {
    /// The snapshot's folder in which the build starts.
    pub fn top(&self) -> PathBuf {
        self.snapshot.root.join(self.source).join(&self.program.folder.0)
    }

    /// How to build it by hand. `has_own_targets` leaves the architectures to the project.
    pub fn commands(&self, has_own_targets: bool) -> Result<Vec<String>> {
        let mut recipe = self.variant.recipe(self.tools);
        if has_own_targets {
            recipe.targets.clear();
        }
        Ok(System::of(self.program, &self.top())?.commands_to_show(self.program, &recipe))
    }

    /// Whether its build files or options name the architecture of every target.
    pub fn names_its_targets(&self) -> bool {
        let mut texts = self.snapshot.build_files(self.source).collect_vec();
        texts.extend(self.program.options.0.iter().chain(&self.program.build).cloned());
        texts.extend(std::env::var("CUDAARCHS").map(|archs| format!("CUDAARCHS={archs}")));
        texts.extend(FLAG_VARIABLES.into_iter().flat_map(std::env::var));
        self.tools.targets.iter().all(|target| texts.iter().any(|text| system::names_target(text, target)))
    }
}
