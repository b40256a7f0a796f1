//! The keys that say how to build and run a project. What is only a guess is called one.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use model::files;
use regex::Regex;
use serde_json::Value;

use super::python;
use super::sources::{HEADERS, SIZE_LIMIT, Source, ends_in, is_cuda, libraries};
use crate::build::{System, declares_project};
use crate::matrix::is_source;
use crate::shell::quoted;

/// Build systems that need only a command, by the file that tells them.
const COMMANDS: [(&str, &str); 4] = [
    ("meson.build", "meson setup --buildtype=release built && meson compile -C built"),
    ("configure", "sh ./configure && make"),
    ("configure.ac", "autoreconf -i && ./configure && make"),
    (SETUP, "python3 setup.py build_ext --inplace"),
];
pub const SETUP: &str = "setup.py";
const SOURCE: &str = "source = \".\"  # built in a copy, never written to\n";
const RUN: &str = "run = \"{executable}\"  # add its arguments; aim for a second or two\n";

pub fn key(name: &str, value: &str, comment: &str) -> String {
    let comment = if comment.is_empty() { String::new() } else { format!("  # {comment}") };
    format!("{name} = {}{comment}\n", toml::Value::from(value))
}

fn text_of(path: &Path) -> String {
    files::read_text(path, SIZE_LIMIT).unwrap_or_default()
}

/// `None` if there is no program.
pub fn of(project: &Path, sources: &[&Source]) -> Option<String> {
    let command =
        |folder: &Path| COMMANDS.into_iter().find(|(file, _)| project.join(folder).join(file).is_file());
    let folders = sources.iter().filter(|it| is_cuda(it)).flat_map(|it| Path::new(&it.0).ancestors().skip(1));
    let mut folders = folders.unique().sorted_by_key(|folder| folder.components().count());
    let Some(folder) =
        folders.find(|it| System::recognised(&project.join(it)).is_some() || command(it).is_some())
    else {
        return Some(format!("{SOURCE}{}{RUN}", key("build", &loose_command(sources)?, "a guess")));
    };
    let top = project.join(folder);
    let place = place_of(project, folder, sources);
    let keys = match (System::recognised(&top), command(folder)) {
        (Some(System::CMake), _) => cmake(project, &top, &place),
        (None, Some((SETUP, line))) => format!("{place}{}{}", key("build", line, ""), python::run(&top)),
        (None, Some((_, line))) => format!("{place}{}{RUN}", key("build", line, "")),
        _ => format!("{place}# options = \"NAME=value target\"  # for Make\n{RUN}"),
    };
    let chooses_cuda = (!sources.iter().any(|it| is_source(it.0.as_ref()))).then_some(
        "# a guess: that the build uses CUDA unasked, though it has no .cu file; if not, set `options`\n",
    );
    let uses_mpi = sources.iter().any(|it| it.1.contains("MPI_Init"));
    let ranks = uses_mpi.then_some("# run = \"mpirun -np 2 {executable}\"  # it can use MPI\n");
    Some(keys + chooses_cuda.unwrap_or_default() + ranks.unwrap_or_default())
}

/// `source` is as high as the build's files reach, within the repository.
fn place_of(project: &Path, folder: &Path, sources: &[&Source]) -> String {
    let upward = Regex::new(r"(?m)^(?:#\s*include)?[^#\n]*?((?:\.\./)+)").expect("the pattern is valid");
    let files = ["CMakeLists.txt", "Makefile", "makefile", "GNUmakefile", "meson.build"];
    let own = sources.iter().filter(|it| Path::new(&it.0).parent() == Some(folder));
    let includes = own.flat_map(|it| it.1.lines()).filter(|it| it.starts_with("#include")).map(String::from);
    let text =
        files.into_iter().map(|name| text_of(&project.join(folder).join(name))).chain(includes).join("\n");
    let reach = upward.captures_iter(&text).map(|it| it[1].len() / "../".len()).max().unwrap_or(0);
    let top = project.ancestors().position(|it| it.join(".git").exists()).unwrap_or(0);
    let levels = reach.saturating_sub(folder.iter().count()).min(top);
    let below = project.iter().skip(project.iter().count() - levels).chain(folder).collect::<PathBuf>();
    let source = match levels {
        0 => SOURCE.into(),
        _ => key("source", &vec![".."; levels].join("/"), "the build reads files up there"),
    };
    source + &below.to_str().filter(|it| !it.is_empty()).map_or(String::new(), |it| key("folder", it, ""))
}

fn cmake(project: &Path, top: &Path, place: &str) -> String {
    let whole =
        top.ancestors().take_while(|it| it.join("CMakeLists.txt").is_file()).find(|it| declares_project(it));
    let whole = whole.unwrap_or(top);
    let source = match project.strip_prefix(whole).map(|it| it.iter().count()) {
        Ok(levels @ 1..) => key("source", &vec![".."; levels].join("/"), "the top of the CMake project"),
        _ => place.into(),
    };
    let options = preset(whole).map_or("# options = \"-DNAME=value\"  # for CMake\n".into(), |name| {
        key("options", &format!("--preset {}", quoted(&name)), "a guess")
    });
    let lists = text_of(&top.join("CMakeLists.txt"));
    let found = |pattern: &str| {
        let pattern = Regex::new(pattern).expect("the pattern is valid");
        pattern.captures_iter(&lists).map(|it| it[1].split_whitespace().join(" ")).collect_vec()
    };
    let executables = found(r"(?m)^\s*(?:cuda_)?add_executable\s*\(\s*([\w.+-]+)");
    let tests = found(r"(?m)^\s*add_test\s*\(\s*NAME\s+\S+\s+COMMAND\s+([-\w.+=\s]+)\)");
    let is_runnable = |it: &&String| {
        executables.iter().any(|name| it.split(' ').next() == Some(name)) && !it.contains("WORKING_")
    };
    let below = top.strip_prefix(whole).unwrap_or(Path::new(""));
    let run =
        |line: &str, why| key("run", &Path::new("{build}").join(below).join(line).to_string_lossy(), why);
    let run = match (tests.iter().find(is_runnable), &executables[..]) {
        (Some(test), _) => run(test, "a guess: the first test"),
        (_, [first, _, ..]) => run(first, "a guess: the first of several"),
        (_, [only]) if whole != top => run(only, ""),
        _ => RUN.into(),
    };
    source + &options + &run
}

/// One for an optimised build.
fn preset(top: &Path) -> Option<String> {
    let presets: Value = serde_json::from_str(&text_of(&top.join("CMakePresets.json"))).ok()?;
    let visible = presets["configurePresets"].as_array()?.iter().filter(|it| it["hidden"] != true);
    visible
        .filter_map(|it| it["name"].as_str())
        .find(|it| it.to_lowercase().contains("release"))
        .map(String::from)
}

/// Of several programs, the first is built, from its own file.
fn loose_command(sources: &[&Source]) -> Option<String> {
    let main = Regex::new(r"\bint\s+main\s*\(").ok()?;
    let compiled = sources.iter().filter(|source| !ends_in(&source.0, &HEADERS));
    let files = match &compiled.clone().filter(|source| main.is_match(&source.1)).collect_vec()[..] {
        [_] => compiled.collect_vec(),
        several => vec![*several.iter().find(|source| is_cuda(source))?],
    };
    let names = files.iter().map(|source| quoted(&source.0)).join(" ");
    let linked = libraries(sources).iter().map(|name| format!(" -l{name}")).join("");
    let language =
        if files.iter().any(|it| is_cuda(it) && !is_source(it.0.as_ref())) { "-x cu " } else { "" };
    files
        .iter()
        .any(|source| is_cuda(source))
        .then(|| format!("nvcc -O3 {language}{names} -o program{linked}"))
}
