//! Reads the generated code of everything that was built, through the cache.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use machine_code::{Cuobjdump, Side, elf};
use model::cell::CellId;
use model::code::{self, Build, Code};
use model::cuda::Version;
use model::design::Design;
use model::files;
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toolkits::{Store, Toolkit};

use super::cost::Cost;

/// Changes when the same binary would be read differently.
const METHOD: &str = "3";

/// A linked file, and what is known of how it was made.
#[derive(Clone)]
pub struct LinkedFile {
    /// What it is called in every cell.
    pub library: String,
    pub cells: Vec<CellId>,
    pub path: PathBuf,
    /// Absent for a file that was built elsewhere.
    pub toolkit: Option<Toolkit>,
    pub cost: Option<Cost>,
}

/// A toolkit whose tools can read a file from elsewhere: if it can be had, the one that built it.
pub fn toolkit_for(binary: &Path, store: &Store) -> Result<Toolkit> {
    let built_by = machine_code::embedded(binary)?.compilers.last().copied().unwrap_or(Version::new(12, 4));
    let newer = store.installed().into_iter().filter(|toolkit| toolkit.version >= built_by);
    match newer.min_by_key(|toolkit| toolkit.version.release()) {
        Some(toolkit) => Ok(toolkit),
        None => Ok(store
            .toolkit(built_by)
            .or_else(|error| store.toolkit(Version::new(built_by.major.max(12), 9)).map_err(|_| error))?),
    }
}

pub fn cuobjdump(toolkit: &Toolkit) -> Cuobjdump {
    let (toolkit, is_wrapped) = (toolkit.clone(), !toolkit.wrapper.is_empty());
    let (release, command) = (toolkit.version, Box::new(move || toolkit.command("cuobjdump")));
    Cuobjdump { release, command, is_wrapped, after_exit: crate::interrupt::await_after }
}

/// Where the code of a file that was read here can be found again, by the file's SHA-256.
pub fn remembered(store: &Store, digest: &str) -> PathBuf {
    store.cache_dir().join("builds/binaries").join(digest)
}

struct Read<'a> {
    file: &'a LinkedFile,
    cuobjdump: Cuobjdump,
    key: String,
    binary: code::Binary,
}

/// A file that cannot be read gives a note and no findings; its timings are still worth having.
pub fn inspect(
    linked_files: &[LinkedFile],
    design: &Design,
    is_to_be_timed: bool,
    store: &Store,
) -> (Code, Vec<String>) {
    let shelf = store.cache_dir().join("builds/code");
    let attempts: Vec<_> = linked_files
        .par_iter()
        .map(|file| read(file, store, &shelf).map_err(|error| (file, error)))
        .collect();
    let (read, failed): (Vec<Read>, Vec<_>) = attempts.into_iter().partition_result();
    let note = |(file, error): (&LinkedFile, _)| {
        format!("the code of {} could not be read: {error:#}", file.library)
    };

    let mut builds: Vec<(Build, &Read)> = Vec::new();
    for read in &read {
        let LinkedFile { library, cells, cost, .. } = read.file;
        let cost = cost.as_ref().filter(|it| !it.is_partial);
        let build = |cell: &CellId| Build {
            cell: cell.clone(),
            library: library.clone(),
            binary: read.binary.clone(),
            seconds: cost.map(|it| it.seconds),
            cpu_seconds: cost.map(|it| it.cpu_seconds),
            peak_bytes: cost.map(|it| it.peak_bytes),
        };
        builds.extend(cells.iter().map(|cell| (build(cell), read)));
    }
    let by_name: HashMap<_, _> = builds.iter().map(|it| ((&it.0.cell, &it.0.library[..]), it)).collect();
    let pairs =
        design.pairs().into_iter().cartesian_product(linked_files.iter().map(|it| &it.library[..]).unique());
    let pairs = pairs.filter_map(|(pair, library)| {
        Some([*by_name.get(&(pair.baseline, library))?, *by_name.get(&(pair.cell, library))?])
    });
    let diffs = pairs.collect_vec().into_par_iter().map(|sides| {
        let key =
            files::digest(sides.iter().flat_map(|(build, read)| [&*build.cell, &build.library, &read.key]));
        let [old, new] =
            sides.map(|(build, read)| Side { cuobjdump: &read.cuobjdump, path: &read.file.path, build });
        cached(&shelf, &format!("{key}-{is_to_be_timed}"), || {
            machine_code::changed_kernels(old, new, is_to_be_timed)
        })
        .map_err(|error| (sides[1].1.file, error))
    });
    let (diffs, not_diffed): (Vec<_>, Vec<_>) = diffs.collect::<Vec<_>>().into_iter().partition_result();
    let (diffs, failed) = (diffs.concat(), failed.into_iter().chain(not_diffed));
    let builds = builds.into_iter().map(|(build, _)| build).collect();
    (Code { builds, diffs, ..Code::default() }, failed.map(note).unique().collect())
}

fn read<'a>(file: &'a LinkedFile, store: &Store, shelf: &Path) -> Result<Read<'a>> {
    let toolkit = file.toolkit.clone().map_or_else(|| toolkit_for(&file.path, store), Ok)?;
    let cuobjdump = cuobjdump(&toolkit);
    let log = file.cost.as_ref().map_or("", |cost| &cost.log);
    // Two links of the same objects differ in the names of temporary files, which are no part of what is read.
    let content = elf::loaded_digest(&file.path).or_else(|_| files::file_digest(&file.path))?;
    let content = files::digest([content, file.path.metadata()?.len().to_string()]);
    remember(&file.path, &content, store)?;

    let key = files::digest([env!("CARGO_PKG_VERSION"), METHOD, &content, log]);
    let binary = cached(shelf, &key, || machine_code::read(&cuobjdump, &file.path, log))?;
    Ok(Read { file, cuobjdump, key, binary })
}

/// Keeps one copy of each `content`, for a reproducer that is written after the bundle has gone.
fn remember(binary: &Path, content: &str, store: &Store) -> Result<()> {
    let copy = remembered(store, &format!("content-{content}"));
    if !copy.exists() {
        files::write_whole(&copy, |file| {
            Ok(std::io::copy(&mut fs_err::File::open(binary)?, file).map(drop)?)
        })?;
    }
    let link = remembered(store, &files::file_digest(binary)?);
    let _ = std::fs::remove_file(&link);
    let _ = std::os::unix::fs::symlink(copy, link);
    Ok(())
}

fn cached<T: Serialize + DeserializeOwned>(
    shelf: &Path,
    key: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let path = shelf.join(format!("{key}.json"));
    if let Some(known) = files::read_json(&path) {
        return Ok(known);
    }
    let made = make()?;
    files::write_json(&path, &made)?;
    Ok(made)
}
