//! Whatever stops a run, what was finished is kept, and nothing damaged passes for whole.

use std::path::Path;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const ENDLESS: &str = "run -o result.json --only double/subject --threshold 0.01% --floor 0s --format json";

/// A run that will not end by itself for a long time, once it has saved a round.
fn long_run(lab: &Lab) -> Child {
    std::fs::create_dir(lab.path("processes")).unwrap();
    let mut command = lab.tool(ENDLESS);
    command
        .env("DOUBLE_PROCESSES", "processes")
        .env("DOUBLE_SLEEP_US", "3000")
        .env("DOUBLE_SWINGS_13_0", "swings");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("a round is saved", || lab.path("result.json").exists());
    child
}

fn workers_are_gone(lab: &Lab) -> bool {
    lab.path("processes").read_dir().unwrap().all(|worker| {
        let stat = std::fs::read_to_string(Path::new("/proc").join(worker.unwrap().file_name()).join("stat"));
        stat.map_or(true, |stat| stat.contains(") Z "))
    })
}

#[test]
fn ctrl_c_keeps_the_finished_rounds_and_leaves_no_worker() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    let run = long_run(&lab);
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert!(workers_are_gone(&lab));
    let report = lab.json("report result.json");
    assert_eq!(report, serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap());
    assert_eq!(report["runs"][0]["ending"], "interrupted");
    assert_eq!(report["comparisons"][0]["rounds"], report["runs"][0]["rounds"]);
    assert_ne!(report["runs"][0]["rounds"], 0);
}

#[test]
fn a_schedulers_signal_that_reaches_the_workers_first_is_not_their_crash() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_PROCESSES", "processes");
    std::fs::create_dir(lab.path("processes")).unwrap();
    let line = "run -o result.json --resume --only double/subject";
    let mut run = lab.tool(line);
    let mut run =
        run.env("DOUBLE_FAULT", "hang").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let workers = || -> Vec<i32> {
        let files = lab.path("processes").read_dir().unwrap();
        files.map(|file| file.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
    };
    wait_until("both cells and the control run", || workers().len() == 3);
    for worker in workers() {
        kill_process(Pid::from_raw(worker).unwrap(), Signal::TERM).unwrap();
    }
    wait_until("the run has seen one end", || {
        workers().iter().any(|worker| !Path::new(&format!("/proc/{worker}")).exists())
    });
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_eq!(with_verdict(&lab.json(line), "same").len(), 2);
}

#[test]
fn a_second_run_waits_for_the_gpu_and_a_killed_one_frees_it() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    let mut first = long_run(&lab);
    let progress = std::fs::File::create(lab.path("progress")).unwrap();
    let mut second = lab.tool("run -o second.json").stdout(Stdio::null()).stderr(progress).spawn().unwrap();
    wait_until("the second run waits", || lab.read("progress").contains("Waiting for another cuda-compare"));
    assert!(!lab.path("second.json").exists());

    first.kill().unwrap();
    first.wait().unwrap();
    wait_until("the killed run's workers end", || workers_are_gone(&lab));
    assert!(second.wait().unwrap().success());
    lab.run("report result.json").exits(0).says("the run had not finished");
}

#[test]
fn a_killed_run_goes_on_from_its_saved_rounds_and_only_with_the_same_command() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    let mut run = long_run(&lab);
    run.kill().and_then(|()| run.wait()).unwrap();
    let blocks = || {
        lab.read_json("result.json")["runs"][0]["benchmarks"]["double/subject"]["metrics"]["device"]["blocks"]
            .clone()
    };
    let saved = blocks().as_array().unwrap().clone();

    lab.run("run -o result.json --resume").exits(2).says("a run with other options");
    lab.run(&format!("{ENDLESS} --resume")).exits(0).says("Going on after");
    let resumed = blocks();
    assert!(
        resumed.as_array().unwrap().len() > saved.len() && resumed.as_array().unwrap().starts_with(&saved)
    );
    lab.run(&format!("{ENDLESS} --resume")).exits(0).says("Keeping a run that ended");
    assert_eq!(blocks(), resumed);
}

#[test]
fn a_write_that_finds_no_room_leaves_the_earlier_file() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.run("build -o bundle").exits(0);
    lab.run("measure bundle -o result.json").exits(0);
    let earlier = lab.read("result.json");
    // Past this limit a write fails part-way, as it does on a full disk.
    let line = "-c 'trap \"\" XFSZ; ulimit -f 8; exec bundle/cuda-compare measure bundle -o result.json'";
    Ran::of(&mut lab.command("sh", line)).exits(4).says("cannot write result.json");
    assert_eq!(lab.read("result.json"), earlier);
}

#[test]
fn wherever_a_run_is_killed_resuming_it_gives_the_same_verdicts() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_DEVICE_13_0", 1.1);
    let lab = lab.with("DOUBLE_PROCESSES", "processes");
    let line = "run -o result.json --resume --only double/subject";
    let count = |folder: &str| lab.path(folder).read_dir().map_or(0, Iterator::count);
    // While compiling, linking and bundling, and in the first, a middle and the last round.
    let building = [("cache/builds", 1), ("cache/builds/nvcc", 1), ("cache/builds/nvcc", 8)];
    for (folder, entries) in building.into_iter().chain([1, 7, 10].map(|workers| ("processes", workers))) {
        succeed(&mut lab.command("sh", "-c 'rm -rf cache processes result.json; mkdir processes'"));
        let mut run = lab.tool(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until(folder, || count(folder) >= entries);
        run.kill().and_then(|()| run.wait()).unwrap();
        let report = lab.json(line);
        assert_eq!(with_verdict(&report, "slower"), ["double/subject device 13.0"]);
        assert_eq!(comparison(&report, "double/subject", "enqueue", "13.0")["rounds"], 6);
    }
}

#[test]
fn resuming_where_the_gpu_is_gone_keeps_the_saved_rounds() {
    let lab = Lab::double(&["12.4"], "");
    lab.run("run -o result.json").exits(0);
    let saved = lab.read("result.json");
    Ran::of(lab.tool("run -o result.json --resume").env("DOUBLE_GPUS", "0")).exits(4).says("no GPU");
    assert_eq!(lab.read("result.json"), saved);
}

#[test]
fn ctrl_c_in_a_build_leaves_nothing_behind() {
    let lab = Lab::double(&["12.4"], "");
    std::fs::rename(lab.path("12.4/bin/nvcc"), lab.path("12.4/bin/real")).unwrap();
    lab.write_script(
        "12.4/bin/nvcc",
        r#"case "$*" in *-shared*) kill -INT "$(cat "$TOOL")"; sleep 600 ;; esac; exec "${0%nvcc}real" "$@""#,
    );
    lab.run_to_be_signalled("build -o out/bundle", "").exits(130);
    assert_eq!(lab.path("out").read_dir().unwrap().count(), 0);
}

#[test]
fn a_search_that_cannot_save_its_result_is_not_begun() {
    Lab::double(&["12.4", "13.0"], "").run("bisect -o kernel.cu/result.json").exits(4).says("cannot write");
}
