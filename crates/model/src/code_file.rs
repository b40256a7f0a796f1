//! The files with device code that a program runs with, apart from the binaries that are compared.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A file with device code that a cell runs with, beside the binaries whose machine code is
/// compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CodeFile {
    /// Its path in the project, or else its file name.
    pub name: String,
    /// Where it came from.
    pub maker: CodeOrigin,
    /// The SHA-256 of its contents.
    pub sha256: String,
    /// The readable names of its kernels. Those of the toolkit's libraries and of very large files
    /// are not read.
    pub kernels: Vec<String>,
}

/// Where a file with device code came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CodeOrigin {
    /// The cell's own build made it, as it may make a file of PTX.
    Build,
    /// It is one of the toolkit's libraries, such as cuBLAS or NVRTC.
    Toolkit,
    /// It existed before the build.
    Prebuilt,
}

impl CodeFile {
    /// Whether the file is one of the libraries that compile kernels while a program runs.
    pub fn compiles_kernels(&self) -> bool {
        compiles_kernels(&self.name)
    }
}

/// Whether the library with this file name compiles kernels while a program runs.
pub fn compiles_kernels(library: &str) -> bool {
    library.starts_with("libnvrtc.") || library.starts_with("libnvJitLink.")
}
