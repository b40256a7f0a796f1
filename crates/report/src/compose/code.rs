//! The findings on the generated code.

use std::collections::HashSet;
use std::hash::Hash;

use itertools::Itertools;
use judge::Verdict;
use judge::explain::{Cause, Findings, KernelRow, PairSummary, Triage};
use model::cell::CellId;
use model::code::{Diff, Figures};
use model::quantity::{change, count, some_of};
use model::units;

use super::slower;
use crate::document::{Block, Column, Lead, Listing, Place, Section, Table};
use crate::words::{grouped, step};

/// Without `--all`.
const MOST_DIFFS: usize = 6;
const MOST_DIFF_LINES: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Detail {
    /// A few lines, under the timings of `run`.
    Brief,
    /// About a screen.
    Full,
    Everything,
}

impl Detail {
    /// How many entries of a list to show, given the number for a full screen.
    fn room(self, full: usize) -> usize {
        match self {
            Self::Brief => full.min(3),
            Self::Full => full,
            Self::Everything => usize::MAX,
        }
    }
}

/// A section with nothing to say is left out.
pub fn sections(findings: &Findings, everything: bool, code_only: bool) -> Vec<Section> {
    let detail = match (everything, code_only) {
        (true, true) => Detail::Everything,
        (false, false) => Detail::Brief,
        _ => Detail::Full,
    };
    let breaches = findings.breaches.iter().map(|breach| &breach.sentence);
    let mut sections = vec![
        ("Over the limits", list(breaches, detail.room(4))),
        ("Limits not checked", list(&findings.unchecked, detail.room(3))),
        ("Generated code", pairs(findings, detail)),
        ("ptxas warns", warnings(findings, detail)),
        ("Remedies tried", list(findings.remedies.iter().map(|it| &it.sentence), detail.room(4))),
        ("Which stage", list(findings.stages.iter().map(|it| &it.sentence), detail.room(4))),
    ];
    if detail != Detail::Brief {
        sections.push(("Kernels", kernels(findings, detail)));
        sections.push(("Kernels in one cell only", unmatched(findings, detail)));
        sections.push(("Builds", builds(findings, detail)));
    }
    let sections = sections.into_iter().map(|(title, blocks)| Section::new(Place::Body, title, blocks));
    let mut sections = [slower::section(findings, everything)].into_iter().chain(sections).collect_vec();
    let place = if detail == Detail::Everything { Place::Body } else { Place::Appendix };
    sections.push(Section::new(place, "Largest changes", diffs(findings, everything)));
    sections.retain(|section| !section.blocks.is_empty());
    sections
}

fn list(sentences: impl IntoIterator<Item = impl Into<String>>, room: usize) -> Vec<Block> {
    let sentences = sentences.into_iter().map_into().collect_vec();
    let more = more(sentences.len(), room);
    sentences.into_iter().take(room).chain(more).map(Block::Paragraph).collect()
}

pub fn more(total: usize, room: usize) -> Option<String> {
    (total > room).then(|| format!("… and {} more (--all)", total - room))
}

/// Nothing, if it has no rows.
fn table_of(table: Table, total: usize) -> Vec<Block> {
    let more = more(total, table.rows.len()).map(Block::Paragraph);
    (total > 0).then_some(Block::Table(table)).into_iter().chain(more).collect()
}

/// The first of those that say the same, with a sentence that names the cells of the others.
pub fn said_once<T, K: Hash + Eq>(
    items: Vec<T>,
    gist: impl Fn(&T) -> (K, CellId),
) -> Vec<(T, Option<String>)> {
    let groups = grouped(items, |it| gist(it).0).into_values();
    let first = |group: Vec<T>| {
        let others = some_of(group[1..].iter().map(|it| gist(it).1).unique());
        Some((group.into_iter().next()?, (!others.is_empty()).then(|| format!("So too in {others}."))))
    };
    groups.filter_map(first).collect()
}

/// Causes that go with no timing, or with a kernel that kept its time.
fn suspicions(findings: &Findings, detail: Detail) -> Vec<String> {
    let could_matter = |cause: &&Cause| {
        let pair = findings.pairs.iter().find(|it| it.cell == cause.cell && it.baseline == cause.baseline);
        pair.is_none_or(|pair| !pair.timed || pair.slower_elsewhere && cause.timing.is_none())
    };
    let causes =
        findings.causes.iter().filter(|it| !it.moved() && (detail != Detail::Brief || could_matter(it)));
    let causes = said_once(causes.collect(), |it| {
        ((it.sentence.replace(&*it.cell, ""), it.baseline.clone()), it.cell.clone())
    });
    // Each kernel's likeliest comes before any second one, and the worst of a kind before more of that kind.
    let (mut subjects, mut kinds) = (HashSet::new(), HashSet::new());
    let ranked = causes.into_iter().map(|(it, others)| {
        let is_second = !subjects.insert((&it.subject, &it.cell));
        (
            (is_second, !kinds.insert((it.kind, it.timing.is_some()))),
            [it.sentence.clone()].into_iter().chain(others).join(" "),
        )
    });
    ranked.collect_vec().into_iter().sorted_by_key(|it| it.0).map(|it| it.1).collect()
}

fn pairs(findings: &Findings, detail: Detail) -> Vec<Block> {
    let faster = slower::stories(findings, Verdict::Faster).into_iter().map(|it| it.sentences.join(" "));
    let remarks = faster.chain(suspicions(findings, detail)).collect_vec();
    let summary = |pair: &PairSummary| {
        let named = (!pair.timed && !pair.worth_timing.is_empty()).then(|| some_of(&pair.worth_timing));
        pair.sentence.clone() + &named.map_or(String::new(), |it| format!(" Worth timing: {it}."))
    };
    let told =
        findings.pairs.iter().filter(|pair| detail != Detail::Brief || !pair.timed || !remarks.is_empty());
    let told = told.sorted_by_key(|pair| pair.worth_timing.is_empty()).map(summary);
    let mut blocks = list(told, if detail == Detail::Everything { usize::MAX } else { 8 });
    let shown = remarks.iter().take(detail.room(6)).cloned().collect_vec();
    blocks.extend((!shown.is_empty()).then(|| Block::List(shown, more(remarks.len(), detail.room(6)))));
    blocks
}

/// Those that the baseline has too, which no cause tells of.
fn warnings(findings: &Findings, detail: Detail) -> Vec<Block> {
    let all = findings.kernels.iter().flat_map(|row| row.warnings.iter().map(move |it| (row, it)));
    let untold = all.filter(|(row, warning)| {
        !findings
            .causes
            .iter()
            .any(|it| it.kernel.as_ref() == Some(&row.name) && it.evidence.contains(*warning))
    });
    let sentences = grouped(untold, |(row, warning)| (&row.short_name, *warning)).into_iter().map(
        |((name, warning), rows)| {
            format!("Of {name} in {}: {warning}.", some_of(rows.iter().map(|it| &it.0.cell).unique()))
        },
    );
    list(sentences, detail.room(4))
}

fn kernels(findings: &Findings, detail: Detail) -> Vec<Block> {
    let moved = |row: &KernelRow| row.timing.as_ref().is_some_and(|timing| timing.moved());
    let listed =
        findings.kernels.iter().filter(|row| detail == Detail::Everything || !row.same_code || moved(row));
    let listed = listed.collect_vec();
    let shown = &listed[..listed.len().min(detail.room(10))];
    type Reading = (&'static str, fn(&KernelRow) -> String);
    fn figure(row: &KernelRow, of: fn(&Figures) -> Option<u32>) -> String {
        step(of(&row.baseline_figures), of(&row.figures))
    }
    let columns: [Reading; 8] = [
        ("time", |row| row.timing.as_ref().map(|timing| change(timing.ratio)).unwrap_or_default()),
        ("registers", |row| figure(row, |it| Some(it.registers))),
        ("spills", |row| figure(row, |it| it.spill_bytes)),
        ("stack", |row| figure(row, |it| it.stack_bytes)),
        ("shared", |row| figure(row, |it| Some(it.shared_bytes))),
        ("instructions", |row| figure(row, |it| Some(it.instructions))),
        ("warps", |row| {
            let both = row.baseline_occupancy.zip(row.occupancy);
            both.map(|(old, new)| step(Some(old.warps), Some(new.warps))).unwrap_or_default()
        }),
        ("code", |row| match row.triage {
            Triage::Identical => "identical".into(),
            Triage::TriviallyChanged => "trivial".into(),
            Triage::WorthTiming => if row.timing.is_some() { "changed" } else { "worth timing" }.into(),
        }),
    ];
    let says_something =
        |(_, cell): &Reading| shown.iter().any(|row| !matches!(cell(row).as_str(), "" | "0"));
    let columns = columns.into_iter().filter(says_something).collect_vec();

    let mut table = Table::default()
        .with(Column::Name, ["kernel"])
        .with(Column::Caption, ["cells"])
        .with(Column::Figure, columns.iter().map(|(title, _)| *title))
        .with(Column::Remark, ["instruction mix"]);
    let in_full = detail == Detail::Everything;
    for (cells, rows) in grouped(shown, |row| format!("{} → {}, {}", row.baseline, row.cell, row.arch)) {
        for row in rows {
            let name = &row.short_name;
            let benchmark = row.timing.as_ref().map_or(name, |it| &it.benchmark);
            table.leads.push(Some(Lead::to(benchmark, &row.baseline, &row.cell)));
            let figures = columns.iter().map(|(_, cell)| cell(row));
            let mix = if in_full { mix_changes(row) } else { String::new() };
            table.rows.push([name.clone(), cells.clone()].into_iter().chain(figures).chain([mix]).collect());
        }
    }
    table_of(table, listed.len())
}

fn mix_changes(row: &KernelRow) -> String {
    let (old, new) = (&row.baseline_figures.mix.0, &row.figures.mix.0);
    let changed = old.keys().merge(new.keys()).dedup().filter(|class| old.get(*class) != new.get(*class));
    let told = |class: &String| {
        format!("{class} {} → {}", old.get(class).unwrap_or(&0), new.get(class).unwrap_or(&0))
    };
    changed.map(told).join(", ")
}

fn unmatched(findings: &Findings, detail: Detail) -> Vec<Block> {
    let groups = grouped(&findings.unmatched, |it| (&it.only_in, &it.missing_from));
    let sentences = groups.iter().map(|((only_in, missing_from), alone)| {
        let names = match detail {
            Detail::Everything => alone.iter().map(|it| &it.name).join("; "),
            _ => some_of(alone.iter().map(|it| &it.short_name)),
        };
        format!("In {only_in} but not {missing_from}: {names}")
    });
    list(sentences, detail.room(2))
}

fn builds(findings: &Findings, detail: Detail) -> Vec<Block> {
    let title = |title, known: bool| if known { title } else { "" };
    let time = title("build time", findings.cells.iter().any(|row| row.build_seconds.is_some()));
    let memory = title("peak memory", findings.cells.iter().any(|row| row.peak_bytes.is_some()));
    let mut table = Table::default()
        .with(Column::Name, ["cell"])
        .with(Column::Figure, [time, memory, "size", "kernels"])
        .with(Column::Text, ["targets"]);
    for row in findings.cells.iter().take(detail.room(8)) {
        table.rows.push(vec![
            row.cell.to_string(),
            row.build_seconds.map(|seconds| units::time(seconds * 1e9)).unwrap_or_default(),
            row.peak_bytes.map(|bytes| units::bytes(bytes as f64)).unwrap_or_default(),
            units::bytes(row.bytes as f64),
            row.kernels.to_string(),
            row.targets.join(" "),
        ]);
    }
    table_of(table, findings.cells.len())
}

/// Of kernels that are not told of as slower.
fn diffs(findings: &Findings, everything: bool) -> Vec<Block> {
    let told = slower::stories(findings, Verdict::Slower).into_iter().filter_map(|it| it.diff).collect_vec();
    // The kernels are in order, worst first.
    let rows = findings
        .kernels
        .iter()
        .filter(|row| !row.same_code)
        .unique_by(|it| (&it.name, &it.cell, &it.baseline));
    let rows = rows.collect_vec();
    let with_diff = rows
        .iter()
        .filter_map(|row| Some((row, slower::diff_of(findings, &row.name, [&row.baseline, &row.cell])?)));
    let untold =
        with_diff.filter(|(_, it)| !told.contains(it)).take(if everything { usize::MAX } else { MOST_DIFFS });
    let mut blocks = Vec::new();
    for (row, it) in untold {
        blocks.push(Block::Paragraph(format!(
            "{}, {} → {}, {}",
            row.short_name, it.baseline, it.cell, it.arch
        )));
        blocks.push(diff_block(it, if everything { usize::MAX } else { MOST_DIFF_LINES }));
    }
    let rest = rows.len().saturating_sub(blocks.len() / 2 + told.len());
    let cut = format!("… and {} (explain --diff KERNEL)", count(rest, "more changed kernel"));
    blocks.extend((rest > 0 && !blocks.is_empty()).then_some(Block::Paragraph(cut)));
    blocks
}

pub fn diff_block(diff: &Diff, room: usize) -> Block {
    Block::Diff(Listing { whole: diff_lines(diff, usize::MAX).join("\n"), excerpt: diff_lines(diff, room) })
}

pub fn diff_lines(diff: &Diff, room: usize) -> Vec<String> {
    if diff.text.is_empty() {
        return vec!["Only register numbers, addresses or scheduling differ.".into()];
    }
    let omitted = diff.text.lines().skip(room).count().saturating_add(diff.omitted_lines);
    let more = (omitted > 0).then(|| {
        format!(
            "… {} of the diff (explain --diff)",
            count(omitted, if room == 0 { "line" } else { "more line" })
        )
    });
    diff.text.lines().take(room).map(String::from).chain(more).collect()
}

#[cfg(test)]
mod tests {
    use judge::Verdict;
    use judge::testing::{Scene, kernel};

    use super::*;
    use crate::document::Document;
    use crate::layout::WIDTH;
    use crate::text;

    fn page(scene: &Scene, detail: Detail) -> String {
        let sections = sections(&scene.explain(), detail == Detail::Everything, detail != Detail::Brief);
        text::render(&Document::of(sections), false).trim_start().into()
    }

    /// Registers grow with the kernel's number, and only the first one spills.
    fn crowd() -> Scene {
        let name = |number| format!("void step<{number}>(float*)");
        let old = (0..2000).map(|number| kernel(&name(number), 32, 0)).collect();
        let new = (0..2000)
            .map(|it| kernel(&name(it), 40 + it / 10 + it / 1999, u32::from(it == 0) * 80))
            .collect();
        Scene::of([("old", old), ("new", new)])
    }

    #[test]
    fn two_thousand_kernels_take_a_screen_with_the_worst_of_each_kind_first() {
        let scene = crowd();
        let full = page(&scene, Detail::Full);
        assert!(full.lines().count() <= 45, "{full}");
        assert!(full.lines().all(|line| console::measure_text_width(line) <= WIDTH), "{full}");
        assert!(
            full.find("step<0>: spills").unwrap() < full.find("step<1999>: occupancy").unwrap(),
            "{full}"
        );
        assert!(page(&scene, Detail::Brief).lines().count() <= 14);
        assert!(page(&scene, Detail::Everything).contains("step<1234> "));
    }

    #[test]
    fn a_timed_run_mentions_only_what_moved() {
        let mut scene = crowd();
        scene.time("quiet", "void step<0>(float*)", ["old", "new"], Verdict::Same, 1.0);
        assert_eq!(page(&scene, Detail::Brief), "");
        scene.time("loud", "void step<700>(float*)", ["old", "new"], Verdict::Slower, 1.3);
        let brief = page(&scene, Detail::Brief);
        assert!(brief.contains("loud is slower (device +30%). Likely cause, in step<700>"), "{brief}");
        assert_eq!(brief.matches("step<").count(), 1, "{brief}");
        // A program whose kernels are unknown could owe its loss to any of them.
        scene.time("program", "unknown", ["old", "new"], Verdict::Slower, 1.1);
        assert!(page(&scene, Detail::Brief).contains("step<1999>"));
    }
}
