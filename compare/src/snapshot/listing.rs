//! Lists a folder's entries, with what git makes of each.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use model::error::bad_input;
use model::result;
use walkdir::{DirEntry, WalkDir};

use super::{Entry, Kind, Status, file_types};
use crate::bundle::Bundle;
use crate::git::{self, git};

const MOST_FILES: usize = 200_000;
/// An ignored folder with more files is taken for a data set, and is not listed.
pub(super) const MOST_FILES_OF_DATA: usize = 20_000;

/// The entries of the user's `folder`, by their paths below `origin`.
pub(super) fn of_folder(origin: &Path, folder: &Path, cache: &Path) -> Result<BTreeMap<PathBuf, Entry>> {
    let cache = cache.canonicalize().unwrap_or(cache.into());
    let mut tracked = tracked_paths(folder);
    let not_ignored = paths_not_ignored(folder, &cache)?;
    let mut entries: BTreeMap<PathBuf, Entry> = BTreeMap::new();
    let mut walk = WalkDir::new(folder).into_iter();
    while let Some(found) = walk.next() {
        let found = match found {
            Ok(found) => found,
            // An unreadable folder matters only if the project is known to need it.
            Err(error) if error.path().is_some_and(|path| !tracked.contains(path)) => continue,
            Err(error) => return Err(bad_input!("{error}")),
        };
        let path = found.path();
        let status = if found.depth() == 0 || tracked.contains(path) {
            Status::Tracked
        } else if not_ignored.contains(path) {
            Status::Untracked
        } else {
            Status::Ignored
        };
        let below = path.strip_prefix(origin)?;
        let mut kind = if path == cache { None } else { kind_of(&found) };
        if kind == Some(Kind::Folder) && status == Status::Ignored {
            let parent = below.parent().and_then(|parent| entries.get(parent));
            let is_outermost = parent.is_none_or(|parent| parent.status != Status::Ignored);
            if is_outermost && WalkDir::new(path).into_iter().nth(MOST_FILES_OF_DATA).is_some() {
                kind = Some(Kind::Elsewhere);
            }
        }
        if found.file_type().is_dir() && kind != Some(Kind::Folder) {
            walk.skip_current_dir();
        } else if found.depth() > 0 && status != Status::Ignored && path.join(".git").exists() {
            tracked.extend(tracked_paths(path));
        }
        if let Some(kind) = kind.filter(|_| path != origin) {
            entries.insert(below.into(), Entry { kind, status, bytes: size_of(&found) });
        }
        if entries.len() > 2 * MOST_FILES {
            return Err(too_large(folder));
        }
    }
    Ok(entries)
}

/// The entries that git has written into `root`.
pub(super) fn of_commit(root: &Path) -> Result<BTreeMap<PathBuf, Entry>> {
    let mut entries = BTreeMap::new();
    for found in WalkDir::new(root).min_depth(1).into_iter().filter_entry(|found| kind_of(found).is_some()) {
        let found = found?;
        let kind =
            if found.file_type().is_dir() { Kind::Folder } else { kind_of(&found).unwrap_or(Kind::File) };
        let entry = Entry { kind, status: Status::Tracked, bytes: size_of(&found) };
        entries.insert(found.path().strip_prefix(root)?.into(), entry);
    }
    Ok(entries)
}

fn size_of(found: &DirEntry) -> u64 {
    found.metadata().ok().filter(std::fs::Metadata::is_file).map_or(0, |file| file.len())
}

fn too_large(folder: &Path) -> anyhow::Error {
    bad_input!(
        "{} holds over {MOST_FILES} files; point `source` at less, or name its data sets in .gitignore",
        folder.display()
    )
}

/// `None` for what is no part of a project.
fn kind_of(found: &DirEntry) -> Option<Kind> {
    let (path, file_type) = (found.path(), found.file_type());
    if found.depth() == 0 {
        Some(Kind::Folder)
    } else if is_left_out(path, file_type.is_dir()) {
        None
    } else if file_type.is_dir() {
        Some(if is_installation(path) { Kind::Elsewhere } else { Kind::Folder })
    } else if !file_type.is_file() && !file_type.is_symlink() {
        None
    } else if file_types::is_compiled(path) {
        Some(Kind::Compiled)
    } else {
        Some(if file_type.is_symlink() { Kind::Link } else { Kind::File })
    }
}

/// A Python environment or a CUDA toolkit, which works only where it was installed.
pub(super) fn is_installation(folder: &Path) -> bool {
    file_types::is_environment(folder) || folder.join("bin/nvcc").is_file() && !folder.join(".git").exists()
}

/// History, caches, the state of build systems, and what cuda-compare wrote.
pub(super) fn is_left_out(path: &Path, is_folder: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !is_folder {
        let is_state = [".git", "CMakeCache.txt", ".ninja_log", ".ninja_deps"].contains(&&*name);
        return is_state || name.ends_with(".json") && result::is_at(path);
    }
    let has = |file: &str| path.join(file).exists();
    let is_named = [".git", ".hg", ".svn", "CMakeFiles", "__pycache__"].contains(&&*name)
        || name.starts_with(".cuda-compare")
        || name.ends_with(".egg-info");
    let is_build_folder = has("CMakeCache.txt") && !has("CMakeLists.txt")
        || has("meson-private")
        || name == "build" && is_of_setuptools(path);
    // uv marks its environments as caches too.
    let is_cache = has("CACHEDIR.TAG") && !file_types::is_environment(path) || has("builds/scratch");
    is_named || is_build_folder || is_cache || Bundle::is_at(path)
}

fn is_of_setuptools(build_folder: &Path) -> bool {
    let mut names = build_folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.any(|name| ["bdist.", "temp.linux"].iter().any(|start| name.to_string_lossy().starts_with(start)))
}

/// With their folders. Where git cannot tell, nothing is tracked, which only keeps more files out of bundles.
fn tracked_paths(folder: &Path) -> HashSet<PathBuf> {
    let listed = git(folder, ["ls-files", "-z", "--cached"]).entries().unwrap_or_default();
    listed.iter().flat_map(|file| file.ancestors()).map(|path| folder.join(path)).collect()
}

/// This needs no git, so that a secret stays ignored where git is missing or distrusts the folder's owner.
fn paths_not_ignored(folder: &Path, cache: &Path) -> Result<HashSet<PathBuf>> {
    // The rules of a repository that ignores the whole folder say nothing about what is in it.
    let is_disowned = git::is_ignored(folder);
    let is_in_repository = !is_disowned && folder.ancestors().any(|above| above.join(".git").exists());
    let cache = cache.to_owned();
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.hidden(false).ignore(false).parents(is_in_repository).require_git(is_in_repository);
    // The crate reads this setting only from the user's configuration, and a repository may have its own.
    if let Ok(excludes) = git(folder, ["config", "--path", "core.excludesFile"]).text() {
        walk.current_dir(folder).add_ignore(folder.join(excludes));
    }
    walk.filter_entry(move |found| {
        let is_folder = found.file_type().is_some_and(|file_type| file_type.is_dir());
        !is_folder
            || !(found.path() == cache || is_left_out(found.path(), true) || is_installation(found.path()))
    });
    let paths: HashSet<PathBuf> =
        walk.build().flatten().map(ignore::DirEntry::into_path).take(MOST_FILES + 1).collect();
    if paths.len() > MOST_FILES { Err(too_large(folder)) } else { Ok(paths) }
}
