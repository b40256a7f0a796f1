//! Puts a reproducer and its archive in place: whole, and never over anything else.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use model::error::bad_input;
use model::files;
use walkdir::{DirEntry, WalkDir};

use super::package::{ARCHIVE_COMMENT, DIGESTS, Package};

/// Where a reproducer is written: a folder, and an archive of the same name beside it.
pub struct Destination {
    folder: PathBuf,
    pub archive: PathBuf,
}

impl Destination {
    /// Where `repro` is to write a reproducer: `folder`, and an archive of the same name beside it.
    /// It is an error if writing there would destroy something.
    pub fn new(folder: &Path) -> Result<Self> {
        let absolute = folder
            .canonicalize()
            .or_else(|_| std::path::absolute(folder))?;
        // This drops a slash at the end.
        let folder: PathBuf = absolute.components().collect();
        let destination = Self {
            archive: folder.with_added_extension("tar.gz"),
            folder,
        };
        destination.check()?;
        Ok(destination)
    }

    /// Fails if something is in the way. An earlier reproducer may be replaced, unless someone has
    /// added to it or changed it.
    fn check(&self) -> Result<()> {
        let would_be_lost = |path: &Path| {
            bad_input!(
                "{} would be lost; move it, or name another folder with -o",
                path.display()
            )
        };
        if exists(&self.folder)
            && let Some(path) = foreign_file(&self.folder)
        {
            return Err(would_be_lost(&path));
        }
        if exists(&self.archive) && !is_archive(&self.archive) {
            return Err(would_be_lost(&self.archive));
        }
        Ok(())
    }

    /// Writes the package as a folder and as an archive, in place of any earlier reproducer.
    pub fn write(&self, package: &Package) -> Result<()> {
        // Compiling took a while, so something may have come to be in the way.
        self.check()?;
        self.replace_with(package).with_context(|| {
            format!(
                "cannot write {}; choose another place",
                self.folder.display()
            )
        })
    }

    /// Writes the folder and the archive beside their places, and then moves them there, so that
    /// neither is ever seen half written.
    fn replace_with(&self, package: &Package) -> Result<()> {
        let parent = files::folder_of(&self.folder);
        fs_err::create_dir_all(parent)?;
        let scratch = tempfile::Builder::new()
            .prefix(".cuda-compare-")
            .tempdir_in(parent)?;
        let new_folder = scratch.path().join("new");
        let new_archive = scratch.path().join("archive");
        package.write_folder(&new_folder)?;
        let name = self.folder.file_name().unwrap_or_default();
        package.write_archive(&name.to_string_lossy(), fs_err::File::create(&new_archive)?)?;
        files::replace_folder(&new_folder, &self.folder, &scratch.path().join("old"))?;
        fs_err::rename(new_archive, &self.archive)?;
        Ok(())
    }
}

/// Whether anything is at `path`, even a link that leads nowhere.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether a file is the archive of a reproducer, going by the comment in its gzip header. `repro`
/// may replace such a file, and never packs one as part of a source.
pub fn is_archive(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    let Ok(file) = std::fs::File::open(path) else {
        return false;
    };
    let decoder = GzDecoder::new(file);
    decoder.header().and_then(|header| header.comment()) == Some(ARCHIVE_COMMENT)
}

/// The first thing in `folder` that is not as an earlier reproducer left it. That is `folder`
/// itself if it is no folder, or cannot be read. If there is one, replacing the folder would
/// destroy something of the user's.
fn foreign_file(folder: &Path) -> Option<PathBuf> {
    if !folder.is_dir() {
        return Some(folder.into());
    }
    let list_path = folder.join(DIGESTS);
    let list = std::fs::read_to_string(&list_path).unwrap_or_default();
    let digests: HashMap<PathBuf, &str> = list
        .lines()
        .filter_map(|line| line.split_once("  "))
        .map(|(digest, name)| (folder.join(name), digest))
        .collect();
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let Ok(entry) = entry else {
            return Some(folder.into());
        };
        if !is_of_reproducer(&entry, &digests, &list_path) {
            return Some(entry.into_path());
        }
    }
    None
}

/// Whether an entry of a folder is a reproducer's own: a file that still has its listed digest, a
/// folder above such a file, or the list of `digests` itself, which lies at `list_path`. Only such
/// entries may be lost when a new reproducer replaces the folder.
fn is_of_reproducer(entry: &DirEntry, digests: &HashMap<PathBuf, &str>, list_path: &Path) -> bool {
    let path = entry.path();
    if let Some(listed) = digests.get(path) {
        entry.file_type().is_file()
            && files::file_digest(path).is_ok_and(|digest| digest == *listed)
    } else if entry.file_type().is_dir() {
        digests.keys().any(|file| file.starts_with(path))
    } else {
        path == list_path
    }
}
