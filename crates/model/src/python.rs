//! How a Python environment is found or made, on whichever machine needs it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interpreter {
    /// An environment's folder, an interpreter, or the name of one on `PATH`. It is never changed.
    pub existing: Option<PathBuf>,
    /// Of Python, for one that is made.
    pub version: Option<String>,
    /// Each over the last.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    /// A digest of the files that it installed, which names it in the cache.
    pub key: String,
    /// What it adds or replaces, as `NAME==VERSION` or `NAME @ URL`.
    pub pins: Vec<String>,
    /// The options of `uv pip install` that say where those come from, with any secret masked.
    #[serde(default)]
    pub indexes: Vec<String>,
    /// The bundle's folder with the installed files of its local packages, which no index has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_packages: Option<String>,
    /// The packages among those that it is there to swap.
    pub swapped: Vec<String>,
}

impl Interpreter {
    /// What a machine must have for it.
    pub fn needs(&self) -> Vec<String> {
        let existing = self.existing.iter().map(|it| format!("the Python environment {}", it.display()));
        existing.chain((!self.layers.is_empty()).then(|| "uv with its package index".into())).collect()
    }
}
