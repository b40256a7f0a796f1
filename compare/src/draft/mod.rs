//! Looks at a project, and drafts a matrix for it.

mod keys;
mod python;
mod sources;

use std::path::Path;

use itertools::Itertools;

use crate::matrix::is_source;
use sources::{Source, libraries, sources};

pub fn matrix_for(folder: &Path, toolkits: Vec<String>) -> String {
    let sources = sources(folder);
    let is_python = ["pyproject.toml", "requirements.txt"].iter().any(|it| folder.join(it).is_file());
    if is_python && !sources.iter().any(sources::is_cuda) {
        return format!(
            "schema = 1\n{}\n[[programs]]\nname = \"{}\"\n{}",
            python::axis(folder),
            program_name(folder),
            python::run(folder)
        );
    }
    let (benchmarks, others): (Vec<&Source>, Vec<&Source>) =
        sources.iter().partition(|it| is_source(it.0.as_ref()) && it.1.contains("cuda_compare.h"));
    let mut tables = benchmarks.iter().map(|source| kernels_table(source)).collect_vec();
    tables.extend(program_table(folder, &others));
    if is_python && tables.iter().any(|it| it.contains("setup.py")) {
        tables.insert(0, python::axis(folder));
    }
    let found = match tables.is_empty() {
        true => "# a guess: no CUDA code was found here, so this runs the built-in probes\n",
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

fn kernels_table(source: &Source) -> String {
    let used = libraries(&[source]);
    let used =
        if used.is_empty() { String::new() } else { format!("libraries = {}\n", toml::Value::from(used)) };
    format!("\n[[kernels]]\nsources = {}\n{used}", toml::Value::from(vec![source.0.as_str()]))
}

fn program_name(folder: &Path) -> String {
    let name = folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    Some(name.trim_matches('-')).filter(|name| (1..=64).contains(&name.len())).unwrap_or("program").into()
}

fn program_table(folder: &Path, sources: &[&Source]) -> Option<String> {
    let (name, how) = (program_name(folder), keys::of(folder, sources)?);
    Some(format!(
        "\n[[programs]]\nname = \"{name}\"\n{how}\
         # data = [\"input/\"]  # files that it reads\n\
         # check = 1e-6  # a tolerance for the numbers that it prints, \"exact\", or false\n\
         # ignore = [\"^Time\"]  # lines not to compare\n\
         # figures = [{{ name = \"rate\", pattern = '([\\d.]+) GB/s', unit = \"GB/s\", higher_is_better = true }}]\n"
    ))
}
