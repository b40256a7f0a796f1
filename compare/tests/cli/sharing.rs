//! Runs that share a cache or a machine.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

#[test]
fn builds_at_once_share_a_cache_and_each_gets_a_whole_bundle() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_matrix_lines("[flags]\ndefault = ''\nfast = '-O3'");
    let mut builds = Vec::new();
    for bundle in ["a", "b", "c"] {
        let mut build = lab.cuda_compare(&format!("build -o {bundle}"));
        builds.push(build.stderr(Stdio::piped()).spawn().unwrap());
    }
    for build in builds {
        Outcome::from(build.wait_with_output().unwrap()).exits(0);
    }
    for bundle in ["a", "b", "c"] {
        lab.run(&format!("measure {bundle} --gate --only mock/steady"))
            .exits(0);
    }
}

/// Rewrites the one round in `result.json` as if other programs had taken this share of the CPU,
/// and this many had used the GPU. Returns the notes on the first comparison. So a test can check
/// the warnings about a busy machine without loading this one.
fn notes_under_load(lab: &Lab, cpu_taken: f64, other_processes: u32) -> String {
    let mut result = lab.read_json("result.json");
    result["runs"][0]["conditions"] =
        json!([{"throttled": [], "cpu_taken": cpu_taken, "other_processes": other_processes}]);
    lab.write_json("result.json", &result);
    lab.json_report("report result.json")["comparisons"][0]["notes"].to_string()
}

/// A budget of 1 ms leaves the comparison undecided. `notes_under_load` gives its notes as if other
/// programs had taken this share of the CPU, and this many had used the GPU.
#[test]
fn what_stays_undecided_on_a_busy_machine_says_why() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run("run --only mock/subject --budget 1ms -o result.json")
        .exits(0);
    let quiet = notes_under_load(&lab, 0.01, 0);
    assert!(!quiet.contains("other programs"));
    let busy_cpu = notes_under_load(&lab, 0.03, 0);
    assert!(busy_cpu.contains("other programs were taking the CPU in 1 of 1 round"));
    let busy_gpu = notes_under_load(&lab, 0.0, 1);
    assert!(busy_gpu.contains("another process was using the GPU"));
}
