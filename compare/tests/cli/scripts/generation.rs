//! Scripts whose operators have new sizes in every step, as in generating text.

use super::*;

/// The row for all the steps of a [`generation_lab`].
const SERIES_ROW: &str = "train/op/aten::bmm(8xN, Nx64)";

/// Makes a lab whose script takes 20 steps, each with one operator whose side `n` grows from 17.
/// `kernel` is a Python expression for the nanoseconds of that operator's kernel.
fn generation_lab(kernel: &str) -> Lab {
    let lab = script_lab("steps");
    run_before_launching(
        &lab,
        &format!(
            "steps = []\n\
             for n in range(17, 37):\n    \
                 steps += [f'push=aten::bmm, op_id = 1, sizes = [[8, {{n}}], [{{n}}, 64]]']\n    \
                 steps += [f'k:1:{{{kernel}}}', 'pop']"
        ),
    );
    lab
}

#[test]
fn operators_that_differ_in_a_growing_side_are_one_row() {
    let lab = generation_lab("n * (1100 if slow else 1000)");
    lab.run("run project --offline --gate -o result.json")
        .exits(1)
        .says("`aten::bmm(8xN, Nx64)` is 10.0% slower");
    let report = lab.json_report("report result.json");
    let operators = array(&report["programs"][0], "parts")
        .iter()
        .filter(|part| part["kind"] == "operator");
    let names: Vec<&str> = operators.map(|part| string(part, "benchmark")).collect();
    assert_eq!(names, [SERIES_ROW]);
    assert_near(
        &comparison(&report, SERIES_ROW, "device", "new/here")["ratio"],
        1.1,
        0.001,
    );
}

/// That is only 1% of the series, and of the kernel.
#[test]
fn a_slowdown_at_one_size_of_a_series_still_fails_the_gate() {
    let report = generation_lab("(120000 if slow and n == 32 else 100000)")
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();
    assert_eq!(
        names_with_verdict(&report, "slower"),
        ["train/op/aten::bmm(8x32, 32x64) device new/here"]
    );
}
