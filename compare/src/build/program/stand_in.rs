//! A folder that looks like an installed toolkit, whose compilers force the cell's choices on a build.

use std::borrow::Cow;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use cuda_shim::recipe::{self, Recipe, Step, TARGET_OPTIONS};
use itertools::Itertools;
use model::problem::Problem;
use regex::{Captures, Regex};

use super::project::Builder;
use crate::build::job::OVERRIDING_VARIABLES;
use crate::shell::{quoted, search_first, shell_line};

const ROOT_VARIABLES: [&str; 6] =
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR", "CUDA_INSTALL_PATH", "CUDA_BIN_PATH"];

pub struct StandIn {
    root: PathBuf,
    pub recipe: Recipe,
}

impl StandIn {
    pub fn create(root: &Path, builder: &Builder) -> Result<Result<Self, Problem>> {
        let (toolkit, mut recipe) = (&builder.tools.toolkit, builder.variant.recipe(builder.tools));
        // The project links the runtime as it likes, unless the cell is about the runtime.
        if builder.tools.runtime == toolkit.runtime {
            recipe.runtime = None;
        }
        for name in &builder.program.libraries {
            match builder.store.library(toolkit, name) {
                Ok(library) => {
                    recipe.include_folders.extend(library.include_dirs);
                    recipe.library_folders.extend(library.library_dirs);
                }
                Err(error) => return Ok(Err(Problem::failed(error))),
            }
        }
        let this = Self { root: root.into(), recipe };

        ["bin", "logs"].iter().try_for_each(|folder| fs_err::create_dir_all(root.join(folder)))?;
        toolkit.include_dir().iter().try_for_each(|folder| symlink(folder, root.join("include")))?;
        if let Some(folder) = toolkit.library_dirs().first() {
            ["lib", "lib64"].iter().try_for_each(|name| symlink(folder, root.join(name)))?;
        }
        for tool in ["cuobjdump", "nvdisasm", "ptxas", "nvlink", "fatbinary", "bin2c"] {
            this.script(tool, &format!("exec {} \"$@\"", shell_line(&toolkit.command(tool))))?;
        }
        if let Some(host) = &this.recipe.host_compiler {
            for (names, compiler) in [(["g++", "c++"], host.clone()), (["gcc", "cc"], c_compiler(host))] {
                // The GPU machine may have an older C++ library than this compiler's.
                let line = format!(
                    "exec {} -static-libstdc++ -static-libgcc \"$@\"",
                    quoted(&compiler.to_string_lossy())
                );
                names.iter().try_for_each(|name| this.script(name, &line))?;
            }
        }
        // A script, because nvcc looks for its parts beside a link's name.
        this.script(
            "nvcc",
            &this.nvcc_script(&shell_line(&toolkit.command("nvcc")), toolkit.wrapper.is_empty()),
        )?;
        Ok(Ok(this))
    }

    pub fn tool(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(name)
    }

    /// What each run of nvcc printed, in order. They are kept apart, since builds run several at once.
    pub fn logs(&self) -> Vec<String> {
        let files = self.root.join("logs").read_dir().into_iter().flatten().flatten();
        let files = files.sorted_by_key(|file| file.metadata().and_then(|it| it.modified()).ok());
        files
            .map(|file| String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).into())
            .collect()
    }

    fn script(&self, name: &str, body: &str) -> Result<()> {
        let path = self.tool(name);
        fs_err::write(&path, format!("#!/bin/sh\n{body}\n"))?;
        Ok(fs_err::set_permissions(path, PermissionsExt::from_mode(0o755))?)
    }

    /// Drops the project's choice of architecture and host compiler, and appends the cell's flags.
    fn nvcc_script(&self, nvcc: &str, sees_this_folder: bool) -> String {
        let (mut dropped, mut ours) = (TARGET_OPTIONS.to_vec(), vec![recipe::REPORT_SPILLS.to_owned()]);
        if let Some(host) = &self.recipe.host_compiler {
            dropped.extend(["-ccbin", "--compiler-bindir"]);
            ours.push(format!(
                "-ccbin={}",
                if sees_this_folder { self.tool("g++") } else { host.clone() }.display()
            ));
        }
        if let Some(runtime) = &self.recipe.runtime {
            dropped.extend(["-cudart", "--cudart"]);
            ours.extend(["-cudart=shared".into(), format!("-L{}", runtime.folder.display())]);
        }
        let flags =
            |step| ours.iter().chain(&self.recipe.targeted_flags(step)).map(|flag| quoted(flag)).join(" ");
        format!(
            r#"linking=true skip=false
for word; do
  shift
  if $skip; then skip=false; continue; fi
  case $word in
    {}) skip=true; continue ;;
    {}) continue ;;
    -c|--compile|-dc|--device-c|-dw|--device-w|-E|-M|-MM|-ptx|-cubin|-fatbin) linking=false ;;
    -V|--version|--help|--list-gpu-*) exec {nvcc} "$word" ;;
  esac
  set -- "$@" "$word"
done
log=$(mktemp {}/XXXXXX)
if $linking; then set -- "$@" {}; else set -- "$@" {}; fi
{nvcc} "$@" 2>"$log"
status=$?
cat "$log" >&2
exit $status"#,
            dropped.join("|"),
            dropped.iter().map(|option| format!("{option}=*")).join("|"),
            quoted(&self.root.join("logs").to_string_lossy()),
            flags(Step::Link),
            flags(Step::Compile),
        )
    }

    /// The folders that the linker is given, the cell's runtime first.
    pub fn library_folders(&self) -> Vec<PathBuf> {
        let runtime = self.recipe.runtime.iter().map(|runtime| runtime.folder.clone());
        let own = ["lib64", "lib64/stubs"].map(|folder| self.root.join(folder));
        runtime.chain(self.recipe.library_folders.clone()).chain(own).collect()
    }

    pub fn cmake_options(&self) -> Vec<String> {
        let mut options = vec![format!("-DCMAKE_CUDA_COMPILER={}", self.tool("nvcc").display())];
        options.extend(cmake_options_for(&self.recipe));
        options
    }

    pub fn equip(&self, command: &mut Command) -> Result<()> {
        let before = |name, ours: Vec<PathBuf>| search_first(name, ours).map(|value| (name, value));
        command.envs([
            before("PATH", vec![self.root.join("bin")])?,
            before("CPATH", self.recipe.include_folders.clone())?,
            before("CMAKE_INCLUDE_PATH", self.recipe.include_folders.clone())?,
            before("LIBRARY_PATH", self.library_folders())?,
            before("CMAKE_LIBRARY_PATH", self.library_folders())?,
        ]);
        command.envs(ROOT_VARIABLES.map(|name| (name, &self.root)));
        command.envs(["CUDACXX", "NVCC"].map(|name| (name, self.tool("nvcc"))));
        if self.recipe.host_compiler.is_some() {
            command.envs(
                [("CC", "gcc"), ("CXX", "g++"), ("CUDAHOSTCXX", "g++")]
                    .map(|(name, tool)| (name, self.tool(tool))),
            );
        }
        if let Some(runtime) = &self.recipe.runtime {
            command.env("LDFLAGS", quoted(&format!("-L{}", runtime.folder.display())));
        }
        for variable in OVERRIDING_VARIABLES.into_iter().chain(["CUDAFLAGS", "CUDAARCHS", "MAKEFLAGS"]) {
            command.env_remove(variable);
        }
        Ok(())
    }
}

/// Points a build file's own paths to nvcc, and to a toolkit, at the toolkit in `root`.
pub fn redirect<'t>(text: &'t str, root: &Path) -> Cow<'t, str> {
    static PATHS: LazyLock<Regex> = LazyLock::new(|| {
        let nvcc = r"(?:\$[({]\w+[)}]|[\w./])(?:\$[({]\w+[)}]|[\w./+-])*/nvcc\b";
        Regex::new(&format!(
            r#"(?m)(^|[\s="'@(:]|-[IL])(?:({nvcc})|/(?:usr/local|opt)/cuda(?:-[\d.]+)?\b)([\w.-]?)"#
        ))
        .expect("the pattern is valid")
    });
    PATHS.replace_all(text, |found: &Captures| {
        // Only the start of a longer name, such as nvcc.profile or cuda-samples.
        if !found[3].is_empty() {
            return found[0].to_owned();
        }
        let path = if found.get(2).is_some() { root.join("bin/nvcc") } else { root.into() };
        format!("{}{}", &found[1], path.display())
    })
}

/// What CMake must be told itself, because it links without nvcc.
pub fn cmake_options_for(recipe: &Recipe) -> Vec<String> {
    let rdc = recipe::sets_rdc(&recipe.flags).then_some("-DCMAKE_CUDA_SEPARABLE_COMPILATION=ON");
    let runtime = recipe.runtime.as_ref().map(|_| "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared");
    rdc.into_iter().chain(runtime).map(String::from).collect()
}

/// The C compiler that goes with a C++ one.
fn c_compiler(cxx: &Path) -> PathBuf {
    let name = cxx.file_name().unwrap_or_default().to_string_lossy();
    let sibling =
        cxx.with_file_name(name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc"));
    if sibling.exists() { sibling } else { cxx.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_to_nvcc_and_to_toolkits_are_redirected_and_nothing_else_is() {
        for (line, expected) in [
            ("NVCC := /usr/local/cuda-11.8/bin/nvcc -O2", "NVCC := /cell/bin/nvcc -O2"),
            ("CC=$(CUDA_PATH)/bin/nvcc", "CC=/cell/bin/nvcc"),
            ("\t@/apps/hpc/bin/nvcc -o $@ $<", "\t@/cell/bin/nvcc -o $@ $<"),
            ("FLAGS = -I/usr/local/cuda/include -L/opt/cuda/lib64", "FLAGS = -I/cell/include -L/cell/lib64"),
            ("set(CUDA_HOME \"/usr/local/cuda\")", "set(CUDA_HOME \"/cell\")"),
        ] {
            assert_eq!(redirect(line, Path::new("/cell")), expected);
        }
        for line in
            ["include config/nvcc.mk", "-I/usr/local/cuda-samples/Common", "/home/opt/cuda", "nvcc a.cu"]
        {
            assert_eq!(redirect(line, Path::new("/cell")), line);
        }
    }
}
