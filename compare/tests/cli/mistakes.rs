//! A slip on the command line loses nothing, and passes no gate.

use crate::support::*;

/// Makes a lab in which `mock/subject` is 10% slower on the GPU under 13.0 than under 12.4.
fn lab_with_slower_13() -> Lab {
    Lab::mock(&["12.4", "13.0"]).with_env("MOCK_DEVICE_13_0", 1.1)
}

#[test]
fn a_gate_may_be_named_in_capitals() {
    lab_with_slower_13().run("run --gate=STRICT").exits(1);
}

#[test]
fn a_searchs_result_is_refused_beside_another_whose_failure_it_could_hide() {
    let lab = lab_with_slower_13();
    // The run's result holds a slowdown that would fail the gate. A search is a run of `bisect`.
    lab.run("run -o run.json").exits(0);
    lab.run("bisect --only mock/steady -o search.json").exits(0);
    lab.run("report run.json search.json --gate")
        .exits(2)
        .says("by itself");
}

/// The matrix gates only on toolkits, and has just one. That would pass anything, so the slowdown
/// between its environments must fail the gate instead.
#[test]
fn a_gate_on_an_axis_with_one_value_still_gates() {
    let lab = Lab::mock(&["12.4"]).with_matrix_lines(
        "gate = ['toolkit']\n[env]\ndefault = {}\nslow = { MOCK_DEVICE = '1.1' }",
    );
    lab.run("run --gate").exits(1).says("so the others gate");
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    let lab = lab_with_slower_13();
    lab.run("run --cell 13.0").exits(2).says("--try");
    lab.run("run --toolkits ''")
        .exits(2)
        .says("is not a version");
    lab.run("bisect --command ''")
        .exits(2)
        .says("--command is empty");
    lab.run("explain --diff k --gate")
        .exits(2)
        .says("only a diff");
    lab.run("explain --format csv")
        .exits(2)
        .says("--format json");
}

/// Names of template kernels have commas, so `--only` must not take one for a list's separator.
#[test]
fn a_comma_may_be_part_of_a_name() {
    let lab = Lab::empty();
    lab.write(
        "a.csv",
        "benchmark;round;cell;a_ns\nk<int, 4>;1;old;5\nother;1;old;5\n",
    );
    assert_eq!(
        array(
            &lab.json_report("report a.csv --only 'k<int, 4>'"),
            "timings"
        )
        .len(),
        1
    );
}

#[test]
fn init_overwrites_nothing_and_writes_nothing_from_bad_input() {
    let lab = Lab::empty();
    lab.write("my project/matrix.toml", "mine");
    lab.run("init 'my project'").exits(2).says("exists already");
    assert_eq!(lab.read("my project/matrix.toml"), "mine");
    lab.run("init nowhere").exits(2).says("nowhere");
    lab.run("init 'my project/matrix.toml'")
        .exits(2)
        .says("is not a folder");
    lab.run("init --toolkits twelve").exits(2).says("twelve");
    assert!(!lab.path("matrix.toml").exists());
}

#[test]
fn a_list_with_a_space_in_place_of_a_comma_is_told_how_to_write_it() {
    Lab::empty()
        .run("run --toolkits 12.4 13.0")
        .exits(2)
        .says("there is no file 13.0; check the path")
        .says("--toolkits 12.4,13.0");
}
