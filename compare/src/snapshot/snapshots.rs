//! The snapshots of one build, each taken once and shared by all cells.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use super::Snapshot;

pub struct Snapshots {
    cache: PathBuf,
    /// Where commits are compared: the one that is being built. It serves all folders of its repository.
    pub commit: Option<Rc<Snapshot>>,
    /// Each with the folder that it is of.
    folders: RefCell<Vec<(PathBuf, Rc<Snapshot>)>>,
}

impl Snapshots {
    pub fn new(cache: &Path, commit: Option<Snapshot>) -> Self {
        Self { cache: cache.into(), commit: commit.map(Rc::new), folders: RefCell::default() }
    }

    /// The snapshot that holds the user's `folder`, and the path of that folder in it.
    pub fn holding(&self, folder: &Path) -> Result<(Rc<Snapshot>, PathBuf)> {
        if let Some(commit) = &self.commit
            && let Ok(below) = commit.place_of(folder).strip_prefix(&commit.root)
            && !commit.root.join(below).is_symlink()
        {
            return Ok((commit.clone(), below.into()));
        }
        let folder = folder.canonicalize().unwrap_or(folder.into());
        let mut folders = self.folders.borrow_mut();
        let snapshot = match folders.iter().find(|(taken, _)| *taken == folder) {
            Some((_, snapshot)) => snapshot.clone(),
            None => {
                let snapshot = Rc::new(Snapshot::of_folder(&folder, &self.cache)?);
                folders.push((folder.clone(), snapshot.clone()));
                snapshot
            }
        };
        let below = folder.strip_prefix(&snapshot.origin)?.to_owned();
        Ok((snapshot, below))
    }

    /// Where to read one of the user's files: in the commit that is being built, or else where it lies.
    pub fn find(&self, path: &Path) -> Option<PathBuf> {
        match &self.commit {
            Some(commit) => commit.find(path),
            None => path.exists().then(|| path.to_owned()),
        }
    }
}
