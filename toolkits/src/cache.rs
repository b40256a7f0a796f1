//! The cache of fetched things, with a folder for each entry. An entry gets its name only when it
//! is whole, so a folder that exists can be used.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use model::cuda::Version;

use crate::Error;
use crate::error::cache_error;

pub(crate) struct Cache {
    pub root: PathBuf,
}

/// A cache entry that is named by its version.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VersionedEntry {
    pub version: Version,
    pub folder: PathBuf,
}

impl Cache {
    /// The folder that holds all entries of one kind. Its path includes the CPU's architecture,
    /// because machines of different kinds can share one home folder.
    pub fn folder_for(&self, kind: &str) -> PathBuf {
        self.root.join(std::env::consts::ARCH).join(kind)
    }

    /// The toolkits, runtimes or other things of one kind that have been fetched into the cache,
    /// newest first. Only folders that are named by a version count, which leaves out locks and
    /// unfinished fetches.
    pub fn versions(&self, kind: &str) -> Vec<VersionedEntry> {
        let mut entries = Vec::new();
        for folder in children(&self.folder_for(kind)) {
            if let Some(name) = folder.file_name().and_then(OsStr::to_str)
                && let Ok(version) = name.parse()
            {
                entries.push(VersionedEntry { version, folder });
            }
        }
        entries.sort_by(|first, second| second.cmp(first));
        entries
    }

    /// Returns the folder of an entry. If the entry is not there yet, `fill` first makes it in a
    /// staging folder, while a lock keeps other processes from doing the same. The folder gets its
    /// name only when it is whole, so an interrupted fetch is never used.
    pub fn entry(
        &self,
        kind: &str,
        name: &str,
        fill: impl FnOnce(&Staging) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        let parent = self.folder_for(kind);
        let destination = parent.join(name);
        if destination.is_dir() {
            return Ok(destination);
        }
        fs::create_dir_all(&parent).map_err(cache_error(&parent))?;
        let lock_file = parent.join(format!(".{name}.lock"));
        let _lock = lock(&lock_file, &format!("{kind}/{name}"))?;
        // Another process may have made the entry while this one waited for the lock.
        if destination.is_dir() {
            return Ok(destination);
        }

        let scratch = parent.join(format!(".{name}.partial"));
        let staging = Staging {
            folder: scratch.join("entry"),
            scratch,
            destination,
        };
        staging.remove_scratch()?;
        fs::create_dir_all(&staging.folder).map_err(cache_error(&staging.folder))?;
        fill(&staging)?;
        fs::rename(&staging.folder, &staging.destination)
            .map_err(cache_error(&staging.destination))?;
        Ok(staging.destination.clone())
    }
}

/// The folders of an entry that is being made.
pub(crate) struct Staging {
    /// The folder to fill, which becomes the entry.
    pub folder: PathBuf,
    /// A temporary folder that holds `folder`, and anything else that is needed only for now.
    pub scratch: PathBuf,
    /// Where `folder` will be, for files that name their own location.
    pub destination: PathBuf,
}

impl Staging {
    /// Removes the scratch folder if it exists, as it may after an interrupted attempt.
    fn remove_scratch(&self) -> Result<(), Error> {
        match fs::remove_dir_all(&self.scratch) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(cache_error(&self.scratch)(error))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Whatever stays is only clutter, and the next attempt clears it.
        let _ = self.remove_scratch();
    }
}

/// Locks a file until the result is dropped, and says so if it must wait for another fetch of
/// `entry`. The kernel releases the lock however the process ends.
fn lock(path: &Path, entry: &str) -> Result<File, Error> {
    let file = File::create(path).map_err(cache_error(path))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            say!("Waiting for another fetch of {entry}");
            file.lock().map_err(cache_error(path))?;
        }
        Err(TryLockError::Error(error)) => return Err(cache_error(path)(error)),
    }
    Ok(file)
}

/// The paths of what a folder holds, sorted. A folder that cannot be read holds nothing.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Makes a symbolic link in the cache, unless something is already at that path.
pub(crate) fn symlink(target: impl AsRef<Path>, link: &Path) -> Result<(), Error> {
    match std::os::unix::fs::symlink(target, link) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(cache_error(link)(error)),
        _ => Ok(()),
    }
}
