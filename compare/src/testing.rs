//! What unit tests share.

use std::sync::LazyLock;

use proptest::test_runner::{Config, RngSeed};

use crate::result::{self, Record};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

/// 36 rounds measured on an H200.
pub static RECORDING: LazyLock<Record> = LazyLock::new(|| {
    result::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/h200.csv").as_ref()).unwrap()
});
