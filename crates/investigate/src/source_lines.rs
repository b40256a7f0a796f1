//! Finds the source lines of loops by building once more with `-lineinfo`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use build::plan::Plan;
use itertools::Itertools;
use model::code::Code;
use toolkits::Store;

const LINE_INFO: &str = "-lineinfo";

/// Adds source lines to the loops in `code`, so that a report or a patch can point at the loop that
/// changed. It builds `plan` again with `-lineinfo` at `destination`, but only the cells in which a
/// cause of a change lies in a loop whose line is not known.
pub fn add_source_lines(
    code: &mut Code,
    mut plan: Plan,
    store: &Store,
    destination: &Path,
) -> Result<()> {
    let causes = judge::explain::explain(&plan.design, code, &[], &[]).causes;
    let cells = causes
        .iter()
        .filter(|cause| cause.lacks_line)
        .filter_map(|cause| plan.design.cell(&cause.cell))
        .collect_vec();
    plan.variants
        .retain(|variant| cells.iter().any(|cell| variant.builds(cell)));
    // The built-in probes are not the user's code, and are not built again.
    plan.modules.retain(|module| !module.built_in);
    if plan.variants.is_empty() || (plan.modules.is_empty() && plan.programs.is_empty()) {
        return Ok(());
    }
    for variant in &mut plan.variants {
        variant.flags.push(LINE_INFO.into());
    }
    let bundle = build::build(&plan, store, destination)?;
    copy_regions(&bundle.manifest.contents.code, code);
    Ok(())
}

/// Gives each kernel in `code` the loops, with their source lines, that it has in `annotated`, a
/// second build with `-lineinfo`. A kernel whose instructions differ between the two stays as it
/// is, since those lines would be of other code.
fn copy_regions(annotated: &Code, code: &mut Code) {
    let regions_by_kernel: HashMap<_, _> = annotated
        .builds
        .iter()
        .flat_map(|build| &build.binary.kernels)
        .map(|kernel| ((&kernel.name, &kernel.digest), &kernel.regions))
        .collect();
    for build in &mut code.builds {
        for kernel in &mut build.binary.kernels {
            if let Some(regions) = regions_by_kernel.get(&(&kernel.name, &kernel.digest)) {
                kernel.regions.clone_from(regions);
            }
        }
    }
}
