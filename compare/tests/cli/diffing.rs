//! `diff` on other tools' files, and on results from two occasions.

use serde_json::json;

use crate::support::*;

fn peers(old: &str, new: &str) -> String {
    format!("diff '{PACKAGE}/tests/data/peers/{old}.json' '{PACKAGE}/tests/data/peers/{new}.json'")
}

/// As Google Benchmark would.
fn write_run(lab: &Lab, file: &str, times: &[(&str, f64)]) {
    let rows: Vec<_> = times.iter().map(|(name, ns)| json!({"name": name, "real_time": ns})).collect();
    lab.write(file, &json!({"benchmarks": rows}).to_string());
}

#[test]
fn two_runs_of_an_unchanged_program_raise_no_alarm() {
    let lab = Lab::empty();
    for (old, new) in [
        ("nvbench-same-002", "nvbench-same-006"),
        ("gbench-same-001", "gbench-same-005"),
        ("hyperfine-same-011", "hyperfine-same-030"),
    ] {
        let report = lab.run(&format!("{} --gate --format json", peers(old, new))).exits(3).json();
        assert_mentions(&report["answer"], "runs a side would settle it");
        assert_eq!(with_verdict(&report, "undecided").len(), rows(&report, "comparisons").len());
        assert_mentions(&report["notes"], "a folder with a file per run");
    }
}

#[test]
fn known_noise_lets_one_run_show_a_planted_slowdown() {
    let line = peers("nvbench-same-002", "nvbench-slow5-000") + " --only '*_kernel' --noise 0.3%";
    let slower = with_verdict(&Lab::empty().json(&line), "slower");
    assert!(slower.contains(&"fma_kernel/Device=0 device new".into()), "{slower:?}");
    assert!(slower.iter().all(|row| row.starts_with("fma_kernel")), "{slower:?}");
}

#[test]
fn one_run_shows_a_doubling_and_several_show_a_small_change() {
    let lab = Lab::empty();
    for (run, noise) in [1.0, 1.004, 0.997, 1.002, 0.998].into_iter().enumerate() {
        let times = |short: f64, long: f64| {
            [("short", short), ("long", long), ("steady", 70.0)].map(|it| (it.0, it.1 * noise))
        };
        write_run(&lab, &format!("old/{run}.json"), &times(4.0, 1000.0));
        write_run(&lab, &format!("new/{run}.json"), &times(8.0, 1060.0));
    }
    assert_eq!(with_verdict(&lab.json("diff old/0.json new/0.json"), "slower"), ["short real_time new"]);

    lab.write("new/copy.json", &lab.read("new/0.json"));
    lab.write("old/copy.json", &lab.read("old/0.json"));
    let report = lab.json("diff old new");
    assert_eq!(with_verdict(&report, "slower"), ["long real_time new", "short real_time new"]);
    let steady = comparison(&report, "steady", "real_time", "new");
    assert_eq!((&steady["verdict"], &steady["rounds"]), (&"same".into(), &5.into()));
    assert_eq!(report["notes"], json!(["files that hold the very same times count as one run"]));

    lab.run("diff old new --gate --only long").exits(1);
    lab.run("diff old new --gate --only long --threshold 10% --format markdown -o out.md").exits(0);
    assert!(lab.read("out.md").contains("Nothing is slower than in old."));
}

#[test]
fn a_benchmark_may_be_added_but_not_lost() {
    let lab = Lab::empty();
    write_run(&lab, "one.json", &[("a", 100.0)]);
    write_run(&lab, "two.json", &[("a", 100.0), ("b", 100.0)]);
    lab.write(
        "skips.json",
        r#"{"benchmarks": [{"name": "a", "skipped": true, "skip_message": "no GPU", "real_time": 0}]}"#,
    );
    lab.run("diff one.json two.json --gate --noise 1%").exits(0).says("only the new side has it");
    lab.run("diff two.json one.json --gate").exits(3).says("only the old side has it");
    let report = lab.run("diff one.json skips.json --gate --format json").exits(3).json();
    let row = comparison(&report, "a", "real_time", "new");
    assert!(row["cell_value"].is_null() && row["verdict"] == "unmeasured");
}

#[test]
fn results_from_two_occasions_are_compared_cell_by_cell() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.run("run -o monday.json").exits(0);
    let lab = lab.with("DOUBLE_DEVICE_13_0", 3);
    lab.run("run -o tuesday.json").exits(0);
    let [mut monday, mut tuesday] = ["monday.json", "tuesday.json"].map(|name| lab.read_json(name));
    (monday["runs"][0]["machine"]["driver"], tuesday["runs"][0]["machine"]["driver"]) =
        ("570".into(), "580".into());
    lab.write("monday.json", &monday.to_string());
    lab.write("tuesday.json", &tuesday.to_string());

    let report = lab.run("diff monday.json tuesday.json --gate --format json").exits(1).json();
    assert_eq!(with_verdict(&report, "slower"), ["double/subject device new/13.0"]);
    let against_itself =
        |row: &serde_json::Value| row["baseline"] == row["cell"].as_str().unwrap().replace("new", "old");
    assert!(rows(&report, "comparisons").iter().all(against_itself));
    assert_mentions(&report["notes"], "the driver went from 570 to 580");

    lab.write("elsewhere.json", &lab.read("tuesday.json").replace("Test Double", "Another"));
    lab.run("diff monday.json elsewhere.json").exits(2).says("share no GPU model");
    write_run(&lab, "other.json", &[("a", 1.0)]);
    lab.run("diff monday.json other.json").exits(2).says("compare the files of one tool");
}

#[test]
fn what_cannot_be_compared_exits_with_2_and_says_why() {
    let lab = Lab::empty();
    write_run(&lab, "good.json", &[("alpha", 1.0)]);
    for (text, expected) in [
        ("", "holds no benchmarks"),
        ("{\"benchmarks\": []}", "holds no benchmarks"),
        ("{\"benchmarks\": [{\"name\": \"a", "cut short or damaged"),
        ("name,time", "is not a file from nvbench"),
        ("{\"schema_version\": 3, \"results\": []}", "its schema is 3"),
        ("{\"results\": [{\"command\": \"a\", \"mean\": 1}]}", "Google Benchmark and hyperfine"),
    ] {
        lab.write("bad.json", text);
        lab.run("diff good.json bad.json").exits(2).says(expected);
    }
    lab.write("folder/notes.txt", "");
    lab.run("diff good.json folder").exits(2).says("holds no .json or .csv files");
    lab.run("diff good.json good.json --only alpah").exits(2).says("did you mean `alpha`?");
}

#[test]
fn two_results_keep_their_floors_and_all_their_cells_and_must_be_whole() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.run("run --only double/subject -o result.json").exits(0);
    let mut result = lab.read_json("result.json");
    result["runs"][0]["benchmarks"]["double/subject"]["gpu_steps"] = json!(100.0);
    result["design"]["cells"][1]["against"] = json!(["12.4"]);
    lab.write("a.json", &result.to_string());
    assert_near(
        &comparison(&lab.json("diff a.json a.json"), "double/subject", "device", "new/13.0")["threshold"],
        0.3,
        0.01,
    );

    for (key, value, complaint) in
        [("ending", json!("interrupted"), "did not finish"), ("shard", json!("1/2"), "lacks a shard")]
    {
        result["runs"][0][key] = value;
        lab.write("b.json", &result.to_string());
        lab.run("diff a.json b.json --gate").exits(2).says(complaint);
    }
}

#[test]
fn profiles_are_judged_as_programs_and_pytest_files_as_benchmarks() {
    let lab = Lab::empty();
    let event = |name: &str, start: u32, length: u32| serde_json::json!({ "cat": "kernel", "name": name, "pid": 0, "ts": 1.7e15 + f64::from(start), "dur": length });
    let trace = |name, length| serde_json::json!({ "traceEvents": [{ "name": "host" }, event("steady", 0, 100), event(name, 50, length)] });
    lab.write("old.json", &trace("fast", 100).to_string());
    lab.write("new.json", &trace("slow", 400).to_string());
    succeed(&mut lab.command("gzip", "new.json"));
    lab.run("diff old.json new.json.gz --gate").exits(1).says("(gpu_time 3.0×): `slow` replaced `fast`");

    let summary = |ns| {
        format!(
            "Processing [a.sqlite]\n\nTime (%),Total Time (ns),Instances,Name\n100,{ns},4,\"k(int, int)\"\n"
        )
    };
    lab.write("old.csv", &summary(4_000_000));
    lab.write(
        "new.csv",
        &format!(
            "\u{feff}{}",
            summary(9_000_000)
                .replace(",4,", ";4;")
                .replace("100,", "100;")
                .replace(",T", ";T")
                .replace(",Instances,Name", ";INSTANCES;NAME\r")
        ),
    );
    lab.run("diff old.csv new.csv --gate").exits(1).says("`k` is 2.2× slower");
    lab.write("calls.csv", &summary(1).replace("Instances", "Num Calls"));
    lab.run("diff old.csv calls.csv").exits(2).says("calls.csv is not a file from");

    let tests = |median: f64| serde_json::json!({ "machine_info": {}, "benchmarks": [{ "fullname": "t.py::norm", "stats": { "median": median } }] });
    lab.write("old.json", &tests(1e-4).to_string());
    lab.write("new.json", &tests(3e-4).to_string());
    lab.run("diff old.json new.json --gate").exits(1).says("t.py::norm wall, 3.0×");
    lab.write("new.json", r#"{"benchmarks": [{"name": "of another tool"}]}"#);
    lab.run("diff old.json new.json").exits(2).says("new.json is not a file from");
}
