//! What a script's processes say that they imported and loaded, and whether that is what the cell is about.
//! `cuda-shim/python/sitecustomize.py` writes the reports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use model::bundle::Installed;
use model::files;
use model::python::Interpreter;
use regex::Regex;
use serde::Deserialize;
use walkdir::WalkDir;

use crate::git;
use crate::python::Located;
use crate::python::packages::{self, Package};

/// Only these packages' files are looked through for CUDA's.
const WITH_CUDA: [&str; 6] = ["nvidia-", "cuda-", "torch", "cupy", "jax", "cutensor"];

static CUDA_LIBRARY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(lib(?:cu(?:dart|blas|dnn|fft|rand|solver|sparse|tensor)|nccl|nv(?:rtc|JitLink|shmem|vm|jpeg))[\w-]*)\.so")
        .expect("the pattern is valid")
});

/// One process's, from when it ended.
#[derive(Deserialize)]
struct Report {
    prefix: PathBuf,
    /// `sys.path`, without the standard library.
    path: Vec<PathBuf>,
    /// Those that are not the standard library's.
    modules: Vec<Module>,
    /// The files in its map of memory.
    mapped: Vec<PathBuf>,
    /// The files that it opened in the user's project, and not in its copy.
    opened: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Module {
    name: String,
    file: PathBuf,
    version: Option<String>,
}

pub struct Imports {
    reports: Vec<Report>,
}

/// A file of a package that may hold CUDA's.
pub struct PackageFile {
    pub path: PathBuf,
    pub package: String,
    pub version: String,
}

pub fn cuda_files(packages: &BTreeMap<String, Package>) -> Vec<PackageFile> {
    let mut files = Vec::new();
    for (name, package) in
        packages.iter().filter(|(name, _)| WITH_CUDA.iter().any(|start| name.starts_with(start)))
    {
        let file = |path| PackageFile { path, package: name.clone(), version: package.version.clone() };
        files.extend(package.files().into_iter().map(file));
    }
    files
}

fn library_name(path: &Path) -> Option<String> {
    Some(CUDA_LIBRARY.captures(path.file_name()?.to_str()?)?[1].to_owned())
}

impl Report {
    fn has_used_the_gpu(&self) -> bool {
        self.mapped.iter().any(|path| path.to_string_lossy().contains("/libcuda.so"))
    }
}

impl Imports {
    /// Reads the reports that a run has left in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let paths = fs_err::read_dir(folder)?.flatten().map(|entry| entry.path()).sorted();
        let mut reports: Vec<Report> = paths.filter_map(|path| files::read_json(&path)).collect();
        // The others may be tools, with Pythons of their own.
        reports.sort_by_key(|report| !report.has_used_the_gpu());
        Ok(Self { reports })
    }

    pub fn check_prefix(&self, located: &Located) -> Result<()> {
        let own = located.prefix.canonicalize().ok();
        let is_other = |report: &&Report| report.prefix.canonicalize().ok() != own;
        let working = self.reports.iter().filter(|report| report.has_used_the_gpu()).find(is_other);
        let first = self.reports.first().filter(|_| self.reports.iter().all(|report| is_other(&report)));
        match working.or(first) {
            Some(other) => bail!(
                "it ran in the Python at {}, and not in this cell's; start `run` with `python`",
                other.prefix.display()
            ),
            None => Ok(()),
        }
    }

    fn modules(&self) -> impl Iterator<Item = &Module> {
        self.reports.iter().flat_map(|report| &report.modules).unique_by(|module| &module.file)
    }

    /// Those on the script's path, however they got there. The script's own folder is no package's.
    fn packages(&self, located: &Located, run_folder: &Path) -> BTreeMap<String, Package> {
        if self.reports.is_empty() {
            return located.packages();
        }
        let on_path = self.reports.iter().flat_map(|report| &report.path).map(PathBuf::as_path);
        // A folder may have been on the path only while a package was imported.
        let of_imports = self.modules().filter_map(Module::folder_on_path);
        let folders = on_path.chain(of_imports).filter(|folder| *folder != run_folder).unique();
        packages::in_folders(&folders.map(PathBuf::from).collect_vec())
    }

    /// The versions of the packages that the script could import, and of the CUDA libraries that it loaded. It
    /// fails if a swap did not take effect.
    pub fn versions(
        &self,
        interpreter: &Interpreter,
        located: &Located,
        run_folder: &Path,
    ) -> Result<BTreeMap<String, String>> {
        let packages = self.packages(located, run_folder);
        let mut owned = cuda_files(&packages);
        owned.extend(cuda_files(&located.packages()));
        owned.retain(|file| library_name(&file.path).is_some());
        for file in &mut owned {
            file.path = file.path.canonicalize().unwrap_or_default();
        }
        let mapped = self.reports.iter().flat_map(|report| &report.mapped);
        let mapped: BTreeSet<(String, &PathBuf)> =
            mapped.filter_map(|path| Some((library_name(path)?, path))).collect();
        check_swaps(interpreter, &cuda_files(&located.packages()), &mapped)?;

        let mut versions: BTreeMap<String, String> =
            packages.iter().map(|(name, package)| (name.clone(), package.version.clone())).collect();
        // A package that was only copied onto the path has no metadata.
        for module in self.modules().filter(|module| !module.file.starts_with(run_folder)) {
            let Some(folder) = module.folder_on_path().filter(|folder| !is_site(folder)) else { continue };
            if !packages::in_folders(&[folder.into()]).contains_key(&packages::normal(&module.name)) {
                let version = module.version.as_deref().unwrap_or("no version");
                versions.insert(packages::normal(&module.name), format!("{version} in {}", folder.display()));
            }
        }
        for (name, paths) in &mapped.iter().chunk_by(|(name, _)| name) {
            let origin = |(_, path): &(String, &PathBuf)| match owned.iter().find(|file| file.path == **path)
            {
                Some(file) => format!("{} of {}", file.version, file.package),
                None => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            };
            versions.insert(name.clone(), paths.map(origin).join(" and "));
        }
        Ok(versions)
    }

    /// Where commits are compared: fails unless the project's own modules came from the commit's copy of it.
    pub fn check_own_code(&self, installed: &Installed, located: &Located, run_folder: &Path) -> Result<()> {
        let Some(project) = &installed.project else { return Ok(()) };
        ensure!(
            !self.reports.is_empty() || installed.is_built(),
            "no Python process said what it imported; start `run` with `python`, and without -I, -E or -S"
        );
        let outside = self.modules().filter(|module| !module.file.starts_with(run_folder)).collect_vec();
        let in_checkout = outside
            .iter()
            .filter(|module| module.file.starts_with(&project.origin) && !is_in_site(&module.file));
        if let Some(module) = { in_checkout }.find(|module| git::is_tracked(&module.file)) {
            bail!(
                "it imports {} from your checkout, and not from its own commit; import it by its name",
                module.file.display()
            );
        }

        for file in self.reports.iter().flat_map(|report| &report.opened).filter(|file| !is_in_site(file)) {
            let own = run_folder.join(file.strip_prefix(&project.origin).unwrap_or(file));
            ensure!(
                files::file_digest(file).ok() == files::file_digest(&own).ok() || !git::is_tracked(file),
                "it opens {} in your checkout, and its own commit has another; open it by a relative path",
                file.display()
            );
        }

        let layers = installed.python.iter().flat_map(|python| &python.layers);
        let of_this_commit: BTreeSet<String> =
            layers.flat_map(|layer| &layer.pins).map(|pin| packages::normal(pin)).collect();
        let built_by_hand = located
            .packages()
            .into_iter()
            .filter(|(name, package)| package.is_from_a_folder() && !of_this_commit.contains(name));
        let built_by_hand: BTreeSet<PathBuf> =
            built_by_hand.flat_map(|(_, package)| package.files()).collect();
        let own_packages = top_level_packages(run_folder);
        for module in outside.iter().filter(|module| own_packages.contains(&module.name)) {
            ensure!(
                is_in_site(&module.file) && !built_by_hand.contains(&module.file),
                "it imports {} from {}, and not from its own commit; add the package's folder to `install` in [python]",
                module.name,
                files::folder_of(&module.file).display()
            );
        }
        Ok(())
    }
}

impl Module {
    /// For a top-level module: the folder that it was found in.
    fn folder_on_path(&self) -> Option<&Path> {
        let depth = if self.file.file_stem()? == "__init__" { 2 } else { 1 };
        self.file.ancestors().nth(depth).filter(|_| !self.name.contains('.'))
    }
}

fn is_site(folder: &Path) -> bool {
    folder.ends_with("site-packages") || folder.ends_with("dist-packages")
}

fn is_in_site(file: &Path) -> bool {
    file.ancestors().any(is_site)
}

/// The names of the packages in a project that are not part of another package.
fn top_level_packages(project: &Path) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut walk = WalkDir::new(project).min_depth(1).into_iter();
    while let Some(Ok(entry)) = walk.next() {
        if entry.file_type().is_dir() && entry.path().join("__init__.py").is_file() {
            names.insert(entry.file_name().to_string_lossy().into_owned());
            walk.skip_current_dir();
        }
    }
    names
}

/// `installed` are the environment's files, and `mapped` the CUDA libraries that were loaded, with their names.
fn check_swaps(
    interpreter: &Interpreter,
    installed: &[PackageFile],
    mapped: &BTreeSet<(String, &PathBuf)>,
) -> Result<()> {
    let swapped = interpreter.layers.iter().flat_map(|layer| &layer.swapped).collect_vec();
    let wanted = installed
        .iter()
        .filter(|file| swapped.contains(&&file.package) && library_name(&file.path).is_some())
        .collect_vec();
    let wanted_paths: BTreeSet<PathBuf> = wanted.iter().flat_map(|file| file.path.canonicalize()).collect();
    for (name, path) in mapped.iter().filter(|(_, path)| !wanted_paths.contains(*path)) {
        if let Some(file) = wanted.iter().find(|file| library_name(&file.path).as_ref() == Some(name)) {
            bail!("the swap of {} did not take effect: {name} came from {}", file.package, path.display());
        }
    }
    let is_library =
        |name: &&String| name.starts_with("nvidia-") && wanted.iter().any(|file| file.package == **name);
    let are_libraries = !swapped.is_empty() && swapped.iter().all(is_library);
    ensure!(
        !are_libraries || mapped.iter().any(|(_, path)| wanted_paths.contains(*path)),
        "the swap of {} did not take effect: none of its libraries was seen loaded",
        swapped.iter().join(", ")
    );
    Ok(())
}
