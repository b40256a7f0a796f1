//! Looks at a project, and drafts a matrix for it. What is only a guess is called one.

mod cmake;
mod program;
mod python;
mod sources;
mod text;

use std::path::Path;

use itertools::Itertools;

use crate::matrix::MAX_NAME_LENGTH;
use sources::Source;

/// The text of a `matrix.toml` for the project in `folder`, which compares these toolkits. A Python
/// project without CUDA code compares Python environments instead. `cuda-compare init` writes it as
/// a draft for the user to edit.
pub fn matrix_for(folder: &Path, toolkits: Vec<String>) -> String {
    let sources = sources::find_all(folder);
    let is_python =
        folder.join("pyproject.toml").is_file() || folder.join("requirements.txt").is_file();
    if is_python && !sources.iter().any(Source::is_cuda) {
        return format!(
            "schema = 1\n{}\n[[programs]]\nname = \"{}\"\n{}",
            python::axis_table(folder),
            program_name(folder),
            python::run_keys(folder)
        );
    }

    let (benchmarks, others): (Vec<&Source>, Vec<&Source>) =
        sources.iter().partition(|source| source.has_benchmarks());
    let mut tables = benchmarks.into_iter().map(kernels_table).collect_vec();
    if let Some(table) = program_table(folder, &others) {
        tables.push(table);
    }
    // A CUDA extension that `setup.py` builds also needs Python environments to run in.
    if is_python
        && tables
            .iter()
            .any(|table| table.contains(python::SETUP_SCRIPT))
    {
        tables.insert(0, python::axis_table(folder));
    }
    let probes_comment = if tables.is_empty() {
        "# a guess: no CUDA code was found here, so this runs the built-in probes\n"
    } else {
        "# probes = [\"standard\"]  # add the built-in probes; `cuda-compare probes` lists them\n"
    };
    format!(
        "schema = 1\n\
         toolkits = {}  # the first is the baseline\n\
         leave_out_unsuitable = true  # leave out any that this GPU or driver cannot use\n\
         # arch = \"sm_90\"  # default: the GPU here\n\
         {probes_comment}\n\
         # [flags]  # compare flag sets too\n\
         # default = \"\"\n\
         # fast = \"--use_fast_math\"\n\
         {}",
        toml::Value::from(toolkits),
        tables.concat()
    )
}

/// The `[[kernels]]` table that `cuda-compare init` drafts for a source that has benchmarks.
fn kernels_table(source: &Source) -> String {
    let paths = toml::Value::from(vec![source.path.as_str()]);
    let mut table = format!("\n[[kernels]]\nsources = {paths}\n");
    let libraries = sources::included_libraries(&[source]);
    if !libraries.is_empty() {
        table += &format!("libraries = {}\n", toml::Value::from(libraries));
    }
    table
}

/// A valid name for the program, made from that of its folder where that is possible.
fn program_name(folder: &Path) -> String {
    let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
    let dashed = folder_name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    let name = dashed.trim_matches('-');
    if (1..=MAX_NAME_LENGTH).contains(&name.len()) {
        name.into()
    } else {
        "program".into()
    }
}

/// The `[[programs]]` table that `cuda-compare init` drafts for the project. `None` if these
/// sources make no program.
fn program_table(folder: &Path, sources: &[&Source]) -> Option<String> {
    let name = program_name(folder);
    let keys = program::keys(folder, sources)?;
    Some(format!(
        "\n[[programs]]\nname = \"{name}\"\n{keys}\
         # data = [\"input/\"]  # files that it reads\n\
         # check = 1e-6  # a tolerance for the numbers that it prints, \"exact\", or false\n\
         # ignore = [\"^Time\"]  # lines not to compare\n\
         # figures = [{{ name = \"rate\", pattern = '([\\d.]+) GB/s', unit = \"GB/s\", higher_is_better = true }}]\n"
    ))
}
