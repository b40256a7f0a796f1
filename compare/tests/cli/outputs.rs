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
fn a_kernel_that_differs_from_itself_is_not_blamed_on_the_toolkit() {
    for (variable, cell) in [("DOUBLE_FAULT", "12.4"), ("DOUBLE_FAULT_13_0", "13.0")] {
        let ran = lab().with(variable, "race").run("run --gate").exits(0);
        ran.says("its output differs from itself")
            .says(&format!("in two runs of {cell}, after the first launch, y[1] is"));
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
