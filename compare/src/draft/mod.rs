//! Looks at a project, and drafts a matrix for it.

mod keys;
mod sources;

use std::path::Path;

use itertools::Itertools;

use crate::matrix::is_source;
use sources::{Source, libraries, sources};

pub fn matrix_for(folder: &Path, toolkits: Vec<String>) -> String {
    let sources = sources(folder);
    let (benchmarks, others): (Vec<&Source>, Vec<&Source>) =
        sources.iter().partition(|it| is_source(it.0.as_ref()) && it.1.contains("cuda_compare.h"));
    let mut tables = benchmarks.iter().map(|source| kernels_table(source)).collect_vec();
    tables.extend(program_table(folder, &others));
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

fn program_table(folder: &Path, sources: &[&Source]) -> Option<String> {
    let how = keys::of(folder, sources)?;
    let name = folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    let name =
        Some(name.trim_matches('-')).filter(|name| (1..=64).contains(&name.len())).unwrap_or("program");
    Some(format!(
        "\n[[programs]]\nname = \"{name}\"\n{how}\
         # data = [\"input/\"]  # files that it reads\n\
         # check = 1e-6  # a tolerance for the numbers that it prints, \"exact\", or false\n\
         # ignore = [\"^Time\"]  # lines not to compare\n\
         # figures = [{{ name = \"rate\", pattern = '([\\d.]+) GB/s', unit = \"GB/s\", higher_is_better = true }}]\n"
    ))
}
