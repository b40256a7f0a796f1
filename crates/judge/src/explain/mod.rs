//! Compares the generated code of every pair of cells, and names likely causes of a change in time.
//! docs/machine-code.md describes the findings.

mod advice;
#[cfg(test)]
mod advice_tests;
mod causes;
mod findings;
mod limits;
pub(crate) mod occupancy;
mod pair;
mod regions;
mod stacks;
#[cfg(test)]
mod tests;
mod timing;
mod triage;
mod trials;

use std::cmp::Reverse;

use itertools::Itertools;
use model::cell::CellId;
use model::code::{Build, Code, Kernel, names};
use model::design::Design;
use model::result::Run;

use crate::comparison::Comparison;
use findings::CellRow;
pub use findings::{
    Cause, CauseKind, Findings, KernelRow, Notice, PairSummary, Reason, Standing, Triage,
    Unexplained, Unmatched,
};
pub use occupancy::Blocks;
use pair::Inputs;
pub use timing::KernelTiming;
use timing::{Measurements, Rank};

/// Compares the machine code of each pair of cells in `design`, and names the likely causes of the
/// changes in time that `comparisons` show. With no `runs` and no comparisons, the findings rest on
/// the code alone.
pub fn explain(design: &Design, code: &Code, runs: &[Run], comparisons: &[Comparison]) -> Findings {
    let kernels = code.builds.iter().flat_map(|build| &build.binary.kernels);
    let all_names = kernels.map(|kernel| &kernel.name).chain(&code.left_out);
    let inputs = Inputs {
        design,
        code,
        short_names: &names::distinct(all_names),
        measurements: &Measurements::new(runs, comparisons),
    };
    let mut findings = Findings {
        diffs: code.diffs.clone(),
        cells: design
            .cells
            .iter()
            .filter_map(|cell| cell_row(code, &cell.id))
            .collect(),
        unset_reads: describe_unset_reads(code),
        notices: notices(inputs),
        ..Findings::default()
    };
    for pair in design.pairs() {
        let of_pair = inputs.compare(&pair);
        // A trial is an extra cell that `--try` or `--stages` built to test a cause.
        if code.trials.iter().any(|trial| trial.cell() == pair.cell) {
            // A trial is evidence about other cells, so its findings are told with theirs.
            findings.kernels.extend(of_pair.kernels);
        } else {
            findings.add_pair(of_pair);
        }
    }
    // The trials report on kernels in the order of their rows, so those are sorted first.
    findings.kernels.sort_by_cached_key(|row| {
        let moved = row.timing.as_ref().filter(|timing| timing.moved());
        (Rank::of(moved), row.triage, Reverse(row.size_of_change()))
    });
    for trial in &code.trials {
        trials::evaluate(trial, inputs, &mut findings);
    }
    finish(&mut findings);
    findings
}

/// All that ptxas said of speed in any cell, whether or not that cell is compared with another.
fn notices(inputs: Inputs) -> Vec<Notice> {
    let mut notices = Vec::new();
    for build in &inputs.code.builds {
        let mut add = |kernel: Option<&Kernel>, text: &String| {
            notices.push(Notice {
                cell: build.cell.clone(),
                kernel: kernel.map(Kernel::label),
                subject: kernel.map_or("the build".into(), |kernel| inputs.short_name(kernel)),
                text: text.clone(),
            });
        };
        for kernel in &build.binary.kernels {
            for text in &kernel.warnings {
                add(Some(kernel), text);
            }
        }
        for text in &build.binary.notices {
            add(None, text);
        }
    }
    notices.into_iter().unique().collect()
}

/// A sentence on each kernel whose PTX computes with a register that nothing has written. What it
/// computes may change with any other compiler.
fn describe_unset_reads(code: &Code) -> Vec<String> {
    let reads = code
        .builds
        .iter()
        .flat_map(|build| &build.binary.unset_reads);
    let mut sentences = Vec::new();
    for (kernel, instruction) in reads.unique_by(|(kernel, _)| *kernel) {
        sentences.push(format!(
            "`{}` uses a variable that it never sets, so its results may change with any \
             compiler: in its PTX, `{instruction}` reads a register that nothing has written.",
            names::short(kernel)
        ));
    }
    sentences
}

/// Completes what had to wait for all pairs of cells, and for the extra builds of `--try` that
/// confirm a cause or rule it out: the causes' sentences, each pair's list of kernels that are
/// worth timing, and the order of the findings, worst first.
fn finish(findings: &mut Findings) {
    name_files_of_namesakes(&mut findings.kernels);
    for cause in &mut findings.causes {
        cause.sentence = cause.describe();
    }
    findings
        .causes
        .sort_by_key(|cause| (Rank::of(cause.timing.as_ref()), cause.standing, cause.kind));
    for pair in &mut findings.pairs {
        pair.worth_timing = findings
            .kernels
            .iter()
            .filter(|row| row.is_between(&pair.baseline, &pair.cell))
            .filter(|row| row.triage == Triage::WorthTiming)
            .unique_by(|row| (&row.library, &row.name))
            .map(|row| row.short_name.clone())
            .collect();
    }
    findings
        .unexplained
        .sort_by_key(|unexplained| Rank::of(Some(&unexplained.timing)));
}

/// Adds the binary's name to each kernel's short name that several binaries have, as in `insert in
/// search`. Their rows could otherwise not be told apart.
fn name_files_of_namesakes(rows: &mut [KernelRow]) {
    let libraries_by_name = rows
        .iter()
        .map(|row| (row.short_name.clone(), row.library.clone()))
        .unique()
        .into_group_map();
    for row in rows {
        let libraries = &libraries_by_name[&row.short_name];
        if libraries.len() == 1 {
            continue;
        }
        let file = if libraries.iter().map(|name| file_name(name)).all_unique() {
            file_name(&row.library)
        } else {
            &row.library
        };
        row.short_name = format!("{} in {file}", row.short_name);
    }
}

/// The last part of a binary's name, which is a path.
fn file_name(library: &str) -> &str {
    library.rsplit('/').next().unwrap_or(library)
}

/// A cell's row in the report's table of builds: its build time, size and the like over all its
/// binaries. It is `None` if the cell has none.
fn cell_row(code: &Code, cell: &CellId) -> Option<CellRow> {
    let builds = code.builds_of(cell).collect_vec();
    if builds.is_empty() {
        return None;
    }
    Some(CellRow {
        cell: cell.clone(),
        build_seconds: builds.iter().map(|build| build.seconds).sum(),
        peak_bytes: builds.iter().filter_map(|build| build.peak_bytes).max(),
        bytes: builds
            .iter()
            .map(|build| build.binary.bytes)
            .fold(0, u64::saturating_add),
        kernels: builds.iter().map(|build| count_kernels(build)).sum(),
        targets: builds
            .iter()
            .flat_map(|build| &build.binary.targets)
            .unique()
            .map(ToString::to_string)
            .collect(),
    })
}

/// The number of kernels in a build. One that is compiled for several architectures counts once.
fn count_kernels(build: &Build) -> usize {
    build
        .binary
        .kernels
        .iter()
        .map(Kernel::label)
        .unique()
        .count()
}
