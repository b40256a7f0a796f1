//! What is kept of the generated code, and how kernels are named and matched.

mod binary;
pub mod matching;
pub mod mix;
pub mod names;
mod region;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::CellId;
use crate::cuda::Arch;
use crate::metric::{BUILD_TIME, Metric, SIZE};
use crate::quantity::Percent;
pub use binary::{Binary, Figures, Kernel, best_for};
pub use region::{Output, Region};

/// All that bundles and results keep of the generated code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Code {
    pub builds: Vec<Build>,
    pub diffs: Vec<Diff>,
    pub limits: Limits,
    pub trials: Vec<Trial>,
    /// The architectures that a report is to be about, where no GPU says. None for all.
    #[serde(skip)]
    pub asked: Vec<Arch>,
    /// The kernels that it is not to be about, from which the others must still be told apart.
    #[serde(skip)]
    pub left_out: Vec<String>,
}

/// One binary of one cell. It is compared with the baseline's of the same `library`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Build {
    pub cell: CellId,
    pub library: String,
    pub binary: Binary,
    pub seconds: Option<f64>,
    /// Of all its processes, which other builds disturb less.
    pub cpu_seconds: Option<f64>,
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
    /// Set for one that a result keeps only if its kernel runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_spare: bool,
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
    pub fn override_with(&mut self, later: &Self) {
        self.new_spills = later.new_spills.or(self.new_spills);
        self.registers = later.registers.or(self.registers);
        self.instructions = later.instructions.or(self.instructions);
        self.size = later.size.or(self.size);
    }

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
    /// Leaves the kernels that a pattern names, under their names in any cell. False if there are none.
    pub fn keep_kernels(&mut self, patterns: &[String]) -> bool {
        let named = self.kernels_named(patterns);
        if !named.is_empty() {
            for build in &mut self.builds {
                let others = build.binary.kernels.extract_if(.., |it| !named.contains(&it.label()));
                self.left_out.extend(others.map(|it| it.name));
            }
            self.diffs.retain(|it| named.contains(&it.kernel));
            self.diffs.iter_mut().for_each(|it| it.is_spare = false);
        }
        !named.is_empty()
    }

    /// Their labels, and those of what they are matched with in other cells.
    pub fn kernels_named(&self, patterns: &[String]) -> BTreeSet<String> {
        let all =
            self.builds.iter().flat_map(|it| &it.binary.kernels).unique_by(|it| it.label()).collect_vec();
        let select = |pattern: &String| {
            let (name, twin) = names::without_twin(pattern);
            let chosen = names::select(all.clone(), name, |it| &it.name).into_iter();
            chosen.filter(|it| twin.is_none() || it.twin.as_deref() == twin).map(Kernel::label).collect_vec()
        };
        let mut named: BTreeSet<String> = patterns.iter().flat_map(select).collect();
        for (old, new) in self
            .builds
            .iter()
            .array_combinations()
            .map(|[a, b]| (a, b))
            .filter(|(a, b)| a.library == b.library)
        {
            let partners = matched(old, new).into_iter().map(|(old, new)| [old.label(), new.label()]);
            let partners = partners.filter(|both| both.iter().any(|it| named.contains(it))).collect_vec();
            named.extend(partners.into_iter().flatten());
        }
        named
    }

    /// The baseline's name for each kernel that `cell` spells differently.
    pub fn baseline_names(&self, baseline: &CellId, cell: &CellId) -> BTreeMap<String, String> {
        let pairs = self.shared_builds(baseline, cell).into_iter().flat_map(|(old, new)| matched(old, new));
        pairs
            .filter(|(old, new)| old.name != new.name)
            .map(|(old, new)| (new.name.clone(), old.name.clone()))
            .collect()
    }

    pub fn has_kernels(&self) -> bool {
        self.builds.iter().any(|build| !build.binary.kernels.is_empty())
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

fn matched<'a>(old: &'a Build, new: &'a Build) -> Vec<(&'a Kernel, &'a Kernel)> {
    let archs =
        matching::views(&old.binary, &new.binary, &[]).into_iter().filter_map(|it| it.old.zip(it.new));
    archs
        .flat_map(|(a, b)| matching::pair_up(old.binary.kernels_for(a), new.binary.kernels_for(b)).both)
        .collect()
}

/// By kernel, for those that `only` names; the largest where there are several architectures. A
/// figure of whole builds is by binary.
pub fn figure(code: &Code, cell: &CellId, metric: &Metric, only: &str) -> BTreeMap<String, u64> {
    let of_build = |build: &Build| match metric.name() {
        SIZE => Some(build.binary.bytes),
        BUILD_TIME => build.cpu_seconds.filter(|it| *it > 0.0).map(|it| (it * 1e9) as u64),
        _ => build.peak_bytes,
    };
    if metric.is_of_builds() {
        return code.builds_of(cell).filter_map(|it| Some((it.library.clone(), of_build(it)?))).collect();
    }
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
