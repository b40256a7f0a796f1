//! Unpacks checked archives into a cache entry. No script from a package is ever run.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use filetime::FileTime;
use rattler::install::{AppleCodeSignBehavior, ExternalSymlinkPolicy, link_file};
use rattler_conda_types::RepoDataRecord;
use rattler_conda_types::package::{PathType, PathsJson};
use rattler_conda_types::prefix::Prefix;
use rattler_package_streaming::{read, seek};

use super::index::SUBDIR;
use crate::Error;
use crate::cache::Staging;
use crate::error::{AnyError, download_error};

/// Unpacks an archive into a folder beside it, deletes the archive, and returns the folder.
pub(super) fn extract(record: &RepoDataRecord, archive: &Path) -> Result<PathBuf, Error> {
    let folder = archive.with_extension("files");
    rattler_package_streaming::fs::extract(archive, &folder)
        .map_err(|error| download_error(record, &error))?;
    fs::remove_file(archive).map_err(|error| download_error(record, &error))?;
    Ok(folder)
}

/// Links the files of an unpacked conda package into the staging folder that will become its entry
/// in the cache. Files that name their own location get the entry's final path.
pub(super) fn link(
    record: &RepoDataRecord,
    package: &Path,
    staging: &Staging,
) -> Result<(), Error> {
    link_files(package, staging).map_err(|error| download_error(record, &*error))
}

/// Installs an unpacked conda package, by linking or copying each path that it lists into the
/// staging folder that will become its entry in the cache. A path that would lead out of that
/// folder is an error.
fn link_files(package: &Path, staging: &Staging) -> Result<(), AnyError> {
    let prefix = Prefix::create(&staging.folder)?;
    let final_path = staging
        .destination
        .to_str()
        .ok_or("the cache's path is not UTF-8")?;
    for entry in PathsJson::from_package_directory_with_deprecated_fallback(package)?.paths {
        let relative = &entry.relative_path;
        ensure_inside_package(relative)?;
        let path = staging.folder.join(relative);
        if entry.path_type == PathType::Directory {
            fs::create_dir_all(&path)?;
            continue;
        }
        // Packages overlap in small things such as licence files. The first one stays.
        if path.symlink_metadata().is_ok() {
            continue;
        }
        fs::create_dir_all(path.parent().unwrap_or(&staging.folder))?;
        let allow_symbolic_links = true;
        let allow_hard_links = true;
        let allow_reflinks = false;
        link_file(
            &entry,
            relative.clone(),
            package,
            &prefix,
            final_path,
            allow_symbolic_links,
            allow_hard_links,
            allow_reflinks,
            SUBDIR,
            AppleCodeSignBehavior::DoNothing,
            FileTime::now(),
            ExternalSymlinkPolicy::default(),
        )?;
    }
    Ok(())
}

/// Refuses a path from a package's list that is absolute, or has a part such as `..`.
fn ensure_inside_package(path: &Path) -> Result<(), AnyError> {
    if path
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        return Ok(());
    }
    Err(format!("it lists {}, which is outside the package", path.display()).into())
}

/// Copies out of a package's archive the first regular file whose name starts with `stem`. The rest
/// is not unpacked, since it can be gigabytes.
pub(super) fn extract_file(
    record: &RepoDataRecord,
    archive: &Path,
    stem: &str,
    destination: &Path,
) -> Result<(), Error> {
    let file = File::open(archive).map_err(|error| download_error(record, &error))?;
    let is_conda_format = archive
        .extension()
        .is_some_and(|extension| extension == "conda");
    let copied = if is_conda_format {
        let contents =
            seek::stream_conda_content(file).map_err(|error| download_error(record, &error))?;
        copy_first(contents, stem, destination)
    } else {
        copy_first(read::stream_tar_bz2(file), stem, destination)
    };
    copied.map_err(|error| download_error(record, &*error))
}

/// Copies to `destination` the first regular file of a tar archive whose name starts with `stem`.
/// This takes one library, such as libcudart, out of a conda package without unpacking the rest.
fn copy_first(
    mut archive: tar::Archive<impl Read>,
    stem: &str,
    destination: &Path,
) -> Result<(), AnyError> {
    for entry in archive.entries()? {
        let mut entry = entry?;
        let has_stem = entry
            .path()?
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(stem));
        if has_stem && entry.header().entry_type().is_file() {
            io::copy(&mut entry, &mut File::create(destination)?)?;
            return Ok(());
        }
    }
    Err(format!("it holds no {stem}").into())
}
