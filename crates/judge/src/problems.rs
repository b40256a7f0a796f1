//! Problems, grouped so that each is told once.

use crate::observed::Observed;
use indexmap::IndexMap;
use itertools::Itertools;
use model::cell::CellId;
use model::problem::Problem;
use model::result::Record;
use schemars::JsonSchema;
use serde::Serialize;

/// One problem, and everywhere that it struck.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ProblemGroup {
    pub gpu: Option<String>,
    pub cells: Vec<CellId>,
    pub benchmarks: Vec<String>,
    #[serde(flatten)]
    pub problem: Problem,
}

/// Cells share an entry where the same reason struck the same benchmarks.
pub fn groups(observed: &[Observed]) -> Vec<ProblemGroup> {
    let mut by_cell: IndexMap<(&CellId, &str), (&Problem, Vec<String>)> = IndexMap::new();
    for one in observed {
        for cell in &one.design.cells {
            if let Some(problem) = one.benchmark.problems.get(&cell.id) {
                let entry = by_cell.entry((&cell.id, problem.reason())).or_insert((problem, Vec::new()));
                entry.1.push(one.name.into());
            }
        }
    }
    let mut groups: IndexMap<(&str, Vec<String>), ProblemGroup> = IndexMap::new();
    for ((cell, reason), (problem, benchmarks)) in by_cell {
        let (gpu, problem) = (observed[0].gpu.clone(), problem.clone());
        let new = ProblemGroup { gpu, cells: Vec::new(), benchmarks: benchmarks.clone(), problem };
        groups.entry((reason, benchmarks)).or_insert(new).cells.push(cell.clone());
    }
    groups.into_values().collect()
}

/// With no run to carry them.
pub fn build_failures(record: &Record) -> impl Iterator<Item = ProblemGroup> {
    record.contents.failures().unique().map(|(cell, problem)| ProblemGroup {
        gpu: None,
        cells: vec![cell.clone()],
        benchmarks: vec!["the code".into()],
        problem: problem.clone(),
    })
}
