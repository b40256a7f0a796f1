//! `matrix.toml`, as written: nothing here has been checked against the machine yet.

mod find;
mod keys;
mod parse;
mod programs;
mod python;
mod values;

pub use find::{FILE_NAME, is_source};
pub use keys::{CustomToolkit, Kernels, LATEST, Matrix};
pub use programs::Program;
pub use values::{Flags, Name, ProbePattern};
