//! Which shared libraries each cell needs: built-in probes, and the user's kernels.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cuda_shim::sources;
use itertools::Itertools;
use model::error::{bad_input, suggest};
use model::glob::{reaches, selects};
use model::{files, probes};
use toolkits::Store;

use super::request::Request;
use crate::matrix::{Kernels, Matrix, ProbePattern, Program};

/// One shared library in each cell. A worker loads one, so modules cannot disturb each other.
#[derive(Clone, Debug)]
pub struct Module {
    pub name: String,
    /// Whether the module holds built-in probes, and not the user's kernels.
    pub built_in: bool,
    /// The folder that holds the sources of the shim and the probes.
    pub support: PathBuf,
    /// The files to compile, apart from the shim.
    pub sources: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub flags: Vec<String>,
    pub libraries: Vec<String>,
}

/// Which benchmarks are wanted.
#[derive(Clone)]
pub struct Selection {
    probes: Vec<ProbePattern>,
    /// The globs of `--only`. With none, all benchmarks are wanted.
    pub only: Vec<String>,
}

impl Selection {
    /// Selects the matrix's probes (built-in benchmarks) and all of the user's benchmarks, narrowed
    /// by the `only` globs. A matrix that lists no probes gets the standard ones, unless it has
    /// code of its own.
    pub(super) fn new(matrix: &Matrix, only: &[String]) -> Self {
        let has_own_code = !matrix.kernels.is_empty() || !matrix.programs.is_empty();
        let probes = match &matrix.probes {
            Some(listed) => listed.clone(),
            None if has_own_code => Vec::new(),
            None if only.is_empty() => vec![ProbePattern(ProbePattern::STANDARD.into())],
            // `--only` may ask for any probe by name, not just for those of the standard set.
            None => vec![ProbePattern("*".into())],
        };
        Self {
            probes,
            only: only.to_vec(),
        }
    }

    /// Whether one of the user's benchmarks is wanted.
    pub(crate) fn wants(&self, benchmark: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|glob| selects(glob, benchmark))
    }

    /// Whether a benchmark of the built-in probes is wanted.
    pub(crate) fn wants_probe(&self, benchmark: &str) -> bool {
        self.lists_probe(benchmark) && self.wants(benchmark)
    }

    /// Whether the matrix's `probes` cover a benchmark, whatever `--only` says.
    fn lists_probe(&self, benchmark: &str) -> bool {
        self.probes.iter().any(|pattern| pattern.matches(benchmark))
    }

    /// Whether a program is wanted. What lies within a program is known only once it has run, so a
    /// glob below its name keeps it.
    fn wants_program(&self, program: &Program) -> bool {
        self.only.is_empty() || self.only.iter().any(|glob| reaches(glob, &program.name.0))
    }
}

/// The shared libraries of benchmarks that each cell must build: those that hold wanted built-in
/// probes, and one for each `[[kernels]]` table. It is an error if there is neither such a library
/// nor a program.
pub(super) fn choose(
    request: &Request,
    selection: &Selection,
    store: &Store,
) -> Result<Vec<Module>> {
    let matrix = request.matrix;
    let support = unpack_support(store)?;
    let mut modules = Vec::new();
    for library in probes::LIBRARIES {
        if let Some(module) = probe_module(library, selection, &support)? {
            modules.push(module);
        }
    }
    for kernels in &matrix.kernels {
        let mut module = kernels_module(kernels, request, &support)?;
        if modules.iter().any(|other| other.name == module.name) {
            module.name = format!("{}-{}", module.name, modules.len() + 1);
        }
        modules.push(module);
    }
    if modules.is_empty() && programs(matrix, selection).is_empty() {
        return Err(nothing_selected(matrix, selection));
    }
    Ok(modules)
}

/// The error for a selection that leaves nothing to measure.
fn nothing_selected(matrix: &Matrix, selection: &Selection) -> anyhow::Error {
    let Some(glob) = selection.only.first() else {
        return bad_input!(
            "the matrix has nothing to measure; list `probes`, or add [[kernels]] or [[programs]]"
        );
    };
    let mut names = probes::all()
        .flat_map(probes::Probe::benchmarks)
        .filter(|name| selection.lists_probe(name))
        .collect_vec();
    names.extend(matrix.programs.iter().map(|program| program.name.0.clone()));
    let advice = suggest(glob, names.iter().map(String::as_str));
    bad_input!("no benchmark of this matrix matches `{glob}`; {advice}")
}

/// The matrix's programs that are wanted, each marked with whether it is a script.
pub(super) fn programs(matrix: &Matrix, selection: &Selection) -> Vec<Program> {
    matrix
        .programs
        .iter()
        .filter(|program| selection.wants_program(program))
        .map(|program| Program {
            is_script: matrix.is_script(program),
            ..program.clone()
        })
        .collect()
}

/// Says how to build one shared library of cuda-compare's built-in benchmarks, the probes. They
/// come in families that share sources, and only families with a wanted benchmark are compiled.
/// `None` if no family has one.
fn probe_module(
    library: &probes::Library,
    selection: &Selection,
    support: &Path,
) -> Result<Option<Module>> {
    let mut families = Vec::new();
    for family in library.families {
        let mut benchmarks = family.probes.iter().flat_map(probes::Probe::benchmarks);
        if benchmarks.any(|name| selection.wants_probe(&name)) {
            families.push(family);
        }
    }
    let main_source = match &families[..] {
        [] => return Ok(None),
        [family] => support.join(family.sources[0]),
        _ => write_unity_source(&families, support)?,
    };
    // Only the first source of a family may be compiled together with others.
    let mut sources = vec![main_source];
    for family in &families {
        sources.extend(family.sources[1..].iter().map(|name| support.join(name)));
    }
    Ok(Some(Module {
        name: library.name.into(),
        built_in: true,
        support: support.into(),
        sources,
        include: Vec::new(),
        flags: library.flags.iter().map(|flag| flag.to_string()).collect(),
        libraries: Vec::new(),
    }))
}

/// Writes one source that includes the first source of each family of built-in probes, and returns
/// its path. That compiles faster than the files one by one, since nvcc spends most of its time on
/// the headers.
fn write_unity_source(families: &[&probes::Family], support: &Path) -> Result<PathBuf> {
    let text = families
        .iter()
        .map(|family| format!("#include \"{}\"\n", family.sources[0]))
        .join("");
    let path = support.join(format!("probes-{}.cu", &files::digest([&text])[..8]));
    if !path.exists() {
        files::write_whole(&path, |file| Ok(file.write_all(text.as_bytes())?))?;
    }
    Ok(path)
}

/// Says how to build the shared library of the user's benchmarks that a `[[kernels]]` table lists.
/// It is named after the table's first source. `support` is the folder of cuda-compare's own C++
/// sources.
fn kernels_module(kernels: &Kernels, request: &Request, support: &Path) -> Result<Module> {
    let sources = locate_all(&kernels.sources, request)?;
    let Some(first) = sources.first() else {
        return Err(bad_input!("[[kernels]] has no `sources`; list a .cu file"));
    };
    let name = first.file_stem().unwrap_or_default().to_string_lossy();
    Ok(Module {
        name: name.into_owned(),
        built_in: false,
        support: support.into(),
        include: locate_all(&kernels.include, request)?,
        flags: kernels.flags.0.clone(),
        libraries: kernels.libraries.clone(),
        sources,
    })
}

/// Makes the paths of a `[[kernels]]` table absolute. It is an error if one does not exist.
fn locate_all(paths: &[PathBuf], request: &Request) -> Result<Vec<PathBuf>> {
    let has_commits = !request.revisions.is_empty();
    let mut located = Vec::new();
    for path in paths {
        let named = request.matrix.folder.join(path);
        let real = named
            .canonicalize()
            .map_err(|error| bad_input!("[[kernels]] names {}: {error}", named.display()))?;
        // Links stay unresolved for commits, since each commit follows its own.
        located.push(if has_commits { named } else { real });
    }
    Ok(located)
}

/// Writes the C++ sources that are embedded in this executable, the timing code and the built-in
/// benchmarks, where each cell's nvcc can read them. It returns that folder, which is named for
/// their content so that two versions do not mix.
fn unpack_support(store: &Store) -> Result<PathBuf> {
    let digest = files::digest(sources::FILES.iter().flat_map(|(path, text)| [path, text]));
    let folder = store.cache_dir().join("builds/sources").join(&digest[..12]);
    for (name, text) in sources::FILES {
        let path = folder.join(name);
        if !path.exists() {
            files::write_whole(&path, |file| Ok(file.write_all(text.as_bytes())?))?;
        }
    }
    Ok(folder)
}
