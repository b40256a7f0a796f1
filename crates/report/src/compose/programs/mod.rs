//! The section on where a program's time went, in words, in tables and in a chart.

mod blame;
mod chart;
mod operators;
mod parts;
mod tables;

use itertools::Itertools;
use judge::{Attribution, SameCode, Verdict};
use model::cell::CellId;
use model::quantity::some_of;
use model::result::PartKind;
use model::units;

use super::Length;
use super::opening::Opening;
use crate::document::{Block, Place, Section};
use crate::input::Report;
use parts::quoted;
pub use parts::{call_counts, signed_time};

use blame::Slowdown;
pub use blame::{is_in_a_program, worst_slowdown};

/// How many parts of a program the chart shows, and each table without `--all`.
const MOST_ROWS: usize = 8;
/// From this share of the kernels' time on, a short report says that it ran the same code.
const MOSTLY_SAME_CODE: f64 = 0.5;
/// Longer waits before first uses are notable once they add this share to a script's time.
const NOTABLE_GROWTH: f64 = 0.1;

/// The section on one program in one pair of cells. It does not repeat the `opening`. A short report
/// has it only if something in the program has moved, or its output differs in some way.
pub fn section(
    report: &Report,
    length: Length,
    attribution: &Attribution,
    opening: &Opening,
) -> Option<Section> {
    let mut blocks = match length {
        Length::Short => short_blocks(report, attribution, opening),
        Length::Long => long_blocks(report, attribution, opening),
    };
    if !attribution.unjudged.is_empty() {
        let introduction = "These differed in its output, and were not judged:";
        blocks.push(Block::Paragraph(introduction.into()));
        blocks.push(Block::list(attribution.unjudged.clone()));
    }

    let Attribution {
        program,
        cell,
        baseline,
        ..
    } = attribution;
    let mut title = format!("Inside {program}, {baseline} → {cell}");
    if let Some(gpu) = &attribution.gpu {
        title += &format!(", on {gpu}");
    }
    let section = Section::unless_empty(Place::Program, &title, blocks)?;
    Some(section.about(tables::link(program, attribution)))
}

/// Why the program is slower, and the few rows that account for most of its change.
fn short_blocks(report: &Report, attribution: &Attribution, opening: &Opening) -> Vec<Block> {
    let mut blocks = Vec::new();
    let totals = [
        attribution.gpu_time,
        attribution.kernel_time,
        attribution.span,
    ];
    let mut verdicts = totals.into_iter().flatten().map(|total| total.verdict);
    let has_moved = verdicts.any(|verdict| matches!(verdict, Verdict::Slower | Verdict::Faster));
    let slowdown = slowdown(report, attribution);
    if has_moved || slowdown.is_some() {
        let culprit = slowdown.and_then(|slowdown| slowdown.culprit());
        // A table of one row would only repeat the culprit.
        let least_rows = if culprit.is_some() { 2 } else { 1 };
        let table =
            tables::largest_changes(attribution).filter(|table| table.rows.len() >= least_rows);
        blocks.extend(
            culprit
                .filter(|text| !opening.says(text))
                .map(Block::Paragraph),
        );
        blocks.extend(table.map(Block::Table));
    }
    blocks.extend(time_to_ready(attribution).map(Block::Paragraph));
    blocks.extend(autotuning(attribution).map(Block::Paragraph));
    if have_first_uses_grown(attribution) {
        blocks.extend(first_uses(attribution).map(Block::Paragraph));
    }
    // A pass means less where much of the time ran code that no cell changed.
    let prebuilt = attribution
        .same_code
        .as_ref()
        .filter(|same| same.share >= MOSTLY_SAME_CODE);
    if !has_moved {
        blocks.extend(prebuilt.map(|same| Block::Paragraph(same_code(same))));
    }
    blocks
}

/// The chart, the prose and all the tables of a program's section.
fn long_blocks(report: &Report, attribution: &Attribution, opening: &Opening) -> Vec<Block> {
    let show_all = report.show_all;
    let mut blocks = Vec::from_iter(chart::chart(attribution).map(Block::Chart));
    blocks.extend(
        paragraphs(report, attribution, opening)
            .into_iter()
            .map(Block::Paragraph),
    );
    let tables = [
        tables::parts_of_kind(attribution, PartKind::Operator, "operator", show_all),
        tables::account(attribution, show_all),
        tables::parts_of_kind(attribution, PartKind::Range, "range", show_all),
    ];
    blocks.extend(tables.into_iter().flatten().map(Block::Table));
    blocks
}

/// What is slower in a program, whether or not that is gated.
fn slowdown<'a>(report: &Report, attribution: &'a Attribution) -> Option<Slowdown<'a>> {
    let slower = report
        .judgement
        .comparisons
        .iter()
        .filter(|comparison| comparison.verdict() == Verdict::Slower && !comparison.is_detail())
        .collect_vec();
    Slowdown::of(attribution, &slower)
}

/// The prose of a program's section. It starts with why the program is slower, unless the `opening`
/// has said so.
fn paragraphs(report: &Report, attribution: &Attribution, opening: &Opening) -> Vec<String> {
    let show_all = report.show_all;
    let mut paragraphs = Vec::new();
    if let Some(slowdown) = slowdown(report, attribution)
        && !slowdown.culprit().is_some_and(|text| opening.says(&text))
    {
        paragraphs.push(slowdown.sentence());
    }
    paragraphs.extend(time_to_ready(attribution));
    paragraphs.extend(operators::paragraphs(attribution, show_all));
    paragraphs.extend(attribution.same_code.as_ref().map(same_code));
    paragraphs.extend(autotuning(attribution));
    paragraphs.extend(first_uses(attribution));
    let Attribution {
        cell,
        baseline,
        only_in_cell,
        only_in_baseline,
        ..
    } = attribution;
    paragraphs.extend(launched_only_by(cell, only_in_cell, attribution, show_all));
    paragraphs.extend(launched_only_by(
        baseline,
        only_in_baseline,
        attribution,
        show_all,
    ));
    paragraphs.extend(api_calls(attribution, show_all));
    paragraphs
}

/// Says how long a server took to get ready in each cell.
fn time_to_ready(attribution: &Attribution) -> Option<String> {
    let total = attribution.time_to_ready?;
    Some(format!(
        "It was ready after {} in {}, and after {} in {}.",
        units::time(total.baseline_ns),
        attribution.baseline,
        units::time(total.baseline_ns + total.lost_ns),
        attribution.cell
    ))
}

/// Says how much of the kernels' time ran code that both cells share, and where that code is from.
/// The reader then knows how much of the program the change of toolkit or flags did not reach.
fn same_code(same: &SameCode) -> String {
    let sources = match &same.sources[..] {
        [] => String::new(),
        [only] => format!(", from {}", only.name),
        several => {
            let shares = several
                .iter()
                .map(|source| format!("{} from {}", whole_percent(source.share), source.name));
            format!(": {}", some_of(shares))
        }
    };
    let mut paragraph = format!(
        "Of the kernels' time, {} ran code that is the same in both cells{sources}.",
        whole_percent(same.share)
    );
    if same.unknown > 0.0 {
        paragraph += &format!(" For {} that is not known.", whole_percent(same.unknown));
    }
    paragraph
}

/// A share in whole percent. It never rounds some to 0%, or nearly all to 100%.
fn whole_percent(share: f64) -> String {
    const ROUNDING_ERROR: f64 = 1e-9;
    let percent = 100.0 * share;
    if percent > 0.0 && percent < 0.5 {
        "under 1%".into()
    } else if percent > 99.5 && share < 1.0 - ROUNDING_ERROR {
        "over 99%".into()
    } else {
        format!("{percent:.0}%")
    }
}

/// Whether a script waits notably longer before first uses in the cell. That cannot fail the gate,
/// so even a short report must tell of it.
pub fn have_first_uses_grown(attribution: &Attribution) -> bool {
    let (Some([baseline_ns, cell_ns]), Some(span)) = (attribution.first_use_ns, attribution.span)
    else {
        return false;
    };
    cell_ns - baseline_ns > NOTABLE_GROWTH * (span.baseline_ns + baseline_ns)
}

/// Tells the time of a script's repeating work from what its first uses cost, in each cell.
fn first_uses(attribution: &Attribution) -> Option<String> {
    let [baseline_ns, cell_ns] = attribution.first_use_ns?;
    let span = attribution.span?;
    Some(format!(
        "Its `span` is {} in {}, and {} in {}. That leaves out the waits before first uses of \
         kernels and operators: {}, and {}.",
        units::time(span.baseline_ns),
        attribution.baseline,
        units::time(span.baseline_ns + span.lost_ns),
        attribution.cell,
        units::time(baseline_ns),
        units::time(cell_ns)
    ))
}

/// Says how much GPU work in each cell was left out because a library was trying out kernels.
fn autotuning(attribution: &Attribution) -> Option<String> {
    let [baseline_ns, cell_ns] = attribution.autotuning_ns?;
    let describe = |ns: u64| {
        if ns == 0 {
            "none".into()
        } else {
            units::time(ns as f64)
        }
    };
    Some(format!(
        "Left out as a library's autotuning, per run: {} in {}, and {} in {}.",
        describe(baseline_ns),
        attribution.baseline,
        describe(cell_ns),
        attribution.cell
    ))
}

/// Says that only `cell` launches these `kernels`, if there are any. They have no time in the other
/// cell to be compared with, so the program's section names them.
fn launched_only_by(
    cell: &CellId,
    kernels: &[String],
    attribution: &Attribution,
    show_all: bool,
) -> Option<String> {
    if kernels.is_empty() {
        return None;
    }
    let names = kernels
        .iter()
        .map(|kernel| quoted(kernel, attribution))
        .collect_vec();
    Some(format!("Only {cell} launches {}.", list(&names, show_all)))
}

/// The report's sentence on the time that a program's calls to the CUDA runtime lost or won. It
/// lists those that got slower or faster or, with `show_all`, all of them.
fn api_calls(attribution: &Attribution, show_all: bool) -> Option<String> {
    let mut calls = Vec::new();
    for part in &attribution.parts {
        let has_moved = matches!(part.verdict, Verdict::Slower | Verdict::Faster);
        if part.kind == PartKind::Call && (show_all || has_moved) {
            let name = quoted(&part.benchmark, attribution);
            calls.push(format!("{name} {}", signed_time(part.lost_ns)));
        }
    }
    if calls.is_empty() {
        return None;
    }
    let calls = list(&calls, show_all);
    Some(format!(
        "API calls, per run and with their waiting: {calls}."
    ))
}

/// Lists the first few items or, with `show_all`, all of them.
fn list(items: &[String], show_all: bool) -> String {
    if show_all {
        items.join(", ")
    } else {
        some_of(items)
    }
}
