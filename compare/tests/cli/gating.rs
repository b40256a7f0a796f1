//! The gate passes only on evidence.

use itertools::Itertools;
use serde_json::json;

use crate::support::*;
use crate::tracing::{RUN, printing};

const MISSING: &str = "[[accept]]\nmissing = true\nreason = 'known'";

fn two(more: &str) -> Lab {
    Lab::double(&["12.4", "13.0"], more)
}

/// A CSV in which `new` takes `factor(round, turn)` times as long.
fn samples(rounds: u32, turns: u32, factor: impl Fn(u32, u32) -> f64) -> String {
    let rows = (1..=rounds).cartesian_product(1..=turns).map(|(round, turn)| {
        format!("{round},{turn},old,50000\n{round},{turn},new,{:.0}\n", 50000.0 * factor(round, turn))
    });
    format!("round,turn,cell,enqueue_ns\n{}", rows.collect::<String>())
}

fn hyperfine(seconds: impl IntoIterator<Item = (impl ToString, f64)>) -> String {
    let results =
        seconds.into_iter().map(|(name, it)| json!({"command": name.to_string(), "mean": it, "times": [it]}));
    json!({ "results": results.collect_vec() }).to_string()
}

#[test]
fn a_benchmark_that_the_new_cell_skips_is_lost_unless_the_baseline_skips_it_or_it_is_accepted() {
    let lost = two("").with("DOUBLE_FAULT_13_0", "skip").run("run --gate").exits(3);
    lost.says("Incomplete: double/subject could not be compared (13.0: skipped: needs a newer toolkit)");
    two("").with("DOUBLE_FAULT_12_4", "skip").run("run --gate").exits(0);
    two("").with("DOUBLE_FAULT", "skip").run("run --gate").exits(0);
    two("").with("DOUBLE_FAULT", "skip").run("run --gate --only double/subject").exits(3);

    let known = format!("{MISSING}\nbenchmark = 'double/subject'");
    two(&known).with("DOUBLE_FAULT_13_0", "skip").run("run --gate").exits(0).says("2 missing comparisons");
    two(&known).with("DOUBLE_FAULT_13_0", "crash").run("run --gate").exits(3);
    two(&known).with("DOUBLE_ENQUEUE_13_0", 1.1).run("run --gate").exits(1).says("no longer needed");
}

#[test]
fn so_is_one_that_is_missing_or_renamed_in_a_results_file() {
    let writes =
        |names: &[&str]| format!("echo '{}' >out.json", hyperfine(names.iter().map(|name| (name, 0.5))));
    let gate = |old: &[&str], new: &[&str]| {
        printing(&writes(old), &writes(new), "results = 'out.json'").run(&format!("{RUN} --gate"))
    };
    gate(&["fft", "sort"], &["fft"]).exits(3).says("solver/sort could not be compared");
    gate(&["fft", "sort"], &["fft", "sorted"]).exits(3).says("solver/sort could not be compared");
    gate(&["fft"], &["fft", "sort"]).exits(0);
}

#[test]
fn a_diff_that_lacks_a_whole_cell_is_incomplete() {
    let lab = two("");
    lab.run("run -o both.json").exits(0);
    lab.run("run --toolkits ./12.4 -o one.json").exits(0);
    lab.run("diff both.json one.json --gate")
        .exits(3)
        .says("13.0 is left out: only the old side has that cell");
    lab.run("diff one.json both.json --gate --noise 1%").exits(0);
}

#[test]
fn a_diff_keeps_what_the_new_side_found_wrong_and_refuses_unlike_runs() {
    let lab = two("");
    lab.run("run -o old/1.json").exits(0);
    lab.run("run --flags default=-G -o flags.json").exits(0);
    let lab = lab.with("DOUBLE_LAST_OUTPUT_13_0", 3.5);
    lab.run("run -o new.json").exits(0);
    lab.run("diff old new.json --gate").exits(1).says("Wrong output under new/13.0");
    lab.run("diff old flags.json").exits(0).says("the flags and environment of 12.4 went from `` to `-G`");
    lab.write("old/2.json", &lab.read("flags.json"));
    lab.run("diff old new.json").exits(2).says("give 12.4 different flags or environments");
}

#[test]
fn a_toolkit_that_is_left_out_or_cannot_run_is_incomplete_unless_it_is_accepted() {
    for keys in ["leave_out_unsuitable = true", ""] {
        let gate = |more: &str| {
            let lab = Lab::double(&["12.4", "12.9", "13.0"], &format!("{keys}\n{more}"));
            lab.with("DOUBLE_DRIVER", 12090).run("run --gate")
        };
        gate("").exits(3).says("needs a driver for CUDA 13.0");
        gate(&format!("{MISSING}\ncell = '*13.0'")).exits(0);
        gate(&format!("{MISSING}\ncell = '12.9'")).exits(3);
    }
}

#[test]
fn nothing_to_compare_is_no_pass() {
    Lab::double(&["12.4"], "")
        .run("run --gate")
        .exits(3)
        .says("Incomplete. Timed 3 benchmarks, with no second cell");
    two("gate = []").run("run --gate").exits(3).says("Incomplete: no comparison is gated");
}

#[test]
fn another_gpus_result_does_not_undo_a_failure() {
    let lab = Lab::empty();
    lab.write("clean.csv", &samples(6, 1, |_, _| 1.0));
    let verdicts = (10..80).map(|spread| {
        lab.write(
            "noisy.csv",
            &samples(6, 1, |round, _| 1.08 + f64::from(spread) * 0.001 * (f64::from(round % 2) * 2.0 - 1.0)),
        );
        ["noisy.csv", "noisy.csv clean.csv"].map(|files| lab.run(&format!("report {files} --gate")).status)
    });
    assert_eq!(verdicts.dedup().collect_vec(), [[Some(1); 2], [Some(3); 2]]);
}

#[test]
fn a_finished_result_is_not_resumed_on_another_card_or_driver() {
    for change in ["DOUBLE_MACHINE", "DOUBLE_DRIVER"] {
        let lab = two("");
        lab.run("build -o bundle").exits(0);
        lab.run("measure bundle -o result.json --gate").exits(0);
        let lab = lab.with(change, 13020).with("DOUBLE_ENQUEUE_13_0", 1.1);
        lab.run("measure bundle -o result.json --gate --resume").exits(1).says("on another card or driver");
    }
}

#[test]
fn stalls_in_every_round_are_a_slowdown() {
    let lab = Lab::empty();
    lab.write(
        "stalls.csv",
        &samples(30, 100, |round, turn| if (turn + 7 * round) % 100 < 9 { 10.0 } else { 1.0 }),
    );
    lab.run("report stalls.csv --gate").exits(1).says("enqueue, +81% from old to new").says("stalls recur");
}

#[test]
fn a_large_change_does_not_pass_for_want_of_rounds() {
    let lab = two("").with("DOUBLE_ENQUEUE_13_0", 1.4);
    let status = lab.run("run --gate --budget 1ms").says("double/subject enqueue").status;
    assert!(matches!(status, Some(1 | 3)));

    lab.write("one.csv", &samples(1, 1, |_, _| 1.2));
    lab.run("report one.csv --gate")
        .exits(3)
        .says("Incomplete: a slowdown is not ruled out: samples enqueue in new (+20%, at worst +51%)");
    lab.write("one.csv", &samples(1, 1, |_, _| 1.02));
    lab.run("report one.csv --gate").exits(3);
    lab.run("report one.csv --gate --noise 2%").exits(0);
    lab.run("report one.csv --gate=strict --noise 2%").exits(3).says("Incomplete: 1 comparison undecided");
}

#[test]
fn one_file_a_side_learns_its_noise_from_the_other_benchmarks() {
    let lab = Lab::empty();
    let noisy = |index: u32| 1.0 + 0.01 * f64::from(index % 7) - 0.03;
    lab.write("old.json", &hyperfine((0..20).map(|index| (index, 1.0))));
    lab.write(
        "new.json",
        &hyperfine((0..20).map(|index| (index, if index == 5 { 1.6 } else { noisy(index) }))),
    );
    let report = lab.run("diff old.json new.json --gate --format json").exits(1).json();
    assert_eq!(with_verdict(&report, "slower"), ["5 wall new"]);
}

#[test]
fn among_few_benchmarks_the_headline_names_each_large_change() {
    let [old, new] = ["old", "new"].map(|side| format!("'{PACKAGE}/tests/data/nvbench-{side}.json'"));
    let report = Lab::empty().run(&format!("diff {old} {new} --gate --format json")).exits(3).json();
    for change in ["+15.0%", "+30%", "+45%"] {
        assert_mentions(&report["answer"], change);
    }
}

mod real_nvcc {
    use super::*;

    #[test]
    fn a_default_toolkit_that_is_left_out_is_missing_evidence() {
        let lab = Lab::real();
        lab.write("matrix.toml", "[[kernels]]\nsources = ['k.cu']");
        lab.write("k.cu", "__global__ void k() {}");
        let lab = lab.with_gpu().with("DOUBLE_DRIVER", 12090);
        lab.write("matrix.toml", &format!("[limits]\nnew_spills = false\n{}", lab.read("matrix.toml")));
        lab.run("explain --gate").exits(3).says("Incomplete: 13.0 is left out");
    }

    #[test]
    fn limits_bind_a_kernel_under_a_new_name_and_without_any_the_code_cannot_pass() {
        let lab = Lab::real();
        let source = std::fs::read_to_string(in_repository("examples/causes/spills.cu")).unwrap();
        lab.write("k.cu", &source);
        let gate = |limits: &str, flags: &str| {
            lab.write(
                "matrix.toml",
                &format!("{limits}\n[flags]\ndefault = ''\nnew = '{flags}'\n[[kernels]]\nsources = ['k.cu']"),
            );
            lab.run("explain --toolkits 13.0 --arch sm_90 --gate")
        };
        let limits = "[limits]\nnew_spills = false";
        gate(limits, "-Daccumulate=renamed -maxrregcount=24")
            .exits(1)
            .says("renamed")
            .says("no new spills are allowed");
        gate(limits, "-Daccumulate=renamed").exits(0);
        gate("", "-Daccumulate=renamed").exits(3).says("Incomplete: no [limits] are set");
    }
}
