//! Chooses the comparisons and the pair of cells that an opening speaks of.

use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::cell::{Cell, CellId};

use crate::input::Report;

/// The comparisons that an opening speaks of.
pub struct Scope<'a> {
    /// Those that decide the gate or, if there are none, all that are no detail of a program. The
    /// largest loss comes first.
    pub main: Vec<&'a Comparison>,
    /// Those that the matrix's `[[accept]]` entries excuse.
    pub accepted: Vec<&'a Comparison>,
    /// The others that are no detail of a program.
    pub outside_gate: Vec<&'a Comparison>,
}

impl<'a> Scope<'a> {
    pub fn of(report: &Report<'a>) -> Self {
        let mut scope = Self {
            main: Vec::new(),
            accepted: Vec::new(),
            outside_gate: Vec::new(),
        };
        let comparisons = &report.judgement.comparisons;
        let worst_first = comparisons
            .iter()
            .filter(|comparison| !comparison.is_detail())
            .sorted_by(|one, other| other.estimated_loss().total_cmp(&one.estimated_loss()));
        for comparison in worst_first {
            if comparison.is_accepted() {
                scope.accepted.push(comparison);
            } else if comparison.gated {
                scope.main.push(comparison);
            } else if !comparison.is_skipped() {
                scope.outside_gate.push(comparison);
            }
        }
        if scope.main.is_empty() && scope.accepted.is_empty() {
            scope.main.append(&mut scope.outside_gate);
        }
        scope
    }

    /// Whether anything was really compared.
    pub fn has_figures(&self) -> bool {
        let mut all = self.main.iter().chain(&self.accepted);
        all.any(|comparison| comparison.verdict() != Verdict::Unmeasured)
    }

    /// The main comparisons with this verdict, the largest loss first.
    pub fn having(&self, verdict: Verdict) -> Vec<&'a Comparison> {
        let main = self.main.iter().copied();
        main.filter(|comparison| comparison.verdict() == verdict)
            .collect()
    }

    /// The comparison that matters most: a wrong one, or else a slower one, or else one that has not
    /// ruled out a slowdown. It is `None` if all is well.
    pub fn worst(&self) -> Option<&'a Comparison> {
        let unproven = self
            .main
            .iter()
            .copied()
            .filter(|comparison| comparison.is_unproven());
        let mut bad = [Verdict::Wrong, Verdict::Slower]
            .into_iter()
            .flat_map(|verdict| self.having(verdict))
            .chain(unproven);
        bad.next()
    }

    /// The comparison whose cell and program the lines on time, memory and the culprit speak of. It
    /// is the slower total that lost most in the worst comparison's cell, or else that comparison.
    pub fn focus(&self) -> Option<&'a Comparison> {
        let worst = self.worst()?;
        let mut slower = self.having(Verdict::Slower).into_iter();
        let total = slower.find(|comparison| {
            comparison.cell == worst.cell && comparison.is_total() && !comparison.is_of_memory()
        });
        Some(total.unwrap_or(worst))
    }
}

/// Whether a comparison is of this program, or of one of its parts.
pub fn is_in(comparison: &Comparison, program: &str) -> bool {
    let rest = comparison.benchmark.strip_prefix(program);
    rest.is_some_and(|rest| rest.is_empty() || (comparison.part.is_some() && rest.starts_with('/')))
}

/// The cell of this name.
pub fn cell_named<'a>(report: &Report<'a>, name: &CellId) -> Option<&'a Cell> {
    report.cells().find(|cell| cell.id == *name)
}
