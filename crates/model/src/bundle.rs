//! What a bundle's manifest says: which cells were built, and what each holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::CellId;
use crate::code::Code;
use crate::design::Design;
use crate::problem::Problem;
use crate::program::{Check, Figure, Inside, Pattern};
use crate::provenance::CodeFile;
use crate::python::Interpreter;
use crate::quantity::Span;
use crate::stored::Stamp;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: Stamp,
    pub design: Design,
    pub contents: Contents,
    pub budget: Span,
    /// How long a worker may take over one request.
    pub timeout: Span,
    /// The SHA-256 of each file that is measured or loaded.
    pub files: BTreeMap<String, String>,
    /// Tells one build from another. Building the same code again gives the same digest.
    #[serde(default)]
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kit: Option<Kit>,
}

/// What `remedy` needs where there is no toolkit and no source. No result has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kit {
    /// Relative to the bundle.
    pub ptxas: BTreeMap<CellId, String>,
    pub cupti: Vec<String>,
    /// By workload.
    pub sources: BTreeMap<String, Sources>,
}

/// The files of a workload that may hold device code. Paths are those of the machine that built it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    pub root: PathBuf,
    /// Where in `root` it is built.
    pub folder: PathBuf,
    pub files: BTreeMap<PathBuf, String>,
}

/// What was built. A result keeps a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Contents {
    pub libraries: Vec<Library>,
    pub programs: Vec<BuiltProgram>,
    pub code: Code,
    /// The text of the benchmarks' sources, by name.
    pub sources: BTreeMap<String, String>,
    /// The git commit of the matrix's folder, with `-dirty` if files there had been changed.
    pub revision: Option<String>,
    /// Where commits are compared: by workload and cell, a digest of all that is run and read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fingerprints: BTreeMap<String, BTreeMap<CellId, String>>,
}

/// One module's shared library in every cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    pub name: String,
    pub benchmarks: IndexMap<String, Process>,
    /// By cell, relative to the bundle.
    pub paths: BTreeMap<CellId, String>,
    /// By cell.
    pub failures: BTreeMap<CellId, Problem>,
    pub ingredients: Ingredients,
    /// By cell: the benchmarks that its commit lacks, each with the name that it has there, if it has one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lacks: BTreeMap<CellId, BTreeMap<String, Option<String>>>,
}

/// What a benchmark needs of its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Process {
    Shared,
    Own,
    /// A process of its own, and a single turn.
    FirstUse,
}

/// What a library is made of, apart from the shim. Files and folders go by their names in `sources`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ingredients {
    pub files: Vec<String>,
    /// Those that are compiled.
    pub sources: Vec<String>,
    pub include: Vec<String>,
    pub flags: Vec<String>,
    pub libraries: Vec<String>,
}

/// One program in every cell, and how to run it. docs/programs.md explains the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BuiltProgram {
    pub name: String,
    pub figures: Vec<Figure>,
    pub check: Option<Check>,
    pub ignore: Vec<Pattern>,
    pub results: Option<Inside>,
    pub trace: bool,
    pub timeout: Option<Span>,
    pub range: Option<String>,
    /// Newest first. Relative to the bundle, as all paths here are.
    #[serde(deserialize_with = "crate::migration::any_number")]
    pub cupti: Vec<String>,
    pub cells: BTreeMap<CellId, Installed>,
    pub failures: BTreeMap<CellId, Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Installed {
    /// Laid over each other, these make `{build}`.
    pub folders: Vec<String>,
    /// The project's own files, which a run finds in and around `{build}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<CarriedProject>,
    pub library_folders: Vec<String>,
    /// The files that hold device code, by the name that their generated code goes by.
    pub binaries: BTreeMap<String, Carried>,
    /// Every other file with device code that it carries or has linked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_code: Vec<CodeFile>,
    /// A shell command.
    pub run: String,
    /// The command that it runs behind.
    #[serde(default)]
    pub wrapper: Vec<String>,
    /// How to build it by hand.
    pub commands: Vec<String>,
    /// What the GPU machine must have, beside the driver: libraries, and versions of the C and C++ ones.
    #[serde(default)]
    pub needs: Vec<String>,
    #[serde(default)]
    pub remarks: Remarks,
    /// The environment that it runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<Interpreter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CarriedProject {
    /// The bundle's folder that holds the files.
    pub folder: String,
    /// Where `{build}` lies among them.
    pub subfolder: Inside,
    /// The user's folder that they were taken from. A script's imports from there are led to the copy.
    pub origin: PathBuf,
}

/// On a project's build in one cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Remarks {
    /// The project's architectures that the toolkit does not know, which were left out.
    pub rejected: Vec<String>,
    /// What was not done as the project does it.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Carried {
    pub path: String,
    pub sha256: String,
}

impl BuiltProgram {
    pub fn runs_in_python(&self) -> bool {
        self.cells.values().any(|it| it.python.is_some())
    }
}

impl Installed {
    /// Whether the cell compiled it, unlike a script or an executable that was built already.
    pub fn is_built(&self) -> bool {
        !self.commands.is_empty()
    }
}

impl Library {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// `None` if the cell's commit does not have it.
    pub fn name_in<'a>(&'a self, cell: &CellId, benchmark: &'a str) -> Option<&'a str> {
        self.lacks.get(cell).and_then(|it| it.get(benchmark)).map_or(Some(benchmark), Option::as_deref)
    }
}

impl Manifest {
    /// Those that the bundle carries, in the order in which to try them.
    pub fn cupti(&self) -> impl Iterator<Item = &String> {
        let own = self.contents.programs.iter().flat_map(|it| &it.cupti);
        own.chain(self.kit.iter().flat_map(|it| &it.cupti)).unique()
    }
}
