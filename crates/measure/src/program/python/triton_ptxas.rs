//! Proves that Triton compiled with the ptxas that a cell asks for. Triton silently takes its own
//! if that one does not run, and for Blackwell it reads another variable.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use environments::PythonEnvironment;
use itertools::Itertools;
use model::cell::Cell;
use model::cuda::Version;
use model::design::Design;
use model::python::Interpreter;
use walkdir::WalkDir;

use super::cuda_files::cuda_files;

const BLACKWELL_VARIABLE: &str = "TRITON_PTXAS_BLACKWELL_PATH";
/// The variables that tell Triton which ptxas to use.
pub const VARIABLES: [&str; 2] = ["TRITON_PTXAS_PATH", BLACKWELL_VARIABLE];

/// The ptxas in a wheel that the cell swaps into its Python environment, if there is one. Triton
/// must be pointed to it, or it would use its own.
pub fn of_swapped_wheel(
    interpreter: &Interpreter,
    python_environment: &PythonEnvironment,
) -> Option<PathBuf> {
    let layers = interpreter.layers.iter();
    let swapped = layers.flat_map(|layer| &layer.swapped).collect_vec();
    cuda_files(&python_environment.packages())
        .into_iter()
        .rfind(|file| file.path.ends_with("bin/ptxas") && swapped.contains(&&file.package))
        .map(|file| file.path)
}

/// Fails if a cell asks for a ptxas, by a variable or as the one `of_wheel`, and Triton did not use
/// it. `cache` has what Triton compiled in the cell's first run, which started in `start_folder`.
/// The cell would otherwise seem to measure a ptxas that never ran.
pub fn check(
    design: &Design,
    cell: &Cell,
    of_wheel: Option<PathBuf>,
    cache: &Path,
    start_folder: &Path,
) -> Result<()> {
    let mut wanted = VARIABLES
        .iter()
        .filter_map(|name| cell.env.get(*name))
        .map(|path| start_folder.join(path))
        .collect_vec();
    wanted.extend(of_wheel);
    if wanted.is_empty() {
        return Ok(());
    }
    let releases: Vec<Version> = wanted.iter().map(|ptxas| release_of(ptxas)).try_collect()?;

    let cubins = cubins_in(cache);
    // That Triton compiled nothing matters only if the cells are meant to differ in ptxas.
    ensure!(
        !cubins.is_empty() || !is_ptxas_compared(design, cell),
        "the swap of ptxas did not take effect: Triton compiled no kernel"
    );
    for cubin in cubins {
        let makers = machine_code::cubin_releases(&fs_err::read(&cubin)?);
        if let Some(other) = makers.iter().find(|maker| !releases.contains(maker)) {
            bail!(
                "the swap of ptxas did not take effect: Triton compiled `{}` with {other}, and not \
                 with {}; on Blackwell, set {BLACKWELL_VARIABLE} too",
                cubin.file_stem().unwrap_or_default().display(),
                releases[0],
            );
        }
    }
    Ok(())
}

/// Whether `cell` names Triton's ptxas in a variable in which the design's cells differ. If so, a
/// run in which Triton compiled nothing has not tested what is being compared.
fn is_ptxas_compared(design: &Design, cell: &Cell) -> bool {
    for name in VARIABLES {
        let mut values = design.cells.iter().map(|cell| cell.env.get(name));
        if cell.env.contains_key(name) && !values.all_equal() {
            return true;
        }
    }
    false
}

/// The cubins in a folder, at any depth.
fn cubins_in(folder: &Path) -> Vec<PathBuf> {
    WalkDir::new(folder)
        .into_iter()
        .flatten()
        .map(|entry| entry.into_path())
        .filter(|path| path.extension() == Some("cubin".as_ref()))
        .collect()
}

/// The CUDA release of a ptxas. It fails if that does not run, since Triton then ignores it.
fn release_of(ptxas: &Path) -> Result<Version> {
    ask_for_release(ptxas).with_context(|| {
        format!(
            "the swap of ptxas did not take effect: {} does not run here",
            ptxas.display()
        )
    })
}

/// The CUDA release of a ptxas, to check Triton's cubins against. It runs `ptxas --version`, which
/// prints a line like `Cuda compilation tools, release 12.4, V12.4.99`.
fn ask_for_release(ptxas: &Path) -> Option<Version> {
    let output = Command::new(ptxas).arg("--version").output().ok()?;
    if !output.status.success() {
        return None;
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let (_, rest) = text.split_once("release ")?;
    rest.split(',').next()?.trim().parse().ok()
}
