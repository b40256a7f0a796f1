//! JUnit XML: a suite for each pair of cells, and a case for each comparison. It has a failure or
//! an error exactly when `--gate` would fail.

use std::io;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use judge::{AcceptanceState, Comparison, Gate, Outcome, Topic, Verdict};
use model::quantity::change;
use model::terminal::printable;
use quick_xml::events::BytesText;
use quick_xml::{ElementWriter, Writer};

use crate::compose::headline;
use crate::input::Report;
use crate::words;

const XML_DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
const INDENT: usize = 2;
/// The name of the whole file, and of the suite for what concerns no pair of cells.
const TOOL: &str = "cuda-compare";

/// The cases of each suite, by the suite's name.
type Suites = IndexMap<String, Vec<Case>>;

struct Case {
    name: String,
    status: Status,
    message: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Passed,
    Failure,
    Error,
    Skipped,
}

impl Status {
    /// The JUnit status for an outcome of `--gate`. Missing evidence is an error and not a failure.
    fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Fail => Self::Failure,
            Outcome::Incomplete => Self::Error,
            Outcome::Pass => Self::Passed,
        }
    }

    /// The name of the XML element that holds the message of a case with this status.
    fn element(self) -> &'static str {
        match self {
            Self::Passed => "system-out",
            Self::Failure => "failure",
            Self::Error => "error",
            Self::Skipped => "skipped",
        }
    }
}

/// The report as JUnit XML.
pub fn render(report: &Report) -> Result<String> {
    let suites = suites(report);
    let all_cases = suites.values().flatten().collect_vec();
    let mut writer = Writer::new_with_indent(Vec::from(XML_DECLARATION), b' ', INDENT);
    // Jenkins's xUnit schema allows no count of skipped cases on this element.
    with_counts(writer.create_element("testsuites"), TOOL, &all_cases).write_inner_content(
        |writer| {
            for (name, cases) in &suites {
                write_suite(writer, name, cases)?;
            }
            Ok(())
        },
    )?;
    Ok(String::from_utf8(writer.into_inner())? + "\n")
}

/// Makes a JUnit test case of each comparison, and of each other reason why `--gate` would not
/// pass, so that a CI system shows a failure exactly when it would not.
fn suites(report: &Report) -> Suites {
    let mut suites = Suites::new();
    if !report.gate.policy.ignores_timings {
        for comparison in &report.judgement.comparisons {
            let case = comparison_case(comparison, report.gate);
            suites.entry(suite_name(comparison)).or_default().push(case);
        }
    }
    for reason in &report.gate.reasons {
        let status = Status::of(reason.outcome);
        let case = match reason.topic {
            Topic::Comparisons => continue,
            Topic::NoEvidence => whole_run_case(report, status),
            _ => Case {
                name: reason.sentence.clone(),
                status,
                message: reason.sentence.clone(),
            },
        };
        let suite = match reason.topic {
            Topic::Limits => "limits on the generated code",
            _ => TOOL,
        };
        suites.entry(suite.into()).or_default().push(case);
    }
    // Some systems refuse a file with no case in it.
    if suites.is_empty() {
        suites.insert(TOOL.into(), vec![whole_run_case(report, Status::Passed)]);
    }
    suites
}

/// The name of a comparison's suite, such as "13.0 vs 12.4 on H200".
fn suite_name(comparison: &Comparison) -> String {
    let Comparison { cell, baseline, .. } = comparison;
    match &comparison.gpu {
        Some(gpu) => format!("{cell} vs {baseline} on {gpu}"),
        None => format!("{cell} vs {baseline}"),
    }
}

/// A case that stands for the whole run, with the headline as its message.
fn whole_run_case(report: &Report, status: Status) -> Case {
    Case {
        name: "the run".into(),
        status,
        message: headline(report).text,
    }
}

/// The JUnit test case of a comparison. One that the gate lets pass without a firm verdict counts
/// as skipped, so that it does not read as a success.
fn comparison_case(comparison: &Comparison, gate: &Gate) -> Case {
    let verdict = comparison.verdict();
    let is_open = matches!(verdict, Verdict::Unmeasured | Verdict::Undecided);
    let status = match gate.outcome_of(comparison) {
        Outcome::Pass if is_open => Status::Skipped,
        outcome => Status::of(outcome),
    };
    let name = match &comparison.metric {
        Some(metric) => format!("{} {}", comparison.benchmark, metric.name()),
        None => comparison.benchmark.clone(),
    };

    let mut details = Vec::from_iter(describe_change(comparison));
    details.extend(comparison.reason());
    details.extend_from_slice(&comparison.notes);
    // The user is told of an `[[accept]]` entry for a slowdown that has gone.
    if let Some(acceptance) = &comparison.accepted
        && acceptance.state == AcceptanceState::Unneeded
    {
        details.push(acceptance.sentence());
    }
    let suffix = words::gate_suffix(comparison);
    let message = format!("{verdict:?}{suffix}: {}", details.join("; "));
    Case {
        name,
        status,
        message,
    }
}

/// A comparison's figures, as in "+20% [+18%, +22%], 10 µs to 12 µs, threshold 3%".
fn describe_change(comparison: &Comparison) -> Option<String> {
    let ratio = comparison.ratio()?;
    let threshold = comparison.threshold()?;
    let values = &comparison.values;
    let amounts = [values.baseline, values.cell]
        .into_iter()
        .flatten()
        .map(|value| words::amount(value, &values.unit))
        .join(" to ");
    Some(format!(
        "{} {}, {amounts}, threshold {}",
        change(ratio),
        words::interval(comparison),
        words::percent(threshold)
    ))
}

/// Gives an element its name, and the numbers of its cases, failures and errors.
fn with_counts<'a>(
    element: ElementWriter<'a, Vec<u8>>,
    name: &str,
    cases: &[&Case],
) -> ElementWriter<'a, Vec<u8>> {
    element
        .with_attribute(("name", legal(name).as_str()))
        .with_attribute(("tests", cases.len().to_string().as_str()))
        .with_attribute(("failures", count_with(Status::Failure, cases).as_str()))
        .with_attribute(("errors", count_with(Status::Error, cases).as_str()))
}

/// The number of cases with this status, as the value of an attribute.
fn count_with(status: Status, cases: &[&Case]) -> String {
    let number = cases.iter().filter(|case| case.status == status).count();
    number.to_string()
}

/// Writes a JUnit `testsuite` element with its counts and its cases.
fn write_suite(writer: &mut Writer<Vec<u8>>, name: &str, cases: &[Case]) -> io::Result<()> {
    let cases = cases.iter().collect_vec();
    with_counts(writer.create_element("testsuite"), name, &cases)
        .with_attribute(("skipped", count_with(Status::Skipped, &cases).as_str()))
        .write_inner_content(|writer| {
            for case in &cases {
                write_case(writer, name, case)?;
            }
            Ok(())
        })?;
    Ok(())
}

/// Writes a `testcase` element. Its suite's name is repeated as its `classname`, because GitLab
/// tells cases apart by `classname` and `name`.
fn write_case(writer: &mut Writer<Vec<u8>>, suite: &str, case: &Case) -> io::Result<()> {
    writer
        .create_element("testcase")
        .with_attribute(("classname", legal(suite).as_str()))
        .with_attribute(("name", legal(&case.name).as_str()))
        .write_inner_content(|writer| write_message(writer, case))?;
    Ok(())
}

/// Writes the element that gives a case's status. Its message is also its text, because GitLab
/// shows a failure's text but not its `message` attribute.
fn write_message(writer: &mut Writer<Vec<u8>>, case: &Case) -> io::Result<()> {
    let message = legal(&case.message);
    let mut element = writer.create_element(case.status.element());
    if case.status != Status::Passed {
        element = element.with_attribute(("message", message.as_str()));
    }
    element.write_text_content(BytesText::new(&message))?;
    Ok(())
}

/// Replaces the characters that XML cannot hold even when they are escaped.
fn legal(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], " ")
}
