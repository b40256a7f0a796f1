//! A scratch folder in which uv finds all that an install names, each at its own path below the
//! top. Relative paths then mean what they mean for the user, a commit gets its own files, and
//! nothing is built in the user's folders.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use environments::indexes_in_uv_files;
use host::scratch::Scratch;
use itertools::Itertools;
use model::files::{self, without_dots};
use regex::{Captures, Regex};

use super::requirements::InstallInputs;
use crate::snapshot::{CopyOptions, Snapshots};

/// The files of settings that uv looks for in its folder, and in those above.
const SETTINGS: [&str; 3] = ["uv.toml", "pyproject.toml", ".python-version"];

/// A scratch folder that mirrors the user's paths. Its own path is new every time, so that uv
/// cannot take a local package from its cache.
pub(super) struct Mirror {
    scratch: Scratch,
    /// Matches each absolute path that the install names. `None` if it names none.
    absolute_paths: Option<Regex>,
}

impl Mirror {
    /// Makes a scratch folder that holds what a Python install reads, each at its own path below
    /// the top. uv runs there, so that a commit gets its own files and nothing is built in the
    /// user's folders. Projects are copied, files of requirements are rewritten, and what uv only
    /// reads is linked to.
    pub(super) fn of(
        inputs: &InstallInputs,
        matrix_folder: &Path,
        snapshots: &Snapshots,
        cache: &Path,
    ) -> Result<Self> {
        let mirror = Self {
            absolute_paths: absolute_path_pattern(inputs)?,
            scratch: Scratch::new(cache)?,
        };
        mirror.copy_projects(inputs, matrix_folder, snapshots)?;
        fs_err::create_dir_all(mirror.place_of(matrix_folder))?;
        mirror.copy_settings(matrix_folder, snapshots)?;
        for (path, text) in &inputs.texts {
            mirror.write(path, &mirror.with_own_paths(text))?;
        }
        // uv's settings may name folders of wheels too.
        let in_settings = indexes_in_uv_files(&mirror.place_of(matrix_folder));
        for path in &inputs.only_read {
            mirror.link(path, snapshots)?;
        }
        for place in in_settings.find_links {
            let path = PathBuf::from(mirror.with_users_paths(&place));
            if path.is_absolute() {
                mirror.link(&path, snapshots)?;
            }
        }
        Ok(mirror)
    }

    /// Copies each project that the install builds. Its build may read what lies above it, such as
    /// a README or the repository's tags, so the copy starts at the commit's repository or the
    /// matrix's folder where one of those holds the project.
    fn copy_projects(
        &self,
        inputs: &InstallInputs,
        matrix_folder: &Path,
        snapshots: &Snapshots,
    ) -> Result<()> {
        let mut copied: Vec<&Path> = Vec::new();
        for project in &inputs.projects {
            let top = match &snapshots.commit {
                Some(commit) if project.starts_with(&commit.origin) => &commit.origin,
                _ if project.starts_with(matrix_folder) => matrix_folder,
                _ => project,
            };
            if !copied.iter().any(|earlier| top.starts_with(earlier)) {
                self.copy_folder(top, snapshots)?;
                copied.push(top);
            }
        }
        Ok(())
    }

    /// Copies one of the user's folders into the mirror from its snapshot, with the compiled files
    /// that may be a vendor's. uv builds local packages in this copy, so the user's folder is not
    /// written to.
    fn copy_folder(&self, top: &Path, snapshots: &Snapshots) -> Result<()> {
        let (snapshot, folder) = snapshots.holding(top)?;
        let options = CopyOptions {
            prebuilt: snapshot
                .possibly_prebuilt(&folder)
                .map(PathBuf::from)
                .collect(),
            ..CopyOptions::default()
        };
        let copy = snapshot.copy(&folder, &self.place_of(&snapshot.origin), &options)?;
        // The copy lies at the folder's real path, and the user may have named it through a link.
        let named = self.place_of(top);
        if !named.exists() {
            fs_err::create_dir_all(files::folder_of(&named))?;
            symlink(copy, named)?;
        }
        Ok(())
    }

    /// Copies uv's files of settings from the matrix's folder, and from each folder above it. uv
    /// runs in the mirror, and must find the same settings there as it would for the user.
    fn copy_settings(&self, matrix_folder: &Path, snapshots: &Snapshots) -> Result<()> {
        for folder in matrix_folder.ancestors() {
            for name in SETTINGS {
                let path = folder.join(name);
                if let Some(found) = snapshots.find(&path)
                    && let Ok(text) = std::fs::read_to_string(found)
                {
                    self.write(&path, &text)?;
                }
            }
        }
        Ok(())
    }

    /// Lets uv read one of the user's paths, such as a wheel, through a link in the scratch folder
    /// that it runs in. It does nothing if something is there already, or if the path does not
    /// exist.
    fn link(&self, path: &Path, snapshots: &Snapshots) -> Result<()> {
        let place = self.place_of(path);
        if !place.exists()
            && let Some(found) = snapshots.find(path)
        {
            fs_err::create_dir_all(files::folder_of(&place))?;
            symlink(found, place)?;
        }
        Ok(())
    }

    /// Writes `text` into the scratch folder in which uv runs, where uv will read it in place of
    /// the user's file at `path`.
    fn write(&self, path: &Path, text: &str) -> Result<()> {
        let place = self.place_of(path);
        fs_err::create_dir_all(files::folder_of(&place))?;
        // Behind a link that leaves the mirror lies the user's own file. It must not be written,
        // and uv reads it there.
        if fs_err::canonicalize(files::folder_of(&place))?.starts_with(self.scratch.path()) {
            let _ = std::fs::remove_file(&place);
            fs_err::write(place, text)?;
        }
        Ok(())
    }

    /// Where one of the user's absolute paths lies in the mirror.
    pub(super) fn place_of(&self, path: &Path) -> PathBuf {
        let path = without_dots(path);
        self.scratch
            .path()
            .join(path.strip_prefix("/").unwrap_or(&path))
    }

    /// Rewrites the user's absolute paths, in an argument or a file of a Python install, to point
    /// into the scratch folder in which uv runs. uv then reads the copies there.
    pub(super) fn with_own_paths(&self, text: &str) -> String {
        let Some(absolute_paths) = &self.absolute_paths else {
            return text.into();
        };
        let top = self.scratch.path().display();
        let prefixed = |found: &Captures| format!("{}{top}{}", &found[1], &found[2]);
        absolute_paths.replace_all(text, prefixed).into_owned()
    }

    /// Turns the mirror's paths back into the user's, in what uv has said or recorded.
    pub(super) fn with_users_paths(&self, text: &str) -> String {
        text.replace(&*self.scratch.path().to_string_lossy(), "")
    }
}

/// A pattern for the absolute paths that an install names, wherever a path can start. Its groups
/// are what comes before the path, and the path. `None` if the install names none. It serves to
/// point those paths into the scratch folder in which uv runs.
fn absolute_path_pattern(inputs: &InstallInputs) -> Result<Option<Regex>> {
    if inputs.absolute_paths.is_empty() {
        return Ok(None);
    }
    let paths = inputs
        .absolute_paths
        .iter()
        .map(|path| regex::escape(path))
        .join("|");
    let pattern = format!(r#"(^|[\s="'@]|file://|file:|-[a-z])({paths})"#);
    Ok(Some(Regex::new(&pattern)?))
}
