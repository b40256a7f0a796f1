//! Compares pairs of outputs, each of which is the text of the baseline and then that of the cell.

use model::result::Agreement;
use proptest::prelude::*;

use super::*;

/// How many runs each cell gets.
const RUNS: usize = 12;

fn string_map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

/// The paths, settings, versions and commits of two cells, `old` and `new`, which differ in all of
/// them. The tests check that printing these is not taken for a changed result.
fn cells() -> BTreeMap<CellId, CellFacts> {
    let old = CellFacts {
        paths: vec!["/home/me/.venv-old".into()],
        settings: string_map(&[("CASE", ""), ("N", "1024"), ("SWITCH", "1")]),
        versions: string_map(&[("nvcc", "12.4.131"), ("torch", "2.8.0")]),
        commit: Some("2c26b46b68ffc68f".into()),
    };
    let new = CellFacts {
        paths: vec!["/home/me/.venv-new".into()],
        settings: string_map(&[("CASE", "tiny"), ("N", "2048"), ("SWITCH", "2")]),
        versions: string_map(&[("nvcc", "13.0.88"), ("torch", "2.9.1")]),
        commit: Some("9f86d081884c7d65".into()),
    };
    BTreeMap::from([("old".into(), old), ("new".into(), new)])
}

/// What a cell prints in one of its runs, which count from 1. In `template`, `{run}` stands for the
/// run's number and `RANDOM` for a word that is new in each run. Texts that `¦` separates take
/// turns.
fn printed_in_run(template: &str, cell: &str, run: usize) -> String {
    let text = template.split('¦').cycle().nth(run - 1).unwrap();
    // A random word can happen to be all digits.
    let random_word = if run == 3 {
        (7919 * usize::from(cell.as_bytes()[0])).to_string()
    } else {
        format!("{cell}x{run}_q")
    };
    text.replace("{run}", &run.to_string())
        .replace("RANDOM", &random_word)
}

/// Compares the runs of a baseline that prints `old` with those of a cell that prints `new`. Both
/// are templates for [`printed_in_run`].
fn compare(rules: &Rules, old: &str, new: &str) -> Comparison {
    let mut transcripts = Transcripts::new(rules.clone(), cells());
    for run in 1..=RUNS {
        for (cell, template) in [("old", old), ("new", new)] {
            let stdout = printed_in_run(template, cell, run);
            transcripts.add(&cell.into(), [&stdout, ""]);
        }
    }
    transcripts.compare(&"new".into(), &"old".into()).unwrap()
}

fn with_check(check: Check) -> Rules {
    Rules {
        check: Some(check),
        ..Rules::default()
    }
}

/// Checks that in each pair, the cell's output agrees with the baseline's.
#[track_caller]
fn assert_all_agree(rules: &Rules, pairs: &[(&str, &str)]) {
    for (old, new) in pairs {
        assert_eq!(
            compare(rules, old, new).agreement,
            Agreement::Agrees,
            "{old} → {new}"
        );
    }
}

/// Checks that in each pair, the cell's output differs from the baseline's. Where only one line
/// differs, the `ignore` entry that the message suggests must excuse it.
#[track_caller]
fn assert_all_differ(rules: &Rules, pairs: &[(&str, &str)]) {
    for (old, new) in pairs {
        let found = compare(rules, old, new).agreement;
        let Agreement::Differs(how) = &found else {
            panic!("{old} → {new}: {found:?}")
        };
        let (_, suggestion) = how.split_once("ignore = ['").unwrap();
        let entry = suggestion.trim_end_matches("']");
        let ignoring = Rules {
            ignore: vec![entry.parse().unwrap()],
            ..rules.clone()
        };
        if !how.contains("lines differ") {
            assert_eq!(
                compare(&ignoring, old, new).agreement,
                Agreement::Agrees,
                "{how}"
            );
        }
    }
}

#[test]
fn a_steady_result_that_changes_materially_differs() {
    let pairs = [
        ("sum = 2.76", "sum = 278.76"),
        ("sum = 2.76", "sum = 2.79"),
        ("PASSED", "FAILED"),
        ("PASSED 100 GB/s", "FAILED 100 GB/s"),
        ("time {run}.5, energy 4.25", "time {run}.5, energy 8.25"),
        ("time step 10: mass 1.50", "time step 10: mass 1.90"),
        ("CUDA norm: 5.5", "CUDA norm: 7.5"),
        ("hits 100000", "hits 100001"),
        ("id 18446744073709551614", "id 18446744073709551615"),
        ("crc 0xdeadbeef", "crc 0xdeadbeee"),
        ("5feceb66ffc86f38", "5feceb66ffc86f39"),
        ("errors: 1", "errors: 2"),
        ("charge 1.6e-19", "charge 3.2e-19"),
        ("1\n2\n3", "1\n3\n2"),
        ("ant\nbee", "bee\nant"),
        ("sum = 1", ""),
        ("done", "CUDA error: invalid argument\ndone"),
        (
            "N  time (ms)  checksum\n8  0.5{run}  4.25",
            "N  time (ms)  checksum\n8  0.5{run}  8.25",
        ),
        ("step\nsum 1¦step\nstep\nsum 1", "step\nsum 2"),
        ("accuracy: 1.0", "accuracy: 0.9"),
        ("loss 0.31\rloss 0.21\rdone", "loss 0.31\rloss 9.21\rdone"),
        (
            "WARNING:root:epoch 1 loss 0.31",
            "WARNING:root:epoch 1 loss 2.90",
        ),
        (
            "WARNING: 2 of 10000 values mismatch",
            "WARNING: 9512 of 10000 values mismatch",
        ),
        ("release 1.2.3", "release 1.2.4"),
        ("it's [1.5, 2.5]", "it's [1.5, 3.5]"),
    ];
    assert_all_differ(&Rules::default(), &pairs);
}

/// A number that is the same in all of the baseline's runs is a result, even beside a word such as
/// `rate` or `runtime` that suggests a timing. So a change in it makes the output differ.
#[test]
fn no_word_of_a_label_excuses_a_steady_value() {
    let pairs = [
        ("max velocity = 12.5 m/s", "max velocity = 9120.7 m/s"),
        ("velocity (m/s): 12.5", "velocity (m/s): 19.5"),
        ("pass rate: 100%", "pass rate: 12%"),
        ("error rate: 0.021", "error rate: 0.480"),
        ("model performance: 0.91", "model performance: 0.41"),
        ("runtime mismatches: 0", "runtime mismatches: 17"),
        ("runtime mismatches: 0", "runtime mismatches: 1{run}"),
        ("sentiment score 0.93", "sentiment score 0.12"),
        ("val mse: 0.0002", "val mse: 0.0095"),
        ("max error 1.2e-15", "max error 2.4e-07"),
        ("arrival time: 4.25", "arrival time: 8.25"),
        ("Mismatching bytes: 0", "Mismatching bytes: 4096"),
        ("0 bytes differ", "4096 bytes differ"),
        ("Requests within 10 ms: 950", "Requests within 10 ms: 12"),
        ("s = 4.25", "s = 8.25"),
        ("loss 2.31 tokens/s: 9{run}", "loss 2.95 tokens/s: 9{run}"),
        ("took 5 ms 4.25", "took 5 ms 8.25"),
    ];
    assert_all_differ(&Rules::default(), &pairs);
    assert_all_differ(&with_check(Check::Exact), &pairs);
}

#[test]
fn a_new_nan_or_infinity_is_always_wrong() {
    let pairs = [
        ("max velocity = 12.5 m/s", "max velocity = nan m/s"),
        ("max speed: 12.5", "max speed: -nan"),
        ("sum = 100 in 7 us", "sum = inf in 9 us"),
        ("900 GB/s", "inf GB/s"),
        ("loss 0.{run}", "loss NaN"),
        (
            "50%|## loss 0.5\rdone",
            "10%|# loss 0.7\r50%|## loss nan\rdone",
        ),
        ("loss 1¦loss 1\nloss 2", "loss 1¦loss 1\nloss nan"),
        ("ok", "ok\nWARNING: loss is nan"),
    ];
    for rules in [
        Rules::default(),
        with_check(Check::Exact),
        with_check(Check::Within(0.9)),
    ] {
        for (old, new) in pairs {
            assert!(
                matches!(compare(&rules, old, new).agreement, Agreement::Differs(_)),
                "{new}"
            );
        }
    }
    // One that the baseline prints too is not new, and a NaN's sign means nothing.
    assert_all_agree(
        &Rules::default(),
        &[("best inf, fill nan", "best inf, fill -nan")],
    );
}

/// A word or number that is new in each run, as `RANDOM` and `{run}` are here, is no difference,
/// but the rest of its line is still compared.
#[test]
fn what_varies_between_runs_hides_only_itself() {
    let pairs = [
        (
            "check /tmp/RANDOM/out.bin PASSED",
            "check /tmp/RANDOM/out.bin FAILED",
        ),
        ("run RANDOM loss 2.31", "run RANDOM loss 2.95"),
        ("id=RANDOM,loss=2.31", "id=RANDOM,loss=2.95"),
        ("1 2.31 0.{run}", "1 2.95 0.{run}"),
        ("RANDOM\nPASSED", "RANDOM\nFAILED"),
    ];
    assert_all_differ(&Rules::default(), &pairs);
    for (old, _) in pairs {
        assert_all_agree(&Rules::default(), &[(old, old)]);
    }
}

#[test]
fn a_result_that_stops_being_steady_differs() {
    // `{run}` stands for the run's number, and texts that `¦` separates take turns between runs.
    let pairs = [
        ("sum 1", "sum {run}"),
        ("PASSED", "PASSED¦FAILED"),
        ("done", "done¦mismatch at 5\ndone"),
    ];
    assert_all_differ(&Rules::default(), &pairs);
    assert_all_differ(&with_check(Check::Within(1e-6)), &pairs);
}

#[test]
fn a_number_that_varies_and_moves_far_is_in_doubt_unless_it_is_a_time() {
    let agreement = |old, new| compare(&Rules::default(), old, new).agreement;
    // `{run}` stands for the run's number, and texts that `¦` separates take turns between runs.
    for (old, new) in [
        ("loss 2.30¦loss 2.33", "loss 9.9"),
        ("sentiment 0.9{run}", "sentiment 0.1"),
        ("7 0.5{run}", "7 3.{run}"),
    ] {
        assert!(
            matches!(agreement(old, new), Agreement::Unchecked(why) if why.contains("far more than it varies")),
            "{old}"
        );
    }
    // These agree, since each number is a time or a speed, or stays near its usual scatter.
    let pairs = [
        ("loss 2.30¦loss 2.33", "loss 2.36"),
        ("Elapsed: 0.2{run}", "Elapsed: 5.{run}"),
        ("Elapsed: 0.02", "Elapsed: 0.02¦Elapsed: 0.09"),
        ("stepTime=1.{run} 2.{run}", "stepTime=91.{run} 92.{run}"),
        (
            "Solve: 1.2{run} s (97%)",
            "Solve: 1.2{run} s (97%)¦Solve: 1.3 s (98%)",
        ),
        ("speedup 3.{run}x", "speedup 90.0x"),
        ("process 50{run}¦process 40{run}", "process 45{run}"),
    ];
    assert_all_agree(&Rules::default(), &pairs);
}

#[test]
fn units_and_what_is_known_to_differ_are_excused() {
    let table = |rate, least| {
        format!(
            "Function    MBytes/sec  Min (sec)   Max\nCopy        {rate}   {least}     0.{{run}}"
        )
    };
    let pairs = [
        ("took 4 ms", "took 5 ms"),
        ("took 999us", "took 1.2ms"),
        ("took 999 ms", "took 1,200 ms"),
        ("12.3 ± 0.2 ms", "19.3 ± 0.7 ms"),
        ("kernel_time_ms=4", "kernel_time_ms=9"),
        ("Bandwidth (GB/s): 900", "Bandwidth (GB/s): 700"),
        (
            "900 GB/s, 3.1 TFLOPS, 40 images per second",
            "800 GB/s, 2 TFLOPS, 30 images per second",
        ),
        ("free: 79000 MB", "free: 78600 MB"),
        ("CUDA 12.4", "CUDA 13.0"),
        (
            "CUDA Driver Version / Runtime Version 13.0 / 12.4",
            "CUDA Driver Version / Runtime Version 13.0 / 13.0",
        ),
        (
            "nvcc V12.4.131, cudart 12040, in cuda-12.4",
            "nvcc V13.0.88, cudart 13000, in cuda-13.0",
        ),
        ("torch 2.8.0+cu126", "torch 2.9.1+cu128"),
        (
            "platform linux -- /home/me/.venv-old/bin/python3",
            "platform linux -- /home/me/.venv-new/bin/python",
        ),
        ("build v1.0-3-g2c26b46", "build v1.0-4-g9f86d08-dirty"),
        ("built Dec 29 2026 13:08:23", "built Dec 30 2026 09:00:01"),
        (": work of 1024", "tiny: work of 2048"),
        (
            &table("2895432.1", "0.00019"),
            &table("3895432.1", "0.00015"),
        ),
    ];
    for rules in [Rules::default(), with_check(Check::Exact)] {
        assert_all_agree(&rules, &pairs);
    }
    // Each excused difference is still listed for the user, as one that was not judged.
    for (old, new) in pairs {
        assert_ne!(
            compare(&Rules::default(), old, new).unjudged,
            [""; 0],
            "{old}"
        );
    }
}

#[test]
fn rounding_order_and_progress_bars_are_no_difference() {
    let pairs = [
        ("sum = 2.7612345", "sum = 2.7612351"),
        ("mean 0.75", "mean 0.76"),
        ("x = -0.000", "x = 0.000"),
        ("at 0x7f0{run}", "at 0x7e0{run}"),
        ("a 1\nb 2¦b 2\na 1", "b 2\na 1"),
        (
            "rank 0: 5\nrank 1: 7",
            "rank 1: 7\nrank 0: 5¦rank 0: 5\nrank 1: 7",
        ),
        ("10%\r50%\r100%", "\x1b[1m30%\r100%\x1b[0m\r\n"),
        (
            " 40%|##| 4/10\r100%|#####| 10/10",
            " 20%|##| 2/10\r100%|#####| 10/10",
        ),
        (
            "W1231 12:00:01.5 7{run} pool.cc:12] 2 workers",
            "W1231 12:00:09.5 7{run} pool.cc:19] 2 workers",
        ),
        (
            "100%|█████| 5/5 [00:01<00:00, 95.2it/s]",
            "100%|███| 5/5 [00:09<00:00, 1.2s/it]",
        ),
    ];
    assert_all_agree(&Rules::default(), &pairs);
}

#[test]
fn a_warning_is_listed_and_is_not_wrong() {
    let warning = |environment, line| {
        format!(
            "/home/me/.venv-{environment}/lib/python3.12/site-packages/a.py:{line}: UserWarning: slow\n  warnings.warn(\nok"
        )
    };
    let moved = compare(&Rules::default(), &warning("old", 10), &warning("new", 14));
    assert_eq!(moved.agreement, Agreement::Agrees);
    assert!(moved.unjudged[0].starts_with("a warning with other numbers: "));
    assert_all_agree(
        &Rules::default(),
        &[(
            "ok",
            "Dec 31 12:00:01 [rank 0] trainer - WARNING - slow\nok",
        )],
    );
    // A result that merely has a warning's word on its line is still compared.
    assert_all_differ(
        &Rules::default(),
        &[(
            "checksum: 999388 (WARNING - odd)",
            "checksum: 5 (WARNING - odd)",
        )],
    );

    let new = compare(
        &Rules::default(),
        "ok",
        "a.py:3: FutureWarning: `f` will go.\nUse `g`.\n  warnings.warn(\nok",
    );
    assert_eq!(new.agreement, Agreement::Agrees);
    assert_eq!(
        new.unjudged[0],
        "a new warning: `a.py:3: FutureWarning: `f` will go.`"
    );

    // pytest's summary of warnings is excused, but a result that follows a warning is not.
    let summary = "=== warnings summary ===\nt.py::a\n  t.py:3: UserWarning: x\n\n-- Docs: there\n=== 3 passed, 1 warning in 0.5s ===";
    assert_all_agree(
        &Rules::default(),
        &[("===== 3 passed in 0.4s =====", summary)],
    );
    assert_all_differ(
        &Rules::default(),
        &[(
            "a.py:1: UserWarning: x\n  f()\nsum 1",
            "a.py:1: UserWarning: x\n  f()\nsum 2",
        )],
    );
}

#[test]
fn a_message_shows_the_part_that_differs_and_what_would_excuse_it() {
    let start = "a very long line ".repeat(9);
    let found = compare(
        &Rules::default(),
        &format!("{start}, norm 4.5"),
        &format!("{start}, norm 9.5"),
    )
    .agreement;
    let Agreement::Differs(how) = found else {
        panic!("{found:?}")
    };
    assert!(
        how.contains("line , norm 9.5`, against `…") && how.contains("line , norm 4.5`; if"),
        "{how}"
    );
    assert_eq!(
        compare(&Rules::default(), "sum = 2.76", "sum = 278.76").agreement,
        Agreement::Differs(
            r"it prints `sum = 278.76`, against `sum = 2.76`; if that is no result, set ignore = ['sum\s*=']"
                .into()
        )
    );
}

#[test]
fn a_tolerance_replaces_the_usual_one_and_exact_is_exact() {
    let within = with_check(Check::Within(1e-5));
    assert_all_agree(
        &within,
        &[
            ("sum = 100.0", "sum =  1.000001e2"),
            ("hits 1000000", "hits 1000001"),
        ],
    );
    assert_all_differ(
        &within,
        &[("sum = 100.0", "sum = 100.01"), ("rate 0.5", "rate 0.6")],
    );
    assert_all_differ(
        &with_check(Check::Exact),
        &[
            ("100.0", "100.00"),
            ("error 1.20001e-07", "error 1.20002e-07"),
        ],
    );
}

/// A number that a `figures` pattern captures is a timing, and may differ between cells. The other
/// words and numbers of its line must still agree.
#[test]
fn the_rest_of_a_line_that_holds_a_figure_is_compared() {
    let rules = Rules {
        figures: vec![r"score (\d+)".parse().unwrap()],
        ..Rules::default()
    };
    assert_all_agree(&rules, &[("PASSED score 100", "PASSED score 90")]);
    assert_all_differ(
        &rules,
        &[
            ("PASSED score 100", "FAILED score 100"),
            ("score 9 of 10", "score 9 of 11"),
        ],
    );
}

/// If the user sets a tolerance, but all that the program prints varies from run to run, the output
/// is reported as unchecked, and does not pass.
#[test]
fn a_check_that_finds_nothing_steady_is_no_check() {
    let rules = with_check(Check::Within(1e-5));
    assert!(matches!(
        compare(&rules, "sum {run}", "sum {run}").agreement,
        Agreement::Unchecked(_)
    ));
    // One steady line beside the varying one is enough to pass.
    assert_all_agree(&rules, &[("pid {run}\nsum 1", "pid {run}\nsum 1")]);
}

/// Output with a table, a unit, a figure and a word that varies, for a property test to damage.
const SAMPLE_OUTPUT: &str =
    "N  time (ms)  error\n8  0.51  1e-7\n\nPASSED in 4.5 µs, 0xff, score 12,5 RANDOM";

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn any_output_agrees_with_itself_and_not_with_one_that_has_another_sum(
        text in model::testing::damaged(SAMPLE_OUTPUT),
    ) {
        let rules = Rules { figures: vec![r"score (.*)".parse().unwrap()], ..Rules::default() };
        prop_assert_eq!(compare(&rules, &text, &text).agreement, Agreement::Agrees);
        let old = format!("{text}\nsum = 2.76");
        let new = format!("{text}\nsum = 278.76");
        prop_assert_ne!(compare(&rules, &old, &new).agreement, Agreement::Agrees);
    }
}
