//! Puts a reproducer and its archive in place: whole, and never over anything else.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use model::error::bad_input;
use model::files;
use walkdir::WalkDir;

use super::package::{ARCHIVE_COMMENT, DIGESTS, Package};

pub struct Destination {
    pub folder: PathBuf,
    pub archive: PathBuf,
}

impl Destination {
    pub fn new(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().or_else(|_| std::path::absolute(folder))?;
        let folder: PathBuf = folder.components().collect();
        let destination = Self { archive: folder.with_added_extension("tar.gz"), folder };
        destination.check().map(|()| destination)
    }

    /// An earlier reproducer may be replaced, unless someone has added to it or changed it.
    fn check(&self) -> Result<()> {
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        let in_the_way = match exists(&self.folder) {
            true => foreign_file(&self.folder),
            false => None,
        };
        let in_the_way = in_the_way
            .or((exists(&self.archive) && !is_archive(&self.archive)).then(|| self.archive.clone()));
        match in_the_way {
            Some(path) => {
                Err(bad_input!("{} would be lost; move it, or name another folder with -o", path.display()))
            }
            None => Ok(()),
        }
    }

    pub fn write(&self, package: &Package) -> Result<()> {
        // Again, since compiling took a while.
        self.check()?;
        let attempt = || -> Result<()> {
            let parent = files::folder_of(&self.folder);
            fs_err::create_dir_all(parent)?;
            let scratch = tempfile::Builder::new().prefix(".cuda-compare-").tempdir_in(parent)?;
            let [new, archive, old] = ["new", "archive", "old"].map(|name| scratch.path().join(name));
            package.write_folder(&new)?;
            let top = self.folder.file_name().unwrap_or_default().to_string_lossy();
            package.write_archive(&top, fs_err::File::create(&archive)?)?;
            files::replace_folder(&new, &self.folder, &old)?;
            Ok(fs_err::rename(archive, &self.archive)?)
        };
        attempt().with_context(|| format!("cannot write {}; choose another place", self.folder.display()))
    }
}

pub fn is_archive(path: &Path) -> bool {
    let is_ours = |file| GzDecoder::new(file).header().and_then(|it| it.comment()) == Some(ARCHIVE_COMMENT);
    path.is_file() && std::fs::File::open(path).is_ok_and(is_ours)
}

fn foreign_file(folder: &Path) -> Option<PathBuf> {
    if !folder.is_dir() {
        return Some(folder.into());
    }
    let listed = std::fs::read_to_string(folder.join(DIGESTS)).unwrap_or_default();
    let digests: HashMap<PathBuf, &str> = listed
        .lines()
        .filter_map(|line| line.split_once("  "))
        .map(|(sum, name)| (folder.join(name), sum))
        .collect();
    let is_ours = |entry: &walkdir::DirEntry| match digests.get(entry.path()) {
        Some(sum) => {
            entry.file_type().is_file() && files::file_digest(entry.path()).is_ok_and(|it| it == *sum)
        }
        None if entry.file_type().is_dir() => digests.keys().any(|file| file.starts_with(entry.path())),
        None => entry.path() == folder.join(DIGESTS),
    };
    WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().find_map(|entry| match entry {
        Ok(entry) => (!is_ours(&entry)).then(|| entry.into_path()),
        Err(_) => Some(folder.into()),
    })
}
