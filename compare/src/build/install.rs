//! Builds every program of a plan in every variant, and lays them out in the bundle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::bundle::{BuiltProgram, Carried, Installed};
use model::cuda::Version;
use model::error::bad_input;
use model::files;
use model::problem::Problem;
use toolkits::Store;
use walkdir::WalkDir;

use super::LinkedFile;
use super::cost::Cost;
use super::program::{self, Builder, Products, Tree};
use crate::bundle::Staging;
use crate::matrix::Program;
use crate::plan::{Plan, Variant};
use crate::progress::Status;

/// The last for CUDA 12, which knows all earlier runtimes.
const OLDEST_CUPTI: Version = Version::new(12, 9);

/// One after another, since each build uses the cores itself.
pub fn build_all(
    plan: &Plan,
    store: &Store,
    staging: &mut Staging,
    status: &Status,
) -> Result<(Vec<BuiltProgram>, Vec<LinkedFile>)> {
    let (mut all, mut linked_files) = (Vec::new(), Vec::new());
    for program in &plan.programs {
        let tree = program::read_source(program, &plan.folder)?.map(|it| it.edited(&plan.edits));
        let data = data_files(program, plan)?;
        let (mut built, mut libraries, first_file) =
            (program.unbuilt(), program.libraries.clone(), linked_files.len());
        for variant in &plan.variants {
            let installed = match make(program, tree.as_ref(), variant, plan, store, status, &mut libraries)?
            {
                Ok(made) => {
                    linked_files.extend(files_of(program, variant, &made, plan));
                    install(program, variant, made, &data, plan, staging)?
                }
                Err(problem) => Err(problem),
            };
            for cell in plan.cells_of(variant) {
                match &installed {
                    Ok(installed) => drop(built.cells.insert(cell, installed.clone())),
                    Err(problem) => drop(built.failures.insert(cell, problem.clone())),
                }
            }
        }
        if !plan.code_only && !built.cells.is_empty() {
            built.cupti = carry_cupti(&linked_files[first_file..], store, staging, status)?;
        }
        all.push(built);
    }
    Ok((all, linked_files))
}

/// Executables from elsewhere are each other's counterparts, whatever their files are called.
fn binary_name(program: &Program, place: &Path) -> String {
    let place = if program.executables.is_empty() { place } else { Path::new("executable") };
    format!("{}/{}", program.name.0, place.display())
}

fn files_of(program: &Program, variant: &Variant, made: &Products, plan: &Plan) -> Vec<LinkedFile> {
    let toolkit =
        variant.tools.as_ref().ok().filter(|_| program.executables.is_empty()).map(|tools| &tools.toolkit);
    let file = |(index, (place, path)): (usize, &(PathBuf, PathBuf))| LinkedFile {
        library: binary_name(program, place),
        cells: plan.cells_of(variant),
        path: path.clone(),
        toolkit: toolkit.cloned(),
        // The build's time is counted once, however many binaries it made.
        cost: made
            .cost
            .clone()
            .map(|cost| if index == 0 { cost } else { Cost { seconds: 0.0, cpu_seconds: 0.0, ..cost } }),
    };
    made.device_code().enumerate().map(file).collect()
}

fn make(
    program: &Program,
    tree: Option<&Tree>,
    variant: &Variant,
    plan: &Plan,
    store: &Store,
    status: &Status,
    libraries: &mut Vec<String>,
) -> Result<Result<Products, Problem>> {
    let (tree, tools) = match (tree, &variant.tools) {
        (None, _) => return program::adopt(program, variant, &plan.folder),
        (_, Err(reason)) => return Ok(Err(Problem::Unavailable(reason.clone()))),
        (Some(tree), Ok(tools)) => (tree, tools),
    };
    let builder = Builder {
        program,
        tree,
        variant,
        tools,
        store,
        is_timed: plan.times_builds,
        keeps_ptx: plan.keeps_ingredients,
    };
    if let Some(made) = builder.cached() {
        return Ok(Ok(made));
    }
    status.say(format_args!("Building {} for {}", program.name.0, variant.name()));
    builder.build(libraries)
}

/// What `data` lists, and any file of the project that `run` names, by its place below `{build}`.
fn data_files(program: &Program, plan: &Plan) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let top = program::source_of(program, &plan.folder).join(&program.folder.0);
    let words = program.run.as_deref().and_then(shlex::split).unwrap_or_default();
    let named = words.iter().filter_map(|word| {
        let path =
            word.rsplit('=').next()?.trim_start_matches("{build}/").parse::<model::program::Inside>().ok()?;
        top.join(&path.0).is_file().then_some(path)
    });
    let mut found = BTreeMap::new();
    for path in program.data.iter().cloned().chain(named) {
        for entry in WalkDir::new(top.join(&path.0)).follow_links(true) {
            let entry = entry.map_err(|error| bad_input!("the `data` of {}: {error}", program.name.0))?;
            if entry.file_type().is_file() {
                found.insert(entry.path().strip_prefix(&top)?.to_owned(), entry.into_path());
            }
        }
    }
    Ok(found)
}

fn install(
    program: &Program,
    variant: &Variant,
    made: Products,
    data: &BTreeMap<PathBuf, PathBuf>,
    plan: &Plan,
    staging: &mut Staging,
) -> Result<Result<Installed, Problem>> {
    let run = program.run.as_deref().unwrap_or("{executable}");
    let run = match (&made.executable, run.contains("{executable}") && !plan.code_only) {
        (Some(path), _) => run
            .replace("{executable}", &format!("{{build}}/{}", crate::shell::quoted(&path.to_string_lossy()))),
        (None, false) => run.to_owned(),
        (None, true) => {
            let found = made.binaries.iter().map(|path| path.display()).join(", ");
            return Ok(Err(Problem::failed(format!(
                "the build made {found}; say which to run, as in run = \"{{build}}/NAME\""
            ))));
        }
    };

    let folder = format!("cells/{}/{}/{}", variant.toolkit, variant.flag_set, program.name.0);
    let below = |place: &Path| format!("{folder}/{}", place.display()).trim_end_matches('/').to_owned();
    for (place, source) in &made.files {
        staging.add(&below(place), source)?;
    }
    let mut library_folders = Vec::new();
    for (name, source) in &made.libraries {
        // By origin, since cells of one toolkit share the large ones and other cells must not.
        let shelf = format!("cells/@lib/{}", &files::digest([source.as_os_str().as_encoded_bytes()])[..8]);
        staging.add(&format!("{shelf}/{name}"), source)?;
        library_folders.push(shelf);
    }
    let own =
        made.files.iter().map(|(place, _)| place).filter(|place| place.to_string_lossy().contains(".so"));
    library_folders.extend(own.filter_map(|place| place.parent()).map(below));

    let data_folder = format!("cells/@data/{}", program.name.0);
    // An executable left in the project by an earlier build is not data.
    for (place, source) in
        data.iter().filter(|(place, _)| made.files.iter().all(|(built, _)| built != *place))
    {
        staging.add(&format!("{data_folder}/{}", place.display()), source)?;
    }
    let carried = |(place, source): &(PathBuf, PathBuf)| -> Result<_> {
        Ok((binary_name(program, place), Carried { path: below(place), sha256: files::file_digest(source)? }))
    };
    let wrapper = variant.tools.as_ref().map(|it| it.toolkit.wrapper.clone()).unwrap_or_default();
    Ok(Ok(Installed {
        binaries: made.device_code().map(carried).try_collect()?,
        folders: vec![folder, data_folder],
        library_folders: library_folders.into_iter().unique().collect(),
        run,
        needs: made.needs().into_iter().chain(wrapper.first().cloned()).collect(),
        wrapper,
        commands: made.commands,
        remarks: made.remarks,
    }))
}

/// One CUPTI for all cells keeps it out of the comparison. The newest knows every runtime, and the newest of
/// each earlier major version serves a driver that is too old for it.
pub fn carry_cupti(
    files: &[LinkedFile],
    store: &Store,
    staging: &mut Staging,
    status: &Status,
) -> Result<Vec<String>> {
    let release = |file: &LinkedFile| {
        let built_by = || machine_code::embedded(&file.path).ok()?.compilers.pop();
        file.toolkit
            .as_ref()
            .map_or_else(|| built_by().unwrap_or(OLDEST_CUPTI).max(OLDEST_CUPTI), |it| it.version.release())
    };
    let wanted = files.iter().map(|file| (release(file), file.toolkit.as_ref()));
    let wanted = wanted.chain(files.is_empty().then_some((OLDEST_CUPTI, None)));
    let mut carried = Vec::new();
    for (release, toolkit) in wanted.sorted_by_key(|it| std::cmp::Reverse(it.0)).unique_by(|it| it.0.major) {
        let name = format!("cells/@cupti/{}/libcupti.so", release.major);
        match store.cupti(release, toolkit) {
            Ok(library) => staging.add(&name, &library).map(|()| carried.push(name))?,
            Err(error) => status
                .say(format_args!("note: kernels can be timed only if the GPU machine has CUPTI: {error}")),
        }
    }
    Ok(carried)
}

/// The commands that would build each program.
pub fn dry_run(plan: &Plan, store: &Store) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for program in &plan.programs {
        let Some(tree) = program::read_source(program, &plan.folder)? else { continue };
        for variant in &plan.variants {
            lines.push(format!(
                "\n# {}: {}, in a copy of {}",
                variant.name(),
                program.name.0,
                tree.root.display()
            ));
            match &variant.tools {
                Ok(tools) => {
                    // Only a build shows whether the project names the architecture itself.
                    let builder = Builder {
                        program,
                        tree: &tree,
                        variant,
                        tools,
                        store,
                        is_timed: false,
                        keeps_ptx: false,
                    };
                    lines.extend(builder.cached().map_or_else(
                        || builder.commands(builder.names_its_targets()),
                        |it| Ok(it.commands),
                    )?)
                }
                Err(reason) => lines.push(format!("# {reason}")),
            }
        }
    }
    Ok(lines)
}
