//! A slower host shows in a script's quickest steps, though the machine's noise hides it in `span`.

use serde_json::Value;

use super::*;

/// How many steps the machine disturbs, in three runs that follow each other.
const DISTURBED_STEPS: &str = "[2, 7, 5]";

/// Makes a lab whose script takes 40 steps, numbered by `n`. In each, the host takes `step_ns` and
/// then launches the kernels `a` and `b`, each of which takes `kernel_ns`. Both are Python
/// expressions. The machine doubles the time of the first few steps.
fn disturbed_lab(step_ns: &str, kernel_ns: &str) -> Lab {
    let lab = with_run_counter(script_lab("steps"));
    lab.append("project/matrix.toml", "\nverify = false");
    run_before_launching(
        &lab,
        &format!(
            "steps, now = [], 0\n\
             for n in range(40):\n    \
                 host = {step_ns} * (2 if n < {DISTURBED_STEPS}[(run + slow) % 3] else 1)\n    \
                 now += max(host, 2 * {kernel_ns})\n    \
                 steps += [f'host={{host}}', f'at={{now}}', 'compiled=a', 'compiled=b']\n    \
                 steps += ['a:1:%d' % {kernel_ns}, 'b:1:%d' % {kernel_ns}]"
        ),
    );
    lab
}

/// A step that takes the new cell's host 10% longer.
const SLOWER_STEP: &str = "(1100000 if slow else 1000000)";

fn report_of(lab: &Lab) -> Value {
    lab.json_report("run project --offline -o result.json")
}

fn has_quickest_steps(report: &Value) -> bool {
    array(report, "comparisons")
        .iter()
        .any(|comparison| comparison["metric"] == "quickest_steps")
}

/// The noise in `span` is 8% a round, so by itself it would need over 20 rounds.
#[test]
fn slower_steps_have_a_noisy_span_fail_the_gate_sooner() {
    let lab = disturbed_lab(SLOWER_STEP, "10000");
    lab.run("run project --offline --gate -o result.json")
        .exits(1)
        .says("train in new/here: slower; start-to-end GPU time");
    let report = lab.json_report("report result.json");
    let span = comparison(&report, "train", "span", "new/here");
    assert!(span["rounds"].as_u64() <= Some(13), "{span}");
    assert_mentions(&span["notes"], "`quickest_steps` is slower too");
    let steps = comparison(&report, "train", "quickest_steps", "new/here");
    assert_near(&steps["ratio"], 1.1, 0.001);
}

/// The old cell's steps take turns at 0.8 and 1.2 ms, or one of them stalls.
#[test]
fn slower_steps_do_not_fail_a_run_that_takes_no_longer() {
    for old in [
        "[800000, 1200000][n // 10 % 2]",
        "(30000000 if n == 30 else 800000)",
    ] {
        let lab = disturbed_lab(&format!("(1000000 if slow else {old})"), "10000");
        lab.replace_in("project/train.py", DISTURBED_STEPS, "[0, 0, 0]");
        let report = report_of(&lab);
        let steps = comparison(&report, "train", "quickest_steps", "new/here");
        assert_eq!(steps["verdict"], "slower");
        assert_eq!(report["gate"]["outcome"], "pass");
    }
}

/// Only every twentieth step stalls, so the quickest steps are the same.
#[test]
fn a_pass_still_rests_on_span() {
    let lab = disturbed_lab("(30000000 if slow and n % 20 == 19 else 1000000)", "10000");
    let report = lab
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();
    let verdict = |metric| &comparison(&report, "train", metric, "new/here")["verdict"];
    assert_ne!(verdict("quickest_steps"), "slower");
    assert_eq!(verdict("span"), "slower");
}

#[test]
fn a_slower_host_that_the_gpu_hides_is_no_slowdown() {
    let lab = disturbed_lab(SLOWER_STEP, "1500000");
    let report = report_of(&lab);
    assert_eq!(report["gate"]["outcome"], "pass");
    assert!(!has_quickest_steps(&report));
}

#[test]
fn cells_that_launch_other_kernels_are_compared_by_span_alone() {
    let lab = disturbed_lab("1000000", "10000");
    lab.replace_in("project/train.py", DISTURBED_STEPS, "[0, 0, 0]");
    assert!(has_quickest_steps(&report_of(&lab)));

    let other_kernel = "'compiled=c' if slow else 'compiled=b'";
    lab.replace_in("project/train.py", "'compiled=b'", other_kernel);
    let report = report_of(&lab);
    assert_eq!(report["gate"]["outcome"], "pass");
    assert!(!has_quickest_steps(&report));
}
