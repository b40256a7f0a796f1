//! Whatever stops a run, what was finished is kept, and nothing damaged passes for whole.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::*;

/// A run with so low a threshold that it never decides a noisy benchmark, and so takes all rounds.
const LONG_RUN: &str =
    "run -o result.json --only mock/subject --threshold 0.01% --floor 0s --format json";

/// Starts [`LONG_RUN`] on a slow and noisy benchmark, and returns once it has saved a round. Each
/// of its workers leaves a file in `processes/`. The run is then still going, so a test can
/// interrupt or kill it and see what is kept.
fn start_long_run(lab: &Lab) -> Child {
    std::fs::create_dir(lab.path("processes")).unwrap();
    let mut command = lab.cuda_compare(LONG_RUN);
    command
        .env("MOCK_PROCESSES", "processes")
        .env("MOCK_SLEEP_US", "3000")
        .env("MOCK_SWINGS_13_0", "swings");
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("a round is saved", || lab.path("result.json").exists());
    child
}

/// Lists the process ids of the measuring processes that cuda-compare has started, so that a test
/// can signal them or see that they have ended. Each leaves a file in `processes`, if
/// `MOCK_PROCESSES` names that folder.
fn worker_ids(lab: &Lab) -> Vec<i32> {
    let mut ids = Vec::new();
    for file in lab.path("processes").read_dir().unwrap() {
        let name = file.unwrap().file_name();
        ids.push(name.to_str().unwrap().parse().unwrap());
    }
    ids
}

/// Tells whether all of cuda-compare's measuring processes have ended, as they must once it is
/// stopped. A zombie has ended, though nobody has reaped it yet.
fn workers_are_gone(lab: &Lab) -> bool {
    for id in worker_ids(lab) {
        if let Ok(stat) = std::fs::read_to_string(format!("/proc/{id}/stat"))
            && !stat.contains(") Z ")
        {
            return false;
        }
    }
    true
}

/// Tells whether any worker has ended and has been reaped by cuda-compare.
fn a_worker_was_reaped(lab: &Lab) -> bool {
    worker_ids(lab)
        .iter()
        .any(|id| !Path::new(&format!("/proc/{id}")).exists())
}

/// Starts cuda-compare in the background, and discards what it prints.
fn start_silently(command: &mut Command) -> Child {
    command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

/// Returns the samples of GPU time that `result.json` holds for `mock/subject`, a block a round.
fn saved_blocks(lab: &Lab) -> Vec<Value> {
    let result = lab.read_json("result.json");
    let samples = &result["runs"][0]["benchmarks"]["mock/subject"]["metrics"]["device"];
    array(samples, "blocks").to_vec()
}

#[test]
fn ctrl_c_keeps_the_finished_rounds_and_leaves_no_worker() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    let run = start_long_run(&lab);
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let interrupted = Outcome::from(run.wait_with_output().unwrap()).exits(130);
    assert!(workers_are_gone(&lab));
    let report = lab.json_report("report result.json");
    assert_eq!(report, interrupted.json());
    assert_eq!(report["runs"][0]["ending"], "interrupted");
    assert_eq!(
        report["comparisons"][0]["rounds"],
        report["runs"][0]["rounds"]
    );
    assert_ne!(report["runs"][0]["rounds"], 0);
}

#[test]
fn a_schedulers_signal_that_reaches_the_workers_first_is_not_their_crash() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_PROCESSES", "processes");
    std::fs::create_dir(lab.path("processes")).unwrap();
    let command = "run -o result.json --resume --only mock/subject";
    let mut run = start_silently(lab.cuda_compare(command).env("MOCK_FAULT", "hang"));
    wait_until("both cells and the control run", || {
        worker_ids(&lab).len() == 3
    });

    for id in worker_ids(&lab) {
        kill_process(Pid::from_raw(id).unwrap(), Signal::TERM).unwrap();
    }
    wait_until("the run has seen one end", || a_worker_was_reaped(&lab));
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));

    // Had a crash been saved, the resumed run would leave the benchmark unmeasured.
    assert_eq!(
        names_with_verdict(&lab.json_report(command), "same").len(),
        2
    );
}

#[test]
fn a_second_run_waits_for_the_gpu_and_a_killed_one_frees_it() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    let mut first = start_long_run(&lab);
    let progress = std::fs::File::create(lab.path("progress")).unwrap();
    let mut second = lab
        .cuda_compare("run -o second.json")
        .stdout(Stdio::null())
        .stderr(progress)
        .spawn()
        .unwrap();
    wait_until("the second run waits", || {
        lab.read("progress")
            .contains("Waiting for another cuda-compare")
    });
    assert!(!lab.path("second.json").exists());

    kill_and_wait(&mut first);
    wait_until("the killed run's workers end", || workers_are_gone(&lab));
    assert!(second.wait().unwrap().success());
    lab.run("report result.json")
        .exits(0)
        .says("the run had not finished");
}

#[test]
fn a_killed_run_goes_on_from_its_saved_rounds_and_only_with_the_same_command() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    kill_and_wait(&mut start_long_run(&lab));
    let before = saved_blocks(&lab);

    lab.run("run -o result.json --resume")
        .exits(2)
        .says("a run with other options");
    let resume = format!("{LONG_RUN} --resume");
    lab.run(&resume).exits(0).says("Going on after");
    let after = saved_blocks(&lab);
    assert!(after.len() > before.len() && after.starts_with(&before));

    lab.run(&resume).exits(0).says("Keeping a run that ended");
    assert_eq!(saved_blocks(&lab), after);
}

#[test]
fn a_write_that_finds_no_room_leaves_the_earlier_file() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run("build -o bundle").exits(0);
    lab.run("measure bundle -o result.json").exits(0);
    let earlier = lab.read("result.json");
    // Past this limit a write fails part-way, as it does on a full disk.
    let command =
        "-c 'trap \"\" XFSZ; ulimit -f 8; exec bundle/cuda-compare measure bundle -o result.json'";
    Outcome::of(&mut lab.command("sh", command))
        .exits(4)
        .says("cannot write result.json");
    assert_eq!(lab.read("result.json"), earlier);
}

#[test]
fn wherever_a_run_is_killed_resuming_it_gives_the_same_verdicts() {
    let lab = Lab::mock(&["12.4", "13.0"])
        .with_env("MOCK_DEVICE_13_0", 1.1)
        .with_env("MOCK_PROCESSES", "processes");
    let command = "run -o result.json --resume --only mock/subject";
    // The run is killed once a folder has this many entries. The first three moments come while it
    // compiles, links and bundles, and the others in its first, a middle and its last round.
    for (folder, entries) in [
        ("cache/builds", 1),
        ("cache/builds/nvcc", 1),
        ("cache/builds/nvcc", 8),
        ("processes", 1),
        ("processes", 7),
        ("processes", 10),
    ] {
        lab.run_shell("rm -rf cache processes result.json; mkdir processes");
        let mut run = start_silently(&mut lab.cuda_compare(command));
        wait_until(folder, || {
            lab.path(folder).exists() && lab.count_entries(folder) >= entries
        });
        kill_and_wait(&mut run);

        let report = lab.json_report(command);
        assert_eq!(
            names_with_verdict(&report, "slower"),
            ["mock/subject device 13.0"]
        );
        assert_eq!(
            comparison(&report, "mock/subject", "enqueue", "13.0")["rounds"],
            6
        );
    }
}

#[test]
fn resuming_where_the_gpu_is_gone_keeps_the_saved_rounds() {
    let lab = Lab::mock(&["12.4"]);
    lab.run("run -o result.json").exits(0);
    let saved = lab.read("result.json");
    lab.run_without_gpu("run -o result.json --resume")
        .exits(4)
        .says("no GPU");
    assert_eq!(lab.read("result.json"), saved);
}

#[test]
fn ctrl_c_in_a_build_leaves_nothing_behind() {
    let lab = Lab::mock(&["12.4"]);
    std::fs::rename(lab.path("12.4/bin/nvcc"), lab.path("12.4/bin/real")).unwrap();
    // This nvcc sends Ctrl-C to cuda-compare when it is asked to link.
    lab.write_script(
        "12.4/bin/nvcc",
        r#"case "$*" in *-shared*) kill -INT "$(cat "$TOOL")"; sleep 600 ;; esac
        exec "${0%nvcc}real" "$@""#,
    );
    lab.run_with_pid_file("build -o out/bundle", "").exits(130);
    assert_eq!(lab.count_entries("out"), 0);
}

#[test]
fn a_search_that_cannot_save_its_result_is_not_begun() {
    Lab::mock(&["12.4", "13.0"])
        .run("bisect -o kernel.cu/result.json")
        .exits(4)
        .says("cannot write");
}
