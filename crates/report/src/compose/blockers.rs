//! What keeps the code from building: the whole of `readiness`'s report, and the short form with
//! which other reports open.

use itertools::Itertools;
use judge::{BuildFinding, Outcome, Standing};
use model::blocker::{Blocker, SourceLine};
use model::cell::CellId;
use model::quantity::{count, some_of};

use super::lists::limit;
use crate::document::{Block, Listing, Place, Section, omission_note};
use crate::grouping::grouped;
use crate::input::Report;

/// Without `--all`, the short form lists this many blockers.
const MOST_IN_SHORT_FORM: usize = 5;

/// The first lines of `readiness`'s report: the gate's outcome, and how each cell stands.
pub fn headline(report: &Report) -> String {
    let outcome = match report.gate.outcome {
        Outcome::Fail => "Fail.",
        Outcome::Incomplete => "Incomplete.",
        Outcome::Pass => "Pass.",
    };
    let cells = report.cells().map(|cell| &cell.id).unique();
    let mut by_state = grouped(cells, |cell| CellState::of(cell, report));
    by_state.sort_keys();
    let mut sentences = Vec::new();
    let mut outside_gate = Vec::new();
    for (state, cells) in &by_state {
        let cells = some_of(cells);
        // A pass opens with what has passed, and says why a failure does not count.
        if report.gate.outcome == Outcome::Pass
            && let Some(failure) = state.failure()
        {
            outside_gate.push(format!("The gate does not cover {cells}, where {failure}."));
        } else {
            sentences.push(state.sentence(&cells));
        }
    }
    sentences.extend(outside_gate);
    if by_state.contains_key(&CellState::FailsInBaseline) {
        sentences.extend(caveat_on_architectures(report));
    }
    format!("{outcome} {}", sentences.join(" "))
}

/// Says that the builds were for architectures that the user chose, if they were. An error in the
/// baseline may come from that choice, and hide a blocker of the project as it is written.
fn caveat_on_architectures(report: &Report) -> Option<String> {
    let asked = report
        .records
        .iter()
        .flat_map(|record| &record.contents.code.asked);
    let asked = asked.unique().collect_vec();
    if asked.is_empty() {
        return None;
    }
    Some(format!(
        "That holds for {}; leave out --arch to check it as it is written.",
        some_of(asked)
    ))
}

/// How a cell's builds have ended, the worst first.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum CellState {
    Blocked(usize),
    NotBuilt,
    FailsInBaseline,
    /// It builds once the architectures are left out that the baseline rejects too.
    HasOldArchitectures,
    /// It builds, but was not compiled for these of its own architectures.
    BuildsWithout(Vec<String>),
    /// It names no architecture, and builds for these in place of nvcc's default.
    BuildsFor(Vec<String>),
    Builds,
}

impl CellState {
    /// How all the builds of one cell have ended.
    fn of(cell: &CellId, report: &Report) -> Self {
        let judgement = report.judgement;
        let has = |standing| {
            let mut others = judgement.not_blockers.iter();
            others.any(|finding| finding.cell == *cell && finding.standing == standing)
        };
        let mut left_out = Vec::new();
        let mut added = Vec::new();
        for record in report.records {
            for workload in record.contents.workloads() {
                if let Some(remarks) = workload.remarks(cell) {
                    left_out.extend_from_slice(&remarks.left_out);
                    added.extend_from_slice(&remarks.added);
                }
            }
        }
        let mut failures = report
            .records
            .iter()
            .flat_map(|record| record.contents.failures());
        let was_built = !failures.any(|(failed, _)| failed == cell);
        let blockers = judgement.blockers.iter();
        match blockers.filter(|finding| finding.cell == *cell).count() {
            0 if has(Standing::NotBuilt) => Self::NotBuilt,
            0 if has(Standing::InBaseline) && was_built => Self::HasOldArchitectures,
            0 if has(Standing::InBaseline) => Self::FailsInBaseline,
            0 if !left_out.is_empty() => {
                Self::BuildsWithout(left_out.into_iter().unique().collect())
            }
            // With no architecture asked for, the build is left as it is written.
            0 if !added.is_empty() && caveat_on_architectures(report).is_some() => {
                Self::BuildsFor(added.into_iter().unique().collect())
            }
            0 => Self::Builds,
            number => Self::Blocked(number),
        }
    }

    /// Says that the named cells are in this state.
    fn sentence(&self, cells: &str) -> String {
        match self {
            Self::Blocked(number) => {
                format!(
                    "It does not build as written under {cells}: {}.",
                    count(*number, "blocker")
                )
            }
            Self::NotBuilt => format!("It was not built under {cells}."),
            Self::FailsInBaseline => {
                format!("Under {cells} it fails, with errors that no upgrade has brought.")
            }
            Self::HasOldArchitectures => format!(
                "Under {cells} it asks for an architecture that the baseline rejects too. Nothing \
                 else keeps it from building."
            ),
            Self::BuildsWithout(left_out) => format!(
                "It builds under {cells}. The project also asks for {}, which was left out.",
                some_of(left_out)
            ),
            Self::BuildsFor(added) => format!(
                "It builds under {cells} for {}, which it does not ask for itself.",
                some_of(added)
            ),
            Self::Builds => format!("It builds as written under {cells}."),
        }
    }

    /// A clause on what has gone wrong in this state, if anything has.
    fn failure(&self) -> Option<String> {
        match self {
            Self::Blocked(number) => Some(format!("it has {}", count(*number, "blocker"))),
            Self::NotBuilt => Some("it was not built".into()),
            Self::FailsInBaseline => Some("it has errors that no upgrade has brought".into()),
            Self::HasOldArchitectures => Some("nvcc rejects an architecture".into()),
            Self::BuildsWithout(_) | Self::BuildsFor(_) | Self::Builds => None,
        }
    }
}

/// The sections of `readiness`'s report: each cell's blockers, and then the errors that are none.
pub fn sections(report: &Report) -> Vec<Section> {
    let judgement = report.judgement;
    let mut sections = Vec::new();
    let by_build = grouped(&judgement.blockers, |finding| {
        (&finding.name, &finding.cell)
    });
    for ((name, cell), findings) in by_build {
        let title = format!("Blockers of {name} under {cell}");
        let blocks = findings
            .iter()
            .zip(1..)
            .flat_map(|(finding, number)| in_full(finding, number));
        sections.push(Section::new(Place::Problems, title, blocks));
    }
    for (standing, title) in [
        (Standing::InBaseline, "Errors that the baseline gives"),
        (Standing::NotBuilt, "Not built on this machine"),
        (
            Standing::Unchecked,
            "Not checked until the errors are mended",
        ),
    ] {
        let findings = judgement.not_blockers.iter();
        let items = one_line_each(findings.filter(|finding| finding.standing == standing));
        if !items.is_empty() {
            sections.push(Section::new(Place::Problems, title, [Block::list(items)]));
        }
    }
    if report.show_all {
        sections.extend(Section::unless_empty(Place::Problems, "Logs", logs(report)));
    }
    sections
}

/// A numbered blocker with every place that it has, and its fix.
fn in_full(finding: &BuildFinding, number: usize) -> [Block; 2] {
    let blocker = &finding.blocker;
    let mut items = Vec::new();
    for (file, places) in grouped(&blocker.places, |place| &place.file) {
        let mut lines = places.iter().map(|place| place.line).collect_vec();
        lines.retain(|line| *line != SourceLine::WHOLE_FILE);
        if lines.is_empty() {
            items.push(file.clone());
        } else {
            items.push(format!("{file}:{}", lines.iter().format(", ")));
        }
    }
    items.extend(blocker.fix.iter().map(|fix| format!("Fix: {fix}")));
    [
        Block::Paragraph(format!("{number}. {}", blocker.error_with_header())),
        Block::list(items),
    ]
}

/// A line for each distinct finding, which names all the cells that have it.
fn one_line_each<'a>(findings: impl Iterator<Item = &'a BuildFinding>) -> Vec<String> {
    let mut lines = Vec::new();
    for ((name, mut summary), alike) in grouped(findings, |finding| {
        (&finding.name, summary_for_any_toolkit(&finding.blocker))
    }) {
        if alike
            .iter()
            .map(|finding| &finding.blocker.header)
            .all_equal()
        {
            summary = alike[0].blocker.summary();
        }
        let cells = some_of(alike.iter().map(|finding| &finding.cell));
        let mut line = format!("{name} under {cells}: {summary}");
        if let Some(fix) = &alike[0].blocker.fix {
            line = format!("{}. Fix: {fix}", line.trim_end_matches('.'));
        }
        lines.push(line);
    }
    lines
}

/// An error's summary without its line in a header, since that moves from release to release.
fn summary_for_any_toolkit(blocker: &Blocker) -> String {
    let mut blocker = blocker.clone();
    if let Some(header) = &mut blocker.header {
        header.line = SourceLine::WHOLE_FILE;
    }
    blocker.summary()
}

/// What each failed build printed around its first error.
fn logs(report: &Report) -> Vec<Block> {
    let mut blocks = Vec::new();
    for group in &report.judgement.problems {
        let log = group.problem.log();
        if !log.is_empty() {
            blocks.push(Block::Log {
                summary: format!("The first error under {}", some_of(&group.cells)),
                details: Vec::new(),
                log: Listing {
                    whole: log.into(),
                    excerpt: log.lines().map(String::from).collect(),
                },
            });
        }
    }
    blocks
}

/// The blockers that a build has shown before it stopped, for a report that is about more than
/// builds. `None` if there is nothing to add to the headline, which has the first error.
pub fn short_section(report: &Report) -> Option<Section> {
    let blockers = &report.judgement.blockers;
    let mut items = one_line_each(blockers.iter());
    if items.len() <= 1 && blockers.iter().all(|finding| finding.blocker.fix.is_none()) {
        return None;
    }
    let all = items.len();
    items.truncate(limit(MOST_IN_SHORT_FORM, report.show_all));
    let more = omission_note(all - items.len());
    let advice = "A build stops at its first error. `cuda-compare readiness` lists all blockers.";
    let blocks = [Block::List { items, more }, Block::Paragraph(advice.into())];
    Some(Section::new(Place::Problems, "Blockers", blocks))
}
