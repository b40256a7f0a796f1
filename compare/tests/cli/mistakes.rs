//! A slip on the command line loses nothing, and passes no gate.

use crate::support::*;

fn slower() -> Lab {
    Lab::double(&["12.4", "13.0"], "").with("DOUBLE_DEVICE_13_0", 1.1)
}

#[test]
fn a_gate_may_be_named_in_capitals() {
    slower().run("run --gate=STRICT").exits(1);
}

#[test]
fn a_search_hides_no_other_result() {
    let lab = slower();
    lab.run("run -o run.json").exits(0);
    lab.run("bisect --only double/steady -o search.json").exits(0);
    lab.run("report run.json search.json --gate").exits(2).says("by itself");
}

#[test]
fn a_gate_on_an_axis_with_one_value_still_gates() {
    let lab =
        Lab::double(&["12.4"], "gate = ['toolkit']\n[env]\ndefault = {}\nslow = { DOUBLE_DEVICE = '1.1' }");
    lab.run("run --gate").exits(1).says("so the others gate");
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    let lab = slower();
    lab.run("run --cell 13.0").exits(2).says("--try");
    lab.run("run --toolkits ''").exits(2).says("is not a version");
    lab.run("bisect --command ''").exits(2).says("--command is empty");
    lab.run("explain --diff k --gate").exits(2).says("only a diff");
    lab.run("explain --format csv").exits(2).says("--format json");
}

#[test]
fn a_comma_may_be_part_of_a_name() {
    let lab = Lab::empty();
    lab.write("a.csv", "benchmark;round;cell;a_ns\nk<int, 4>;1;old;5\nother;1;old;5\n");
    assert_eq!(rows(&lab.json("report a.csv --only 'k<int, 4>'"), "timings").len(), 1);
}

#[test]
fn init_overwrites_nothing_and_writes_nothing_from_bad_input() {
    let lab = Lab::empty();
    lab.write("my project/matrix.toml", "mine");
    lab.run("init 'my project'").exits(2).says("exists already");
    assert_eq!(lab.read("my project/matrix.toml"), "mine");
    lab.run("init nowhere").exits(2).says("nowhere");
    lab.run("init 'my project/matrix.toml'").exits(2).says("is not a folder");
    lab.run("init --toolkits twelve").exits(2).says("twelve");
    assert!(!lab.path("matrix.toml").exists());
}
