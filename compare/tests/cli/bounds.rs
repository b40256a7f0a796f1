//! A pass has ruled out a large slowdown, and rounds go on until it has.

use serde_json::Value;

use crate::support::*;
use crate::tracing::{RUN, lab};

/// A program that is mostly copies, which take up to 40% more or less from run to run. A counter in `$COUNT`
/// stands in for chance.
fn mostly_copies(new_kernel: &str, keys: &str) -> Lab {
    let script = |cell: &str, step: u32, kernel: &str| {
        format!(
            "test -n \"$CUDA_INJECTION64_PATH\" || exit 0\necho >>\"$COUNT.{cell}\"\n\
             gpu peer=$((6000000 + $(wc -l <\"$COUNT.{cell}\") * {step} % 11 * 500000)) {kernel}"
        )
    };
    let lab = lab(&script("old", 4, "sort:10:150000"), &script("new", 7, new_kernel), keys);
    let count = lab.path("count");
    lab.with("COUNT", count.display())
}

fn gpu_time(report: &Value) -> &Value {
    comparison(report, "solver", "gpu_time", "new")
}

#[test]
fn noisy_copies_get_more_rounds_until_a_large_slowdown_is_ruled_out() {
    let report =
        mostly_copies("sort:10:150000", "").run(&format!("{RUN} --gate --format json")).exits(0).json();
    let total = gpu_time(&report);
    assert!(total["verdict"] == "undecided" && total["rounds"].as_u64() > Some(30), "{total}");
    assert!(total["bound"].as_f64() < total["bound_limit"].as_f64() && total["bound_limit"] == 0.1);
    assert_mentions(&report["answer"], "At worst: gpu_time +");
    assert_mentions(&report["answer"], ", kernel_time 0.0%, span +");
}

#[test]
fn a_budget_that_ends_first_leaves_the_gate_incomplete_and_a_better_one_is_named() {
    let ran = mostly_copies("sort:10:150000", "").run(&format!("{RUN} --gate --budget 1ms")).exits(3);
    ran.says("Incomplete: a slowdown is not ruled out: solver").says("rounds would settle it: --budget ");
}

#[test]
fn noisy_copies_hide_no_replaced_kernel() {
    let ran = mostly_copies("other_sort:10:165000", "").run(&format!("{RUN} --gate")).exits(1);
    ran.says("solver is slower in new (kernel_time +10.0%): `other_sort` replaced `sort`.");
}

#[test]
fn an_estimate_below_the_bound_is_no_pass_while_its_interval_reaches_past_it() {
    let rows = [1.03, 1.145]
        .repeat(3)
        .into_iter()
        .zip(1..)
        .map(|(ratio, round)| format!("{round},old,1000000\n{round},new,{:.0}\n", 1e6 * ratio));
    let lab = Lab::empty();
    lab.write("samples.csv", &format!("round,cell,device_ns\n{}", rows.collect::<String>()));
    lab.run("report samples.csv --gate --threshold 5%")
        .exits(3)
        .says("samples device in new (+8.6%, at worst +13.9%)");
}

#[test]
fn an_accepted_regression_must_rule_out_a_further_one() {
    let known = "[[accept]]\nbenchmark = 'solver'\nceiling = '5%'\nreason = 'known'";
    let lab = mostly_copies("sort:10:150000", known);
    let report = lab.run(&format!("{RUN} --gate --budget 1ms --format json")).exits(3).json();
    assert_mentions(&report["answer"], "a slowdown is not ruled out");
    let report = lab.json(&format!("{RUN} --gate"));
    assert!(gpu_time(&report)["bound"].as_f64() < Some(1.05 * 1.1 - 1.0));
}

#[test]
fn one_round_of_a_transformers_upgrade_on_an_h200_is_incomplete() {
    let stored = format!("{PACKAGE}/tests/data/released-2/h200-transformers.json.gz");
    let lab = Lab::empty();
    succeed(&mut lab.command("sh", &format!("-c 'gzip -dc <\"$0\" >result.json' '{stored}'")));
    lab.run("report result.json --gate").exits(3).says("finetune span in venv (-12.2%, at worst +25%)");
}
