//! Finds where a project's CUDA code is built and by what, and drafts the keys that say so.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use model::error::bad_input;
use model::quantity::some_of;
use model::text::pattern;
use regex::Regex;

use super::python::{self, SETUP_SCRIPT};
use super::sources::{self, Source, text_or_empty};
use super::switches::Extra;
use super::text::{DEFAULT_RUN, DEFAULT_SOURCE, guessed_key, key, source_above, unknown};
use super::{cargo, cmake, commands, loose, make};
use crate::compile::{BuildSystem, clang};

/// The build systems that the matrix needs only a fixed command for, each with the file by which it
/// is recognised. `{options}` stands for those that turn on CUDA.
const FIXED_COMMANDS: [(&str, &str); 3] = [
    (
        "meson.build",
        "meson setup --buildtype=release built{options} && meson compile -C built",
    ),
    ("configure", "sh ./configure{options} && make"),
    (
        "configure.ac",
        "autoreconf -i && ./configure{options} && make",
    ),
];

/// The files of a folder that say how it is built.
const BUILD_FILES: [&str; 8] = [
    "CMakeLists.txt",
    "Makefile",
    "makefile",
    "GNUmakefile",
    "meson.build",
    cargo::MANIFEST,
    "build.rs",
    SETUP_SCRIPT,
];

/// What builds a folder.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum System {
    Cargo,
    Setuptools,
    CMake,
    Make,
    Command(&'static str),
}

/// Where a drafted matrix starts its build.
pub(super) struct Start {
    /// The folder's whole path.
    pub top: PathBuf,
    pub system: System,
}

impl System {
    /// What builds the CUDA code in this folder, if anything does. A crate or a Python package that
    /// compiles it comes first, since a Makefile beside one mostly only calls it.
    fn of(folder: &Path) -> Option<Self> {
        if cargo::compiles_cuda(folder) {
            return Some(Self::Cargo);
        }
        if python::compiles_cuda(folder) {
            return Some(Self::Setuptools);
        }
        let mut commands = FIXED_COMMANDS.into_iter();
        let command = commands.find(|(file, _)| folder.join(file).is_file());
        match (BuildSystem::detect(folder), command) {
            (Some(BuildSystem::CMake), _) => Some(Self::CMake),
            _ if cargo::is_package(folder) && !speaks_of_cuda(&folder.join("Makefile")) => {
                Some(Self::Cargo)
            }
            (Some(_), _) => Some(Self::Make),
            (None, Some((_, command))) => Some(Self::Command(command)),
            (None, None) => folder
                .join(SETUP_SCRIPT)
                .is_file()
                .then_some(Self::Setuptools),
        }
    }
}

/// How unlikely a folder is to be where the build of the CUDA code starts. The least comes first,
/// and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Doubt {
    /// A Python package whose `setup.py` names no CUDA mostly leaves that to another build.
    is_plain_package: bool,
    has_no_cuda_below: bool,
    depth: usize,
    names_no_cuda: bool,
    is_example_or_test: bool,
}

/// The folders of the project in which a build may start, the likeliest first. They have a build
/// system, and either CUDA code in or below them, or a build file that speaks of CUDA.
pub(super) fn starts(project: &Path, sources: &[&Source]) -> Vec<Start> {
    let mut found = Vec::new();
    for top in sources::folders(project) {
        let Some(system) = System::of(&top) else {
            continue;
        };
        let below = top.strip_prefix(project).unwrap_or(&top);
        let has_cuda_below = sources
            .iter()
            .any(|source| source.is_cuda() && Path::new(&source.path).starts_with(below));
        let names_cuda = BUILD_FILES
            .iter()
            .any(|name| speaks_of_cuda(&top.join(name)));
        let doubt = Doubt {
            is_plain_package: system == System::Setuptools && !names_cuda,
            has_no_cuda_below: !has_cuda_below,
            depth: below.iter().count(),
            names_no_cuda: !names_cuda,
            is_example_or_test: Extra::named_in(&below.to_string_lossy()).is_some(),
        };
        if has_cuda_below || names_cuda {
            found.push((doubt, Start { top, system }));
        }
    }
    found.sort_by(|(one, _), (other, _)| one.cmp(other));
    found.into_iter().map(|(_, start)| start).collect()
}

/// Whether a build file names CUDA, nvcc or Kokkos outside its comments.
fn speaks_of_cuda(file: &Path) -> bool {
    static CUDA: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?im)^[^#\n]*(?:cuda|nvcc|kokkos)"));
    CUDA.is_match(&text_or_empty(file))
}

/// The lines of a `[[programs]]` table that say where the project is, and how to build and run it
/// from the first of the `starts`. What cannot be worked out is said in comments. A project that
/// only clang builds is an error.
pub(super) fn keys(project: &Path, starts: &[Start], sources: &[&Source]) -> Result<String> {
    let Some((Start { top, system }, others)) = starts.split_first() else {
        return Ok(format!(
            "{DEFAULT_SOURCE}{}",
            keys_without_start(project, sources)
        ));
    };
    let build_files = BUILD_FILES
        .map(|name| text_or_empty(&top.join(name)))
        .join("\n");
    // CMake calls nvcc without the project's naming it, so there only a build can tell.
    let can_use_nvcc =
        *system == System::CMake || pattern(r"(?im)^[^#\n]*nvcc").is_match(&build_files);
    if clang::is_named_in(&build_files) && !can_use_nvcc {
        return Err(bad_input!("{}", clang::REFUSAL));
    }

    let location = location_keys(project, top, &build_files, sources);
    let mut keys = match system {
        System::CMake => cmake::keys(project, top, &location, sources),
        System::Cargo => location + &cargo::keys(top),
        System::Setuptools => location + &python::extension_keys(top),
        System::Make => location + &make::keys(top),
        System::Command(command) => location + &commands::build_key(command, top) + DEFAULT_RUN,
    };
    // The rest are comments in the matrix, for the user who looks it over.
    let has_cu_file = sources.iter().any(|source| source.is_cu_file());
    if !has_cu_file && !build_files.to_lowercase().contains("kokkos") {
        keys += "# a guess: that the build uses CUDA unasked, though it has no .cu file; if not, set `options`\n";
    }
    if sources
        .iter()
        .any(|source| source.text.contains("MPI_Init"))
    {
        keys += "# run = \"mpirun -np 2 {executable}\"  # it can use MPI\n";
    }
    if top != project {
        keys += &remark_on_scripts(project);
    }
    let separate = others.iter().filter(|other| !other.top.starts_with(top));
    let names = separate
        .flat_map(|other| other.top.strip_prefix(project))
        .collect_vec();
    if !names.is_empty() {
        let names = some_of(names.iter().map(|name| name.display()));
        keys += &unknown(&format!(
            "whether to build {names} too; each takes a [[programs]] of its own"
        ));
    }
    Ok(keys)
}

/// A comment on the shell scripts at the top of a project that call nvcc, which is empty if there
/// are none. Such a script may have taken the place of the build files in a subfolder.
fn remark_on_scripts(project: &Path) -> String {
    let call = pattern(r"(?m)^[^#\n]*\bnvcc\s");
    let mut scripts = sources::names_in(project);
    scripts
        .retain(|name| name.ends_with(".sh") && call.is_match(&text_or_empty(&project.join(name))));
    if scripts.is_empty() {
        return String::new();
    }
    unknown(&format!(
        "whether it is built as in {} instead; if so, give that `build` and no `folder`",
        some_of(scripts)
    ))
}

/// The lines for a project in which no build of CUDA code was found.
fn keys_without_start(project: &Path, sources: &[&Source]) -> String {
    let needs_pytorch = sources.iter().any(|source| {
        let mut included = sources::includes_in(&source.text);
        included.any(|path| path.starts_with("torch/") || path.starts_with("ATen/"))
    });
    if !needs_pytorch && let Some(keys) = loose::keys(sources) {
        return keys;
    }
    let lack = if needs_pytorch {
        "how to compile its extension of PyTorch, which has no setup.py"
    } else if sources.iter().any(|source| source.is_cuda()) {
        "how to compile its CUDA code, which is all in headers"
    } else {
        "where its CUDA code is, since no source or build file shows any"
    };
    let build = match System::of(project) {
        Some(System::Cargo) => cargo::keys(project),
        Some(System::CMake | System::Make) => "# options = \"\"\n".into(),
        _ => "# build = \"nvcc -O3 main.cu -o program\"\n".into(),
    };
    build
        + &unknown(&format!(
            "{lack}; give the `build` or the `options` that compile it with nvcc"
        ))
}

/// The `source` and `folder` lines of a drafted matrix, for a build that starts in `top`. Only
/// `source` is copied for a build, so it lies as high as the build's files reach. That is within
/// the repository, or where there is none, below the user's home.
fn location_keys(project: &Path, top: &Path, build_files: &str, sources: &[&Source]) -> String {
    let folder = top.strip_prefix(project).unwrap_or(Path::new(""));
    let mut texts = vec![build_files];
    for source in sources {
        if Path::new(&source.path).parent() == Some(folder) {
            texts.extend(
                source
                    .text
                    .lines()
                    .filter(|line| line.starts_with("#include")),
            );
        }
    }
    let repository = project
        .ancestors()
        .position(|above| above.join(".git").exists());
    let mut paths = upward_paths(&texts.join("\n"));
    // With no repository to show where the project ends, only a path that leads somewhere counts.
    if repository.is_none() {
        paths.retain(|path| top.join(path).exists() && !is_too_high(top, levels_in(path)));
    }
    let reach = paths.iter().map(|path| levels_in(path)).max().unwrap_or(0);
    let levels_up = reach
        .max(cargo::levels_to_workspace(top))
        .saturating_sub(folder.iter().count())
        .min(repository.unwrap_or(usize::MAX));
    let mut keys = match levels_up {
        0 => DEFAULT_SOURCE.into(),
        _ => source_above(levels_up, "the build reads files up there"),
    };

    let source_depth = project.iter().count() - levels_up;
    let below_source: PathBuf = project.iter().skip(source_depth).chain(folder).collect();
    if let Some(below_source) = below_source.to_str()
        && !below_source.is_empty()
    {
        keys += &if top == project {
            key("folder", below_source)
        } else {
            guessed_key("folder", below_source, "where its build starts")
        };
    }
    keys
}

/// The paths that start with `../` in build files and `#include` lines, outside their comments.
fn upward_paths(text: &str) -> Vec<String> {
    let path = pattern(r"(?:\.\./)+[\w./+-]*");
    let mut paths = Vec::new();
    for line in text.lines() {
        let code = line.trim_start_matches("#include").split('#').next();
        let found = path.find_iter(code.unwrap_or_default());
        paths.extend(found.map(|path| path.as_str().to_owned()));
    }
    paths
}

/// How many levels a path goes up before it goes down.
fn levels_in(path: &str) -> usize {
    path.split('/').take_while(|name| *name == "..").count()
}

/// Whether the folder so many `levels` above `top` holds far more than a project, as the user's
/// home does. It must not be copied for a build.
fn is_too_high(top: &Path, levels: usize) -> bool {
    let Some(folder) = top.ancestors().nth(levels) else {
        return true;
    };
    let mut shared = std::env::home_dir()
        .into_iter()
        .chain([std::env::temp_dir()]);
    shared.any(|shared| shared.starts_with(folder))
}
