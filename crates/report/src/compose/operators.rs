//! What a script's report adds: its operators with their kernels, and what its cells loaded.

use itertools::Itertools;
use judge::{Attribution, Share, Verdict};
use model::code::names;
use model::quantity::some_of;
use model::result::PartKind;

use crate::document::{Block, Place, Section};
use crate::input::Report;

const MOST_TOLD: usize = 4;
const MOST_LISTED: usize = 12;

/// The most time lost comes first.
pub fn slower(it: &Attribution) -> impl Iterator<Item = &Share> {
    it.parts.iter().filter(|part| part.kind == PartKind::Operator && part.verdict == Verdict::Slower)
}

pub fn name<'a>(part: &'a Share, it: &Attribution) -> &'a str {
    part.benchmark.strip_prefix(&format!("{}/op/", it.program)).unwrap_or(&part.benchmark)
}

/// What the operator's kernels were and are, if they are others now.
pub fn replacement(part: &Share, most: usize) -> Option<String> {
    let [old, new] = part.kernels.as_ref()?;
    let only = |own: &[String], other: &[String]| {
        let told = |it: &String| {
            format!(
                "`{}`{}",
                names::short(it),
                names::library(it).map(|it| format!(" ({it})")).unwrap_or_default()
            )
        };
        some_of(own.iter().filter(|it| !other.contains(it)).take(most).map(told))
    };
    match (only(new, old), only(old, new)) {
        (come, _) if come.is_empty() => None,
        (come, gone) if gone.is_empty() => Some(format!("it also runs {come}")),
        (come, gone) => Some(format!("{come} replaced {gone}")),
    }
}

pub fn paragraphs(it: &Attribution, everything: bool) -> Vec<String> {
    let replaced = it.parts.iter().filter(|part| everything || part.verdict != Verdict::Same);
    let replaced = replaced
        .filter_map(|part| Some(format!("In `{}`, {}.", name(part, it), replacement(part, usize::MAX)?)));
    let share = it.in_operators.map(|it| format!("Operators hold {:.1}% of the GPU's work.", 100.0 * it));
    replaced.take(if everything { usize::MAX } else { MOST_TOLD }).chain(share).collect()
}

/// For each pair of cells, the libraries and then the packages that differ.
pub fn loaded(report: &Report) -> Vec<Section> {
    let mut sections = Vec::new();
    for record in report.records {
        let scripts = record.runs.iter().flat_map(|run| &run.benchmarks).unique_by(|it| it.0);
        for ((name, script), pair) in scripts.cartesian_product(record.design.pairs()) {
            let (Some(old), Some(new)) = (script.loaded.get(pair.baseline), script.loaded.get(pair.cell))
            else {
                continue;
            };
            let differing = old.keys().chain(new.keys()).unique().filter(|it| old.get(*it) != new.get(*it));
            let line = |it: &String| {
                format!(
                    "{it}: {}",
                    [old, new].map(|side| side.get(it).map_or("none", String::as_str)).join(" → ")
                )
            };
            let mut lines = differing
                .sorted_by_key(|it| (!it.starts_with("lib"), !it.starts_with("nvidia"), *it))
                .map(line)
                .collect_vec();
            let rest = lines
                .split_off(if report.everything { lines.len() } else { lines.len().min(MOST_LISTED) })
                .len();
            let block = match lines.is_empty() {
                true => Block::Paragraph("The same CUDA libraries and packages.".into()),
                false => {
                    Block::List(lines, (rest > 0).then(|| format!("… and {rest} more (--all lists them)")))
                }
            };
            sections.push(Section::new(
                Place::Body,
                format!("Loaded by {name}, {} → {}", pair.baseline, pair.cell),
                [block],
            ));
        }
    }
    sections
}
