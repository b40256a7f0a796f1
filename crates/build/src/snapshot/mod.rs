//! A snapshot: a project's files as they were at one moment, or in one commit.
//!
//! This is the one place that decides what a project's files are. Builds, runs, Python installs and
//! reproducers all take theirs from a snapshot, so an edit during a long build cannot reach some
//! cells and miss others.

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
use host::git;
use host::scratch::Scratch;
use itertools::Itertools;
use model::error::bad_input;
use model::files::{folder_of, without_dots};
use regex::{Captures, Regex};

use crate::commits::Revision;
pub use copy::Checkout;
pub(crate) use copy::CopyOptions;
pub(crate) use file_types::{
    has_device_code, is_c_family, is_compiled, is_documentation, is_environment, is_executable,
    is_shared_library,
};
pub use file_types::{is_build_file, is_hidden};
pub use run_files::{Audience, RunFile, RunFiles, Wanted};
pub use snapshots::Snapshots;

/// How much that git does not track is copied into a snapshot. The largest files beyond it are only
/// linked to.
const MAX_COPIED_BYTES: u64 = 200_000_000;

/// A frozen copy of one of the user's folders, with a list of what is in it.
pub struct Snapshot {
    /// The user's folder: the top of the repository, where the project lies in one.
    pub origin: PathBuf,
    /// The frozen copy of `origin`, which nothing writes to.
    pub root: PathBuf,
    /// The commit that it is of, where commits are compared.
    pub revision: Option<Revision>,
    /// The files, folders and links, by their paths below `root`.
    entries: BTreeMap<PathBuf, ListedFile>,
    /// The folder that holds `root`, which is deleted with the snapshot.
    _scratch: Scratch,
}

/// What is known of one file, folder or link in a snapshot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ListedFile {
    pub kind: Kind,
    pub status: GitStatus,
    bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Folder,
    File,
    /// A file that a compiler or linker made, or a link to one. It may be left from an earlier
    /// build.
    Compiled,
    Link,
    /// A folder that is read where it lies: a Python environment, a toolkit, or a large one that
    /// git ignores.
    Elsewhere,
}

/// What git makes of a file. Outside a repository nothing is tracked, but `.gitignore` still
/// counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GitStatus {
    Tracked,
    Untracked,
    Ignored,
}

impl Snapshot {
    /// Takes a snapshot of a folder as it is now. Its paths start at the top of the folder's
    /// repository, if there is one. All cells are built from this frozen copy, so an edit during a
    /// long build cannot reach only some of them.
    pub fn of_folder(folder: &Path, cache: &Path) -> Result<Self> {
        let folder = match folder.canonicalize() {
            Ok(real) if real.is_dir() => real,
            _ => {
                return Err(bad_input!(
                    "{} is not a folder; correct the program's `source` in the matrix",
                    folder.display()
                ));
            }
        };
        let origin = match git::tracking_repository(&folder) {
            Some(top) if folder.starts_with(&top) => top,
            _ => folder.clone(),
        };
        let mut snapshot = Self::empty(origin, None, Scratch::new(cache)?)?;
        snapshot.freeze(listing::of_folder(&snapshot.origin, &folder, cache)?)?;
        Ok(snapshot)
    }

    /// An empty snapshot, of no commit, that stands for `folder`. It is for a program whose
    /// executables are built already, so that no project need be copied. The files that its `run`
    /// and `data` name are taken from the folder itself.
    pub(crate) fn of_nothing(folder: &Path, cache: &Path) -> Result<Self> {
        Self::empty(
            folder.canonicalize().unwrap_or(folder.into()),
            None,
            Scratch::new(cache)?,
        )
    }

    /// Takes a snapshot of a whole repository: what the commit tracks, and beside that what git
    /// ignores in the user's checkout. Every commit of a repository lies at the same path in turn.
    pub(crate) fn of_revision(revision: &Revision, cache: &Path) -> Result<Self> {
        let top = &revision.top;
        // Compilers write paths into binaries, so equal sources must lie at equal paths.
        let scratch = Scratch::reserved(cache, &format!("commits of {top:?} for {cache:?}"))?;
        let mut snapshot = Self::empty(top.clone(), Some(revision.clone()), scratch)?;
        let mut in_checkout = listing::of_folder(top, top, cache)?;
        if !revision.commit.is_working_tree {
            commit::write(top, &revision.commit.id, &snapshot.root)?;
            snapshot.entries = listing::of_commit(&snapshot.root)?;
            // An ignored file is left out if it would clash with a file of the commit.
            in_checkout.retain(|path, entry| {
                entry.status == GitStatus::Ignored && snapshot.has_room_for(path)
            });
        }
        snapshot.freeze(in_checkout)?;
        Ok(snapshot)
    }

    /// A snapshot with no entries yet, whose root is a new folder in `scratch`.
    fn empty(origin: PathBuf, revision: Option<Revision>, scratch: Scratch) -> Result<Self> {
        let root = scratch.path().join("snapshot");
        fs_err::create_dir(&root)?;
        Ok(Self {
            origin,
            root,
            revision,
            entries: BTreeMap::new(),
            _scratch: scratch,
        })
    }

    /// Whether nothing lies at this path yet, and only folders lie above it. Only then can an
    /// ignored file of the user's checkout be added to a commit's snapshot.
    fn has_room_for(&self, path: &Path) -> bool {
        let mut above = path
            .ancestors()
            .skip(1)
            .filter_map(|folder| self.entries.get(folder));
        !self.entries.contains_key(path) && above.all(|entry| entry.kind == Kind::Folder)
    }

    /// Copies these entries of the user's folder into the snapshot, with the metadata of each git
    /// repository among them. Builds read only this copy, so the user can go on editing.
    fn freeze(&mut self, entries: BTreeMap<PathBuf, ListedFile>) -> Result<()> {
        let largest_copied = largest_to_copy(&entries);
        for (path, entry) in entries {
            let from = self.origin.join(&path);
            let to = self.root.join(&path);
            fs_err::create_dir_all(folder_of(&to))?;
            if let Err(error) = freeze_entry(&from, &to, &entry, largest_copied) {
                // An untracked file may be gone or unreadable, such as an editor's temporary file
                // or another user's.
                if entry.status != GitStatus::Tracked && std::fs::File::open(&from).is_err() {
                    continue;
                }
                anyhow::bail!("cannot copy {}: {error}", from.display());
            }
            self.entries.insert(path, entry);
        }
        self.redirect_links()?;
        for folder in self.folders() {
            let from = self.origin.join(folder);
            let to = self.root.join(folder);
            if from.join(".git").exists() && !to.join(".git").exists() {
                let _ = git::mirror(&from, &to, None);
            }
        }
        Ok(())
    }

    /// Makes every link mean what it did in the user's folder. One to a file that the snapshot has,
    /// or that its commit lacks, stays inside it. Any other leads to the user's own.
    fn redirect_links(&self) -> Result<()> {
        for (path, entry) in &self.entries {
            let link = self.root.join(path);
            let Ok(target) = link.read_link() else {
                continue;
            };
            // These are the snapshot's own links, to what it did not copy.
            let original = self.origin.join(path);
            if entry.kind == Kind::Elsewhere || target == original {
                continue;
            }
            let mut target = without_dots(&folder_of(&original).join(target));
            if let Ok(inside) = target.strip_prefix(&self.origin)
                && (self.reaches(inside) || self.revision.is_some() || !target.exists())
            {
                target = self.root.join(inside);
            }
            fs_err::remove_file(&link)?;
            symlink(target, link)?;
        }
        Ok(())
    }

    /// Whether a path is an entry, or lies below an entry whose contents are not listed, such as a
    /// link.
    fn reaches(&self, path: &Path) -> bool {
        let mut above = path.ancestors().filter_map(|above| self.entries.get(above));
        self.entries.contains_key(path) || above.any(|entry| entry.kind != Kind::Folder)
    }

    /// The snapshot's top and every folder below it, by their paths below `root`. Any of them may
    /// be a git repository, whose metadata a copy needs too.
    fn folders(&self) -> impl Iterator<Item = &Path> {
        let below = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.kind == Kind::Folder)
            .map(|(path, _)| path.as_path());
        std::iter::once(Path::new("")).chain(below)
    }

    /// The entries in a folder, at any depth, by their paths below `root`.
    pub(crate) fn below<'a>(
        &'a self,
        folder: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a ListedFile)> {
        let from_there = self
            .entries
            .range(folder.to_owned()..)
            .map(|(path, entry)| (path.as_path(), entry));
        from_there
            .take_while(move |(path, _)| path.starts_with(folder))
            .filter(move |(path, _)| *path != folder)
    }

    /// Where a path of the user's lies in the snapshot. One outside the user's folder stays as it
    /// is.
    pub(crate) fn place_of(&self, path: &Path) -> PathBuf {
        // The path enters the snapshot as early as it can, so that a link that git tracks leads
        // where it did in this commit.
        let ancestors = path.ancestors().collect_vec();
        for start in ancestors.into_iter().rev() {
            let rest = path.strip_prefix(start).unwrap_or(path);
            if let Ok(real_start) = start.canonicalize()
                && let Ok(below) = real_start.strip_prefix(&self.origin)
                && let Ok(place) = self.root.join(below).join(rest).canonicalize()
                && place.starts_with(&self.root)
            {
                return place;
            }
        }
        // The snapshot has no such file, or only links to it.
        let real = path.canonicalize().unwrap_or(path.into());
        match real.strip_prefix(&self.origin) {
            Ok(below) => without_dots(&self.root.join(below)),
            Err(_) => path.into(),
        }
    }

    /// Where one of the user's files lies in the snapshot, even if it had another name in this
    /// commit. `None` if the commit lacks it. A matrix names sources as they are today, and an
    /// older commit must be built from its own versions of them.
    pub(crate) fn find(&self, path: &Path) -> Option<PathBuf> {
        let place = self.place_of(path);
        if place.exists() {
            return Some(place);
        }
        let former = commit::former_name(self.revision.as_ref()?, &path.canonicalize().ok()?)?;
        Some(self.root.join(former))
    }

    /// Points the paths in `text` that name the user's files at the snapshot's.
    pub(crate) fn redirect_paths(&self, text: &str) -> String {
        self.replace_folder(text, Path::new(""), &self.root)
    }

    /// Replaces the absolute path of the user's `folder` in `text` with `copy`, except before files
    /// that only the user has. `folder` is relative to `origin`. A build file that spells out the
    /// project's path would otherwise lead the build out of its copy.
    fn replace_folder(&self, text: &str, folder: &Path, copy: &Path) -> String {
        let original = without_dots(&self.origin.join(folder));
        let Some(original) = original.to_str().filter(|original| text.contains(original)) else {
            return text.into();
        };
        // The groups are what comes before the folder, such as `-I`, and the rest of the path or
        // the character that ends it.
        let pattern = format!(
            r#"(^|[^\w./-]|-[A-Za-z]+){}(/[^\s,:;'")]*|$|[\s,:;'")])"#,
            regex::escape(original)
        );
        let Ok(pattern) = Regex::new(&pattern) else {
            return text.into();
        };
        let replaced = pattern.replace_all(text, |found: &Captures| {
            let (whole, [before, after]) = found.extract();
            let below = folder.join(after.strip_prefix('/').unwrap_or_default());
            if self.origin.join(&below).exists() && !self.root.join(&below).exists() {
                whole.to_owned()
            } else {
                format!("{before}{}{after}", copy.display())
            }
        });
        replaced.into_owned()
    }
}

/// Puts one entry of the user's folder into a snapshot. Most files are copied. A file that git does
/// not track is only linked to if it is compiled or larger than `largest_copied`, and so is a
/// folder that is read where it lies.
fn freeze_entry(
    from: &Path,
    to: &Path,
    entry: &ListedFile,
    largest_copied: u64,
) -> std::io::Result<()> {
    let is_not_worth_copying = entry.status != GitStatus::Tracked
        && (entry.bytes > largest_copied || entry.kind == Kind::Compiled);
    if entry.kind == Kind::Folder {
        std::fs::create_dir_all(to)
    } else if from.is_symlink() {
        symlink(from.read_link()?, to)
    } else if entry.kind == Kind::Elsewhere || is_not_worth_copying {
        symlink(from, to)
    } else {
        copy::file_with_its_time(from, to)
    }
}

/// The size of the largest untracked file that a snapshot copies, chosen so that all such copies
/// together stay within `MAX_COPIED_BYTES`. Larger files are only linked to, since copying a data
/// set would be slow.
fn largest_to_copy(entries: &BTreeMap<PathBuf, ListedFile>) -> u64 {
    let untracked = entries
        .values()
        .filter(|entry| entry.status != GitStatus::Tracked && entry.kind == Kind::File);
    let mut total = 0;
    for bytes in untracked.map(|entry| entry.bytes).sorted() {
        total += bytes;
        if total > MAX_COPIED_BYTES {
            return bytes - 1;
        }
    }
    u64::MAX
}
