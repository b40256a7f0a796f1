//! Turns checked archives into a prefix. No script from a package is ever run.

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
use crate::error::{AnyError, failed};

/// Unpacks an archive into a folder beside it, and deletes the archive.
pub(super) fn extract(record: &RepoDataRecord, archive: &Path) -> Result<PathBuf, Error> {
    let folder = archive.with_extension("files");
    rattler_package_streaming::fs::extract(archive, &folder).map_err(|error| failed(record, &error))?;
    fs::remove_file(archive).map_err(|error| failed(record, &error))?;
    Ok(folder)
}

/// Links an unpacked package into the staged entry, with the entry's final path in files that need it.
pub(super) fn link(record: &RepoDataRecord, package: &Path, staging: &Staging) -> Result<(), Error> {
    link_files(package, staging).map_err(|error| failed(record, &*error))
}

fn link_files(package: &Path, staging: &Staging) -> Result<(), AnyError> {
    let prefix = Prefix::create(&staging.folder)?;
    let final_path = staging.destination.to_str().ok_or("the cache's path is not UTF-8")?;
    for entry in PathsJson::from_package_directory_with_deprecated_fallback(package)?.paths {
        let relative = &entry.relative_path;
        if !relative.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(format!("it lists {}, which is outside the package", relative.display()).into());
        }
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
        let (symbolic_links, hard_links, reflinks) = (true, true, false);
        link_file(
            &entry,
            relative.clone(),
            package,
            &prefix,
            final_path,
            symbolic_links,
            hard_links,
            reflinks,
            SUBDIR,
            AppleCodeSignBehavior::DoNothing,
            FileTime::now(),
            ExternalSymlinkPolicy::default(),
        )?;
    }
    Ok(())
}

/// Copies out the first regular file whose name starts with `stem`. The rest can be gigabytes.
pub(super) fn extract_file(
    record: &RepoDataRecord,
    archive: &Path,
    stem: &str,
    destination: &Path,
) -> Result<(), Error> {
    let copy = || -> Result<(), AnyError> {
        let file = File::open(archive)?;
        if archive.extension().is_some_and(|extension| extension == "conda") {
            copy_first(seek::stream_conda_content(file)?, stem, destination)
        } else {
            copy_first(read::stream_tar_bz2(file), stem, destination)
        }
    };
    copy().map_err(|error| failed(record, &*error))
}

fn copy_first(mut archive: tar::Archive<impl Read>, stem: &str, destination: &Path) -> Result<(), AnyError> {
    for entry in archive.entries()? {
        let mut entry = entry?;
        let is_named = entry.path()?.file_name().is_some_and(|name| name.to_string_lossy().starts_with(stem));
        if is_named && entry.header().entry_type().is_file() {
            io::copy(&mut entry, &mut File::create(destination)?)?;
            return Ok(());
        }
    }
    Err(format!("it holds no {stem}").into())
}
