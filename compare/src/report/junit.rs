//! JUnit XML: a suite for each pair of cells, and a case for each comparison. It has a failure or an
//! error exactly when `--gate` would fail.

use std::io;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use quick_xml::Writer;
use quick_xml::events::BytesText;

use super::{Report, words};
use crate::judge::{AcceptanceState, Comparison, Outcome, Verdict};
use crate::layout::printable;
use crate::quantity::{change, some_of};

const FAILURE: &str = "failure";
const ERROR: &str = "error";
const SKIPPED: &str = "skipped";

struct Case {
    name: String,
    /// The element that marks it, unless it passed.
    mark: Option<&'static str>,
    message: String,
}

pub fn render(report: &Report) -> Result<String> {
    let judgement = report.judgement;
    let mut suites: IndexMap<String, Vec<Case>> = IndexMap::new();
    for it in &judgement.comparisons {
        let gpu = it.gpu.as_ref().map_or(String::new(), |gpu| format!(" on {gpu}"));
        suites.entry(format!("{} vs {}{gpu}", it.cell, it.baseline)).or_default().push(case(it));
    }
    if !judgement.comparisons.iter().any(|it| it.gated) {
        suites.insert("cuda-compare".into(), vec![whole_run(report)]);
    }

    for gap in &judgement.gaps {
        let case = Case { name: gap.clone(), mark: Some(ERROR), message: gap.clone() };
        suites.entry("cuda-compare".into()).or_default().push(case);
    }

    for findings in &judgement.code {
        let breaches = findings.breaches.iter().map(|it| (FAILURE, &it.sentence));
        for (mark, sentence) in breaches.chain(findings.unchecked.iter().map(|it| (ERROR, it))) {
            let cases = suites.entry("limits on the generated code".into()).or_default();
            cases.push(Case { name: sentence.clone(), mark: Some(mark), message: sentence.clone() });
        }
    }

    let mut writer =
        Writer::new_with_indent(Vec::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"), b' ', 2);
    let totals = counts("cuda-compare", suites.values().flatten());
    writer.create_element("testsuites").with_attributes(borrowed(&totals)).write_inner_content(|writer| {
        suites.iter().try_for_each(|(name, cases)| write_suite(writer, name, cases))
    })?;
    Ok(String::from_utf8(writer.into_inner())? + "\n")
}

fn case(it: &Comparison) -> Case {
    let mark = match it.verdict {
        Verdict::Wrong | Verdict::Slower if it.gated => Some(FAILURE),
        Verdict::Unmeasured if it.gated => Some(ERROR),
        Verdict::Unmeasured | Verdict::Undecided => Some(SKIPPED),
        _ => None,
    };
    let figures = it.ratio.zip(it.threshold).map(|(ratio, threshold)| {
        let values = [it.baseline_value, it.cell_value].into_iter().flatten();
        let values = values.map(|value| words::amount(value, &it.unit)).join(" to ");
        format!(
            "{} {}, {values}, threshold {}",
            change(ratio),
            words::interval(it),
            words::percent(threshold)
        )
    });
    let verdict = format!("{:?}{}", it.verdict, words::role(it));
    let unneeded =
        it.accepted.as_ref().filter(|it| it.state == AcceptanceState::Unneeded).map(|it| it.sentence());
    let details = figures.iter().chain(&it.reason).chain(&it.notes).chain(&unneeded).join("; ");
    Case {
        name: [&it.benchmark].into_iter().chain(&it.metric).join(" "),
        mark,
        message: format!("{verdict}: {details}"),
    }
}

/// With nothing gated, a run that broke or timed nothing must still not pass.
fn whole_run(report: &Report) -> Case {
    let mark = match report.outcome() {
        Outcome::Regressed => Some(FAILURE),
        Outcome::Unmeasured => Some(ERROR),
        Outcome::Undecided | Outcome::Passed => None,
    };
    let problems = report.judgement.problems.iter();
    let problems = problems.map(|it| format!("{}: {}.", some_of(&it.benchmarks), it.problem.reason));
    Case {
        name: "the run".into(),
        mark,
        message: [words::answer(report)].into_iter().chain(problems).join(" "),
    }
}

fn counts<'a>(name: &str, cases: impl Iterator<Item = &'a Case> + Clone) -> [(&'static str, String); 5] {
    let marked = |mark| cases.clone().filter(|case| case.mark == Some(mark)).count().to_string();
    [
        ("name", legal(name)),
        ("tests", cases.clone().count().to_string()),
        ("failures", marked(FAILURE)),
        ("errors", marked(ERROR)),
        ("skipped", marked(SKIPPED)),
    ]
}

fn borrowed<'a>(attributes: &'a [(&str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    attributes.iter().map(|(key, value)| (*key, value.as_str()))
}

fn write_suite(writer: &mut Writer<Vec<u8>>, name: &str, cases: &[Case]) -> io::Result<()> {
    let attributes = counts(name, cases.iter());
    let suite = writer.create_element("testsuite").with_attributes(borrowed(&attributes));
    suite
        .write_inner_content(|writer| cases.iter().try_for_each(|case| write_case(writer, name, case)))
        .map(drop)
}

/// GitLab tells cases apart by `classname` and `name`, and shows a failure's text but not its `message`.
fn write_case(writer: &mut Writer<Vec<u8>>, suite: &str, case: &Case) -> io::Result<()> {
    let attributes = [("classname", legal(suite)), ("name", legal(&case.name))];
    let message = legal(&case.message);
    let element = writer.create_element("testcase").with_attributes(borrowed(&attributes));
    element.write_inner_content(|writer| {
        let element = writer.create_element(case.mark.unwrap_or("system-out"));
        let element = element.with_attributes(case.mark.map(|_| ("message", message.as_str())));
        element.write_text_content(BytesText::new(&message)).map(drop)
    })?;
    Ok(())
}

/// XML cannot hold these characters even when escaped.
fn legal(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], " ")
}
