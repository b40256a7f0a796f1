//! What a run needs in order to be in a cell's Python environment.

mod bytecode;
mod cuda_files;
pub mod found;
pub mod imports;
pub mod triton_ptxas;
pub mod tuning;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use environments::PythonEnvironment;
use host::shell::quoted;
use itertools::Itertools;
use model::bundle::CarriedProject;
use model::cell::{Cell, Participant};
use model::files;
use model::python::Interpreter;

use super::environment::Environment;
use super::run_folder::copy_missing;
use super::session::CUPTI_VARIABLE;
use cuda_files::cuda_files;

pub const DRIVER_CACHE: &str = "CUDA_CACHE_PATH";
const CUPY_CACHE: &str = "CUPY_CACHE_DIR";
pub const TRITON_CACHE: &str = "TRITON_CACHE_DIR";
const INDUCTOR_CACHE: &str = "TORCHINDUCTOR_CACHE_DIR";
const JAX_CACHE: &str = "JAX_COMPILATION_CACHE_DIR";
/// The variables that name caches of compiled code. For each, every participant gets a folder of
/// the same name, so that what one cell compiles never serves another.
const CACHES: [&str; 7] = [
    DRIVER_CACHE,
    TRITON_CACHE,
    INDUCTOR_CACHE,
    "TORCH_EXTENSIONS_DIR",
    CUPY_CACHE,
    "NUMBA_CACHE_DIR",
    JAX_CACHE,
];
/// The caches that serve as well from a copy. The others hold an autotuner's picks, or their own
/// paths.
const COPYABLE_CACHES: [&str; 2] = [DRIVER_CACHE, CUPY_CACHE];
/// These have Triton and JAX keep all that they tune and compile, and have the tracer tell a
/// script's warm-up from its steady work.
const SETTINGS: [(&str, &str); 4] = [
    ("TRITON_CACHE_AUTOTUNING", "1"),
    ("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0"),
    ("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1"),
    ("CUDA_COMPARE_WARM_UP", "1"),
];
/// The commands that must lead to the cell's interpreter, each with the arguments that it stands
/// for. The interpreter may have another name, or lie apart from its packages' commands.
const COMMANDS: [(&str, &str); 4] = [
    ("python", ""),
    ("python3", ""),
    ("pytest", "-m pytest"),
    ("torchrun", "-m torch.distributed.run"),
];
/// How many digits of a digest name a participant's own folder.
const FOLDER_NAME_LENGTH: usize = 12;

/// The folder in which a participant has its caches and its commands.
pub fn own_folder(scratch: &Path, participant: &Participant) -> PathBuf {
    let digest = files::digest([format!("{participant:?}")]);
    scratch.join("python").join(&digest[..FOLDER_NAME_LENGTH])
}

/// Whether all that a participant's runs have left in the caches of its `own_folder` can be copied.
pub fn can_copy_caches(own_folder: &Path) -> bool {
    CACHES
        .iter()
        .filter(|name| !COPYABLE_CACHES.contains(name))
        .all(|name| tuning::files_in(&own_folder.join(name)).next().is_none())
}

/// Fills the caches in one participant's own folder from those in another's.
pub fn copy_caches(from: &Path, to: &Path) -> Result<()> {
    for name in COPYABLE_CACHES {
        copy_missing(&from.join(name), &to.join(name))?;
    }
    Ok(())
}

/// Has a script import its project's modules from the run's `copy`, and not from the user's own
/// checkout. `sitecustomize.py` reads these variables. The checkout may be at another commit than
/// the cell is to measure.
pub fn redirect_imports(
    env: &mut Environment,
    interpreter: &Interpreter,
    cell: &Cell,
    project: &CarriedProject,
    copy: &Path,
) -> Result<()> {
    env.set_path("CUDA_COMPARE_ORIGIN", &project.origin);
    env.set_path("CUDA_COMPARE_COPY", copy);
    let has_local_packages = interpreter
        .layers
        .iter()
        .any(|layer| layer.local_packages.is_some());
    // A package that was installed from the checkout must not hide the commit's own.
    if cell.commit.is_some() && !has_local_packages {
        let start = copy.join(&project.subfolder.0);
        let folders = [start.join("src"), start, copy.join("src"), copy.to_owned()];
        let folders = std::env::join_paths(folders.iter().unique())?;
        env.set("CUDA_COMPARE_OWN_PACKAGES", folders.to_string_lossy());
    }
    Ok(())
}

/// Has a run use `python_environment`, with the participant's own commands and caches in `scratch`.
/// What the cell's own variables set is left as it is. Separate caches keep the GPU code that one
/// cell compiles from serving another.
pub fn activate(
    env: &mut Environment,
    interpreter: &Interpreter,
    python_environment: &PythonEnvironment,
    cell: &Cell,
    participant: &Participant,
    scratch: &Path,
) -> Result<()> {
    let own_folder = &own_folder(scratch, participant);
    if !own_folder.join("bin").exists() {
        make_own_folder(own_folder, python_environment)?;
    }
    let own_commands = own_folder.join("bin");
    let commands = files::folder_of(&python_environment.python);
    env.prepend(
        "PATH",
        format!("{}:{}", text(&own_commands), text(commands)),
    );
    env.prepend("PYTHONPATH", text(own_folder));
    prefer_packaged_cupti(env, python_environment);
    let mut variables = default_variables(interpreter, python_environment, own_folder);
    // The user's own environment is not written to, so its new bytecode must go elsewhere.
    if interpreter.layers.is_empty() {
        let folder = bytecode::folder_for(scratch, &cell.id, python_environment)?;
        variables.extend(bytecode::VARIABLES.map(|name| (name, text(&folder))));
    }
    for (name, value) in variables {
        if !cell.env.contains_key(name) {
            env.set(name, value);
        }
    }
    Ok(())
}

/// Makes a participant's folder, with `sitecustomize.py` and the commands that lead to its Python.
/// The commands make a plain `python` or `pytest` run in the cell's environment, and
/// `sitecustomize.py` reports what each process loads.
fn make_own_folder(folder: &Path, python_environment: &PythonEnvironment) -> Result<()> {
    fs_err::create_dir_all(folder.join("bin"))?;
    fs_err::write(folder.join("sitecustomize.py"), cuda_shim::SITE_CUSTOMIZE)?;
    // The matrix's `run` may set PYTHONPATH itself, which would otherwise lose the file above.
    let export = format!(
        "export PYTHONPATH={}${{PYTHONPATH:+:$PYTHONPATH}}",
        quoted(&text(folder))
    );
    let python = quoted(&text(&python_environment.python));
    for (name, arguments) in COMMANDS {
        let script = format!("{export}\nexec {python} {arguments}");
        environments::write_command(&folder.join("bin").join(name), &script)?;
    }
    Ok(())
}

/// In a traced run, has the tracer try the CUPTI of the environment's packages first. PyTorch loads
/// that one, and a process can have only one.
fn prefer_packaged_cupti(env: &mut Environment, python_environment: &PythonEnvironment) {
    let Some(choices) = env.values.get_mut(CUPTI_VARIABLE) else {
        return;
    };
    for file in cuda_files(&python_environment.packages()) {
        let path = text(&file.path);
        if path.contains("/libcupti.so") {
            choices.insert_str(0, &format!("{path}\n"));
        }
    }
}

/// The variables that a script gets, unless its cell sets them. They give each participant its own
/// caches of compiled code, so that what one cell compiles never serves another, and point Triton
/// to the cell's ptxas.
fn default_variables(
    interpreter: &Interpreter,
    python_environment: &PythonEnvironment,
    own_folder: &Path,
) -> BTreeMap<&'static str, String> {
    let mut variables = BTreeMap::new();
    for name in CACHES {
        variables.insert(name, text(&own_folder.join(name)));
    }
    // These have Triton and JAX cache all that they compile, and the tracer set the warm-up apart.
    for (name, value) in SETTINGS {
        variables.insert(name, value.into());
    }
    // An environment from uv comes with no bytecode, so Python must be free to write it.
    variables.insert("PYTHONDONTWRITEBYTECODE", String::new());
    // A conda environment is named as `conda activate` would name it.
    let commands = files::folder_of(&python_environment.python);
    if commands.with_file_name("conda-meta").exists() {
        variables.insert("CONDA_PREFIX", text(files::folder_of(commands)));
    }
    if let Some(ptxas) = triton_ptxas::of_swapped_wheel(interpreter, python_environment) {
        for name in triton_ptxas::VARIABLES {
            variables.insert(name, text(&ptxas));
        }
    }
    variables
}

/// A path as the value of a variable.
fn text(path: &Path) -> String {
    path.display().to_string()
}
