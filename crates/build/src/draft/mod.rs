//! Looks at a project, and drafts a matrix for it. What is only a guess is called one.

mod cargo;
mod cmake;
mod commands;
mod kokkos;
mod loose;
mod make;
mod program;
mod python;
mod sources;
mod switches;
mod text;

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use model::cuda::Version;

use crate::matrix::MAX_NAME_LENGTH;
use program::System;
use sources::Source;
pub(crate) use sources::libraries_included_by;

/// A `matrix.toml` for the user to look over.
pub struct Draft {
    pub text: String,
    /// Whether it has nvcc compile code of the user's, unlike a matrix of scripts or of probes.
    pub compiles_code: bool,
}

impl Draft {
    /// The lines that hold a guess, or say what could not be worked out.
    pub fn open_points(&self) -> impl Iterator<Item = &str> {
        let lines = self.text.lines();
        lines
            .filter(|line| line.contains(text::GUESS) || line.starts_with(text::UNKNOWN))
            .map(|line| line.trim_start_matches("# "))
    }
}

/// Drafts a matrix for the project in `folder`, which compares these toolkits. A Python project
/// without CUDA code compares Python environments instead. Only a folder that holds no project gets
/// the built-in probes. A project that cannot be compared at all is an error.
pub fn matrix_for(folder: &Path, mut toolkits: Vec<String>) -> Result<Draft> {
    let sources = sources::find_all(folder);
    let (benchmarks, others): (Vec<&Source>, Vec<&Source>) =
        sources.iter().partition(|source| source.has_benchmarks());
    let starts = program::starts(folder, &others);
    let is_python = python::requirements_file(folder).is_some();
    let is_compiled = starts.iter().any(|start| match start.system {
        System::Setuptools => python::compiles_cuda(&start.top),
        // A Python project's Makefile may name CUDA only to install packages.
        System::Make => !is_python,
        _ => true,
    });
    let has_scripts = is_python || python::imported_framework(folder).is_some();
    if has_scripts && !is_compiled && !sources.iter().any(Source::is_cuda) {
        return Ok(for_scripts(folder));
    }

    let mut tables = Vec::new();
    let mut pair_line = "";
    // An extension that `setup.py` builds also needs Python environments to run in.
    if let Some(start) = starts
        .first()
        .filter(|start| start.system == System::Setuptools)
    {
        if python::extends_pytorch(&start.top) {
            let majors = keep_one_of_each_major(&mut toolkits);
            tables.push(python::pytorch_table(&start.top, &majors));
            if majors.len() == toolkits.len() && majors.len() > 1 {
                pair_line = "pair = true  # each toolkit goes with one of the environments\n";
            }
        } else if is_python {
            tables.push(python::axis_table(folder));
        }
    }
    tables.extend(benchmarks.iter().map(|source| kernels_table(source)));
    // Beside benchmarks, a program is drafted only if there is a sign of one.
    let has_program = if benchmarks.is_empty() {
        sources::holds_a_project(folder)
    } else {
        others
            .iter()
            .any(|source| source.is_cuda() && !source.is_header())
            && (!starts.is_empty() || others.iter().any(|source| source.has_main()))
    };
    if has_program {
        tables.push(program_table(
            folder,
            &program::keys(folder, &starts, &others)?,
        ));
    }
    Ok(Draft {
        text: top_keys(toolkits, pair_line, tables.is_empty()) + &tables.concat(),
        compiles_code: !tables.is_empty(),
    })
}

/// The draft for a Python project that compiles nothing.
fn for_scripts(folder: &Path) -> Draft {
    let text = format!(
        "schema = 1\n{}\n[[programs]]\nname = \"{}\"\n{}",
        python::axis_table(folder),
        program_name(folder),
        python::run_keys(folder)
    );
    Draft {
        text,
        compiles_code: false,
    }
}

/// The lines of a drafted matrix that come before its tables.
fn top_keys(toolkits: Vec<String>, pair_line: &str, runs_probes: bool) -> String {
    let probes_comment = if runs_probes {
        "# a guess: this folder holds no project, so this runs the built-in probes\n"
    } else {
        "# probes = [\"standard\"]  # add the built-in probes; `cuda-compare probes` lists them\n"
    };
    format!(
        "schema = 1\n\
         toolkits = {}  # the first is the baseline\n\
         {pair_line}\
         leave_out_unsuitable = true  # leave out any that this GPU or driver cannot use\n\
         # arch = \"sm_90\"  # default: the GPU here\n\
         {probes_comment}\n\
         # [flags]  # compare flag sets too\n\
         # default = \"\"\n\
         # fast = \"--use_fast_math\"\n",
        toml::Value::from(toolkits)
    )
}

/// Returns the major versions of the toolkits, in their order. If there are several, only the last
/// toolkit of each is kept, so that each can be paired with an environment. A toolkit that is named
/// by its path may be of either current version.
fn keep_one_of_each_major(toolkits: &mut Vec<String>) -> Vec<u32> {
    let major_of = |name: &String| Some(name.parse::<Version>().ok()?.major);
    let Some(majors) = toolkits.iter().map(major_of).collect::<Option<Vec<u32>>>() else {
        return vec![12, 13];
    };
    let majors = majors.into_iter().unique().collect_vec();
    if majors.len() > 1 {
        let last_of = |major: &u32| toolkits.iter().rfind(|name| major_of(name) == Some(*major));
        *toolkits = majors.iter().filter_map(last_of).cloned().collect();
    }
    majors
}

/// The `[[kernels]]` table that `cuda-compare init` drafts for a source that has benchmarks.
fn kernels_table(source: &Source) -> String {
    let paths = toml::Value::from(vec![source.path.as_str()]);
    let mut table = format!("\n[[kernels]]\nsources = {paths}\n");
    let libraries = libraries_included_by([&source.text].into_iter());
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

/// The `[[programs]]` table for the project in `folder`, with the `keys` that build and run it.
fn program_table(folder: &Path, keys: &str) -> String {
    let name = program_name(folder);
    format!(
        "\n[[programs]]\nname = \"{name}\"\n{keys}\
         # data = [\"input/\"]  # files that it reads\n\
         # check = 1e-6  # a tolerance for the numbers that it prints, \"exact\", or false\n\
         # ignore = [\"^Time\"]  # lines not to compare\n\
         # figures = [{{ name = \"rate\", pattern = '([\\d.]+) GB/s', unit = \"GB/s\", higher_is_better = true }}]\n"
    )
}
