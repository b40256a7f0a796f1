//! Tests of the importers on real files, and on the traps that those files do not hold.

use std::fs;
use std::path::Path;

use model::error::BadInput;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::imported::{Benchmarks, Imported, Time};
use crate::{parse, read};

/// The folder of other tools' files that the repository holds.
const PEERS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../compare/tests/data/peers"
);
/// The folder of other people's files, which are not ours to ship. It may be absent.
const PUBLIC: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../../shared/samples/public"
);

/// Parses text as if it came from a file that has no sample files beside it.
fn parsed(text: &str) -> Imported {
    parse(text, "absent/file.json".as_ref()).unwrap()
}

/// A line for each benchmark, with its first metric's time or with its problem. Tests compare these
/// lines with the ones that they expect.
fn outline(imported: &Imported) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, outcome) in &imported.benchmarks {
        lines.push(match outcome {
            Ok(times) => format!("{name}: {:.0}", times[0].ns),
            Err(problem) => format!("{name}: {:?}, {}", problem.kind(), problem.reason()),
        });
    }
    lines
}

/// The time that a public file is known to give for the first metric of a benchmark.
struct Known {
    file: &'static str,
    /// The benchmark's name, or an empty string for the file's first benchmark.
    benchmark: &'static str,
    time: Time,
}

impl Known {
    /// A row of the table of expected times, for a sample file that gives only a mean.
    const fn mean(file: &'static str, benchmark: &'static str, ns: f64) -> Self {
        let time = Time {
            ns,
            is_median: false,
        };
        Self {
            file,
            benchmark,
            time,
        }
    }

    /// A row of the table of expected times, for a sample file that gives a median.
    const fn median(file: &'static str, benchmark: &'static str, ns: f64) -> Self {
        let time = Time {
            ns,
            is_median: true,
        };
        Self {
            file,
            benchmark,
            time,
        }
    }
}

/// The times are rounded to two decimals.
const KNOWN_TIMES: &[Known] = &[
    Known::mean(
        "nvbench-2021-unversioned",
        "throughput_bench/Device=0",
        264_787.39,
    ),
    Known::mean(
        "nvbench-2022-ref",
        "copy_type_sweep/Device=0 T=U8",
        2_292_998.50,
    ),
    Known::mean(
        "nvbench-2022-cmp",
        "copy_type_sweep/Device=0 T=U8",
        2_293_938.61,
    ),
    Known::median(
        "nvbench-2026-quartiles",
        "saxpy/Device=0 Elements=2^24",
        858_816.03,
    ),
    Known::median("gbench-pair-before", "BM_2xSlower", 50.0),
    Known::median("gbench-pair-before", "BM_DifferentTimeUnit", 1e9),
    Known::median("gbench-pair-after", "BM_2xSlower", 100.0),
    Known::median("gbench-pair-after", "BM_DifferentTimeUnit", 1.0),
    Known::median(
        "gbench-2018-suffix-aggregates",
        "UM_Latency_GPUToGPU/4/0/1/manual_time",
        216_360.31,
    ),
    Known::median("gbench-2019-single-run", "fib_10", 214.99),
    Known::median("gbench-2019-single-run", "fib_20", 27_455.60),
    Known::median("gbench-1.8-repetitions-errors", "BM_string_build", 771.13),
    Known::median("hyperfine-1-no-exit-codes", "", 38_572_663.75),
    Known::median("hyperfine-1-two-commands", "sleep 0.1", 106_525_351.72),
    Known::median("hyperfine-1-two-commands", "sleep 0.2", 208_661_518.72),
    Known::median("hyperfine-2-schema2", "short sleep", 11_180_380.0),
    Known::median("hyperfine-2-schema2", "sleep 0.02", 21_071_153.0),
];

/// The benchmarks of the public file that has this name before its `.json`.
fn public_benchmarks(file: &str) -> Benchmarks {
    let path = Path::new(PUBLIC).join(format!("{file}.json"));
    read(&path).unwrap().benchmarks
}

/// Real files that other people published, from several releases of each tool, import with the
/// times and the numbers of benchmarks that they are known to hold.
#[test]
fn public_files_give_their_known_values() {
    if !Path::new(PUBLIC).is_dir() {
        eprintln!("skipped: {PUBLIC} is absent");
        return;
    }
    for Known {
        file,
        benchmark,
        time: expected,
    } in KNOWN_TIMES
    {
        let benchmarks = public_benchmarks(file);
        let outcome = if benchmark.is_empty() {
            &benchmarks[0]
        } else {
            &benchmarks[*benchmark]
        };
        let time = outcome.as_ref().unwrap()[0];
        assert!(
            (time.ns - expected.ns).abs() < 0.0051,
            "{file} {benchmark}: {time:?}"
        );
        assert_eq!(time.is_median, expected.is_median, "{file} {benchmark}");
    }
    for (file, total, unmeasured) in [
        ("nvbench-2021-unversioned", 2, 0),
        ("nvbench-2022-ref", 126, 38),
        ("nvbench-2022-cmp", 126, 38),
        ("nvbench-2026-quartiles", 4, 0),
        ("gbench-pair-before", 14, 0),
        ("gbench-2018-suffix-aggregates", 31, 0),
    ] {
        let benchmarks = public_benchmarks(file);
        let with_problems = benchmarks.values().filter(|outcome| outcome.is_err());
        assert_eq!(benchmarks.len(), total, "{file}");
        assert_eq!(with_problems.count(), unmeasured, "{file}");
    }
    assert!(public_benchmarks("gbench-1.8-repetitions-errors")["BM_needs_a_file"].is_err());
}

/// Google Benchmark lists repetitions, statistics, complexity fits and errors as rows of one array,
/// in JSON that may hold NaN. Each benchmark must come out once, with its median or its problem.
/// `rolling_mean` only looks like a statistic, and the two `g` only share a name.
#[test]
fn google_benchmarks_rows_are_told_apart() {
    let text = r#"{"context": {}, "benchmarks": [
        {"name": "NaN \" Infinity", "real_time": 2, "time_unit": "us", "rate": -Infinity,
            "real_time": 9},
        {"name": "a", "real_time": 1},
        {"name": "a", "real_time": 3},
        {"name": "a", "real_time": -NaN},
        {"name": "a_mean", "real_time": 50},
        {"name": "a_stddev", "real_time": NaN},
        {"name": "a_cv", "real_time": 1},
        {"name": "rolling_mean", "real_time": 7},
        {"name": "b_mean", "run_name": "b", "run_type": "aggregate", "aggregate_name": "mean",
            "real_time": 8},
        {"name": "b_median", "run_name": "b", "run_type": "aggregate", "aggregate_name": "median",
            "real_time": 5},
        {"name": "c_BigO", "real_coefficient": 4},
        {"name": "c_RMS", "rms": 0.1},
        {"name": "d", "real_time": 4},
        {"name": "d", "error_occurred": true, "error_message": "no GPU", "real_time": 0},
        {"name": "e", "skipped": true, "skip_message": "too old", "real_time": 0},
        {"name": "f", "real_time": 0},
        {"name": "g", "family_index": 1, "real_time": 1},
        {"name": "g", "family_index": 2, "real_time": 9}
    ]}"#;
    let expected = [
        "NaN \" Infinity: 2000",
        "a: 2",
        "rolling_mean: 7",
        "b: 5",
        "d: Failed, no GPU",
        "e: Skipped, too old",
        "f: Failed, the file has no time above zero for it",
        "g: 1",
        "g #2: 9",
    ];
    assert_eq!(outline(&parsed(text)), expected);
}

#[test]
fn hyperfines_failed_runs_and_zero_times_are_unmeasured() {
    let run = |exit_code: Value| {
        json!({
            "time_wall_clock": {"value": 1e-6, "unit": "second"},
            "exit_code": exit_code,
        })
    };
    let file = json!({"results": [
        {"command": "a", "times": [0.0, 2e-6, 9e-6], "mean": 1.0},
        {"command": "a", "mean": 3e-6},
        {"command": "b", "times": [0.0, 0.0, 1.0], "mean": 0.33},
        {"command": "c", "times": [1.0, 1.0], "exit_codes": [0, 7]},
        {"command": "d", "name": "named", "measurements": [run(0.into())]},
        {"command": "e", "measurements": [run(0.into()), run(Value::Null)]},
    ]});
    let expected = [
        "a: 2000",
        "a #2: 3000",
        "b: Failed, the file has no time above zero for it",
        "c: Failed, 1 of 2 runs failed, with exit status 7",
        "named: 1000",
        "e: Failed, 1 of 2 runs failed, with a signal",
    ];
    assert_eq!(outline(&parsed(&file.to_string())), expected);
}

/// The `device` time of the third benchmark in a variant of `nvbench-same-002.json`. That is the
/// benchmark whose sample file the repository holds.
fn triad_time(text: &str, path: &Path) -> Time {
    let imported = parse(text, path).unwrap();
    imported.benchmarks[2].as_ref().unwrap()["device"]
}

#[test]
fn nvbenchs_sample_files_give_the_median_only_if_they_are_its_own() {
    let path = Path::new(PEERS).join("nvbench-same-002.json");
    let original = fs::read_to_string(&path).unwrap();
    let stated = triad_time(&original, &path);

    // With the stated median hidden, only the sample file can give one.
    let text = original.replace("nv/cold/time/gpu/median", "absent");
    let from_samples = triad_time(&text, &path);
    assert!(from_samples.is_median && (from_samples.ns / stated.ns - 1.0).abs() < 1e-6);
    let ran_elsewhere = text.replace("\"nvbench-same", "\"/where/it/ran/nvbench-same");
    assert_eq!(triad_time(&ran_elsewhere, &path), from_samples);

    // The JSON now lies in `run`, and the true sample file above that folder.
    let scratch = tempfile::tempdir().unwrap();
    let moved = scratch.path().join("run/a.json");
    let samples = "nvbench-same-002.json-bin/2.bin";
    fs::create_dir_all(scratch.path().join("run/nvbench-same-002.json-bin")).unwrap();
    fs::copy(Path::new(PEERS).join(samples), scratch.path().join("2.bin")).unwrap();
    assert!(!triad_time(&text, &moved).is_median, "missing");

    let above = text.replace(samples, "../2.bin");
    assert!(!triad_time(&above, &moved).is_median, "above the folder");

    std::os::unix::fs::symlink("../2.bin", moved.with_file_name("link.bin")).unwrap();
    let linked = text.replace(samples, "link.bin");
    assert!(
        !triad_time(&linked, &moved).is_median,
        "linked out of the folder"
    );

    fs::write(moved.with_file_name(samples), 1f32.to_le_bytes()).unwrap();
    assert!(!triad_time(&text, &moved).is_median, "another run's");
}

#[test]
fn an_exception_in_nvbench_is_no_mere_skip() {
    let state = |name, reason| {
        json!({
            "name": name,
            "summaries": null,
            "is_skipped": true,
            "skip_reason": reason,
        })
    };
    let states = [
        state("N=1", "too small"),
        state("N=2", "Unexpected error: out of memory"),
    ];
    let file = json!({
        "devices": null,
        "benchmarks": [{"name": "a", "states": states}, {"name": "b", "states": null}],
    });
    assert_eq!(
        outline(&parsed(&file.to_string())),
        [
            "a/N=1: Skipped, too small",
            "a/N=2: Failed, Unexpected error: out of memory"
        ]
    );
}

/// Google Benchmark's `cpu_time` is dropped where a benchmark times itself, since it then also
/// counts the set-up. Commands that hyperfine gives one name get their parameters added to it.
#[test]
fn a_manual_time_stands_alone_and_parameters_tell_commands_apart() {
    let file = json!({"benchmarks": [{"name": "k/manual_time", "real_time": 5, "cpu_time": 9}]});
    let imported = parsed(&file.to_string());
    let metrics = imported.benchmarks[0].as_ref().unwrap();
    assert_eq!(metrics.len(), 1);

    let run =
        |n: &str, seconds: f64| json!({"command": "a", "parameters": {"n": n}, "times": [seconds]});
    let file = json!({"results": [run("2", 2e-9), run("1", 1e-9)]});
    assert_eq!(
        outline(&parsed(&file.to_string())),
        ["a n=2: 2", "a n=1: 1"]
    );
}

/// The JSON pointer of `value`, which is `pointer`, followed by that of everything inside it. A
/// property test picks one of them as the place to damage a file.
fn pointers(value: &Value, pointer: &str) -> Vec<String> {
    let mut found = vec![pointer.to_owned()];
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                found.extend(pointers(item, &format!("{pointer}/{index}")));
            }
        }
        Value::Object(items) => {
            for (key, item) in items {
                found.extend(pointers(item, &format!("{pointer}/{key}")));
            }
        }
        _ => {}
    }
    found
}

/// Values that no tool would write in most places of its file. A property test damages real files
/// with them.
fn odd_values() -> Vec<Value> {
    vec![
        json!(null),
        json!(0),
        json!(-1),
        json!(1e300),
        json!("nan"),
        json!([]),
        json!({}),
    ]
}

const FILES_TO_DAMAGE: &[&str] = &["nvbench-same-002", "gbench-same-001", "hyperfine-same-011"];
const TEXT_TO_DAMAGE: &str =
    r#"{"benchmarks":[{"name":"a\"NaN_mean","real_time":-Infinity,"cpu_time":3}]}"#;

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn a_damaged_file_is_refused_or_gives_usable_times(
        file in select(FILES_TO_DAMAGE),
        place: Index,
        damage in select(odd_values()),
    ) {
        let path = Path::new(PEERS).join(format!("{file}.json"));
        let text = fs::read_to_string(&path).unwrap();
        let mut document: Value = serde_json::from_str(&text).unwrap();
        let pointer = place.get(&pointers(&document, "")).clone();
        *document.pointer_mut(&pointer).unwrap() = damage;
        match parse(&document.to_string(), &path) {
            Ok(imported) => {
                for times in imported.benchmarks.values().flatten() {
                    prop_assert!(times.values().all(|time| time.ns > 0.0 && time.ns < 1e30));
                }
            }
            Err(error) => prop_assert!(error.is::<BadInput>()),
        }
    }

    #[test]
    fn damaged_text_is_refused_or_gives_a_benchmark(
        text in model::testing::damaged(TEXT_TO_DAMAGE),
    ) {
        match parse(&text, Path::new("a.json")) {
            Ok(imported) => prop_assert!(!imported.benchmarks.is_empty()),
            Err(error) => prop_assert!(error.is::<BadInput>()),
        }
    }
}
