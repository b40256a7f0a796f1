//! The findings on the generated code, for a terminal.

use itertools::Itertools;
use launch_probe::units;

use crate::code::Figures;
use crate::judge::explain::{Cause, Findings, KernelRow, PairSummary};
use crate::layout::{Table, wrap};
use crate::quantity::{change, count, some_of};
use crate::report::words::step;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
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

/// Headings with their lines. A section with nothing to say is left out.
pub fn lines(findings: &Findings, detail: Detail) -> Vec<(String, Vec<String>)> {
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
    if detail == Detail::Everything {
        sections.push(("Largest changes", diffs(findings)));
    }
    let said = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    said.map(|(heading, lines)| (heading.into(), lines)).collect()
}

fn list(sentences: impl IntoIterator<Item = impl AsRef<str>>, room: usize) -> Vec<String> {
    let sentences = sentences.into_iter().collect_vec();
    let shown = sentences.iter().take(room).flat_map(|sentence| wrap("  ", sentence.as_ref()));
    shown.chain(more("  ", sentences.len(), room)).collect()
}

fn more(indent: &str, total: usize, room: usize) -> Option<String> {
    (total > room).then(|| format!("{indent}… and {} more (--all)", total - room))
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

fn pairs(findings: &Findings, detail: Detail) -> Vec<String> {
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
    let mut lines = Vec::new();
    for (pair, remarks) in told.iter().take(most_pairs) {
        lines.extend(wrap("  ", &pair.sentence));
        lines.extend(remarks.iter().take(room).flat_map(|remark| wrap("  - ", remark)));
        lines.extend(more("    ", remarks.len(), room));
    }
    lines.extend(more("  ", told.len(), most_pairs));
    lines
}

fn kernels(findings: &Findings, detail: Detail) -> Vec<String> {
    let moved = |row: &KernelRow| row.timing.as_ref().is_some_and(|timing| timing.moved());
    let listed =
        findings.kernels.iter().filter(|row| detail == Detail::Everything || !row.same_code || moved(row));
    let listed = listed.collect_vec();
    let room = detail.room(10);
    let shown = &listed[..listed.len().min(room)];
    if shown.is_empty() {
        return Vec::new();
    }
    type Column = (&'static str, fn(&KernelRow) -> String);
    fn figure(row: &KernelRow, of: fn(&Figures) -> Option<u32>) -> String {
        step(of(&row.baseline_figures), of(&row.figures))
    }
    let columns: [Column; 8] = [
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
    let says_something = |(_, cell): &Column| shown.iter().any(|row| !matches!(cell(row).as_str(), "" | "0"));
    let columns = columns.into_iter().filter(says_something).collect_vec();

    let mut table = Table::new("<>");
    table.row([""].into_iter().chain(columns.iter().map(|(title, _)| *title)));
    let group = |row: &KernelRow| format!("  {} → {}, {}", row.baseline, row.cell, row.arch);
    let ambiguous: std::collections::HashSet<_> =
        shown.iter().map(|row| (group(row), &row.short_name)).duplicates().collect();
    for caption in shown.iter().map(|row| group(row)).unique() {
        table.caption(caption.clone());
        for row in shown.iter().filter(|row| group(row) == caption) {
            let in_full =
                detail == Detail::Everything && ambiguous.contains(&(caption.clone(), &row.short_name));
            let name = format!("    {}", if in_full { &row.name } else { &row.short_name });
            table.row([name].into_iter().chain(columns.iter().map(|(_, cell)| cell(row))));
            if let Some(mix) = mix_changes(row).filter(|_| detail == Detail::Everything) {
                table.caption(format!("      {mix}"));
            }
        }
    }
    table.lines().into_iter().chain(more("  ", listed.len(), room)).collect()
}

fn mix_changes(row: &KernelRow) -> Option<String> {
    let (old, new) = (&row.baseline_figures.mix.0, &row.figures.mix.0);
    let changed = old.keys().merge(new.keys()).dedup().filter(|class| old.get(*class) != new.get(*class));
    let told = |class: &String| {
        format!("{class} {} → {}", old.get(class).unwrap_or(&0), new.get(class).unwrap_or(&0))
    };
    Some(changed.map(told).join(", ")).filter(|changes| !changes.is_empty())
}

fn unmatched(findings: &Findings, detail: Detail) -> Vec<String> {
    let groups = findings.unmatched.iter().map(|it| (&it.only_in, &it.missing_from)).unique();
    let sentence = |cells @ (only_in, missing_from): (&String, &String)| {
        let alone = findings.unmatched.iter().filter(|it| (&it.only_in, &it.missing_from) == cells);
        let names = match detail {
            Detail::Everything => alone.map(|it| &it.name).join("; "),
            _ => some_of(alone.map(|it| &it.short_name)),
        };
        format!("In {only_in} but not {missing_from}: {names}")
    };
    list(groups.map(sentence), detail.room(2))
}

fn builds(findings: &Findings, detail: Detail) -> Vec<String> {
    if findings.cells.is_empty() {
        return Vec::new();
    }
    let title = |title, known: bool| if known { title } else { "" };
    let mut table = Table::new("<>>>><");
    let time = title("build time", findings.cells.iter().any(|row| row.build_seconds.is_some()));
    let memory = title("peak memory", findings.cells.iter().any(|row| row.peak_bytes.is_some()));
    table.row(["", time, memory, "size", "kernels", "targets"]);
    let room = detail.room(8);
    for row in findings.cells.iter().take(room) {
        table.row([
            format!("  {}", row.cell),
            row.build_seconds.map(|seconds| units::time(seconds * 1e9)).unwrap_or_default(),
            row.peak_bytes.map(|bytes| units::bytes(bytes as f64)).unwrap_or_default(),
            units::bytes(row.bytes as f64),
            row.kernels.to_string(),
            row.targets.join(" "),
        ]);
    }
    table.lines().into_iter().chain(more("  ", findings.cells.len(), room)).collect()
}

fn diffs(findings: &Findings) -> Vec<String> {
    let mut lines = Vec::new();
    for diff in &findings.diffs {
        lines.extend(wrap(
            "  ",
            &format!("{}, {} → {}, {}", diff.kernel, diff.baseline, diff.cell, diff.arch),
        ));
        lines.extend(diff.text.lines().flat_map(|line| wrap("    ", line)));
        if diff.text.is_empty() {
            lines.push("    Only register numbers, addresses or scheduling differ.".into());
        } else if diff.omitted_lines > 0 {
            lines.push(format!("    … and {} (explain --diff)", count(diff.omitted_lines, "more line")));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Verdict;
    use crate::judge::explain::tests::made_up::{Scene, kernel};
    use crate::layout::WIDTH;

    fn page(scene: &Scene, detail: Detail) -> String {
        let sections = lines(&scene.explain(), detail).into_iter();
        sections.map(|(heading, lines)| format!("{heading}\n{}\n", lines.join("\n"))).join("\n")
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
