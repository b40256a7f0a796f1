//! The commands of each build system.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use cuda_shim::recipe::{Code, Recipe, Step};
use itertools::Itertools;
use model::cuda::{Arch, Target};
use model::error::bad_input;
use regex::bytes::Regex;

use super::stand_in::{StandIn, cmake_options_for, settle_native};
use crate::matrix::Program;
use crate::shell::quoted;

/// By hand, this leaves the products in a folder of their own.
pub const CMAKE_BUILD: &str = "cmake --build build";

#[derive(Clone, Copy, PartialEq)]
pub enum System<'a> {
    CMake,
    Make,
    Shell(&'a str),
}

/// A CMakeLists.txt that does not is part of a larger project.
pub fn declares_project(folder: &Path) -> bool {
    static PROJECT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?im)^\u{feff}?[ \t]*project\s*\(").expect("the pattern is valid"));
    let lists = std::fs::read(folder.join("CMakeLists.txt")).unwrap_or_default();
    PROJECT.is_match(&lists)
}

/// Whether a line that is no comment asks for this target.
pub fn names_target(text: &str, target: &Target) -> bool {
    let (Target::MachineCode(Arch { sm, .. }) | Target::Ptx(sm)) = target;
    let named = format!(r"(?m)^[^#\n]*(?:(?:sm|lto)_|(?:CUDA_ARCHITECTURES|CUDAARCHS)[^#\n]*?\b){sm}[af]?\b");
    Regex::new(&named).is_ok_and(|it| it.is_match(text.as_bytes()))
}

impl<'a> System<'a> {
    pub fn of(program: &'a Program, top: &Path) -> Result<Self> {
        program.build.as_deref().map(Self::Shell).or(Self::recognised(top)).ok_or_else(|| {
            bad_input!(
                "{} has no CMakeLists.txt or Makefile; give `{}` a `build` command",
                top.display(),
                program.name.0
            )
        })
    }

    pub fn recognised(top: &Path) -> Option<Self> {
        let has = |name: &&str| top.join(name).is_file();
        let make = ["GNUmakefile", "makefile", "Makefile"].iter().any(has).then_some(Self::Make);
        let cmake = has(&"CMakeLists.txt").then_some(Self::CMake);
        if declares_project(top) { cmake } else { make.or(cmake) }
    }

    /// What `{build}` stands for.
    pub fn output_folder(self, top: &Path, scratch: &Path) -> PathBuf {
        if self == Self::CMake { scratch.join("build") } else { top.into() }
    }

    pub fn commands(
        self,
        program: &Program,
        top: &Path,
        output: &Path,
        stand_in: &StandIn,
    ) -> Result<Vec<Command>> {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from).to_string();
        let command = |name: &str, arguments: &[&str]| -> Result<Command> {
            let mut command = Command::new(name);
            stand_in.equip(command.args(arguments).current_dir(top))?;
            Ok(command)
        };
        let (options, output) = (&program.options.0, output.to_string_lossy());
        Ok(match self {
            Self::CMake => {
                let mut configure =
                    command("cmake", &["-S", ".", "-B", &output, "-DCMAKE_BUILD_TYPE=Release"])?;
                let options = options.iter().map(|it| settle_native(it, &stand_in.recipe).into_owned());
                configure.args(stand_in.cmake_options()).args(options);
                vec![configure, command("cmake", &["--build", &output, "--parallel", &jobs])?]
            }
            // Not in parallel, which many Makefiles do not survive. `options` can ask for it.
            Self::Make => vec![command("make", &options.iter().map(String::as_str).collect_vec())?],
            Self::Shell(line) => vec![command("sh", &["-c", &line.replace("{build}", &quoted(&output))])?],
        })
    }

    /// The same build by hand, in the project's folder, with the cell's nvcc first on `PATH`.
    pub fn commands_to_show(self, program: &Program, recipe: &Recipe) -> Vec<String> {
        let words = |words: &[String]| words.iter().map(|word| format!(" {}", quoted(word))).join("");
        let options = words(&program.options.0);
        let forced = |flags: &[String]| {
            (!flags.is_empty()).then(|| format!("export NVCC_APPEND_FLAGS={}", quoted(&flags.join(" "))))
        };
        let enter = program.folder.0.to_str().filter(|folder| !folder.is_empty());
        let mut lines = Vec::from_iter(enter.map(|folder| format!("cd {}", quoted(folder))));
        match self {
            Self::CMake => {
                let arch = |code: &Code| match code {
                    Code::Machine(arch) => arch.clone(),
                    Code::Ptx(arch) => format!("{arch}-virtual"),
                };
                let archs =
                    format!("-DCMAKE_CUDA_ARCHITECTURES={}", recipe.targets.iter().map(arch).join(";"));
                let ours = words(
                    &[
                        Vec::from_iter((!recipe.targets.is_empty()).then_some(archs)),
                        cmake_options_for(&Recipe { runtime: None, ..recipe.clone() }),
                    ]
                    .concat(),
                );
                lines.extend(forced(&recipe.flags));
                lines.push(format!(
                    "cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_CUDA_COMPILER=nvcc{ours}{options}"
                ));
                lines.push(CMAKE_BUILD.into());
            }
            Self::Make => lines.extend(
                forced(&recipe.targeted_flags(Step::Compile)).into_iter().chain([format!("make{options}")]),
            ),
            Self::Shell(line) => lines.extend(
                forced(&recipe.targeted_flags(Step::Compile))
                    .into_iter()
                    .chain([line.replace("{build}", ".")]),
            ),
        }
        lines
    }
}
