//! A snapshot: a project's files as they were at one moment, or in one commit.
//!
//! This is the one place that decides what a project's files are. Builds, runs, Python installs and reproducers all
//! take theirs from a snapshot, so an edit during a long build cannot reach some cells and miss others.

mod commit;
mod copy;
mod file_types;
mod listing;
mod run_files;
mod snapshots;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::error::bad_input;

use crate::commits::Revision;
use crate::git;
use crate::scratch::Scratch;
pub use copy::{Checkout, CopyOptions};
pub use file_types::{
    has_device_code, is_build_file, is_c_family, is_compiled, is_documentation, is_environment,
    is_executable, is_hidden, is_shared_library,
};
pub use run_files::{Audience, RunFile, RunFiles, Wanted};
pub use snapshots::Snapshots;

/// How much that git does not track is copied into a snapshot. The largest files beyond it are only linked to.
const MOST_COPIED_BYTES: u64 = 200_000_000;

pub struct Snapshot {
    /// The user's folder: the top of the repository, where the project lies in one.
    pub origin: PathBuf,
    /// The frozen copy of `origin`, which nothing writes to.
    pub root: PathBuf,
    pub revision: Option<Revision>,
    /// By their paths below `root`.
    entries: BTreeMap<PathBuf, Entry>,
    _scratch: Scratch,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub kind: Kind,
    pub status: Status,
    bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Folder,
    File,
    /// A file that a compiler or linker made, or a link to one. It may be left from an earlier build.
    Compiled,
    Link,
    /// A folder that is read where it lies: a Python environment, a toolkit, or a large one that git ignores.
    Elsewhere,
}

/// What git makes of a file. Outside a repository nothing is tracked, but `.gitignore` still counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Tracked,
    Untracked,
    Ignored,
}

impl Snapshot {
    /// Of a folder as it is now.
    pub fn of_folder(folder: &Path, cache: &Path) -> Result<Self> {
        let folder = folder.canonicalize().ok().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| bad_input!("a program's `source` must be a folder that exists"))?;
        let origin = git::top_of(&folder).filter(|top| folder.starts_with(top)).unwrap_or(folder.clone());
        let mut snapshot = Self::empty(origin, None, Scratch::new(cache)?)?;
        snapshot.freeze(listing::of_folder(&snapshot.origin, &folder, cache)?)?;
        Ok(snapshot)
    }

    /// One that holds no files, for a program that is given only the files that it names.
    pub fn of_nothing(folder: &Path, cache: &Path) -> Result<Self> {
        Self::empty(folder.canonicalize().unwrap_or(folder.into()), None, Scratch::new(cache)?)
    }

    /// Of a whole repository: what the commit tracks, and beside that what git ignores in the user's checkout.
    /// Every commit of a repository lies at the same path in turn.
    pub fn of_revision(revision: &Revision, cache: &Path) -> Result<Self> {
        let top = &revision.top;
        let scratch = Scratch::reserved(cache, &format!("commits of {top:?} for {cache:?}"))?;
        let mut snapshot = Self::empty(top.clone(), Some(revision.clone()), scratch)?;
        let mut in_checkout = listing::of_folder(top, top, cache)?;
        if !revision.commit.is_working_tree {
            commit::write(top, &revision.commit.id, &snapshot.root)?;
            snapshot.entries = listing::of_commit(&snapshot.root)?;
            in_checkout.retain(|path, entry| entry.status == Status::Ignored && snapshot.has_room_for(path));
        }
        snapshot.freeze(in_checkout)?;
        Ok(snapshot)
    }

    fn empty(origin: PathBuf, revision: Option<Revision>, scratch: Scratch) -> Result<Self> {
        let root = scratch.path().join("snapshot");
        fs_err::create_dir(&root)?;
        Ok(Self { origin, root, revision, entries: BTreeMap::new(), _scratch: scratch })
    }

    /// Whether nothing lies at this path yet, and only folders lie above it.
    fn has_room_for(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1).filter_map(|folder| self.entries.get(folder));
        !self.entries.contains_key(path) && above.all(|entry| entry.kind == Kind::Folder)
    }

    /// Adds these entries of the user's folder.
    fn freeze(&mut self, entries: BTreeMap<PathBuf, Entry>) -> Result<()> {
        let largest_copied = largest_to_copy(&entries);
        for (path, entry) in entries {
            let (from, to) = (self.origin.join(&path), self.root.join(&path));
            fs_err::create_dir_all(model::files::folder_of(&to))?;
            let is_linked = entry.status != Status::Tracked
                && (entry.bytes > largest_copied || entry.kind == Kind::Compiled);
            let frozen = match entry.kind {
                Kind::Folder => std::fs::create_dir_all(&to),
                _ if from.is_symlink() => from.read_link().and_then(|target| symlink(target, &to)),
                Kind::Elsewhere => symlink(&from, &to),
                _ if is_linked => symlink(&from, &to),
                _ => copy::file_with_its_time(&from, &to),
            };
            match frozen {
                Ok(()) => drop(self.entries.insert(path, entry)),
                // Such as an editor's temporary file, or another user's.
                Err(_) if entry.status != Status::Tracked && std::fs::File::open(&from).is_err() => {}
                Err(error) => anyhow::bail!("cannot copy {}: {error}", from.display()),
            }
        }
        self.redirect_links()?;
        for folder in self.folders() {
            if self.origin.join(folder).join(".git").exists() && !self.root.join(folder).join(".git").exists()
            {
                let _ = git::mirror(&self.origin.join(folder), &self.root.join(folder), None);
            }
        }
        Ok(())
    }

    /// Makes every link mean what it did in the user's folder. One to a file that the snapshot has, or that its
    /// commit lacks, stays inside it. Any other leads to the user's own.
    fn redirect_links(&self) -> Result<()> {
        for (path, entry) in &self.entries {
            let link = self.root.join(path);
            let Ok(target) = link.read_link() else { continue };
            let original = self.origin.join(path);
            if entry.kind == Kind::Elsewhere || target == original {
                continue;
            }
            let meant = without_dots(&model::files::folder_of(&original).join(target));
            let inside = meant.strip_prefix(&self.origin).ok().filter(|inside| {
                let is_listed = inside.ancestors().any(|above| {
                    self.entries
                        .get(above)
                        .is_some_and(|entry| above == *inside || entry.kind != Kind::Folder)
                });
                is_listed || self.revision.is_some() || !meant.exists()
            });
            fs_err::remove_file(&link)?;
            symlink(inside.map_or(meant.clone(), |inside| self.root.join(inside)), link)?;
        }
        Ok(())
    }

    /// The top, and every folder below it.
    fn folders(&self) -> impl Iterator<Item = &Path> {
        let below = self.entries.iter().filter(|(_, entry)| entry.kind == Kind::Folder);
        [Path::new("")].into_iter().chain(below.map(|(path, _)| path.as_path()))
    }

    /// The entries in a folder, at any depth, by their paths below `root`.
    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let from_there = self.entries.range(folder.to_owned()..).map(|(path, entry)| (path.as_path(), entry));
        from_there
            .take_while(move |(path, _)| path.starts_with(folder))
            .filter(move |(path, _)| *path != folder)
    }

    /// Where a path of the user's lies in the snapshot. One outside the user's folder stays as it is.
    pub fn place_of(&self, path: &Path) -> PathBuf {
        let here = |real: &Path| Some(self.root.join(real.strip_prefix(&self.origin).ok()?));
        // A link that git tracks leads where it did in this commit.
        for start in path.ancestors().collect_vec().into_iter().rev() {
            let Some(place) = start.canonicalize().ok().and_then(|real| here(&real)) else { continue };
            let place = place.join(path.strip_prefix(start).unwrap_or(path)).canonicalize();
            if let Some(place) = place.ok().filter(|place| place.starts_with(&self.root)) {
                return place;
            }
        }
        here(&path.canonicalize().unwrap_or(path.into())).map_or(path.into(), |place| without_dots(&place))
    }

    /// The same for a file that may have had another name in this commit. `None` if the commit lacks it.
    pub fn find(&self, path: &Path) -> Option<PathBuf> {
        let place = self.place_of(path);
        if place.exists() {
            return Some(place);
        }
        let former = commit::former_name(self.revision.as_ref()?, &path.canonicalize().ok()?)?;
        Some(self.root.join(former))
    }

    /// Leads the paths in `text` that name the user's files to the snapshot's.
    pub fn redirect_paths(&self, text: &str) -> String {
        self.replace_folder(text, Path::new(""), &self.root)
    }

    /// Replaces the path of the user's `folder` with `copy`, except before files that only the user has.
    fn replace_folder(&self, text: &str, folder: &Path, copy: &Path) -> String {
        let original = without_dots(&self.origin.join(folder));
        let Some(start) = original.to_str().filter(|start| text.contains(start)) else { return text.into() };
        let pattern =
            format!(r#"(^|[^\w./-]|-[A-Za-z]+){}(/[^\s,:;'")]*|$|[\s,:;'")])"#, regex::escape(start));
        let Ok(pattern) = regex::Regex::new(&pattern) else { return text.into() };
        let replaced = pattern.replace_all(text, |found: &regex::Captures| {
            let below = folder.join(found[2].strip_prefix('/').unwrap_or_default());
            if self.origin.join(&below).exists() && !self.root.join(&below).exists() {
                found[0].to_owned()
            } else {
                format!("{}{}{}", &found[1], copy.display(), &found[2])
            }
        });
        replaced.into_owned()
    }
}

/// The size up to which all untracked files together stay within [`MOST_COPIED_BYTES`].
fn largest_to_copy(entries: &BTreeMap<PathBuf, Entry>) -> u64 {
    let untracked =
        entries.values().filter(|entry| entry.status != Status::Tracked && entry.kind == Kind::File);
    let mut total = 0;
    for bytes in untracked.map(|entry| entry.bytes).sorted() {
        total += bytes;
        if total > MOST_COPIED_BYTES {
            return bytes - 1;
        }
    }
    u64::MAX
}

/// Resolves `.` and `..` without asking the file system.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            std::path::Component::CurDir => {}
            std::path::Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}
