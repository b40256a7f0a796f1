//! Describes what a build would do, without doing it.

use anyhow::Result;
use itertools::iproduct;
use model::cell::Cell;
use model::files::without_dots;
use model::quantity::count;
use toolkits::Store;

use super::job::Job;
use super::program::{Builder, by_hand};
use super::programs::check_source;
use crate::matrix::Program;
use crate::plan::Plan;
use crate::snapshot::Snapshots;

/// The text for `--dry-run`: the plan's cells, and the commands that would build them.
pub fn dry_run(plan: &Plan, store: &Store) -> Result<String> {
    let mut lines = vec![format!("{}:", count(plan.design.cells.len(), "cell"))];
    for cell in &plan.design.cells {
        lines.push(cell_line(cell, plan));
    }
    for (variant, module) in iproduct!(&plan.variants, &plan.modules) {
        lines.push(format!("\n# {}: {}", variant.name(), module.name));
        match Job::new(variant, module, plan, store) {
            Ok(job) => lines.extend(job.shell_lines()),
            Err(problem) => lines.push(format!("# {}", problem.reason())),
        }
    }
    let snapshots = Snapshots::new(store.cache_dir(), None);
    for program in plan.programs.iter().filter(|program| program.is_built()) {
        lines.extend(program_lines(program, plan, &snapshots, store)?);
    }
    Ok(lines.join("\n") + "\n")
}

/// The line that `--dry-run` prints for a cell, with its name, its toolchain and its variables.
fn cell_line(cell: &Cell, plan: &Plan) -> String {
    let mut facts = Vec::new();
    if let Some(toolchain) = &cell.toolchain {
        facts.push(format!(
            "nvcc {}, runtime {}",
            toolchain.compiler, toolchain.runtime
        ));
        facts.push(format!("host compiler {}", toolchain.host_compiler));
        facts.extend(toolchain.targets.iter().map(ToString::to_string));
    }
    for (name, value) in &cell.env {
        facts.push(format!("{name}={value}"));
    }
    if cell.id == plan.design.baseline {
        facts.push("the baseline".into());
    }
    format!("  {}: {}", cell.id, facts.join(", "))
}

/// The lines that `--dry-run` prints to show how a program would be built by hand. They have a
/// heading for each variant, which is a build that several cells may share.
fn program_lines(
    program: &Program,
    plan: &Plan,
    snapshots: &Snapshots,
    store: &Store,
) -> Result<Vec<String>> {
    check_source(program, plan, snapshots)?;
    let (snapshot, source) = snapshots.holding(&program.source_in(&plan.matrix_folder))?;
    let original = without_dots(&snapshot.origin.join(&source));
    let mut lines = Vec::new();
    for variant in &plan.variants {
        lines.push(format!(
            "\n# {}: {}, in a copy of {}",
            variant.name(),
            program.name.0,
            original.display()
        ));
        match &variant.tools {
            Ok(tools) => {
                let builder = Builder {
                    program,
                    snapshot: &snapshot,
                    source: &source,
                    variant,
                    tools,
                    python: None,
                    plan,
                    store,
                };
                // If the project asks for the cell's architectures itself, the commands need not.
                let has_own_targets = by_hand::names_its_targets(&builder);
                lines.extend(by_hand::commands(&builder, has_own_targets)?);
            }
            Err(reason) => lines.push(format!("# {reason}")),
        }
    }
    Ok(lines)
}
