//! Compiles the tracer and the replayer, and the built-in cell where nvcc exists. Without one the cell is an empty file.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[allow(dead_code, reason = "run-time builds use the rest")]
#[path = "src/recipe.rs"]
mod recipe;

use recipe::{Code, Recipe};

const SHIM: &str = "shim/shim.cu";
const SOURCES: [&str; 4] = [SHIM, "probes/launch.cu", "probes/kernel.cu", "probes/callee.cu"];
const COMMON_ARCHS: [&str; 6] = ["70", "75", "80", "90", "100", "120"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    for folder in ["include", "shim", "probes", "tracer", "replayer"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    for variable in ["NVCC", "CXX", "CUDA_COMPARE_ARCH"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let features = [("CARGO_FEATURE_RDC", "-rdc=true"), ("CARGO_FEATURE_LTO", "-dlto")];
    let flags: Vec<String> = (features.iter())
        .filter(|(feature, _)| env::var_os(feature).is_some())
        .map(|(_, flag)| flag.to_string())
        .collect();
    let required = !flags.is_empty();

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let tracer = [
        "tracer/tracer.c",
        "tracer/endings.c",
        "tracer/placement.c",
        "tracer/ranges.c",
        "tracer/ranks.c",
        "tracer/capture.c",
        "tracer/warm_up.c",
    ];
    build_c(&[&["-shared", "-fvisibility=hidden"], &tracer[..]].concat(), &out.join("tracer.so"))?;
    build_c(&["-DWITH_CUPTI", "-Itracer", "replayer/main.c"], &out.join("replayer"))?;
    let cell = out.join("cell.so");
    if let Err(error) = build_cell(flags, &cell) {
        if required {
            return Err(format!("the `rdc` and `lto` features need a working nvcc: {error}").into());
        }
        println!("cargo::warning=launch-probe gets no built-in cell (cuda-compare needs none): {error}");
        fs::write(cell, [])?;
    }
    Ok(())
}

fn build_c(arguments: &[&str], output: &Path) -> Result<()> {
    let mut command = cc::Build::new().opt_level(2).debug(false).pic(true).try_get_compiler()?.to_command();
    run(command.args(arguments).args(["-s", "-ldl", "-lpthread", "-o"]).arg(output))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).replace('\n', " ").into());
    }
    Ok(())
}

/// The one that cc will run.
fn find_nvcc() -> Result<PathBuf> {
    let named = env::var_os("NVCC").unwrap_or("nvcc".into());
    which::which(&named).map_err(|_| format!("{} was not found; set NVCC", named.display()).into())
}

fn targets(nvcc: &Path) -> Result<Vec<Code>> {
    if let Ok(arch) = env::var("CUDA_COMPARE_ARCH") {
        return Ok(vec![Code::Machine(arch.trim_start_matches("sm_").into())]);
    }
    // An nvcc too old to list them keeps its default target, which includes PTX.
    let listed = String::from_utf8(Command::new(nvcc).arg("--list-gpu-arch").output()?.stdout)?;
    let known = |arch: &&str| listed.lines().any(|line| line.strip_prefix("compute_") == Some(arch));
    Ok(COMMON_ARCHS.into_iter().filter(known).map(|arch| Code::Machine(arch.into())).collect())
}

fn build_cell(flags: Vec<String>, cell: &Path) -> Result<()> {
    let nvcc = find_nvcc()?;
    let include_folders = vec!["include".into()];
    let recipe = Recipe { targets: targets(&nvcc)?, flags, include_folders, ..Recipe::default() };
    let compiler = || {
        let mut build = cc::Build::new();
        // cc would add -G to debug builds; the recipe alone decides the flags.
        build.cuda(true).no_default_flags(true).debug(false).warnings(false).inherit_rustflags(false);
        build.cargo_metadata(false);
        build
    };

    let mut objects = Vec::new();
    // One file at a time, or cc turns on rdc.
    for source in SOURCES {
        let mut build = compiler();
        build.file(source).flags(recipe.compile_arguments());
        if source == SHIM {
            build.flag(recipe.shim_argument());
        }
        objects.extend(build.try_compile_intermediates()?);
    }

    let mut link = compiler().try_get_compiler()?.to_command();
    run(link.args(recipe.link_arguments(&objects)).arg("-o").arg(cell))
}
