//! The results whose pages are tested. All are from real GPUs.

use super::*;

/// A result, in a lab of its own.
pub struct Case {
    pub lab: Lab,
    /// The command line that reports on it.
    pub command: String,
}

impl Case {
    /// The result that a lab holds as `result.json`.
    fn in_lab(lab: Lab) -> Self {
        let command = "report result.json".into();
        Self { lab, command }
    }

    /// A result in `tests/data`, which may be gzipped.
    fn stored(path: &str) -> Self {
        let lab = Lab::empty();
        lab.run_shell(&format!(
            "gzip -dcf <'{PACKAGE}/tests/data/{path}' >result.json"
        ));
        Self::in_lab(lab)
    }

    /// Runs the command with more arguments.
    pub fn report(&self, arguments: &str) -> Outcome {
        self.lab
            .run(&format!("{} {arguments}", self.command))
            .exits(0)
    }
}

/// The built-in probes in six cells, on an H200. Some cells ran fewer rounds than others.
pub fn probes() -> Case {
    Case::stored("released-2/h200-default.json.gz")
}

/// A solver on an H200. One cell loses its overlap, and another replaces a kernel.
pub fn lost_overlap() -> Case {
    Case::stored("released-2/h200-slow-start.json.gz")
}

/// A solver on an H100. The loop in `rows` is no longer unrolled, and `orbit` has lost its fused
/// multiply-adds. The kernel `clear` is as it was.
pub fn slower_kernels() -> Case {
    Case::stored("h100-causes.json")
}

/// A script on an H200, in two environments that differ only in the package transformers. The second
/// release measured it, and did not record that difference.
pub fn transformers() -> Case {
    Case::stored("released-2/h200-transformers.json.gz")
}

/// A check of kernels on an H200, in which 13.0 miscompiles `peak`.
pub fn wrong_kernel() -> Case {
    Case::stored("real/wrong-kernel.json.gz")
}

/// The same script under two later releases of transformers, in a result that names them.
pub fn named_packages() -> Case {
    Case::stored("real/transformers.json.gz")
}

/// Probes on an H200 that differ only in a setting.
pub fn sweeps() -> Case {
    Case::stored("real/sweeps.json.gz")
}

/// A program on an H200 that needs more memory in one cell, for its kernel's stack.
pub fn memory() -> Case {
    Case::stored("real/memory.json.gz")
}

/// A server under a load on an H200, with one slower operator.
pub fn server() -> Case {
    Case::stored("real/server.json.gz")
}

#[test]
fn no_stored_result_names_a_folder_of_the_machine_that_made_it() {
    let data = format!("{PACKAGE}/tests/data");
    let all = Lab::empty().run_shell(&format!(
        "gzip -dc '{data}'/real/*.gz '{data}'/released-2/*.gz"
    ));
    for folder in ["/tmp/", "/work/", "/root/", "/home/"] {
        assert!(!all.contains(folder), "a result holds {folder}");
    }
}
