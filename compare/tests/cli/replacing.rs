//! `-o` replaces only a file of its own kind.

use crate::support::*;

const SAMPLES: &str = "round,cell,a_ns\n1,old,5\n1,new,5\n";

fn measured() -> Lab {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.run("run --only double/steady -o nights/r.json").exits(0);
    lab
}

#[test]
fn a_file_of_another_kind_is_kept_and_no_work_is_begun() {
    let lab = measured();
    lab.run("build -o bundle").exits(0);
    lab.run("report nights/r.json --format json -o judged.json").exits(0);
    lab.write("indented.json", &format!("{:#}", lab.read_json("nights/r.json")));
    lab.write("x.csv", SAMPLES);
    lab.write("report.txt", SAMPLES);
    lab.write("notes.md", "### My notes on cuda-compare\n");
    lab.write("gbench.json", "{\n  \"context\": {},\n  \"benchmarks\": []\n}\n");
    lab.write("page.html", "<!DOCTYPE html><title>Mine</title>");

    let refuses = |command: &str, file: &str| {
        let before = lab.read(file);
        let ran = lab.run(&format!("{command} -o {file}")).exits(2).says("name another file");
        assert_eq!((ran.err.lines().count(), lab.read(file)), (1, before), "{command} {file}");
    };
    let theirs = "kernel.cu matrix.toml x.csv notes.md gbench.json page.html bundle/bundle.json".split(' ');
    for command in ["run", "run --resume", "measure bundle", "bisect"] {
        theirs.clone().chain(["judged.json"]).for_each(|file| refuses(command, file));
    }
    for command in
        ["report x.csv", "diff gbench.json indented.json", "explain", "explain --diff k", "history nights"]
    {
        theirs.clone().chain(["nights/r.json", "indented.json"]).for_each(|file| refuses(command, file));
    }
    refuses("report ./report.txt", "report.txt");
}

#[test]
fn a_result_replaces_a_result_in_any_state() {
    let lab = measured();
    let (whole, mut value) = (lab.read("nights/r.json"), lab.read_json("nights/r.json"));
    let indented = format!("\u{feff}{value:#}");
    value.sort_all_objects();
    let damaged = whole.replacen("kind", "ki?d", 1);
    for earlier in [&whole, &indented, &format!("{value:#}"), &damaged, &whole[..200], &whole[..5], "\n", ""]
    {
        lab.write("r.json", earlier);
        lab.run("run --only double/steady --budget 1ms -o r.json").exits(0);
        assert!(lab.read("r.json") != earlier && lab.read_json("r.json")["format"]["kind"] == "result");
    }
}

#[test]
fn a_report_replaces_a_report_in_any_format() {
    let lab = measured();
    let formats = ["text", "markdown", "json", "html", "junit", "csv", "bmf"];
    let reports = formats.map(|format| format!("report nights/r.json --format {format}"));
    let histories = ["json", "html", "text"].map(|format| format!("history nights --format {format}"));
    for line in reports.iter().chain(&histories).chain(&reports[..1]) {
        lab.run(&format!("{line} -o out")).exits(0);
        let is_prose = line.ends_with("text") || line.ends_with("markdown");
        let signature = if is_prose { "\nWritten by cuda-compare.\n" } else { "" };
        assert_eq!(lab.read("out"), lab.run(line).out + signature, "{line}");
    }
    lab.write("report.txt", &lab.run("history nights").out);
    lab.run("history nights -o report.txt").exits(0);
}

#[test]
fn a_report_is_added_to_a_stream() {
    let lab = Lab::empty().with("GITHUB_STEP_SUMMARY", "summary");
    lab.write("x.csv", SAMPLES);
    let report = lab.run("report x.csv").out;
    assert_eq!(lab.run("report x.csv -o /dev/stdout").exits(0).out, report);
    for (file, output) in [("summary", "summary"), ("log", "/dev/stdout")] {
        lab.write(file, "Earlier.\n");
        let log = std::fs::File::options().append(true).open(lab.path(file)).unwrap();
        succeed(lab.tool(&format!("report x.csv -o {output}")).stdout(log));
        assert_eq!(lab.read(file), format!("Earlier.\n{report}"));
    }
}
