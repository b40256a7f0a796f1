//! A whole result, as it is stored.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bisection::Bisection;
use super::run::Run;
use super::shard::Shard;
use crate::bundle::Contents;
use crate::design::Design;
use crate::stored::{Stamp, Stored};
use crate::{files, secrets};

/// A result: the raw samples of an experiment, and all that is known of where they came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "cuda-compare result")]
pub struct Record {
    /// The kind and version of the file.
    pub format: Stamp,
    /// The cells, and how they are compared.
    pub design: Design,
    /// What was built for those cells.
    pub contents: Contents,
    /// A digest of the files that were measured.
    pub bundle: Option<String>,
    /// A run for each GPU, or for each shard on it. A comparison never spans two runs.
    pub runs: Vec<Run>,
    /// Where the cells are the candidates of `bisect`, a search for each thing that it looked at.
    pub bisections: Vec<Bisection>,
}

impl Record {
    /// A result of `design` in which nothing has been built or measured yet.
    pub fn new(design: Design) -> Self {
        Self {
            format: Self::new_stamp(),
            design,
            ..Self::default()
        }
    }

    /// A copy of the result without the passwords and tokens of its URLs, or `None` if it holds
    /// none. Reports are made from the copy, so that they show no secret.
    pub fn masked(&self) -> serde_json::Result<Option<Self>> {
        let text = serde_json::to_string(self)?;
        let Cow::Owned(masked_text) = secrets::mask(&text) else {
            return Ok(None);
        };
        let mut masked: Self = serde_json::from_str(&masked_text)?;
        // These two fields are never stored, so the way through JSON has lost them.
        let code = &mut masked.contents.code;
        code.asked.clone_from(&self.contents.code.asked);
        code.left_out.clone_from(&self.contents.code.left_out);
        Ok(Some(masked))
    }

    /// Whether every shard, or share of the benchmarks, has a run with at least one round. That
    /// also holds if no shard has, as in a result that was never split. The judge warns of a
    /// setting that matches nothing only then, since it may be meant for a missing shard.
    pub fn has_all_shards(&self) -> bool {
        let timed: BTreeSet<Shard> = self
            .runs
            .iter()
            .filter(|run| run.rounds > 0)
            .filter_map(|run| run.shard)
            .collect();
        timed.first().is_none_or(|shard| shard.count == timed.len())
    }
}

/// Whether the file at `path` starts as a result does, even if it is laid out anew, cut short or a
/// little damaged. `-o` may replace such a file with a new result, and must not replace a user's
/// other files.
pub fn is_result_file(path: &Path) -> bool {
    const START: &str = r#"{"format":{"kind":"result""#;
    const START_WITH_SORTED_KEYS: &str = r#"{"bisections":["#;
    const MOST_DAMAGED_LETTERS: usize = 2;
    let head = files::head_of(path).unwrap_or_default();
    let start: String = head
        .chars()
        .filter(|letter| !letter.is_whitespace())
        .take(START.len())
        .collect();
    let is_whole_or_cut_short = !start.is_empty() && START.starts_with(&start);
    is_whole_or_cut_short
        || strsim::levenshtein(&start, START) <= MOST_DAMAGED_LETTERS
        || start.starts_with(START_WITH_SORTED_KEYS)
}
