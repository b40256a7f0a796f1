//! Drafts the keys that say how to build and run a project.

use std::path::{Path, PathBuf};

use host::shell::quoted;
use itertools::Itertools;
use regex::Regex;

use super::cmake;
use super::python::{self, SETUP_SCRIPT};
use super::sources::{Source, included_libraries, text_or_empty};
use super::text::{DEFAULT_RUN, DEFAULT_SOURCE, commented_key, key, source_above};
use crate::compile::BuildSystem;

/// A build system that the matrix needs only a shell command for.
struct ShellBuild {
    /// The file by which the build system is recognised.
    marker: &'static str,
    command: &'static str,
}

const SHELL_BUILDS: [ShellBuild; 4] = [
    ShellBuild {
        marker: "meson.build",
        command: "meson setup --buildtype=release built && meson compile -C built",
    },
    ShellBuild {
        marker: "configure",
        command: "sh ./configure && make",
    },
    ShellBuild {
        marker: "configure.ac",
        command: "autoreconf -i && ./configure && make",
    },
    ShellBuild {
        marker: SETUP_SCRIPT,
        command: "python3 setup.py build_ext --inplace",
    },
];

/// The files that are searched for paths that lead above the build's folder.
const BUILD_FILES: [&str; 5] = [
    "CMakeLists.txt",
    "Makefile",
    "makefile",
    "GNUmakefile",
    "meson.build",
];

/// The lines of a `[[programs]]` table that say where the project is, and how to build and run it.
/// `None` if the sources make no program. `cuda-compare init` puts them into the matrix that it
/// drafts.
pub(super) fn keys(project: &Path, sources: &[&Source]) -> Option<String> {
    let Some(folder) = build_folder(project, sources) else {
        let build = commented_key("build", &plain_nvcc_command(sources)?, "a guess");
        return Some(format!("{DEFAULT_SOURCE}{build}{DEFAULT_RUN}"));
    };
    let top = project.join(folder);
    let location = location_keys(project, folder, sources);
    let mut keys = match (BuildSystem::detect(&top), shell_build(&top)) {
        (Some(BuildSystem::CMake), _) => cmake::keys(project, &top, &location),
        (None, Some(build)) => {
            let run = if build.marker == SETUP_SCRIPT {
                python::run_keys(&top)
            } else {
                DEFAULT_RUN.into()
            };
            format!("{location}{}{run}", key("build", build.command))
        }
        _ => format!("{location}# options = \"NAME=value target\"  # for Make\n{DEFAULT_RUN}"),
    };
    // The rest are comments in the matrix, for the user who looks it over.
    if !sources.iter().any(|source| source.is_cu_file()) {
        keys += "# a guess: that the build uses CUDA unasked, though it has no .cu file; if not, set `options`\n";
    }
    if sources
        .iter()
        .any(|source| source.text.contains("MPI_Init"))
    {
        keys += "# run = \"mpirun -np 2 {executable}\"  # it can use MPI\n";
    }
    Some(keys)
}

/// The first of [`SHELL_BUILDS`] whose file is in this folder.
fn shell_build(folder: &Path) -> Option<ShellBuild> {
    SHELL_BUILDS
        .into_iter()
        .find(|build| folder.join(build.marker).is_file())
}

/// The highest folder of the project that has a build system, and CUDA code in or below it. The
/// path is relative to the project. A drafted matrix starts the build there.
fn build_folder<'a>(project: &Path, sources: &[&'a Source]) -> Option<&'a Path> {
    sources
        .iter()
        .filter(|source| source.is_cuda())
        .flat_map(|source| Path::new(&source.path).ancestors().skip(1))
        .unique()
        .sorted_by_key(|folder| folder.components().count())
        .find(|folder| {
            let path = project.join(folder);
            BuildSystem::detect(&path).is_some() || shell_build(&path).is_some()
        })
}

/// The `source` and `folder` lines of a drafted matrix, for a build that starts in `folder` of the
/// project. Only `source` is copied for a build, so it lies as high as the build's files reach, but
/// within the repository.
fn location_keys(project: &Path, folder: &Path, sources: &[&Source]) -> String {
    let levels_to_repository = project
        .ancestors()
        .position(|above| above.join(".git").exists())
        .unwrap_or(0);
    let levels_up = upward_reach(project, folder, sources)
        .saturating_sub(folder.iter().count())
        .min(levels_to_repository);
    let mut keys = match levels_up {
        0 => DEFAULT_SOURCE.into(),
        _ => source_above(levels_up, "the build reads files up there"),
    };

    let source_depth = project.iter().count() - levels_up;
    let below_source: PathBuf = project.iter().skip(source_depth).chain(folder).collect();
    if let Some(below_source) = below_source.to_str()
        && !below_source.is_empty()
    {
        keys += &key("folder", below_source);
    }
    keys
}

/// How many levels above `folder` its build files and the `#include` lines of its sources reach,
/// judging by the longest run of `../` that comes first on a line. A drafted matrix must set
/// `source` that high, since only that folder is copied for a build.
fn upward_reach(project: &Path, folder: &Path, sources: &[&Source]) -> usize {
    let mut texts = Vec::new();
    for name in BUILD_FILES {
        texts.push(text_or_empty(&project.join(folder).join(name)));
    }
    for source in sources {
        if Path::new(&source.path).parent() == Some(folder) {
            let includes = source
                .text
                .lines()
                .filter(|line| line.starts_with("#include"));
            texts.extend(includes.map(String::from));
        }
    }
    let upward_path =
        Regex::new(r"(?m)^(?:#\s*include)?[^#\n]*?((?:\.\./)+)").expect("the pattern is valid");
    upward_path
        .captures_iter(&texts.join("\n"))
        .map(|found| found[1].len() / "../".len())
        .max()
        .unwrap_or(0)
}

/// Guesses the `build` command of a drafted matrix, for sources that have no build system. `None`
/// if they make no CUDA program.
///
/// If one file has a `main`, all files are compiled together. If several have, each is taken for a
/// whole program, and the first that has CUDA code is built.
fn plain_nvcc_command(sources: &[&Source]) -> Option<String> {
    let main_function = Regex::new(r"\bint\s+main\s*\(").ok()?;
    let mut compiled = sources.to_vec();
    compiled.retain(|source| !source.is_header());
    let mut with_main = compiled.clone();
    with_main.retain(|source| main_function.is_match(&source.text));
    if with_main.len() != 1 {
        compiled = vec![with_main.into_iter().find(|source| source.is_cuda())?];
    }
    if !compiled.iter().any(|source| source.is_cuda()) {
        return None;
    }

    let has_kernels_in_cpp = compiled
        .iter()
        .any(|source| source.is_cuda() && !source.is_cu_file());
    let language = if has_kernels_in_cpp { "-x cu " } else { "" };
    let paths = compiled.iter().map(|source| quoted(&source.path)).join(" ");
    let libraries = included_libraries(sources)
        .iter()
        .map(|name| format!(" -l{name}"))
        .join("");
    Some(format!("nvcc -O3 {language}{paths} -o program{libraries}"))
}
