//! Drafts the keys for a Python project.

use std::path::Path;

use host::shell::quoted;
use itertools::Itertools;

use super::sources::{names_in, text_or_empty};
use super::text::{GUESS, guessed_key, key, unknown};
use crate::snapshot::is_environment;
use model::text::pattern;

pub(super) const SETUP_SCRIPT: &str = "setup.py";
/// The files at the top of a Python project that are not meant to be run.
const NOT_SCRIPTS: [&str; 4] = [SETUP_SCRIPT, "__init__.py", "conftest.py", "versioneer.py"];
/// What building an extension takes beside PyTorch.
const BUILD_PACKAGES: [&str; 5] = ["numpy", "setuptools", "wheel", "packaging", "ninja"];
/// Packages that use the GPU, and are imported under the name that they are installed by.
const FRAMEWORKS: [&str; 5] = ["torch", "jax", "tensorflow", "triton", "numba"];
/// Words in a script's name that suggest that it is worth measuring, the strongest first.
const SCRIPT_HINTS: [&str; 3] = ["bench", "train", "main"];

/// A `[python]` table with the project's environment as it is, and the same with its requirements
/// upgraded. `cuda-compare init` drafts it, so that the first comparison shows whether an upgrade
/// is slower.
pub(super) fn axis_table(folder: &Path) -> String {
    let mut environments = names_in(folder);
    environments.retain(|name| is_environment(&folder.join(name)));
    let remark = if environments.len() > 1 {
        "  # a guess: the folder has several environments"
    } else {
        ""
    };
    let own_environment = environments.into_iter().next();
    let requirements = requirements_file(folder);
    let now = match (own_environment, requirements) {
        (Some(name), _) => toml::Value::from(name).to_string(),
        (None, None) => r#""python3""#.into(),
        (None, Some(_)) if folder.join("uv.lock").is_file() => r#"{ lock = "uv.lock" }"#.into(),
        (None, Some(file)) => format!(r#"{{ install = ["-r", "{file}"] }}"#),
    };
    let upgraded = match requirements {
        Some(file) => format!("--requirement={file}"),
        None => imported_framework(folder).unwrap_or_default().into(),
    };
    format!(
        "\n[python]  # the first is the baseline\n\
         now = {now}{remark}\n\
         upgraded = {{ from = \"now\", install = [\"--upgrade\", \"{upgraded}\"] }}  # a guess: name what you mean to upgrade\n"
    )
}

/// The file in which the Python project in `folder` lists what it needs, if it has one.
pub(super) fn requirements_file(folder: &Path) -> Option<&'static str> {
    ["requirements.txt", "pyproject.toml"]
        .into_iter()
        .find(|name| folder.join(name).is_file())
}

/// The first of the `FRAMEWORKS` that a script at the top of `folder` imports. Many projects are
/// only such scripts, and list no requirements.
pub(super) fn imported_framework(folder: &Path) -> Option<&'static str> {
    let scripts = names_in(folder)
        .into_iter()
        .filter(|name| name.ends_with(".py"))
        .map(|name| text_or_empty(&folder.join(name)))
        .join("\n");
    FRAMEWORKS.into_iter().find(|framework| {
        pattern(&format!(r"(?m)^\s*(import|from) {framework}\b")).is_match(&scripts)
    })
}

/// The `run` and `data` lines that `cuda-compare init` drafts for the Python project in `folder`.
/// They run its likeliest script, or else its tests, and list its packages as data.
pub(super) fn run_keys(folder: &Path) -> String {
    let names = names_in(folder);
    let script = names
        .iter()
        .filter(|name| name.ends_with(".py") && !NOT_SCRIPTS.contains(&name.as_str()))
        .min_by_key(|name| script_rank(name));
    let has_tests = names.iter().any(|name| name == "tests" || name == "test");
    let run = match script {
        Some(script) => guessed_key(
            "run",
            &format!("python3 {}", quoted(script)),
            "add its arguments",
        ),
        None if has_tests => guessed_key("run", "python3 -m pytest -q", "its tests"),
        None => {
            key("run", "python3 SCRIPT.py")
                + &unknown("which script to run, which only timing needs")
        }
    };
    let packages = names
        .into_iter()
        .filter(|name| folder.join(name).join("__init__.py").is_file())
        .collect_vec();
    format!("{run}data = {}\n", toml::Value::from(packages))
}

/// Whether the `setup.py` in this folder compiles CUDA code itself, and does not leave that to
/// CMake.
pub(super) fn compiles_cuda(folder: &Path) -> bool {
    let script = text_or_empty(&folder.join(SETUP_SCRIPT));
    let calls_cmake = folder.join("CMakeLists.txt").is_file() && script.contains("cmake");
    script.contains("CUDAExtension") || (script.contains("nvcc") && !calls_cmake)
}

/// The `build`, `run` and `data` lines for the extension that the `setup.py` in `folder` builds.
///
/// Many such scripts build their kernels only if they see a GPU, or ask it for its architecture. So
/// the command gives them the answers that the GPU machine would.
pub(super) fn extension_keys(folder: &Path) -> String {
    let script = text_or_empty(&folder.join(SETUP_SCRIPT));
    let can_be_forced = script.contains("FORCE_CUDA");
    let mut answers = Vec::new();
    if script.contains("cuda.is_available") && !can_be_forced {
        answers.push("torch.cuda.is_available = lambda: True");
    }
    if script.contains("cuda.get_device_capability") {
        answers.push("torch.cuda.get_device_capability = lambda *_: divmod({sm}, 10)");
    }
    let variable = if can_be_forced { "FORCE_CUDA=1 " } else { "" };
    let build = if answers.is_empty() {
        key(
            "build",
            &format!("{variable}python3 {SETUP_SCRIPT} build_ext --inplace"),
        )
    } else {
        let code = format!(
            "import runpy, torch; {}; runpy.run_path('{SETUP_SCRIPT}', run_name='__main__')",
            answers.join("; ")
        );
        let command = format!("{variable}python3 -c \"{code}\" build_ext --inplace");
        guessed_key(
            "build",
            &command,
            "setup.py asks for a GPU, and is told that there is one",
        )
    };
    build + &run_keys(folder)
}

/// Whether the `setup.py` in this folder builds an extension of PyTorch.
pub(super) fn extends_pytorch(folder: &Path) -> bool {
    let script = text_or_empty(&folder.join(SETUP_SCRIPT));
    pattern(r"(?m)^\s*(?:from|import)\s+torch\b").is_match(&script)
}

/// A `[python]` table for an extension of PyTorch, with an environment for each of the CUDA
/// `majors`. PyTorch refuses to build with an nvcc of another major version than its own.
pub(super) fn pytorch_table(folder: &Path, majors: &[u32]) -> String {
    let mut table =
        "\n[python]  # each toolkit builds with the PyTorch of its major version\n".to_owned();
    for major in majors {
        // These are the releases whose wheels on PyPI are for that CUDA.
        let pytorch = match major {
            ..=11 => "torch==2.0.*",
            12 => "torch==2.9.*",
            13.. => "torch>=2.11",
        };
        let mut packages = vec![pytorch.to_owned()];
        packages.extend(BUILD_PACKAGES.map(String::from));
        packages.extend(build_requirements(folder));
        let packages = toml::Value::from(packages.into_iter().unique().collect_vec());
        table +=
            &format!("cu{major} = {{ install = {packages} }}  {GUESS}: add what `run` imports\n");
    }
    table
}

/// The packages beside PyTorch that the project's `pyproject.toml` says that building it takes.
fn build_requirements(folder: &Path) -> Vec<String> {
    let text = text_or_empty(&folder.join("pyproject.toml"));
    let project: toml::Table = text.parse().unwrap_or_default();
    let system = project.get("build-system");
    let required = system.and_then(|system| system.get("requires")?.as_array());
    let pytorch = pattern(r"^torch(?:$|[^\w-])");
    required
        .into_iter()
        .flatten()
        .filter_map(toml::Value::as_str)
        .filter(|requirement| !pytorch.is_match(requirement))
        .map(String::from)
        .collect()
}

/// A key that sorts the likeliest script first. For each hint, it says whether the name lacks it.
fn script_rank(name: &str) -> Vec<bool> {
    SCRIPT_HINTS
        .iter()
        .map(|hint| !name.contains(hint))
        .collect()
}
