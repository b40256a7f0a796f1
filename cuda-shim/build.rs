//! Compiles the tracer and the replayer, and the built-in cell if there is an nvcc. Without one,
//! the cell is an empty file.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[allow(dead_code, reason = "run-time builds use the rest")]
#[path = "src/recipe.rs"]
mod recipe;

use recipe::{Code, Recipe};

const SHIM: &str = "shim/shim.cu";
const CELL_SOURCES: [&str; 4] = [
    SHIM,
    "probes/launch.cu",
    "probes/kernel.cu",
    "probes/callee.cu",
];
const TRACER_SOURCES: &[&str] = &[
    "tracer/tracer.c",
    "tracer/endings.c",
    "tracer/hold.c",
    "tracer/loads.c",
    "tracer/placement.c",
    "tracer/ranges.c",
    "tracer/ranks.c",
    "tracer/records.c",
    "tracer/capture.c",
    "tracer/capture_graph.c",
    "tracer/capture_launch.c",
    "tracer/capture_link.c",
    "tracer/check.c",
    "tracer/check_orders.c",
    "tracer/driver_call.c",
    "tracer/memory_watch.c",
    "tracer/memory_caller.c",
    "tracer/memory_driver.c",
    "tracer/memory_gauge.c",
    "tracer/memory_ledger.c",
    "tracer/nvtx.c",
    "tracer/seen.c",
    "tracer/steps.c",
    "tracer/warm_up.c",
    "tracer/witness.c",
];
/// The architectures that the built-in cell is compiled for, as far as nvcc knows them.
const COMMON_ARCHS: [&str; 6] = ["70", "75", "80", "90", "100", "120"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Builds the binaries that this crate embeds: the tracer, the replayer, and the library of probes
/// that `launch-probe` times by default. That library needs nvcc, so it is left empty if it cannot
/// be built, unless a feature has asked for it.
fn main() -> Result<()> {
    for folder in ["include", "shim", "probes", "tracer", "replayer"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    for variable in ["NVCC", "CXX", "CUDA_COMPARE_ARCH"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let tracer_arguments = [&["-shared", "-fvisibility=hidden"], TRACER_SOURCES].concat();
    build_c(&tracer_arguments, &out_dir.join("tracer.so"))?;
    build_c(&["-shared", "tracer/writes.c"], &out_dir.join("writes.so"))?;
    let replayer_arguments = ["-DWITH_CUPTI", "-Itracer", "replayer/main.c"];
    build_c(&replayer_arguments, &out_dir.join("replayer"))?;

    build_c(&["-Itracer", "replayer/differ.c"], &out_dir.join("differ"))?;

    let flags = flags_from_features();
    let is_cell_required = !flags.is_empty();
    let cell = out_dir.join("cell.so");
    if let Err(error) = build_cell(flags, &cell) {
        if is_cell_required {
            return Err(
                format!("the `rdc` and `lto` features need a working nvcc: {error}").into(),
            );
        }
        println!(
            "cargo::warning=launch-probe gets no built-in cell (cuda-compare needs none): {error}"
        );
        fs::write(cell, [])?;
    }
    Ok(())
}

/// The nvcc flags that this crate's `rdc` and `lto` features ask for. With them, `launch-probe`
/// times its own probes as relocatable or link-time optimised code.
fn flags_from_features() -> Vec<String> {
    let mut flags = Vec::new();
    if env::var_os("CARGO_FEATURE_RDC").is_some() {
        flags.push("-rdc=true".to_owned());
    }
    if env::var_os("CARGO_FEATURE_LTO").is_some() {
        flags.push("-dlto".to_owned());
    }
    flags
}

/// Compiles and links C sources into `output`, optimised and stripped. The tracer and the replayer
/// are built this way, with no CUDA toolkit, and then embedded in the crate.
fn build_c(arguments: &[&str], output: &Path) -> Result<()> {
    let mut command = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .pic(true)
        .try_get_compiler()?
        .to_command();
    command.args(arguments);
    command.args(["-s", "-ldl", "-lpthread", "-o"]).arg(output);
    run(&mut command)
}

/// Runs a command that must succeed. If it fails, the error is its standard error on one line, as a
/// warning of Cargo's must be.
fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(errors.replace('\n', " ").into());
    }
    Ok(())
}

/// Finds the nvcc that the `cc` crate will run: the one that `NVCC` names, or else that on `PATH`.
fn find_nvcc() -> Result<PathBuf> {
    let named = env::var_os("NVCC").unwrap_or("nvcc".into());
    which::which(&named).map_err(|_| format!("{} was not found; set NVCC", named.display()).into())
}

/// The architectures to compile the default probes of `launch-probe` for. The GPU is not known yet,
/// so those are the common ones that this nvcc knows, unless `CUDA_COMPARE_ARCH` names one.
fn targets(nvcc: &Path) -> Result<Vec<Code>> {
    if let Ok(arch) = env::var("CUDA_COMPARE_ARCH") {
        return Ok(vec![Code::Machine(arch.trim_start_matches("sm_").into())]);
    }
    // An nvcc that is too old to list them gets none, and keeps its default, which includes PTX.
    let listing = String::from_utf8(Command::new(nvcc).arg("--list-gpu-arch").output()?.stdout)?;
    let known: Vec<&str> = listing
        .lines()
        .filter_map(|line| line.strip_prefix("compute_"))
        .collect();
    Ok(COMMON_ARCHS
        .into_iter()
        .filter(|arch| known.contains(arch))
        .map(|arch| Code::Machine(arch.into()))
        .collect())
}

/// A build with nvcc that has none of the `cc` crate's own flags, so that the recipe alone decides
/// them. Otherwise `cc` would add `-G` to debug builds.
fn bare_nvcc() -> cc::Build {
    let mut build = cc::Build::new();
    build
        .cuda(true)
        .no_default_flags(true)
        .debug(false)
        .warnings(false)
        .inherit_rustflags(false)
        .cargo_metadata(false);
    build
}

/// Compiles a few probes with these nvcc flags, and links them as the shared library `cell`, which
/// `launch-probe` times when it is given no other.
fn build_cell(flags: Vec<String>, cell: &Path) -> Result<()> {
    let recipe = Recipe {
        targets: targets(&find_nvcc()?)?,
        flags,
        include_folders: vec!["include".into()],
        ..Recipe::default()
    };

    // Each file gets a build of its own, because `cc` turns on rdc when it is given several.
    let mut objects = Vec::new();
    for source in CELL_SOURCES {
        let mut build = bare_nvcc();
        build.file(source).flags(recipe.compile_arguments());
        if source == SHIM {
            build.flag(recipe.shim_argument());
        }
        objects.extend(build.try_compile_intermediates()?);
    }

    let mut link = bare_nvcc().try_get_compiler()?.to_command();
    link.args(recipe.link_arguments(&objects));
    link.arg("-o").arg(cell);
    run(&mut link)
}
