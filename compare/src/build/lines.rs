//! Finds the source lines of loops by building once more with `-lineinfo`, which must leave the code as it is.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use model::code::Code;
use toolkits::Store;

use crate::plan::Plan;

const LINE_INFO: &str = "-lineinfo";

/// Only for the cells in which a cause lies in a loop whose line is not known.
pub fn add_lines(code: &mut Code, mut plan: Plan, store: &Store, destination: &Path) -> Result<()> {
    let causes = judge::explain::explain(&plan.design, code, &[], &[]).causes;
    let cells =
        causes.iter().filter(|it| it.lacks_line).filter_map(|it| plan.design.cell(&it.cell)).collect_vec();
    plan.variants.retain(|variant| cells.iter().any(|cell| variant.builds(cell)));
    plan.modules.retain(|module| !module.built_in);
    if plan.variants.is_empty() || plan.modules.is_empty() && plan.programs.is_empty() {
        return Ok(());
    }
    plan.variants.iter_mut().for_each(|variant| variant.flags.push(LINE_INFO.into()));
    let annotated = super::build(&plan, store, destination)?.manifest.contents.code;
    let kernels = annotated.builds.iter().flat_map(|build| &build.binary.kernels);
    let by_code: HashMap<_, _> = kernels.map(|it| ((&it.name, &it.digest), &it.regions)).collect();
    for kernel in code.builds.iter_mut().flat_map(|build| &mut build.binary.kernels) {
        if let Some(regions) = by_code.get(&(&kernel.name, &kernel.digest)) {
            kernel.regions.clone_from(regions);
        }
    }
    Ok(())
}
