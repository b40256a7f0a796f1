//! The sources of a probe or a kernel, and the flags that build them on each side.

use std::sync::LazyLock;

use anyhow::Result;
use cuda_shim::recipe::{self, Recipe};
use cuda_shim::sources;
use itertools::Itertools;
use model::bundle::Library;
use model::cell::Toolchain;
use model::error::bad_input;
use model::probes;
use regex::Regex;

use super::case::{Case, Side};
use super::flags::Flags;
use crate::bundle::SUPPORT_SOURCES;
use crate::plan::code_for;

pub const MAIN: &str = "main.cpp";

static OWN_MAIN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\bint\s+main\s*\(").expect("a valid pattern"));

pub struct Project<'a> {
    /// Each with its text.
    pub files: Vec<(String, &'a str)>,
    /// Those that are compiled.
    pub sources: Vec<String>,
    pub builds: [Build<'a>; 2],
    /// Set where a kernel's code is to be read, and there is nothing to time.
    pub kernel: Option<&'a str>,
}

pub struct Build<'a> {
    pub side: Side<'a>,
    pub toolchain: &'a Toolchain,
    pub flags: Flags,
}

fn packed(name: &str) -> String {
    format!("src/{name}")
}

fn support(path: &str) -> String {
    format!("{SUPPORT_SOURCES}/{path}")
}

impl<'a> Project<'a> {
    pub fn of(case: &Case<'a>, library: &'a Library, kernel: Option<&'a str>) -> Result<Self> {
        let text = |name: &str| case.record.contents.sources.get(name).map(String::as_str);
        let mut compiled = sources_of(case.name, library);
        compiled.extend(kernel.is_none().then(|| support(sources::SHIM)));
        if library.ingredients.sources.is_empty() || compiled.iter().any(|name| text(name).is_none()) {
            return Err(bad_input!(
                "the result lacks a source of {}; it keeps only UTF-8 files of up to 1 MB",
                library.name
            ));
        }

        // Of the shim and the probes, only what these sources lead to.
        let is_optional = |name: &&String| {
            let folders = ["probes/", "shim/"].map(support);
            folders.iter().any(|folder| name.starts_with(folder)) && !compiled.contains(name)
        };
        let (mut optional, mut needed): (Vec<_>, Vec<_>) =
            library.ingredients.files.iter().partition(is_optional);
        let is_included = |name: &str, needed: &[&String]| {
            let line = format!("#include \"{}\"", name.rsplit('/').next().unwrap_or(name));
            needed.iter().filter_map(|it| text(it)).any(|text| text.contains(&line))
        };
        while let Some(index) = optional.iter().position(|name| is_included(name, &needed)) {
            needed.push(optional.swap_remove(index));
        }
        let files = needed.iter().filter_map(|name| Some((packed(name), text(name)?))).collect_vec();

        let has_main = kernel.is_none() && files.iter().any(|(_, text)| OWN_MAIN.is_match(text));
        let build = |side: Side<'a>| {
            let toolchain = side.toolchain().ok_or_else(|| {
                bad_input!("{} had no toolkit; choose another cell with --cell", side.cell.id)
            })?;
            let mut flags = flags_of(case, &side, library, &files);
            if side.has_swapped_runtime() {
                flags.others.push(recipe::linked_runtime(toolchain.runtime.number()));
            }
            if kernel.is_some() {
                flags.others.extend(recipe::keep_kernels(&flags.others, toolchain.compiler.major));
            }
            // The first definition wins, and ours is linked first.
            flags.others.extend(has_main.then(|| "-Xlinker=--allow-multiple-definition".into()));
            anyhow::Ok(Build { side, toolchain, flags })
        };
        let builds = [build(case.sides[0])?, build(case.sides[1])?];
        let main = kernel.is_none().then(|| MAIN.to_owned());
        let sources = main.into_iter().chain(compiled.iter().map(|name| packed(name))).collect();
        Ok(Self { files, sources, builds, kernel })
    }
}

/// For a probe, only the sources of its own family.
fn sources_of(benchmark: &str, library: &Library) -> Vec<String> {
    let all = &library.ingredients.sources;
    let families = probes::LIBRARIES.iter().flat_map(|library| library.families);
    let mut families = families
        .filter(|family| family.probes.iter().flat_map(probes::Probe::benchmarks).contains(benchmark))
        .map(|family| family.sources.iter().map(|source| support(source)).collect_vec());
    families.find(|sources| sources.iter().all(|source| all.contains(source))).unwrap_or(all.clone())
}

/// The recipe's, for one architecture, with which compiling and linking take the same flags.
fn flags_of(case: &Case, side: &Side, library: &Library, files: &[(String, &str)]) -> Flags {
    let ingredients = &library.ingredients;
    let recipe = Recipe {
        targets: case.target(side).map(code_for).into_iter().collect(),
        flags: [&side.cell.flags[..], &ingredients.flags].concat(),
        ..Recipe::default()
    };
    let arguments = recipe.compile_arguments().into_iter().map(|it| it.to_string_lossy().into_owned());
    let arguments = arguments.filter(|it| it != recipe::REPORT_SPILLS).collect_vec();
    let own = files.iter().map(|(name, _)| name.clone()).filter(|it| !it.starts_with(&packed(&support(""))));
    let mut flags = Flags::sort(&arguments, &own.collect_vec());

    let header = support(sources::INCLUDE_FOLDER);
    let folders = [&header].into_iter().chain(&ingredients.include).map(|folder| packed(folder));
    flags.include_folders = folders.chain(flags.include_folders).unique().collect();
    let libraries = ingredients
        .libraries
        .iter()
        .map(String::as_str)
        .filter(|it| *it != toolkits::NVTX)
        .chain(["dl", "pthread"]);
    flags.linking.extend(libraries.map(|library| format!("-l{library}")));
    flags
}
