//! What a report says about the results of kernels.

use indexmap::IndexMap;
use itertools::Itertools;
use judge::{FindingCounts, Verified};
use model::code::names;
use model::quantity::{count, some_of};
use model::result::{Blame, Difference, Finding, KernelCheck, Party};

use super::Length;
use super::opening::Opening;
use crate::document::{Block, Link, Place, Section, omission_note};
use crate::input::Report;

/// Without `--all`, this many kernels of each program are listed.
const MOST_KERNELS: usize = 5;

/// A kernel that computes something else in one cell of a program.
pub struct WrongKernel<'a> {
    pub verified: &'a Verified,
    pub check: &'a KernelCheck,
    pub difference: &'a Difference,
    pub blame: &'a Blame,
}

/// The wrong kernel that a report leads with, if there is any.
pub fn first_wrong_kernel<'a>(report: &Report<'a>) -> Option<WrongKernel<'a>> {
    for verified in in_scope(report) {
        for check in &verified.verification.kernels {
            if let Finding::Material { difference, blame } = &check.finding {
                return Some(WrongKernel {
                    verified,
                    check,
                    difference,
                    blame,
                });
            }
        }
    }
    None
}

/// The sentences that a headline opens with if a kernel is wrong: which it is, how its results
/// differ, and whose fault that is.
pub fn wrong_kernel(report: &Report) -> Option<String> {
    let wrong = first_wrong_kernel(report)?;
    let verification = &wrong.verified.verification;
    Some(format!(
        "In {}, the kernel `{}` computes something else under {} than under {}: {}. {}.",
        wrong.verified.benchmark,
        wrong.check.short_name(),
        verification.cell,
        verification.baseline,
        wrong.difference,
        wrong.blame.verdict(),
    ))
}

/// The headline's sentence on how many kernels were checked, and what came of that.
pub fn summary(report: &Report) -> Option<String> {
    let verified = in_scope(report);
    if verified.is_empty() {
        return None;
    }
    let counts = FindingCounts::of(verified.iter().copied());
    let has_gaps = verified.iter().any(|own| !own.verification.gaps.is_empty());
    Some(match counts.total() {
        0 => "What the kernels compute could not be checked.".into(),
        _ if has_gaps => format!("{} Others may have run unseen.", describe_counts(&counts)),
        _ => describe_counts(&counts),
    })
}

/// Names the kernels that do not repeat by the program's own fault, as with a race. They fail no gate,
/// since the baseline has that fault too.
pub fn faulty_in_baseline(report: &Report) -> Option<String> {
    let checks = in_scope(report)
        .into_iter()
        .flat_map(|verified| &verified.verification.kernels);
    let names = checks
        .filter(|check| matches!(&check.finding, Finding::Unrepeatable { blame, .. } if blame.party == Party::Program))
        .map(|check| format!("`{}`", check.short_name()))
        .unique()
        .collect_vec();
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "Even the baseline seems to have a race in {}.",
        some_of(names)
    ))
}

/// The programs that the headline speaks of: those in gated pairs of cells, or else all.
pub fn in_scope<'a>(report: &Report<'a>) -> Vec<&'a Verified> {
    let all = &report.judgement.verified;
    let has_gated = all.iter().any(|own| own.gated);
    all.iter().filter(|own| own.gated || !has_gated).collect()
}

fn describe_counts(counts: &FindingCounts) -> String {
    match counts.total() {
        1 if counts.identical == 1 => return "The one kernel gave identical results.".into(),
        total if counts.identical == total => {
            return format!("All {total} kernels gave identical results.");
        }
        _ => {}
    }
    let kinds = [
        (counts.material, "wrong"),
        (counts.identical, "identical"),
        (counts.rounding, "within rounding"),
        (counts.internal, "different only internally"),
        (counts.unrepeatable, "not repeatable"),
        (counts.unchecked, "not checked"),
    ];
    let mut found = kinds
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, kind)| format!("{number} {kind}"));
    format!(
        "Results of {}: {}.",
        count(counts.total(), "kernel"),
        found.join(", ")
    )
}

/// A section for each program and pair of cells on this GPU, with the kernels that were not simply
/// identical. `--all` lists every kernel.
pub fn sections(
    report: &Report,
    length: Length,
    opening: &Opening,
    gpu: &Option<String>,
) -> Vec<Section> {
    let mut sections = Vec::new();
    for verified in report
        .judgement
        .verified
        .iter()
        .filter(|own| own.gpu == *gpu)
    {
        let verification = &verified.verification;
        let short_names = names::distinct(verification.kernels.iter().map(|check| &check.kernel));
        let mut items = verification
            .kernels
            .iter()
            .filter(|check| report.show_all || check.finding != Finding::Identical)
            // The opening has counted those that differ harmlessly.
            .filter(|check| {
                length == Length::Long
                    || !matches!(
                        check.finding,
                        Finding::Rounding { .. } | Finding::Internal { .. }
                    )
            })
            .sorted_by_key(|check| std::cmp::Reverse(check.finding.gravity()))
            .map(|check| {
                let name = &short_names[&check.kernel];
                match &check.finding {
                    // The opening has the values, so only the evidence for the blame is left.
                    Finding::Material { difference, blame }
                        if !report.show_all && opening.says(&difference.to_string()) =>
                    {
                        format!("`{name}` is wrong. {blame}")
                    }
                    _ => format!("`{name}` {}", describe(check)),
                }
            })
            .collect_vec();
        let most = MOST_KERNELS.max(verification.wrong_kernels().count());
        let omitted = if report.show_all {
            0
        } else {
            items.len().saturating_sub(most)
        };
        items.truncate(items.len() - omitted);

        let mut blocks = Vec::new();
        if !items.is_empty() {
            let more = omission_note(omitted);
            blocks.push(Block::List { items, more });
        }
        if length == Length::Long {
            for gap in &verification.gaps {
                blocks.push(Block::Paragraph(format!("Kernels went unchecked: {gap}.")));
            }
        }
        sections.extend(section_on(verified, blocks));
    }
    sections
}

/// The section with these blocks on what one program's kernels compute, unless there are none.
fn section_on(verified: &Verified, blocks: Vec<Block>) -> Option<Section> {
    let baseline = &verified.verification.baseline;
    let cell = &verified.verification.cell;
    let program = &verified.benchmark;
    let title = format!("What the kernels of {program} compute, {baseline} → {cell}");
    let mut section = Section::unless_empty(Place::Body, &title, blocks)?;
    section.scope.clone_from(&verified.gpu);
    Some(section.about(Link {
        gpu: verified.gpu.clone(),
        ..Link::to(program, baseline, cell)
    }))
}

/// A note for each reason why kernels went unchecked, with the programs that it holds for.
pub fn notes_on_gaps(report: &Report) -> Vec<String> {
    let mut programs_by_gap: IndexMap<&String, Vec<&String>> = IndexMap::new();
    for verified in &report.judgement.verified {
        for gap in &verified.verification.gaps {
            programs_by_gap
                .entry(gap)
                .or_default()
                .push(&verified.benchmark);
        }
    }
    let mut notes = Vec::new();
    for (gap, programs) in programs_by_gap {
        let programs = some_of(programs.into_iter().unique());
        notes.push(format!("kernels of {programs} went unchecked: {gap}"));
    }
    notes
}

/// What was found of one kernel, as the rest of a sentence that starts with its name.
fn describe(check: &KernelCheck) -> String {
    let coverage = if check.launches == 1 {
        "its one launch".into()
    } else if check.checked == check.launches {
        format!("all {} launches", check.launches)
    } else {
        format!("{} of {} launches", check.checked, check.launches)
    };
    match &check.finding {
        Finding::Identical => format!("is identical in {coverage}."),
        Finding::Rounding { size } => {
            format!("differs by rounding, at most by {size:.1e} of a value, in {coverage}.")
        }
        Finding::Internal { difference } => {
            format!("differs, but all that the program reads back is identical: {difference}.")
        }
        Finding::Material { difference, blame } => format!("is wrong: {difference}. {blame}"),
        Finding::Unrepeatable { blame, .. } if blame.party == Party::Nobody => {
            format!("cannot be compared, since {}.", blame.reason)
        }
        Finding::Unrepeatable { difference, blame } => {
            let how = difference
                .as_ref()
                .map(|own| format!(": {own}"))
                .unwrap_or_default();
            format!("gives other results each time from the same input{how}. {blame}")
        }
        Finding::Unchecked { reason } => format!("was not checked: {reason}."),
    }
}
