//! The formats for CI systems, each read back by a parser of its own.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::Value;

use crate::support::*;

pub const AWKWARD_NAMES: [&str; 7] = [
    "<script>",
    "</script><img src=x>",
    "=cmd()",
    "a|b",
    "`a` ``b`",
    "*a* [b](c) &amp; \"d\"",
    "bell\x07\x1b[1m\nnext",
];

/// `samples.csv`, in which cell `<b>` is this many times slower than `a` on each benchmark.
pub fn lab_with(benchmarks: impl IntoIterator<Item = (impl ToString, f64)>) -> Lab {
    let mut writer = csv::Writer::from_writer(Vec::from("benchmark,round,cell,wall_ns\n"));
    for (name, ratio) in benchmarks {
        for round in 0..6 {
            writer.serialize((name.to_string(), round, "a", 10_000.0)).unwrap();
            writer.serialize((name.to_string(), round, "<b>", ratio * f64::from(10_000 + round))).unwrap();
        }
    }
    let lab = Lab::empty();
    lab.write("samples.csv", &String::from_utf8(writer.into_inner().unwrap()).unwrap());
    lab
}

fn awkward(format: &str) -> String {
    lab_with(AWKWARD_NAMES.map(|name| (name, 1.5)))
        .run(&format!("report samples.csv --format {format}"))
        .exits(0)
        .out
}

fn printed_names() -> [String; 7] {
    AWKWARD_NAMES.map(|name| name.replace(char::is_control, " "))
}

fn on_recording(format: &str) -> String {
    Lab::empty()
        .run(&format!("report '{PACKAGE}/tests/data/h200.csv' --baseline 13.0 --format {format}"))
        .exits(0)
        .out
}

/// The counts of tests, failures, errors and skips, which the totals must agree with. Jenkins's xUnit
/// refuses a total of skips.
fn junit_counts(xml: &str) -> [usize; 4] {
    let document = roxmltree::Document::parse(xml).unwrap();
    [("testcase", "tests"), ("failure", "failures"), ("error", "errors"), ("skipped", "skipped")].map(
        |(tag, total)| {
            let found = document.descendants().filter(|node| node.has_tag_name(tag)).count();
            let expected = (tag != "skipped").then(|| found.to_string());
            assert_eq!(document.root_element().attribute(total), expected.as_deref());
            found
        },
    )
}

#[test]
fn names_stay_text_in_markdown() {
    let markdown = awkward("markdown");
    let mut texts = vec![String::new()];
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Text(text) => *texts.last_mut().unwrap() += &text,
            Event::Start(Tag::Emphasis | Tag::Link { .. })
            | Event::Html(_)
            | Event::InlineHtml(_)
            | Event::Code(_) => {
                panic!("{event:?} in {markdown}")
            }
            _ => texts.push(String::new()),
        }
    }
    assert!(printed_names().iter().all(|name| texts.contains(name)), "{markdown}");
}

#[test]
fn names_stay_text_in_junit_csv_and_bmf() {
    let xml = awkward("junit");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let cases = document.descendants().filter(|node| node.attribute("classname") == Some("<b> vs a"));
    let names: Vec<&str> = cases.map(|case| case.attribute("name").unwrap()).collect();
    assert_eq!(names, printed_names().map(|name| name + " wall"));

    let rows = csv::Reader::from_reader(awkward("csv").as_bytes())
        .into_records()
        .map(|row| row.unwrap()[0].to_owned())
        .collect::<Vec<_>>();
    assert_eq!(rows, printed_names().map(|name| name.replace("=cmd", "'=cmd")));

    let bmf: Value = serde_json::from_str(&awkward("bmf")).unwrap();
    for name in AWKWARD_NAMES {
        assert_near(&bmf[format!("{name} wall [a]")]["latency"]["value"], 10_000.0, 0.01);
    }
}

#[test]
fn markdown_opens_with_the_answer_and_is_cut_to_fit_a_comment() {
    let markdown = on_recording("markdown");
    assert!(markdown.starts_with("### ❌ Fail. Slowest: samples enqueue") && !markdown.contains("Cut"));
    assert!(
        markdown.contains("| samples | enqueue | 13.0 → 13.0-host400-kernel5 | 5.78 µs | 6.36 µs | +10.0% |")
    );

    let lab = lab_with((0..1500).map(|number| (format!("benchmark/{number}"), 1.5)));
    lab.run("report samples.csv --format markdown").says("… and 1460 more");
    let all = lab.run("report samples.csv --format markdown --all").says("Cut to fit a comment").out;
    assert!((50_000..65_536).contains(&all.len()), "{}", all.len());
}

#[test]
fn every_format_for_people_leaves_a_programs_asides_out_of_its_counts() {
    let lab = Lab::empty();
    let report = |format| {
        lab.run(&format!("report '{PACKAGE}/tests/data/released-1/h200-solver.json' --format {format}"))
    };
    for format in ["text", "markdown", "html"] {
        report(format).says("Same: 10 comparisons").says("api/cudaDeviceSynchronize");
    }
    let listed = regex::Regex::new(r#""verdict":"same"[^\[]*?"aside":(\w+)"#).unwrap();
    assert_eq!(listed.captures_iter(&report("html").out).filter(|it| &it[1] == "false").count(), 10);
}

#[test]
fn csv_and_bmf_hold_the_figures_of_the_json() {
    let report: Value = serde_json::from_str(&on_recording("json")).unwrap();
    let (text, bmf) = (on_recording("csv"), serde_json::from_str::<Value>(&on_recording("bmf")).unwrap());
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    assert_eq!(text.lines().count(), 37);
    for (row, expected) in reader.records().zip(rows(&report, "comparisons")) {
        for (key, field) in header.iter().zip(&row.unwrap()) {
            match &expected[key] {
                Value::Null => assert_eq!(field, ""),
                Value::String(text) => assert_eq!(field, text),
                other => assert_eq!(serde_json::from_str::<Value>(field).unwrap(), *other),
            }
        }
        let [metric, cell] = ["metric", "cell"].map(|key| expected[key].as_str().unwrap());
        let ratio = &bmf[format!("samples {metric} [{cell} vs 13.0]")]["ratio"];
        assert_eq!(
            ["lower_value", "value", "upper_value"].map(|key| &ratio[key]),
            ["low", "ratio", "high"].map(|key| &expected[key])
        );
    }
}

#[test]
fn names_too_long_for_bencher_are_cut_and_stay_distinct() {
    let lab = lab_with(["1", "2"].map(|end| ("é".repeat(600) + end, 1.0)));
    let bmf = lab.run("report samples.csv --format bmf").json();
    assert_eq!(bmf.as_object().unwrap().keys().filter(|name| name.len() <= 1024).count(), 6);
}

#[test]
fn junit_fails_where_the_gate_does() {
    assert_eq!(junit_counts(&on_recording("junit")), [36, 3, 0, 0]);

    let lab = Lab::empty();
    lab.write(
        "old.json",
        r#"{"benchmarks": [{"name": "skips", "skipped": true}, {"name": "breaks", "error_occurred": true}]}"#,
    );
    assert_eq!(
        junit_counts(&lab.run("diff old.json old.json --format junit --gate").exits(3).out),
        [2, 0, 1, 1]
    );
    let nothing_timed = lab.run("diff old.json old.json --format junit --gate --only skips").exits(3);
    assert_eq!(junit_counts(&nothing_timed.out), [2, 0, 1, 1]);

    let lab = Lab::double(&["12.4", "13.0"], "[env]\ndefault = {}\nslow = { DOUBLE_DEVICE = '2' }");
    let ungated = lab.run("run --format junit --gate").exits(0).says("Slower (not gated)");
    assert_eq!(junit_counts(&ungated.out)[1..3], [0, 0]);
}

#[test]
fn one_cell_alone_has_its_times_in_every_format() {
    let lab = Lab::empty();
    lab.write("one.csv", "round,cell,wall_ns\n1,a,1500\n");
    for (format, expected) in [
        ("markdown", "| 1.50 µs |"),
        ("html", "1.50 µs"),
        ("csv", "samples,wall,,a,,ns,,1"),
        ("bmf", "latency"),
        ("junit", "Timed 1"),
    ] {
        lab.run(&format!("report one.csv --format {format}")).exits(0).says(expected);
    }
}
