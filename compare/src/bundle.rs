//! A folder of built cells plus the executable: all that a GPU machine needs.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use machine_code::elf;
use model::bundle::Manifest;
use model::error::bad_input;
use model::files;
use model::stored::Stored;
use rayon::prelude::*;
use tempfile::TempDir;

use crate::executable;

const MANIFEST: &str = "bundle.json";
/// Where the header, the shim and the probes stand among the sources.
pub const SUPPORT_SOURCES: &str = "cuda-compare";
/// From `cells/TOOLKIT/FLAGS/` to that toolkit's libraries. No flag set's name has an `@`.
pub const LIBRARY_PATH: &str = "$ORIGIN/../@lib";

#[derive(Clone)]
pub struct Bundle {
    pub root: PathBuf,
    pub manifest: Manifest,
}

impl Bundle {
    pub fn is_at(path: &Path) -> bool {
        path.join(MANIFEST).is_file()
    }

    pub fn open(root: &Path) -> Result<Self> {
        if !Self::is_at(root) {
            return Err(bad_input!(
                "{} is not a bundle: it has no {MANIFEST}. Make one with `cuda-compare build -o BUNDLE`",
                root.display()
            ));
        }
        let path = root.join(MANIFEST);
        let manifest = Manifest::parse(&files::read_text(&path, files::DATA_LIMIT)?, &path)?;
        manifest.files.par_iter().try_for_each(|(name, digest)| {
            let state = match files::file_digest(&root.join(name)) {
                Ok(found) if found == *digest => return Ok(()),
                Ok(_) => "is not the file that was built",
                Err(_) => "is missing",
            };
            Err(bad_input!("{} {state}; copy or build the bundle again", root.join(name).display()))
        })?;
        Ok(Self { root: fs_err::canonicalize(root)?, manifest })
    }
}

/// A bundle being written beside its destination, which it replaces only once it is whole.
pub struct Staging {
    scratch: TempDir,
    destination: PathBuf,
    /// The SHA-256 of each file.
    files: BTreeMap<String, String>,
    /// Like `files`, but without what differs between two builds of the same code.
    identities: BTreeMap<String, String>,
    /// The first file with each SHA-256 and mode.
    by_content: HashMap<(String, u32), PathBuf>,
}

impl Staging {
    pub fn new(destination: &Path) -> Result<Self> {
        let ours = |entry: std::io::Result<std::fs::DirEntry>| {
            entry.is_ok_and(|entry| {
                [MANIFEST, executable::NAME, "cells"].iter().any(|name| entry.file_name() == *name)
            })
        };
        let replaceable = |mut entries: std::fs::ReadDir| match Bundle::is_at(destination) {
            true => entries.all(ours),
            false => entries.next().is_none(),
        };
        if destination.exists() && !destination.read_dir().is_ok_and(replaceable) {
            return Err(bad_input!(
                "{} holds files that are not a bundle's; move them, or name another folder",
                destination.display()
            ));
        }
        let destination = destination.canonicalize().or_else(|_| std::path::absolute(destination))?;
        let folder = files::folder_of(&destination);
        fs_err::create_dir_all(folder)?;
        let scratch = tempfile::Builder::new().prefix(".cuda-compare-").tempdir_in(folder);
        let scratch = scratch.with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self {
            scratch,
            destination,
            files: BTreeMap::new(),
            identities: BTreeMap::new(),
            by_content: HashMap::new(),
        })
    }

    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    /// Returns the file's SHA-256. It is copied, since a link would let a change to the bundle reach the original.
    pub fn add(&mut self, name: &str, source: &Path) -> Result<String> {
        self.add_with(name, |path| fs_err::copy(source, path).map(drop))
    }

    /// Adds `text` in the place of the file `original`.
    pub fn add_text(&mut self, name: &str, text: &str, original: &Path) -> Result<String> {
        self.add_with(name, |path| {
            fs_err::write(path, text)?;
            fs_err::set_permissions(path, original.metadata()?.permissions())
        })
    }

    fn add_with(&mut self, name: &str, write: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<String> {
        if let Some(digest) = self.files.get(name) {
            return Ok(digest.clone());
        }
        let path = self.root().join(name);
        fs_err::create_dir_all(files::folder_of(&path))?;
        write(&path)?;
        let digest = files::file_digest(&path)?;
        self.identities.insert(name.into(), elf::loaded_digest(&path).unwrap_or(digest.clone()));
        self.files.insert(name.into(), digest.clone());
        Ok(digest)
    }

    /// Makes a file a hard link to an earlier one with the same content, since commits have most files in common.
    /// This is only for files that are copied before use: a loader takes two links for one library.
    pub fn share(&mut self, name: &str) -> Result<()> {
        let path = self.root().join(name);
        let content = (self.files[name].clone(), path.metadata()?.permissions().mode());
        let first = self.by_content.entry(content).or_insert_with(|| path.clone());
        let link = self.scratch.path().join("link");
        if *first != path && std::fs::hard_link(first, &link).is_ok() {
            fs_err::rename(link, &path)?;
        }
        Ok(())
    }

    /// Keeps a file from counting when one build is told from another.
    pub fn disregard(&mut self, name: &str) {
        self.identities.remove(name);
    }

    pub fn identity(&self, name: &str) -> Option<&String> {
        self.identities.get(name)
    }

    /// The names and identities of the files in a folder of the bundle, at any depth.
    pub fn identities_in(&self, folder: &str) -> impl Iterator<Item = (&String, &String)> {
        let start = format!("{folder}/");
        self.identities.range(start.clone()..).take_while(move |(name, _)| name.starts_with(&start))
    }

    pub fn finish(self, mut manifest: Manifest) -> Result<Bundle> {
        let root = self.root();
        let pythons = manifest.contents.programs.iter().flat_map(|program| program.cells.values());
        let layers = pythons.flat_map(|installed| &installed.python).flat_map(|python| &python.layers);
        let files = self.identities.iter().flat_map(|(name, identity)| [name, identity]);
        manifest.digest = files::digest(files.chain(layers.map(|layer| &layer.key)));
        manifest.files = self.files;
        manifest.save(&root.join(MANIFEST))?;
        fs_err::copy(executable::PATH, root.join(executable::NAME))?;
        fs_err::set_permissions(root.join(executable::NAME), std::fs::Permissions::from_mode(0o755))?;
        files::replace_folder(&root, &self.destination, &self.scratch.path().join("old"))?;
        Ok(Bundle { root: fs_err::canonicalize(self.destination)?, manifest })
    }
}
