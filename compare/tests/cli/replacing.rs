//! `-o` replaces only a file of its own kind.

use crate::support::*;

const SAMPLES: &str = "round,cell,a_ns\n1,old,5\n1,new,5\n";

/// Makes a mock lab that has been measured once, with the result in `nights/r.json`.
fn lab_with_result() -> Lab {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run("run --only mock/steady -o nights/r.json").exits(0);
    lab
}

/// Asserts that a command refuses `file` as its `-o`, leaves the file as it was, and prints only
/// its error, which shows that it began no work.
#[track_caller]
fn assert_refuses_to_replace(lab: &Lab, command: &str, file: &str) {
    let before = lab.read(file);
    let outcome = lab
        .run(&format!("{command} -o {file}"))
        .exits(2)
        .says("name another file");
    assert_eq!(outcome.stderr.lines().count(), 1, "{command} {file}");
    assert_eq!(lab.read(file), before, "{command} {file}");
}

/// A slip in `-o` must not destroy a source, an input or a stored result, and must be refused
/// before any time is spent.
#[test]
fn a_file_of_another_kind_is_kept_and_no_work_is_begun() {
    let lab = lab_with_result();
    lab.run("build -o bundle").exits(0);
    lab.write("x.csv", SAMPLES);
    lab.write("notes.md", "### My notes on cuda-compare\n");
    lab.write(
        "gbench.json",
        "{\n  \"context\": {},\n  \"benchmarks\": []\n}\n",
    );
    lab.write("page.html", "<!DOCTYPE html><title>Mine</title>");
    let other_files =
        "kernel.cu matrix.toml x.csv notes.md gbench.json page.html bundle/bundle.json";

    // A command that writes a result does not replace a report either.
    lab.run("report nights/r.json --format json -o judged.json")
        .exits(0);
    for command in ["run", "run --resume", "measure bundle", "bisect"] {
        for file in other_files.split(' ').chain(["judged.json"]) {
            assert_refuses_to_replace(&lab, command, file);
        }
    }

    // A command that writes a report does not replace a result, however that is laid out.
    lab.write(
        "indented.json",
        &format!("{:#}", lab.read_json("nights/r.json")),
    );
    for command in [
        "report x.csv",
        "diff gbench.json indented.json",
        "explain",
        "explain --diff k",
        "history nights",
    ] {
        for file in other_files
            .split(' ')
            .chain(["nights/r.json", "indented.json"])
        {
            assert_refuses_to_replace(&lab, command, file);
        }
    }

    // A file named `report.txt` usually counts as a report, but not when it is the input.
    lab.write("report.txt", SAMPLES);
    assert_refuses_to_replace(&lab, "report ./report.txt", "report.txt");
}

/// `-o` refuses to overwrite files of other kinds, but must still know an earlier result that was
/// reformatted, damaged or cut short.
#[test]
fn a_result_replaces_a_result_in_any_state() {
    let lab = lab_with_result();
    let whole = lab.read("nights/r.json");
    let mut value = lab.read_json("nights/r.json");
    let indented = format!("\u{feff}{value:#}");
    value.sort_all_objects();
    let damaged = whole.replacen("kind", "ki?d", 1);
    for earlier in [
        &whole,
        &indented,
        &format!("{value:#}"),
        &damaged,
        &whole[..200],
        &whole[..5],
        "\n",
        "",
    ] {
        lab.write("r.json", earlier);
        lab.run("run --only mock/steady --budget 1ms -o r.json")
            .exits(0);
        assert_ne!(lab.read("r.json"), earlier);
        assert_eq!(lab.read_json("r.json")["format"]["kind"], "result");
    }
}

#[test]
fn a_report_replaces_a_report_in_any_format() {
    let lab = lab_with_result();
    let formats = ["text", "markdown", "json", "html", "junit", "csv", "bmf"];
    let reports = formats.map(|format| format!("report nights/r.json --format {format}"));
    let histories =
        ["json", "html", "text"].map(|format| format!("history nights --format {format}"));
    // Each command replaces what the one before it wrote.
    for command in reports.iter().chain(&histories).chain([&reports[0]]) {
        lab.run(&format!("{command} -o out")).exits(0);
        let is_prose = command.ends_with("text") || command.ends_with("markdown");
        // A file of prose ends in a signature, by which a later `-o` knows it for a report.
        let signature = if is_prose {
            "\nWritten by cuda-compare.\n"
        } else {
            ""
        };
        assert_eq!(
            lab.read("out"),
            lab.run(command).stdout + signature,
            "{command}"
        );
    }
    // Redirected output has no signature, but the name `report.txt` marks it as a report.
    lab.write("report.txt", &lab.run("history nights").stdout);
    lab.run("history nights -o report.txt").exits(0);
}

#[test]
fn a_report_is_appended_to_standard_output_and_to_githubs_step_summary() {
    let lab = Lab::empty().with_env("GITHUB_STEP_SUMMARY", "summary");
    lab.write("x.csv", SAMPLES);
    let report = lab.run("report x.csv").stdout;
    assert_eq!(
        lab.run("report x.csv -o /dev/stdout").exits(0).stdout,
        report
    );
    for (file, output) in [("summary", "summary"), ("log", "/dev/stdout")] {
        lab.write(file, "Earlier.\n");
        let log = std::fs::File::options()
            .append(true)
            .open(lab.path(file))
            .unwrap();
        run_successfully(
            lab.cuda_compare(&format!("report x.csv -o {output}"))
                .stdout(log),
        );
        assert_eq!(lab.read(file), format!("Earlier.\n{report}"));
    }
}
