//! Where commits are compared, checks that a script ran its own commit's code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use environments::{PythonEnvironment, packages};
use host::git;
use model::bundle::ProgramInCell;
use model::files;
use walkdir::WalkDir;

use super::{Imports, is_in_site};

impl Imports {
    /// Fails unless the project's own modules and files came from the commit's `copy` of it, and
    /// not from the user's checkout or from a package that was built from that. Otherwise two
    /// commits would be compared while both run the same code.
    pub fn check_own_code(
        &self,
        installed: &ProgramInCell,
        python_environment: &PythonEnvironment,
        copy: &Path,
    ) -> Result<()> {
        let Some(project) = &installed.project else {
            return Ok(());
        };
        // A compiled program need not start Python, but a script that reports no imports is
        // unchecked.
        ensure!(
            !self.reports.is_empty() || installed.is_built(),
            "no Python process said what it imported; start `run` with `python`, and without -I, -E or -S"
        );
        self.check_imports_from_checkout(&project.origin, copy)?;
        self.check_opened_files(&project.origin, copy)?;
        self.check_own_packages(installed, python_environment, copy)
    }

    /// Fails if a module that git tracks was imported from the user's `checkout`, in place of the
    /// commit's `copy`. The time would then not be that commit's.
    fn check_imports_from_checkout(&self, checkout: &Path, copy: &Path) -> Result<()> {
        for module in self.modules_outside(copy) {
            let file = &module.file;
            if file.starts_with(checkout) && !is_in_site(file) && git::is_tracked(file) {
                bail!(
                    "it imports {} from your checkout, and not from its own commit; import it by its name",
                    file.display()
                );
            }
        }
        Ok(())
    }

    /// Fails if the script opened a file that git tracks in the user's `checkout`, and the commit's
    /// `copy` has another version of it. The run would then not be of that commit alone.
    fn check_opened_files(&self, checkout: &Path, copy: &Path) -> Result<()> {
        for file in self.reports.iter().flat_map(|report| &report.opened) {
            // Installed packages, as in a virtual environment in the checkout, are of no commit.
            if is_in_site(file) {
                continue;
            }
            let in_copy = copy.join(file.strip_prefix(checkout).unwrap_or(file));
            let is_same = files::file_digest(file).ok() == files::file_digest(&in_copy).ok();
            ensure!(
                is_same || !git::is_tracked(file),
                "it opens {} in your checkout, and its own commit has another; open it by a relative path",
                file.display()
            );
        }
        Ok(())
    }

    /// Fails if a script imported one of its project's packages from outside the commit's `copy`,
    /// since the time would then not be that commit's. One in `site-packages` is allowed, unless
    /// the user built it from a folder.
    fn check_own_packages(
        &self,
        installed: &ProgramInCell,
        python_environment: &PythonEnvironment,
        copy: &Path,
    ) -> Result<()> {
        let built_by_hand = files_built_by_hand(installed, python_environment);
        let own_packages = top_level_packages(copy);
        for module in self.modules_outside(copy) {
            if !own_packages.contains(&module.name) {
                continue;
            }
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

/// The files of the environment's packages that were installed from a folder, other than those that
/// were installed for this cell's commit. They may have been built from the user's checkout, so
/// importing one is not running the commit's own code.
fn files_built_by_hand(
    installed: &ProgramInCell,
    python_environment: &PythonEnvironment,
) -> BTreeSet<PathBuf> {
    let mut of_this_commit = BTreeSet::new();
    if let Some(python) = &installed.python {
        let pins = python.layers.iter().flat_map(|layer| &layer.pins);
        of_this_commit.extend(pins.map(|pin| packages::normalized_name(pin)));
    }
    let mut files = BTreeSet::new();
    for (name, package) in python_environment.packages() {
        if package.is_from_a_folder() && !of_this_commit.contains(&name) {
            files.extend(package.files());
        }
    }
    files
}

/// The names of the packages in a project that are not part of another package. Where commits are
/// compared, a script must import these from its own commit.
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
