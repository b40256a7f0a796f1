//! Each kernel that got slower, with its cause and its diff. The most time lost comes first.

use itertools::Itertools;
use judge::Verdict;
use judge::explain::{Findings, KernelTiming};
use model::cell::CellId;
use model::code::Diff;

use super::code::{diff_block, said_once};
use crate::document::{Block, Place, Section};

const MOST_KERNELS: usize = 40;
/// A terminal has the start of the diff for the first few.
const DIFFS_SHOWN: usize = 3;
const DIFF_LINES: usize = 14;

/// What is known of why one benchmark's time moved.
pub struct Story<'a> {
    pub timing: &'a KernelTiming,
    pub cells: [&'a CellId; 2],
    pub sentences: Vec<String>,
    pub diff: Option<&'a Diff>,
}

pub fn stories(findings: &Findings, verdict: Verdict) -> Vec<Story<'_>> {
    let causes = findings.causes.iter().filter_map(|it| {
        Some((it.timing.as_ref()?, [&it.baseline, &it.cell], it.kernel.as_ref(), (&it.sentence, Some(it))))
    });
    let unexplained = findings.unexplained.iter();
    let unexplained = unexplained
        .map(|it| (&it.timing, [&it.baseline, &it.cell], it.kernel.as_ref(), (&it.sentence, None)));
    let all = causes.chain(unexplained).filter(|it| it.0.verdict == verdict);
    let groups = crate::words::grouped(all, |it| (&it.0.benchmark, it.1));
    let stories = groups.into_values().map(|group| {
        let (timing, cells, _, (first, _)) = group[0];
        let further = group[1..]
            .iter()
            .filter_map(|it| it.3.1)
            .map(|it| format!("Also, in {}: {}.", it.subject, it.evidence));
        let diff = group.iter().find_map(|it| diff_of(findings, it.2?, cells));
        Story { timing, cells, sentences: [first.clone()].into_iter().chain(further).collect(), diff }
    });
    stories.sorted_by(|a, b| b.timing.lost_ns.abs().total_cmp(&a.timing.lost_ns.abs())).collect()
}

/// For the architecture that was compared.
pub fn diff_of<'a>(findings: &'a Findings, kernel: &str, cells: [&CellId; 2]) -> Option<&'a Diff> {
    let row = findings.kernels.iter().find(|it| it.name == kernel && [&it.baseline, &it.cell] == cells)?;
    let own = findings.diffs.iter().filter(|it| it.kernel == kernel && [&it.baseline, &it.cell] == cells);
    own.max_by_key(|it| it.arch == row.arch)
}

pub fn section(findings: &Findings, everything: bool) -> Section {
    let stories = said_once(stories(findings, Verdict::Slower), |it| {
        let gist = it.sentences[0].split_once("). ").map_or(&it.sentences[0][..], |it| it.1);
        ((it.timing.benchmark.clone(), gist.to_owned()), it.cells[1].clone())
    });
    let room = if everything { usize::MAX } else { MOST_KERNELS };
    let mut blocks = Vec::new();
    for (place, (story, others)) in stories.iter().take(room).enumerate() {
        blocks.push(Block::Paragraph(story.sentences.iter().chain(others).join(" ")));
        let lines = if everything { usize::MAX } else { DIFF_LINES * usize::from(place < DIFFS_SHOWN) };
        blocks.extend(story.diff.map(|it| diff_block(it, lines)));
    }
    blocks.extend(super::code::more(stories.len(), room).map(Block::Paragraph));
    Section::new(Place::Body, "Why it is slower", blocks)
}
