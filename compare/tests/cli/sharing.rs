//! Runs that share a cache or a machine.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

#[test]
fn builds_at_once_share_a_cache_and_each_gets_a_whole_bundle() {
    let lab = Lab::double(&["12.4", "13.0"], "[flags]\ndefault = ''\nfast = '-O3'");
    let start = |name| lab.tool(&format!("build -o {name}")).stderr(Stdio::piped()).spawn().unwrap();
    for build in ["a", "b", "c"].map(start) {
        Ran::from(build.wait_with_output().unwrap()).exits(0);
    }
    for bundle in ["a", "b", "c"] {
        lab.run(&format!("measure {bundle} --gate --only double/steady")).exits(0);
    }
}

#[test]
fn what_stays_undecided_on_a_busy_machine_says_why() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.run("run --only double/subject --budget 1ms -o result.json").exits(0);
    let mut result = lab.read_json("result.json");
    let mut notes = |cpu_taken: f64, other_processes: u32| {
        result["runs"][0]["conditions"] =
            json!([{"throttled": [], "cpu_taken": cpu_taken, "other_processes": other_processes}]);
        lab.write("result.json", &result.to_string());
        lab.json("report result.json")["comparisons"][0]["notes"].to_string()
    };
    assert!(!notes(0.01, 0).contains("other programs"));
    assert!(notes(0.03, 0).contains("other programs were taking the CPU in 1 of 1 round"));
    assert!(notes(0.0, 1).contains("another process was using the GPU"));
}
