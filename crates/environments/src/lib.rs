//! Python environments on this machine: the user's own, and those that uv makes in the cache.
//!
//! The `build` crate works out what an environment holds. The `measure` crate makes it again from
//! that list, where a bundle is measured on another machine.

mod environment;
mod indexes;
mod layers;
pub mod packages;
mod pip_settings;
mod uv;
mod uv_settings;

pub use environment::{PythonEnvironment, write_command};
pub use indexes::Indexes;
pub use layers::{Draft, FOLDER, carry_local_packages, find_or_recreate, in_cache};
pub use uv::Uv;
pub use uv_settings::indexes_in_uv_files;
