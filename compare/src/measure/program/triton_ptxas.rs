//! Proves that Triton compiled with the ptxas that a cell asks for. Triton silently takes its own if that one does
//! not run, and for Blackwell it reads another variable.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use model::cell::Cell;
use model::cuda::Version;
use model::design::Design;
use model::python::Interpreter;
use walkdir::WalkDir;

use super::imports::cuda_files;
use crate::python::Located;

pub const VARIABLES: [&str; 2] = ["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"];

/// The ptxas of a wheel that one of the environment's layers swaps in.
pub fn of_swapped_wheel(interpreter: &Interpreter, located: &Located) -> Option<PathBuf> {
    let is_swapped =
        |package: &String| interpreter.layers.iter().any(|layer| layer.swapped.contains(package));
    let mut files = cuda_files(&located.packages()).into_iter();
    files.rfind(|file| file.path.ends_with("bin/ptxas") && is_swapped(&file.package)).map(|file| file.path)
}

/// `cache` is where Triton has put what it compiled in the cell's first run, which started in `run_folder`.
pub fn check(
    design: &Design,
    cell: &Cell,
    of_wheel: Option<PathBuf>,
    cache: &Path,
    run_folder: &Path,
) -> Result<()> {
    let by_variable =
        VARIABLES.iter().filter_map(|name| cell.env.get(*name)).map(|path| run_folder.join(path));
    let wanted = by_variable.chain(of_wheel).collect_vec();
    if wanted.is_empty() {
        return Ok(());
    }
    let releases: Vec<Version> = wanted.iter().map(|ptxas| release_of(ptxas)).try_collect()?;

    let is_cubin = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "cubin");
    let cubins = WalkDir::new(cache)
        .into_iter()
        .flatten()
        .map(|entry| entry.into_path())
        .filter(is_cubin)
        .collect_vec();
    let is_compared = |name: &&str| !design.cells.iter().map(|cell| cell.env.get(*name)).all_equal();
    ensure!(
        !cubins.is_empty() || !VARIABLES.iter().filter(|name| cell.env.contains_key(**name)).any(is_compared),
        "the swap of ptxas did not take effect: Triton compiled no kernel"
    );
    for cubin in cubins {
        let makers = machine_code::cubin_releases(&fs_err::read(&cubin)?);
        if let Some(other) = makers.iter().find(|maker| !releases.contains(maker)) {
            bail!(
                "the swap of ptxas did not take effect: Triton compiled `{}` with {other}, and not with {}; on \
                 Blackwell, set {} too",
                cubin.file_stem().unwrap_or_default().display(),
                releases[0],
                VARIABLES[1]
            );
        }
    }
    Ok(())
}

fn release_of(ptxas: &Path) -> Result<Version> {
    let output = Command::new(ptxas).arg("--version").output().ok().filter(|output| output.status.success());
    let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let release =
        text.split_once("release ").and_then(|(_, rest)| rest.split(',').next()?.trim().parse().ok());
    release.with_context(|| {
        format!("the swap of ptxas did not take effect: {} does not run here", ptxas.display())
    })
}
