//! No process outlives cuda-compare.

use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::script_repository;
use crate::support::*;

/// Shell code that starts two children, adds their process ids to the file `$CHILDREN`, and waits.
/// The second child leaves its process group, and ignores SIGTERM and SIGINT.
const START_CHILDREN: &str = concat!(
    r#"sleep 600 & echo $! >>"$CHILDREN"; "#,
    r#"trap "" TERM INT; setsid sleep 600 & echo $! >>"$CHILDREN"; wait"#,
);

/// Tells whether any of the processes still exists whose ids are the lines of `ids`.
fn any_is_alive(ids: &str) -> bool {
    ids.lines().any(|id| Path::new("/proc").join(id).exists())
}

/// Runs cuda-compare until its project has run [`START_CHILDREN`], and then sends it a signal.
/// Asserts that both children end and that no more are started.
fn run_until_signalled(lab: &Lab, arguments: &str, signal: Signal) -> Outcome {
    // Shared memory is the one place outside its copy where a build may write.
    let list = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let children = || std::fs::read_to_string(list.path()).unwrap();
    let process = lab
        .cuda_compare(arguments)
        .env("CHILDREN", list.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("it has children", || children().lines().count() >= 2);

    kill_process(Pid::from_child(&process), signal).unwrap();
    let outcome = process.wait_with_output().unwrap().into();
    wait_until("they are gone", || !any_is_alive(&children()));
    assert_eq!(children().lines().count(), 2, "nothing more was started");
    outcome
}

#[test]
fn a_build_ends_with_cuda_compare_and_the_next_cell_is_not_begun() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    let matrix = format!(
        "toolkits = ['./12.4', './13.0']\nhost_compiler = 'cc'\n\
         [[programs]]\nname = 'p'\nsource = 'project'\nbuild = '{START_CHILDREN}'"
    );
    lab.write("matrix.toml", &matrix);
    lab.write("project/k.cu", "");

    // The helper signals cuda-compare in mid-build, and asserts that the build's processes end.
    let interrupted = run_until_signalled(&lab, "build -o bundle", Signal::INT).exits(130);
    let progress = interrupted.stderr;
    assert_eq!(progress.matches("Building").count(), 1, "{progress}");
    let killed = run_until_signalled(&lab, "build -o bundle", Signal::KILL);
    assert_eq!(killed.status, None);
}

#[test]
fn a_programs_run_ends_with_cuda_compare() {
    let lab = script_repository(&format!("run = '{START_CHILDREN}'"));
    run_until_signalled(&lab, "run repo --offline", Signal::INT).exits(130);
    let killed = run_until_signalled(&lab, "run repo --offline", Signal::KILL);
    assert_eq!(killed.status, None);
}
