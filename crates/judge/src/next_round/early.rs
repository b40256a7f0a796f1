//! Spares the runs of scripts and servers in the rounds before the first look.

use itertools::Itertools;
use model::cell::CellId;
use model::result::Run;
use model::workload::{RoundCost, Workload};

use super::{Goal, PendingWork, Wanted};
use crate::comparison::Comparison;
use crate::judgement;
use crate::looks::{self, EARLY_LOOKS};
use crate::rule::Verdict;

impl<'a> Goal<'a> {
    /// Narrows what is `wanted` of each script and server, after a round of `run` that comes before
    /// the first look. A cell that an early look finds slower gets no more rounds.
    ///
    /// So few rounds can show a change in the GPU's times, but hardly in the host's. The rounds
    /// that lead to an early look therefore start a server only to trace it.
    pub(super) fn spare_dear_runs(&self, wanted: &mut Wanted<'a>, run: &Run) {
        let dear = self
            .contents
            .workloads()
            .filter(|workload| looks::has_early_looks(*workload))
            .collect_vec();
        if dear.is_empty() || self.rigor.thorough {
            return;
        }
        let comparisons = if EARLY_LOOKS.contains(&run.rounds) {
            judgement::verdicts_so_far(self.design, self.contents, run)
        } else {
            Vec::new()
        };
        for workload in dear {
            let Some(pending) = wanted.get_mut(workload.name()) else {
                continue;
            };
            let slower_cells = self.cells_found_slower(workload, &comparisons, run);
            if !slower_cells.is_empty() {
                drop_cells(pending, &slower_cells);
            }
            let is_traced = run.benchmarks[workload.name()]
                .metrics
                .keys()
                .any(|metric| metric.is_traced());
            if is_server(workload) && is_traced && EARLY_LOOKS.contains(&(run.rounds + 1)) {
                pending.pairs.clear();
            } else {
                pending.pairs.clone_from(&pending.traced_pairs);
            }
        }
    }

    /// The cells that fail the gate because one of the `workload`'s totals is slower or, for a
    /// server, anything inside it. An output that differs does not count, since further runs may
    /// show that it varies anyway. Nor does a time that only the first round has measured.
    fn cells_found_slower<'c>(
        &self,
        workload: &dyn Workload,
        comparisons: &'c [Comparison],
        run: &Run,
    ) -> Vec<&'c CellId> {
        comparisons
            .iter()
            .filter(|comparison| comparison.fails_gate())
            .filter(|comparison| comparison.verdict() == Verdict::Slower)
            .filter(|comparison| comparison.is_total() || is_server(workload))
            .filter(|comparison| comparison.rounds() == run.rounds as usize)
            .filter(|comparison| {
                let own = self.contents.workload_of(&comparison.benchmark, run);
                own.is_some_and(|own| own.name() == workload.name())
            })
            .map(|comparison| &comparison.cell)
            .collect()
    }
}

fn is_server(workload: &dyn Workload) -> bool {
    workload.round_cost() == RoundCost::ServerStart
}

/// Stops comparing these `cells` with their baselines. A cell goes on running only if another is
/// still compared with it.
fn drop_cells(pending: &mut PendingWork, cells: &[&CellId]) {
    pending
        .traced_pairs
        .retain(|[cell, baseline]| cell != baseline && !cells.contains(cell));
}
