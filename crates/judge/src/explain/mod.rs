//! Compares the code of every pair of cells, and puts the findings in order.

mod causes;
mod findings;
mod limits;
pub(crate) mod occupancy;
mod pair;
mod steps;
#[cfg(test)]
mod tests;
mod timing;
mod triage;
mod trials;

use itertools::Itertools;
use model::cell::CellId;
use model::code::matching::distance;
use model::code::{Build, Code, Kernel, names};
use model::design::Design;
use model::result::Run;

use crate::Comparison;
use findings::CellRow;
pub use findings::{Cause, Findings, KernelRow, Kind, PairSummary, Standing, Unexplained};
use pair::Inputs;
pub use timing::KernelTiming;
use timing::{Measurements, rank};
pub use triage::Triage;

pub fn explain(design: &Design, code: &Code, runs: &[Run], comparisons: &[Comparison]) -> Findings {
    let names = &names::distinct(
        code.builds.iter().flat_map(|it| &it.binary.kernels).map(|it| &it.name).chain(&code.left_out),
    );
    let inputs = Inputs { design, code, names, measurements: &Measurements::new(runs, comparisons) };
    let mut findings = Findings { diffs: code.diffs.clone(), ..Findings::default() };
    findings.cells = design.cells.iter().filter_map(|cell| cell_row(code, &cell.id)).collect();
    for pair in design.pairs() {
        let found = inputs.compare(pair.baseline, pair.cell, pair.gated);
        findings.kernels.extend(found.kernels);
        // A trial is evidence about other cells, and its findings are told with theirs.
        if !code.trials.iter().any(|trial| trial.cell() == pair.cell) {
            findings.pairs.extend(found.pairs);
            findings.unmatched.extend(found.unmatched);
            findings.causes.extend(found.causes);
            findings.unexplained.extend(found.unexplained);
            findings.breaches.extend(found.breaches);
            findings.unchecked.extend(found.unchecked);
        }
    }
    findings.kernels.sort_by_cached_key(|row| {
        let size = distance(&row.baseline_figures, &row.figures);
        (rank(row.timing.as_ref().filter(|timing| timing.moved())), row.triage, (-1e6 * size) as i64)
    });
    for trial in &code.trials {
        trials::judge(trial, inputs, &mut findings);
    }
    findings.causes.iter_mut().for_each(Cause::write_sentence);
    findings.causes.sort_by_key(|cause| (rank(cause.timing.as_ref()), cause.standing, cause.kind));
    for pair in &mut findings.pairs {
        let own =
            findings.kernels.iter().filter(|it| (&it.cell, &it.baseline) == (&pair.cell, &pair.baseline));
        let worth = own.filter(|it| it.triage == Triage::WorthTiming);
        pair.worth_timing =
            worth.unique_by(|it| (&it.library, &it.name)).map(|it| it.short_name.clone()).collect();
    }
    findings.unexplained.sort_by_key(|it| rank(Some(&it.timing)));
    findings
}

fn cell_row(code: &Code, cell: &CellId) -> Option<CellRow> {
    let builds = code.builds_of(cell).collect_vec();
    builds.first()?;
    let kernels = |build: &&Build| build.binary.kernels.iter().map(Kernel::label).unique().count();
    Some(CellRow {
        cell: cell.clone(),
        build_seconds: builds.iter().map(|build| build.seconds).sum(),
        peak_bytes: builds.iter().filter_map(|build| build.peak_bytes).max(),
        bytes: builds.iter().map(|build| build.binary.bytes).fold(0, u64::saturating_add),
        kernels: builds.iter().map(kernels).sum(),
        targets: builds
            .iter()
            .flat_map(|build| &build.binary.targets)
            .unique()
            .map(ToString::to_string)
            .collect(),
    })
}
