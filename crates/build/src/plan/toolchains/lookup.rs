//! Finds or fetches the toolkit that a name in the matrix stands for.

use std::path::Path;

use anyhow::Result;
use model::cuda::Version;
use model::error::bad_input;
use toolkits::{Store, Toolkit};

use crate::matrix::{CustomToolkit, LATEST, Matrix, Name};
use crate::plan::tools::{HostChoice, Tools};

/// Says how to find the toolkit `name`, which is a name from `[custom]`, a version, `latest` or a
/// path. The inner error is why the release that `latest` stands for could not be found out.
pub(super) fn spec_for(
    name: &str,
    matrix: &Matrix,
    store: &Store,
    notes: &mut Vec<String>,
) -> Result<Result<CustomToolkit, String>> {
    matrix
        .check_toolkit(name)
        .map_err(|message| bad_input!("{message}"))?;
    let of_release = |version| CustomToolkit {
        compiler: Some(version),
        ..CustomToolkit::default()
    };
    let spec = if let Some(custom) = matrix.custom.get(&Name(name.into())) {
        Ok(custom.clone())
    } else if let Ok(version) = name.parse() {
        Ok(of_release(version))
    } else if name == LATEST {
        latest(store, notes).map(of_release)
    } else {
        Ok(CustomToolkit {
            path: Some(name.into()),
            ..CustomToolkit::default()
        })
    };
    Ok(spec)
}

/// The newest release that is installed or can be fetched, which is also named in `notes`. A
/// channel that cannot be read is a failure, or a nightly job would go on testing an old release.
pub fn latest(store: &Store, notes: &mut Vec<String>) -> Result<Version, String> {
    let mut releases = Vec::new();
    let mut scope = "";
    match store.fetchable() {
        Ok(fetchable) => releases.extend(fetchable.compilers),
        Err(toolkits::Error::Offline(_)) => scope = ", the newest on this machine (--offline)",
        Err(error) => return Err(error.to_string()),
    }
    let newest = store
        .installed()
        .iter()
        .map(|toolkit| toolkit.version)
        .chain(releases)
        .max()
        .ok_or("there is no toolkit to choose from; get one with `toolkits fetch`")?;
    notes.push(format!("{LATEST} is nvcc {newest}{scope}"));
    Ok(newest)
}

/// Finds or fetches the compiler and runtime that `spec` describes for a toolkit of the matrix. It
/// swaps in another toolkit's ptxas if `spec` asks for that, which tells the effect of ptxas from
/// that of the front end. The tools have no targets or host compiler yet. The inner error is why
/// they cannot be had.
pub(super) fn tools_for(
    spec: &CustomToolkit,
    matrix: &Matrix,
    store: &Store,
    notes: &mut Vec<String>,
) -> Result<Result<Tools, String>> {
    let tools = find(spec, store, &matrix.folder)?;
    let Some(donor_name) = &spec.ptxas else {
        return Ok(tools);
    };
    let donor = match spec_for(donor_name, matrix, store, notes)? {
        Ok(donor_spec) => find(&donor_spec, store, &matrix.folder)?,
        Err(cause) => Err(cause),
    };
    Ok(match (tools, donor) {
        (Ok(tools), Ok(donor)) => tools
            .with_ptxas(&donor.toolkit, store)
            .map_err(|error| error.to_string()),
        (Err(cause), _) | (_, Err(cause)) => Err(cause),
    })
}

/// Gets the tools that `spec` describes. A wrong path or library name is the user's to mend, and
/// gives the outer error. A release that cannot be had fails only its own cells, and gives the
/// inner one.
fn find(
    spec: &CustomToolkit,
    store: &Store,
    matrix_folder: &Path,
) -> Result<Result<Tools, String>> {
    match fetch_tools(spec, store, matrix_folder) {
        Ok(tools) => Ok(Ok(tools)),
        Err(error @ (toolkits::Error::NoNvcc(_) | toolkits::Error::UnknownLibrary { .. })) => {
            Err(bad_input!("{error}"))
        }
        Err(error) => Ok(Err(error.to_string())),
    }
}

/// Finds or fetches the toolkit, the runtime and the swapped libraries that `spec` names. The
/// targets and the host compiler are left open, since they are chosen for all toolkits together.
fn fetch_tools(
    spec: &CustomToolkit,
    store: &Store,
    matrix_folder: &Path,
) -> Result<Tools, toolkits::Error> {
    let toolkit = fetch_toolkit(spec, store, matrix_folder)?;
    let runtime = match spec.runtime {
        Some(version) => Some(store.runtime(version)?),
        None => toolkit.runtime.clone(),
    };
    let mut swaps = Vec::new();
    for (name, release) in &spec.libraries {
        swaps.push((name.clone(), store.library_of(*release, name)?));
    }
    Ok(Tools {
        toolkit,
        runtime,
        host: None,
        host_choice: HostChoice::Own,
        targets: Vec::new(),
        targets_are_guessed: false,
        ptxas: None,
        swaps,
    })
}

/// Gets the toolkit that an entry of the matrix describes: by its release, which is fetched if need
/// be, or else at its path. A wrapper is a command that its tools run behind, such as one that
/// enters a container.
fn fetch_toolkit(
    spec: &CustomToolkit,
    store: &Store,
    matrix_folder: &Path,
) -> Result<Toolkit, toolkits::Error> {
    if let Some(version) = spec.compiler {
        return store.toolkit(version);
    }
    let mut wrapper = spec.wrapper.0.clone();
    // A relative path to the wrapper starts at the matrix's folder.
    if let Some(program) = wrapper.first_mut()
        && program.contains('/')
    {
        *program = matrix_folder.join(&program).display().to_string();
    }
    let path = spec.path.as_ref().map(|path| matrix_folder.join(path));
    store.toolkit_at(path.as_deref(), &wrapper)
}
