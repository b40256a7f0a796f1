//! Keeps a library's sources and local headers, under names that do not tell where they were.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use model::bundle::Ingredients;
use model::files;

use super::libraries::Linked;
use crate::bundle::SUPPORT_SOURCES;

/// Files larger than this are data, and are not kept with a result.
pub const SIZE_LIMIT: u64 = 1_000_000;

/// What was read to build one module in every variant: the shim's files, and the user's.
pub fn read_for(built: &[&Linked]) -> [Vec<PathBuf>; 2] {
    let Some(job) = built.first().map(|linked| linked.job) else { return Default::default() };
    let (module, real) = (job.module, |path: &Path| job.nvcc.folder.join(path).canonicalize().ok());
    let read = built.iter().flat_map(|linked| &linked.inputs).unique().filter_map(|path| real(path)).unique();

    let support = real(&module.support).unwrap_or_default();
    let toolkits = built.iter().map(|linked| linked.job.nvcc.tools.toolkit.root.as_path());
    let cache = support.ancestors().nth(3);
    let hosts = built.iter().filter_map(|linked| real(&linked.job.nvcc.tools.host.as_ref()?.path));
    let hosts = hosts
        .filter_map(|compiler| Some(compiler.parent().filter(|it| it.ends_with("bin"))?.parent()?.into()));
    let foreign =
        toolkits.chain(cache).chain([Path::new("/usr")]).filter_map(real).chain(hosts).collect_vec();
    // A project may itself lie under /usr, or in a conda environment.
    let own_folders = module
        .sources
        .iter()
        .filter_map(|source| source.parent())
        .chain(module.include.iter().map(PathBuf::as_path));
    let own_folders = own_folders.collect_vec();
    let is_local = |path: &PathBuf| {
        let depth = |folder: &Path| path.starts_with(folder).then(|| folder.components().count());
        own_folders.iter().filter_map(|it| depth(it)).max() >= foreign.iter().filter_map(|it| depth(it)).max()
    };
    let (ours, others): (Vec<PathBuf>, Vec<PathBuf>) = read.partition(|path| path.starts_with(&support));
    [ours, others.into_iter().filter(is_local).collect()]
}

/// Adds those files to `texts`.
pub fn collect(built: &[&Linked], texts: &mut BTreeMap<String, String>) -> Ingredients {
    let Some(job) = built.first().map(|linked| linked.job) else { return Ingredients::default() };
    let (module, real) = (job.module, |path: &Path| job.nvcc.folder.join(path).canonicalize().ok());
    let ([ours, theirs], support) = (read_for(built), real(&module.support).unwrap_or_default());
    let top = files::common_folder(theirs.iter().map(|it| files::folder_of(it)));

    let name = |path: &Path| {
        let path = real(path)?;
        let (prefix, top) =
            if path.starts_with(&support) { (SUPPORT_SOURCES, &*support) } else { (&module.name[..], top?) };
        Some(
            Path::new(prefix)
                .join(path.strip_prefix(top).ok()?)
                .display()
                .to_string()
                .trim_end_matches('/')
                .to_owned(),
        )
    };
    let mut kept = Vec::new();
    for path in ours.iter().chain(&theirs) {
        if let (Some(name), Ok(text)) = (name(path), files::read_text(path, SIZE_LIMIT)) {
            kept.push(name.clone());
            texts.insert(name, text);
        }
    }
    let include =
        built.iter().flat_map(|linked| linked.job.include_folders()).filter_map(|folder| name(&folder));
    Ingredients {
        files: kept.into_iter().sorted().collect(),
        sources: module.sources.iter().filter_map(|source| name(source)).collect(),
        include: include.unique().collect(),
        flags: module.flags.clone(),
        libraries: module.libraries.clone(),
    }
}
