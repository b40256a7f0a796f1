//! The report for a terminal: the answer, what changed, one line for the rest, and footnotes.

mod code;
mod figures;
mod verdicts;

use console::Style;
use indexmap::IndexSet;
use itertools::Itertools;

use super::{Report, Section, words};
use crate::judge::Outcome;
use crate::layout::{Table, wrap};
use crate::problem::ProblemKind;

/// Lines of a failed cell's log that are shown without `--all`.
const LOG_LINES: usize = 6;

struct Page<'a> {
    report: &'a Report<'a>,
    lines: Vec<String>,
    footnotes: IndexSet<String>,
}

pub fn render(report: &Report) -> String {
    let mut page = Page { report, lines: Vec::new(), footnotes: IndexSet::new() };
    let colour = match report.gate.outcome {
        Outcome::Fail => Style::new().red(),
        Outcome::Incomplete => Style::new().yellow(),
        Outcome::Pass => Style::new().green(),
    };
    page.styled(&report.headline(), colour.bold());
    for run in report.records.iter().flat_map(|record| &record.runs) {
        page.lines.extend(words::circumstances(run).iter().flat_map(|line| wrap("", line)));
    }

    let searches = super::bisection::sections(report.records, report.everything);
    searches.iter().for_each(|section| page.section(section));

    let judgement = report.judgement;
    let gpus =
        judgement.comparisons.iter().map(|it| &it.gpu).chain(judgement.timings.iter().map(|it| &it.gpu));
    let gpus = gpus.chain(judgement.problems.iter().map(|it| &it.gpu)).unique().collect_vec();
    for gpu in gpus.iter().filter(|_| searches.is_empty() || report.everything) {
        if report.gate.policy.code_only {
            page.problems(gpu);
            continue;
        }
        if let (Some(name), [_, _, ..]) = (gpu, &gpus[..]) {
            page.heading(&format!("On {name}"));
        }
        page.verdicts(gpu);
        page.problems(gpu);
        page.sameness(gpu);
        page.timings(gpu);
        page.answers(gpu);
    }
    for program in judgement.programs.iter().filter(|_| !report.gate.policy.code_only) {
        page.section(&super::programs::section(program, &judgement.comparisons, report.everything));
    }
    let detail = match (report.everything, report.gate.policy.code_only) {
        (true, true) => code::Detail::Everything,
        (false, false) => code::Detail::Brief,
        _ => code::Detail::Full,
    };
    for (heading, mut lines) in judgement.code.iter().flat_map(|findings| code::lines(findings, detail)) {
        page.heading(&heading);
        page.lines.append(&mut lines);
    }
    page.finish()
}

impl Page<'_> {
    fn styled(&mut self, text: &str, style: Style) {
        let style = style.force_styling(self.report.colour);
        self.lines.extend(wrap("", text).into_iter().map(|line| style.apply_to(line).to_string()));
    }

    fn heading(&mut self, text: &str) {
        self.lines.push(String::new());
        self.styled(text, Style::new().bold());
    }

    fn section(&mut self, section: &Section) {
        self.heading(&section.title);
        self.lines.extend(section.paragraphs.iter().flat_map(|paragraph| wrap("  ", paragraph)));
        let mut table = Table::new("<>");
        for (name, rest) in section.table.iter().filter_map(|row| row.split_first()) {
            table.row([&format!("  {name}")].into_iter().chain(rest));
        }
        self.lines.extend(table.lines());
    }

    /// The marks that lead to these notes, each of which is printed once.
    fn marks<'n>(&mut self, notes: impl IntoIterator<Item = &'n String>) -> String {
        let numbers = notes.into_iter().map(|note| self.footnotes.insert_full(note.clone()).0 + 1);
        numbers.sorted().dedup().map(superscript).join(" ")
    }

    fn problems(&mut self, gpu: &Option<String>) {
        let judgement = self.report.judgement;
        let troubles = judgement.problems.iter().filter(|trouble| trouble.gpu == *gpu).collect_vec();
        for (kind, title) in words::PROBLEM_TITLES {
            let mut lines = Vec::new();
            for trouble in troubles.iter().filter(|trouble| trouble.problem.kind == kind) {
                lines.extend(wrap("  ", &words::trouble(trouble)));
                lines.extend(self.log_lines(&trouble.problem.log));
            }
            if kind == ProblemKind::Failed && !judgement.timings.is_empty() {
                let own = judgement.comparisons.iter().filter(|it| it.gpu == *gpu);
                lines.extend(
                    words::otherwise_unmeasured(own, &judgement.problems)
                        .iter()
                        .flat_map(|it| wrap("  ", it)),
                );
            }
            if !lines.is_empty() {
                self.heading(title);
                self.lines.append(&mut lines);
            }
        }
    }

    fn log_lines(&self, log: &str) -> Vec<String> {
        // A build's log starts with its command, and its first errors matter; a worker's last words do.
        let printed = log.lines().filter(|line| !line.trim().is_empty()).collect_vec();
        let shown = match printed.split_first() {
            _ if self.report.everything => &printed[..],
            Some((command, rest)) if command.starts_with("$ ") => &rest[..rest.len().min(LOG_LINES)],
            _ => &printed[printed.len().saturating_sub(LOG_LINES)..],
        };
        let mut lines = shown.iter().flat_map(|line| wrap("    | ", line)).collect_vec();
        if shown.len() < printed.len() {
            lines.push("    | … (--all shows the log)".into());
        }
        lines
    }

    fn finish(mut self) -> String {
        if !self.footnotes.is_empty() || !self.report.judgement.notes.is_empty() {
            self.lines.push(String::new());
        }
        for (index, note) in self.footnotes.iter().enumerate() {
            self.lines.extend(wrap(&format!("{} ", superscript(index + 1)), note));
        }
        self.lines.extend(self.report.judgement.notes.iter().flat_map(|note| wrap("Note: ", note)));
        self.lines.join("\n") + "\n"
    }
}

fn superscript(number: usize) -> String {
    const DIGITS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    number.to_string().bytes().map(|digit| DIGITS[usize::from(digit - b'0')]).collect()
}
