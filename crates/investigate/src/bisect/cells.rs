//! Which cell of an experiment stands for each candidate.

use std::collections::BTreeMap;

use judge::search::CandidatePair;
use model::cell::{Cell, CellId};
use model::design::Design;

/// Why a candidate cannot be tested when a bundle from another machine lacks it.
pub const NOT_IN_BUNDLE: &str = "it is not in the bundle";

/// The cell of each candidate. A candidate that a carried bundle lacks has none.
pub struct Cells {
    by_candidate: BTreeMap<usize, CellId>,
}

impl Cells {
    pub fn new(by_candidate: BTreeMap<usize, CellId>) -> Self {
        Self { by_candidate }
    }

    /// The cell of a candidate, or why it has none.
    pub fn of(&self, candidate: usize) -> Result<&CellId, String> {
        self.by_candidate
            .get(&candidate)
            .ok_or_else(|| NOT_IN_BUNDLE.into())
    }

    /// All the cells, in the order of their candidates.
    pub fn ids(&self) -> impl Iterator<Item = &CellId> {
        self.by_candidate.values()
    }

    /// Cuts `design` down to one step of a bisection: only these cells, in the search's order, and
    /// only the comparisons in `pairs`. The first cell becomes the baseline.
    pub fn narrow(&self, design: &mut Design, pairs: &[CandidatePair]) {
        let mut kept = Vec::new();
        for (candidate, id) in &self.by_candidate {
            let Some(cell) = design.cell(id) else {
                continue;
            };
            let against = pairs
                .iter()
                .filter(|[_, to]| to == candidate)
                .filter_map(|[from, _]| self.by_candidate.get(from));
            kept.push(Cell {
                against: Some(against.cloned().collect()),
                ..cell.clone()
            });
        }
        design.cells = kept;
        design.baseline = self.ids().next().cloned().unwrap_or_default();
    }
}
