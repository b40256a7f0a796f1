//! A whole result, as it is stored.

use super::bisection::Bisection;
use super::run::Run;
use super::shard::Shard;
use crate::bundle::Contents;
use crate::design::Design;
use crate::stored::{Stamp, Stored};
use crate::{files, secrets};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "cuda-compare result")]
pub struct Record {
    pub format: Stamp,
    pub design: Design,
    pub contents: Contents,
    /// A digest of the files that were measured.
    pub bundle: Option<String>,
    /// One for each GPU, or for each shard on it. A comparison never spans two.
    pub runs: Vec<Run>,
    /// Where the cells are the candidates of a search: one for each thing that was searched for.
    pub bisections: Vec<Bisection>,
}

impl Record {
    pub fn new(design: Design) -> Self {
        Self { format: Self::new_stamp(), design, ..Self::default() }
    }

    /// A copy without the passwords and tokens of its URLs, or `None` if it holds none.
    pub fn masked(&self) -> serde_json::Result<Option<Self>> {
        let text = serde_json::to_string(self)?;
        let Cow::Owned(text) = secrets::mask(&text) else { return Ok(None) };
        let mut masked: Self = serde_json::from_str(&text)?;
        // These two are never stored.
        masked.contents.code.asked.clone_from(&self.contents.code.asked);
        masked.contents.code.left_out.clone_from(&self.contents.code.left_out);
        Ok(Some(masked))
    }

    pub fn has_all_shards(&self) -> bool {
        let timed = self.runs.iter().filter(|run| run.rounds > 0).filter_map(|run| run.shard);
        let timed: BTreeSet<Shard> = timed.collect();
        timed.first().is_none_or(|shard| shard.count == timed.len())
    }
}

/// Whether the file starts as a result does, even if it is laid out anew, cut short or a little damaged.
pub fn is_at(path: &Path) -> bool {
    const START: &str = r#"{"format":{"kind":"result""#;
    const START_WITH_SORTED_KEYS: &str = r#"{"bisections":["#;
    let head = files::head_of(path).unwrap_or_default();
    let start: String = head.chars().filter(|letter| !letter.is_whitespace()).take(START.len()).collect();
    !start.is_empty() && START.starts_with(&start)
        || strsim::levenshtein(&start, START) <= 2
        || start.starts_with(START_WITH_SORTED_KEYS)
}
