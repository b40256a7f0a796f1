//! A bundle measured in parts, and put together again.

use crate::support::*;

/// Makes a lab with a `bundle` that has been measured in `count` shards, into `1.json`, `2.json`
/// and so on. Under 13.0, `mock/subject` takes `enqueue` times as long to enqueue. A shard is a
/// share of the benchmarks that one job measures, and tests put them together again.
fn lab_with_shards(count: usize, enqueue: f64) -> Lab {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_ENQUEUE_13_0", enqueue);
    lab.run("build -o bundle").exits(0);
    for index in 1..=count {
        lab.run(&format!(
            "measure bundle --shard {index}/{count} -o {index}.json"
        ))
        .exits(0);
    }
    lab
}

#[test]
fn merged_shards_give_the_verdicts_of_the_whole_run() {
    // This measures two shards, into `1.json` and `2.json`, with one benchmark 10% slower.
    let lab = lab_with_shards(2, 1.1);
    let merged = lab
        .run("report 2.json 1.json --gate --format json")
        .exits(1)
        .json();
    let whole = lab.json_report("measure bundle");
    for verdict in ["slower", "same", "undecided", "unmeasured"] {
        assert_eq!(
            names_with_verdict(&merged, verdict),
            names_with_verdict(&whole, verdict)
        );
    }
    assert_eq!(
        names_with_verdict(&merged, "slower"),
        ["mock/subject enqueue 13.0"]
    );
    assert!(
        array(&merged, "comparisons")
            .iter()
            .all(|row| row["gpu"] == "Test Mock")
    );
    assert_eq!(array(&merged, "cells").len(), 2);
    assert!(array(&merged, "gaps").is_empty());
    lab.run("report 1.json 2.json")
        .says("Test Mock, shard 2 of 2");
}

#[test]
fn a_shard_has_the_same_intervals_alone_and_merged() {
    let lab = lab_with_shards(3, 1.1);
    let low_end = |command: &str| {
        let report = lab.json_report(command);
        comparison(&report, "mock/subject", "enqueue", "13.0")["low"]
            .as_f64()
            .unwrap()
    };
    let as_measured = low_end("measure bundle --shard 1/3 -o 1.json");
    assert_eq!(low_end("report 1.json 2.json 3.json"), as_measured);
    assert_eq!(low_end("report 1.json"), as_measured);
}

#[test]
fn a_missing_shard_is_named_in_every_format_and_fails_the_gate() {
    let lab = lab_with_shards(3, 1.0);
    lab.run("report 1.json 2.json 3.json --gate").exits(0);
    for format in ["text", "json", "markdown", "html", "junit", "csv"] {
        lab.run(&format!("report 1.json 3.json --gate --format {format}"))
            .exits(3)
            .says("shard 2 of 3");
    }
    let report = lab.json_report("report 1.json 3.json");
    assert_eq!(
        names_with_verdict(&report, "unmeasured"),
        ["mock/steady - 13.0"]
    );
    assert_mentions(
        &report["answer"],
        "Incomplete: shard 2 of 3 on Test Mock is missing.",
    );
    // `--only` does not excuse the two shards that are missing here.
    lab.run("report 1.json --only mock/subject --gate --format junit")
        .exits(3)
        .says("errors=\"2\"");
    // The job that measures one shard is gated on that shard alone.
    lab.run("measure bundle --shard 1/3 --gate").exits(0);
}

/// A job that was killed and resumed may leave both its unfinished result and its finished one.
/// Given both, `report` must count only the finished one.
#[test]
fn a_shard_that_went_on_replaces_its_earlier_save() {
    let lab = lab_with_shards(2, 1.0);
    let mut killed = lab.read_json("2.json");
    killed["runs"][0]["ending"] = "unfinished".into();
    lab.write_json("killed.json", &killed);
    lab.run("report 1.json killed.json --gate")
        .exits(3)
        .says("shard 2 of 2 on Test Mock did not finish");
    let outcome = lab
        .run("report 1.json killed.json 2.json --gate --format json")
        .exits(0);
    assert_eq!(names_with_verdict(&outcome.json(), "same").len(), 5);
}

#[test]
fn a_second_try_of_a_shard_does_not_undo_a_failure() {
    // The first try, `1.json`, saw a slowdown of 10%, which is then taken away for the second.
    let lab = lab_with_shards(2, 1.1).with_env("MOCK_ENQUEUE_13_0", 1);
    lab.run("measure bundle --shard 1/2 -o again.json --gate")
        .exits(0);
    lab.run("report 1.json 2.json again.json --gate").exits(1);
    // The gate passes only if the first try is left out.
    lab.run("report again.json 2.json --gate").exits(0);
}

#[test]
fn shards_that_do_not_belong_together_are_refused() {
    let lab = lab_with_shards(2, 1.0);
    lab.run("measure bundle --shard 2/3 -o split.json").exits(0);
    lab.run("report 1.json split.json")
        .exits(2)
        .says("different numbers of shards");
    lab.run("measure bundle --shard 2/2 --threshold 9% -o options.json")
        .exits(0);
    lab.run("report 1.json options.json")
        .exits(2)
        .says("different options");
    lab.run("build --flags more=-O3 -o other").exits(0);
    lab.run("measure other --shard 2/2 -o other.json").exits(0);
    lab.run("report 1.json other.json")
        .exits(2)
        .says("1.json and other.json are shards of different bundles");
    lab.run("measure bundle --shard 0/2")
        .exits(2)
        .says("counting from 1");
}

#[test]
fn a_shard_with_no_benchmarks_is_no_failure() {
    let lab = lab_with_shards(4, 1.0);
    lab.run("measure bundle --shard 2/4 --gate")
        .exits(0)
        .says("shard 2 of 4 has no benchmarks");
    let report = lab.json_report("report 1.json 2.json 3.json 4.json --gate");
    assert_eq!(names_with_verdict(&report, "same").len(), 5);
}

#[test]
fn each_model_of_gpu_needs_all_its_shards() {
    // Both shards are measured on the GPU "Test Mock", which then gives way to another model.
    let lab = lab_with_shards(2, 1.0).with_env("MOCK_NAME", "Another");
    lab.run("measure bundle --shard 1/2 -o another-1.json")
        .exits(0);
    lab.run("report 1.json 2.json another-1.json --gate")
        .exits(3)
        .says("shard 2 of 2 on Another is missing");
    // A second card of that model may supply the missing shard, which the report then mentions.
    let lab = lab.with_env("MOCK_GPUS", 2);
    lab.run("measure bundle --shard 2/2 --device 1 -o another-2.json")
        .exits(0);
    lab.run("report 1.json 2.json another-1.json another-2.json --gate")
        .exits(0)
        .says("On Another")
        .says("On Test Mock")
        .says("the shards ran on several cards");
}

#[test]
fn history_and_diff_take_shards_as_one_night() {
    let lab = lab_with_shards(4, 1.0);
    std::fs::create_dir(lab.path("night")).unwrap();
    lab.run_program("mv", "1.json 2.json 3.json 4.json night");
    let history = lab.json_report("history night");
    assert_eq!(array(&history["gpus"][0], "nights").len(), 1);
    assert_eq!(array(&history["gpus"][0], "series").len(), 10);
    assert!(array(&history, "skipped").is_empty());
    // `diff` finds all ten metrics on both sides, though one run a side is too few for a verdict.
    lab.run("measure bundle -o whole.json").exits(0);
    assert_eq!(
        names_with_verdict(&lab.json_report("diff night whole.json"), "undecided").len(),
        10
    );
}
