//! A scratch folder in which uv finds all that an install names, each at its own path below the top. Relative paths
//! then mean what they mean for the user, a commit gets its own files, and nothing is built in the user's folders.

use std::path::{Path, PathBuf};

use anyhow::Result;
use model::files;

use super::requirements::Named;
use super::uv;
use crate::scratch::Scratch;
use crate::snapshot::{CopyOptions, Snapshots, without_dots};

/// uv looks for these in its folder, and in those above.
const SETTINGS: [&str; 3] = ["uv.toml", "pyproject.toml", ".python-version"];

/// Its path is new every time, so that uv cannot take a local package from its own cache.
pub struct Mirror {
    scratch: Scratch,
    whole_paths: Option<regex::Regex>,
}

impl Mirror {
    /// `folder` is the matrix's.
    pub fn of(named: &Named, folder: &Path, snapshots: &Snapshots, cache: &Path) -> Result<Self> {
        let spellings: Vec<String> = named.whole_paths.iter().map(|path| regex::escape(path)).collect();
        let pattern = format!(r#"(^|[\s="'@]|file://|file:|-[a-z])({})"#, spellings.join("|"));
        let whole_paths = (!spellings.is_empty()).then(|| regex::Regex::new(&pattern)).transpose()?;
        let mirror = Self { scratch: Scratch::new(cache)?, whole_paths };

        let mut copied: Vec<PathBuf> = Vec::new();
        for project in &named.projects {
            // Its build may read what lies above it, such as a README or the repository's tags.
            let top = match &snapshots.commit {
                Some(commit) if project.starts_with(&commit.origin) => &commit.origin,
                _ if project.starts_with(folder) => folder,
                _ => project,
            };
            if !copied.iter().any(|earlier| top.starts_with(earlier)) {
                mirror.copy_project(top, snapshots)?;
                copied.push(top.into());
            }
        }
        fs_err::create_dir_all(mirror.place_of(folder))?;
        for path in folder.ancestors().flat_map(|above| SETTINGS.map(|name| above.join(name))) {
            if let Some(text) = snapshots.find(&path).and_then(|found| std::fs::read_to_string(found).ok()) {
                mirror.write(&path, &text)?;
            }
        }
        for (path, text) in &named.texts {
            mirror.write(path, &mirror.with_own_paths(text))?;
        }
        let in_settings = uv::indexes_in_files(&mirror.place_of(folder)).find_links;
        let in_settings = in_settings.iter().map(|place| PathBuf::from(mirror.with_users_paths(place)));
        for path in named.only_read.iter().cloned().chain(in_settings.filter(|path| path.is_absolute())) {
            let place = mirror.place_of(&path);
            if let Some(found) = snapshots.find(&path).filter(|_| !place.exists()) {
                fs_err::create_dir_all(files::folder_of(&place))?;
                std::os::unix::fs::symlink(found, place)?;
            }
        }
        Ok(mirror)
    }

    fn copy_project(&self, top: &Path, snapshots: &Snapshots) -> Result<()> {
        let (snapshot, folder) = snapshots.holding(top)?;
        let prebuilt = snapshot.possibly_prebuilt(&folder).map(PathBuf::from).collect();
        let options = CopyOptions { prebuilt, ..CopyOptions::default() };
        let copy = snapshot.copy(&folder, &self.place_of(&snapshot.origin), &options)?;
        // The user has named it through a link.
        if !self.place_of(top).exists() {
            fs_err::create_dir_all(files::folder_of(&self.place_of(top)))?;
            std::os::unix::fs::symlink(copy, self.place_of(top))?;
        }
        Ok(())
    }

    fn write(&self, path: &Path, text: &str) -> Result<()> {
        let place = self.place_of(path);
        fs_err::create_dir_all(files::folder_of(&place))?;
        // Behind a link that leaves the copy lies the user's own file, which uv then reads there.
        if fs_err::canonicalize(files::folder_of(&place))?.starts_with(self.scratch.path()) {
            let _ = std::fs::remove_file(&place);
            fs_err::write(place, text)?;
        }
        Ok(())
    }

    pub fn place_of(&self, path: &Path) -> PathBuf {
        let path = without_dots(path);
        self.scratch.path().join(path.strip_prefix("/").unwrap_or(&path))
    }

    /// Leads the whole paths in an argument or a file into the mirror.
    pub fn with_own_paths(&self, text: &str) -> String {
        let Some(whole_paths) = &self.whole_paths else { return text.into() };
        let top = self.scratch.path().display();
        whole_paths
            .replace_all(text, |found: &regex::Captures| format!("{}{top}{}", &found[1], &found[2]))
            .into_owned()
    }

    /// The reverse, for what uv has said or recorded.
    pub fn with_users_paths(&self, text: &str) -> String {
        text.replace(&*self.scratch.path().to_string_lossy(), "")
    }
}
