//! What went wrong on one GPU. Each thing is told once, however many comparisons it spoils.

use std::collections::HashSet;

use itertools::Itertools;
use judge::{Comparison, Conclusion, Lack, ProblemGroup, Verdict, Wrongness};
use model::cell::CellId;
use model::problem::ProblemKind;
use model::quantity::some_of;

use super::verdicts;
use crate::document::{Block, Listing, Place, Section};
use crate::input::Report;
use crate::words;

/// Lines of a failed cell's log that are shown without `--all`.
const LOG_LINES: usize = 6;
const TITLES: [(ProblemKind, &str); 3] = [
    (ProblemKind::Wrong, "Failed its own check"),
    (ProblemKind::Failed, "Unmeasured"),
    (ProblemKind::Skipped, "Skipped"),
];

/// Outputs that differ between cells. One that failed its own check is among the `sections`.
pub fn wrong_outputs(report: &Report, gpu: &Option<String>) -> Option<Section> {
    let differs =
        |it: &&Comparison| matches!(it.conclusion, Conclusion::Wrong { how: Wrongness::Differs(_), .. });
    let wrong = verdicts::listed(report, gpu, Verdict::Wrong).into_iter().filter(differs);
    let lines = wrong.unique_by(|it| (&it.benchmark, &it.cell, &it.baseline)).map(|it| {
        let reason = it.reason().unwrap_or_default();
        Block::Paragraph(format!("{}, {}: {reason}", it.benchmark, words::pair_name(it)))
    });
    Some(Section::new(Place::Charted, "Wrong", lines)).filter(|it| !it.blocks.is_empty())
}

pub fn sections(report: &Report, gpu: &Option<String>) -> Vec<Section> {
    let sections = TITLES.into_iter().map(|(kind, title)| {
        let own = report.judgement.problems.iter().filter(|it| it.gpu == *gpu && it.problem.kind() == kind);
        let mut blocks = own.map(|it| entry(it, report.everything)).collect_vec();
        if kind == ProblemKind::Failed && !report.judgement.timings.is_empty() {
            blocks.extend(otherwise_unmeasured(report, gpu));
        }
        Section::new(Place::Problems, title, blocks)
    });
    sections.filter(|it| !it.blocks.is_empty()).collect()
}

/// A line for each reason why some comparisons have no verdict, though neither cell has a problem.
fn otherwise_unmeasured(report: &Report, gpu: &Option<String>) -> Vec<Block> {
    let groups = report.judgement.problems.iter().filter(|it| it.gpu == *gpu);
    let told: HashSet<&str> = groups.map(|it| it.problem.reason()).collect();
    let is_told = |lack: &Lack| matches!(lack, Lack::Problem(_, problem) if told.contains(problem.reason()));
    let own =
        report.judgement.comparisons.iter().filter(|it| it.gpu == *gpu && (it.gated || !it.is_skipped()));
    let untold = own.filter(|it| it.lack().is_some_and(|lack| !is_told(lack)));
    let line = |(reason, found): (String, Vec<&Comparison>)| {
        let benchmarks = found.iter().map(|it| &it.benchmark).unique();
        Block::Paragraph(sentence(benchmarks, found.iter().map(|it| &it.cell).unique(), &reason))
    };
    let by_reason = words::grouped(untold, |it| it.reason().unwrap_or_default());
    by_reason.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(line).collect()
}

fn sentence<'a>(
    benchmarks: impl IntoIterator<Item = &'a String>,
    cells: impl IntoIterator<Item = &'a CellId>,
    reason: &str,
) -> String {
    format!("{} in {}: {reason}", some_of(benchmarks), some_of(cells))
}

fn entry(ProblemGroup { benchmarks, cells, problem, .. }: &ProblemGroup, everything: bool) -> Block {
    // A build's log starts with its command, and its first errors matter; a worker's last words do.
    let printed = problem.log().lines().filter(|line| !line.trim().is_empty()).collect_vec();
    let shown = match printed.split_first() {
        _ if everything => &printed[..],
        Some((command, rest)) if command.starts_with("$ ") => &rest[..rest.len().min(LOG_LINES)],
        _ => &printed[printed.len().saturating_sub(LOG_LINES)..],
    };
    let more = (shown.len() < printed.len()).then_some("… (--all shows the log)");
    let excerpt = shown.iter().copied().chain(more).map(String::from).collect();
    Block::Log {
        summary: sentence(benchmarks, cells, problem.reason()),
        particulars: vec![
            format!("Benchmarks: {}", benchmarks.join(", ")),
            format!("Cells: {}", cells.iter().join(", ")),
        ],
        log: Listing { whole: problem.log().into(), excerpt },
    }
}
