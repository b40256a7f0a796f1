//! `init`: looks at a project, and writes a matrix that runs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use regex::Regex;
use walkdir::WalkDir;

use super::Exit;
use crate::build::quoted;
use crate::error::bad_input;
use crate::files;
use crate::matrix::{FILE_NAME, Matrix, is_source};
use crate::progress::say;

/// How deep to look, and how much of a file is worth reading.
const DEPTH: usize = 4;
const SIZE_LIMIT: u64 = 2_000_000;
const LIBRARIES: [&str; 5] = ["cublas", "cufft", "curand", "cusparse", "cusolver"];

#[derive(Args)]
pub struct Init {
    /// The project
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The toolkits to list [default: those of the built-in matrix]
    #[arg(long, value_name = "12.4,13.0", value_delimiter = ',')]
    toolkits: Vec<String>,
}

/// A file's path within the project, and its text.
type Source = (String, String);

impl Init {
    pub(super) fn run(&self) -> Result<Exit> {
        let folder = fs_err::canonicalize(&self.folder).map_err(|error| bad_input!("{error}"))?;
        let path = self.folder.join(FILE_NAME);
        if path.exists() {
            return Err(bad_input!("{} exists already; edit it, or delete it first", path.display()));
        }
        let toolkits =
            if self.toolkits.is_empty() { Matrix::built_in()?.toolkits } else { self.toolkits.clone() };
        toolkits
            .iter()
            .try_for_each(|name| Matrix::default().check_toolkit(name))
            .map_err(|error| bad_input!("{error}"))?;

        let sources = sources(&folder);
        let (benchmarks, others): (Vec<&Source>, Vec<&Source>) =
            sources.iter().partition(|it| it.1.contains("cuda_compare.h"));
        let mut tables = benchmarks.iter().map(|source| kernels_table(source)).collect_vec();
        tables.extend(program_table(&folder, &others));
        let found = match tables.is_empty() {
            true => "# No CUDA code was found here, so this runs the built-in probes.\n",
            false => {
                "# probes = [\"standard\"]  # add the built-in probes; `cuda-compare probes` lists them\n"
            }
        };
        let text = format!(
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
        );
        files::write_whole(&path, |file| Ok(file.write_all(text.as_bytes())?))?;
        say(format_args!(
            "Wrote {}. Look it over, then: cuda-compare run {}",
            path.display(),
            quoted(&path.to_string_lossy())
        ));
        Ok(Exit::Done)
    }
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
    entries.filter(|entry| is_source(entry.path())).filter_map(read).collect()
}

fn libraries_line(sources: &[&Source]) -> String {
    let used = LIBRARIES
        .into_iter()
        .filter(|name| sources.iter().any(|(_, text)| text.contains(&format!("<{name}"))));
    let used = used.collect_vec();
    if used.is_empty() { String::new() } else { format!("libraries = {}\n", toml::Value::from(used)) }
}

fn kernels_table(source: &Source) -> String {
    format!(
        "\n[[kernels]]\nsources = {}\n{}",
        toml::Value::from(vec![source.0.as_str()]),
        libraries_line(&[source])
    )
}

fn program_table(folder: &Path, sources: &[&Source]) -> Option<String> {
    let finds = |pattern: &str, text: &str| {
        Some(Regex::new(pattern).ok()?.captures(text)?.get(1)?.as_str().to_owned())
    };
    let main = sources.iter().find(|(_, text)| finds(r"\b(int\s+main)\s*\(", text).is_some());
    let has = |name: &str| folder.join(name).is_file();
    let how = if sources.is_empty() {
        return None;
    } else if has("CMakeLists.txt") {
        let lists = files::read_text(&folder.join("CMakeLists.txt"), SIZE_LIMIT).unwrap_or_default();
        let several = lists.matches("add_executable").count() > 1;
        let run = finds(r"add_executable\s*\(\s*([\w.+-]+)", &lists).filter(|_| several);
        let run =
            run.map_or(String::new(), |name| format!("run = \"{{build}}/{name}\"  # the first of several\n"));
        format!("# options = \"-DNAME=value\"  # for CMake\n{run}")
    } else if ["Makefile", "makefile", "GNUmakefile"].into_iter().any(has) {
        "# options = \"NAME=value target\"  # for Make\n".into()
    } else {
        // With several programs in the folder, only the first is built, from its own file.
        let alone = sources.iter().filter(|(_, text)| text.contains("main(")).count() > 1;
        let files = if alone { vec![*main?] } else { main.map(|_| sources.to_vec())? };
        let libraries = LIBRARIES
            .iter()
            .filter(|name| libraries_line(&files).contains(**name))
            .map(|name| format!(" -l{name}"));
        let command = format!(
            "nvcc -O3 {} -o program{}",
            files.iter().map(|it| quoted(&it.0)).join(" "),
            libraries.format("")
        );
        format!("build = {}\n", toml::Value::from(command))
    };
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
         # check = 1e-6  # compare what it prints: \"exact\", or a tolerance for numbers\n\
         # ignore = [\"^Time\"]  # lines not to compare\n\
         # figures = [{{ name = \"rate\", pattern = '([\\d.]+) GB/s', unit = \"GB/s\", higher_is_better = true }}]\n",
        libraries_line(sources)
    ))
}
