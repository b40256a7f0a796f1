//! Keeps a library's sources and local headers, under names that do not tell where they were.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use host::bundle::SUPPORT_SOURCES;
use itertools::Itertools;
use model::bundle::BuildInputs;
use model::files;

use super::job::Job;
use super::libraries::Linked;

/// Files larger than this are data, and are not kept with a result.
pub(super) const MAX_SOURCE_BYTES: u64 = 1_000_000;

/// The real paths of the files that were read to build a module, without those of the toolkit and
/// the system.
#[derive(Default)]
pub(super) struct FilesRead {
    /// The files of the shim and the probes.
    support: Vec<PathBuf>,
    /// The user's own files.
    pub users: Vec<PathBuf>,
}

/// The sources and headers that nvcc read for these builds of one library of benchmarks, sorted
/// into the user's and cuda-compare's own. They are kept for reproducers and patches, so the
/// toolkit's and the system's are left out.
pub(super) fn files_read(builds: &[&Linked]) -> FilesRead {
    let mut read = FilesRead::default();
    let Some(first) = builds.first() else {
        return read;
    };
    let job = first.job;
    let support = real_path(job, &job.module.support).unwrap_or_default();
    let foreign_folders = foreign_folders(builds, &support);
    let mut own_folders = job.module.include.clone();
    let source_folders = job
        .module
        .sources
        .iter()
        .filter_map(|source| source.parent());
    own_folders.extend(source_folders.map(PathBuf::from));

    let inputs = builds.iter().flat_map(|linked| &linked.inputs).unique();
    for path in inputs.filter_map(|path| real_path(job, path)).unique() {
        if path.starts_with(&support) {
            read.support.push(path);
        } else if deepest_holding(&own_folders, &path) >= deepest_holding(&foreign_folders, &path) {
            // The nearer folder decides, since a project may itself lie under /usr, or in a conda
            // environment.
            read.users.push(path);
        }
    }
    read
}

/// Resolves a path as the job's nvcc sees it. `None` if there is no such file.
fn real_path(job: &Job, path: &Path) -> Option<PathBuf> {
    job.nvcc.folder.join(path).canonicalize().ok()
}

/// The folders whose headers are not the user's, and so are not kept with a result: the toolkits,
/// the host compilers' prefixes, the cache and `/usr`. `support` is the folder of cuda-compare's
/// own C++ sources.
fn foreign_folders(builds: &[&Linked], support: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for Linked { job, .. } in builds {
        let tools = job.nvcc.tools;
        folders.extend(real_path(job, &tools.toolkit.root));
        if let Some(host) = &tools.host
            && let Some(compiler) = real_path(job, &host.path)
            && let Some(bin) = compiler.parent()
            && bin.ends_with("bin")
            && let Some(prefix) = bin.parent()
        {
            folders.push(prefix.into());
        }
    }
    // The shim's sources are in `CACHE/builds/sources/DIGEST`.
    if let Some(cache) = support.ancestors().nth(3) {
        folders.push(cache.into());
    }
    folders.extend(Path::new("/usr").canonicalize().ok());
    folders
}

/// The depth of the deepest of these folders that holds `path`. `None` if none does. The nearer
/// folder decides whether a header is the user's or the system's.
fn deepest_holding(folders: &[PathBuf], path: &Path) -> Option<usize> {
    folders
        .iter()
        .filter(|folder| path.starts_with(folder))
        .map(|folder| folder.components().count())
        .max()
}

/// Gives a module's files names that do not tell where they lie on this machine.
struct Namer<'a> {
    job: &'a Job<'a>,
    /// The real path of the folder with the shim's sources.
    support: PathBuf,
    /// The deepest folder that holds all of the user's files.
    users_top: Option<&'a Path>,
}

impl Namer<'_> {
    /// The name of a source file or folder in a result, which must not tell where it lies on this
    /// machine. cuda-compare's own sources lie in one fixed folder, and the user's in one that is
    /// named for their library. `None` for any other path.
    fn name(&self, path: &Path) -> Option<String> {
        let path = real_path(self.job, path)?;
        let name = match path.strip_prefix(&self.support) {
            Ok(below) => Path::new(SUPPORT_SOURCES).join(below),
            Err(_) => {
                Path::new(&self.job.module.name).join(path.strip_prefix(self.users_top?).ok()?)
            }
        };
        Some(name.display().to_string().trim_end_matches('/').to_owned())
    }
}

/// Says which files, flags and libraries one library of benchmarks was built from, and adds the
/// text of each file to `texts` under its name. The result keeps these, so that `repro` can write a
/// project that builds the library elsewhere.
pub(super) fn collect(builds: &[&Linked], texts: &mut BTreeMap<String, String>) -> BuildInputs {
    let Some(first) = builds.first() else {
        return BuildInputs::default();
    };
    let module = first.job.module;
    let read = files_read(builds);
    let namer = Namer {
        job: first.job,
        support: real_path(first.job, &module.support).unwrap_or_default(),
        users_top: files::common_folder(read.users.iter().map(|path| files::folder_of(path))),
    };

    let mut kept = Vec::new();
    for path in read.support.iter().chain(&read.users) {
        if let Some(name) = namer.name(path)
            && let Ok(text) = files::read_text(path, MAX_SOURCE_BYTES)
        {
            kept.push(name.clone());
            texts.insert(name, text);
        }
    }
    kept.sort();
    let include = builds
        .iter()
        .flat_map(|linked| linked.job.include_folders())
        .filter_map(|folder| namer.name(&folder));
    BuildInputs {
        files: kept,
        sources: module
            .sources
            .iter()
            .filter_map(|source| namer.name(source))
            .collect(),
        include: include.unique().collect(),
        flags: module.flags.clone(),
        libraries: module.libraries.clone(),
    }
}
