//! The findings on the generated code.

use itertools::Itertools;
use judge::explain::{Cause, Findings, KernelRow, PairSummary};
use model::code::{Diff, Figures};
use model::quantity::{change, count, some_of};
use model::units;

use crate::document::{Block, Column, Listing, Place, Section, Table};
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
        ("Remedies tried", list(findings.remedies.iter().map(|it| &it.sentence), detail.room(4))),
        ("Which stage", list(findings.stages.iter().map(|it| &it.sentence), detail.room(4))),
    ];
    if detail != Detail::Brief {
        sections.push(("Kernels", kernels(findings, detail)));
        sections.push(("Kernels in one cell only", unmatched(findings, detail)));
        sections.push(("Builds", builds(findings, detail)));
    }
    let mut sections =
        sections.into_iter().map(|(title, blocks)| Section::new(Place::Body, title, blocks)).collect_vec();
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

fn more(total: usize, room: usize) -> Option<String> {
    (total > room).then(|| format!("… and {} more (--all)", total - room))
}

/// Nothing, if it has no rows.
fn table_of(table: Table, total: usize) -> Vec<Block> {
    let more = more(total, table.rows.len()).map(Block::Paragraph);
    (total > 0).then_some(Block::Table(table)).into_iter().chain(more).collect()
}

/// What there is to say of a pair: what moved with its time comes first.
fn remarks(findings: &Findings, pair: &PairSummary, detail: Detail) -> Vec<String> {
    let causes = findings.causes.iter().filter(|it| it.cell == pair.cell && it.baseline == pair.baseline);
    let (moved, others): (Vec<&Cause>, Vec<&Cause>) = causes.partition(|cause| cause.moved());
    let could_matter = |cause: &&Cause| !pair.timed || pair.slower_elsewhere && cause.timing.is_none();
    let others =
        others.into_iter().filter(|cause| detail != Detail::Brief || could_matter(cause)).collect_vec();
    // The worst of each kind stands for the rest, so that one kind cannot fill the screen.
    let (led, rest): (Vec<_>, Vec<_>) = {
        let mut kinds = std::collections::HashSet::new();
        others.into_iter().partition(|cause| kinds.insert((cause.kind, cause.timing.is_some())))
    };
    let unexplained =
        findings.unexplained.iter().filter(|it| it.cell == pair.cell && it.baseline == pair.baseline);
    let sentence = |cause: &Cause| cause.sentence.clone();
    let timed = moved.into_iter().map(sentence).chain(unexplained.map(|it| it.sentence.clone()));
    timed.chain(led.into_iter().chain(rest).map(sentence)).collect()
}

fn pairs(findings: &Findings, detail: Detail) -> Vec<Block> {
    let worst = |pair: &PairSummary| {
        findings
            .causes
            .iter()
            .position(|it| it.cell == pair.cell && it.baseline == pair.baseline)
            .unwrap_or(usize::MAX)
    };
    let told = findings.pairs.iter().map(|pair| (pair, remarks(findings, pair, detail)));
    let told = told.filter(|(pair, remarks)| detail != Detail::Brief || !pair.timed || !remarks.is_empty());
    let told = told.sorted_by_key(|(pair, remarks)| (remarks.is_empty(), worst(pair))).collect_vec();
    let most_pairs = if detail == Detail::Everything { usize::MAX } else { 8 };
    let sharing = told.iter().filter(|(_, remarks)| !remarks.is_empty()).count();
    let room = detail.room(6).div_ceil(sharing.max(1));
    let mut blocks = Vec::new();
    for (pair, remarks) in told.iter().take(most_pairs) {
        blocks.push(Block::Paragraph(pair.sentence.clone()));
        let shown = remarks.iter().take(room).cloned().collect_vec();
        blocks.extend((!shown.is_empty()).then(|| Block::List(shown, more(remarks.len(), room))));
    }
    blocks.extend(more(told.len(), most_pairs).map(Block::Paragraph));
    blocks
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
        ("code", |row| match (row.same_code, row.figures == row.baseline_figures) {
            (true, _) => "same".into(),
            (false, true) => "differs".into(),
            (false, false) => String::new(),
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
        let namesakes = rows.iter().map(|row| &row.short_name).counts();
        for row in rows {
            let name = if in_full && namesakes[&row.short_name] > 1 { &row.name } else { &row.short_name };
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

fn diffs(findings: &Findings, everything: bool) -> Vec<Block> {
    let mut diffs = findings.diffs.iter().collect_vec();
    if !everything {
        // The kernels are in order, worst first.
        diffs.sort_by_cached_key(|it| {
            let is_its = |row: &KernelRow| {
                (&row.name, &row.cell, &row.baseline) == (&it.kernel, &it.cell, &it.baseline)
            };
            findings.kernels.iter().position(is_its).unwrap_or(usize::MAX)
        });
        diffs.truncate(MOST_DIFFS);
    }
    let blocks = diffs.into_iter().flat_map(|it| {
        let title = format!("{}, {} → {}, {}", it.kernel, it.baseline, it.cell, it.arch);
        let whole = diff_lines(it, usize::MAX).join("\n");
        let excerpt = diff_lines(it, if everything { usize::MAX } else { MOST_DIFF_LINES });
        [Block::Paragraph(title), Block::Diff(Listing { whole, excerpt })]
    });
    blocks.collect()
}

fn diff_lines(diff: &Diff, room: usize) -> Vec<String> {
    if diff.text.is_empty() {
        return vec!["Only register numbers, addresses or scheduling differ.".into()];
    }
    let omitted = diff.text.lines().skip(room).count().saturating_add(diff.omitted_lines);
    let more = (omitted > 0).then(|| format!("… and {} (explain --diff)", count(omitted, "more line")));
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
        let new =
            (0..2000).map(|it| kernel(&name(it), 40 + it / 10 + it / 1999, u32::from(it == 0) * 8)).collect();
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
        assert!(page(&scene, Detail::Brief).lines().count() <= 12);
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
