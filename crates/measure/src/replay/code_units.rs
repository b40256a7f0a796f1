//! Finds the units of machine code in a cell's binaries.

use std::path::PathBuf;

use machine_code::Unit;
use model::bundle::Contents;
use model::cell::CellId;
use model::cuda::Gpu;

/// A unit of a cell's code, which the driver loads as one, and where it lies.
pub struct CodeUnit {
    pub workload: String,
    /// The path of its binary within the bundle.
    pub binary: String,
    pub unit: Unit,
}

/// A binary that holds device code, and the workload that it belongs to.
pub struct WorkloadBinary {
    pub workload: String,
    /// Its path within the bundle.
    pub path: String,
}

/// Each of a cell's binaries that holds device code. Its kernels' machine code is read from these,
/// to replay or to change it.
pub fn binaries(contents: &Contents, cell: &CellId) -> Vec<WorkloadBinary> {
    let mut all = Vec::new();
    for workload in contents.workloads() {
        for path in workload.binaries(cell) {
            all.push(WorkloadBinary {
                workload: workload.name().to_owned(),
                path: path.clone(),
            });
        }
    }
    all
}

/// The units of machine code for this GPU in all of a cell's binaries, each of which the driver
/// loads as one. A replay finds the cell's version of a kernel among them. `locate` turns a path
/// within the bundle into the file to read. A binary that cannot be read has no units.
pub fn code_units(
    contents: &Contents,
    cell: &CellId,
    gpu: &Gpu,
    locate: impl Fn(&str) -> PathBuf,
) -> Vec<CodeUnit> {
    let mut code_units = Vec::new();
    for binary in binaries(contents, cell) {
        for unit in machine_code::units(&locate(&binary.path), gpu.sm).unwrap_or_default() {
            code_units.push(CodeUnit {
                workload: binary.workload.clone(),
                binary: binary.path.clone(),
                unit,
            });
        }
    }
    code_units
}
