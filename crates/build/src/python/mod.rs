//! Works out which packages each Python environment of a matrix holds.

mod mirror;
mod requirements;
mod resolve;

use std::path::PathBuf;

pub use resolve::Resolver;

/// How to make one environment, as a matrix asks for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EnvironmentRecipe {
    /// The user's environment or interpreter to start from. With none, a new one is made.
    pub existing: Option<PathBuf>,
    /// The version of Python, for a new environment.
    pub version: Option<String>,
    /// What to install, each in a layer over the one before.
    pub steps: Vec<Step>,
}

/// What one layer of an environment installs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// Arguments for `uv pip install`.
    pub install: Vec<String>,
    /// A lock file of uv's, whose packages come first.
    pub lock: Option<PathBuf>,
    /// Whether its packages may go unused without that being an error.
    pub is_tentative: bool,
}
