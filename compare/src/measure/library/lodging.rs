//! The processes that hold the members of a round: one each, or one for all, which spares their contexts.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use launch_probe::protocol::Request;
use machine_code::elf;
use model::bundle::Library;
use model::cell::{Cell, Participant};

use crate::bundle::LIBRARY_PATH;
use crate::measure::round::Site;
use crate::worker::{Worker, WorkerSpec};

pub type Place<'a> = (Participant, &'a Cell);

/// Each falls back on the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Lodging {
    /// One process holds all. Until that has worked, nothing that goes wrong in it is a cell's fault.
    Shared {
        has_worked: bool,
    },
    Apart,
    /// The GPU holds one process at a time.
    OneAfterAnother,
}

impl Lodging {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Shared { .. })
    }
}

/// Whether each would run in one process as it does in its own.
pub fn can_share(site: &Site, library: &Library, places: &[Place]) -> bool {
    let paths = places.iter().map(|(_, cell)| path(site, library, cell)).unique().collect_vec();
    // A process has one library of each name, such as libcudart.so.12.
    let shelf = LIBRARY_PATH.trim_start_matches("$ORIGIN/");
    let carried = paths.iter().flat_map(|it| it.with_file_name(shelf).read_dir());
    let carried = carried.flatten().flatten().into_group_map_by(|file| file.file_name());
    let content = |file: &std::fs::DirEntry| model::files::file_digest(&file.path()).ok();
    places.len() > 1
        && places.iter().map(|(_, cell)| &cell.env).all_equal()
        && !paths.iter().any(|it| elf::has_process_wide_variables(it))
        && carried.values().all(|files| {
            let files = files.iter().unique_by(|it| it.path().canonicalize().ok()).collect_vec();
            files.len() == 1 || files.into_iter().map(content).all_equal()
        })
}

/// The workers, which start when they are first needed.
pub struct Processes<'a> {
    site: &'a Site<'a>,
    library: &'a Library,
    /// The members that each holds.
    holds: Vec<Vec<&'a Place<'a>>>,
    workers: Vec<Option<Worker>>,
}

impl<'a> Processes<'a> {
    pub fn new(site: &'a Site<'a>, library: &'a Library, places: &'a [Place<'a>], lodging: Lodging) -> Self {
        let holds = match lodging.is_shared() {
            // The control is a copy, which finds the libraries that it needs only where they are loaded already.
            true => vec![places.iter().sorted_by_key(|(name, _)| name.is_control).collect()],
            false => places.iter().map(|place| vec![place]).collect_vec(),
        };
        Self { site, library, workers: holds.iter().map(|_| None).collect(), holds }
    }

    pub fn start(&mut self, member: &Participant) -> std::io::Result<()> {
        let (site, (process, _)) = (self.site, self.find(member));
        if self.workers[process].is_some() {
            return Ok(());
        }
        let mut paths = Vec::new();
        for (_, cell) in &self.holds[process] {
            let own = path(site, self.library, cell);
            // A file is loaded only once.
            paths.push(if paths.contains(&own) { copy(&own, site.scratch)? } else { own });
        }
        self.workers[process] = Some(Worker::start(&WorkerSpec {
            libraries: &paths.iter().map(PathBuf::as_path).collect_vec(),
            env: site.env_for(self.holds[process][0].1),
            cpu: site.cpu,
            patience: site.bundle.manifest.timeout.0,
        })?);
        Ok(())
    }

    pub fn library(&self) -> &'a Library {
        self.library
    }

    /// Those that run already go on with this library in place of their last.
    pub fn turn_to(&mut self, library: &'a Library) {
        if std::mem::replace(&mut self.library, library).name == library.name {
            return;
        }
        for (worker, held) in self.workers.iter_mut().zip(&self.holds) {
            for (index, (_, cell)) in held.iter().enumerate() {
                worker
                    .iter_mut()
                    .for_each(|it| it.send(index, &Request::Load(path(self.site, library, cell))));
            }
        }
    }

    /// The member's worker, and the number of its library there.
    pub fn of(&mut self, member: &Participant) -> Option<(&mut Worker, usize)> {
        let (process, library) = self.find(member);
        Some((self.workers[process].as_mut()?, library))
    }

    pub fn end(&mut self, member: &Participant) {
        let (process, _) = self.find(member);
        self.workers[process] = None;
    }

    pub fn ids(&self) -> Vec<u32> {
        self.workers.iter().flatten().map(Worker::id).collect()
    }

    fn find(&self, member: &Participant) -> (usize, usize) {
        let found = self
            .holds
            .iter()
            .enumerate()
            .find_map(|(process, all)| Some((process, all.iter().position(|(name, _)| name == member)?)));
        found.expect("every member has a process")
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        self.workers.iter_mut().flatten().for_each(Worker::kill);
    }
}

fn path(site: &Site, library: &Library, cell: &Cell) -> PathBuf {
    site.bundle.root.join(library.paths.get(&cell.id).map_or("", String::as_str))
}

fn copy(library: &Path, scratch: &Path) -> std::io::Result<PathBuf> {
    let copy = scratch.join(model::files::digest([format!("{library:?}")]) + ".so");
    if !copy.exists() {
        fs_err::copy(library, &copy)?;
    }
    Ok(copy)
}
