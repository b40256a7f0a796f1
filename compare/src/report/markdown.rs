//! GitHub's Markdown, short enough for a comment. What matters most comes first, since the end is cut.

use itertools::Itertools;

use super::{Report, Section, words};
use crate::judge::{Comparison, Outcome, Verdict};
use crate::layout::printable;
use crate::problem::ProblemKind;
use crate::quantity::some_of;

/// A comment holds 65,536 characters. This many bytes leave room for a bot's own lines.
const LIMIT: usize = 60_000;
const CUT: &str = "_Cut to fit a comment; `--format html` has everything._\n";
/// Without `--all`.
const MOST_ROWS: usize = 40;
const MOST_DIFF_LINES: usize = 80;
/// In characters, so that no one name or reason can use up the room.
const LONGEST_TEXT: usize = 1000;

#[derive(Default)]
struct Document {
    text: String,
    most_rows: usize,
    cut: bool,
}

pub fn render(report: &Report) -> String {
    let judgement = report.judgement;
    let most_rows = if report.everything { usize::MAX } else { MOST_ROWS };
    let mut document = Document { most_rows, ..Document::default() };
    let sign = match report.gate.outcome {
        Outcome::Fail => "❌",
        Outcome::Incomplete => "⚠️",
        Outcome::Pass => "✅",
    };
    document.paragraph(format!("### {sign} {}", escape(&report.headline())));
    let runs = report.records.iter().flat_map(|record| &record.runs);
    document.list("", runs.filter_map(words::circumstances).unique().chain(judgement.notes.iter().cloned()));

    let with = |verdict| judgement.comparisons.iter().filter(|it| it.verdict == verdict).collect_vec();
    let several_gpus = !judgement.comparisons.iter().map(|it| &it.gpu).all_equal();
    document.comparisons("Wrong", with(Verdict::Wrong), several_gpus);
    document.comparisons("Slower", with(Verdict::Slower), several_gpus);
    document.problems(report);
    document.comparisons("Faster", with(Verdict::Faster), several_gpus);
    document.comparisons("Undecided", with(Verdict::Undecided), several_gpus);
    report.sections.iter().for_each(|section| document.section(section));
    match with(Verdict::Same) {
        same if report.everything => document.comparisons("Same", same, several_gpus),
        same if !same.is_empty() => document.paragraph(format!("Same: {} (`--all` lists them).", same.len())),
        _ => {}
    }
    if report.everything || judgement.comparisons.is_empty() {
        document.figures(report);
    }
    document.text + if document.cut { CUT } else { "" }
}

impl Document {
    /// Adds as many rows as fit, or nothing if not even one does.
    fn block(&mut self, head: &str, rows: impl IntoIterator<Item = String>, tail: &str) {
        let room = (LIMIT - CUT.len()).saturating_sub(self.text.len() + head.len() + tail.len() + 1);
        let mut body = String::new();
        for row in rows {
            self.cut |= body.len() + row.len() >= room;
            if self.cut {
                break;
            }
            body += &(row + "\n");
        }
        if !body.is_empty() {
            self.text += &format!("{head}{body}{tail}\n");
        }
    }

    fn paragraph(&mut self, markdown: String) {
        self.block("", [markdown], "");
    }

    fn rows(&mut self, head: &str, rows: Vec<String>) {
        let more = rows.len().saturating_sub(self.most_rows);
        self.block(head, rows.into_iter().take(self.most_rows), "");
        if more > 0 {
            self.paragraph(format!("… and {more} more (`--all` lists them)."));
        }
    }

    fn list(&mut self, title: &str, items: impl Iterator<Item = String>) {
        self.rows(&heading(title), items.map(|item| format!("- {}", escape(&item))).collect());
    }

    /// Columns that are empty in every row are left out. `figures` are aligned right.
    fn table(&mut self, title: &str, header: &[&str], figures: std::ops::Range<usize>, rows: &[Vec<String>]) {
        let is_used =
            |column: &usize| rows.iter().any(|row| row.get(*column).is_some_and(|it| !it.is_empty()));
        let columns = (0..header.len()).filter(is_used).collect_vec();
        let line = |cell: &dyn Fn(usize) -> String| {
            format!("| {} |", columns.iter().map(|at| cell(*at)).join(" | "))
        };
        let rule = line(&|at| if figures.contains(&at) { "--:" } else { "---" }.into());
        let head = format!("{}{}\n{rule}\n", heading(title), line(&|at| escape(header[at])));
        self.rows(
            &head,
            rows.iter().map(|row| line(&|at| escape(row.get(at).map_or("", |it| it)))).collect(),
        );
    }

    fn comparisons(&mut self, title: &str, mut found: Vec<&Comparison>, several_gpus: bool) {
        found.sort_by(|a, b| b.gated.cmp(&a.gated).then(words::size(b).total_cmp(&words::size(a))));
        let row = |it: &&Comparison| {
            let gpu = it.gpu.clone().filter(|_| several_gpus);
            let names = [Some(it.benchmark.clone()), it.metric.clone(), gpu, Some(words::pair_name(it))];
            let cells = names.into_iter().chain(words::figures(it)).chain([it.reason.clone()]);
            cells.map(Option::unwrap_or_default).collect()
        };
        let header =
            ["benchmark", "metric", "GPU", "cells", "before", "after", "change", "interval", "δ", "why"];
        self.table(title, &header, 4..9, &found.iter().map(row).collect_vec());
        let noted = found.iter().flat_map(|it| it.notes.iter().map(|note| (note, &it.benchmark)));
        let noted = noted.into_group_map().into_iter().sorted();
        self.list("", noted.map(|(note, names)| format!("{}: {note}", some_of(names.iter().unique()))));
    }

    fn problems(&mut self, report: &Report) {
        let judgement = report.judgement;
        for (kind, title) in words::PROBLEM_TITLES {
            let troubles = judgement.problems.iter().filter(|it| it.problem.kind == kind).map(words::trouble);
            let others = judgement.comparisons.iter().filter(|_| kind == ProblemKind::Failed);
            self.list(title, troubles.chain(words::otherwise_unmeasured(others, &judgement.problems)));
        }
    }

    fn figures(&mut self, report: &Report) {
        let judgement = report.judgement;
        let several_gpus = !judgement.timings.iter().map(|it| &it.gpu).all_equal();
        let gpu = |gpu: &Option<String>| gpu.clone().filter(|_| several_gpus).unwrap_or_default();
        let timings = judgement.timings.iter().map(|it| {
            let value = format!("{} {}", words::amount(it.value, &it.unit), words::margin(it.value, it.high));
            vec![
                it.benchmark.clone(),
                it.metric.clone(),
                gpu(&it.gpu),
                it.cell.clone(),
                value,
                words::throughput(it),
            ]
        });
        let header = ["benchmark", "metric", "GPU", "cell", "value", "throughput"];
        self.table("Times", &header, 4..6, &timings.collect_vec());
        let answers = judgement.answers.iter();
        let answers = answers.map(|it| {
            vec![it.question.into(), it.case.clone(), gpu(&it.gpu), it.cell.clone(), words::reading(it)]
        });
        self.table("Answers", &["question", "case", "GPU", "cell", "answer"], 4..5, &answers.collect_vec());
    }

    fn section(&mut self, section: &Section) {
        self.paragraph(heading(&section.title).trim_end().into());
        section.paragraphs.iter().for_each(|paragraph| self.paragraph(escape(paragraph)));
        if let Some((header, rows)) = section.table.split_first() {
            self.table("", &header.iter().map(String::as_str).collect_vec(), 0..0, rows);
        }
        let Some(diff) = &section.diff else { return };
        let most = self.most_rows.max(MOST_DIFF_LINES);
        let more = diff.lines().count().saturating_sub(most);
        let lines = diff.lines().take(most).map(|line| clipped(&printable(line))).collect_vec();
        let longest_ticks = lines.iter().flat_map(|line| line.split(|it| it != '`')).map(str::len).max();
        let fence = "`".repeat(longest_ticks.unwrap_or(0).max(2) + 1);
        let lines = lines.into_iter().chain((more > 0).then(|| format!("… and {more} more lines")));
        self.block(&format!("{fence}diff\n"), lines, &format!("{fence}\n"));
    }
}

fn heading(title: &str) -> String {
    if title.is_empty() { String::new() } else { format!("#### {}\n\n", escape(title)) }
}

fn clipped(text: &str) -> String {
    text.char_indices().nth(LONGEST_TEXT).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Escapes only what could be markup, so that the source stays readable in a log.
pub fn escape(text: &str) -> String {
    let text = clipped(printable(text).trim());
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
        let ends_word = after.is_empty() || after.starts_with(' ');
        let is_markup = match character {
            '\\' | '`' | '*' | '[' | '<' | '>' | '|' | '&' | '~' | '$' | '#' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            '-' | '+' => before.is_empty() && !after.starts_with(char::is_alphanumeric),
            ':' => after.starts_with("//"),
            '.' if before.ends_with("www") => true,
            '.' | ')' => ends_word && before.bytes().all(|byte| byte.is_ascii_digit()),
            _ => false,
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([character]));
        // GitHub finds mentions and references after it has undone escapes.
        if matches!(character, '@' | '#') && after.starts_with(char::is_alphanumeric) {
            escaped += "&#8203;";
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;
    use crate::judge::{Gate, Judgement, Policy};

    fn with_section(section: Section, everything: bool) -> String {
        let judgement = &Judgement::default();
        render(&Report {
            records: &[],
            judgement,
            sections: &[section],
            everything,
            gate: &Gate::of(&[], judgement, Policy::default()),
            colour: false,
        })
    }

    /// The text of each block, which must hold nothing but text.
    fn blocks(markdown: &str) -> Vec<String> {
        let mut blocks = Vec::new();
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
            match event {
                Event::Start(Tag::Heading { .. } | Tag::Paragraph | Tag::TableCell | Tag::CodeBlock(_)) => {
                    blocks.push(String::new());
                }
                Event::Text(text) => *blocks.last_mut().unwrap() += &text.replace('\u{200b}', ""),
                Event::Start(Tag::Table(_) | Tag::TableHead | Tag::TableRow) | Event::End(_) => {}
                other => panic!("{other:?} in {markdown}"),
            }
        }
        blocks
    }

    #[test]
    fn a_diff_that_is_cut_still_closes_its_fence() {
        let diff = Some("+ FFMA R0, R1, R2, R3 ;\n".repeat(10_000));
        let markdown =
            with_section(Section { title: "Code".into(), paragraphs: vec![], table: vec![], diff }, true);
        assert!(markdown.len() <= LIMIT && markdown.ends_with(&format!("```\n\n{CUT}")));
    }

    #[test]
    fn nobody_is_mentioned() {
        assert_eq!(escape("@team #12 round_trip"), "@&#8203;team \\#&#8203;12 round_trip");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_reads_back_as_itself(text in "[!-/:-@\\[-`{-~1a]([!-/:-@\\[-`{-~1a ]|```|\\\\\\|){0,12}") {
            let table = vec![vec![text.clone()]; 2];
            let section = Section { title: text.clone(), paragraphs: vec![text.clone()], table, diff: Some(text.clone()) };
            let blocks = blocks(&with_section(section, false));
            prop_assert_eq!(blocks[1..].iter().map(|block| block.trim()).collect_vec(), [text.trim(); 5]);
        }
    }
}
