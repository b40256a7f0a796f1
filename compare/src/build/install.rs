//! Builds every program of a plan in every variant, and lays them out in the bundle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use machine_code::elf;
use model::bundle::{BuiltProgram, Carried, Installed};
use model::cell::CellId;
use model::cuda::Version;
use model::error::{bad_input, suggest};
use model::files;
use model::problem::Problem;
use model::provenance::Maker;
use model::python::Interpreter;
use regex::Regex;
use toolkits::Store;

use super::cost::Cost;
use super::program::{self, Builder, Product, Products, SharedLibrary, System};
use super::project_files::ProjectFiles;
use super::{Context, LinkedFile, fingerprint};
use crate::bundle::Staging;
use crate::matrix::Program;
use crate::plan::{Plan, Tools, Variant};
use crate::progress::note;
use crate::python::{self, Uv};
use crate::shell::quoted;
use crate::snapshot::{Snapshots, is_shared_library};

/// The last for CUDA 12, which knows all earlier runtimes.
const OLDEST_CUPTI: Version = Version::new(12, 9);
/// For a program with no code of its own, which may load any runtime.
const USUAL_CUPTI: [Version; 2] = [Version::new(13, 0), OLDEST_CUPTI];

static PYTHON_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"cpython-\d+t?").expect("a valid pattern"));

#[derive(Default)]
pub struct BuiltPrograms {
    pub programs: Vec<BuiltProgram>,
    pub linked_files: Vec<LinkedFile>,
    /// Where commits are compared: by program and cell, a digest of all that is run and read.
    pub fingerprints: BTreeMap<String, BTreeMap<CellId, String>>,
}

/// By name, each Python environment or why it cannot be made.
type Environments = BTreeMap<String, Result<Interpreter, String>>;

/// One program in one variant, once it is in the bundle.
struct Placed<'a> {
    variant: &'a Variant,
    installed: Installed,
    /// The sources that its build read, by their paths in the snapshot.
    compiled_sources: std::collections::BTreeSet<PathBuf>,
}

/// One after another, since each build uses the cores itself.
pub(super) fn build_all(context: &Context, staging: &mut Staging) -> Result<BuiltPrograms> {
    let mut all = BuiltPrograms::default();
    if !context.plan.programs.is_empty() {
        let environments = make_environments(context, staging)?;
        for program in &context.plan.programs {
            build_one(program, &environments, context, staging, &mut all)?;
        }
    }
    Ok(all)
}

fn make_environments(context: &Context, staging: &mut Staging) -> Result<Environments> {
    let Context { plan, snapshots, store, .. } = context;
    let uv = Uv { folder: &plan.matrix_folder, is_offline: store.is_offline() };
    let mut resolver = python::Resolver::new(uv, snapshots, store.cache_dir());
    let mut environments = Environments::new();
    for choice in plan.variants.iter().flat_map(|variant| &variant.python).unique_by(|choice| &choice.name) {
        let mut interpreter = resolver.resolve(&choice.recipe).map_err(|error| format!("{error:#}"));
        anyhow::ensure!(!crate::interrupt::interrupted(), "interrupted");
        if let Ok(interpreter) = &mut interpreter {
            python::carry_local_packages(interpreter, store.cache_dir(), staging)?;
        }
        environments.insert(choice.name.clone(), interpreter);
    }
    Ok(environments)
}

fn build_one(
    program: &Program,
    environments: &Environments,
    context: &Context,
    staging: &mut Staging,
    all: &mut BuiltPrograms,
) -> Result<()> {
    let plan = context.plan;
    if program.is_built() {
        check_source(program, plan, context.snapshots)?;
    }
    let mut project = ProjectFiles::choose(program, context)?;
    let mut built = program.unbuilt();
    let mut libraries = program.libraries.clone();
    let mut linked_files = Vec::new();
    let mut placed = Vec::new();
    for variant in &plan.variants {
        let python = variant.python.as_ref().map(|choice| environments[&choice.name].as_ref()).transpose();
        let made = match (python, project.objection()) {
            (Err(reason), _) => Err(Problem::Unavailable(reason.clone())),
            (_, Some(objection)) => Err(Problem::failed(objection)),
            (Ok(python), None) => make(program, variant, python, context, &mut libraries)?,
        };
        let outcome = match made {
            Ok(mut made) => {
                project.leave_out_private_products(&mut made);
                install(program, variant, &made, plan, staging)?.map(|installed| (installed, made))
            }
            Err(problem) => Err(problem),
        };
        match outcome {
            Ok((mut installed, made)) => {
                installed.python = python.ok().flatten().cloned();
                installed.needs.extend(installed.python.iter().flat_map(Interpreter::needs));
                linked_files.extend(files_of(program, variant, &made, plan, &staging.root()));
                project.leave_out_earlier_products(&made);
                placed.push(Placed { variant, installed, compiled_sources: made.compiled_sources });
            }
            Err(problem) => {
                built.failures.extend(plan.cells_of(variant).into_iter().map(|cell| (cell, problem.clone())))
            }
        }
    }

    if !placed.is_empty() {
        project.carry(placed.iter_mut().map(|placed| &mut placed.installed), staging)?;
    }
    for Placed { variant, installed, compiled_sources } in placed {
        for cell in plan.cells_of(variant) {
            if variant.revision.is_some() {
                let digest = fingerprint::of_program(&installed, &project, &compiled_sources, staging);
                all.fingerprints.entry(built.name.clone()).or_default().insert(cell.clone(), digest);
            }
            built.cells.insert(cell, installed.clone());
        }
    }
    if !plan.code_only && !built.cells.is_empty() {
        built.cupti = carry_cupti(&linked_files, context.store, staging)?;
    }
    all.linked_files.extend(linked_files);
    all.programs.push(built);
    Ok(())
}

/// Refuses a program that no cell could build.
fn check_source(program: &Program, plan: &Plan, snapshots: &Snapshots) -> Result<()> {
    let given = program.source_in(&plan.matrix_folder);
    let (snapshot, source) = snapshots.holding(&given)?;
    let top = snapshot.root.join(source).join(&program.folder.0);
    if !program.folder.0.as_os_str().is_empty() && !top.is_dir() {
        let folder = program.folder.0.display();
        return Err(bad_input!("{} has no folder `{folder}`; check `source` and `folder`", given.display()));
    }
    let known = || toolkits::libraries().map(|(name, _)| name);
    if let Some(name) = program.libraries.iter().find(|name| !known().any(|known| known == *name)) {
        return Err(bad_input!("`{name}` is not a CUDA library; {}", suggest(name, known())));
    }
    if System::of(program, &top).is_err() {
        // Asked of the user's own folder, it names that.
        System::of(program, &crate::snapshot::without_dots(&given.join(&program.folder.0)))?;
        return Err(bad_input!("it has no CMakeLists.txt or Makefile"));
    }
    Ok(())
}

fn make(
    program: &Program,
    variant: &Variant,
    python: Option<&Interpreter>,
    context: &Context,
    libraries: &mut Vec<String>,
) -> Result<Result<Products, Problem>> {
    let Context { plan, session, snapshots, store, status } = *context;
    if program.is_script {
        return Ok(Ok(Products::default()));
    }
    if !program.is_built() {
        return program::adopt(program, variant, &plan.matrix_folder);
    }
    let tools = match &variant.tools {
        Ok(tools) => tools,
        Err(reason) => return Ok(Err(Problem::Unavailable(reason.clone()))),
    };
    let (snapshot, source) = snapshots.holding(&program.source_in(&plan.matrix_folder))?;
    let builder =
        Builder { program, snapshot: &snapshot, source: &source, variant, tools, python, plan, store };
    session.build_once(&builder, || {
        status.say(format_args!("Building {} for {}", program.name.0, variant.name()));
        program::build(&builder, libraries, status)
    })
}

/// Executables from elsewhere are each other's counterparts, whatever their files are called. So are the builds
/// of an extension for two versions of Python.
fn binary_name(program: &Program, place: &Path) -> String {
    let place = if program.executables.is_empty() { place } else { Path::new("executable") };
    format!("{}/{}", program.name.0, PYTHON_VERSION.replace_all(&place.to_string_lossy(), "cpython"))
}

/// Where in the bundle a program's file lies, by its place below `{build}`.
fn path_in_bundle(program: &Program, variant: &Variant, place: &Path) -> String {
    format!("cells/{}/{}/{}", variant.folder(), program.name.0, place.display())
        .trim_end_matches('/')
        .to_owned()
}

fn files_of(
    program: &Program,
    variant: &Variant,
    made: &Products,
    plan: &Plan,
    bundle: &Path,
) -> Vec<LinkedFile> {
    let tools = variant.tools.as_ref().ok().filter(|_| program.is_built());
    let mut files = Vec::new();
    for Product { place, .. } in made.binaries() {
        // The build's time is counted once, however many binaries it made.
        let share = |cost: Cost| {
            if files.is_empty() { cost } else { Cost { seconds: 0.0, cpu_seconds: 0.0, ..cost } }
        };
        let cost = made.cost.clone().map(share);
        files.push(LinkedFile {
            library: binary_name(program, place),
            cells: plan.cells_of(variant),
            path: bundle.join(path_in_bundle(program, variant, place)),
            toolkit: tools.map(|tools| tools.toolkit.clone()),
            cost,
        });
    }
    files
}

/// A library that is swapped brings those that it loads in turn.
pub fn with_swaps(libraries: &[SharedLibrary], tools: &Tools) -> Result<Vec<SharedLibrary>> {
    let mut all = Vec::new();
    for library in libraries {
        if let Some((_, swapped)) = tools.swapped(&library.name) {
            let with_its_own = elf::with_its_own(&library.name, &swapped)?;
            all.extend(with_its_own.into_iter().map(|(name, path)| SharedLibrary { name, path }));
        }
    }
    all.extend_from_slice(libraries);
    Ok(all.into_iter().unique_by(|library| library.name.clone()).collect())
}

/// The shell command that runs the program, or why there is none.
fn run_command(program: &Program, variant: &Variant, made: &Products, plan: &Plan) -> Result<String, String> {
    let whole_paths = program.arguments().map(PathBuf::from).filter(|path| path.is_absolute()).collect_vec();
    let revision = variant.revision.as_ref();
    if let Some(objection) =
        revision.and_then(|revision| revision.objection(whole_paths.iter().map(AsRef::as_ref)))
    {
        return Err(objection);
    }
    let run = program.run.as_deref().unwrap_or("{executable}");
    match &made.executable {
        Some(path) => {
            Ok(run.replace("{executable}", &format!("{{build}}/{}", quoted(&path.to_string_lossy()))))
        }
        None if plan.code_only || !run.contains("{executable}") => Ok(run.to_owned()),
        None => {
            let found = made.binaries().map(|binary| binary.place.display()).join(", ");
            Err(format!("the build made {found}; say which to run, as in run = \"{{build}}/NAME\""))
        }
    }
}

/// Puts the products and their libraries into the bundle.
fn install(
    program: &Program,
    variant: &Variant,
    made: &Products,
    plan: &Plan,
    staging: &mut Staging,
) -> Result<Result<Installed, Problem>> {
    let run = match run_command(program, variant, made, plan) {
        Ok(run) => run,
        Err(reason) => return Ok(Err(Problem::failed(reason))),
    };
    let tools = variant.tools.as_deref().ok();
    let swapped =
        made.libraries.iter().filter_map(|library| Some(tools?.swapped(&library.name)?.0)).collect_vec();
    if let Some((name, _)) =
        tools.iter().flat_map(|tools| &tools.swaps).find(|(name, _)| !swapped.contains(&name))
    {
        return Ok(Err(Problem::failed(format!(
            "the swap of {name} cannot take effect: the program does not link it as a shared library of that major version"
        ))));
    }

    let in_bundle = |place: &Path| path_in_bundle(program, variant, place);
    let mut binaries = BTreeMap::new();
    for Product { place, path, is_binary, .. } in &made.files {
        let sha256 = staging.add(&in_bundle(place), path)?;
        if *is_binary {
            binaries.insert(binary_name(program, place), Carried { path: in_bundle(place), sha256 });
        }
    }
    let mut library_folders = Vec::new();
    let mut other_code = made.other_code.clone();
    for SharedLibrary { name, path } in
        &tools.map_or(Ok(made.libraries.clone()), |tools| with_swaps(&made.libraries, tools))?
    {
        // By origin, since cells of one toolkit share the large ones and other cells must not.
        let folder = format!("cells/@lib/{}", &files::digest([path.as_os_str().as_encoded_bytes()])[..8]);
        let sha256 = staging.add(&format!("{folder}/{name}"), path)?;
        library_folders.push(folder);
        // A swap has put another file in its place.
        if let Some(file) =
            other_code.iter_mut().find(|file| file.maker == Maker::Toolkit && file.name == *name)
        {
            file.sha256 = sha256;
        }
    }
    let own_libraries = made.files.iter().filter(|file| is_shared_library(&file.place));
    library_folders.extend(own_libraries.filter_map(|file| file.place.parent()).map(in_bundle));

    let wrapper = tools.map(|tools| tools.toolkit.wrapper.clone()).unwrap_or_default();
    Ok(Ok(Installed {
        folders: vec![in_bundle(Path::new(""))],
        project: None,
        library_folders: library_folders.into_iter().unique().collect(),
        binaries,
        other_code,
        run,
        needs: made.needs().into_iter().chain(wrapper.first().cloned()).collect(),
        python: None,
        wrapper,
        commands: made.commands.clone(),
        remarks: made.remarks.clone(),
    }))
}

/// One CUPTI for all cells keeps it out of the comparison. The newest knows every runtime, and the newest of
/// each earlier major version serves a driver that is too old for it.
pub fn carry_cupti(files: &[LinkedFile], store: &Store, staging: &mut Staging) -> Result<Vec<String>> {
    let release = |file: &LinkedFile| {
        let built_by = || machine_code::embedded(&file.path).ok()?.compilers.pop();
        file.toolkit
            .as_ref()
            .map_or_else(|| built_by().unwrap_or(OLDEST_CUPTI).max(OLDEST_CUPTI), |it| it.version.release())
    };
    let wanted = files.iter().map(|file| (release(file), file.toolkit.as_ref()));
    let wanted = wanted.chain(USUAL_CUPTI.into_iter().filter(|_| files.is_empty()).map(|it| (it, None)));
    let mut carried = Vec::new();
    for (release, toolkit) in wanted.sorted_by_key(|it| std::cmp::Reverse(it.0)).unique_by(|it| it.0.major) {
        let name = format!("cells/@cupti/{}/libcupti.so", release.major);
        match store.cupti(release, toolkit) {
            Ok(library) => staging.add(&name, &library).map(|_| carried.push(name))?,
            Err(error) => note(&format!("kernels can be timed only if the GPU machine has CUPTI: {error}")),
        }
    }
    Ok(carried)
}

/// The commands that would build each program.
pub fn dry_run(plan: &Plan, store: &Store) -> Result<Vec<String>> {
    let snapshots = Snapshots::new(store.cache_dir(), None);
    let mut lines = Vec::new();
    for program in plan.programs.iter().filter(|program| program.is_built()) {
        check_source(program, plan, &snapshots)?;
        let (snapshot, source) = snapshots.holding(&program.source_in(&plan.matrix_folder))?;
        let original = crate::snapshot::without_dots(&snapshot.origin.join(&source));
        for variant in &plan.variants {
            lines.push(format!(
                "\n# {}: {}, in a copy of {}",
                variant.name(),
                program.name.0,
                original.display()
            ));
            match &variant.tools {
                Ok(tools) => {
                    let builder = Builder {
                        program,
                        snapshot: &snapshot,
                        source: &source,
                        variant,
                        tools,
                        python: None,
                        plan,
                        store,
                    };
                    lines.extend(builder.commands(builder.names_its_targets())?);
                }
                Err(reason) => lines.push(format!("# {reason}")),
            }
        }
    }
    Ok(lines)
}
