//! A folder that looks like an installed toolkit, and leads a build to the cell's.

use std::borrow::Cow;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use cuda_shim::recipe::{self, Recipe};
use itertools::Itertools;
use regex::{Captures, Regex};
use toolkits::Library;

use super::arguments::Wishes;
use super::builder::Builder;
use super::linker;
use super::nvcc::{self, Settings};
use crate::build::nvcc::{Cache, Compiler};
use crate::plan::HostChoice;
use crate::python;
use crate::shell::{quoted, search_first, shell_line};

const ROOT_VARIABLES: [&str; 8] = [
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CUDA_DIR",
    "CUDA_INSTALL_PATH",
    "CUDA_BIN_PATH",
    "CUDAToolkit_ROOT",
    "CUDA_TOOLKIT_ROOT_DIR",
];

pub struct StandIn {
    pub root: PathBuf,
    pub recipe: Recipe,
}

impl StandIn {
    /// It is made in `scratch`, the folder in which the build may write.
    pub fn create(scratch: &Path, builder: &Builder, libraries: Vec<Library>, cache: Cache) -> Result<Self> {
        let root = &scratch.join("cuda");
        let Builder { tools, variant, .. } = builder;
        let (toolkit, mut recipe) = (&tools.toolkit, variant.recipe(tools));
        // The project links the runtime as it likes, unless the cell is about the runtime.
        recipe.runtime.take_if(|_| tools.runtime == toolkit.runtime);
        recipe.host_compiler.take_if(|_| tools.host_choice == HostChoice::Own);
        for library in libraries {
            recipe.include_folders.extend(library.include_dirs);
            recipe.library_folders.extend(library.library_dirs);
        }
        let this = Self { root: root.into(), recipe };

        let target = format!("targets/{}-linux", std::env::consts::ARCH.replace("aarch64", "sbsa"));
        ["bin", &target].iter().try_for_each(|folder| fs_err::create_dir_all(root.join(folder)))?;
        let (include, lib) = (toolkit.include_dir(), toolkit.library_dirs().into_iter().next());
        let [nvvm, extras] =
            ["nvvm", "extras"].map(|it| Some(toolkit.root.join(it)).filter(|it| it.is_dir()));
        let (target_include, target_lib) = (format!("{target}/include"), format!("{target}/lib"));
        let links =
            [("include", &include), (&target_include, &include), ("nvvm", &nvvm), ("extras", &extras)];
        for (name, folder) in links.into_iter().chain(["lib", "lib64", &target_lib].map(|name| (name, &lib)))
        {
            folder.iter().try_for_each(|folder| symlink(folder, root.join(name)))?;
        }
        for tool in ["cuobjdump", "nvdisasm", "ptxas", "nvlink", "fatbinary", "bin2c"] {
            this.script(tool, &shell_line(&toolkit.command(tool)))?;
        }
        if let Some(interpreter) = builder.python {
            let located = python::in_cache(interpreter, builder.store.cache_dir())?;
            let python = quoted(&located.python.to_string_lossy());
            ["python", "python3"].iter().try_for_each(|name| this.script(name, &format!("{python} -B")))?;
        }
        if let Some(host) = &this.recipe.host_compiler {
            // The GPU machine may have an older C++ library than this compiler's, and the libraries of this
            // machine a newer C library.
            let portable = "-static-libstdc++ -static-libgcc -Wl,--allow-shlib-undefined";
            for (names, compiler) in [(["g++", "c++"], host.clone()), (["gcc", "cc"], c_compiler(host))] {
                let line = format!("{} {portable}", quoted(&compiler.to_string_lossy()));
                names.iter().try_for_each(|name| this.script(name, &line))?;
            }
        }
        if which::which("sccache").is_ok() {
            // Its server would compile outside the build's folder, and without the cell's variables.
            this.write_script("sccache", "case $1 in -*) exit 0 ;; esac\nexec \"$@\"")?;
        }
        linker::install(root)?;
        // A script, because nvcc looks for its parts beside a link's name.
        let own = quoted(&std::env::current_exe()?.to_string_lossy());
        this.script("nvcc", &format!("{own} {} {} --", nvcc::SUBCOMMAND, quoted(&root.to_string_lossy())))?;
        let settings = Settings {
            compiler: Compiler::of(tools),
            wishes: this.wishes(builder),
            cache: (!builder.plan.times_builds).then_some(cache),
            scratch: scratch.into(),
        };
        settings.save(root)?;
        Ok(this)
    }

    fn wishes(&self, Builder { tools, plan, .. }: &Builder) -> Wishes {
        let sees_this_folder = tools.toolkit.wrapper.is_empty();
        let host = |path: &PathBuf| if sees_this_folder { self.tool("g++") } else { path.clone() };
        Wishes {
            targets: tools.targets.clone(),
            any_target_will_do: tools.targets_are_guessed,
            keeps_ptx: plan.keeps_ingredients,
            supported: tools.toolkit.archs.clone(),
            flags: self.recipe.flags.clone(),
            host_compiler: self.recipe.host_compiler.as_ref().map(host),
            host_is_named: tools.host_choice == HostChoice::Named,
            runtime: self.recipe.runtime.as_ref().map(|it| it.folder.clone()),
        }
    }

    pub fn tool(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(name)
    }

    /// Adds a tool that passes its arguments on to `command`.
    fn script(&self, name: &str, command: &str) -> Result<()> {
        self.write_script(name, &format!("exec {command} \"$@\""))
    }

    fn write_script(&self, name: &str, body: &str) -> Result<()> {
        let path = self.tool(name);
        fs_err::write(&path, format!("#!/bin/sh\n{body}\n"))?;
        Ok(fs_err::set_permissions(path, PermissionsExt::from_mode(0o755))?)
    }

    /// The folders that the linker is given, the cell's runtime first: a fetched library may bring another.
    pub fn library_folders(&self) -> Vec<PathBuf> {
        let runtime = self.recipe.runtime.iter().map(|runtime| runtime.folder.clone());
        let own = ["lib64", "lib64/stubs"].map(|folder| self.root.join(folder));
        runtime.chain(own).chain(self.recipe.library_folders.clone()).collect()
    }

    pub fn cmake_options(&self) -> Vec<String> {
        let mut options = vec![
            format!("-DCMAKE_CUDA_COMPILER={}", self.tool("nvcc").display()),
            // For find_package(CUDA), which would ask nvcc where it really is.
            format!("-DCUDA_TOOLKIT_ROOT_DIR={}", self.root.display()),
            // The registry lies in the user's home.
            "-DCMAKE_EXPORT_NO_PACKAGE_REGISTRY=ON".into(),
            "--no-warn-unused-cli".into(),
        ];
        options.extend(cmake_options_for(&self.recipe));
        options
    }

    pub fn equip(&self, command: &mut Command) -> Result<()> {
        let before = |name, ours: Vec<PathBuf>| search_first(name, ours).map(|value| (name, value));
        let variables = [
            before("PATH", vec![self.root.join("bin")])?,
            before("COMPILER_PATH", vec![linker::folder(&self.root)])?,
            // As for a toolkit in /usr, which a Makefile that finds /usr/bin/nvcc counts on.
            before("CPATH", [vec![self.root.join("include")], self.recipe.include_folders.clone()].concat())?,
            before("CMAKE_INCLUDE_PATH", self.recipe.include_folders.clone())?,
            before("LIBRARY_PATH", self.library_folders())?,
            before("CMAKE_LIBRARY_PATH", self.library_folders())?,
            before("CMAKE_PREFIX_PATH", vec![self.root.clone()])?,
        ];
        command.envs(variables.into_iter().filter(|(_, value)| !value.is_empty()));
        command.envs(ROOT_VARIABLES.map(|name| (name, &self.root)));
        command.envs(["CUDACXX", "NVCC"].map(|name| (name, self.tool("nvcc"))));
        if self.recipe.host_compiler.is_some() {
            command.envs(["CC", "OMPI_CC", "MPICH_CC"].map(|name| (name, self.tool("gcc"))));
            command
                .envs(["CXX", "CUDAHOSTCXX", "OMPI_CXX", "MPICH_CXX"].map(|name| (name, self.tool("g++"))));
        }
        if let Some(runtime) = &self.recipe.runtime {
            let ours = quoted(&format!("-L{}", runtime.folder.display()));
            command.env("LDFLAGS", [ours].into_iter().chain(std::env::var("LDFLAGS")).join(" "));
        }
        Ok(())
    }
}

/// CMake asks the GPU what `native` means, and stops where there is none.
pub fn settle_native<'t>(text: &'t str, recipe: &Recipe) -> Cow<'t, str> {
    static NATIVE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(CUDA_ARCHITECTURES(?::STRING)?[\s=]+"?)native\b"#).expect("the pattern is valid")
    });
    // The stand-in's nvcc adds any others.
    let Some(recipe::Code::Machine(arch) | recipe::Code::Ptx(arch)) = recipe.targets.last() else {
        return text.into();
    };
    NATIVE.replace_all(text, format!("${{1}}{arch}"))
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
