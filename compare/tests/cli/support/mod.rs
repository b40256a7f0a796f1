//! What all the tests share: a place to run cuda-compare in, and ways to check what it did.
//!
//! A test makes a [`Lab`], which is a temporary folder with an environment of its own. It runs a
//! command line there, and checks the [`Outcome`]:
//!
//! ```text
//! let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_DEVICE_13_0", 1.1);
//! lab.run("run --gate").exits(1).says("Slower: mock/subject device");
//! ```
//!
//! # Exit statuses
//!
//! | status | meaning |
//! | --- | --- |
//! | 0 | The command is done. With `--gate`, the gate passed |
//! | 1 | The gate failed: something is slower or wrong |
//! | 2 | The usage or the input is bad |
//! | 3 | The gate is incomplete: evidence is lacking |
//! | 4 | The command could not do its job |
//! | 130 | The command was interrupted |
//!
//! # The mocks
//!
//! No test needs a GPU. The sources of the mocks are in `tests/mock`.
//!
//! Whatever the mock of nvcc is given, it builds a library with three benchmarks that invent their
//! times: `mock/subject`, `mock/steady` and `mock/first-use`. The variables below act on
//! `mock/subject` alone. With a suffix such as `_13_0`, a variable acts under that toolkit alone.
//!
//! | variable | effect |
//! | --- | --- |
//! | `MOCK_ENQUEUE`, `MOCK_DEVICE` | Multiplies the launch time of 4 µs, or the GPU time of 50 µs |
//! | `MOCK_LAST_OUTPUT` | Replaces the output `y[2]`, which is 3, after the first launch |
//! | `MOCK_FAULT` | Makes it misbehave: `crash`, `hang`, `skip`, `wrong`, `race` and others |
//! | `MOCK_SWINGS` | Makes its launch time noisy. The value names a scratch file |
//!
//! The mock of the driver describes one GPU named "Test Mock". `MOCK_GPUS`, `MOCK_NAME`, `MOCK_SM`
//! and `MOCK_DRIVER` change the number of GPUs, their name, their architecture and the CUDA
//! version.
//!
//! The command `gpu` is the mock of a CUDA program. `gpu sort:10:150000` reports one copy of 9 µs,
//! and then 10 launches of a kernel `sort` that take 150,000 ns each. `tests/mock/program.c` lists
//! its other arguments.

mod lab;
pub mod machine;
mod outcome;
mod reports;
mod solver;

use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;
use std::{env, fs, thread};

pub use lab::Lab;
pub use outcome::{Outcome, run_successfully};
pub use reports::{array, assert_mentions, assert_near, comparison, names_with_verdict, string};
pub use solver::{RUN_SOLVER, solver_lab, solver_lab_with_kernel, solver_wall_time};

/// The folder of the package `cuda-compare`.
pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// The executable under test.
pub const EXECUTABLE: &str = env!("CARGO_BIN_EXE_cuda-compare");

/// Returns the absolute form of a path that starts at the top of this repository.
pub fn in_repository(path: &str) -> String {
    format!("{PACKAGE}/../{path}")
}

/// Reads a text file by its path from the top of this repository.
pub fn read_from_repository(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// Returns the name of the running test, with its modules.
fn test_name() -> String {
    let thread = thread::current();
    thread
        .name()
        .expect("the harness names each test's thread")
        .into()
}

/// Panics unless the running test is inside a module of this name. `ci/test --quick` skips such
/// modules, so this keeps out of it whatever is slow, or must be fetched or installed.
fn assert_test_is_in_module(module: &str) {
    let is_inside = test_name().split("::").any(|part| part == module);
    assert!(
        is_inside,
        "move this test into a module named `{module}`, or use Lab::empty or Lab::mock"
    );
}

/// Finds a program that `ci/test` installs. If it is missing, this panics in CI. Elsewhere it
/// returns `None`, and the test should return early.
pub fn required_program(program: &str) -> Option<PathBuf> {
    // Tests with these programs belong in modules that `ci/test --quick` skips.
    match program {
        "chromium" => assert_test_is_in_module("real_chromium"),
        "slurmctld" | "slurmd" => assert_test_is_in_module("real_slurm"),
        "uv" => assert_test_is_in_module("real_wheels"),
        _ => {}
    }
    let found = which::which(program)
        .or_else(|_| which::which(Path::new("/usr/sbin").join(program)))
        .ok();
    if found.is_none() {
        assert!(env::var_os("CI").is_none(), "CI must have {program}");
        eprintln!("skipped: {program} is not installed");
    }
    found
}

/// Polls until `condition` holds. After two minutes it panics with the `description`.
pub fn wait_until(description: &str, condition: impl Fn() -> bool) {
    const INTERVAL: Duration = Duration::from_millis(20);
    const ATTEMPTS: u32 = 6000;
    for _ in 0..ATTEMPTS {
        thread::sleep(INTERVAL);
        if condition() {
            return;
        }
    }
    panic!("gave up waiting until {description}");
}

/// Kills a child with SIGKILL, which gives it no chance to clean up, and waits until it is gone.
pub fn kill_and_wait(child: &mut Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}
