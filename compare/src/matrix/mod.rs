//! `matrix.toml`, as written: nothing here has been checked against the machine yet.

mod parse;
mod programs;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use toolkits::{Arch, Version};

use crate::code::Limits;
use crate::design::Axis;
use crate::error::bad_input;
use crate::files;
use crate::quantity::{Percent, Span};
pub use programs::{Check, Figure, Inside, Pattern, Program};
pub use values::{Flags, Name, ProbePattern, Words, reaches, selects};

const DEFAULT_MATRIX: &str = include_str!("../../default-matrix.toml");
pub const FILE_NAME: &str = "matrix.toml";
const SIZE_LIMIT: u64 = 1_000_000;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matrix {
    pub schema: Option<u32>,
    /// Versions, paths or names from `custom`. The first is the baseline.
    pub toolkits: Vec<String>,
    pub leave_out_unsuitable: bool,
    #[serde(deserialize_with = "values::one_or_many")]
    pub arch: Vec<Arch>,
    pub host_compiler: Option<String>,
    pub probes: Option<Vec<ProbePattern>>,
    pub gate: Option<Vec<Axis>>,
    pub budget: Option<Span>,
    pub timeout: Option<Span>,
    pub flags: IndexMap<Name, Flags>,
    pub env: IndexMap<Name, BTreeMap<String, String>>,
    pub custom: IndexMap<Name, CustomToolkit>,
    pub thresholds: IndexMap<String, Percent>,
    pub floors: IndexMap<String, Span>,
    pub limits: Limits,
    pub kernels: Vec<Kernels>,
    pub programs: Vec<Program>,
    /// What relative paths start from.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CustomToolkit {
    pub compiler: Option<Version>,
    pub path: Option<PathBuf>,
    pub runtime: Option<Version>,
    /// Another toolkit, whose ptxas takes the place of this one's.
    pub ptxas: Option<String>,
    pub host_compiler: Option<String>,
    pub wrapper: Words,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernels {
    pub sources: Vec<PathBuf>,
    #[serde(default)]
    pub include: Vec<PathBuf>,
    #[serde(default)]
    pub flags: Flags,
    #[serde(default)]
    pub libraries: Vec<String>,
}

impl Matrix {
    /// A matrix, a CUDA source, or with neither `./matrix.toml`, or else the default.
    pub fn find(input: Option<&Path>) -> Result<Self> {
        let here = Path::new(FILE_NAME);
        match input.or(here.exists().then_some(here)) {
            None => Self::built_in(),
            Some(folder) if folder.is_dir() => Self::read(&folder.join(FILE_NAME)),
            Some(source) if is_source(source) => Self::of_source(source),
            Some(file) => Self::read(file),
        }
    }

    pub fn built_in() -> Result<Self> {
        Ok(Self { folder: std::env::current_dir()?, ..parse::parse(DEFAULT_MATRIX, "the default matrix")? })
    }

    fn read(path: &Path) -> Result<Self> {
        let matrix = parse::parse(&files::read_text(path, SIZE_LIMIT)?, &path.display().to_string())?;
        Ok(Self { folder: fs_err::canonicalize(files::folder_of(path))?, ..matrix })
    }

    /// The default toolkits on one file, with no flags.
    fn of_source(source: &Path) -> Result<Self> {
        let source = fs_err::canonicalize(source).map_err(|error| bad_input!("{error}"))?;
        let kernels = vec![Kernels { sources: vec![source], ..Kernels::default() }];
        Ok(Self { kernels, flags: IndexMap::new(), budget: None, ..Self::built_in()? })
    }

    /// Whether every cell is an executable that is built already.
    pub fn builds_nothing(&self) -> bool {
        let no_probes = self.probes.as_ref().is_none_or(Vec::is_empty);
        let adopted =
            !self.programs.is_empty() && self.programs.iter().all(|program| !program.executables.is_empty());
        adopted && no_probes && self.kernels.is_empty()
    }

    /// Where the matrix lists no toolkits, the names of its executables, or the default matrix's.
    pub fn with_default_toolkits(mut self) -> Result<Self> {
        if self.toolkits.is_empty() && self.builds_nothing() {
            let names = self.programs.iter().flat_map(|program| program.executables.keys());
            self.toolkits = names.unique().cloned().collect();
        } else if self.toolkits.is_empty() {
            self.toolkits = Self::built_in()?.toolkits;
            self.leave_out_unsuitable = true;
        }
        Ok(self)
    }
}

pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"))
}
