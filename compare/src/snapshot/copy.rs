//! Copies a part of a snapshot, for one build to write in.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::FileTimes;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use model::error::bad_input;

use super::{Entry, Kind, Snapshot, Status, file_types, without_dots};
use crate::commits::Revision;
use crate::git;
use crate::scratch::Scratch;

const MOST_BYTES: u64 = 5_000_000_000;
const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Default)]
pub struct CopyOptions<'a> {
    /// The compiled files that it is to have, by their paths in the snapshot. It gets no others.
    pub prebuilt: BTreeSet<PathBuf>,
    /// Texts that take the place of files, by the paths of the user's own.
    pub edits: Option<&'a BTreeMap<PathBuf, String>>,
    /// Rewrites each Make, CMake and shell file.
    pub rewrite: Option<&'a dyn Fn(&str) -> String>,
}

/// A whole commit, for a command of the user's to build and run in.
pub struct Checkout {
    snapshot: Snapshot,
    copy: Scratch,
}

impl Checkout {
    /// It has no compiled file that git does not track, since that would be another commit's.
    pub fn of(revision: &Revision, cache: &Path) -> Result<Self> {
        let snapshot = Snapshot::of_revision(revision, cache)?;
        let copy = Scratch::reserved(cache, &format!("commands in {:?}", snapshot.root))?;
        let all = snapshot.below(Path::new(""));
        let tracked = all.filter(|(_, entry)| entry.status == Status::Tracked).map(|(path, _)| path.into());
        snapshot.copy(
            Path::new(""),
            copy.path(),
            &CopyOptions { prebuilt: tracked.collect(), ..CopyOptions::default() },
        )?;
        Ok(Self { snapshot, copy })
    }

    /// Where one of the user's folders lies in it.
    pub fn place_of(&self, folder: &Path) -> PathBuf {
        let place = self.snapshot.place_of(folder);
        place.strip_prefix(&self.snapshot.root).map_or(place.clone(), |below| self.copy.path().join(below))
    }
}

impl Snapshot {
    /// Copies `folder` to the same path below `place`, with its git metadata, and returns where it then is.
    pub fn copy(&self, folder: &Path, place: &Path, options: &CopyOptions) -> Result<PathBuf> {
        let copy = without_dots(&place.join(folder));
        fs_err::create_dir_all(&copy)?;
        let mut bytes = 0;
        let mut sources = Vec::new();
        for (path, entry) in self.below(folder) {
            let (from, to) = (self.root.join(path), place.join(path));
            if entry.kind == Kind::Folder {
                fs_err::create_dir_all(to)?;
            } else if entry.kind == Kind::Compiled && !options.prebuilt.contains(path)
                || is_stamp(path, entry)
            {
                continue;
            } else if let Some(text) = options.edits.and_then(|edits| edits.get(&self.origin.join(path))) {
                fs_err::write(to, text)?;
            } else if let Some(target) = self.link_target(path, entry) {
                // A link within the folder must lead to the copy, or a build could not write through it.
                let inside = target.strip_prefix(self.root.join(folder));
                symlink(inside.map_or(target.clone(), |inside| copy.join(inside)), to)?;
            } else {
                bytes += entry.bytes;
                if bytes > MOST_BYTES {
                    let source = self.origin.join(folder);
                    return Err(bad_input!(
                        "{} holds over 5 GB, and is copied for each cell; point `source` at less",
                        source.display()
                    ));
                }
                file_with_its_time(&from, &to)?;
                if file_types::is_build_file(path)
                    && let Ok(text) = std::fs::read_to_string(&from)
                {
                    let text = self.redirect_to_copy(&text, folder, &copy);
                    fs_err::write(&to, options.rewrite.map_or(text.clone(), |rewrite| rewrite(&text)))?;
                }
                let modified = from.metadata()?.modified()?;
                if entry.kind == Kind::Compiled || entry.status == Status::Ignored {
                    set_times(&to, long_before(modified))?;
                } else if file_types::is_cuda_source(path) || file_types::is_generator(path) {
                    sources.push((modified, to));
                } else {
                    set_times(&to, modified)?;
                }
            }
        }
        make_newest(sources)?;
        for other in self.folders().filter(|other| other.starts_with(folder) || folder.starts_with(other)) {
            if self.root.join(other).join(".git").exists() {
                let _ = git::mirror(&self.root.join(other), &place.join(other), None);
            }
        }
        Ok(copy)
    }

    /// `None` for a file that is to be copied. A compiled file is, even where the snapshot only links to it.
    fn link_target(&self, path: &Path, entry: &Entry) -> Option<PathBuf> {
        let target = self.root.join(path).read_link().ok()?;
        (entry.kind != Kind::Compiled || target != self.origin.join(path)).then_some(target)
    }

    /// Leads the paths in `text` that name the user's `folder` to its `copy`, and those that name the rest of a
    /// commit's repository to that commit's files.
    pub fn redirect_to_copy(&self, text: &str, folder: &Path, copy: &Path) -> String {
        let text = self.replace_folder(text, folder, copy);
        if self.revision.is_some() { self.redirect_paths(&text) } else { text }
    }

    /// The compiled files in `folder`.
    pub fn compiled_files<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.below(folder).filter(|(_, entry)| entry.kind == Kind::Compiled).map(|(path, _)| path)
    }

    /// Those of them that a project may have been given, such as a vendor's library.
    pub fn possibly_prebuilt<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.compiled_files(folder).filter(|path| !file_types::is_always_a_product(&self.root.join(path)))
    }

    /// The texts of the files in `folder` that say how it is built.
    pub fn build_files<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = String> {
        let says_how = |path: &&Path| {
            file_types::is_build_file(path) || path.ends_with("meson.build") || path.ends_with("setup.py")
        };
        let paths = self.below(folder).map(|(path, _)| path).filter(says_how);
        paths.filter_map(|path| std::fs::read_to_string(self.root.join(path)).ok())
    }
}

/// The copy can be written to, even if the original cannot.
pub(super) fn file_with_its_time(from: &Path, to: &Path) -> std::io::Result<()> {
    let original = from.metadata()?;
    std::fs::copy(from, to)?;
    std::fs::set_permissions(to, PermissionsExt::from_mode(original.permissions().mode() | 0o600))?;
    std::fs::File::open(to)?.set_modified(original.modified()?)
}

/// An empty file that an earlier build left to say that a step is done. What that step made is not copied.
fn is_stamp(path: &Path, entry: &Entry) -> bool {
    let is_code = file_types::is_c_family(path)
        || file_types::is_code_or_settings(path)
        || file_types::is_build_file(path);
    entry.kind == Kind::File && entry.status == Status::Ignored && entry.bytes == 0 && !is_code
}

/// Make goes by times. Whatever an earlier build may have made becomes the oldest, so that Make remakes all that
/// it has a rule for.
fn long_before(modified: SystemTime) -> SystemTime {
    modified.checked_sub(TEN_YEARS).unwrap_or(modified).max(SystemTime::UNIX_EPOCH + Duration::from_secs(1))
}

/// CUDA sources become the newest files, for the same reason. They and what may generate them keep their order.
fn make_newest(mut sources: Vec<(SystemTime, PathBuf)>) -> std::io::Result<()> {
    let Some((_, copied_last)) = sources.last() else { return Ok(()) };
    // A file server's clock may be a little behind this one.
    let mut time = SystemTime::now().min(changed_at(&copied_last.metadata()?));
    sources.sort();
    for equally_old in sources.chunk_by(|a, b| a.0 == b.0).rev() {
        equally_old.iter().try_for_each(|(_, path)| set_times(path, time))?;
        time -= Duration::from_nanos(100);
    }
    Ok(())
}

/// The time of access is cleared, so that it shows afterwards which files the build read.
fn set_times(path: &Path, modified: SystemTime) -> std::io::Result<()> {
    std::fs::File::open(path)?
        .set_times(FileTimes::new().set_modified(modified).set_accessed(SystemTime::UNIX_EPOCH))
}

fn changed_at(file: &std::fs::Metadata) -> SystemTime {
    use std::os::unix::fs::MetadataExt;
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}
