//! Compiles a copy of the reproducer as its reader would, with toolkits that are here already.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use itertools::Itertools;
use model::files;
use tempfile::TempDir;
use toolkits::{Runtime, Store, Toolkit};

use super::case::{Case, Origin, Side};
use super::kit::SCRIPT;
use super::listings::Binary;
use super::package::Package;
use super::program;
use crate::shell::search_first;
use crate::{process, progress};

pub struct Compilers {
    sides: Vec<Tools>,
    host: PathBuf,
}

struct Tools {
    role: &'static str,
    toolkit: Toolkit,
    /// Where it is not the toolkit's own.
    runtime: Option<Runtime>,
}

pub struct Built {
    pub sentence: String,
    scratch: TempDir,
    sides: Vec<Tools>,
}

impl Compilers {
    /// Or else what is missing.
    pub fn at_hand(case: &Case, store: &Store) -> Result<Self, String> {
        let installed = store.installed();
        let sides: Vec<Tools> =
            case.sides.iter().map(|side| tools_for(side, &installed, store)).try_collect()?;
        // The system's compiler sees the system's headers, which may be why it was chosen.
        let recorded = case.sides[1].toolchain().map(|built| &built.host_compiler);
        let system = store.host_compiler_named("g++").ok().filter(|host| Some(&host.version) == recorded);
        let toolkits = sides.iter().map(|tools| &tools.toolkit).collect_vec();
        let host = system.map_or_else(|| store.host_compiler(&toolkits), Ok).map_err(|it| it.to_string())?;
        Ok(Self { sides, host: host.path })
    }

    pub fn build(self, case: &Case, package: &Package, store: &Store) -> Result<Built> {
        let versions = self.sides.iter().map(|tools| tools.toolkit.version).dedup().join(" and ");
        progress::say(format_args!("Compiling the reproducer with nvcc {versions}"));
        let scratch = tempfile::tempdir()?;
        match case.subject {
            Origin::Program { program, .. } => {
                for (side, tools) in case.sides.iter().zip(&self.sides) {
                    let commands = program.cells.get(&side.cell.id).map(|it| it.commands.join("\n"));
                    let folder = scratch.path().join(side.role);
                    package.write_folder(&folder)?;
                    run(&self.by_hand(&package.scrub(&commands.unwrap_or_default()), tools, &folder)?)?;
                }
            }
            Origin::Library { library, .. } => {
                package.write_folder(scratch.path())?;
                run(&self.script(&library.ingredients.libraries, scratch.path(), store)?)?;
            }
            Origin::Command => {}
        }
        let sentence = format!("Both sides compile, with nvcc {versions}.");
        Ok(Built { sentence, scratch, sides: self.sides })
    }

    fn script(&self, libraries: &[String], folder: &Path, store: &Store) -> Result<Command> {
        let mut command = Command::new("bash");
        command.args([SCRIPT, "--build-only"]).current_dir(folder).env("CUDAHOSTCXX", &self.host);
        for Tools { role, toolkit, runtime } in &self.sides {
            // A fetched library lies outside its toolkit. Links keep spaces out of the flags.
            let mut flags = Vec::new();
            for library in libraries.iter().filter_map(|name| store.library(toolkit, name).ok()) {
                let headers = library.include_dirs.into_iter().map(|path| ("-I", path));
                for (option, path) in headers.chain(library.library_dirs.into_iter().map(|path| ("-L", path)))
                {
                    let link = format!("{role}-library-{}", flags.len());
                    std::os::unix::fs::symlink(path, folder.join(&link))?;
                    flags.push(format!("{option}{link}"));
                }
            }
            let (role, runtime) = (role.to_uppercase(), runtime.as_ref().map(|it| it.library.as_path()));
            command.arg(&toolkit.nvcc).env(format!("{role}_FLAGS"), flags.join(" "));
            command.env(format!("{role}_RUNTIME"), runtime.unwrap_or(Path::new("")));
        }
        Ok(command)
    }

    fn by_hand(&self, commands: &str, Tools { toolkit, .. }: &Tools, folder: &Path) -> Result<Command> {
        let mut command = Command::new("sh");
        command.args(["-ec", commands]).current_dir(folder.join(program::SOURCE));
        command.env("PATH", search_first("PATH", [files::folder_of(&toolkit.nvcc).into()])?);
        command.envs([
            ("CUDA_HOME", &toolkit.root),
            ("CUDA_PATH", &toolkit.root),
            ("REPRO_CUDA_HOME", &toolkit.root),
        ]);
        command.envs([("CUDAHOSTCXX", &self.host), ("CXX", &self.host)]);
        command.env("NVCC_PREPEND_FLAGS", format!("-ccbin={}", self.host.display()));
        Ok(command)
    }
}

fn tools_for(side: &Side, installed: &[Toolkit], store: &Store) -> Result<Tools, String> {
    let built = side.toolchain().ok_or(format!("{} was built elsewhere", side.cell.id))?;
    let (wanted, release) = (built.compiler, built.compiler.release());
    let alike = installed.iter().filter(|toolkit| toolkit.version.release() == release);
    let toolkit = alike.max_by_key(|toolkit| (toolkit.runtime.is_some(), toolkit.version == wanted));
    let toolkit = toolkit
        .ok_or(format!("nvcc {release} is not here; `cuda-compare toolkits fetch {release}` gets it"))?;
    let runtime = side.has_swapped_runtime().then(|| store.runtime(built.runtime.release())).transpose();
    let runtime = runtime.map_err(|_| format!("the {} runtime is not here", built.runtime.release()))?;
    Ok(Tools { role: side.role, toolkit: toolkit.clone(), runtime })
}

fn run(command: &Command) -> Result<()> {
    let mut log = tempfile::tempfile()?;
    let mut command = process::supervised(command);
    let status = process::run_to_end(command.stdout(log.try_clone()?).stderr(log.try_clone()?))?.status;
    if !status.success() {
        bail!(
            "the reproducer does not compile, so nothing was written. --no-compile writes it for you to \
             mend; if a replaced name broke it, --keep NAME leaves that in.\n{}",
            files::tail_of(&mut log)
        );
    }
    Ok(())
}

impl Built {
    /// What the script made.
    pub fn binaries(&self) -> Vec<Binary> {
        let binary = |tools: &Tools| Binary {
            role: tools.role,
            library: None,
            path: self.scratch.path().join("build").join(tools.role).join("repro"),
            toolkit: Some(tools.toolkit.clone()),
        };
        self.sides.iter().map(binary).collect()
    }
}
