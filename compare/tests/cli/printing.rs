//! What programs print is checked. The tests of `crates/output` hold the finer points.

use crate::support::*;
use crate::tracing::{RUN, printing, wall};

const RATE: &str = r"figures = [{ name = 'rate', pattern = '([\d.]+) GB/s', higher_is_better = true }]";

fn gate(old: &str, new: &str, keys: &str) -> Ran {
    printing(old, new, keys).run(&format!("{RUN} --gate --budget 1ms"))
}

#[test]
fn with_no_check_a_steady_result_that_changes_is_wrong_unless_checking_is_off() {
    for [old, new] in [["sum = 2.76", "sum = 278.76"], ["PASSED", "FAILED"]] {
        let [old_script, new_script] = [old, new].map(|line| format!("echo process $$; echo {line}"));
        let ran = gate(&old_script, &new_script, "").exits(1).says("Wrong output under new: solver.");
        ran.says(&format!("in new, it prints `{new}`, against `{old}`"));
        gate(&old_script, &new_script, "check = false").exits(0);
    }
    gate("echo sum 1", "echo sum $$", "").exits(1);
}

#[test]
fn a_time_is_excused_and_listed_and_so_are_warnings_and_files() {
    let old = "echo took 4 ms; echo 1 >field.bin; echo 1 >same.bin";
    let new = "echo took 5 ms; echo 2 >field.bin; echo 1 >same.bin; echo 'WARNING: slow path' >&2";
    let ran = gate(old, new, "").exits(0).says("were not judged:").says("such as `took 5 ms`");
    let ran = ran
        .says("a new warning: `WARNING: slow path`")
        .says("files that the cells write differently: `field.bin`");
    assert!(!ran.out.contains("same.bin"));
}

#[test]
fn a_number_that_varies_and_moves_far_leaves_the_gate_incomplete() {
    let script = |loss| format!("echo loss {loss}$(($$ % 7 + 1))");
    printing(&script("2.3"), &script("9.9"), "")
        .run(&format!("{RUN} --gate"))
        .exits(3)
        .says("far more than it varies");
}

#[test]
fn a_check_covers_the_rest_of_a_figures_line_and_standard_error() {
    let time = r"figures = [{ name = 'time', pattern = 'in (\d+) us', unit = 'us' }]";
    for (old, new, figures) in [
        ("echo PASSED 100 GB/s", "echo FAILED 100 GB/s", RATE),
        ("echo sum = 100 in 7 us", "echo sum = nan in 9 us", time),
        ("echo sum = 100 >&2", "echo sum = 200 >&2", ""),
    ] {
        gate(old, new, &format!("check = 1e-5\n{figures}")).exits(1).says("Wrong output under new");
    }
}

#[test]
fn output_is_checked_exactly_or_within_a_tolerance_but_for_ignored_lines() {
    let is_wrong = |keys: &str| {
        let lab = printing("echo built in May; echo sum 1.000", "echo built in June; echo sum 1.001", keys);
        let report = lab.json(&format!("{RUN} --budget 1ms"));
        (wall(&report)["verdict"] == "wrong").then(|| wall(&report)["reason"].as_str().unwrap().to_owned())
    };
    let sum =
        "in new, it prints `sum 1.001`, against `sum 1.000`; if that is no result, set ignore = ['sum']";
    assert_eq!(is_wrong("check = 'exact'\nignore = ['^built']").unwrap(), sum);
    assert_eq!(is_wrong("check = 1e-4\nignore = ['^built']").unwrap(), sum);
    assert_eq!(is_wrong("check = 1e-2\nignore = ['^built']"), None);
    assert!(is_wrong("check = 1e-2").unwrap().contains("built in June"));
}

#[test]
fn output_too_long_to_read_whole_is_not_taken_as_checked() {
    let [old, new] = [1, 2].map(|sum| format!("echo sum {sum}; head -c 16000000 /dev/zero"));
    for keys in ["", "check = 'exact'", "check = false\nfigures = [{ name = 'sum', pattern = 'sum (.)' }]"] {
        gate(&old, &new, keys).exits(3).says("printed over 16 MB");
    }
    gate(&old, &new, "check = false").exits(0);
}

#[test]
fn a_figure_that_is_only_part_of_a_number_gives_no_verdict() {
    for (pattern, old, new, complaint) in [
        (r"([\d.]+) us", "900000 us", "2.5e+06 us", "`06`, which is only a part of `2.5e+06`"),
        (r"(\S+) ms", "9,5 ms", "20 ms", "`9,5` is not a plain number"),
        (r"(\S+) ms", "9 ms", "n/a ms", "found no number above zero"),
    ] {
        let keys =
            format!("check = false\nfigures = [{{ name = 'step', pattern = '{pattern}', unit = 'ms' }}]");
        let ran = gate(&format!("echo {old}"), &format!("echo {new}"), &keys).exits(3);
        ran.says("Incomplete: solver step could not be compared").says(complaint);
    }
}

#[test]
fn a_figure_may_have_the_name_of_a_total() {
    let keys = r"figures = [{ name = 'gpu_time', pattern = '(\d+) ms', unit = 'ms' }]";
    let report = printing("echo 4 ms", "echo 8 ms", keys).json(RUN);
    assert_eq!(with_verdict(&report, "slower"), ["solver printed_gpu_time new"]);
}

#[test]
fn executables_may_print_their_own_names() {
    gate("echo Running $0", "echo Running $0", "").exits(0);
}
