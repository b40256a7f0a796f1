//! Where the device code of a program's cell came from.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bundle::Installed;
use crate::cell::CellId;
use crate::code::{Code, Kernel, names};

/// A file with device code that a cell runs with, beside the binaries whose machine code is compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CodeFile {
    /// Its path in the project, or else its file name.
    pub name: String,
    pub maker: Maker,
    pub sha256: String,
    /// Their readable names. Those of the toolkit's libraries and of very large files are not read.
    pub kernels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Maker {
    /// The cell's own build made it, as it may a file of PTX.
    Build,
    /// It is one of the toolkit's libraries, such as cuBLAS or NVRTC.
    Toolkit,
    /// It existed before the build.
    Prebuilt,
}

impl CodeFile {
    /// Whether it is one of the libraries that compile kernels while a program runs.
    pub fn compiles_kernels(&self) -> bool {
        compiles_kernels(&self.name)
    }
}

/// The same, by a library's file name.
pub fn compiles_kernels(library: &str) -> bool {
    library.starts_with("libnvrtc.") || library.starts_with("libnvJitLink.")
}

/// Finds the files that hold a kernel, by the name that a trace gives it.
pub struct KernelIndex<'a> {
    installed: &'a Installed,
    compiled: HashMap<String, Vec<&'a Kernel>>,
    in_files: HashMap<String, &'a CodeFile>,
}

impl<'a> KernelIndex<'a> {
    /// Traces name kernels as `baseline` does.
    pub fn new(code: &'a Code, installed: &'a Installed, cell: &CellId, baseline: &CellId) -> Self {
        let renamed = code.baseline_names(baseline, cell);
        let mut compiled: HashMap<String, Vec<&Kernel>> = HashMap::new();
        let own_builds = code.builds_of(cell).filter(|build| installed.binaries.contains_key(&build.library));
        for kernel in own_builds.flat_map(|build| &build.binary.kernels) {
            for name in spellings(renamed.get(&kernel.name).unwrap_or(&kernel.name)) {
                compiled.entry(name).or_default().push(kernel);
            }
        }
        let mut in_files = HashMap::new();
        for file in &installed.other_code {
            in_files.extend(file.kernels.iter().flat_map(|name| spellings(name)).map(|name| (name, file)));
        }
        Self { installed, compiled, in_files }
    }

    /// Its machine code in the cell's binaries, for each architecture.
    pub fn compiled(&self, kernel: &str) -> &[&'a Kernel] {
        self.compiled.get(kernel).map_or(&[], Vec::as_slice)
    }

    pub fn file(&self, kernel: &str) -> Option<&'a CodeFile> {
        self.in_files.get(kernel).copied()
    }

    /// The toolkit's libraries that hold or compile kernels.
    pub fn toolkit_libraries(&self) -> impl Iterator<Item = &'a CodeFile> {
        self.installed.other_code.iter().filter(|file| file.maker == Maker::Toolkit)
    }

    /// Whether the cell's build or its toolkit supplied the kernel, so that the cell can have changed it.
    pub fn is_of_the_cell(&self, kernel: &str) -> bool {
        match self.file(kernel) {
            Some(file) => file.maker != Maker::Prebuilt,
            None => !self.compiled(kernel).is_empty() || self.toolkit_libraries().next().is_some(),
        }
    }
}

/// A kernel with C linkage is traced without its parameters.
fn spellings(name: &str) -> Vec<String> {
    let short = names::short(name);
    if short == name { vec![short] } else { vec![name.to_owned(), short] }
}
