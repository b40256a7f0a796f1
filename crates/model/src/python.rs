//! How a Python environment is found or made, on whichever machine needs it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A Python environment: one that exists, one that is made, or packages laid over one that exists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interpreter {
    /// An existing environment's folder, an interpreter, or the name of one on `PATH`. It is never
    /// changed.
    pub existing: Option<PathBuf>,
    /// The version of Python, for an environment that is made.
    pub version: Option<String>,
    /// The sets of packages that are installed, each over the one before.
    pub layers: Vec<Layer>,
}

/// A set of packages that is installed over an environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    /// A digest of the files that it installed, which names it in the cache.
    pub key: String,
    /// The packages that it adds or replaces, as `NAME==VERSION` or `NAME @ URL`.
    pub pins: Vec<String>,
    /// The options of `uv pip install` that say where those come from, with any secret masked.
    #[serde(default)]
    pub indexes: Vec<String>,
    /// The bundle's folder with the installed files of its local packages, which no index has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_packages: Option<String>,
    /// The names of the packages that the layer is there to swap.
    pub swapped: Vec<String>,
}

impl Interpreter {
    /// What a machine must have to run in this environment, in words for the user.
    pub fn needs(&self) -> Vec<String> {
        let mut needs = Vec::new();
        if let Some(existing) = &self.existing {
            needs.push(format!("the Python environment {}", existing.display()));
        }
        // Each layer is a set of packages that must be installed on that machine.
        if !self.layers.is_empty() {
            needs.push("uv with its package index".into());
        }
        needs
    }
}
