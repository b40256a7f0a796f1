//! Real files, and the traps that they do not hold.

use model::problem::Problem;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::imported::Times;

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../compare/tests/data/peers");
/// Other people's files, which are not ours to ship.
const PUBLIC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/samples/public");

fn parsed(text: &str) -> Imported {
    parse(text, "absent/file.json".as_ref()).unwrap()
}

/// Each benchmark with its first metric's time, or with its problem.
fn outline(imported: &Imported) -> Vec<String> {
    let line = |(name, outcome): (&String, &Result<Times, Problem>)| match outcome {
        Ok(times) => format!("{name}: {:.0}", times[0].ns),
        Err(problem) => format!("{name}: {:?}, {}", problem.kind(), problem.reason()),
    };
    imported.benchmarks.iter().map(line).collect()
}

#[test]
fn public_files_give_their_known_values() {
    if !Path::new(PUBLIC).is_dir() {
        return eprintln!("skipped: {PUBLIC} is absent");
    }
    let open = |file: &str| read(&Path::new(PUBLIC).join(format!("{file}.json"))).unwrap().benchmarks;
    for (file, name, ns, is_median) in [
        ("nvbench-2021-unversioned", "throughput_bench/Device=0", 264_787.39, false),
        ("nvbench-2022-ref", "copy_type_sweep/Device=0 T=U8", 2_292_998.50, false),
        ("nvbench-2022-cmp", "copy_type_sweep/Device=0 T=U8", 2_293_938.61, false),
        ("nvbench-2026-quartiles", "saxpy/Device=0 Elements=2^24", 858_816.03, true),
        ("gbench-pair-before", "BM_2xSlower", 50.0, true),
        ("gbench-pair-before", "BM_DifferentTimeUnit", 1e9, true),
        ("gbench-pair-after", "BM_2xSlower", 100.0, true),
        ("gbench-pair-after", "BM_DifferentTimeUnit", 1.0, true),
        ("gbench-2018-suffix-aggregates", "UM_Latency_GPUToGPU/4/0/1/manual_time", 216_360.31, true),
        ("gbench-2019-single-run", "fib_10", 214.99, true),
        ("gbench-2019-single-run", "fib_20", 27_455.60, true),
        ("gbench-1.8-repetitions-errors", "BM_string_build", 771.13, true),
        ("hyperfine-1-no-exit-codes", "", 38_572_663.75, true),
        ("hyperfine-1-two-commands", "sleep 0.1", 106_525_351.72, true),
        ("hyperfine-1-two-commands", "sleep 0.2", 208_661_518.72, true),
        ("hyperfine-2-schema2", "short sleep", 11_180_380.0, true),
        ("hyperfine-2-schema2", "sleep 0.02", 21_071_153.0, true),
    ] {
        let benchmarks = open(file);
        let time = if name.is_empty() { &benchmarks[0] } else { &benchmarks[name] }.as_ref().unwrap()[0];
        assert!((time.ns - ns).abs() < 0.0051 && time.is_median == is_median, "{file} {name}: {time:?}");
    }
    for (file, all, unmeasured) in [
        ("nvbench-2021-unversioned", 2, 0),
        ("nvbench-2022-ref", 126, 38),
        ("nvbench-2022-cmp", 126, 38),
        ("nvbench-2026-quartiles", 4, 0),
        ("gbench-pair-before", 14, 0),
        ("gbench-2018-suffix-aggregates", 31, 0),
    ] {
        let benchmarks = open(file);
        assert_eq!(
            (benchmarks.len(), benchmarks.values().filter(|it| it.is_err()).count()),
            (all, unmeasured),
            "{file}"
        );
    }
    assert!(open("gbench-1.8-repetitions-errors")["BM_needs_a_file"].is_err());
}

#[test]
fn google_benchmarks_rows_are_told_apart() {
    let text = r#"{"context": {}, "benchmarks": [
        {"name": "NaN \" Infinity", "real_time": 2, "time_unit": "us", "rate": -Infinity, "real_time": 9},
        {"name": "a", "real_time": 1}, {"name": "a", "real_time": 3}, {"name": "a", "real_time": -NaN},
        {"name": "a_mean", "real_time": 50}, {"name": "a_stddev", "real_time": NaN}, {"name": "a_cv", "real_time": 1},
        {"name": "rolling_mean", "real_time": 7},
        {"name": "b_mean", "run_name": "b", "run_type": "aggregate", "aggregate_name": "mean", "real_time": 8},
        {"name": "b_median", "run_name": "b", "run_type": "aggregate", "aggregate_name": "median", "real_time": 5},
        {"name": "c_BigO", "real_coefficient": 4}, {"name": "c_RMS", "rms": 0.1},
        {"name": "d", "real_time": 4}, {"name": "d", "error_occurred": true, "error_message": "no GPU", "real_time": 0},
        {"name": "e", "skipped": true, "skip_message": "too old", "real_time": 0},
        {"name": "f", "real_time": 0},
        {"name": "g", "family_index": 1, "real_time": 1}, {"name": "g", "family_index": 2, "real_time": 9}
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
    let run = |code: Value| json!({"time_wall_clock": {"value": 1e-6, "unit": "second"}, "exit_code": code});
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

#[test]
fn nvbenchs_sample_files_give_the_median_only_if_they_are_its_own() {
    let path = Path::new(PEERS).join("nvbench-same-002.json");
    let triad =
        |text: &str, path: &Path| parse(text, path).unwrap().benchmarks[2].as_ref().unwrap()["device"];
    let text = std::fs::read_to_string(&path).unwrap();
    let stated = triad(&text, &path);
    let text = text.replace("nv/cold/time/gpu/median", "absent");
    let from_samples = triad(&text, &path);
    assert!(from_samples.is_median && (from_samples.ns / stated.ns - 1.0).abs() < 1e-6);
    assert_eq!(triad(&text.replace("\"nvbench-same", "\"/where/it/ran/nvbench-same"), &path), from_samples);

    let scratch = tempfile::tempdir().unwrap();
    let (moved, bin) = (scratch.path().join("run/a.json"), "nvbench-same-002.json-bin/2.bin");
    std::fs::create_dir_all(scratch.path().join("run/nvbench-same-002.json-bin")).unwrap();
    std::fs::copy(Path::new(PEERS).join(bin), scratch.path().join("2.bin")).unwrap();
    assert!(!triad(&text, &moved).is_median, "missing");
    assert!(!triad(&text.replace(bin, "../2.bin"), &moved).is_median, "above the folder");
    std::os::unix::fs::symlink("../2.bin", moved.with_file_name("link.bin")).unwrap();
    assert!(!triad(&text.replace(bin, "link.bin"), &moved).is_median, "linked out of the folder");
    std::fs::write(moved.with_file_name(bin), 1f32.to_le_bytes()).unwrap();
    assert!(!triad(&text, &moved).is_median, "another run's");
}

#[test]
fn an_exception_in_nvbench_is_no_mere_skip() {
    let state =
        |name, reason| json!({"name": name, "summaries": null, "is_skipped": true, "skip_reason": reason});
    let states = [state("N=1", "too small"), state("N=2", "Unexpected error: out of memory")];
    let file = json!({"devices": null, "benchmarks": [{"name": "a", "states": states}, {"name": "b", "states": null}]});
    assert_eq!(
        outline(&parsed(&file.to_string())),
        ["a/N=1: Skipped, too small", "a/N=2: Failed, Unexpected error: out of memory"]
    );
}

#[test]
fn a_manual_time_stands_alone_and_parameters_tell_commands_apart() {
    let file = json!({"benchmarks": [{"name": "k/manual_time", "real_time": 5, "cpu_time": 9}]});
    assert_eq!(parsed(&file.to_string()).benchmarks[0].as_ref().unwrap().len(), 1);
    let run = |n: &str, seconds: f64| json!({"command": "a", "parameters": {"n": n}, "times": [seconds]});
    let file = json!({"results": [run("2", 2e-9), run("1", 1e-9)]});
    assert_eq!(outline(&parsed(&file.to_string())), ["a n=2: 2", "a n=1: 1"]);
}

/// Every place in a document, as a JSON pointer.
fn places(value: &Value, here: String) -> Vec<String> {
    let below: Vec<String> = match value {
        Value::Array(items) => {
            (0..).zip(items).flat_map(|(at, it)| places(it, format!("{here}/{at}"))).collect()
        }
        Value::Object(items) => {
            items.iter().flat_map(|(key, it)| places(it, format!("{here}/{key}"))).collect()
        }
        _ => Vec::new(),
    };
    [vec![here], below].concat()
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn a_damaged_file_is_refused_or_gives_usable_times(
        file in prop::sample::select(&["nvbench-same-002", "gbench-same-001", "hyperfine-same-011"][..]),
        place: prop::sample::Index,
        damage in prop::sample::select(vec![json!(null), json!(0), json!(-1), json!(1e300), json!("nan"), json!([]), json!({})]),
    ) {
        let path = Path::new(PEERS).join(format!("{file}.json"));
        let mut document: Value = serde_json::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        let place = place.get(&places(&document, String::new())).clone();
        *document.pointer_mut(&place).unwrap() = damage;
        match parse(&document.to_string(), &path) {
            Ok(imported) => {
                let mut times = imported.benchmarks.values().flatten().flat_map(|times| times.values());
                prop_assert!(times.all(|time| time.ns > 0.0 && time.ns < 1e30));
            }
            Err(error) => prop_assert!(error.is::<model::error::BadInput>()),
        }
    }

    #[test]
    fn damaged_text_is_refused_or_gives_a_benchmark(
        text in model::testing::damaged(r#"{"benchmarks":[{"name":"a\"NaN_mean","real_time":-Infinity,"cpu_time":3}]}"#),
    ) {
        let read = parse(&text, Path::new("a.json"));
        prop_assert!(read.map_or_else(|error| error.is::<model::error::BadInput>(), |it| !it.benchmarks.is_empty()));
    }
}
