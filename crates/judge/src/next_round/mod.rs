//! Says what the next round must still measure, and so when the rounds stop.

mod early;
mod look;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use model::bundle::Contents;
use model::cell::CellId;
use model::design::{Design, Pair};
use model::metric::Metric;
use model::result::Run;

use crate::looks::{self, LAST_ROUND, LOOKS, MOST_ROUNDS};
use look::Look;

/// The benchmarks that are still to be measured, by name.
pub type Wanted<'a> = HashMap<String, PendingWork<'a>>;

/// What is still to be measured of one benchmark.
#[derive(Clone, Default)]
pub struct PendingWork<'a> {
    /// The pairs of cells that must run together, each as the cell and then its baseline.
    pub pairs: Vec<[&'a CellId; 2]>,
    /// The pairs of cells that need a traced run of a program.
    pub traced_pairs: Vec<[&'a CellId; 2]>,
    /// The metrics that are undecided. Before the first look it is `None`, and all are wanted.
    pub metrics: Option<Vec<Metric>>,
}

impl PendingWork<'_> {
    /// Whether `cell` is in one of the pairs that must run untraced.
    pub fn has(&self, cell: &CellId) -> bool {
        self.pairs.as_flattened().contains(&cell)
    }

    /// Whether the next round must measure `metric`.
    pub fn wants(&self, metric: &Metric) -> bool {
        self.metrics
            .as_ref()
            .is_none_or(|metrics| metrics.contains(metric))
    }

    /// The number of the benchmark's comparisons that are still open, traced or not.
    pub fn comparisons(&self) -> usize {
        self.pairs.len() + self.traced_pairs.len()
    }
}

/// How much certainty the rounds are to reach.
#[derive(Clone, Copy, Default)]
pub struct Rigor {
    /// Whether a comparison that only informs, or a program's `wall`, is worth more rounds just to
    /// show that it is the same.
    pub thorough: bool,
    /// Whether rounds go on until every gated comparison has ruled out a large slowdown.
    pub serves_gate: bool,
}

/// What the rounds are to decide.
pub struct Goal<'a> {
    design: &'a Design,
    contents: &'a Contents,
    rigor: Rigor,
    /// Whether any pair of cells is gated.
    has_a_gate: bool,
}

/// What is to follow a round.
pub struct NextRound<'a> {
    /// What the next round must measure. It is empty once there is nothing more.
    pub wanted: Wanted<'a>,
    pub notes: Vec<StopNote>,
}

/// Tells the reader of a report why a benchmark's rounds stopped while it was undecided.
pub struct StopNote {
    pub benchmark: String,
    pub text: String,
}

impl<'a> Goal<'a> {
    /// Sets out what a run must decide about the cells of `design`, from which follows what each
    /// round measures and when the run may stop.
    pub fn new(design: &'a Design, contents: &'a Contents, rigor: Rigor) -> Self {
        let has_a_gate = design.pairs().iter().any(|pair| pair.gated);
        Self {
            design,
            contents,
            rigor,
            has_a_gate,
        }
    }

    /// What the rounds measure until the first verdicts are given: every cell, even one with
    /// nothing to be compared with. Only two commits that give a benchmark the same binaries and
    /// data are left out, since they need no timing.
    pub fn first_round(&self, run: &Run) -> Wanted<'a> {
        let pairs = self.design.pairs();
        let unchanged_by_pair: Vec<HashSet<&String>> = pairs
            .iter()
            .map(|pair| HashSet::from_iter(self.contents.unchanged_benchmarks(pair)))
            .collect();
        let mut wanted = Wanted::new();
        for (name, benchmark) in &run.benchmarks {
            // A part of a program, such as a kernel, is measured by running that program.
            if benchmark.part.is_some() {
                continue;
            }
            let to_run = self.first_pairs(name, &pairs, &unchanged_by_pair);
            if !to_run.is_empty() {
                let pending = PendingWork {
                    pairs: to_run.clone(),
                    traced_pairs: to_run,
                    // This asks for every metric, since none is decided yet.
                    metrics: None,
                };
                wanted.insert(name.clone(), pending);
            }
        }
        wanted
    }

    /// The pairs of cells in which a benchmark runs until the first verdicts are given.
    /// `unchanged_by_pair` has, for each of `pairs`, the benchmarks whose binaries and data are the
    /// same in both cells, and which so need no timing.
    fn first_pairs(
        &self,
        benchmark: &String,
        pairs: &[Pair<'a>],
        unchanged_by_pair: &[HashSet<&String>],
    ) -> Vec<[&'a CellId; 2]> {
        let mut to_run = Vec::new();
        let mut unchanged_cells = Vec::new();
        for (pair, unchanged) in pairs.iter().zip(unchanged_by_pair) {
            if unchanged.contains(benchmark) {
                unchanged_cells.extend([pair.cell, pair.baseline]);
            } else {
                to_run.push([pair.cell, pair.baseline]);
            }
        }
        // Pairing a cell with itself makes it run even if it is compared with nothing.
        for cell in &self.design.cells {
            if !unchanged_cells.contains(&&cell.id) {
                to_run.push([&cell.id, &cell.id]);
            }
        }
        to_run
    }

    /// What was still wanted after the look with which `run` ends, whatever the budget.
    pub fn wanted_at_look(&self, run: &Run) -> Wanted<'a> {
        Look::new(self, run, LAST_ROUND).decide().wanted
    }

    /// What to measure after the last round of `run`, which measured `wanted`. The run ends once
    /// that is nothing. Verdicts are given only after a few set rounds, the looks, since each is a
    /// chance for noise to pass for a change. `reach` is the last round that the budget allows.
    pub fn after_round(&self, mut wanted: Wanted<'a>, run: &Run, reach: u32) -> NextRound<'a> {
        let mut notes = Vec::new();
        if !looks::is_look(run.rounds) {
            if run.rounds < LOOKS[0] {
                self.spare_dear_runs(&mut wanted, run);
            }
            // Otherwise a benchmark is dropped between looks only if it fails in every cell.
            wanted.retain(|name, pending| {
                let mut cells = pending.pairs.iter().chain(&pending.traced_pairs).flatten();
                cells.any(|cell| !run.benchmarks[name].problems.contains_key(*cell))
            });
            return NextRound { wanted, notes };
        }
        let look = Look::new(self, run, reach);
        let decision = look.decide();
        // At the end of the budget or of the looks, the run's ending says why it stopped.
        if run.rounds < reach.min(MOST_ROUNDS) {
            for comparison in &decision.given_up {
                // One with fewer rounds than the run was given up at an earlier look.
                if comparison.rounds() == run.rounds as usize {
                    notes.push(look.stop_note(comparison));
                }
            }
        }
        NextRound {
            wanted: decision.wanted,
            notes,
        }
    }
}
