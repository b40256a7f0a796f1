//! Chooses the files of a snapshot that a run is given, and so those that a bundle carries.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use host::git;
use itertools::Itertools;
use model::files::without_dots;
use walkdir::{DirEntry, WalkDir};

use super::{GitStatus, Kind, ListedFile, Snapshot, file_types, listing};

/// Every run starts in a fresh copy, so what the program does not name is kept to this much.
const MAX_UNNAMED_BYTES: u64 = 200_000_000;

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

/// One file that a run is given.
#[derive(Clone, Debug)]
pub struct RunFile {
    /// Where its content can be read.
    pub content: PathBuf,
    pub status: GitStatus,
    /// Whether `data` or `run` names it.
    pub is_named: bool,
    /// Whether it is ignored, hidden and untracked, or outside the project.
    pub is_private: bool,
    pub is_compiled: bool,
    bytes: u64,
}

/// The files of a project that a run is given, and those that it is not.
#[derive(Default)]
pub struct RunFiles {
    /// The files, by their paths below the project. Links are followed.
    pub files: BTreeMap<PathBuf, RunFile>,
    /// The folders, since a program may expect one to be there even if it is empty.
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
    /// Whether it is some file that lies about, such as a job's log, and says nothing about which
    /// build this is.
    pub(crate) fn is_incidental(&self, path: &Path) -> bool {
        self.status != GitStatus::Tracked
            && !self.is_named
            && !self.is_compiled
            && !file_types::is_code_or_settings(path)
    }
}

/// What is done with a file or folder that the program does not name.
enum Decision {
    Give,
    /// It is no part of any run.
    Skip,
    /// It is private, and the bundle may leave this machine.
    Withhold,
    /// It is a data set that lies elsewhere.
    TooLarge,
}

/// The files below one top-level entry that are kept or dropped together for their size.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SizeGroup {
    top_entry: Option<PathBuf>,
    is_private: bool,
}

impl Snapshot {
    /// Chooses the files that a run gets: the project's own, as far as they are not private or too
    /// large, and all that the program names.
    pub fn run_files(&self, wanted: &Wanted) -> Result<RunFiles> {
        let mut chosen = RunFiles::default();
        self.add_unnamed(wanted, &mut chosen);
        chosen.keep_within_limit();
        for path in &wanted.data {
            self.add_data(path, wanted, &mut chosen)?;
        }
        // These are the words of its `run` command that could be paths.
        for path in &wanted.words {
            self.add_word(path, wanted, &mut chosen)?;
        }
        // A file that was left out at first, and then named, needs no warning.
        chosen.forget_omissions_that_are_named(wanted);
        Ok(chosen)
    }

    /// Gives a program's runs a file or folder that its `data` key lists, or notes that it is
    /// missing.
    fn add_data(&self, path: &Path, wanted: &Wanted, chosen: &mut RunFiles) -> Result<()> {
        let in_checkout = self.origin.join(wanted.project).join(path);
        if let Some(content) = self.find_named(&wanted.project.join(path)) {
            self.add_named(path, &content, wanted, chosen)?;
        } else if in_checkout.exists() && !git::is_tracked(&in_checkout) {
            // An input that the user keeps out of git serves every commit. Any other is a commit's
            // own.
            self.add_named(path, &in_checkout, wanted, chosen)?;
            chosen.borrowed.push(path.into());
        } else {
            chosen.missing.push(path.into());
        }
        Ok(())
    }

    /// Gives a program's runs the file that a word of its `run` command names, if there is such a
    /// file. The user then need not list it in `data`.
    fn add_word(&self, path: &Path, wanted: &Wanted, chosen: &mut RunFiles) -> Result<()> {
        let in_checkout = self.origin.join(wanted.project).join(path);
        if let Some(content) = self.find_named(&wanted.project.join(path)) {
            if content.is_file() {
                self.add_named(path, &content, wanted, chosen)?;
            }
        } else if in_checkout.is_file() {
            // This may be a benchmark's script that is newer than the commit.
            self.add_named(path, &in_checkout, wanted, chosen)?;
            chosen.borrowed.push(path.into());
        }
        Ok(())
    }

    /// Where a file that the program names can be read. `path` is below `origin`. The user's own
    /// file serves where no commit is being built, or where it lies in a folder that snapshots
    /// leave out.
    fn find_named(&self, path: &Path) -> Option<PathBuf> {
        let in_snapshot = self.root.join(path);
        if in_snapshot.exists() {
            return Some(in_snapshot);
        }
        let original = self.origin.join(path);
        // The commit may have the file under an earlier name.
        if let Some(found) = self.find(&original) {
            return Some(found);
        }
        let is_left_out = |above: &Path| {
            let is_folder = above != path || original.is_dir();
            listing::is_left_out(&self.origin.join(above), is_folder)
        };
        let original_may_serve = self.revision.is_none() || path.ancestors().any(is_left_out);
        if original_may_serve && original.exists() {
            Some(original)
        } else {
            None
        }
    }

    /// Gives a program's runs a file that its `data` or `run` key names, or a folder with all that
    /// is in it. `path` is its place below the project, and `content` is where it can be read.
    fn add_named(
        &self,
        path: &Path,
        content: &Path,
        wanted: &Wanted,
        chosen: &mut RunFiles,
    ) -> Result<()> {
        let walk = WalkDir::new(content).follow_links(true).into_iter();
        for found in walk.filter_entry(|found| found.depth() == 0 || found.file_name() != ".git") {
            let found = found?;
            let inside = found.path().strip_prefix(content)?;
            let place = without_dots(&path.join(inside));
            if found.file_type().is_dir() {
                chosen.folders.insert(place);
            } else if found.file_type().is_file() {
                let file = RunFile {
                    is_named: true,
                    ..self.describe(found.path())
                };
                // Naming a folder does not give away a hidden file in it, such as `.env`.
                if file.is_private
                    && file_types::is_hidden(inside)
                    && wanted.audience == Audience::Anyone
                {
                    chosen.withheld.insert(place);
                } else {
                    chosen.files.insert(place, file);
                }
            }
        }
        Ok(())
    }

    /// Walks the whole project, and adds what a run gets even though the program does not name it.
    /// A program may open files that neither its `data` key nor its `run` command mentions.
    fn add_unnamed(&self, wanted: &Wanted, chosen: &mut RunFiles) {
        let top = self.root.join(wanted.project);
        let mut walk = WalkDir::new(&top)
            .min_depth(1)
            .follow_links(true)
            .into_iter();
        while let Some(found) = walk.next() {
            // A link may dangle or loop.
            let Ok(found) = found else { continue };
            let Ok(place) = found.path().strip_prefix(&top) else {
                continue;
            };
            let is_folder = found.file_type().is_dir();
            let file = self.describe(found.path());
            match self.decide(&found, place, &file, wanted) {
                Decision::Give if is_folder => {
                    chosen.folders.insert(place.into());
                    continue;
                }
                Decision::Give => {
                    chosen.files.insert(place.into(), file);
                }
                Decision::Withhold => {
                    chosen.withheld.insert(place.into());
                }
                Decision::TooLarge => {
                    chosen.too_large.insert(place.into());
                }
                Decision::Skip => {}
            }
            // Nothing in a folder is given unless the folder is.
            if is_folder {
                walk.skip_current_dir();
            }
        }
    }

    /// Decides whether a program's runs get a file or folder of its project that neither its `data`
    /// key nor its `run` command names. Private files stay out of a bundle that may leave this
    /// machine. The entry lies at `place` below the project, and `file` describes it.
    fn decide(&self, found: &DirEntry, place: &Path, file: &RunFile, wanted: &Wanted) -> Decision {
        let path = found.path();
        let is_folder = found.file_type().is_dir();
        // A Python environment or a toolkit works only where it was installed, and objects and CUDA
        // executables are left over from an earlier build.
        if listing::is_left_out(path, is_folder)
            || (is_folder && listing::is_installation(path))
            || found.file_name() == model::files::MATRIX_NAME
            || (file.is_compiled && file_types::is_always_a_product(path))
        {
            return Decision::Skip;
        }
        if file.is_private
            && wanted.audience == Audience::Anyone
            && !wanted
                .words
                .iter()
                .any(|word| self.is_named_folder(word, place, wanted))
        {
            return Decision::Withhold;
        }
        // A link to a folder of very many files is taken for a data set.
        if is_folder && found.path_is_symlink() && file.is_private && listing::is_data_set(path) {
            return Decision::TooLarge;
        }
        if is_folder || (found.file_type().is_file() && std::fs::File::open(path).is_ok()) {
            Decision::Give
        } else {
            Decision::Skip
        }
    }

    /// Whether `word`, of a program's `run` command, names a private folder, such as one that git
    /// ignores, that is or holds `place`. The bundle then carries `place` although it is private. A
    /// word such as `python` or `tests` may name one of the project's own folders by chance, so
    /// that does not give away the ignored files in it.
    fn is_named_folder(&self, word: &Path, place: &Path, wanted: &Wanted) -> bool {
        let folder = self.root.join(wanted.project).join(word);
        let holds_place = place
            .strip_prefix(word)
            .is_ok_and(|inside| !file_types::is_hidden(inside));
        !word.as_os_str().is_empty()
            && holds_place
            && folder.is_dir()
            && self.describe(&folder).is_private
    }

    /// Describes what a path leads to, after any links, for deciding whether a bundle may carry it.
    /// What the snapshot does not list counts as ignored, and so as private.
    fn describe(&self, path: &Path) -> RunFile {
        let real = path.canonicalize().unwrap_or(path.into());
        let mut status = GitStatus::Ignored;
        let mut is_hidden = false;
        let is_compiled = if let Some((below, entry)) = self.entry_at(&real) {
            status = entry.status;
            is_hidden = file_types::is_hidden(below);
            entry.kind == Kind::Compiled
        } else {
            file_types::is_compiled(&real)
        };
        // A hidden file that git does not track, such as `.env`, is private too.
        RunFile {
            is_private: status == GitStatus::Ignored
                || (status == GitStatus::Untracked && is_hidden),
            is_compiled,
            is_named: false,
            bytes: real.metadata().map_or(0, |file| file.len()),
            status,
            content: real,
        }
    }

    /// The path below `root` and the entry of the file at a real path. That may lie in the user's
    /// folder too, since a large file is only linked to from the snapshot.
    fn entry_at<'p>(&self, real: &'p Path) -> Option<(&'p Path, &ListedFile)> {
        // `Elsewhere` marks a folder that the snapshot does not hold, such as a Python environment.
        for top in [&self.root, &self.origin] {
            if let Ok(below) = real.strip_prefix(top)
                && let Some(entry) = self.entries.get(below)
                && entry.kind != Kind::Elsewhere
            {
                return Some((below, entry));
            }
        }
        None
    }
}

impl SizeGroup {
    fn of(path: &Path, file: &RunFile) -> Self {
        Self {
            top_entry: path.iter().next().map(PathBuf::from),
            is_private: file.is_private,
        }
    }
}

impl RunFiles {
    /// Leaves out the data of the project's largest top-level entries until the rest is within the
    /// limit, since every run starts in a fresh copy of these files. It goes by whole entries,
    /// since a program would run without complaint on half of a data set.
    fn keep_within_limit(&mut self) {
        let mut sizes: BTreeMap<SizeGroup, u64> = BTreeMap::new();
        for (path, file) in &self.files {
            if !file_types::is_code_or_settings(path) {
                *sizes.entry(SizeGroup::of(path, file)).or_default() += file.bytes;
            }
        }
        let mut total: u64 = sizes.values().sum();
        for (group, bytes) in sizes
            .into_iter()
            .sorted_by_key(|(_, bytes)| Reverse(*bytes))
        {
            if total <= MAX_UNNAMED_BYTES {
                break;
            }
            total -= bytes;
            self.files.retain(|path, file| {
                SizeGroup::of(path, file) != group || file_types::is_code_or_settings(path)
            });
            self.too_large.extend(group.top_entry);
        }
    }

    /// Takes out of `withheld` and `too_large` what a run gets after all, since the program names
    /// it. The user is warned of what is in those two lists.
    fn forget_omissions_that_are_named(&mut self, wanted: &Wanted) {
        let mut named: BTreeSet<&PathBuf> = wanted.data.iter().collect();
        named.extend(
            self.files
                .iter()
                .filter(|(_, file)| file.is_named)
                .map(|(path, _)| path),
        );
        self.withheld
            .retain(|path| !named.contains(path) && !self.folders.contains(path));
        self.too_large.retain(|path| !named.contains(path));
    }
}
