use proptest::prelude::*;

use super::*;
use crate::matrix::Program;

/// Each cell runs four times, and `{run}` in its text is the run's number. `a¦b` takes turns.
fn compare(keys: &str, old: &str, new: &str) -> Agreement {
    let program = toml::from_str::<Program>(&format!("name = 'p'\n{keys}")).unwrap().unbuilt();
    let mut design = Design::of_names(["old", "new"]);
    design.cells[1].env.insert("CASE".into(), "tiny".into());
    let mut transcripts = Transcripts::new(&program, &design);
    for (run, (cell, text)) in (1..=4).cartesian_product([("old", old), ("new", new)]) {
        let text = text.split('¦').cycle().nth(run - 1).unwrap();
        transcripts.add(&cell.into(), [&text.replace("{run}", &run.to_string()), ""]);
    }
    transcripts.compare(&"new".into(), &"old".into()).unwrap()
}

#[track_caller]
fn assert_all(keys: &str, differ: bool, pairs: &[(&str, &str)]) {
    for (old, new) in pairs {
        let found = compare(keys, old, new);
        assert!(
            if differ { matches!(found, Agreement::Differs(_)) } else { found == Agreement::Agrees },
            "{old} → {new}: {found:?}"
        );
    }
}

#[test]
fn a_steady_result_that_changes_materially_differs() {
    let pairs = [
        ("sum = 2.76", "sum = 278.76"),
        ("sum = 2.76", "sum = 2.79"),
        ("PASSED", "FAILED"),
        ("PASSED 100 GB/s", "FAILED 100 GB/s"),
        ("sum = 100 in 7 us", "sum = nan in 9 us"),
        ("time {run}.5, energy 4.25", "time {run}.5, energy 8.25"),
        ("time step 10: mass 1.50", "time step 10: mass 1.90"),
        ("CUDA norm: 5.5", "CUDA norm: 7.5"),
        ("hits 100000", "hits 100001"),
        ("id 18446744073709551614", "id 18446744073709551615"),
        ("crc 0xdeadbeef", "crc 0xdeadbeee"),
        ("9f86d081884c7d65", "9f86d081884c7d66"),
        ("errors: 0", "errors: 1"),
        ("max error 1.2e-07", "max error 0.3"),
        ("max error 1.2e-15", "max error 2.4e-07"),
        ("max error 0.0", "max error 0.1"),
        ("charge 1.6e-19", "charge 3.2e-19"),
        ("loss 0.{run}", "loss nan"),
        ("1\n2\n3", "1\n3\n2"),
        ("ant\nbee", "bee\nant"),
        ("sum = 1", ""),
        ("done", "CUDA error: invalid argument\ndone"),
        ("N  time (ms)  checksum\n8  0.5{run}  4.25", "N  time (ms)  checksum\n8  0.5{run}  8.25"),
        ("step\nsum 1¦step\nstep\nsum 1", "step\nsum 2"),
    ];
    assert_all("", true, &pairs);
    assert_eq!(
        compare("", pairs[0].0, pairs[0].1),
        Agreement::Differs("it prints `sum = 278.76`, against `sum = 2.76`".into())
    );
}

#[test]
fn so_does_one_that_stops_being_steady() {
    let pairs = [("sum 1", "sum {run}"), ("PASSED", "PASSED¦FAILED"), ("done", "done¦mismatch at 5\ndone")];
    assert_all("", true, &pairs);
    assert_all("check = 1e-6", true, &pairs);
}

#[test]
fn times_rates_versions_and_rounding_are_not_results() {
    let table =
        |min| format!("Function    MBytes/sec  Min (sec)   Max\nCopy        2895432.1   {min}     {min}");
    let pairs = [
        ("took 4 ms", "took 5 ms"),
        ("took 999us", "took 1.2ms"),
        ("Elapsed: 0.02", "Elapsed: 0.05"),
        ("kernel_time_ms=4", "kernel_time_ms=9"),
        ("900 GB/s, 3.1 TFLOPS, 40 images per second", "inf GB/s, 2 TFLOPS, 30 images per second"),
        ("speedup 3.2x", "speedup 2.0x"),
        ("CUDA 12.4", "CUDA 13.0"),
        (
            "CUDA Driver Version / Runtime Version 13.0 / 12.4",
            "CUDA Driver Version / Runtime Version 13.0 / 13.0",
        ),
        ("nvcc V12.4.131, cudart 12040", "nvcc V13.0.88, cudart 13000"),
        ("built Dec 29 2026 13:08:23", "built Dec 30 2026 09:00:01"),
        ("free: 79000 MB", "free: 78600 MB"),
        ("error 1.2e-07", "error 2.4e-07"),
        ("Max error: 0.000000", "Max error: 0.000001"),
        ("sum = 2.7612345", "sum = 2.7612351"),
        ("mean 0.75", "mean 0.76"),
        ("x = -0.000", "x = 0.000"),
        (": work took 94.1 ms", "tiny: work took 94.3 ms"),
        ("process {run}", "process 9{run}"),
        ("at 0x7f0{run}", "at 0x7e0{run}"),
        ("a 1\nb 2¦b 2\na 1", "b 2\na 1"),
        ("rank 0: 5\nrank 1: 7", "rank 1: 7\nrank 0: 5¦rank 0: 5\nrank 1: 7"),
        ("10%\r50%\r100%", "\x1b[1m30%\r100%\x1b[0m\r\n"),
        ("| 0.{run}1 | 0.00019 |", "| 0.{run}1 | 0.00015 |"),
        (&table("0.00019"), &table("0.00015")),
    ];
    assert_all("", false, &pairs);
}

#[test]
fn a_tolerance_replaces_the_usual_one_and_exact_forgives_only_times_and_versions() {
    assert_all(
        "check = 1e-5",
        false,
        &[("sum = 100.0", "sum =  1.000001e2"), ("hits 1000000", "hits 1000001")],
    );
    assert_all("check = 1e-5", true, &[("sum = 100.0", "sum = 100.01"), ("rate 0.5", "rate 0.6")]);
    assert_all("check = 'exact'", false, &[("ok\ntook 4 ms, V12.4.131", "ok\ntook 5 ms, V13.0.88")]);
    assert_all("check = 'exact'", true, &[("100.0", "100.00"), ("error 1.2e-07", "error 2.4e-07")]);
}

#[test]
fn the_rest_of_a_line_that_holds_a_figure_is_compared() {
    let figure = r"figures = [{ name = 'score', pattern = 'score (\d+)' }]";
    assert_all(figure, false, &[("PASSED score 100", "PASSED score 90")]);
    assert_all(figure, true, &[("PASSED score 100", "FAILED score 100"), ("score 9 of 10", "score 9 of 11")]);
}

#[test]
fn a_check_that_finds_nothing_steady_is_no_check() {
    assert!(matches!(compare("check = 1e-5", "sum {run}", "sum 9{run}"), Agreement::Unchecked(_)));
    assert_all("check = 1e-5", false, &[("pid {run}\nsum 1", "pid 9{run}\nsum 1")]);
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn any_output_agrees_with_itself_and_not_with_one_that_has_another_sum(
        text in model::testing::damaged("N  time (ms)  error\n8  0.51  1e-7\n\nPASSED in 4.5 µs, 0xff, score 12,5"),
    ) {
        let keys = r"figures = [{ name = 'score', pattern = 'score (.*)' }]";
        prop_assert_eq!(compare(keys, &text, &text), Agreement::Agrees);
        let [old, new] = ["2.76", "278.76"].map(|sum| format!("{text}\nsum = {sum}"));
        prop_assert_ne!(compare(keys, &old, &new), Agreement::Agrees);
    }
}
