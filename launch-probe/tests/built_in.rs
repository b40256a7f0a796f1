//! The executable, with whatever cell `build.rs` could give it. Any GPU is hidden.

use std::process::Command;

fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_launch-probe"));
    let output = command.args(arguments).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_built_in_cell_knows_its_flags_or_its_absence_is_explained() {
    let (status, said) = run(&["--only", "kernel/call"]);
    let flags = match (cfg!(feature = "lto"), cfg!(feature = "rdc")) {
        (true, _) => "-rdc=true -dlto",
        (_, true) => "-rdc=true",
        _ => "",
    };
    let (expected_status, expected) = match cuda_shim::BUILT_IN_CELL {
        [] => (2, "built without nvcc".into()),
        _ => (4, format!("flags `{flags}`): no GPU")),
    };
    assert!(status == Some(expected_status) && said.contains(&expected), "{status:?} {said}");
}

#[test]
fn a_file_that_is_no_cell_is_refused() {
    let (status, said) = run(&["Cargo.toml"]);
    assert!(status == Some(2) && said.contains("cannot load the cell"), "{status:?} {said}");
}
