//! One cell's trouble is reported with its cause, and costs the others nothing.

use crate::support::*;

const SUBJECT_IN_13: [&str; 2] = ["double/subject device 13.0", "double/subject enqueue 13.0"];

fn faulty(fault: &str) -> Lab {
    Lab::double(&["12.4", "12.9", "13.0"], "").with("DOUBLE_FAULT_13_0", fault)
}

#[test]
fn a_worker_that_crashes_hangs_or_faults_leaves_only_that_benchmark_unmeasured() {
    for (fault, cause) in
        [("crash", "SIGKILL"), ("hang", "hung: no answer in 3s"), ("fault", "cudaErrorIllegalAddress")]
    {
        let report = faulty(fault).run("run --gate --timeout 3s --format json").exits(3).json();
        assert_eq!(with_verdict(&report, "unmeasured"), SUBJECT_IN_13);
        assert_eq!(with_verdict(&report, "same").len(), 8);
        let lost = comparison(&report, "double/subject", "device", "13.0");
        assert_mentions(&lost["reason"], cause);
        assert!(lost["ratio"].is_null() && lost["cell_value"].is_null());
    }
    faulty("crash").run("run").exits(0).says("double/subject in 13.0: crashed").says("| last words");
}

#[test]
fn a_missing_feature_is_shown_as_skipped() {
    let lab = faulty("skip");
    lab.run("run --gate -o result.json")
        .exits(3)
        .says("Skipped double/subject in 13.0: needs a newer toolkit");
    assert_eq!(with_verdict(&lab.json("report result.json"), "unmeasured"), SUBJECT_IN_13);
}

#[test]
fn work_that_synchronises_in_any_cell_is_timed_as_a_round_trip_in_all() {
    let report = faulty("synchronise").json("run --only double/subject");
    assert_eq!(
        with_verdict(&report, "same"),
        ["double/subject round_trip 12.9", "double/subject round_trip 13.0"]
    );
    assert_mentions(&report["comparisons"][0]["notes"], "cannot be told apart");
}

#[test]
fn a_gate_that_times_out_once_gives_a_note_and_no_sample() {
    faulty("stall")
        .run("run --only double/subject --gate")
        .exits(3)
        .says("in most rounds a turn gave no time");
    let lab = faulty("stall").with("DOUBLE_FAULT", "stall");
    let report = lab.json("run --only double/subject -o result.json");
    assert_eq!(with_verdict(&report, "same").len(), 4);
    assert_mentions(&report["comparisons"][0]["notes"], "the blocker timed out");
    let result = lab.read_json("result.json");
    assert!(
        result["runs"][0]["benchmarks"]["double/subject"]["metrics"]["device"]["blocks"][0]["turns"]["13.0"]
            [4]
        .is_null()
    );
}

#[test]
fn a_cell_that_loads_another_runtime_is_not_believed() {
    let report = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_RUNTIME", 12040).json("run");
    assert_eq!(with_verdict(&report, "unmeasured"), SUBJECT_IN_13);
    assert_mentions(&report["problems"][0]["reason"], "it loaded runtime 12.4");
}

#[test]
fn a_cell_that_does_not_build_leaves_the_rest_of_the_bundle() {
    let lab = Lab::double(&["12.4", "12.9", "13.0"], "[flags]\ndefault = '-DBROKEN_IN=12.9'");
    lab.run("build -o bundle").exits(4).says("12.9: did not build: kernel.cu(3): error: broken on purpose");
    let report = lab.run("measure bundle --gate --format json").exits(1).json();
    let reason = "kernel does not build under 12.9: kernel.cu(3): error: broken on purpose";
    assert_eq!(report["gate"]["reasons"], serde_json::json!([reason]));
    lab.run("measure bundle --gate --baseline 12.9").exits(3).says(reason);
    assert!(with_verdict(&report, "unmeasured").iter().all(|row| row.ends_with("12.9")));
    assert_eq!(with_verdict(&report, "same").len(), 5);
    assert_mentions(&report["problems"][0]["log"], "-DBROKEN_IN=12.9");
    Lab::double(&["12.4"], "[flags]\ndefault = '-DBROKEN'").run("run").exits(4).says("Nothing was measured");
}

#[test]
fn a_fault_in_the_control_alone_is_the_baselines() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_FAULT_12_4", "once");
    for run in 0..4 {
        let report = Ran::of(
            lab.tool("run --only double/subject --gate --format json").env("DOUBLE_MARK", run.to_string()),
        );
        assert_eq!(report.exits(3).json()["problems"][0]["cells"], serde_json::json!(["12.4"]));
    }
}
