//! Runs the executable, with whatever cell `build.rs` could give it. Any GPU is hidden.

use std::process::Command;

/// How a run of launch-probe ended.
#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stderr: String,
}

/// Runs `launch-probe` with every GPU hidden, so that a test ends the same way on any machine.
fn run_without_gpu(arguments: &[&str]) -> Outcome {
    let output = Command::new(env!("CARGO_BIN_EXE_launch-probe"))
        .args(arguments)
        .env("CUDA_VISIBLE_DEVICES", "")
        .output()
        .unwrap();
    Outcome {
        status: output.status.code(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
fn assert_fails_with(outcome: &Outcome, status: i32, message: &str) {
    assert!(
        outcome.status == Some(status) && outcome.stderr.contains(message),
        "{outcome:?}"
    );
}

/// `launch-probe` carries a library of benchmarks that was compiled with it, its "built-in cell".
/// That must have been built with the flags that this crate's features ask for, which the error for
/// a missing GPU quotes. Without nvcc there is no such library, and the error must say so.
#[test]
fn the_built_in_cell_knows_its_flags_or_its_absence_is_explained() {
    let outcome = run_without_gpu(&["--only", "kernel/call"]);
    let flags = if cfg!(feature = "lto") {
        "-rdc=true -dlto"
    } else if cfg!(feature = "rdc") {
        "-rdc=true"
    } else {
        ""
    };
    match cuda_shim::BUILT_IN_CELL {
        [] => assert_fails_with(&outcome, 2, "built without nvcc"),
        _ => assert_fails_with(&outcome, 4, &format!("flags `{flags}`): no GPU")),
    }
}

#[test]
fn a_file_that_is_no_cell_is_refused() {
    assert_fails_with(&run_without_gpu(&["Cargo.toml"]), 2, "cannot load the cell");
}
