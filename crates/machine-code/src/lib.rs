//! Reads ELF, fatbins and SASS into figures and diffs. It uses only `model`.
//!
//! [`read`], [`listing`] and [`largest_diffs`] run a toolkit's cuobjdump. The rest reads only the file.

mod binary;
mod cubin;
mod diffs;
mod dump;
pub mod elf;
mod embedded;
mod fatbin;
mod listing;
mod normalise;
#[cfg(test)]
mod real_nvcc;
mod spills;

pub use binary::read;
pub use diffs::{Side, diff, largest_diffs};
pub use dump::Cuobjdump;
pub use embedded::embedded;
pub use listing::{Form, listing};
