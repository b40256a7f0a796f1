//! What unit tests share.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

/// A valid text after a few cuts, repeats and insertions, which reaches deeper into a parser than noise does.
pub fn damaged(whole: &str) -> impl Strategy<Value = String> + use<> {
    let awkward =
        ["", "\n", "\r", "\t", " ", "é", "\0", "-", "1e999", "18446744073709551615", "99999999999999999999"];
    let insertion = prop_oneof![select(awkward.map(String::from).to_vec()), "[ -~]{1,3}"];
    let whole: Vec<char> = whole.chars().collect();
    prop::collection::vec((any::<Index>(), 0..12_usize, 0..3_usize, insertion), 1..5).prop_map(move |edits| {
        let mut text = whole.clone();
        for (place, length, copies, insertion) in edits {
            let start = place.index(text.len() + 1);
            let stretch = start..text.len().min(start + length);
            let kept = text[stretch.clone()].repeat(copies);
            text.splice(stretch, insertion.chars().chain(kept));
        }
        text.into_iter().collect()
    })
}
