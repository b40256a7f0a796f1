//! The gate's bound: it passes only once a large slowdown is ruled out, and rounds go on until
//! then.

use serde_json::Value;

use crate::support::*;

/// Returns a script that makes a copy of 6 to 11 ms, and then launches `kernel`. To stand in for
/// chance, the copy's length moves by `stride` steps in each round. The script tells the round by
/// counting its traced runs in the file `$COUNT.{cell}`. Runs of one round differ by only 0.1 ms.
fn noisy_copy_script(cell: &str, runs_per_round: u32, stride: u32, kernel: &str) -> String {
    format!(
        "test -n \"$CUDA_INJECTION64_PATH\" || exit 0\necho >>\"$COUNT.{cell}\"\n\
         run=$(($(wc -l <\"$COUNT.{cell}\") - 1))\n\
         step=$(((run / {runs_per_round} + 1) * {stride} % 11))\n\
         gpu peer=$((6000000 + step * 500000 + run % {runs_per_round} * 100000)) {kernel}"
    )
}

/// Makes a lab whose solver is mostly copies, which take up to 40% more or less from run to run.
/// Its old version also launches `sort:10:150000`, and its new version launches `new_kernel`. Such
/// noise keeps the total undecided, which tests what the gate does when it cannot yet rule out a
/// slowdown.
fn mostly_copies(new_kernel: &str) -> Lab {
    // The control runs the old script too. Which of the two goes first must hardly matter.
    let old = noisy_copy_script("old", 2, 8, "sort:10:150000");
    let new = noisy_copy_script("new", 1, 7, new_kernel);
    solver_lab(&old, &new).with_env_path("COUNT", "count")
}

/// Returns the row of a report that compares the GPU times of the solver's two versions.
fn gpu_time(report: &Value) -> &Value {
    comparison(report, "solver", "gpu_time", "new")
}

#[test]
fn noisy_copies_get_more_rounds_until_a_large_slowdown_is_ruled_out() {
    // This is the kernel that the old version launches too, so only noise sets them apart.
    let report = mostly_copies("sort:10:150000")
        .run(&format!("{RUN_SOLVER} --gate --format json"))
        .exits(0)
        .json();
    let total = gpu_time(&report);
    assert!(
        total["verdict"] == "undecided" && total["rounds"].as_u64() > Some(30),
        "{total}"
    );
    assert_eq!(total["bound_limit"], 0.1);
    assert!(total["bound"].as_f64() < total["bound_limit"].as_f64());
    assert_mentions(&report["answer"], "At worst: gpu_time +");
    assert_mentions(&report["answer"], ", kernel_time 0.0%, span +");
}

#[test]
fn a_budget_that_ends_first_leaves_the_gate_incomplete_and_a_better_one_is_named() {
    // Both versions launch this same kernel, but their copies are too noisy to show that quickly.
    mostly_copies("sort:10:150000")
        .run(&format!("{RUN_SOLVER} --gate --budget 1ms"))
        .exits(3)
        .says("Incomplete: there are too few measurements to tell whether new is slower than old.")
        .says("6 rounds may settle it: --budget ");
}

/// Noisy memory copies swamp the program's total GPU time, so the time of its kernels alone must
/// catch a slower replacement.
#[test]
fn noisy_copies_hide_no_replaced_kernel() {
    mostly_copies("other_sort:10:165000")
        .run(&format!("{RUN_SOLVER} --gate"))
        .exits(1)
        .says("solver in new: slower; kernel time 1.50 ms → 1.65 ms (+10.0%).")
        .says("`other_sort` replaced `sort`.");
}

/// The gate passes only once a large slowdown is ruled out. Here the estimate is within the limit,
/// but the noise leaves room for more, so the gate is incomplete.
#[test]
fn an_estimate_below_the_bound_is_no_pass_while_its_interval_reaches_past_it() {
    let mut samples = String::from("round,cell,device_ns\n");
    for round in 1..=6 {
        let ratio = if round % 2 == 1 { 1.03 } else { 1.145 };
        samples += &format!("{round},old,1000000\n{round},new,{:.0}\n", 1e6 * ratio);
    }
    let lab = Lab::empty();
    lab.write("samples.csv", &samples);
    lab.run("report samples.csv --gate --threshold 5%")
        .exits(3)
        .says("GPU time of `samples` in new (+8.6%; +13.9% is not ruled out)");
}

#[test]
fn an_accepted_regression_must_rule_out_a_further_one() {
    let known = "[[accept]]\nbenchmark = 'solver'\nceiling = '5%'\nreason = 'known'";
    // Both versions launch this same kernel, but their copies are too noisy to show that quickly.
    let lab = mostly_copies("sort:10:150000").with_matrix_lines(known);
    let report = lab
        .run(&format!("{RUN_SOLVER} --gate --budget 1ms --format json"))
        .exits(3)
        .json();
    assert_mentions(&report["answer"], "a slowdown is not ruled out");
    let report = lab.json_report(&format!("{RUN_SOLVER} --gate"));
    // The bound must be within 10% of the ceiling of 5%.
    assert!(gpu_time(&report)["bound"].as_f64() < Some(1.05 * 1.1 - 1.0));
}

/// In this real result the program looks faster, but one round cannot rule out a slowdown of 25%,
/// so the gate must not pass.
#[test]
fn one_round_of_a_transformers_upgrade_on_an_h200_is_incomplete() {
    let stored = format!("{PACKAGE}/tests/data/released-2/h200-transformers.json.gz");
    let lab = Lab::empty();
    lab.run_shell(&format!("gzip -dc <'{stored}' >result.json"));
    lab.run("report result.json --gate")
        .exits(3)
        .says("+25% in start-to-end GPU time");
}
