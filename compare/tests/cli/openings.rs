//! What a default report says first, on results from a real GPU.

use crate::support::*;

/// The default text report on a stored result, whose path is below `tests/data`.
fn report_on(stored: &str) -> Outcome {
    let lab = Lab::empty();
    let path = in_repository(&format!("compare/tests/data/{stored}"));
    lab.run_shell(&format!("gzip -dc <'{path}' >result.json"));
    lab.run("report result.json").exits(0)
}

const TRANSFORMERS: &str = "released-2/h200-transformers.json.gz";
const SLOW_START: &str = "released-2/h200-slow-start.json.gz";
const DEFAULT_MATRIX: &str = "released-2/h200-default.json.gz";

#[test]
fn a_default_report_fits_a_screen() {
    for stored in [TRANSFORMERS, SLOW_START, DEFAULT_MATRIX] {
        let text = report_on(stored).stdout;
        assert!(text.lines().count() <= 40, "{text}");
        assert!(
            text.lines().all(|line| line.chars().count() <= 100),
            "{text}"
        );
    }
}

#[test]
fn an_upgrade_of_a_package_shows_the_totals_and_no_tiny_operator() {
    report_on(TRANSFORMERS)
        .says("GPU time 64.1 ms → 64.0 ms")
        .says("Differs Python environment old → venv")
        .stdout_lacks("aten::copy_");
}

#[test]
fn the_opening_has_its_lines_in_one_order() {
    let text = report_on(SLOW_START).stdout;
    let opening = text
        .lines()
        .skip(1)
        .take_while(|line| line.starts_with("  "));
    let labels: Vec<&str> = opening
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert_eq!(
        labels,
        [
            "Builds", "Results", "Time", "Memory", "Differs", "Culprit", "Also", "Next"
        ]
    );
}

#[test]
fn a_program_that_prints_nothing_is_not_said_to_agree() {
    let script = "gpu k:10:100000";
    solver_lab(script, script)
        .run(&format!("{RUN_SOLVER} --budget 1ms"))
        .says("Results Nothing was printed to compare.");
}

#[test]
fn a_slightly_slower_kernel_is_not_blamed_for_a_far_longer_wall_time() {
    let lab = solver_lab("gpu k:10:100000", "gpu k:10:110000");
    lab.run(&format!("{RUN_SOLVER} -o result.json")).exits(0);
    // The measured wall times depend on this machine, so known ones take their place.
    let mut result = lab.read_json("result.json");
    let wall = &mut result["runs"][0]["benchmarks"]["solver"]["metrics"]["wall"];
    for block in wall["blocks"].as_array_mut().unwrap() {
        for (cell, turns) in block["turns"].as_object_mut().unwrap() {
            let nanoseconds = if cell == "new" { 2e9 } else { 1e9 };
            *turns = serde_json::json!([nanoseconds]);
        }
    }
    lab.write_json("result.json", &result);
    lab.run("report result.json --floor wall=1ms")
        .says("slower; wall time 1.00 s → 2.00 s")
        .says("Culprit The time is lost before its first GPU work, or after its last.");
}
