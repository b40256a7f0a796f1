//! Lists the runs of a program that one round needs.

use judge::next_round::{PendingWork, Wanted};
use model::bundle::BuiltProgram;
use model::cell::{Cell, CellId, Participant};
use model::design::Design;
use model::result::Run;

use crate::lineup::{self, Entrant};

/// One run of a program.
pub struct Job<'a> {
    pub kind: RunKind,
    pub participant: Participant,
    pub cell: &'a Cell,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RunKind {
    /// A run under the tracer, for what the GPU does.
    Traced,
    /// A run by itself, for its wall time and its figures.
    Plain,
}

/// The runs of `program` that the next round of `run` wants, each kind in shuffled order. Traced
/// runs come first, and so warm the caches of files and of compiled PTX for the plain ones.
pub fn for_next_round<'a>(
    program: &BuiltProgram,
    design: &'a Design,
    wanted: &Wanted,
    run: &Run,
) -> Vec<Job<'a>> {
    let benchmark = &run.benchmarks[&program.name];
    let works = |cell: &CellId| !benchmark.problems.contains_key(cell);
    // The anchor is the cell that runs twice to show the noise. There is none if all have failed.
    let Some(anchor) = lineup::anchor(design, works) else {
        return Vec::new();
    };
    // Even with tracing off, one traced run proves that kernels ran.
    let kinds: &[RunKind] = if program.trace || run.rounds == 0 {
        &[RunKind::Traced, RunKind::Plain]
    } else {
        &[RunKind::Plain]
    };
    let undecided = undecided_within(&program.name, wanted, run);
    let mut jobs = Vec::new();
    for &kind in kinds {
        let mut pairs = Vec::new();
        for pending in &undecided {
            pairs.extend_from_slice(match kind {
                RunKind::Traced => &pending.traced_pairs,
                RunKind::Plain => &pending.pairs,
            });
        }
        let cells = lineup::working_cells(design, &pairs, benchmark);
        if cells.is_empty() {
            continue;
        }
        for Entrant { participant, cell } in lineup::shuffled(design, anchor, cells) {
            jobs.push(Job {
                kind,
                participant,
                cell,
            });
        }
    }
    jobs
}

/// What is still to be measured of the program with this name, and of each of its parts, such as
/// its kernels. A part is timed only by running the whole program, so any of these calls for
/// another run.
fn undecided_within<'w>(program: &str, wanted: &'w Wanted, run: &Run) -> Vec<&'w PendingWork<'w>> {
    let mut undecided = Vec::new();
    for (name, pending) in wanted {
        let part = run.benchmarks[name].part.as_ref();
        if name == program || part.is_some_and(|part| part.program == program) {
            undecided.push(pending);
        }
    }
    undecided
}
