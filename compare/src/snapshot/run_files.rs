//! Chooses the files of a snapshot that a run is given, and so those that a bundle carries.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use walkdir::WalkDir;

use super::listing::{self, MOST_FILES_OF_DATA};
use super::{Kind, Snapshot, Status, file_types};
use crate::git;

/// Every run starts in a fresh copy, so what the program does not name is kept to this much.
const MOST_UNNAMED_BYTES: u64 = 200_000_000;

/// Who may get to see a bundle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// It is measured here and then deleted, so it may hold the user's private files.
    ThisMachine,
    /// It may be copied anywhere.
    Anyone,
}

/// What a program asks for. Paths are below `project`, which is below the snapshot's root.
pub struct Wanted<'a> {
    pub project: &'a Path,
    /// What `data` lists, with all that is in it.
    pub data: Vec<PathBuf>,
    /// The words of `run` that could be paths.
    pub words: Vec<PathBuf>,
    pub audience: Audience,
}

#[derive(Clone, Debug)]
pub struct RunFile {
    /// Where its content can be read.
    pub content: PathBuf,
    pub status: Status,
    /// Whether `data` or `run` names it.
    pub is_named: bool,
    /// Whether it is ignored, hidden and untracked, or outside the project.
    pub is_private: bool,
    pub is_compiled: bool,
    bytes: u64,
}

#[derive(Default)]
pub struct RunFiles {
    /// By their paths below the project. Links are followed.
    pub files: BTreeMap<PathBuf, RunFile>,
    /// A program may expect one to be there, even if it is empty.
    pub folders: BTreeSet<PathBuf>,
    /// The private files and folders that the audience is not given.
    pub withheld: BTreeSet<PathBuf>,
    /// The files and folders of which, for their size, a run gets only code and settings.
    pub too_large: BTreeSet<PathBuf>,
    /// What `data` lists and the snapshot lacks.
    pub missing: Vec<PathBuf>,
    /// What the program names and the commit lacks, and is taken from the user's checkout.
    pub borrowed: Vec<PathBuf>,
}

impl RunFile {
    /// Whether it is some file that lies about, such as a job's log, and says nothing about which build this is.
    pub fn is_incidental(&self, path: &Path) -> bool {
        self.status != Status::Tracked
            && !self.is_named
            && !self.is_compiled
            && !file_types::is_code_or_settings(path)
    }
}

impl Snapshot {
    pub fn run_files(&self, wanted: &Wanted) -> Result<RunFiles> {
        let mut chosen = RunFiles::default();
        self.add_unnamed(wanted, &mut chosen);
        chosen.keep_within_limit();
        for path in &wanted.data {
            let in_checkout = self.origin.join(wanted.project).join(path);
            match self.named(&wanted.project.join(path)) {
                Some(content) => self.add_named(path, &content, wanted, &mut chosen)?,
                // An input that the user keeps out of git serves every commit. Any other is a commit's own.
                None if in_checkout.exists() && !git::is_tracked(&in_checkout) => {
                    self.add_named(path, &in_checkout, wanted, &mut chosen)?;
                    chosen.borrowed.push(path.clone());
                }
                None => chosen.missing.push(path.clone()),
            }
        }
        for path in &wanted.words {
            let in_checkout = self.origin.join(wanted.project).join(path);
            if let Some(content) = self.named(&wanted.project.join(path)) {
                if content.is_file() {
                    self.add_named(path, &content, wanted, &mut chosen)?;
                }
            } else if in_checkout.is_file() {
                // Such as a benchmark's script that is newer than the commit.
                self.add_named(path, &in_checkout, wanted, &mut chosen)?;
                chosen.borrowed.push(path.clone());
            }
        }
        let RunFiles { files, folders, withheld, too_large, .. } = &mut chosen;
        let is_given =
            |path: &PathBuf| files.get(path).is_some_and(|file| file.is_named) || wanted.data.contains(path);
        withheld.retain(|path| !is_given(path) && !folders.contains(path));
        too_large.retain(|path| !is_given(path));
        Ok(chosen)
    }

    /// Where a file that the program names can be read. It may lie in a folder that snapshots leave out.
    fn named(&self, path: &Path) -> Option<PathBuf> {
        let original = self.origin.join(path);
        let is_left_out =
            |above: &Path| listing::is_left_out(&self.origin.join(above), above != path || original.is_dir());
        let is_never_listed = self.revision.is_none() || path.ancestors().any(is_left_out);
        let own = Some(self.root.join(path)).filter(|place| place.exists());
        own.or_else(|| self.find(&original))
            .or_else(|| (is_never_listed && original.exists()).then_some(original))
    }

    fn add_named(&self, path: &Path, content: &Path, wanted: &Wanted, chosen: &mut RunFiles) -> Result<()> {
        let is_kept = |found: &walkdir::DirEntry| found.depth() == 0 || found.file_name() != ".git";
        for found in WalkDir::new(content).follow_links(true).into_iter().filter_entry(is_kept) {
            let found = found?;
            let inside = found.path().strip_prefix(content)?;
            let place = super::without_dots(&path.join(inside));
            if found.file_type().is_dir() {
                chosen.folders.insert(place);
            } else if found.file_type().is_file() {
                let file = RunFile { is_named: true, ..self.describe(found.path()) };
                // Naming a folder does not give away a hidden file in it, such as `.env`.
                if file.is_private && file_types::is_hidden(inside) && wanted.audience == Audience::Anyone {
                    chosen.withheld.insert(place);
                } else {
                    chosen.files.insert(place, file);
                }
            }
        }
        Ok(())
    }

    fn add_unnamed(&self, wanted: &Wanted, chosen: &mut RunFiles) {
        let top = self.root.join(wanted.project);
        let mut walk = WalkDir::new(&top).min_depth(1).follow_links(true).into_iter();
        while let Some(found) = walk.next() {
            // A link may dangle or loop.
            let Ok(found) = found else { continue };
            let Ok(place) = found.path().strip_prefix(&top) else { continue };
            let is_folder = found.file_type().is_dir();
            let file = self.describe(found.path());
            let is_unwanted = listing::is_left_out(found.path(), is_folder)
                || is_folder && listing::is_installation(found.path())
                || found.file_name() == crate::matrix::FILE_NAME
                || file.is_compiled && file_types::is_always_a_product(found.path());
            let is_in_named_folder =
                || wanted.words.iter().any(|word| self.is_named_folder(word, place, wanted));
            let is_data_set = || {
                found.path_is_symlink()
                    && file.is_private
                    && WalkDir::new(found.path()).into_iter().nth(MOST_FILES_OF_DATA).is_some()
            };
            if is_unwanted {
                // It is no part of any run.
            } else if file.is_private && wanted.audience == Audience::Anyone && !is_in_named_folder() {
                chosen.withheld.insert(place.into());
            } else if is_folder && is_data_set() {
                chosen.too_large.insert(place.into());
            } else if is_folder {
                chosen.folders.insert(place.into());
                continue;
            } else if found.file_type().is_file() && std::fs::File::open(found.path()).is_ok() {
                chosen.files.insert(place.into(), file);
            }
            if is_folder {
                walk.skip_current_dir();
            }
        }
    }

    /// Whether `word` names a private folder that is or holds `place`. A word such as `python` or `tests` may name
    /// one of the project's own folders by chance, so that does not give away the ignored files in it.
    fn is_named_folder(&self, word: &Path, place: &Path, wanted: &Wanted) -> bool {
        let folder = self.root.join(wanted.project).join(word);
        let is_on_the_way = place.strip_prefix(word).is_ok_and(|inside| !file_types::is_hidden(inside));
        !word.as_os_str().is_empty() && is_on_the_way && folder.is_dir() && self.describe(&folder).is_private
    }

    /// What a path leads to, after any links.
    fn describe(&self, path: &Path) -> RunFile {
        let real = path.canonicalize().unwrap_or(path.into());
        // A large file is only linked to from the snapshot, and is listed all the same.
        let listed = [&self.root, &self.origin].into_iter().find_map(|top| {
            let below = real.strip_prefix(top).ok()?;
            Some((below, self.entries.get(below).filter(|entry| entry.kind != Kind::Elsewhere)?))
        });
        let status = listed.map_or(Status::Ignored, |(_, entry)| entry.status);
        let is_hidden = listed.is_some_and(|(below, _)| file_types::is_hidden(below));
        RunFile {
            is_private: status == Status::Ignored || status == Status::Untracked && is_hidden,
            is_compiled: listed
                .map_or_else(|| file_types::is_compiled(&real), |(_, entry)| entry.kind == Kind::Compiled),
            is_named: false,
            bytes: real.metadata().map_or(0, |file| file.len()),
            status,
            content: real,
        }
    }
}

impl RunFiles {
    /// Leaves out the data of the largest top-level entries. It goes by whole entries, since a program would run
    /// without complaint on half of a data set.
    fn keep_within_limit(&mut self) {
        let group_of = |path: &Path, file: &RunFile| (path.iter().next().map(PathBuf::from), file.is_private);
        let data = self.files.iter().filter(|(path, _)| !file_types::is_code_or_settings(path));
        let sizes = data.map(|(path, file)| (group_of(path, file), file.bytes)).into_grouping_map().sum();
        let mut total: u64 = sizes.values().sum();
        for (group, bytes) in
            sizes.into_iter().sorted_by_key(|(group, bytes)| (Reverse(*bytes), group.clone()))
        {
            if total <= MOST_UNNAMED_BYTES {
                break;
            }
            total -= bytes;
            self.files
                .retain(|path, file| group_of(path, file) != group || file_types::is_code_or_settings(path));
            self.too_large.extend(group.0);
        }
    }
}
