//! Lists a folder's entries, with what git makes of each.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use host::bundle::Bundle;
use host::git::{self, git};
use model::error::bad_input;
use model::result;
use walkdir::{DirEntry, WalkDir};

use super::{GitStatus, Kind, ListedFile, file_types};

/// How many files that git does not ignore a project may have.
const MAX_FILES: usize = 200_000;
/// An ignored folder with more files is taken for a data set, and is not listed.
const MAX_FILES_OF_DATA: usize = 20_000;

/// Lists what a snapshot of the user's `folder` is to hold, by the paths below `origin`. Each entry
/// has its kind and its status in git, which decide whether builds and bundles get it.
/// cuda-compare's own `cache` is left out, should it lie there.
pub(super) fn of_folder(
    origin: &Path,
    folder: &Path,
    cache: &Path,
) -> Result<BTreeMap<PathBuf, ListedFile>> {
    let cache = cache.canonicalize().unwrap_or(cache.into());
    let mut tracked = tracked_paths(folder);
    let not_ignored = paths_not_ignored(folder, &cache)?;
    let mut entries: BTreeMap<PathBuf, ListedFile> = BTreeMap::new();
    let mut walk = WalkDir::new(folder).into_iter();
    while let Some(found) = walk.next() {
        let found = match found {
            Ok(found) => found,
            // An unreadable folder matters only if the project is known to need it.
            Err(error) if error.path().is_some_and(|path| !tracked.contains(path)) => continue,
            Err(error) => return Err(bad_input!("{error}")),
        };
        let path = found.path();
        let status = status_of(&found, &tracked, &not_ignored);
        let below = path.strip_prefix(origin)?;
        let mut kind = if path == cache { None } else { kind_of(&found) };
        // An ignored folder with very many files is taken for data, and is read where it lies.
        if kind == Some(Kind::Folder)
            && status == GitStatus::Ignored
            && !has_ignored_parent(below, &entries)
            && is_data_set(path)
        {
            kind = Some(Kind::Elsewhere);
        }
        if found.file_type().is_dir() && kind != Some(Kind::Folder) {
            walk.skip_current_dir();
        } else if found.depth() > 0 && status != GitStatus::Ignored && path.join(".git").exists() {
            // A submodule or a nested repository tracks its own files.
            tracked.extend(tracked_paths(path));
        }
        if let Some(kind) = kind
            && path != origin
        {
            let bytes = size_of(&found);
            entries.insert(
                below.into(),
                ListedFile {
                    kind,
                    status,
                    bytes,
                },
            );
        }
        if entries.len() > 2 * MAX_FILES {
            return Err(too_large(folder));
        }
    }
    Ok(entries)
}

/// What git makes of an entry. The folder that is being listed counts as tracked. Ignored files are
/// kept out of a bundle that may leave this machine.
fn status_of(
    found: &DirEntry,
    tracked: &HashSet<PathBuf>,
    not_ignored: &HashSet<PathBuf>,
) -> GitStatus {
    if found.depth() == 0 || tracked.contains(found.path()) {
        GitStatus::Tracked
    } else if not_ignored.contains(found.path()) {
        GitStatus::Untracked
    } else {
        GitStatus::Ignored
    }
}

/// Whether the folder above `path` is among the `entries`, and is ignored.
fn has_ignored_parent(path: &Path, entries: &BTreeMap<PathBuf, ListedFile>) -> bool {
    let parent = path.parent().and_then(|parent| entries.get(parent));
    parent.is_some_and(|parent| parent.status == GitStatus::Ignored)
}

/// Whether a folder has so many files that it is taken for a data set.
pub(super) fn is_data_set(folder: &Path) -> bool {
    WalkDir::new(folder)
        .into_iter()
        .nth(MAX_FILES_OF_DATA)
        .is_some()
}

/// Lists the files of a commit that git has checked out into `root`, as the entries of that
/// commit's snapshot.
pub(super) fn of_commit(root: &Path) -> Result<BTreeMap<PathBuf, ListedFile>> {
    let mut entries = BTreeMap::new();
    let walk = WalkDir::new(root).min_depth(1).into_iter();
    for found in walk.filter_entry(|found| kind_of(found).is_some()) {
        let found = found?;
        // All of a commit's folders are listed in full, even one that looks like an installation.
        let kind = if found.file_type().is_dir() {
            Kind::Folder
        } else {
            kind_of(&found).unwrap_or(Kind::File)
        };
        let entry = ListedFile {
            kind,
            status: GitStatus::Tracked,
            bytes: size_of(&found),
        };
        entries.insert(found.path().strip_prefix(root)?.into(), entry);
    }
    Ok(entries)
}

/// The size of a regular file, and 0 for anything else. The sizes decide which of a project's files
/// are too large to copy for a build.
fn size_of(found: &DirEntry) -> u64 {
    found
        .metadata()
        .ok()
        .filter(std::fs::Metadata::is_file)
        .map_or(0, |file| file.len())
}

fn too_large(folder: &Path) -> anyhow::Error {
    bad_input!(
        "{} holds over {MAX_FILES} files; point `source` at less, or name its data sets in .gitignore",
        folder.display()
    )
}

/// The kind of an entry in the user's project, which decides whether a snapshot copies it, links to
/// it or keeps it from builds. `None` for what is no part of a project, such as a cache or a
/// socket.
fn kind_of(found: &DirEntry) -> Option<Kind> {
    let path = found.path();
    let file_type = found.file_type();
    if found.depth() == 0 {
        return Some(Kind::Folder);
    }
    if is_left_out(path, file_type.is_dir()) {
        return None;
    }
    // A Python environment or a toolkit works only where it was installed, so it is not copied.
    if file_type.is_dir() && is_installation(path) {
        Some(Kind::Elsewhere)
    } else if file_type.is_dir() {
        Some(Kind::Folder)
    } else if !file_type.is_file() && !file_type.is_symlink() {
        None
    } else if file_types::is_compiled(path) {
        Some(Kind::Compiled)
    } else if file_type.is_symlink() {
        Some(Kind::Link)
    } else {
        Some(Kind::File)
    }
}

/// Whether the folder is a Python environment or a CUDA toolkit, which works only where it was
/// installed.
pub(super) fn is_installation(folder: &Path) -> bool {
    file_types::is_environment(folder)
        || (folder.join("bin/nvcc").is_file() && !folder.join(".git").exists())
}

/// Whether this file or folder is no part of the user's project, as a cache is not, and so stays
/// out of the snapshot from which builds are made.
pub(super) fn is_left_out(path: &Path, is_folder: bool) -> bool {
    if is_folder {
        is_left_out_folder(path)
    } else {
        is_left_out_file(path)
    }
}

/// Whether a file holds the state of git or of a build system, or is a result of cuda-compare's.
fn is_left_out_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_state = [".git", "CMakeCache.txt", ".ninja_log", ".ninja_deps"].contains(&&*name);
    is_state || (name.ends_with(".json") && result::is_result_file(path))
}

/// Whether a folder holds history, a cache, the state of a build system, or what cuda-compare
/// wrote. Those are no part of a project, so snapshots leave them out.
fn is_left_out_folder(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let has = |file: &str| path.join(file).exists();
    let is_known_by_name = [".git", ".hg", ".svn", "CMakeFiles", "__pycache__"].contains(&&*name)
        || name.starts_with(".cuda-compare")
        || name.ends_with(".egg-info");
    let is_build_folder = (has("CMakeCache.txt") && !has("CMakeLists.txt"))
        || has("meson-private")
        || (name == "build" && is_of_setuptools(path));
    // uv marks its environments as caches too.
    let is_tagged_cache = has("CACHEDIR.TAG") && !file_types::is_environment(path);
    let is_own_cache = has("builds/scratch");
    is_known_by_name || is_build_folder || is_tagged_cache || is_own_cache || Bundle::is_at(path)
}

/// Whether setuptools made this `build` folder, going by the names in it. If so, it holds an
/// earlier build's output, and snapshots leave it out.
fn is_of_setuptools(build_folder: &Path) -> bool {
    let Ok(entries) = build_folder.read_dir() else {
        return false;
    };
    entries.flatten().any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with("bdist.") || name.starts_with("temp.linux")
    })
}

/// The files in `folder` that git tracks, with the folders above them. Where git cannot tell,
/// nothing is tracked, which only keeps more files out of bundles.
fn tracked_paths(folder: &Path) -> HashSet<PathBuf> {
    let listed = git(folder, ["ls-files", "-z", "--cached"])
        .entries()
        .unwrap_or_default();
    listed
        .iter()
        .flat_map(|file| file.ancestors())
        .map(|path| folder.join(path))
        .collect()
}

/// The paths in `folder` that no ignore rule of git's covers. This needs no git, so that a secret
/// stays ignored where git is missing or distrusts the folder's owner.
fn paths_not_ignored(folder: &Path, cache: &Path) -> Result<HashSet<PathBuf>> {
    // The rules of a repository that ignores the whole folder say nothing about what is in it.
    let is_disowned = git::is_ignored(folder);
    let is_in_repository =
        !is_disowned && folder.ancestors().any(|above| above.join(".git").exists());
    let cache = cache.to_owned();
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.hidden(false)
        .ignore(false)
        .parents(is_in_repository)
        .require_git(is_in_repository);
    // The `ignore` crate reads this setting only from the user's configuration, and a repository
    // may have its own.
    if let Ok(excludes) = git(folder, ["config", "--path", "core.excludesFile"]).text() {
        walk.current_dir(folder).add_ignore(folder.join(excludes));
    }
    // A snapshot does not look into these folders, so they need not be walked.
    walk.filter_entry(move |found| {
        let is_folder = found
            .file_type()
            .is_some_and(|file_type| file_type.is_dir());
        let path = found.path();
        let is_skipped =
            is_folder && (path == cache || is_left_out_folder(path) || is_installation(path));
        !is_skipped
    });
    let paths: HashSet<PathBuf> = walk
        .build()
        .flatten()
        .map(ignore::DirEntry::into_path)
        .take(MAX_FILES + 1)
        .collect();
    if paths.len() > MAX_FILES {
        Err(too_large(folder))
    } else {
        Ok(paths)
    }
}
