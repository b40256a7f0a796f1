//! Packs a project with the files that build and run it. Only `settings.sh` and a part of
//! `CMakeLists.txt` differ from one reproducer to the next.

use anyhow::Result;
use cuda_shim::recipe;
use itertools::Itertools;

use super::case::Case;
use super::package::Package;
use super::project::{Build, MAIN, Project};
use crate::shell::quoted;
use model::code::names;

pub const SCRIPT: &str = "run.sh";
const CMAKE: &str = include_str!("kit/CMakeLists.txt");
const BUILDING: (&str, &str) = ("build.sh", include_str!("kit/build.sh"));
const TIMING: [(&str, &str); 3] = [
    (SCRIPT, include_str!("kit/time.sh")),
    ("summary.awk", include_str!("kit/summary.awk")),
    (MAIN, include_str!("kit/main.cpp")),
];
const INSPECTING: [(&str, &str); 2] =
    [(SCRIPT, include_str!("kit/inspect.sh")), ("figures.awk", include_str!("kit/figures.awk"))];

/// The text that is the same for every user.
pub fn texts() -> impl Iterator<Item = &'static str> {
    let named = TIMING.into_iter().chain(INSPECTING).chain([BUILDING]).chain(cuda_shim::REPLAYER_SOURCES);
    named.map(|(_, text)| text).chain([CMAKE, super::launch::SCRIPT_TEXT])
}

pub fn pack(case: &Case, project: &Project, package: &mut Package) -> Result<()> {
    let fixed = if project.kernel.is_some() { &INSPECTING[..] } else { &TIMING };
    for (name, text) in fixed.iter().chain([&BUILDING]) {
        package.add_own(name, *text);
    }
    package.add("settings.sh", settings(case, project).as_bytes())?;
    package.add("CMakeLists.txt", CMAKE.replace("@SETTINGS@", &cmake_settings(project)).as_bytes())?;
    project.files.iter().try_for_each(|(name, text)| package.add(name, text.as_bytes()))
}

/// How to call the script, with a placeholder for each path.
pub fn invocation(case: &Case) -> String {
    let swapped = case.sides.iter().filter(|side| side.has_swapped_runtime());
    let runtimes = swapped.map(|side| format!("{}_RUNTIME=LIBCUDART ", side.role.to_uppercase())).join("");
    let compilers = if case.has_one_compiler() { "NVCC" } else { "BEFORE_NVCC AFTER_NVCC" };
    format!("{runtimes}./{SCRIPT} [--build-only] {compilers}")
}

pub fn shell_words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quoted(word.as_ref())).join(" ")
}

fn settings(case: &Case, project: &Project) -> String {
    let set = |name: &str, value: &str| format!("{name}={}\n", quoted(value));
    let mut text =
        String::from("# shellcheck shell=bash disable=SC2034\n# What run.sh builds and compares.\n");
    if let Some(kernel) = project.kernel {
        text += &set("kernel", &names::unqualified(names::without_twin(kernel).0).0);
    } else {
        let (metric, ratio) = case.timed_change().unzip();
        text += &set("benchmark", case.name);
        text += &set("metric", metric.unwrap_or_default());
        text += &set("reported_ratio", &ratio.map(|ratio| format!("{ratio:.4e}")).unwrap_or_default());
    }
    text += &set("compilers", if case.has_one_compiler() { "1" } else { "2" });
    text += &set("invocation", &invocation(case));
    text += &format!("sources=({})\n\nchoose() {{\n  case $1 in\n", shell_words(&project.sources));
    for Build { side, toolchain, flags } in &project.builds {
        let environment = case.environment(side);
        let unset = environment.iter().filter(|(_, value)| value.is_none());
        let unset = unset.flat_map(|(name, _)| ["-u".to_owned(), name.to_string()]);
        let assigned = environment.iter().filter_map(|(name, value)| Some(format!("{name}={}", (*value)?)));
        let lines = [
            set("label", &side.cell.id),
            set("compiler", &toolchain.compiler.to_string()),
            set("runtime", &toolchain.runtime.release().to_string()),
            set("swapped_runtime", &side.has_swapped_runtime().to_string()),
            format!("flags=({})\n", shell_words(flags.for_nvcc())),
            format!(
                "environment=({})\n",
                shell_words(["env".to_owned()].into_iter().chain(unset).chain(assigned))
            ),
            ";;\n".into(),
        ];
        text += &format!("    {})\n      {}", side.role, lines.join("      "));
    }
    text + "  esac\n}\n"
}

/// One quoted argument.
fn cmake_word(text: &str) -> String {
    let escaped = text.chars().flat_map(|it| "\\\"$".contains(it).then_some('\\').into_iter().chain([it]));
    format!("\"{}\"", escaped.collect::<String>())
}

fn cmake_settings(project: &Project) -> String {
    let words = |words: &[String]| words.iter().map(|word| cmake_word(word)).join(" ");
    let target = if project.kernel.is_some() { "add_library(repro SHARED" } else { "add_executable(repro" };
    let mut text = format!("set(sources {})\n{target} ${{sources}})\n\n", words(&project.sources));
    for (Build { side, toolchain, flags }, keyword) in project.builds.iter().zip(["if", "elseif"]) {
        // CMake copies this line into a Makefile or a Ninja file as it is.
        let line = shell_words(&flags.others).replace('$', "$$");
        let mut lines = vec![
            format!("set(flags {})", cmake_word(&line)),
            format!("set(separable {})", if recipe::sets_rdc(&flags.others) { "ON" } else { "OFF" }),
            format!("target_include_directories(repro PRIVATE {})", words(&flags.include_folders)),
            format!("target_link_libraries(repro PRIVATE {})", words(&flags.linking)),
        ];
        lines.extend(flags.headers.iter().map(|header| {
            let folder = if header.starts_with("src/") { "${PROJECT_SOURCE_DIR}/" } else { "" };
            format!(
                "target_compile_options(repro PRIVATE \"--pre-include={folder}{})",
                &cmake_word(header)[1..]
            )
        }));
        let swapped = side.has_swapped_runtime();
        lines.extend(swapped.then(|| format!("set(swapped_runtime {})", toolchain.runtime.release())));
        text += &format!("{keyword}(SIDE STREQUAL \"{}\")\n  {}\n", side.role, lines.join("\n  "));
    }
    text + "else()\n  message(FATAL_ERROR \"SIDE must be before or after\")\nendif()\n"
}
