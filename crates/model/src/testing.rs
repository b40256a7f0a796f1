//! What the property tests of all crates share.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

/// Texts that parsers often get wrong, such as odd white space and numbers that overflow.
const AWKWARD_TEXTS: [&str; 11] = [
    "",
    "\n",
    "\r",
    "\t",
    " ",
    "é",
    "\0",
    "-",
    "1e999",
    "18446744073709551615",
    "99999999999999999999",
];

/// Settings under which a property test tries the same inputs every time, and writes no files.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Generates the `valid` text after a few cuts, repeats and insertions. That reaches deeper into a
/// parser than noise does.
pub fn damaged(valid: &str) -> impl Strategy<Value = String> + use<> {
    let valid: Vec<char> = valid.chars().collect();
    prop::collection::vec(Edit::any(), 1..5).prop_map(move |edits| {
        let mut text = valid.clone();
        for edit in edits {
            edit.apply_to(&mut text);
        }
        text.into_iter().collect()
    })
}

/// One piece of damage to a stretch of a text.
#[derive(Debug)]
struct Edit {
    start: Index,
    length: usize,
    /// How often the stretch occurs afterwards: 0 cuts it out, and 2 repeats it.
    copies: usize,
    /// The text that is put in front of the stretch.
    insertion: String,
}

impl Edit {
    /// Generates an edit of a short stretch, which inserts an awkward text or a few letters.
    /// Property tests damage a valid input with such edits, to see that a parser copes.
    fn any() -> impl Strategy<Value = Self> {
        let awkward = select(AWKWARD_TEXTS.map(String::from).to_vec());
        let insertion = prop_oneof![awkward, "[ -~]{1,3}"];
        let fields = (any::<Index>(), 0..12_usize, 0..3_usize, insertion);
        fields.prop_map(|(start, length, copies, insertion)| Self {
            start,
            length,
            copies,
            insertion,
        })
    }

    /// Replaces the stretch of `text` with the insertion and the copies of the stretch. This
    /// damages a valid input for a parser's property test.
    fn apply_to(&self, text: &mut Vec<char>) {
        let start = self.start.index(text.len() + 1);
        let stretch = start..text.len().min(start + self.length);
        let copies = text[stretch.clone()].repeat(self.copies);
        text.splice(stretch, self.insertion.chars().chain(copies));
    }
}
