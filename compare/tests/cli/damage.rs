//! Damaged input. A command either reads it and writes a well-formed report, or refuses it: it
//! exits with 2, names the file, and writes nothing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use fastrand::Rng;
use regex::Regex;
use serde_json::{Value, json};

use crate::support::*;

/// Where each test puts the result that it has damaged. It is the only file in its folder.
const DAMAGED: &str = "results/damaged.json";

/// Where each command is told to write its report.
const REPORT: &str = "report.out";

/// What [`REPORT`] holds beforehand. Its last line marks it as a report, which `-o` may replace.
const EARLIER_REPORT: &str = "An earlier report.\nWritten by cuda-compare.\n";

/// A command that reads [`DAMAGED`], and the format to ask of it.
struct Reader {
    command: &'static str,
    format: &'static str,
}

const JSON_REPORT: Reader = Reader {
    command: "report results/damaged.json",
    format: "json",
};

/// Returns `report` in every format, and the other commands that report on a result. Each damaged
/// file is given to all of them, since any one might crash on it.
fn readers() -> Vec<Reader> {
    let mut readers = Vec::new();
    for format in ["text", "json", "markdown", "html", "junit", "csv", "bmf"] {
        readers.push(Reader {
            command: "report results/damaged.json --all",
            format,
        });
    }
    for command in [
        "explain results/damaged.json --all",
        "diff results results",
        "history results",
    ] {
        readers.push(Reader {
            command,
            format: "text",
        });
        readers.push(Reader {
            command,
            format: "json",
        });
    }
    readers
}

/// What a command did when it was given a result.
struct Reading {
    /// The command line and the result, for the message of a failed assertion.
    description: String,
    outcome: Outcome,
    /// What [`REPORT`] holds afterwards.
    report: String,
    /// Whether any file was added, removed or changed.
    has_changed_files: bool,
}

impl Reader {
    /// Runs the command in a new lab, in which [`DAMAGED`] holds `result`. It records what the
    /// command printed and wrote, so that a test can check that a damaged result was either
    /// reported on or refused cleanly.
    fn read(&self, result: &str) -> Reading {
        let lab = Lab::empty();
        lab.write(DAMAGED, result);
        lab.write(REPORT, EARLIER_REPORT);
        let before = files_of(&lab);
        let arguments = format!("{} --format {} -o {REPORT}", self.command, self.format);
        let outcome = lab.run(&arguments);
        Reading {
            description: format!("{arguments}\n{}\non {result}", outcome.stderr),
            outcome,
            report: lab.read(REPORT),
            has_changed_files: files_of(&lab) != before,
        }
    }
}

/// Takes a snapshot of a lab's files without its folders, whose times change when a command merely
/// checks that it could write there.
fn files_of(lab: &Lab) -> BTreeMap<PathBuf, String> {
    let mut snapshot = lab.snapshot("");
    snapshot.retain(|path, _| !path.is_dir());
    snapshot
}

impl Reading {
    /// Asserts that the command refused the result as bad input and named its file, and that it
    /// printed no report and changed no file.
    #[track_caller]
    fn assert_refused(&self) {
        self.assert_refused_saying(DAMAGED);
    }

    /// Asserts that the command exited with the status for bad input and an error that holds
    /// `complaint`, and that it printed no report and changed no file.
    #[track_caller]
    fn assert_refused_saying(&self, complaint: &str) {
        let description = &self.description;
        assert_eq!(self.outcome.status, Some(2), "{description}");
        assert!(self.outcome.stderr.contains(complaint), "{description}");
        assert_eq!(self.outcome.stdout, "", "{description}");
        assert!(!self.has_changed_files, "{description}");
    }

    /// Asserts that the command exited with this status, and replaced the earlier report with one
    /// that is well-formed in this format.
    #[track_caller]
    fn assert_reported(&self, status: i32, format: &str) {
        let Self {
            description,
            report,
            ..
        } = self;
        assert_eq!(self.outcome.status, Some(status), "{description}");
        assert_ne!(report, EARLIER_REPORT, "{description}");
        assert!(
            is_well_formed(report, format),
            "{report}\nfrom {description}"
        );
    }
}

/// Tells whether a report is whole and valid in its format. Apart from the page, which is for a
/// browser, it must also be free of terminal escapes. A command that accepts a damaged result must
/// still write such a report.
fn is_well_formed(report: &str, format: &str) -> bool {
    if format != "html" && report.contains('\u{1b}') {
        return false;
    }
    match format {
        "text" | "markdown" => report.ends_with("\nWritten by cuda-compare.\n"),
        "json" | "bmf" => serde_json::from_str::<Value>(report).is_ok_and(|json| json.is_object()),
        "html" => report.starts_with("<!DOCTYPE html>") && report.trim_end().ends_with("</html>"),
        "junit" => roxmltree::Document::parse(report).is_ok(),
        "csv" => {
            // The reader refuses a row that has more or fewer fields than the header.
            let mut rows = csv::Reader::from_reader(report.as_bytes()).into_records();
            report.starts_with("benchmark,metric,") && rows.all(|row| row.is_ok())
        }
        _ => panic!("`{format}` is not a format"),
    }
}

/// Returns the text of a result that `arguments` makes with mocks, of which 13.0 is slower. It is
/// the valid file that tests then damage.
fn mock_result(arguments: &str) -> String {
    let lab = Lab::mock(&["12.4", "12.9", "13.0"]).with_env("MOCK_ENQUEUE_13_0", 1.2);
    lab.run(&format!("{arguments} -o result.json")).exits(0);
    lab.read("result.json")
}

/// Returns the texts of a run's result and of a bisection's, both made with mocks.
fn mock_results() -> [String; 2] {
    [
        mock_result("run --only mock/first-use"),
        mock_result("bisect --only mock/subject --metric enqueue"),
    ]
}

/// Changes one random value, at any depth, for another of its type. It usually descends to a
/// number, a string or a flag, but sometimes changes which items an array or an object has. The
/// result then usually still parses, so the damage reaches the code behind the parser.
fn alter(value: &mut Value, rng: &mut Rng) {
    const TEXTS: [&str; 6] = ["", "é<(", "12.4", "13.0", "\u{1b}[1m", "12.4 (control)"];
    match value {
        Value::Array(items) if !items.is_empty() && rng.u8(..8) > 0 => {
            alter(rng.choice(items).unwrap(), rng);
        }
        Value::Object(fields) if !fields.is_empty() && rng.u8(..30) > 0 => {
            alter(rng.choice(fields.values_mut()).unwrap(), rng);
        }
        Value::Array(items) if rng.bool() => items.clear(),
        Value::Array(items) => items.extend_from_within(..),
        Value::Object(fields) => fields.retain(|_, _| rng.bool()),
        Value::Number(number) if number.is_f64() => {
            *value = json!(rng.choice([0.0, -1.0, 3e38, 1e-44]));
        }
        Value::Number(_) => *value = json!(rng.choice([0, 1, u32::MAX])),
        Value::String(_) => *value = json!(rng.choice(TEXTS)),
        Value::Bool(flag) => *flag = !*flag,
        Value::Null => {}
    }
}

/// Returns a copy of a result with one random edit, to test that commands survive it. The `format`
/// field is spared, so that the file is still taken for a result.
fn altered_copy(result: &Value, rng: &mut Rng) -> Value {
    let mut copy = result.clone();
    while copy == *result {
        let section = rng
            .choice(["design", "contents", "runs", "bisections"])
            .unwrap();
        if let Some(section) = copy.get_mut(section) {
            alter(section, rng);
        }
    }
    copy
}

/// Returns the text of a result with one wrong character, as a bad disk or a slip in an editor
/// would leave it. That is the first letter or digit of a random key, string or number after the
/// `format` stamp, which is the part that the checksum covers.
fn with_one_wrong_character(result: &str, rng: &mut Rng) -> String {
    let stamp_end = result.find('}').unwrap();
    let token_start = Regex::new(r#"[:,\[{]"?[0-9a-z]"#).unwrap();
    let tokens: Vec<_> = token_start.find_iter(&result[stamp_end..]).collect();
    let position = stamp_end + rng.choice(tokens).unwrap().end() - 1;

    let replacement = match result.as_bytes()[position] {
        b'1' => "2",
        b'0'..=b'9' => "1",
        b'x' => "y",
        _ => "x",
    };
    let mut damaged = result.to_owned();
    damaged.replace_range(position..=position, replacement);
    damaged
}

/// Asserts that every command refuses copies of `result` that have one wrong character and still
/// carry the original's checksum.
fn assert_checksum_catches_damage(result: &str) {
    const COPIES_PER_READER: usize = 5;
    JSON_REPORT.read(result).assert_reported(0, "json");
    let mut rng = Rng::with_seed(2026);
    for reader in readers() {
        for _ in 0..COPIES_PER_READER {
            let damaged = with_one_wrong_character(result, &mut rng);
            reader.read(&damaged).assert_refused();
        }
    }
}

/// Gives every command copies of `result` that have no checksum and three values changed, as if by
/// a careless edit. Asserts that each copy is either reported on properly or refused properly.
fn assert_edits_are_reported_on_or_refused(result: &str) {
    const COPIES: usize = 100;
    const NOTHING_SHARED: &str = "the two sides share no ";
    let mut unchecked: Value = serde_json::from_str(result).unwrap();
    unchecked["format"].as_object_mut().unwrap().remove("crc32");

    let mut rng = Rng::with_seed(2026);
    let mut reported = 0;
    for reader in readers().iter().cycle().take(COPIES) {
        let mut edited = unchecked.clone();
        for _ in 0..3 {
            edited = altered_copy(&edited, &mut rng);
        }
        let reading = reader.read(&edited.to_string());
        match reading.outcome.status {
            Some(0) => {
                reading.assert_reported(0, reader.format);
                reported += 1;
            }
            // If `explain` finds no kernel, it writes its report and exits with 4.
            Some(4) if reader.command.starts_with("explain") => {
                reading.assert_reported(4, reader.format);
            }
            // That the sides of a `diff` share no GPU or cell is the fault of neither file.
            _ if reading.outcome.stderr.contains(NOTHING_SHARED) => {
                reading.assert_refused_saying(NOTHING_SHARED);
            }
            _ => reading.assert_refused(),
        }
    }
    assert!(reported > COPIES / 4, "only {reported} got past the parser");
}

#[test]
fn every_command_refuses_a_result_that_is_cut_short() {
    let whole = mock_result("run");
    for length in [1, whole.len() / 2, whole.trim_end().len() - 1] {
        for reader in readers() {
            let reading = reader.read(&whole[..length]);
            reading.assert_refused();
            reading.outcome.says("cut short or damaged");
        }
    }
}

#[test]
fn every_command_refuses_a_result_with_a_changed_number_or_from_a_newer_version() {
    let whole = mock_result("run");
    for (from, to, complaint) in [
        (
            "\"rounds\":6",
            "\"rounds\":5",
            "has changed since it was written",
        ),
        ("\"schema\":3", "\"schema\":4", "upgrade"),
    ] {
        for reader in readers() {
            let reading = reader.read(&whole.replacen(from, to, 1));
            reading.assert_refused();
            reading.outcome.says(complaint);
        }
    }
}

/// An editor on Windows may add these, and they change no value.
#[test]
fn a_byte_order_mark_and_line_ends_are_no_damage() {
    let whole = mock_result("run");
    let resaved = format!("\u{feff}{}\r\n", whole.replacen("},", "},\r\n", 1));
    let reading = JSON_REPORT.read(&resaved);
    reading.assert_reported(0, "json");
    assert_eq!(reading.report, JSON_REPORT.read(&whole).report);
}

#[test]
fn a_changed_value_under_an_intact_checksum_is_always_refused() {
    for result in mock_results() {
        assert_checksum_catches_damage(&result);
    }
}

#[test]
fn an_edited_result_without_a_checksum_is_reported_on_or_refused() {
    for result in mock_results() {
        assert_edits_are_reported_on_or_refused(&result);
    }
}

/// These commands write other things than reports: a reproducer, and the resumed result itself.
#[test]
fn a_damaged_result_is_neither_reproduced_nor_resumed() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_DEVICE_13_0", 1.2);
    lab.run("build -o bundle").exits(0);
    lab.run(&format!("measure bundle -o {DAMAGED}")).exits(0);
    lab.replace_in(DAMAGED, "\"rounds\":6", "\"rounds\":5");
    let damaged = lab.read(DAMAGED);

    for arguments in [
        format!("repro {DAMAGED} -o repro"),
        format!("measure bundle --resume -o {DAMAGED}"),
    ] {
        lab.run(&arguments)
            .exits(2)
            .says("damaged.json has changed since it was written");
    }
    assert_eq!(lab.read(DAMAGED), damaged);
    assert!(!lab.path("repro").exists() && !lab.path("repro.tar.gz").exists());
}

#[test]
fn a_bundle_whose_manifest_has_a_changed_value_is_not_measured() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run("build -o bundle").exits(0);
    lab.replace_in("bundle/bundle.json", "mock/steady", "mock/stead7");
    lab.run("measure bundle -o result.json")
        .exits(2)
        .says("bundle.json has changed since it was written");
    assert!(!lab.path("result.json").exists());
}

/// A result records the commands of its programs, and may come from a stranger.
#[test]
fn reading_a_result_runs_none_of_its_commands() {
    let lab = Lab::mock(&[]);
    lab.write_script("solver", &format!("touch '{}'", lab.path("ran").display()));
    lab.write(
        "matrix.toml",
        "[[programs]]\nname = 'a'\nexecutables = { old = 'solver', new = 'solver' }",
    );
    lab.run("run --offline --budget 1ms -o nights/a.json");
    fs::remove_file(lab.path("ran")).unwrap();

    for arguments in [
        "report nights/a.json",
        "diff nights nights",
        "history nights",
    ] {
        let outcome = lab.run(arguments);
        assert!(
            matches!(outcome.status, Some(0 | 2 | 4)),
            "{}",
            outcome.stderr
        );
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn json_that_is_nested_too_deeply_is_refused() {
    let lab = Lab::empty();
    let nested = format!("{}0{}", "[".repeat(9999), "]".repeat(9999));
    lab.write(
        "deep.json",
        &format!(r#"{{"context":{{}},"benchmarks":[{{"name":{nested}}}]}}"#),
    );
    lab.run("diff deep.json deep.json")
        .exits(2)
        .says("deep.json")
        .says("recursion limit");
    lab.run("report deep.json")
        .exits(2)
        .says("deep.json is not a cuda-compare result");
}

#[test]
fn a_file_that_is_too_large_is_refused() {
    let lab = Lab::empty();
    let sparse_file = File::create(lab.path("large.json")).unwrap();
    sparse_file.set_len(1_000_000_001).unwrap();
    lab.run("report large.json")
        .exits(2)
        .says("large.json")
        .says("over the limit of 1.00 GB");
}

/// Each row has a benchmark and a cell of its own, so the comparisons grow as the square of the
/// rows.
#[test]
fn samples_with_too_many_cells_or_comparisons_are_refused() {
    let lab = Lab::empty();
    for (count, complaint) in [(1001, "over 1000 cells"), (1000, "over 200000 comparisons")] {
        let rows: String = (0..count)
            .map(|row| format!("b{row},1,c{row},5\n"))
            .collect();
        lab.write("wide.csv", &format!("benchmark,round,cell,a_ns\n{rows}"));
        lab.run("report wide.csv").exits(2).says(complaint);
    }
    // The same file is accepted once `--only` cuts the comparisons down.
    lab.run("report wide.csv --only b1").exits(0);
}

/// The same rows are read twice. Their first column counts rounds under one header, and benchmarks
/// under the other.
#[test]
fn samples_with_too_many_rounds_or_benchmarks_are_refused() {
    let lab = Lab::empty();
    let rows: String = (0..200_001)
        .map(|row| format!("{row},a,5,5,5,5,5\n"))
        .collect();
    for (header, complaint) in [
        ("round,cell,e_ns", "over 1000000 rounds"),
        ("benchmark,cell,round", "over 200000 benchmarks"),
    ] {
        lab.write("long.csv", &format!("{header},a_ns,b_ns,c_ns,d_ns\n{rows}"));
        lab.run("report long.csv").exits(2).says(complaint);
    }
}

/// The bad field is the escape sequence that clears a terminal.
#[test]
fn an_error_quotes_bad_input_without_its_terminal_escapes() {
    let lab = Lab::empty();
    lab.write("a.csv", "round,cell,a_ns\n1,old,\u{1b}[2J\n");
    lab.run("report a.csv")
        .exits(2)
        .says("a.csv")
        .says("[2J")
        .stderr_lacks("\u{1b}");
}

mod real_nvcc {
    use super::*;

    /// Only real toolkits put a program and its machine code into a result.
    #[test]
    fn a_damaged_result_with_machine_code_is_reported_on_or_refused() {
        let lab = Lab::real();
        let example = in_repository("examples/make");
        lab.run(&format!("run '{example}' --arch sm_90 -o result.json"))
            .exits(0);
        let result = lab.read("result.json");
        assert_checksum_catches_damage(&result);
        assert_edits_are_reported_on_or_refused(&result);
    }
}
