//! No process outlives cuda-compare.

use std::process::Stdio;

use super::script_repository;
use crate::support::*;

/// Starts two children, of which one leaves its process group and ignores polite signals.
const LINGERS: &str =
    r#"sleep 600 & echo $! >>"$CHILDREN"; trap "" TERM INT; setsid sleep 600 & echo $! >>"$CHILDREN"; wait"#;

/// Sends the signal once the command has started its children, and returns what the tool said.
fn signal(lab: &Lab, line: &str, name: &str) -> Ran {
    // Only there may a build write.
    let list = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let children = || std::fs::read_to_string(list.path()).unwrap();
    let tool = lab
        .tool(line)
        .env("CHILDREN", list.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("it has children", || children().lines().count() >= 2);
    succeed(&mut lab.command("sh", &format!("-c 'kill -s {name} {}'", tool.id())));
    let ran = tool.wait_with_output().unwrap().into();
    wait_until("they are gone", || {
        children().lines().all(|child| !std::path::Path::new("/proc").join(child).exists())
    });
    assert_eq!(children().lines().count(), 2, "nothing more was started");
    ran
}

#[test]
fn a_build_ends_with_the_tool_and_the_next_cell_is_not_begun() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    let program = format!("[[programs]]\nname = 'p'\nsource = 'project'\nbuild = '{LINGERS}'");
    lab.write(
        "matrix.toml",
        &lab.read("matrix.toml").replace("[[kernels]]\nsources = ['kernel.cu']", &program),
    );
    lab.write("project/k.cu", "");
    let ran = signal(&lab, "build -o bundle", "INT").exits(130);
    assert_eq!(ran.err.matches("Building").count(), 1, "{}", ran.err);
    assert_eq!(signal(&lab, "build -o bundle", "KILL").status, None);
}

#[test]
fn a_run_ends_with_the_tool() {
    let lab = script_repository(&format!("run = '{LINGERS}'"));
    signal(&lab, "run repo --offline", "INT").exits(130);
    assert_eq!(signal(&lab, "run repo --offline", "KILL").status, None);
}
