//! Reads a build's binaries to see that the cell's compilers and architecture made them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cuda_shim::recipe;
use itertools::Itertools;
use machine_code::elf;
use model::cuda::{Target, Version, runs_on};

use super::builder::Builder;
use super::stand_in::StandIn;
use crate::plan::HostChoice;

pub const REMEDY: &str = "Have the build call plain `nvcc`, or $NVCC";

/// The error says what did not take effect, and what to change.
pub fn confirm(binaries: &[&PathBuf], builder: &Builder, stand_in: &StandIn) -> Result<(), String> {
    if binaries.is_empty() {
        return Err("the build made no executable or shared library with CUDA code in its folder; \
                    check `options`, `folder` or `build`"
            .into());
    }
    for binary in binaries {
        let name = binary.file_name().unwrap_or_default().display();
        device_code(binary, builder).map_err(|complaint| format!("{name} {complaint}. {REMEDY}"))?;
        host_code(binary, builder, stand_in).map_err(|complaint| format!("{name} {complaint}"))?;
    }
    Ok(())
}

/// Libraries that were linked in may add code from other compilers, so the cell's need only be there.
pub fn compiler(binary: &Path, builder: &Builder) -> Result<(), String> {
    let wanted = builder.tools.ptxas.unwrap_or(builder.tools.toolkit.version).release();
    let found = machine_code::embedded(binary).map_err(|error| format!("cannot be read: {error:#}"))?;
    // Machine code names the ptxas that made it, and PTX alone only its dialect.
    let machine_code = found.targets.iter().any(|target| matches!(target, Target::MachineCode(_)));
    let agrees =
        |found: &Version| if machine_code { found.release() == wanted } else { found.major == wanted.major };
    if !found.compilers.iter().any(agrees) {
        return Err(format!("was built by nvcc {}, not {wanted}", found.compilers.iter().join(" and ")));
    }
    Ok(())
}

fn device_code(binary: &Path, builder: &Builder) -> Result<(), String> {
    compiler(binary, builder)?;
    let tools = builder.tools;
    let found = machine_code::embedded(binary).map_err(|error| format!("cannot be read: {error:#}"))?;
    let is_served = |wanted: &&Target| {
        found.targets.iter().any(|found| match (*found, **wanted) {
            (Target::MachineCode(code), Target::MachineCode(gpu)) => runs_on(code, gpu.sm),
            (found, wanted) => found == wanted,
        })
    };
    let is_enough = tools.targets_are_guessed && tools.targets.iter().any(|it| is_served(&it));
    match tools.targets.iter().find(|target| !is_served(target)) {
        Some(missing) if !is_enough && !recipe::sets_targets(&builder.variant.flags) => {
            Err(format!("has code for {}, but not for {missing}", found.targets.iter().join(", ")))
        }
        _ => Ok(()),
    }
}

fn host_code(binary: &Path, builder: &Builder, stand_in: &StandIn) -> Result<(), String> {
    // Stripping can remove the compilers' names, and then there is nothing to go by.
    let named = elf::section(binary, ".comment").and_then(|section| section.read().ok());
    if let (Some(named), Some(host)) = (named, &builder.tools.host)
        && builder.tools.host_choice == HostChoice::Named
        && !String::from_utf8_lossy(&named).contains(&host.version)
    {
        return Err(format!(
            "was not built by the matrix's `host_compiler`, {}. Have the build use $CXX",
            host.version
        ));
    }
    if elf::section(binary, ".dynamic").is_some()
        && let (Some(_), Some(runtime)) = (&stand_in.recipe.runtime, &builder.tools.runtime)
        && !elf::needed(binary).is_ok_and(|needed| needed.contains(&runtime.soname))
    {
        return Err(format!(
            "does not load the cell's runtime, {}. Have the build link with nvcc",
            runtime.soname
        ));
    }
    Ok(())
}

/// `linked` holds all that a linker opened.
pub fn runtime(linked: &BTreeSet<PathBuf>, Builder { tools, .. }: &Builder) -> Result<(), String> {
    let own = tools.toolkit.library_dirs().into_iter().chain([tools.toolkit.root.clone()]);
    let own = own.chain(tools.runtime.iter().map(|it| it.library.clone()));
    let own = own.filter_map(|it| it.canonicalize().ok()).collect_vec();
    let is_runtime =
        |path: &&PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"libcudart"));
    match linked.iter().filter(is_runtime).find(|path| !own.iter().any(|it| path.starts_with(it))) {
        Some(other) => Err(format!(
            "the build linked {}, which is not the cell's runtime. Have it link from $CUDA_HOME/lib64",
            other.display()
        )),
        None => Ok(()),
    }
}
