//! JUnit XML: a suite for each pair of cells, and a case for each comparison. It has a failure or an
//! error exactly when `--gate` would fail.

use std::io;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use judge::{AcceptanceState, Comparison, Gate, Outcome, Topic, Verdict};
use model::metric::Metric;
use model::quantity::change;
use quick_xml::Writer;
use quick_xml::events::BytesText;

use super::compose::headline;
use super::input::Report;
use super::words;
use crate::layout::printable;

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
    for it in judgement.comparisons.iter().filter(|_| !report.gate.policy.code_only) {
        let gpu = it.gpu.as_ref().map_or(String::new(), |gpu| format!(" on {gpu}"));
        suites.entry(format!("{} vs {}{gpu}", it.cell, it.baseline)).or_default().push(case(it, report.gate));
    }
    for reason in report.gate.reasons.iter().filter(|it| it.topic != Topic::Comparisons) {
        let (suite, name) = match reason.topic {
            Topic::Limits => ("limits on the generated code", reason.sentence.as_str()),
            Topic::NoEvidence => ("cuda-compare", "the run"),
            _ => ("cuda-compare", reason.sentence.as_str()),
        };
        let message =
            if reason.topic == Topic::NoEvidence { headline(report) } else { reason.sentence.clone() };
        let case = Case { name: name.into(), mark: mark_of(reason.outcome), message };
        suites.entry(suite.into()).or_default().push(case);
    }
    // Some systems refuse a file with no case in it.
    if suites.is_empty() {
        let case = Case { name: "the run".into(), mark: None, message: headline(report) };
        suites.insert("cuda-compare".into(), vec![case]);
    }

    let mut writer =
        Writer::new_with_indent(Vec::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"), b' ', 2);
    // Jenkins's xUnit schema has no `skipped` here.
    let [totals @ .., _] = &counts("cuda-compare", suites.values().flatten());
    writer.create_element("testsuites").with_attributes(borrowed(totals)).write_inner_content(|writer| {
        suites.iter().try_for_each(|(name, cases)| write_suite(writer, name, cases))
    })?;
    Ok(String::from_utf8(writer.into_inner())? + "\n")
}

fn case(it: &Comparison, gate: &Gate) -> Case {
    let is_open = matches!(it.verdict(), Verdict::Unmeasured | Verdict::Undecided);
    let mark = mark_of(gate.outcome_of(it)).or(is_open.then_some(SKIPPED));
    let figures = it.ratio().zip(it.threshold()).map(|(ratio, threshold)| {
        let values = [it.values.baseline, it.values.cell].into_iter().flatten();
        let values = values.map(|value| words::amount(value, &it.values.unit)).join(" to ");
        format!(
            "{} {}, {values}, threshold {}",
            change(ratio),
            words::interval(it),
            words::percent(threshold)
        )
    });
    let verdict = format!("{:?}{}", it.verdict(), words::role(it));
    let unneeded =
        it.accepted.as_ref().filter(|it| it.state == AcceptanceState::Unneeded).map(|it| it.sentence());
    let details = figures.iter().chain(&it.reason()).chain(&it.notes).chain(&unneeded).join("; ");
    Case {
        name: [it.benchmark.as_str()].into_iter().chain(it.metric.as_ref().map(Metric::name)).join(" "),
        mark,
        message: format!("{verdict}: {details}"),
    }
}

fn mark_of(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Fail => Some(FAILURE),
        Outcome::Incomplete => Some(ERROR),
        Outcome::Pass => None,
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
