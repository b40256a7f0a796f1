//! What keeps a nightly gate useful: accepted regressions, thresholds by benchmark, and `latest`.

use crate::support::*;

const REASON: &str = "<b>known</b> | reported";

/// 13.0 takes `enqueue` times as long to enqueue `double/subject`.
fn lab(enqueue: f64, keys: &str) -> Lab {
    let entry = format!("[[accept]]\nreason = '{REASON}'\nceiling = '15%'\n{keys}");
    Lab::double(&["12.4", "13.0"], &entry).with("DOUBLE_ENQUEUE_13_0", enqueue)
}

#[test]
fn an_accepted_regression_passes_the_gate_and_shows_in_every_format() {
    let lab = lab(1.1, "benchmark = 'double/subject:enqueue'\ncell = '13.*'\ngpu = 'Double'");
    let report = lab.json("run -o result.json --gate=strict");
    let accepted = comparison(&report, "double/subject", "enqueue", "13.0");
    assert!(accepted["verdict"] == "slower" && accepted["gated"] == false);
    assert_eq!(
        accepted["accepted"],
        serde_json::json!({"reason": REASON, "ceiling": 0.15, "state": "within"})
    );
    assert_mentions(&report["answer"], "Pass. Nothing else is slower than in 12.4. At worst: double/");
    assert_mentions(&report["answer"], "Accepted: 1 known regression.");
    for format in ["text", "markdown", "html", "junit", "csv"] {
        let ran = lab.run(&format!("report result.json --gate --format {format}")).exits(0);
        ran.says("accepted up to +15.0%: ").says("reported");
    }
    lab.run("report result.json").says("12.4 → 13.0 (accepted)");
    lab.run("report result.json --format junit").says("failures=\"0\"");
    let bmf = lab.run("report result.json --format bmf").json();
    assert_near(&bmf["double/subject enqueue [13.0 vs 12.4]"]["ceiling"]["value"], 1.15, 1e-9);
}

#[test]
fn it_fails_again_past_its_ceiling() {
    let ran = lab(1.2, "benchmark = 'double/subject'").run("run --gate").exits(1);
    ran.says("Slower: double/subject enqueue").says("past its accepted ceiling of +15.0%");
}

#[test]
fn it_covers_only_what_it_names_and_never_wrong_output() {
    let missed = lab(1.1, "benchmark = 'double/subject'\ncell = '12.9'").run("run --gate").exits(1);
    missed.says("the [[accept]] entry for `double/subject` in 12.9 matches no gated comparison");
    lab(1.1, "benchmark = 'double/subject:device'").run("run --gate").exits(1);
    lab(1.1, "benchmark = 'double/subject'\ngpu = 'A100'").run("run --gate").exits(1);
    lab(1.1, "benchmark = '*'").with("DOUBLE_FAULT_13_0", "wrong").run("run --gate").exits(1);
}

#[test]
fn an_entry_that_is_no_longer_needed_is_pointed_out_but_not_by_a_shard() {
    let lab = lab(1.0, "benchmark = 'double/*'");
    lab.run("build -o bundle").exits(0);
    lab.run("measure bundle -o result.json --gate").exits(0).says("`double/*` is no longer needed");
    for format in ["json", "markdown", "html", "junit", "csv"] {
        lab.run(&format!("report result.json --format {format}")).says("is no longer needed");
    }
    assert!(!lab.run("measure bundle --shard 1/2").exits(0).out.contains("no longer needed"));
}

#[test]
fn the_matrix_sets_thresholds_by_benchmark() {
    let lab = Lab::double(&["12.4", "13.0"], "[thresholds]\n'double/subject:enqueue' = '25%'");
    let report = lab.with("DOUBLE_ENQUEUE_13_0", 1.1).json("run --gate");
    let thresholds = ["double/subject", "double/steady"]
        .map(|benchmark| comparison(&report, benchmark, "enqueue", "13.0")["threshold"].clone());
    assert_eq!(thresholds, [0.25, 0.03]);
}

#[test]
fn latest_follows_new_releases_under_one_name() {
    let mut lab = Lab::double(&["12.4", "98.0", "99.1"], "").with("CUDA_COMPARE_CHANNEL", "channel");
    lab.write("channel/noarch/repodata.json", r#"{"info": {"subdir": "noarch"}, "packages": {}}"#);
    for release in ["98.0", "99.1"] {
        let home = lab.path(release);
        lab = lab.with("CUDA_HOME", home.display());
        let ran = lab.run("build --toolkits ./12.4,latest --dry-run").exits(0);
        ran.says(&format!("latest: nvcc {release}.1")).says(&format!("latest is nvcc {release}.1"));
    }
    lab.run("build --toolkits latest --dry-run --offline").exits(0).says("the newest on this machine");
    // What is on the machine must not pass for the newest when nobody could be asked.
    lab.write("channel/noarch/repodata.json", "cut sh");
    std::fs::remove_dir_all(lab.path("cache")).unwrap();
    lab.run("build --toolkits ./12.4,latest --dry-run").exits(0).says("latest cannot be measured here");
}
