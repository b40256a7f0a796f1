//! What is kept of the generated code, and how kernels are named and matched.

mod binary;
pub mod matching;
pub mod mix;
pub mod names;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::CellId;
use crate::cuda::Arch;
use crate::metric::Metric;
use crate::quantity::Percent;
pub use binary::{Binary, Figures, Kernel, best_for};

/// All that bundles and results keep of the generated code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Code {
    pub builds: Vec<Build>,
    pub diffs: Vec<Diff>,
    pub limits: Limits,
    pub trials: Vec<Trial>,
}

/// One binary of one cell. It is compared with the baseline's of the same `library`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Build {
    pub cell: CellId,
    pub library: String,
    pub binary: Binary,
    pub seconds: Option<f64>,
    pub peak_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    pub cell: CellId,
    pub baseline: CellId,
    pub library: String,
    pub kernel: String,
    pub arch: Arch,
    /// Unified, of normalised SASS. Empty if only register numbers or scheduling differ.
    pub text: String,
    pub omitted_lines: usize,
}

/// How much generated code may grow before `--gate` fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// `false` forbids a kernel to spill more than in the baseline.
    pub new_spills: Option<bool>,
    /// Of each kernel.
    pub registers: Option<Percent>,
    pub instructions: Option<Percent>,
    /// Of each binary.
    pub size: Option<Percent>,
}

impl Limits {
    pub fn is_set(&self) -> bool {
        self.concern_kernels() || self.size.is_some()
    }

    pub fn concern_kernels(&self) -> bool {
        self.new_spills == Some(false) || self.registers.or(self.instructions).is_some()
    }
}

/// A cell that was added to test an explanation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    /// `cell` is the cell `of`, built with further flags.
    Remedy { cell: CellId, of: CellId, flags: Vec<String> },
    /// `cell` is the front end of `old` with the ptxas of `new`.
    Stage { cell: CellId, old: CellId, new: CellId },
}

impl Trial {
    pub fn cell(&self) -> &CellId {
        let (Self::Remedy { cell, .. } | Self::Stage { cell, .. }) = self;
        cell
    }
}

impl Code {
    /// Whether this binary has a kernel that `pattern` names.
    pub fn holds(&self, cell: &CellId, library: &str, pattern: &str) -> bool {
        let kernels = self
            .builds_of(cell)
            .filter(|build| build.library == library)
            .flat_map(|build| &build.binary.kernels);
        !names::select(kernels.collect(), pattern, |kernel| &kernel.name).is_empty()
    }

    pub fn diffs_of(&self, baseline: &CellId, cell: &CellId, pattern: &str) -> Vec<&Diff> {
        let diffs = self.diffs.iter().filter(|diff| diff.baseline == *baseline && diff.cell == *cell);
        names::select(diffs.collect(), pattern, |diff| &diff.kernel)
    }

    /// The baseline's name for each kernel that CUB or Thrust spells differently in `cell`.
    pub fn baseline_names(&self, baseline: &CellId, cell: &CellId) -> BTreeMap<String, String> {
        let mut names = BTreeMap::new();
        for (old, new) in self.shared_builds(baseline, cell) {
            let views = matching::views(&old.binary, &new.binary, &[]);
            for (old_arch, new_arch) in views.iter().filter_map(|view| view.old.zip(view.new)) {
                let matched =
                    matching::pair_up(old.binary.kernels_for(old_arch), new.binary.kernels_for(new_arch));
                let renamed = matched.both.into_iter().filter(|(old, new)| old.name != new.name);
                names.extend(renamed.map(|(old, new)| (new.name.clone(), old.name.clone())));
            }
        }
        names
    }

    pub fn builds_of<'a>(&'a self, cell: &CellId) -> impl Iterator<Item = &'a Build> {
        self.builds.iter().filter(move |build| build.cell == *cell)
    }

    /// The binaries that both cells have.
    pub fn shared_builds<'a>(&'a self, old: &CellId, new: &CellId) -> Vec<(&'a Build, &'a Build)> {
        let partner = |build: &Build| self.builds_of(new).find(|other| other.library == build.library);
        self.builds_of(old).filter_map(|build| Some((build, partner(build)?))).collect()
    }
}

/// By kernel, for those that `only` names; the largest where there are several architectures.
pub fn figure(code: &Code, cell: &CellId, metric: &Metric, only: &str) -> BTreeMap<String, u64> {
    let kernels = code.builds_of(cell).flat_map(|build| &build.binary.kernels).collect();
    let mut found = BTreeMap::new();
    for kernel in names::select(kernels, only, |kernel| &kernel.name) {
        let value = match metric {
            Metric::Registers => Some(kernel.figures.registers),
            Metric::SpillBytes => kernel.figures.spill_bytes,
            Metric::Instructions => Some(kernel.figures.instructions),
            Metric::StackBytes => kernel.figures.stack_bytes,
            _ => None,
        };
        if let Some(value) = value {
            let most = found.entry(kernel.label()).or_insert(0);
            *most = u64::from(value).max(*most);
        }
    }
    found
}
