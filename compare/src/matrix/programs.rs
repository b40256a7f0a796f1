//! `[[programs]]`: a whole project, how to build it, and how to run it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use model::bundle::BuiltProgram;
use model::metric::Metric;
use model::program::{Check, Figure, Inside, Pattern};
use model::quantity::Span;
use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Name, Words};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub name: Name,
    /// The project, which is copied and never written to. Default: the matrix's folder.
    pub source: Option<PathBuf>,
    /// Where in the project to build, if not at its top.
    #[serde(default)]
    pub folder: Inside,
    /// A shell command, for a project that is neither CMake nor Make.
    pub build: Option<String>,
    /// Further arguments for CMake's configure step, or for Make.
    #[serde(default)]
    pub options: Words,
    /// CUDA libraries that the toolkit may lack, such as `cublas`.
    #[serde(default)]
    pub libraries: Vec<String>,
    /// Executables that are built already, by cell.
    #[serde(default)]
    pub executables: IndexMap<String, PathBuf>,
    /// Files and folders of the project that the program reads.
    #[serde(default)]
    pub data: Vec<Inside>,
    /// A shell command. Default: the one CUDA executable that the build makes.
    pub run: Option<String>,
    #[serde(default)]
    pub figures: Vec<Figure>,
    pub check: Option<Check>,
    /// Lines of output that are not compared.
    #[serde(default)]
    pub ignore: Vec<Pattern>,
    /// A file of nvbench, Google Benchmark or hyperfine JSON that the program writes.
    pub results: Option<Inside>,
    /// Whether to time each kernel, in runs of their own.
    pub trace: Option<bool>,
    /// A glob: only what is launched in these NVTX ranges is measured. Empty, even cudaProfilerStart limits nothing.
    pub range: Option<String>,
    pub timeout: Option<Span>,
    /// Set by the plan, for one that has nothing to build.
    #[serde(skip)]
    pub is_script: bool,
}

impl Program {
    pub fn named(name: Name) -> Self {
        let (source, folder, build, options, libraries, executables, data, run) = Default::default();
        let (figures, check, ignore, results, trace, range, timeout) = Default::default();
        Self {
            name,
            source,
            folder,
            build,
            options,
            libraries,
            executables,
            data,
            run,
            figures,
            check,
            ignore,
            results,
            trace,
            range,
            timeout,
            is_script: false,
        }
    }

    /// `folder` is the matrix's.
    pub fn source_in(&self, folder: &Path) -> PathBuf {
        self.source.as_ref().map_or(folder.to_owned(), |source| folder.join(source))
    }

    /// The words of `run`, without the `--option=` before any.
    pub fn arguments(&self) -> impl Iterator<Item = String> {
        let words = self.run.as_deref().and_then(shlex::split).into_iter().flatten();
        words.filter_map(|word| Some(word.rsplit('=').next()?.to_owned()))
    }

    /// Whether each cell compiles it, unlike a script or executables that are built already.
    pub fn is_built(&self) -> bool {
        self.executables.is_empty() && !self.is_script
    }

    /// With no cell built yet.
    pub fn unbuilt(&self) -> BuiltProgram {
        BuiltProgram {
            name: self.name.0.clone(),
            figures: self.figures.clone(),
            check: self.check,
            ignore: self.ignore.clone(),
            results: self.results.clone(),
            trace: self.trace.unwrap_or(true),
            timeout: self.timeout,
            range: self.range.clone(),
            cupti: Vec::new(),
            cells: BTreeMap::new(),
            failures: BTreeMap::new(),
        }
    }

    /// What is wrong with the keys taken together.
    pub fn check_keys(&self) -> Result<(), String> {
        if let Some(figure) = self.figures.iter().find(|figure| figure.pattern.0.captures_len() < 2) {
            return Err(format!("the pattern for `{}` needs (parentheses) around the number", figure.name));
        }
        // The others are what `bisect --metric` takes.
        let taken = [Metric::Wall, Metric::Output].into_iter().chain(Metric::OF_CODE).map(String::from);
        let taken = taken.chain(["wrong".into()]);
        let names = self.figures.iter().map(|it| it.metric().name().to_lowercase()).chain(taken);
        if let Some(name) = itertools::Itertools::duplicates(names).next() {
            return Err(format!("two metrics are named `{name}`; rename the figure"));
        }
        for (key, command) in [("build", &self.build), ("run", &self.run)] {
            if command.as_ref().is_some_and(|command| command.trim().is_empty()) {
                return Err(format!("`{key}` is empty; give a shell command, or delete it for the default"));
            }
        }
        if self.range.is_some() && self.trace == Some(false) {
            return Err("`range` needs tracing; drop it, or `trace = false`".into());
        }
        if self.build.is_some() && !self.options.0.is_empty() {
            return Err("`options` is for CMake and Make; put them in `build`".into());
        }
        if !self.executables.is_empty() && (self.build.is_some() || !self.options.0.is_empty()) {
            return Err("`executables` are built already; drop them, or `build` and `options`".into());
        }
        Ok(())
    }
}
