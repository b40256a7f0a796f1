//! The snapshots of one build, each taken once and shared by all cells.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use super::Snapshot;

pub struct Snapshots {
    cache: PathBuf,
    /// The snapshot of the commit that is being built, where commits are compared. It serves all
    /// folders of its repository.
    pub(crate) commit: Option<Rc<Snapshot>>,
    /// The snapshots of the user's folders as they lie, by the real path of each folder.
    folders: RefCell<HashMap<PathBuf, Rc<Snapshot>>>,
}

impl Snapshots {
    /// Starts a build's set of snapshots, the copies of the user's folders that it reads. It has
    /// only that of the `commit` being built, if any. Others are taken in `cache` when first
    /// needed.
    pub fn new(cache: &Path, commit: Option<Snapshot>) -> Self {
        Self {
            cache: cache.into(),
            commit: commit.map(Rc::new),
            folders: RefCell::default(),
        }
    }

    /// The snapshot that holds the user's `folder`, and the path of that folder in it. The snapshot
    /// is taken now if this is the first time that it is needed.
    pub(crate) fn holding(&self, folder: &Path) -> Result<(Rc<Snapshot>, PathBuf)> {
        // The snapshot of the commit being built serves any folder that it holds and does not just
        // link to.
        if let Some(commit) = &self.commit
            && let Ok(below) = commit.place_of(folder).strip_prefix(&commit.root)
            && !commit.root.join(below).is_symlink()
        {
            return Ok((commit.clone(), below.into()));
        }
        let folder = folder.canonicalize().unwrap_or(folder.into());
        let mut folders = self.folders.borrow_mut();
        if !folders.contains_key(&folder) {
            let snapshot = Snapshot::of_folder(&folder, &self.cache)?;
            folders.insert(folder.clone(), Rc::new(snapshot));
        }
        let snapshot = folders[&folder].clone();
        let below = folder.strip_prefix(&snapshot.origin)?.to_owned();
        Ok((snapshot, below))
    }

    /// Where to read one of the user's files: in the commit that is being built, or else where it
    /// lies.
    pub(crate) fn find(&self, path: &Path) -> Option<PathBuf> {
        match &self.commit {
            Some(commit) => commit.find(path),
            None if path.exists() => Some(path.to_owned()),
            None => None,
        }
    }
}
