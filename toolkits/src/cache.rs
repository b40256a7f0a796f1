//! The folders of fetched things. An entry gets its name only when it is whole.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use model::cuda::Version;

use crate::Error;
use crate::error::in_cache;

pub(crate) struct Cache {
    pub root: PathBuf,
}

impl Cache {
    /// The folder for one kind of entry. Machines of different kinds can share one home folder.
    pub fn shelf(&self, kind: &str) -> PathBuf {
        self.root.join(std::env::consts::ARCH).join(kind)
    }

    /// The whole entries of a kind that are named by their version, newest first.
    pub fn versions(&self, kind: &str) -> Vec<(Version, PathBuf)> {
        let mut entries: Vec<_> = children(&self.shelf(kind))
            .into_iter()
            .filter_map(|path| Some((path.file_name()?.to_str()?.parse().ok()?, path)))
            .collect();
        entries.sort_by(|first, second| second.cmp(first));
        entries
    }

    /// The folder of an entry, which `fill` makes first if it is not there.
    pub fn entry(
        &self,
        kind: &str,
        name: &str,
        fill: impl FnOnce(&Staging) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        let shelf = self.shelf(kind);
        let destination = shelf.join(name);
        if destination.is_dir() {
            return Ok(destination);
        }
        fs::create_dir_all(&shelf).map_err(in_cache(&shelf))?;
        let _lock = lock(&shelf.join(format!(".{name}.lock")), &format!("{kind}/{name}"))?;
        if destination.is_dir() {
            return Ok(destination);
        }
        let scratch = shelf.join(format!(".{name}.partial"));
        let staging = Staging { folder: scratch.join("entry"), scratch, destination };
        staging.clear_leftovers()?;
        fs::create_dir_all(&staging.folder).map_err(in_cache(&staging.folder))?;
        fill(&staging)?;
        fs::rename(&staging.folder, &staging.destination).map_err(in_cache(&staging.destination))?;
        Ok(staging.destination.clone())
    }
}

/// An entry in the making.
pub(crate) struct Staging {
    /// Becomes the entry.
    pub folder: PathBuf,
    /// Holds `folder`, and anything else that is needed only for now.
    pub scratch: PathBuf,
    /// Where `folder` will be, for files that name their own location.
    pub destination: PathBuf,
}

impl Staging {
    fn clear_leftovers(&self) -> Result<(), Error> {
        match fs::remove_dir_all(&self.scratch) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(in_cache(&self.scratch)(error)),
            _ => Ok(()),
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Whatever stays is only clutter, and the next attempt clears it.
        let _ = self.clear_leftovers();
    }
}

/// The kernel releases the lock however the process ends.
fn lock(path: &Path, what: &str) -> Result<File, Error> {
    let file = File::create(path).map_err(in_cache(path))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            say!("Waiting for another fetch of {what}");
            file.lock().map_err(in_cache(path))?;
        }
        Err(TryLockError::Error(error)) => return Err(in_cache(path)(error)),
    }
    Ok(file)
}

/// What a folder holds, in order. A folder that cannot be read holds nothing.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn symlink(target: impl AsRef<Path>, link: &Path) -> Result<(), Error> {
    match std::os::unix::fs::symlink(target, link) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(in_cache(link)(error)),
        _ => Ok(()),
    }
}
