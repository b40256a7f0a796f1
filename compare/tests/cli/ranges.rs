//! Measuring a part of a run, and rows for NVTX ranges.

use crate::support::*;
use crate::tracing::{RUN, lab, wall};

/// Two solves, with other work and a pause before and between them. `inside` and `outside` are what a kernel takes.
fn phases([start, stop]: [&str; 2], inside: u32, outside: u32) -> String {
    let solve = format!("{start} k:10:{inside} {stop}");
    format!("gpu k:10:{outside} {solve} io:10:{outside} at={} {solve} k:1:{outside}", 1000 * outside)
}

#[test]
fn a_slowdown_in_the_measured_part_is_found_and_one_outside_it_is_not_counted() {
    for (marks, keys) in
        [(["push=solve-1", "pop"], "range = 'solve*'"), (["cudaProfilerStart", "cudaProfilerStop"], "")]
    {
        let old = phases(marks, 100_000, 50_000);
        let outside = lab(&old, &format!("sleep 0.3; {}", phases(marks, 100_000, 90_000)), keys);
        let report = outside.json("run --offline --gate");
        for metric in ["gpu_time", "span"] {
            assert_near(&comparison(&report, "solver", metric, "new")["cell_value"], 2e6, 1.0);
        }
        assert_eq!(wall(&report)["gated"], false);
        assert!(!report["comparisons"].to_string().contains("solver/io"));

        let inside = lab(&old, &phases(marks, 110_000, 50_000), keys);
        inside.run(&format!("{RUN} --gate")).exits(1).says("(gpu_time +10.0%): `k` is 10.0% slower");
    }
}

#[test]
fn an_empty_range_measures_the_whole_run() {
    let marks = ["cudaProfilerStart", "cudaProfilerStop"];
    let lab = lab(&phases(marks, 100_000, 50_000), &phases(marks, 100_000, 90_000), "range = ''");
    lab.run(&format!("{RUN} --gate")).exits(1);
}

#[test]
fn a_part_with_no_kernel_is_no_pass() {
    let missed = lab("gpu push=a k:1:9000 pop", "gpu push=b k:1:9000 pop", "range = 'a'");
    missed.run(&format!("{RUN} --gate")).exits(3).says("new: no kernel was launched in an NVTX range `a`");
    let late = lab("gpu k:1:9000", "gpu k:1:9000 cudaProfilerStart", "");
    late.run(&format!("{RUN} --gate")).exits(3).says("no kernel was launched after cudaProfilerStart");
}

#[test]
fn a_range_is_a_row_that_holds_those_within_it_and_outlives_its_kernels() {
    let steps = |kernel: &str| {
        let step = |number| format!("'push=step {number}' big:1:9000000 push=mix {kernel} pop pop");
        format!("gpu {} {}", step(1), step(2))
    };
    let lab = lab(&steps("a:1:100000"), &steps("b:3:50000"), "");
    let ran = lab.run(&format!("{RUN} --gate -o result.json")).exits(1);
    ran.says("solver's `range/mix` is 50% slower in new").says("range/mix 2 +50% 200 µs +100 µs slower");
    let report = lab.json("report result.json");
    assert_near(&comparison(&report, "solver/range/step #", "device", "new")["cell_value"], 9.15e6, 10.0);
}
