//! The parts of the page that need no script.

use itertools::Itertools;
use launch_probe::units;
use maud::{Markup, html};
use toolkits::Version;

use super::frame::table;
use crate::design::Cell;
use crate::judge::{Comparison, Judgement, Verdict};
use crate::quantity::{change, some_of};
use crate::report::{Section, words};
use crate::result::{Conditions, Record, Run};

/// For viewers that forbid scripts, as some CI systems' do.
pub fn changes(judgement: &Judgement) -> Markup {
    const MOST_ROWS: usize = 200;
    let changed = judgement.comparisons.iter().filter(|it| it.verdict <= Verdict::Faster);
    let changed =
        changed.sorted_by(|a, b| a.verdict.cmp(&b.verdict).then(words::size(b).total_cmp(&words::size(a))));
    let row = |it: &Comparison| {
        vec![
            format!("{:?}{}", it.verdict, words::role(it)),
            [&it.benchmark].into_iter().chain(&it.metric).join(" "),
            format!("{} → {}", it.baseline, it.cell),
            format!("{} {}", it.ratio.map(change).unwrap_or_default(), words::interval(it)),
        ]
    };
    let header = ["verdict", "benchmark", "cells", "change"].map(String::from).to_vec();
    let rows = [header].into_iter().chain(changed.take(MOST_ROWS).map(row)).collect_vec();
    html! {
        p.note { "Scripts are off, so there are no charts, and at most " (MOST_ROWS) " changes are listed." }
        @if rows.len() > 1 { (table(&rows)) }
    }
}

pub fn problems(judgement: &Judgement) -> Option<Markup> {
    let several_gpus = !judgement.timings.iter().map(|it| &it.gpu).all_equal();
    (!judgement.problems.is_empty()).then(|| {
        html! {
            @for (kind, title) in words::PROBLEM_TITLES {
                @for it in judgement.problems.iter().filter(|it| it.problem.kind == kind) {
                    details {
                        summary {
                            b { (title) ": " } (some_of(&it.benchmarks)) " in " (some_of(&it.cells))
                            @if let (Some(gpu), true) = (&it.gpu, several_gpus) { " on " (gpu) }
                            ": " (it.problem.reason)
                        }
                        p { "Benchmarks: " (it.benchmarks.join(", ")) }
                        p { "Cells: " (it.cells.join(", ")) }
                        @if !it.problem.log.is_empty() { pre { (it.problem.log) } }
                    }
                }
            }
        }
    })
}

pub fn answers(judgement: &Judgement) -> Option<Markup> {
    let all = &judgement.answers;
    let several_gpus = !all.iter().map(|it| &it.gpu).all_equal();
    (!all.is_empty()).then(|| {
        html! {
            div.cards {
                @for (question, gpu) in all.iter().map(|it| (it.question, &it.gpu)).unique() {
                    article {
                        h3 { (question) @if let (Some(gpu), true) = (gpu, several_gpus) { " " small { (gpu) } } }
                        (table(&words::answer_rows(&all.iter().filter(|it| it.question == question && it.gpu == *gpu).collect_vec())))
                    }
                }
            }
        }
    })
}

pub fn section(section: &Section) -> Markup {
    let kind = |line: &str| match line.bytes().next() {
        _ if ["@@", "--- ", "+++ "].iter().any(|start| line.starts_with(start)) => Some("quiet"),
        Some(b'+') => Some("added"),
        Some(b'-') => Some("removed"),
        _ => None,
    };
    html! {
        @for paragraph in &section.paragraphs { p { (paragraph) } }
        (table(&section.table))
        @if let Some(diff) = &section.diff {
            pre.diff tabindex="0" { @for line in diff.lines() { span class=[kind(line)] { (line) "\n" } } }
        }
    }
}

pub fn machine(records: &[Record]) -> Markup {
    let cells = records.iter().flat_map(|record| &record.design.cells).filter_map(cell_row).unique();
    let header = ["cell", "nvcc", "runtime", "host compiler", "targets", "flags and environment"];
    let rows = [header.map(String::from).to_vec()].into_iter().chain(cells).collect_vec();
    html! {
        div.cards {
            @for record in records {
                @for run in &record.runs {
                    article { dl { @for (name, value) in run_facts(record, run) { dt { (name) } dd { (value) } } } }
                }
            }
        }
        @if rows.len() > 1 { (table(&rows)) }
    }
}

fn cell_row(cell: &Cell) -> Option<Vec<String>> {
    let built = cell.toolchain.as_ref()?;
    Some(vec![
        cell.name.clone(),
        built.compiler.to_string(),
        built.runtime.to_string(),
        built.host_compiler.clone(),
        built.targets.iter().join(", "),
        cell.settings(),
    ])
}

fn run_facts(record: &Record, run: &Run) -> impl Iterator<Item = (&'static str, String)> {
    let (gpu, machine) = (run.gpu.as_ref(), run.machine.as_ref());
    let range = |read: fn(&Conditions) -> Option<u32>, unit: &str| {
        let (least, most) = run.conditions.iter().filter_map(read).minmax().into_option()?;
        Some(format!("{} {unit}", [least, most].iter().dedup().join(" to ")))
    };
    let facts = [
        ("GPU", gpu.map(|it| format!("{}, sm_{}, {}", it.name, it.sm, units::bytes(it.memory_bytes as f64)))),
        ("Multiprocessors", gpu.map(|it| it.multiprocessors.to_string())),
        ("Driver", machine.and_then(|it| it.driver.clone())),
        ("Driver's CUDA", gpu.map(|it| Version::from_number(it.driver_cuda).to_string())),
        ("GPU clock", range(|it| it.sm_mhz, "MHz")),
        ("Memory clock", range(|it| it.memory_mhz, "MHz")),
        ("Temperature", range(|it| it.celsius, "°C")),
        ("CPU", machine.map(|it| format!("{} × {}", it.cpus, it.cpu))),
        ("System", machine.map(|it| format!("{}, kernel {}", it.os, it.kernel))),
        ("Shard", run.shard.map(|shard| shard.to_string())),
        ("Started", run.started.clone()),
        ("Rounds", Some(run.rounds.to_string())),
        ("Source revision", record.contents.revision.clone()),
        ("cuda-compare", Some(record.format.tool.clone())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_keeps_its_text_and_marks_the_lines_of_its_diff() {
        let (text, diff) = (String::from("f<int>"), Some("--- a\n-<old>\n+new\n same".into()));
        let (paragraphs, table) = (vec![text.clone()], vec![vec![text]; 2]);
        let page = section(&Section { title: String::new(), paragraphs, table, diff }).into_string();
        assert_eq!(page.matches("f&lt;int&gt;").count(), 3);
        for line in ["quiet\">--- a", "removed\">-&lt;old&gt;", "added\">+new", "<span> same"] {
            assert!(page.contains(line), "{page}");
        }
    }
}
