//! Compiles a copy of the reproducer as its reader would, with toolkits that are here already.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use host::shell::search_first;
use host::{process, progress};
use itertools::Itertools;
use model::files;
use tempfile::TempDir;
use toolkits::{Runtime, Store, Toolkit};

use super::case::{Case, Origin, Side};
use super::kit::SCRIPT;
use super::listings::Binary;
use super::package::Package;
use super::program;

/// The tools on this machine that can build both sides of a case.
pub struct Compilers {
    /// The tools of the side before the change, and of the side after it.
    sides: [Tools; 2],
    host_compiler: PathBuf,
}

/// What one side is built with.
struct Tools {
    role: &'static str,
    toolkit: Toolkit,
    /// The runtime to link, where it is not the toolkit's own.
    runtime: Option<Runtime>,
}

/// A reproducer that has been compiled. Its binaries last until this is dropped.
pub struct Built {
    /// A sentence that tells the user that it compiles.
    pub remark: String,
    scratch: TempDir,
    sides: [Tools; 2],
}

impl Compilers {
    /// Finds installed compilers with which to check that a reproducer builds, both before and
    /// after the change, or says what is missing.
    pub fn at_hand(case: &Case, store: &Store) -> Result<Self, String> {
        let installed = store.installed();
        let before = Tools::for_side(&case.before, &installed, store)?;
        let after = Tools::for_side(&case.after, &installed, store)?;
        let recorded = case.after.toolchain().map(|built| &built.host_compiler);
        let host_compiler = match store.host_compiler_named("g++") {
            // The system's compiler sees the system's headers, which may be why it was chosen.
            Ok(system) if Some(&system.version) == recorded => system,
            _ => store
                .host_compiler(&[&before.toolkit, &after.toolkit])
                .map_err(|error| error.to_string())?,
        };
        Ok(Self {
            sides: [before, after],
            host_compiler: host_compiler.path,
        })
    }

    /// Checks that a reproducer compiles before it is sent to anyone, by writing its files to a
    /// temporary folder and building both sides there as its reader would.
    pub fn build(self, case: &Case, package: &Package, store: &Store) -> Result<Built> {
        let versions = self
            .sides
            .iter()
            .map(|tools| tools.toolkit.version)
            .dedup()
            .join(" and ");
        progress::say(format_args!(
            "Compiling the reproducer with nvcc {versions}"
        ));
        let scratch = tempfile::tempdir()?;
        match case.origin {
            Origin::Program { program, .. } => {
                for (side, tools) in case.sides().iter().zip(&self.sides) {
                    let commands = match program.cells.get(&side.cell.id) {
                        Some(installed) => package.scrub(&installed.commands.join("\n")),
                        None => String::new(),
                    };
                    let folder = scratch.path().join(side.role);
                    package.write_folder(&folder)?;
                    run(&self.program_build(&commands, &tools.toolkit, &folder)?)?;
                }
            }
            Origin::Library { library, .. } => {
                package.write_folder(scratch.path())?;
                let libraries = &library.ingredients.libraries;
                run(&self.script_build(libraries, scratch.path(), store)?)?;
            }
            // A finding of `bisect --command` has no sources of its own to compile.
            Origin::Command => {}
        }
        Ok(Built {
            remark: format!("Both sides compile, with nvcc {versions}."),
            scratch,
            sides: self.sides,
        })
    }

    /// The command that checks a reproducer, by having its own script in `folder` build both sides
    /// without running them. `libraries` are the names of the CUDA libraries that they link.
    fn script_build(&self, libraries: &[String], folder: &Path, store: &Store) -> Result<Command> {
        let mut command = Command::new("bash");
        command
            .args([SCRIPT, "--build-only"])
            .current_dir(folder)
            .env("CUDAHOSTCXX", &self.host_compiler);
        for tools in &self.sides {
            let role = tools.role.to_uppercase();
            let flags = tools.library_flags(libraries, folder, store)?;
            let runtime = match &tools.runtime {
                Some(runtime) => &runtime.library,
                None => Path::new(""),
            };
            command
                .arg(&tools.toolkit.nvcc)
                .env(format!("{role}_FLAGS"), flags.join(" "))
                .env(format!("{role}_RUNTIME"), runtime);
        }
        Ok(command)
    }

    /// The command that runs a program's own build `commands` with `toolkit`, on the sources of the
    /// reproducer in `folder`. It checks that the reproducer's reader will be able to build them.
    fn program_build(&self, commands: &str, toolkit: &Toolkit, folder: &Path) -> Result<Command> {
        let path = search_first("PATH", [files::folder_of(&toolkit.nvcc).into()])?;
        let host_flag = format!("-ccbin={}", self.host_compiler.display());
        let mut command = Command::new("sh");
        command
            .args(["-ec", commands])
            .current_dir(folder.join(program::SOURCE))
            .env("PATH", path)
            .env("CUDA_HOME", &toolkit.root)
            .env("CUDA_PATH", &toolkit.root)
            .env("REPRO_CUDA_HOME", &toolkit.root)
            .env("CUDAHOSTCXX", &self.host_compiler)
            .env("CXX", &self.host_compiler)
            .env("NVCC_PREPEND_FLAGS", host_flag);
        Ok(command)
    }
}

impl Tools {
    /// Chooses an installed toolkit to test-compile one side of a reproducer with, or says what is
    /// missing. It must be of the side's release. One that has a runtime is preferred, and then the
    /// very version that built the side.
    fn for_side(side: &Side, installed: &[Toolkit], store: &Store) -> Result<Self, String> {
        let Some(toolchain) = side.toolchain() else {
            return Err(format!("{} was built elsewhere", side.cell.id));
        };
        let release = toolchain.compiler.release();
        let toolkit = installed
            .iter()
            .filter(|toolkit| toolkit.version.release() == release)
            .max_by_key(|toolkit| {
                (
                    toolkit.runtime.is_some(),
                    toolkit.version == toolchain.compiler,
                )
            })
            .ok_or(format!(
                "nvcc {release} is not here; `cuda-compare toolkits fetch {release}` gets it"
            ))?;
        let mut runtime = None;
        if side.has_swapped_runtime() {
            let release = toolchain.runtime.release();
            let Ok(found) = store.runtime(release) else {
                return Err(format!("the {release} runtime is not here"));
            };
            runtime = Some(found);
        }
        Ok(Self {
            role: side.role,
            toolkit: toolkit.clone(),
            runtime,
        })
    }

    /// The `-I` and `-L` flags for these CUDA libraries, which lie outside the toolkit if they were
    /// fetched. Each flag names a link that is made in `folder`, which keeps spaces out of it.
    fn library_flags(&self, names: &[String], folder: &Path, store: &Store) -> Result<Vec<String>> {
        let mut flags = Vec::new();
        for name in names {
            // A library that cannot be had gets no flags, and the build shows whether it was
            // needed.
            let Ok(library) = store.library(&self.toolkit, name) else {
                continue;
            };
            for (option, paths) in [("-I", library.include_dirs), ("-L", library.library_dirs)] {
                for path in paths {
                    let link = format!("{}-library-{}", self.role, flags.len());
                    std::os::unix::fs::symlink(path, folder.join(&link))?;
                    flags.push(format!("{option}{link}"));
                }
            }
        }
        Ok(flags)
    }
}

/// Runs a command that builds the reproducer. If it fails, the error has the end of its output.
fn run(command: &Command) -> Result<()> {
    let mut log = tempfile::tempfile()?;
    let mut command = process::supervised(command);
    command.stdout(log.try_clone()?).stderr(log.try_clone()?);
    if !process::run_to_end(&mut command)?.status.success() {
        bail!(
            "the reproducer does not compile, so nothing was written. --no-compile writes it for you to \
             mend; if a replaced name broke it, --keep NAME leaves that in.\n{}",
            files::tail_of(&mut log)
        );
    }
    Ok(())
}

impl Built {
    /// The binary that the reproducer's script made for each side, from which the attached PTX and
    /// SASS are listed.
    pub fn binaries(&self) -> Vec<Binary> {
        let build_folder = self.scratch.path().join("build");
        let binaries = self.sides.iter().map(|tools| Binary {
            role: tools.role,
            library: None,
            path: build_folder.join(tools.role).join("repro"),
            toolkit: Some(tools.toolkit.clone()),
        });
        binaries.collect()
    }
}
