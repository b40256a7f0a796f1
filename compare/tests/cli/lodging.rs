//! Which cells and benchmarks share a process.

use serde_json::Value;

use crate::support::*;

fn lab(more: &str) -> Lab {
    let lab = Lab::double(&["12.4", "13.0"], more).with("DOUBLE_PROCESSES", "processes");
    std::fs::create_dir(lab.path("processes")).unwrap();
    lab
}

/// The report, and the rounds that one process held.
fn run(lab: &Lab, status: i32) -> (Value, Vec<u64>) {
    let report =
        lab.run("run --only double/subject --gate --format json -o result.json").exits(status).json();
    let result = lab.read_json("result.json");
    let blocks = rows(&result["runs"][0]["benchmarks"]["double/subject"]["metrics"]["device"], "blocks");
    let shared = blocks.iter().filter(|it| it["in_one_process"] == true);
    (report, shared.map(|it| it["round"].as_u64().unwrap()).collect())
}

#[test]
fn six_rounds_of_two_cells_and_a_control_take_ten_processes() {
    let lab = lab("").with("DOUBLE_DEVICE_13_0", 1.1);
    let (report, shared) = run(&lab, 1);
    assert_eq!((shared, lab.path("processes").read_dir().unwrap().count()), (vec![3, 4, 5, 6], 10));
    let slower = comparison(&report, "double/subject", "device", "13.0");
    assert_eq!((&slower["verdict"], &slower["rounds"]), (&"slower".into(), &6.into()));
}

#[test]
fn what_a_toolkit_does_to_its_whole_context_is_found_at_its_full_size() {
    let (report, shared) = run(&lab("").with("DOUBLE_CONTEXT_13_0", 1.025), 1);
    let slower = comparison(&report, "double/subject", "device", "13.0");
    assert_eq!(shared.len(), 4);
    assert_near(&slower["ratio"], 1.025, 0.002);
    assert_near(&slower["cell_value"], 51_250.0, 100.0);
    assert_mentions(&slower["notes"], "are left out, since they disagree");
}

#[test]
fn cells_that_crash_together_or_draw_on_one_generator_keep_their_own_processes() {
    for fault in ["company", "rand"] {
        let (report, shared) = run(&lab("").with("DOUBLE_FAULT", fault), 0);
        assert_eq!((shared, with_verdict(&report, "same").len()), (vec![], 2), "{fault}");
        assert_eq!(comparison(&report, "double/subject", "device", "13.0")["rounds"], 6);
    }
}

#[test]
fn a_fault_in_a_later_shared_round_is_its_cells_own() {
    let (report, shared) = run(&lab("").with("DOUBLE_WRONG_FROM_13_0", 9), 1);
    assert_eq!((shared, with_verdict(&report, "wrong").len()), (vec![3, 4], 2));
}

#[test]
fn cells_with_other_environments_are_kept_apart() {
    assert!(run(&lab("[env]\na = {}\nb = { OTHER = '1' }"), 0).1.is_empty());
}

#[test]
fn the_first_launch_opens_the_other_probes_processes_and_a_users_first_use_keeps_its_own() {
    let [probe, own] = ["startup/first-launch", "double/first-use"].map(|first_use| {
        let lab = lab("probes = ['launch/pointer', 'startup/first-launch']");
        let report = lab.json(&format!("run --only launch/pointer --only {first_use}"));
        assert_eq!(with_verdict(&report, "same").len(), 3, "{report}");
        assert_eq!(comparison(&report, first_use, "cold", "13.0")["rounds"], 6);
        lab.path("processes").read_dir().unwrap().count()
    });
    assert_eq!(probe, 21, "three participants, in six rounds and an untimed one");
    assert!(own >= probe + 10, "{own}");
}
