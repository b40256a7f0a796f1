//! Reads ELF, fatbins and SASS into figures and diffs. It uses only `model`.
//!
//! [`read`], [`listing`] and [`changed_kernels`] run a toolkit's cuobjdump. The rest reads only the file.

mod binary;
mod cubin;
mod diffs;
mod dump;
pub mod elf;
mod embedded;
mod fatbin;
mod flow;
#[cfg(fuzzing)]
pub mod fuzzing;
mod instruction;
mod lines;
mod listing;
mod normalise;
mod ptx;
mod ptxas_log;
#[cfg(test)]
mod real_nvcc;
mod unit;

pub use binary::read;
pub use cubin::releases as cubin_releases;
pub use diffs::{Side, changed_kernels, diff};
pub use dump::Cuobjdump;
pub use embedded::{embedded, kernel_names};
pub use listing::{Form, listing};
pub use ptx::Ptx;
pub use unit::{Cubin, Entry, Unit, units};
