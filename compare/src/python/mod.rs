//! Python environments: the user's own, and those that are made in the cache.

mod indexes;
mod layers;
mod located;
mod mirror;
pub mod packages;
mod pip_settings;
mod requirements;
mod resolve;
mod uv;

use std::path::PathBuf;

pub use layers::{FOLDER, carry_local_packages, in_cache, made_here};
pub use located::{Located, write_command};
pub use resolve::Resolver;
pub use uv::Uv;

/// What a matrix asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recipe {
    pub existing: Option<PathBuf>,
    pub version: Option<String>,
    pub steps: Vec<Step>,
}

/// What one layer of an environment installs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// Arguments for `uv pip install`.
    pub install: Vec<String>,
    /// A lock file of uv's, whose packages come first.
    pub lock: Option<PathBuf>,
    /// Whether its packages may go unused.
    pub is_tentative: bool,
}
