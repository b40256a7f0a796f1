//! A matrix resolved against this machine: which cells there are, and what each one builds.

mod at_commit;
mod modules;
mod request;
mod toolchains;
mod trials;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cuda_shim::recipe::{Code, Recipe, SharedRuntime};
use itertools::{Itertools, iproduct};
use model::cell::{Axis, Cell, CellId, DEFAULT};
use model::code::{Limits, Trial};
use model::cuda::{Gpu, Target};
use model::design::{Design, MOST_CELLS, Thresholds};
use model::error::{bad_input, suggest};
use model::quantity::Span;
use toolkits::Store;

use crate::commits::Revision;
use crate::matrix::Program;
use crate::progress;
use crate::python;
use crate::snapshot::Audience;
pub use modules::{Module, Selection};
pub use request::Request;
pub use toolchains::{HostChoice, Tools, latest, unique_name};

const USUAL_BUDGET: Span = Span(Duration::from_secs(600));
const USUAL_TIMEOUT: Span = Span(Duration::from_secs(60));

#[derive(Clone)]
pub struct Plan {
    pub design: Design,
    pub variants: Vec<Variant>,
    pub modules: Vec<Module>,
    pub programs: Vec<Program>,
    pub selection: Selection,
    pub trials: Vec<Trial>,
    pub limits: Limits,
    /// Whether the binaries are only to be read. Sources then need no benchmark in them.
    pub code_only: bool,
    pub times_builds: bool,
    /// Whether the bundle is to have a kit, and its binaries their PTX.
    pub keeps_ingredients: bool,
    /// Files of programs that are built as if they held this text.
    pub edits: BTreeMap<PathBuf, String>,
    pub budget: Span,
    pub timeout: Span,
    /// Where nvcc runs, so that relative paths in flags mean what they seem to.
    pub folder: PathBuf,
    /// The user's folder that holds the matrix. For one commit's part of a plan, `folder` is that commit's copy of it.
    pub matrix_folder: PathBuf,
    pub audience: Audience,
}

/// A toolkit with a flag set, and perhaps a Python and a commit. Cells that differ only in their environment share one.
#[derive(Clone)]
pub struct Variant {
    pub toolkit: String,
    pub flag_set: String,
    pub flags: Vec<String>,
    /// Or why this toolkit cannot be used.
    pub tools: Result<Arc<Tools>, String>,
    /// Where the design has those axes.
    pub python: Option<PythonChoice>,
    pub revision: Option<Revision>,
}

#[derive(Clone)]
pub struct PythonChoice {
    pub name: String,
    pub recipe: python::Recipe,
}

/// `gpus` are those that will be measured on, if known.
pub fn plan(request: &Request, store: &Store, gpus: &[Gpu]) -> Result<Plan> {
    let Request { matrix, flag_sets, environments, .. } = request;
    let pythons = request.pythons.clone().map_or_else(|| matrix.pythons(), Ok)?;
    let size = pythons.len().max(1)
        * request.revisions.len().max(1)
        * request.toolkits.len()
        * flag_sets.len()
        * environments.len();
    if size > MOST_CELLS {
        return Err(bad_input!("the matrix has {size} cells, and the limit is {MOST_CELLS}; split it"));
    }
    let selection = Selection::new(matrix, &request.only);
    let modules = modules::choose(matrix, &selection, !request.revisions.is_empty(), store)?;
    let programs = modules::programs(matrix, &selection);
    if let Some(name) = programs.iter().map(|program| &program.name.0).duplicates().next() {
        return Err(bad_input!("two programs are named `{name}`; rename one"));
    }
    let mut design = Design::of(Vec::new());
    let toolkits = match matrix.builds_nothing() {
        true => toolchains::unresolved(request)?,
        false => toolchains::resolve(request, store, gpus, &mut design)?,
    };
    design.left_out.iter().for_each(|it| progress::note(&it.to_string()));
    design.notes.iter().for_each(|note| progress::note(note));

    let choose = |(name, recipe)| Some(PythonChoice { name, recipe });
    design.axes.extend((!pythons.is_empty()).then_some(Axis::PYTHON));
    let pythons = pythons.into_iter().map(choose).pad_using(1, |_| None).collect_vec();
    design.axes.extend((!request.revisions.is_empty()).then_some(Axis::COMMIT));
    let revisions = request.revisions.iter().map(Some).pad_using(1, |_| None);
    let variants: Vec<Variant> = iproduct!(&toolkits, flag_sets, &pythons, revisions)
        .map(|((toolkit, tools), (flag_set, flags), python, revision)| Variant {
            python: python.clone(),
            revision: revision.cloned(),
            toolkit: toolkit.clone(),
            flag_set: flag_set.clone(),
            flags: flags.clone(),
            tools: tools.clone(),
        })
        .collect();
    let cells: Vec<Cell> =
        iproduct!(&variants, environments).map(|(variant, (name, env))| variant.cell(name, env)).collect();
    if let Some(name) = cells.iter().map(|cell| &cell.id).duplicates().next() {
        return Err(bad_input!("two cells are named `{name}`; give [flags] and [env] different names"));
    }

    design.thresholds = Thresholds::new(&matrix.thresholds, &matrix.floors);
    (design.baseline, design.cells) = (cells[0].id.clone(), cells);
    design.accepted.clone_from(&matrix.accept);
    design.gate = matrix
        .gate
        .as_ref()
        .map_or_else(|| design.usual_gate(), |axes| axes.iter().map(|it| it.0.clone()).collect());
    // A `gate` that was written for toolkits must not let a commit through.
    if design.has_commits() && !design.gate.contains(&Axis::COMMIT) {
        design.gate.push(Axis::COMMIT);
    }
    if !design.gate.is_empty() && !design.pairs().is_empty() && design.pairs().iter().all(|pair| !pair.gated)
    {
        progress::note("`gate` names only axes that have one value here, so the others gate");
        design.gate = design.axes.clone();
    }
    Ok(Plan {
        design,
        variants,
        modules,
        programs,
        selection,
        trials: Vec::new(),
        limits: request.limits.clone(),
        code_only: request.code_only,
        times_builds: request.times_builds,
        keeps_ingredients: false,
        edits: BTreeMap::new(),
        budget: matrix.budget.unwrap_or(USUAL_BUDGET),
        timeout: matrix.timeout.unwrap_or(USUAL_TIMEOUT),
        folder: matrix.folder.clone(),
        matrix_folder: matrix.folder.clone(),
        // With a GPU here, what is built is measured here. `build` knows better.
        audience: if gpus.is_empty() { Audience::Anyone } else { Audience::ThisMachine },
    })
}

pub fn code_for(target: Target) -> Code {
    match target {
        Target::MachineCode(arch) => Code::Machine(arch.to_string().trim_start_matches("sm_").into()),
        Target::Ptx(sm) => Code::Ptx(sm.to_string()),
    }
}

impl Plan {
    /// For a plan of the whole matrix.
    pub fn check_executables(&self) -> Result<()> {
        let names = self.variants.iter().map(Variant::name).collect_vec();
        if let Some(key) = self
            .programs
            .iter()
            .flat_map(|program| program.executables.keys())
            .find(|key| !names.contains(key))
        {
            let advice = suggest(key, names.iter().map(String::as_str));
            return Err(bad_input!(
                "`executables` names the cell `{key}`, which the matrix does not have; {advice}"
            ));
        }
        Ok(())
    }

    pub fn tools_of(&self, cell: &CellId) -> Option<&Tools> {
        let cell = self.design.cell(cell)?;
        self.variants.iter().find(|variant| variant.builds(cell))?.tools.as_deref().ok()
    }

    pub fn cells_of(&self, variant: &Variant) -> Vec<CellId> {
        self.design.cells.iter().filter(|cell| variant.builds(cell)).map(|cell| cell.id.clone()).collect()
    }
}

impl Variant {
    pub fn name(&self) -> String {
        self.place(DEFAULT).id.to_string()
    }

    fn place(&self, environment: &str) -> Cell {
        let later = self.python.iter().map(|it| &it.name).chain(self.revision.iter().map(|it| &it.name));
        let point = [&self.toolkit, &self.flag_set, environment].into_iter().chain(later.map(String::as_str));
        Cell { commit: self.revision.as_ref().map(|it| it.commit.clone()), ..Cell::at(&point.collect_vec()) }
    }

    /// Below `cells` in a bundle.
    pub fn folder(&self) -> String {
        let python = self.python.iter().map(|it| format!("@{}", it.name)).join("");
        format!("{}{}/{}{python}", self.toolkit, self.commit_mark(), self.flag_set)
    }

    /// Ends the name of a folder that other commits must not share.
    pub fn commit_mark(&self) -> String {
        self.revision.iter().map(|it| format!("@{}", it.key())).join("")
    }

    pub fn builds(&self, cell: &Cell) -> bool {
        cell.toolkit() == self.toolkit
            && cell.flag_set() == self.flag_set
            && self.python.as_ref().is_none_or(|it| it.name == cell.python())
            && self.revision.as_ref().is_none_or(|it| Some(&it.name) == cell.point.last())
    }

    fn cell(&self, environment: &str, env: &BTreeMap<String, String>) -> Cell {
        let mut toolchain = self.tools.as_ref().ok().map(|tools| tools.describe());
        if let Some(toolchain) = &mut toolchain
            && cuda_shim::recipe::sets_targets(&self.flags)
        {
            toolchain.targets.clear();
        }
        Cell { flags: self.flags.clone(), env: env.clone(), toolchain, ..self.place(environment) }
    }

    /// How this variant builds anything, before a module adds its own needs.
    pub fn recipe(&self, tools: &Tools) -> Recipe {
        Recipe {
            host_compiler: tools.host.as_ref().map(|host| host.path.clone()),
            targets: tools.targets.iter().copied().map(code_for).collect(),
            flags: self.flags.clone(),
            runtime: (tools.runtime.as_ref()).map(|runtime| SharedRuntime {
                folder: runtime.link_dir.clone(),
                number: runtime.version.number(),
            }),
            ..Recipe::default()
        }
    }
}
