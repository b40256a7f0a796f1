//! Real noise for simulations, taken from a recording of identical cells.

use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use itertools::Itertools;
use model::cell::CellId;
use model::metric::Metric;
use model::result::Record;
use model::result::levels::levels;

use crate::evidence::{self, Rounds};

const RECORDING_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../compare/tests/data/h200.csv"
);

/// The cells of the recording that are one and the same file.
pub(crate) const COPIES: [&str; 3] = ["13.0", "13.0-copy1", "13.0-copy2"];

/// A result of 36 rounds, measured on an H200.
pub(crate) static RECORDING: LazyLock<Record> =
    LazyLock::new(|| import::read_result(Path::new(RECORDING_PATH)).unwrap());

/// How far a process fell from its identical siblings on `metric`, as a logarithm, in every round
/// of the recording. Simulations draw on it, so that their error rates are those of a real GPU's
/// noise.
pub(crate) fn recorded_noise(metric: &str) -> Vec<f64> {
    let series = &RECORDING.runs[0].benchmarks[0].metrics[&Metric::from(metric)];
    let blocks = series.blocks.iter().collect_vec();
    let levels = levels(&blocks);
    let copies = COPIES.into_iter().map(|cell| CellId::from(cell).itself());
    let mut noise = Vec::new();
    for pair in copies.permutations(2) {
        let evidence = evidence::gather(&blocks, &levels, &pair[0], &pair[1]).unwrap();
        let Rounds::Paired(log_ratios) = evidence.typical else {
            unreachable!("the copies ran together");
        };
        // A ratio holds the noise of two processes.
        noise.extend(log_ratios.iter().map(|log_ratio| log_ratio / 2f64.sqrt()));
    }
    noise
}

/// A seeded source of values that are drawn from `noise`, with replacement.
pub(crate) fn resampled(noise: &[f64], seed: u64) -> impl FnMut() -> f64 {
    let mut rng = Rng::with_seed(seed);
    move || noise[rng.usize(..noise.len())]
}
