//! `matrix.toml`, as written: nothing here has been checked against the machine yet.

mod parse;
mod programs;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use toolkits::{Arch, Version};

use crate::code::Limits;
use crate::design::{Accept, Axis};
use crate::error::bad_input;
use crate::files;
use crate::quantity::{Percent, Span};
pub use programs::{Check, Figure, Inside, Pattern, Program};
pub use values::{Flags, Name, ProbePattern, Words, reaches, selects};

const DEFAULT_MATRIX: &str = include_str!("../../default-matrix.toml");
pub const FILE_NAME: &str = "matrix.toml";
/// Under `toolkits`, the newest release that can be had.
pub const LATEST: &str = "latest";
const SIZE_LIMIT: u64 = 1_000_000;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "cuda-compare matrix")]
pub struct Matrix {
    /// The version of this format, which is 1.
    pub schema: Option<u32>,
    /// Versions, paths, names from `custom`, or `latest`. The first is the baseline.
    pub toolkits: Vec<String>,
    /// Whether to drop the toolkits that the GPU or its driver cannot run, in place of reporting them.
    pub leave_out_unsuitable: bool,
    /// Such as `sm_90`. Default: the GPU here; with none, a few common ones.
    #[serde(deserialize_with = "values::one_or_many")]
    #[schemars(with = "Words")]
    pub arch: Vec<Arch>,
    /// A program or a path. Default: one that suits all the toolkits.
    pub host_compiler: Option<String>,
    /// Globs over the built-in probes. Default: `standard`, or none where there are kernels or programs.
    pub probes: Option<Vec<ProbePattern>>,
    /// The axes whose comparisons decide `--gate`.
    pub gate: Option<Vec<Axis>>,
    /// No round starts on a GPU once this is spent.
    pub budget: Option<Span>,
    /// A cell that gives no answer for this long has hung.
    pub timeout: Option<Span>,
    /// Sets of nvcc flags, by name.
    pub flags: IndexMap<Name, Flags>,
    /// Sets of environment variables, by name.
    pub env: IndexMap<Name, BTreeMap<String, String>>,
    /// Toolkits that a version or a path cannot describe, by name.
    pub custom: IndexMap<Name, CustomToolkit>,
    /// The smallest change that matters, by metric, glob over benchmarks, or `GLOB:METRIC`.
    pub thresholds: IndexMap<String, Percent>,
    /// The same, as a time per operation.
    pub floors: IndexMap<String, Span>,
    pub accept: Vec<Accept>,
    /// How much the generated code may grow before `--gate` fails.
    pub limits: Limits,
    /// Sources that are written against cuda_compare.h.
    pub kernels: Vec<Kernels>,
    pub programs: Vec<Program>,
    /// What relative paths start from.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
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
