//! Reads other tools' files, and CSV, into samples. Of the workspace's crates, it uses only
//! `model`.
//!
//! A file is recognised by its content. Samples taken back to back are not independent, so another
//! tool's file gives one value for each metric: the median where it can be had, else the mean.

mod csv;
mod detect;
mod disk;
mod gbench;
mod hyperfine;
mod imported;
mod nsys;
mod nvbench;
mod pytest;
pub mod sides;
#[cfg(test)]
mod tests;
mod torch;

use std::path::Path;

use anyhow::Result;
use model::files;
use model::result::Record;

pub use detect::{is_own_format, parse};
pub use disk::{files_ending, json_files, read_text};
pub use imported::{Imported, Tool};

/// Reads a file that another tool wrote, whichever of the known tools that is.
pub fn read(path: &Path) -> Result<Imported> {
    parse(&read_text(path)?, path)
}

/// Reads one of cuda-compare's stored results, or a CSV of samples as if it were one.
pub fn read_result(path: &Path) -> Result<Record> {
    let text = files::read_text(path, files::DATA_LIMIT)?;
    if text.trim_start().starts_with('{') {
        Record::parse(&text, path)
    } else {
        csv::parse(&text, path)
    }
}
