//! What one run found out about one benchmark.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outputs::{Agreement, OutputCheck};
use super::part::Part;
use super::series::Series;
use crate::cell::CellId;
use crate::design::Pair;
use crate::metric::Metric;
use crate::probes::DRIVER_LAUNCH;
use crate::problem::Problem;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Benchmark {
    /// Empty until it has run somewhere.
    pub metrics: IndexMap<Metric, Series>,
    /// Calls of the work in each turn.
    pub batch: Option<u32>,
    /// Per operation.
    pub bytes: Option<f64>,
    pub items: Option<f64>,
    /// The kernels or barriers in one operation. The floor of a threshold applies to each.
    pub gpu_steps: Option<f64>,
    /// The kernels that it launches, where that could be found out.
    pub launches: Vec<Launch>,
    /// Whether it is there for context, and so never gates.
    pub informs: bool,
    /// By cell.
    pub problems: BTreeMap<CellId, Problem>,
    /// One for each pair of cells whose outputs were set side by side.
    pub outputs: Vec<OutputCheck>,
    pub notes: Vec<String>,
    /// By cell, for a script: the versions of its packages, and of the CUDA libraries that it really loaded.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub loaded: BTreeMap<CellId, BTreeMap<String, String>>,
    /// For a program: the cells in which no kernel that ran came from the cell's build or toolkit.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ran_only_other_code: BTreeSet<CellId>,
    /// Whether it is a whole program that this tool ran, so that its `wall` holds the creation of a context.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_program: bool,
    /// By cell, for a script: the GPU time of a run that was left out as a library's autotuning, in nanoseconds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub autotuning_ns: BTreeMap<CellId, u64>,
    /// Set for what was found inside a program.
    pub part: Option<Part>,
}

/// A kernel that a benchmark launches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    /// Mangled.
    pub kernel: String,
    /// In a block.
    pub threads: u32,
    pub dynamic_shared_bytes: u32,
}

impl Benchmark {
    pub fn named(name: &str) -> Self {
        Self { informs: name == DRIVER_LAUNCH, ..Self::default() }
    }

    pub fn series(&mut self, metric: Metric, unit: &str) -> &mut Series {
        self.metrics.entry(metric).or_insert_with(|| Series::new(unit))
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn set_output(&mut self, pair: &Pair, agreement: Agreement) {
        self.replace_output(OutputCheck::new(pair, agreement));
    }

    pub fn replace_output(&mut self, check: OutputCheck) {
        self.outputs.retain(|other| (&other.cell, &other.baseline) != (&check.cell, &check.baseline));
        self.outputs.push(check);
    }

    /// What stands against these two cells' outputs being the same. After a change of baseline they may
    /// never have been set side by side; they then agree if a chain of agreements joins them.
    pub fn output_objection(&self, pair: &Pair) -> Option<&OutputCheck> {
        let objects = |it: &&OutputCheck| it.agreement != Agreement::Agrees;
        if let Some(direct) = self.outputs.iter().find(|it| it.partner_of(pair.cell) == Some(pair.baseline)) {
            return Some(direct).filter(objects);
        }
        self.outputs.iter().find(objects)?;
        let [ours, theirs] = [pair.cell, pair.baseline].map(|cell| self.agreeing_with(cell));
        let nearness = |it: &OutputCheck| {
            let ends = |cells: &HashSet<&CellId>| cells.contains(&it.cell) || cells.contains(&it.baseline);
            (u8::from(ends(&ours)) + u8::from(ends(&theirs)), it.differs())
        };
        let nearest = self.outputs.iter().filter(objects).max_by_key(|it| nearness(it));
        nearest.filter(|it| nearness(it).0 > 0 && !ours.contains(pair.baseline))
    }

    fn agreeing_with<'a>(&'a self, cell: &'a CellId) -> HashSet<&'a CellId> {
        let (mut found, mut fresh) = (HashSet::from([cell]), vec![cell]);
        while let Some(cell) = fresh.pop() {
            let agreements = self.outputs.iter().filter(|it| it.agreement == Agreement::Agrees);
            fresh.extend(agreements.filter_map(|it| it.partner_of(cell)).filter(|other| found.insert(other)));
        }
        found
    }
}
