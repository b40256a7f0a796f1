//! Finds the versions of what a script loaded, and checks that a cell's swapped wheels were used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use environments::PythonEnvironment;
use environments::packages::{self, Package};
use itertools::Itertools;
use model::python::Interpreter;

use super::{Imports, Module, is_in_site, is_site};
use crate::program::python::cuda_files::{PackageFile, cuda_files, library_name};

/// It takes this many numbers to name one release of a library, as in 9.14.0.
const RELEASE_NUMBERS: usize = 3;

/// The files of the CUDA libraries that a run loaded, by the library's name.
type LoadedLibraries<'a> = BTreeMap<String, BTreeSet<&'a PathBuf>>;

impl Imports {
    /// The versions of the packages that the script could import, and of the CUDA libraries that it
    /// loaded, by name. The result keeps them, to show what really differed between cells. It fails
    /// if the cell swaps in another version of a wheel, and that did not take effect.
    ///
    /// Modules in the participant's `own_folder` are left out. The script has generated them, as
    /// Triton does its launchers, and their paths differ in every cell.
    pub fn versions(
        &self,
        interpreter: &Interpreter,
        python_environment: &PythonEnvironment,
        run_folder: &Path,
        own_folder: &Path,
    ) -> Result<BTreeMap<String, String>> {
        let importable = self.importable_packages(python_environment, run_folder);
        let in_environment = cuda_files(&python_environment.packages());
        let loaded = self.loaded_libraries();
        check_swaps(interpreter, &in_environment, &loaded)?;

        let mut versions = BTreeMap::new();
        for (name, package) in &importable {
            versions.insert(name.clone(), package.version.clone());
        }
        for module in self.modules_outside(run_folder) {
            if !module.file.starts_with(own_folder)
                && let Some(version) = version_without_metadata(module)
            {
                versions.insert(packages::normalized_name(&module.name), version);
            }
        }

        let mut packaged = cuda_files(&importable);
        packaged.extend(in_environment);
        packaged.retain(|file| library_name(&file.path).is_some());
        for file in &mut packaged {
            // A map of memory has paths without links.
            file.path = file.path.canonicalize().unwrap_or_default();
        }
        for (name, paths) in loaded {
            let mut origins = paths.iter().map(|path| origin_of(path, &packaged));
            versions.insert(name, origins.join(" and "));
        }
        Ok(versions)
    }

    /// The packages on the script's path, however they got there, so that their versions can be
    /// recorded. The script's own `run_folder` is left out. If no process reported its path, they
    /// are those of `python_environment`.
    fn importable_packages(
        &self,
        python_environment: &PythonEnvironment,
        run_folder: &Path,
    ) -> BTreeMap<String, Package> {
        if self.reports.is_empty() {
            return python_environment.packages();
        }
        let on_path = self
            .reports
            .iter()
            .flat_map(|report| &report.path)
            .map(PathBuf::as_path);
        // A folder may have been on the path only while a package was imported.
        let of_imports = self.modules().filter_map(Module::folder_on_path);
        let folders = on_path
            .chain(of_imports)
            .filter(|folder| *folder != run_folder)
            .unique();
        packages::in_folders(&folders.map(PathBuf::from).collect_vec())
    }

    /// The CUDA libraries that any of the script's processes had in its memory.
    fn loaded_libraries(&self) -> LoadedLibraries<'_> {
        let mut loaded = LoadedLibraries::new();
        for path in self.reports.iter().flat_map(|report| &report.mapped) {
            if let Some(name) = library_name(path) {
                loaded.entry(name).or_default().insert(path);
            }
        }
        loaded
    }
}

/// For a top-level module that was only copied onto the path, and so has no package's metadata,
/// says what version it claims and where it lies. The record of what a cell loaded would otherwise
/// miss it.
fn version_without_metadata(module: &Module) -> Option<String> {
    let folder = module.folder_on_path()?;
    // What lies in `site-packages` was installed, and is recorded with its package. So is a part of
    // such a package that also takes a top-level name, as SciPy's compiled modules do.
    let is_part_of_package = is_in_site(folder) && folder.join("__init__.py").exists();
    if is_site(folder) || is_part_of_package {
        return None;
    }
    if packages::in_folders(&[folder.into()]).contains_key(&packages::normalized_name(&module.name))
    {
        return None;
    }
    let version = module.version.as_deref().unwrap_or("no version");
    Some(format!("{version} in {}", folder.display()))
}

/// Says where a loaded library came from, as in `12.4.5 of nvidia-cublas-cu12`. If it is none of
/// the `packaged` files, its file name must do.
fn origin_of(library: &Path, packaged: &[PackageFile]) -> String {
    match packaged.iter().find(|file| file.path == library) {
        Some(file) => format!("{} of {}", file.version, file.package),
        None => library
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string(),
    }
}

/// Fails if a library of a wheel that the cell swaps in was loaded from somewhere else. Where only
/// NVIDIA's libraries are swapped, it also fails if none of them was loaded at all. The cell would
/// otherwise seem to measure a version that never ran.
fn check_swaps(
    interpreter: &Interpreter,
    in_environment: &[PackageFile],
    loaded: &LoadedLibraries,
) -> Result<()> {
    let swapped = interpreter
        .layers
        .iter()
        .flat_map(|layer| &layer.swapped)
        .collect_vec();
    let wanted = in_environment
        .iter()
        .filter(|file| swapped.contains(&&file.package) && library_name(&file.path).is_some())
        .collect_vec();
    let wanted_paths: BTreeSet<PathBuf> = wanted
        .iter()
        .filter_map(|file| file.path.canonicalize().ok())
        .collect();

    for (name, paths) in loaded {
        let namesake = wanted
            .iter()
            .find(|file| library_name(&file.path).as_ref() == Some(name));
        if let Some(file) = namesake
            && let Some(other) = paths
                .iter()
                .find(|path| !wanted_paths.contains(**path) && !is_of_release(path, &file.version))
        {
            bail!(
                "the swap of {} did not take effect: {name} came from {}",
                file.package,
                other.display()
            );
        }
    }

    let with_libraries: BTreeSet<&String> = wanted.iter().map(|file| &file.package).collect();
    let swaps_only_libraries = !swapped.is_empty()
        && swapped
            .iter()
            .all(|package| package.starts_with("nvidia-") && with_libraries.contains(package));
    let mut loaded_paths = loaded.values().flatten();
    ensure!(
        !swaps_only_libraries || loaded_paths.any(|path| wanted_paths.contains(*path)),
        "the swap of {} did not take effect: none of its libraries was seen loaded",
        swapped.iter().join(", ")
    );
    Ok(())
}

/// Whether a library's file name, such as `libcudnn_graph.so.9.14.0`, shows that it is of the release
/// that a wheel of this `version` has. cuDNN asks for its parts by such names, which a wheel's files
/// lack, so it takes those of the system if that has the very same release.
fn is_of_release(library: &Path, version: &str) -> bool {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let Some((_, of_library)) = name.split_once(".so.") else {
        return false;
    };
    let numbers = of_library.split('.').collect_vec();
    numbers.len() >= RELEASE_NUMBERS && version.split('.').collect_vec().starts_with(&numbers)
}

#[test]
fn only_a_full_version_in_its_name_shows_a_librarys_release() {
    for (ending, is_same) in [
        ("so.9.14.0", true),
        ("so.9.14.0.64", true),
        ("so.9.14.1", false),
        ("so.9.1.0", false),
        ("so.9", false),
        ("so", false),
    ] {
        let library = PathBuf::from(format!("/usr/lib/libcudnn_graph.{ending}"));
        assert_eq!(is_of_release(&library, "9.14.0.64"), is_same, "{ending}");
    }
}
