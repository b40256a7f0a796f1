//! Tests of the `Lab` itself: a command sees only what its test has set up.

use crate::support::machine::without_cuda;
use crate::support::*;

#[test]
fn an_empty_lab_has_no_toolkit_no_driver_and_nothing_to_fetch() {
    let lab = Lab::empty();
    lab.run("toolkits list --offline")
        .exits(0)
        .says("On this machine: none yet");
    lab.run("toolkits fetch 12.4").exits(4);
    lab.run("doctor").says("no NVIDIA driver is installed");
}

/// A test's sandbox must hide this machine's real driver, or tests would differ between machines. A
/// mock stands in for that driver here.
#[test]
fn a_driver_further_along_the_library_path_is_not_reached() {
    let lab_with_driver = Lab::mock(&[]);
    let driver_folder = lab_with_driver.path("");
    let script = format!(
        r#"LD_LIBRARY_PATH="$LD_LIBRARY_PATH:{}" cuda-compare doctor || true"#,
        driver_folder.display()
    );
    let output = Lab::empty().run_shell(&script);
    assert!(output.contains("no NVIDIA driver is installed"), "{output}");
}

#[test]
fn a_folder_on_the_path_loses_nvcc_and_keeps_its_other_programs() {
    let folder = without_cuda(format!("{PACKAGE}/tests/mock").into());
    assert!(!folder.join("nvcc").exists() && folder.join("cell.c").exists());
}

#[test]
#[should_panic(expected = "into a module named `real_nvcc`")]
fn a_quick_test_cannot_ask_for_real_toolkits() {
    Lab::real();
}

#[test]
#[should_panic(expected = "into a module named `real_chromium`")]
fn a_quick_test_cannot_ask_for_a_browser() {
    required_program("chromium");
}
