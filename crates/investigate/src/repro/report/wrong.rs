//! The text of the bug report on a kernel that computes a wrong result.

use itertools::Itertools;
use model::cell::Cell;
use model::code::names;
use model::result::{Finding, Party};

use super::markup::{escape, fenced, list, table};
use super::system::machine_facts;
use crate::repro::wrong::WrongKernel;

/// The finding in one line.
pub fn summary(kernel: &WrongKernel) -> String {
    format!(
        "{} computes a wrong result with {}, and the right one with {}",
        names::short(&kernel.check.kernel),
        build_name(kernel.wrong),
        build_name(kernel.right)
    )
}

/// Writes `REPORT.md`. `printed` is what the reproducer's script prints.
pub fn render(kernel: &WrongKernel, printed: &str, with_data: bool) -> String {
    let (command, method) = if kernel.blame.party == Party::Compiler {
        (
            "./run.sh WRONG_NVCC",
            "It assembles `kernel.ptx` as usual, and with `-Xptxas=-O0`",
        )
    } else {
        (
            "./run.sh WRONG_NVCC RIGHT_NVCC",
            "It assembles `kernel.ptx` with the first nvcc, and `expected.ptx` with the second",
        )
    };
    let input = if with_data {
        "the program's own"
    } else {
        "made-up"
    };
    let mut facts = machine_facts(kernel.run);
    facts.push(format!(
        "Found with cuda-compare {}",
        kernel.record.format.tool
    ));
    let mut blocks = vec![
        format!("# {}", escape(&summary(kernel))),
        escape(&format!(
            "When the program launches the kernel, {}. {}",
            kernel.difference_from_right(),
            kernel.blame
        )),
        "## Steps to reproduce".into(),
        fenced("sh", command),
        format!(
            "{method}. It then runs both on the same {input} input, which `launch.txt` describes."
        ),
        "## Expected and actual values".into(),
        fenced("text", printed),
        "## Releases".into(),
        table(["build", "result"], releases(kernel)),
        "## System".into(),
        list(facts),
    ];
    let toolchains = [kernel.wrong, kernel.right]
        .into_iter()
        .filter_map(|cell| cell.toolchain.as_ref());
    for text in toolchains.map(|toolchain| &toolchain.compiler_text).dedup() {
        blocks.push(fenced("text", &format!("$ nvcc --version\n{text}")));
    }
    blocks.join("\n\n") + "\n"
}

/// A cell's compiler and flags, as a reader outside the project would name them.
fn build_name(cell: &Cell) -> String {
    match &cell.toolchain {
        Some(toolchain) => {
            let compiler = format!("nvcc {}", toolchain.compiler);
            std::iter::once(&compiler).chain(&cell.flags).join(" ")
        }
        None => cell.id.to_string(),
    }
}

/// A row for each cell of the result of which it is known whether the kernel is right in it.
fn releases(kernel: &WrongKernel) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    for cell in &kernel.record.design.cells {
        let verdict = match is_right_in(kernel, cell) {
            Some(true) => "right",
            Some(false) => "wrong",
            None => continue,
        };
        rows.push([build_name(cell), verdict.into()]);
    }
    rows
}

/// Whether the kernel is right in a cell, by how that compared with either of the report's two.
fn is_right_in(kernel: &WrongKernel, cell: &Cell) -> Option<bool> {
    if cell.id == kernel.right.id || cell.id == kernel.wrong.id {
        return Some(cell.id == kernel.right.id);
    }
    for verification in &kernel.run.benchmarks[kernel.benchmark].verifications {
        let check = verification
            .kernels
            .iter()
            .find(|own| own.kernel == kernel.check.kernel);
        let (true, Some(check)) = (verification.cell == cell.id, check) else {
            continue;
        };
        let agrees = matches!(check.finding, Finding::Identical | Finding::Rounding { .. });
        let differs = matches!(check.finding, Finding::Material { .. });
        if verification.baseline == kernel.right.id && (agrees || differs) {
            return Some(agrees);
        }
        if verification.baseline == kernel.wrong.id && agrees {
            return Some(false);
        }
    }
    None
}
