//! Finds out where the device code of a program's cell came from.

use std::collections::HashMap;

use crate::bundle::ProgramInCell;
use crate::cell::CellId;
use crate::code::{Code, Kernel, names};

pub use crate::code_file::{CodeFile, CodeOrigin, compiles_kernels};

/// Finds the files that hold a kernel in one cell, by the name that a trace gives the kernel.
pub struct KernelIndex<'a> {
    installed: &'a ProgramInCell,
    /// The kernels of the cell's own binaries, under each name that a trace may give them.
    compiled: HashMap<String, Vec<&'a Kernel>>,
    /// The other file that holds each kernel, under each name that a trace may give the kernel.
    in_files: HashMap<String, &'a CodeFile>,
}

impl<'a> KernelIndex<'a> {
    /// Indexes the kernels of a program that is `installed` in `cell`, so that each kernel in a
    /// trace of it can be followed back to the file that holds its code. A kernel that was renamed
    /// goes by its name in `baseline`, as it does in traces.
    pub fn new(
        code: &'a Code,
        installed: &'a ProgramInCell,
        cell: &CellId,
        baseline: &CellId,
    ) -> Self {
        let baseline_names = code.baseline_names(baseline, cell);
        let own_builds = code
            .builds_of(cell)
            .filter(|build| installed.binaries.contains_key(&build.library));
        let mut compiled: HashMap<String, Vec<&Kernel>> = HashMap::new();
        for kernel in own_builds.flat_map(|build| &build.binary.kernels) {
            let name = baseline_names.get(&kernel.name).unwrap_or(&kernel.name);
            for traced_name in traced_names(name) {
                compiled.entry(traced_name).or_default().push(kernel);
            }
        }
        let mut in_files = HashMap::new();
        for file in &installed.other_code {
            for traced_name in file.kernels.iter().flat_map(|name| traced_names(name)) {
                in_files.insert(traced_name, file);
            }
        }
        Self {
            installed,
            compiled,
            in_files,
        }
    }

    /// The machine code of `kernel` in the cell's own binaries, for each architecture.
    pub fn compiled(&self, kernel: &str) -> &[&'a Kernel] {
        self.compiled.get(kernel).map_or(&[], Vec::as_slice)
    }

    /// The file that holds `kernel`, if that is not one of the cell's own binaries.
    pub fn file(&self, kernel: &str) -> Option<&'a CodeFile> {
        self.in_files.get(kernel).copied()
    }

    /// The toolkit's libraries that hold or compile kernels.
    pub fn toolkit_libraries(&self) -> impl Iterator<Item = &'a CodeFile> {
        self.installed
            .other_code
            .iter()
            .filter(|file| file.maker == CodeOrigin::Toolkit)
    }

    /// Whether the cell's build or its toolkit supplied `kernel`, so that the cell can have changed
    /// it. If no kernel that ran is such, the program's timings say nothing about the cell's
    /// compiler.
    pub fn is_of_the_cell(&self, kernel: &str) -> bool {
        if let Some(file) = self.file(kernel) {
            return file.maker != CodeOrigin::Prebuilt;
        }
        // The kernels of the toolkit's libraries are not listed, so any unknown one may be theirs.
        !self.compiled(kernel).is_empty() || self.toolkit_libraries().next().is_some()
    }
}

/// The names that a trace may give a kernel. One with C linkage is traced without its parameters.
fn traced_names(name: &str) -> Vec<String> {
    let short = names::short(name);
    if short == name {
        vec![short]
    } else {
        vec![name.to_owned(), short]
    }
}
