//! These tests are inside the crate so that each can have a store of its own, which does not depend
//! on the environment.

mod compatibility;
mod discovery;
mod fetching;
mod fixtures;
mod host_compilers;
mod parsing;

use model::cuda::{Arch, Version};
use proptest::test_runner::{Config, RngSeed};

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

fn arch(text: &str) -> Arch {
    text.parse().unwrap()
}

/// Settings under which a property test tries the same cases on every run.
fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Checks that `result` is an error whose message contains `expected`.
#[track_caller]
fn assert_fails_with<T: std::fmt::Debug>(
    result: Result<T, impl std::error::Error>,
    expected: &str,
) {
    let message = result.unwrap_err().to_string();
    assert!(
        message.contains(expected),
        "expected `{expected}` in: {message}"
    );
}
