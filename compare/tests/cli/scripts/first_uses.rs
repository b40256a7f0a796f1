//! A script's `span` leaves out its waits before first uses, but never the time of its steps.

use super::*;

/// A step in which an operator always has the same sizes.
const FIXED_OPERATOR: &str = "'push=aten::mm, op_id = 1, sizes = [[8, 64]]', 'cudaMemsetAsync'";

/// Makes a lab whose script takes 20 steps, numbered by `n` from 0. Each waits for `pause`
/// nanoseconds, makes the calls `before` its kernel of 10 µs, and then the calls `after` it. All
/// three are Python expressions.
fn stepping_lab(pause: &str, before: &str, after: &str) -> Lab {
    let lab = script_lab("steps");
    run_before_launching(
        &lab,
        &format!(
            "steps, now = [], 0\n\
             for n in range(20):\n    \
                 now += {pause}\n    \
                 steps += [{before}, f'at={{now}}', 'k:1:10000', {after}]\n    \
                 now += 10000"
        ),
    );
    lab
}

/// Checks that a longer wait in every step fails the gate, and that `span` leaves out only so many
/// `first_uses` of those waits.
#[track_caller]
fn assert_slower_steps_fail(before: &str, after: &str, first_uses: u32) {
    let report = stepping_lab("(100000 if slow else 90000)", before, after)
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();
    let span = comparison(&report, "train", "span", "new/here");
    assert_eq!(span["verdict"], "slower");
    let waits = f64::from(20 - first_uses) * 100_000.0;
    assert_near(&span["cell_value"], 9000.0 + 20.0 * 10_000.0 + waits, 1.0);
}

#[test]
fn steps_count_though_each_has_new_sizes() {
    // A generation grows by one token, and padded batches have any length.
    for length in ["17 + n", "64 + n * 37 % 101"] {
        let copy = format!(
            "f'push=aten::copy_, op_id = 1, sizes = [[8, {{{length}}}]]', 'cudaMemsetAsync'"
        );
        assert_slower_steps_fail(&copy, "'pop'", 1);
    }
}

#[test]
fn steps_count_though_the_script_numbers_them() {
    let in_nvtx_range = format!("f'push=iteration{{n}}', {FIXED_OPERATOR}");
    assert_slower_steps_fail(&in_nvtx_range, "'pop', 'pop'", 1);
    let in_record_function = "f'push=step_{n}, op_id = 1', 'cudaMemsetAsync'";
    assert_slower_steps_fail(in_record_function, "'pop'", 1);
}

#[test]
fn steps_count_though_each_instantiates_a_graph() {
    assert_slower_steps_fail("'cudaGraphInstantiate'", "", 1);
}

#[test]
fn steps_count_though_each_compiles_its_kernel_again() {
    assert_slower_steps_fail("'compiled=fusion'", "", 2);
}

#[test]
fn steps_count_though_their_operator_loads_code_in_each() {
    assert_slower_steps_fail(&format!("{FIXED_OPERATOR}, 'loaded'"), "'pop'", 1);
}

/// On an H200, cuDNN's attention did this with a pause of 60 ms, or of 480 ms if it had to compile.
#[test]
fn an_operators_pause_for_loading_is_a_first_use_though_it_follows_other_work() {
    let pause = "'at=60000000' if slow else 'at=5000000'";
    let steps = format!("[{FIXED_OPERATOR}, 'k:1:10000', 'loaded', {pause}, 'k:1:10000', 'pop']");
    let report = script_lab(&steps).json_report("run project --offline --gate");
    let span = comparison(&report, "train", "span", "new/here");
    assert_near(&span["cell_value"], 9000.0 + 2.0 * 10_000.0, 1.0);
}

#[test]
fn longer_first_uses_are_reported_and_do_not_gate() {
    let pause = "(n == 0) * (8000000 if slow else 2000000)";
    let lab = stepping_lab(pause, FIXED_OPERATOR, "'pop'");
    lab.run("run project --offline --gate -o result.json")
        .exits(0)
        .says("train in new/here waits longer before first uses: 2.00 ms → 8.00 ms.")
        .says("is 209 µs in old/here, and 209 µs in new/here")
        .says("first uses of kernels and operators: 2.00 ms, and 8.00 ms.");
    let report = lab.json_report("report result.json");
    assert_eq!(
        report["programs"][0]["first_use_ns"],
        serde_json::json!([2e6, 8e6])
    );
}

#[test]
fn unchanged_first_uses_are_left_to_the_long_report() {
    let lab = stepping_lab("(n == 0) * 2000000", FIXED_OPERATOR, "'pop'");
    lab.run("run project --offline --gate -o result.json")
        .exits(0)
        .stdout_lacks("first uses");
    lab.run("report result.json --all")
        .says("first uses of kernels and operators: 2.00 ms, and 2.00 ms.");
}

/// Makes a lab whose script takes 30 steps of `step_ns`, and loads data for 500 ms before the last
/// five. Those launch the kernel that `last_kernel` names. Both are Python expressions.
fn evaluating_lab(step_ns: &str, last_kernel: &str) -> Lab {
    let lab = script_lab("steps");
    run_before_launching(
        &lab,
        &format!(
            "steps, now = [], 0\n\
             for n in range(30):\n    \
                 now += {step_ns} + (n == 25) * 500000000\n    \
                 kernel = 'k' if n < 25 else {last_kernel}\n    \
                 steps += ['compiled=' + kernel, f'at={{now}}', kernel + ':1:10000']"
        ),
    );
    lab
}

#[test]
fn a_pause_that_precedes_a_first_use_in_the_new_cell_alone_hides_no_slower_steps() {
    let lab = evaluating_lab("(6000000 if slow else 3000000)", "'j' if slow else 'k'");
    let report = lab
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();
    let span = comparison(&report, "train", "span", "new/here");
    assert_eq!(span["verdict"], "slower");
    assert_near(&span["ratio"], 1.14, 0.01);
}

#[test]
fn a_pause_that_precedes_a_first_use_in_the_baseline_alone_is_no_slowdown() {
    let lab = evaluating_lab("3000000", "'k' if slow else 'j'");
    let report = lab.json_report("run project --offline --gate");
    let span = comparison(&report, "train", "span", "new/here");
    assert_near(&span["ratio"], 1.0, 0.01);
}
