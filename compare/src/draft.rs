//! Looks at a project, and drafts a matrix for it.

use std::path::Path;

use itertools::Itertools;
use model::files;
use regex::Regex;
use walkdir::WalkDir;

use crate::build::System;
use crate::matrix::is_source;
use crate::shell::quoted;

/// How deep to look, and how much of a file is worth reading.
const DEPTH: usize = 4;
const SIZE_LIMIT: u64 = 2_000_000;
const HOST_SOURCES: [&str; 4] = ["c", "cc", "cpp", "cxx"];
const HEADERS: [&str; 3] = ["cuh", "h", "hpp"];

/// A file's path within the project, and its text.
type Source = (String, String);

pub fn matrix_for(folder: &Path, toolkits: Vec<String>) -> String {
    let sources = sources(folder);
    let (benchmarks, others): (Vec<&Source>, Vec<&Source>) =
        sources.iter().partition(|it| is_cuda(it) && it.1.contains("cuda_compare.h"));
    let mut tables = benchmarks.iter().map(|source| kernels_table(source)).collect_vec();
    tables.extend(program_table(folder, &others));
    let found = match tables.is_empty() {
        true => "# No CUDA code was found here, so this runs the built-in probes.\n",
        false => "# probes = [\"standard\"]  # add the built-in probes; `cuda-compare probes` lists them\n",
    };
    format!(
        "schema = 1\n\
             toolkits = {}  # the first is the baseline\n\
             leave_out_unsuitable = true  # leave out any that this GPU or driver cannot use\n\
             # arch = \"sm_90\"  # default: the GPU here\n\
             {found}\n\
             # [flags]  # compare flag sets too\n\
             # default = \"\"\n\
             # fast = \"--use_fast_math\"\n\
             {}",
        toml::Value::from(toolkits),
        tables.concat()
    )
}

fn sources(folder: &Path) -> Vec<Source> {
    let visible = |entry: &walkdir::DirEntry| {
        let built = entry.depth() > 0 && entry.path().join("CMakeCache.txt").exists();
        !built && (entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.'))
    };
    let entries =
        WalkDir::new(folder).max_depth(DEPTH).sort_by_file_name().into_iter().filter_entry(visible).flatten();
    let read = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned();
        Some((name, files::read_text(entry.path(), SIZE_LIMIT).ok()?))
    };
    let is_code = |path: &Path| is_source(path) || ends_in(path, &HOST_SOURCES) || ends_in(path, &HEADERS);
    entries.filter(|entry| is_code(entry.path())).filter_map(read).collect()
}

fn ends_in(path: impl AsRef<Path>, extensions: &[&str]) -> bool {
    path.as_ref().extension().is_some_and(|found| extensions.iter().any(|it| found == *it))
}

fn is_cuda(source: &Source) -> bool {
    is_source(Path::new(&source.0))
}

fn libraries(sources: &[&Source]) -> Vec<&'static str> {
    let is_included = |(name, header): &(&str, &str)| {
        let include = Regex::new(&format!(r#"(?m)^\s*#\s*include\s*["<]({name}|{header})"#));
        include.is_ok_and(|include| sources.iter().any(|(_, text)| include.is_match(text)))
    };
    toolkits::libraries().filter(is_included).map(|(name, _)| name).collect()
}

/// The highest folder that has both a build file and CUDA code somewhere below it.
fn build_folder<'a>(project: &Path, sources: &[&'a Source]) -> Option<(&'a Path, System<'static>)> {
    let folders = sources.iter().filter(|it| is_cuda(it)).flat_map(|it| Path::new(&it.0).ancestors().skip(1));
    let mut folders = folders.unique().sorted_by_key(|folder| folder.components().count());
    folders.find_map(|folder| Some((folder, System::recognised(&project.join(folder))?)))
}

fn libraries_line(sources: &[&Source]) -> String {
    let used = libraries(sources);
    if used.is_empty() { String::new() } else { format!("libraries = {}\n", toml::Value::from(used)) }
}

fn kernels_table(source: &Source) -> String {
    format!(
        "\n[[kernels]]\nsources = {}\n{}",
        toml::Value::from(vec![source.0.as_str()]),
        libraries_line(&[source])
    )
}

/// The keys that say how to build it. `None` if there is no program.
fn build_keys(project: &Path, sources: &[&Source]) -> Option<String> {
    let Some((folder, system)) = build_folder(project, sources) else { return build_command(sources) };
    let place = folder.to_str().filter(|folder| !folder.is_empty());
    let place = place.map_or(String::new(), |folder| format!("folder = {}\n", toml::Value::from(folder)));
    if system != System::CMake {
        return Some(format!("{place}# options = \"NAME=value target\"  # for Make\n"));
    }
    let lists =
        files::read_text(&project.join(folder).join("CMakeLists.txt"), SIZE_LIMIT).unwrap_or_default();
    let executables = Regex::new(r"add_executable\s*\(\s*([\w.+-]+)").ok()?;
    let run = match &executables.captures_iter(&lists).collect_vec()[..] {
        [first, _, ..] => format!("run = \"{{build}}/{}\"  # the first of several\n", &first[1]),
        _ => String::new(),
    };
    Some(format!("{place}# options = \"-DNAME=value\"  # for CMake\n{run}"))
}

/// For loose sources. Of several programs, the first is built, from its own file.
fn build_command(sources: &[&Source]) -> Option<String> {
    let main = Regex::new(r"\bint\s+main\s*\(").ok()?;
    let compiled = sources.iter().filter(|source| !ends_in(&source.0, &HEADERS));
    let files = match &compiled.clone().filter(|source| main.is_match(&source.1)).collect_vec()[..] {
        [_] => compiled.collect_vec(),
        several => vec![*several.iter().find(|source| is_cuda(source))?],
    };
    let names = files.iter().map(|source| quoted(&source.0)).join(" ");
    let linked = libraries(sources).iter().map(|name| format!(" -l{name}")).join("");
    let command = toml::Value::from(format!("nvcc -O3 {names} -o program{linked}"));
    files.iter().any(|source| is_cuda(source)).then(|| format!("build = {command}\n"))
}

fn program_table(folder: &Path, sources: &[&Source]) -> Option<String> {
    let how = build_keys(folder, sources)?;
    let name = folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    let name =
        Some(name.trim_matches('-')).filter(|name| (1..=64).contains(&name.len())).unwrap_or("program");
    let run = if how.contains("\nrun =") {
        ""
    } else {
        "run = \"{executable}\"  # add its arguments; aim for a second or two\n"
    };
    Some(format!(
        "\n[[programs]]\nname = \"{name}\"\nsource = \".\"  # built in a copy, never written to\n{how}{run}{}\
         # data = [\"input/\"]  # files that it reads\n\
         # check = 1e-6  # a tolerance for the numbers that it prints, \"exact\", or false\n\
         # ignore = [\"^Time\"]  # lines not to compare\n\
         # figures = [{{ name = \"rate\", pattern = '([\\d.]+) GB/s', unit = \"GB/s\", higher_is_better = true }}]\n",
        libraries_line(sources)
    ))
}
