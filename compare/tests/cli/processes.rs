//! Process isolation: when cells share a process, and that the verdicts do not depend on it.
//!
//! A round usually starts a process for each cell. To save time, some rounds put all cells in one
//! process, unless that could change a verdict. `docs/method.md` gives the rules.

use std::fs;

use serde_json::Value;

use crate::support::*;

/// Makes a mock lab in which each process that uses the GPU leaves a file in `processes/`.
fn lab_that_counts_processes(releases: &[&str]) -> Lab {
    let lab = Lab::mock(releases).with_env("MOCK_PROCESSES", "processes");
    fs::create_dir(lab.path("processes")).unwrap();
    lab
}

/// What a run of `mock/subject` reported, and how it used processes.
struct Measurement {
    report: Value,
    /// The numbers of the rounds in which one process held all cells.
    shared_rounds: Vec<u64>,
    /// How many processes used the GPU.
    processes: usize,
}

/// Measures `mock/subject` in a [`lab_that_counts_processes`], and expects this status of the gate.
/// It also tells which rounds put all cells in one process, and how many processes ran, so that a
/// test can check when they are shared.
#[track_caller]
fn measure_subject(lab: &Lab, expected_status: i32) -> Measurement {
    let report = lab
        .run("run --only mock/subject --gate --format json -o result.json")
        .exits(expected_status)
        .json();
    let result = lab.read_json("result.json");
    let samples = &result["runs"][0]["benchmarks"]["mock/subject"]["metrics"]["device"];
    let shared_rounds = array(samples, "blocks")
        .iter()
        .filter(|block| block["in_one_process"] == true)
        .map(|block| block["round"].as_u64().unwrap())
        .collect();
    Measurement {
        report,
        shared_rounds,
        processes: lab.count_entries("processes"),
    }
}

/// Asserts that a report finds `mock/subject` 10% slower on the GPU in `cell`, and nothing else.
#[track_caller]
fn assert_only_gpu_time_is_a_tenth_slower(report: &Value, cell: &str) {
    assert_eq!(
        names_with_verdict(report, "slower"),
        [format!("mock/subject device {cell}")]
    );
    assert_eq!(
        names_with_verdict(report, "same"),
        [format!("mock/subject enqueue {cell}")]
    );
    assert_near(
        &comparison(report, "mock/subject", "device", cell)["ratio"],
        1.1,
        0.005,
    );
}

#[test]
fn a_slowdown_is_found_where_cells_share_a_process() {
    let lab = lab_that_counts_processes(&["12.4", "13.0"]).with_env("MOCK_DEVICE_13_0", 1.1);
    let measured = measure_subject(&lab, 1);
    assert_only_gpu_time_is_a_tenth_slower(&measured.report, "13.0");

    // A shared process hides what a cell does to its whole context, so some rounds must not share.
    let slower = comparison(&measured.report, "mock/subject", "device", "13.0");
    let rounds = slower["rounds"].as_u64().unwrap() as usize;
    assert!((1..rounds).contains(&measured.shared_rounds.len()));
}

/// One process cannot have two environments.
#[test]
fn a_slowdown_is_found_where_different_environments_keep_cells_apart() {
    let lab = lab_that_counts_processes(&["12.4"])
        .with_matrix_lines("[env]\nusual = {}\nslow = { MOCK_DEVICE = '1.1' }");
    let measured = measure_subject(&lab, 1);
    assert_only_gpu_time_is_a_tenth_slower(&measured.report, "12.4/slow");
    assert!(measured.shared_rounds.is_empty());
}

/// With `MOCK_ONE_CONTEXT`, a process runs out of memory while any other has a context.
#[test]
fn a_slowdown_is_found_where_cells_must_run_one_after_another() {
    let lab = lab_that_counts_processes(&["12.4", "13.0"])
        .with_env("MOCK_ONE_CONTEXT", "context")
        .with_env("MOCK_DEVICE_13_0", 1.1);
    let measured = measure_subject(&lab, 1);
    assert_only_gpu_time_is_a_tenth_slower(&measured.report, "13.0");
    let slower = comparison(&measured.report, "mock/subject", "device", "13.0");
    assert_mentions(&slower["notes"], "could not hold them all");
}

/// Under the fault `company`, a cell crashes if another is in its process. Under `rand`, its output
/// comes from the C library's generator, which the cells of one process would share. Neither may
/// be reported as a crash or as wrong output, since a cell by itself is well.
#[test]
fn cells_that_disturb_each_other_fall_back_to_processes_of_their_own() {
    for fault in ["company", "rand"] {
        let lab = lab_that_counts_processes(&["12.4", "13.0"])
            .with_env("MOCK_FAULT", fault)
            .with_env("MOCK_DEVICE_13_0", 1.1);
        let measured = measure_subject(&lab, 1);
        assert_only_gpu_time_is_a_tenth_slower(&measured.report, "13.0");
        assert!(measured.shared_rounds.is_empty(), "{fault}");
        assert!(array(&measured.report, "problems").is_empty(), "{fault}");
    }
}

/// Both labs have two equally fast cells. Those that differ in flags can share a process, and those
/// that differ in environment cannot.
#[test]
fn sharing_starts_fewer_processes_for_the_same_rounds() {
    let flags = "[flags]\na = ''\nb = '-DOTHER'";
    let sharing_lab = lab_that_counts_processes(&["12.4"]).with_matrix_lines(flags);
    let sharing = measure_subject(&sharing_lab, 0);

    let environments = "[env]\na = {}\nb = { OTHER = '1' }";
    let separate_lab = lab_that_counts_processes(&["12.4"]).with_matrix_lines(environments);
    let separate = measure_subject(&separate_lab, 0);

    assert_eq!(
        sharing.report["runs"][0]["rounds"],
        separate.report["runs"][0]["rounds"]
    );
    assert_eq!(
        names_with_verdict(&sharing.report, "same"),
        names_with_verdict(&separate.report, "same")
    );
    assert!(sharing.processes < separate.processes);
}

/// `MOCK_CONTEXT_13_0` slows every cell in the process that 13.0 is in, so shared rounds show no
/// difference. If they counted, they would dilute the change of 2.5%.
#[test]
fn what_a_toolkit_does_to_its_whole_context_is_found_at_its_full_size() {
    let lab = lab_that_counts_processes(&["12.4", "13.0"]).with_env("MOCK_CONTEXT_13_0", 1.025);
    let measured = measure_subject(&lab, 1);
    assert!(!measured.shared_rounds.is_empty());
    let slower = comparison(&measured.report, "mock/subject", "device", "13.0");
    assert_near(&slower["ratio"], 1.025, 0.002);
    assert_near(&slower["cell_value"], 51_250.0, 100.0);
    assert_mentions(&slower["notes"], "are left out, since they disagree");
}

/// Once cells have shared a process without harm, a later fault is no reason to fall back and try
/// again. That would hide a fault that strikes only now and then.
#[test]
fn a_fault_in_a_later_shared_round_is_blamed_on_its_cell() {
    // A healthy run shows how many processes start, and that the last is a shared one.
    let healthy = measure_subject(&lab_that_counts_processes(&["12.4", "13.0"]), 0);
    let last_round = healthy.report["runs"][0]["rounds"].as_u64().unwrap();
    assert!(healthy.shared_rounds.len() > 1 && healthy.shared_rounds.contains(&last_round));

    // Now 13.0 fails its own check in that last process, and in no other.
    let lab = lab_that_counts_processes(&["12.4", "13.0"])
        .with_env("MOCK_WRONG_FROM_13_0", healthy.processes);
    let faulty = measure_subject(&lab, 1);
    assert!(!faulty.shared_rounds.is_empty());
    assert_eq!(
        names_with_verdict(&faulty.report, "wrong"),
        ["mock/subject device 13.0", "mock/subject enqueue 13.0"]
    );
}

/// Measures only these benchmarks and probes, expects every comparison to be `same`, and returns
/// how many processes that took. Starting processes is most of a run's cost, so tests use this to
/// see which benchmarks share them.
fn processes_to_measure(benchmarks: &[&str]) -> usize {
    let lab = lab_that_counts_processes(&["12.4", "13.0"])
        .with_matrix_lines("probes = ['launch/pointer', 'startup/first-launch']");
    let report = lab.json_report(&format!("run --only {}", benchmarks.join(" --only ")));
    let comparisons = array(&report, "comparisons");
    assert!(
        comparisons.iter().all(|row| row["verdict"] == "same"),
        "{report}"
    );
    for &benchmark in benchmarks {
        assert!(comparisons.iter().any(|row| row["benchmark"] == benchmark));
    }
    lab.count_entries("processes")
}

/// The probe `startup/first-launch` needs fresh processes, and leaves them fit for further use.
#[test]
fn other_probes_reuse_the_processes_of_the_first_launch_probe() {
    let alone = processes_to_measure(&["startup/first-launch"]);
    let with_another = processes_to_measure(&["startup/first-launch", "launch/pointer"]);
    assert_eq!(with_another, alone);
}

/// Unlike the first-launch probe, a user's benchmark of first use keeps its processes to itself.
#[test]
fn probes_do_not_reuse_the_processes_of_a_users_first_use_benchmark() {
    let alone = processes_to_measure(&["mock/first-use"]);
    let with_a_probe = processes_to_measure(&["mock/first-use", "launch/pointer"]);
    assert!(with_a_probe > alone, "{with_a_probe} against {alone}");
}
