//! Chooses the participants of a round, and the order in which they run.

use itertools::Itertools;
use model::cell::{Cell, CellId, Participant};
use model::design::Design;
use model::result::Benchmark;

/// A participant of a round, and the cell whose code it runs.
pub struct Entrant<'a> {
    pub participant: Participant,
    pub cell: &'a Cell,
}

/// The cell that also runs as its own control: the baseline, or else the first that works.
pub fn anchor(design: &Design, works: impl Fn(&CellId) -> bool) -> Option<&Cell> {
    match design.cell(&design.baseline) {
        Some(baseline) if works(&baseline.id) => Some(baseline),
        _ => design.cells.iter().find(|cell| works(&cell.id)),
    }
}

/// The cells of these pairs, each once, without those that have a problem with `benchmark`. They
/// are the ones worth running in the next round.
pub fn working_cells<'a>(
    design: &'a Design,
    pairs: &[[&CellId; 2]],
    benchmark: &Benchmark,
) -> Vec<&'a Cell> {
    pairs
        .as_flattened()
        .iter()
        .unique()
        .filter(|id| !benchmark.problems.contains_key(**id))
        .filter_map(|id| design.cell(id))
        .collect()
}

/// The participants of a round, in shuffled order so that none gains from its place: these cells,
/// `anchor`, and a second run of `anchor` as the control, which shows the noise. A design with one
/// cell compares nothing, and so gets no control.
pub fn shuffled<'a>(
    design: &Design,
    anchor: &'a Cell,
    cells: impl IntoIterator<Item = &'a Cell>,
) -> Vec<Entrant<'a>> {
    let others = cells.into_iter().filter(|cell| cell.id != anchor.id);
    let mut entrants = Vec::new();
    for cell in others.chain([anchor]) {
        entrants.push(Entrant {
            participant: cell.id.itself(),
            cell,
        });
    }
    if design.cells.len() > 1 {
        entrants.push(Entrant {
            participant: anchor.id.control(),
            cell: anchor,
        });
    }
    fastrand::shuffle(&mut entrants);
    entrants
}
