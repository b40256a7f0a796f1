//! What cells compute is compared, and outranks how long they took.

use crate::support::*;

fn lab() -> Lab {
    Lab::double(&["12.4", "12.9", "13.0"], "")
}

#[test]
fn output_that_goes_wrong_after_the_first_launch_is_wrong_and_rounding_is_not() {
    let lab = lab()
        .with("DOUBLE_LAST_OUTPUT_13_0", 3.5)
        .with("DOUBLE_DEVICE_13_0", 0.5)
        .with("DOUBLE_LAST_OUTPUT_12_9", 3.000002);
    let report = lab.run("run --gate -o result.json --format json").exits(1).json();
    assert_eq!(with_verdict(&report, "wrong"), ["double/subject device 13.0", "double/subject enqueue 13.0"]);
    assert_eq!(with_verdict(&report, "same").len(), 8);
    let text = lab.run("report result.json").says("Wrong output under 13.0: double/subject.");
    text.says("after the last launch, y[2] is 3.5, against 3.0 (1 of 4 differ)");
}

#[test]
fn a_race_in_the_baseline_blames_no_toolkit_and_leaves_the_output_unchecked() {
    let ran = lab().with("DOUBLE_FAULT", "race").run("run --gate").exits(3);
    ran.says("Incomplete: double/subject output could not be compared (its output differs from itself")
        .says("in two runs of 12.4, after the first launch, y[1] is");
    let known = "[[accept]]\nbenchmark = 'double/subject:output'\nmissing = true\nreason = 'a known race'";
    Lab::double(&["12.4", "13.0"], known).with("DOUBLE_FAULT", "race").run("run --gate").exits(0);
}

#[test]
fn a_race_in_one_cell_is_wrong_and_hides_no_other_cells_wrong_answer() {
    let lab = lab().with("DOUBLE_FAULT_13_0", "race").with("DOUBLE_LAST_OUTPUT_12_9", 3.5);
    let ran = lab.run("run --gate").exits(1).says("Wrong output under 12.9 and 13.0");
    ran.says("in two runs of 13.0, after the first launch, y[1] is").says("y[2] is 3.5, against 3.0");
}

#[test]
fn wrong_survives_a_change_of_baseline() {
    for (variable, value) in [("DOUBLE_LAST_OUTPUT_13_0", "3.5"), ("DOUBLE_FAULT_13_0", "wrong")] {
        let lab = lab().with(variable, value);
        lab.run("run --only double/subject -o result.json").exits(0);
        for baseline in ["12.4", "12.9", "13.0"] {
            let ran = lab.run(&format!("report result.json --gate --baseline {baseline}"));
            ran.exits(1).says("Wrong output under 13.0: double/subject.");
        }
        let report = lab.json("report result.json --baseline 12.9");
        assert_eq!(comparison(&report, "double/subject", "device", "12.4")["verdict"], "same");
    }
}

#[test]
fn a_benchmark_that_fails_its_own_check_is_wrong_even_with_one_cell() {
    lab().with("DOUBLE_FAULT_13_0", "wrong").run("run --gate").exits(1).says("Wrong output under 13.0");
    Lab::double(&["12.4"], "")
        .with("DOUBLE_FAULT", "wrong")
        .run("run --gate")
        .exits(1)
        .says("its own check failed");
}
