//! Drafts the keys for a CMake project.

mod options;
mod outline;
mod syntax;

use std::path::Path;

use host::shell::quoted;
use itertools::Itertools;
use model::text::pattern;
use serde_json::Value;

use super::kokkos;
use super::sources::{Source, text_or_empty};
use super::switches::Extra;
use super::text::{DEFAULT_RUN, guessed_key, key, one_line, source_above, unknown, unknown_run};
use crate::compile::declares_project;
use options::Configuration;
use outline::{Action, Outline};

/// Captures the name of each executable in a CMakeLists.txt.
const EXECUTABLE: &str = r"(?m)^\s*(?:cuda_)?add_executable\s*\(\s*([\w.+-]+)";
/// Captures the command of each test in a CMakeLists.txt, if it has only plain words.
const TEST_COMMAND: &str = r"(?m)^\s*add_test\s*\(\s*NAME\s+\S+\s+COMMAND\s+([-\w.+=\s]+)\)";

/// Drafts, for `cuda-compare init`, the lines of a `[[programs]]` table for the CMakeLists.txt in
/// `lists_folder`, which may be only a part of a larger CMake project. `location` holds the
/// `source` and `folder` lines to use unless that project starts above the matrix's folder.
pub(super) fn keys(
    matrix_folder: &Path,
    lists_folder: &Path,
    location: &str,
    sources: &[&Source],
) -> String {
    let root = lists_folder
        .ancestors()
        .take_while(|folder| folder.join("CMakeLists.txt").is_file())
        .find(|folder| declares_project(folder))
        .unwrap_or(lists_folder);
    let levels_up = matrix_folder
        .strip_prefix(root)
        .map_or(0, |below| below.iter().count());
    let source = match levels_up {
        0 => location.into(),
        _ => source_above(levels_up, "the top of the CMake project"),
    };
    let has_own_kernels = sources.iter().any(|source| {
        source.is_cuda() && !source.is_header() && Extra::named_in(&source.path).is_none()
    });
    let outline = Outline::of(root);
    let configuration = Configuration::choose(&outline, root, has_own_kernels);
    [
        source,
        options_key(root, &outline, &configuration),
        kokkos_key(root, matrix_folder, &configuration),
        run_key(root, lists_folder, &configuration),
        open_points(root, &configuration),
    ]
    .concat()
}

/// Whether the project takes this action with the chosen options.
fn takes(configuration: &Configuration, action: &Action) -> bool {
    configuration
        .active_steps()
        .any(|step| step.action == *action)
}

/// The `options` line, and a comment with the options that would build more CUDA code.
fn options_key(root: &Path, outline: &Outline, configuration: &Configuration) -> String {
    let preset = release_preset(root).map(|name| format!("--preset {}", quoted(&name)));
    let mut options = Vec::from_iter(preset);
    options.extend(configuration.settings.iter().map(ToString::to_string));
    if outline.has_old_policies {
        options.push("-DCMAKE_POLICY_VERSION_MINIMUM=3.5".into());
    }
    if configuration.uses_kokkos() {
        options.extend(kokkos::CMAKE_OPTIONS.map(String::from));
    }
    let mut lines = if options.is_empty() {
        "# options = \"-DNAME=value\"  # for CMake\n".into()
    } else {
        guessed_key(
            "options",
            &options.into_iter().unique().join(" "),
            "for CMake",
        )
    };
    let extras = configuration.unused_extras();
    if !extras.is_empty() {
        let extras = one_line(&extras.iter().join(" "));
        lines += &format!("# These options would build more of its CUDA code: {extras}\n");
    }
    lines
}

/// The `kokkos` line for a project that looks for an installed Kokkos, and does not build its own.
fn kokkos_key(root: &Path, matrix_folder: &Path, configuration: &Configuration) -> String {
    if !takes(configuration, &Action::FindsKokkos) {
        return String::new();
    }
    let builds_its_own = takes(configuration, &Action::AddsKokkos);
    match kokkos::find_source(root) {
        Some(source) if builds_its_own && source.starts_with(root) => String::new(),
        Some(source) => {
            let path = source.strip_prefix(matrix_folder).unwrap_or(&source);
            guessed_key(
                "kokkos",
                &path.to_string_lossy(),
                "each cell builds this Kokkos",
            )
        }
        None => format!(
            "# kokkos = \"../kokkos\"\n{}",
            unknown(
                "where the source of Kokkos is; give it as `kokkos`, since an installed Kokkos \
                 suits only the toolkit that built it"
            )
        ),
    }
}

/// Comments on what may keep the project from building its CUDA code with the chosen options.
fn open_points(root: &Path, configuration: &Configuration) -> String {
    let mut points = Vec::new();
    for step in configuration.active_steps() {
        match &step.action {
            Action::Demands(name) if step.conditions.is_empty() => {
                let mut chosen = configuration.settings.iter();
                if !chosen.any(|setting| setting.name == *name) {
                    points.push(format!(
                        "the value of {name}; add -D{name}=VALUE to `options`"
                    ));
                }
            }
            Action::AddsEmptyFolder(folder) => points.push(format!(
                "what belongs in {}, which is empty; try `git submodule update --init`",
                folder.strip_prefix(root).unwrap_or(folder).display()
            )),
            _ => {}
        }
    }
    let is_seen = takes(configuration, &Action::EnablesCuda)
        || takes(configuration, &Action::CompilesCuda)
        || configuration.uses_kokkos();
    if !is_seen && configuration.settings.is_empty() {
        points
            .push("whether it takes an option to build its CUDA code; if so, set `options`".into());
    }
    points.iter().unique().map(|point| unknown(point)).join("")
}

/// The `run` line that `cuda-compare init` drafts for the CMakeLists.txt in `lists_folder`, within
/// the CMake project at `root`. It runs the first test of one of the executables, or else the first
/// executable.
fn run_key(root: &Path, lists_folder: &Path, configuration: &Configuration) -> String {
    let lists = text_or_empty(&lists_folder.join("CMakeLists.txt"));
    let executables = captures(EXECUTABLE, &lists);
    let tests = captures(TEST_COMMAND, &lists);
    let test = tests.iter().find(|test| is_runnable(test, &executables));

    let below_root = lists_folder.strip_prefix(root).unwrap_or(Path::new(""));
    let in_build = |command: &str| {
        let path = Path::new("{build}").join(below_root).join(command);
        path.to_string_lossy().into_owned()
    };
    match (test, &executables[..]) {
        // A target's name then says nothing of where its file lies.
        _ if takes(configuration, &Action::MovesExecutables) => {
            run_key_for_subfolders(root, configuration)
        }
        (Some(test), _) => guessed_key("run", &in_build(test), "the first test"),
        (None, [first, _, ..]) => guessed_key("run", &in_build(first), "the first of several"),
        // The rest of the project may make other executables, so this one must be named.
        (None, [only]) if root != lists_folder => key("run", &in_build(only)),
        _ => run_key_for_subfolders(root, configuration),
    }
}

/// The `run` line for a project whose top `CMakeLists.txt` makes one executable at most.
fn run_key_for_subfolders(root: &Path, configuration: &Configuration) -> String {
    let mut paths = Vec::new();
    for step in configuration.active_steps() {
        if let Action::MakesExecutable(name) = &step.action {
            let below_root = step.folder.strip_prefix(root).unwrap_or(Path::new(""));
            paths.push(below_root.join(name).to_string_lossy().into_owned());
        }
    }
    // A name with a variable in it may stand for many executables.
    let plain = paths.iter().find(|path| !path.contains('$'));
    match plain {
        // This line runs `{executable}`, which stands for the only one that the project makes.
        Some(_) if paths.len() == 1 => DEFAULT_RUN.into(),
        Some(first) if !takes(configuration, &Action::MovesExecutables) => {
            let command = format!("{{build}}/{}", quoted(first));
            guessed_key("run", &command, "the first of several")
        }
        _ => {
            unknown_run("if the build makes several executables, name one, as in \"{build}/NAME\"")
        }
    }
}

/// Whether a test's command starts one of the executables, and needs no `WORKING_DIRECTORY`.
fn is_runnable(test: &str, executables: &[String]) -> bool {
    let program = test.split(' ').next().unwrap_or_default();
    executables.iter().any(|name| name == program) && !test.contains("WORKING_")
}

/// The first group of each match of `expression`, with single spaces between its words.
fn captures(expression: &str, text: &str) -> Vec<String> {
    pattern(expression)
        .captures_iter(text)
        .map(|found| found[1].split_whitespace().join(" "))
        .collect()
}

/// The name of the project's first configure preset for an optimised build, if it has one.
/// `cuda-compare init` puts it into the matrix that it drafts.
fn release_preset(root: &Path) -> Option<String> {
    let text = text_or_empty(&root.join("CMakePresets.json"));
    let presets: Value = serde_json::from_str(&text).ok()?;
    presets["configurePresets"]
        .as_array()?
        .iter()
        .filter(|preset| preset["hidden"] != true)
        .filter_map(|preset| preset["name"].as_str())
        .find(|name| name.to_lowercase().contains("release"))
        .map(String::from)
}
