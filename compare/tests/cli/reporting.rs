//! `report` on a real recording, and on what is not a result.

use crate::support::*;

fn on_recording(options: &str) -> String {
    format!("report '{PACKAGE}/tests/data/h200.csv' --baseline 13.0 --threshold 3% {options}")
}

#[test]
fn the_recordings_planted_cells_are_slower_and_its_copies_the_same() {
    let report = Lab::empty().json(&on_recording(""));
    let expected = [
        "samples enqueue 13.0-host200-kernel2",
        "samples enqueue 13.0-host400-kernel5",
        "samples fma_device 13.0-host400-kernel5",
    ];
    assert_eq!(with_verdict(&report, "slower"), expected);
    assert_near(&comparison(&report, "samples", "enqueue", "13.0-host400-kernel5")["ratio"], 1.100, 0.001);
    for copy in ["13.0-copy1", "13.0-copy2"] {
        assert_eq!(comparison(&report, "samples", "enqueue", copy)["verdict"], "same");
    }
}

#[test]
fn an_interval_from_raw_turns_is_what_scipy_computes() {
    // trim_mean(log ratios, 0.1) by round, and t over rounds at 0.05 / 36.
    let report = Lab::empty().json(&on_recording(""));
    let planted = comparison(&report, "samples", "enqueue", "13.0-host200-kernel2");
    for (key, expected) in [("ratio", 1.04777268), ("low", 1.04018779), ("high", 1.05541287)] {
        assert_near(&planted[key], expected, 1e-6);
    }
}

#[test]
fn json_has_the_promised_keys() {
    let report = Lab::empty().json(&on_recording(""));
    assert!(report["schema"] == 1 && report["kernels"].is_array() && report["steps"].is_array());
    let keys = "benchmark metric gpu cell baseline unit baseline_value cell_value ratio low high threshold rounds verdict gated reason";
    for key in keys.split(' ') {
        assert!(report["comparisons"][0].get(key).is_some(), "{key}");
    }
}

#[test]
fn text_opens_with_the_answer_fits_100_columns_and_is_coloured_only_when_asked() {
    let text = Lab::empty().run(&on_recording("--all")).exits(0).out;
    assert!(text.starts_with("Fail. Slowest: samples enqueue, +10.0%"), "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 100) && !text.contains('\x1b'), "{text}");
    let forced = Lab::empty().with("CLICOLOR_FORCE", 1);
    assert!(forced.run(&on_recording("")).out.contains('\x1b'));
    assert!(!forced.with("NO_COLOR", 1).run(&on_recording("")).out.contains('\x1b'));
}

#[test]
fn cells_that_share_no_round_are_compared_unpaired_with_a_note() {
    let lab = Lab::empty();
    let rows: String = (0..12).map(|n| format!("{n},{},{}\n", n % 2, 100 + n + 50 * (n % 2))).collect();
    lab.write("runs.csv", &format!("round,cell,wall_ms\n{rows}"));
    lab.run("report runs.csv --gate").exits(1).says("drift is not cancelled");
}

#[test]
fn bad_input_exits_with_2_and_says_what_to_do() {
    let lab = Lab::empty();
    lab.write("cut.json", "{\"format\":{\"kind\":\"result\",\"schema\":1,\"tool\":\"0.1.0\"},\"des");
    lab.write("other.json", "{\"benchmarks\": []}");
    lab.write("empty.csv", "");
    lab.write("matrix.toml", "toolkits = ['12.4']\nprobe = []");
    for (line, expected) in [
        ("report cut.json".into(), "cut short or damaged"),
        ("report other.json".into(), "is not a cuda-compare result"),
        ("report empty.csv".into(), "`round` and `cell`"),
        ("report missing.json".into(), "missing.json"),
        (on_recording("").replace("13.0", "13.0-cpy1"), "did you mean `13.0-copy1`?"),
        (on_recording("--threshold 3"), "write it like 3%"),
        ("run".into(), "matrix.toml:2:1: unknown key `probe`; did you mean `probes`?"),
        ("measure .".into(), "is not a bundle"),
    ] {
        lab.run(&line).exits(2).says(expected);
    }
}

/// `ci/gpu-check busy` on an H200, with the card's identifier replaced. Every later version must open it.
#[test]
fn a_stored_result_from_a_busy_machine_gives_its_known_verdicts() {
    let report = Lab::empty().json(&format!("report '{PACKAGE}/tests/data/h200-busy-schema-1.json'"));
    assert_eq!(with_verdict(&report, "slower"), ["planted device 12.4/kernel", "planted enqueue 12.4/host"]);
    assert_eq!(with_verdict(&report, "same").len(), 3);
    let open = comparison(&report, "planted", "enqueue", "12.4/kernel");
    assert_mentions(&open["reason"], "rare stalls");
    assert_mentions(&open["notes"], "other programs were taking the CPU in 12 of 16 rounds");
}
