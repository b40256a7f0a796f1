//! What a run needs to be in a cell's Python environment.

use std::path::{Path, PathBuf};

use anyhow::Result;
use model::cell::{Cell, Participant};
use model::files;
use model::python::Interpreter;
use toolkits::Store;

use super::imports::{PackageFile, cuda_files};
use super::launch::Environment;
use super::session::CUPTI_VARIABLE;
use super::triton_ptxas;
use crate::python::{self, Located, Uv};
use crate::shell::quoted;

pub const LOADED_VARIABLE: &str = "CUDA_COMPARE_LOADED";
pub const TRITON_CACHE: &str = "TRITON_CACHE_DIR";
pub const INDUCTOR_CACHE: &str = "TORCHINDUCTOR_CACHE_DIR";
pub const JAX_CACHE: &str = "JAX_COMPILATION_CACHE_DIR";
/// Each gets a folder of that name, so that what one cell compiles never serves another.
const CACHES: [&str; 7] = [
    "CUDA_CACHE_PATH",
    TRITON_CACHE,
    INDUCTOR_CACHE,
    "TORCH_EXTENSIONS_DIR",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    JAX_CACHE,
];
const SETTINGS: [(&str, &str); 4] = [
    ("TRITON_CACHE_AUTOTUNING", "1"),
    ("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0"),
    ("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1"),
    ("CUDA_COMPARE_WARM_UP", "1"),
];
/// The interpreter may have another name, or lie apart from its packages' commands.
const COMMANDS: [(&str, &str); 4] =
    [("python", ""), ("python3", ""), ("pytest", "-m pytest"), ("torchrun", "-m torch.distributed.run")];

/// The environment of one of the `bundle`'s cells, which is made if this machine lacks it.
pub fn locate(interpreter: &Interpreter, bundle: &Path) -> Result<Located> {
    let uv = Uv { folder: Path::new("."), is_offline: false };
    python::made_here(interpreter, bundle, uv, Store::open(true)?.cache_dir())
}

/// Where a member has its caches.
pub fn own_folder(scratch: &Path, member: &Participant) -> PathBuf {
    scratch.join("python").join(&files::digest([format!("{member:?}")])[..12])
}

/// What the cell's own environment sets is left as it is.
pub fn equip(
    env: &mut Environment,
    interpreter: &Interpreter,
    located: &Located,
    cell: &Cell,
    scratch: &Path,
) -> Result<()> {
    let own = own_folder(scratch, &Participant { cell: cell.id.clone(), is_control: env.is_control });
    let text = |path: &Path| path.display().to_string();
    if !own.exists() {
        fs_err::create_dir_all(own.join("bin"))?;
        fs_err::write(own.join("sitecustomize.py"), cuda_shim::SITE_CUSTOMIZE)?;
        for (name, words) in COMMANDS {
            // `run` may set PYTHONPATH itself, which would otherwise lose the file above.
            let path = format!("PYTHONPATH={}${{PYTHONPATH:+:$PYTHONPATH}}", quoted(&text(&own)));
            let command = format!("export {path}\nexec {} {words}", quoted(&text(&located.python)));
            python::write_command(&own.join("bin").join(name), &command)?;
        }
    }
    let bin = files::folder_of(&located.python);
    env.entries.push(("PATH", format!("{}:{}", text(&own.join("bin")), text(bin)), true));
    env.entries.push(("PYTHONPATH", text(&own), true));

    let mut values = Vec::from_iter(CACHES.map(|name| (name, text(&own.join(name)))));
    values.extend(SETTINGS.map(|(name, value)| (name, value.into())));
    // The user's environment is not written to, and one from uv comes with no bytecode.
    values
        .extend(interpreter.layers.is_empty().then(|| ("PYTHONPYCACHEPREFIX", text(&own.join("bytecode")))));
    values.push(("PYTHONDONTWRITEBYTECODE", String::new()));
    values.extend(
        bin.with_file_name("conda-meta").exists().then(|| ("CONDA_PREFIX", text(files::folder_of(bin)))),
    );
    if let Some(ptxas) = triton_ptxas::of_swapped_wheel(interpreter, located) {
        values.extend(triton_ptxas::VARIABLES.map(|name| (name, text(&ptxas))));
    }
    for PackageFile { path: file, .. } in cuda_files(&located.packages()) {
        // PyTorch loads its own, and a process can have only one.
        if let Some(choices) =
            env.values.get_mut(CUPTI_VARIABLE).filter(|_| text(&file).contains("/libcupti.so"))
        {
            choices.insert_str(0, &format!("{}\n", text(&file)));
        }
    }
    env.values.extend(
        values.into_iter().filter(|it| !cell.env.contains_key(it.0)).map(|(name, it)| (name.into(), it)),
    );
    Ok(())
}
