//! A folder of built cells plus the executable: all that a GPU machine needs.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::Permissions;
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
/// The folder that the header, the shim and the probes are listed under, among a bundle's sources.
pub const SUPPORT_SOURCES: &str = "cuda-compare";
/// The search path that leads from `cells/TOOLKIT/FLAGS/` to that toolkit's libraries. It cannot
/// clash with a flag set's folder, since no flag set's name has an `@`.
pub const LIBRARY_PATH: &str = "$ORIGIN/../@lib";

/// A bundle on disk.
#[derive(Clone)]
pub struct Bundle {
    pub root: PathBuf,
    pub manifest: Manifest,
}

impl Bundle {
    /// Whether the folder at `path` has a bundle's manifest.
    pub fn is_at(path: &Path) -> bool {
        path.join(MANIFEST).is_file()
    }

    /// Reads a bundle's manifest, and checks that each of its files is the one that was built.
    pub fn open(root: &Path) -> Result<Self> {
        if !Self::is_at(root) {
            return Err(bad_input!(
                "{} is not a bundle: it has no {MANIFEST}. Make one with `cuda-compare build -o BUNDLE`",
                root.display()
            ));
        }
        let path = root.join(MANIFEST);
        let manifest = Manifest::parse(&files::read_text(&path, files::DATA_LIMIT)?, &path)?;
        manifest
            .files
            .par_iter()
            .try_for_each(|(name, digest)| check_file(&root.join(name), digest))?;
        Ok(Self {
            root: fs_err::canonicalize(root)?,
            manifest,
        })
    }
}

/// Fails unless a bundle's file is there, and has the SHA-256 that the manifest gives.
fn check_file(path: &Path, digest: &str) -> Result<()> {
    let state = match files::file_digest(path) {
        Ok(found) if found == digest => return Ok(()),
        Ok(_) => "is not the file that was built",
        Err(_) => "is missing",
    };
    Err(bad_input!(
        "{} {state}; copy or build the bundle again",
        path.display()
    ))
}

/// Whether replacing `folder` would lose nothing of the user's: it is empty, or holds only a
/// bundle.
fn is_replaceable(folder: &Path) -> bool {
    let Ok(mut entries) = folder.read_dir() else {
        return false;
    };
    if !Bundle::is_at(folder) {
        return entries.next().is_none();
    }
    let own_names = [MANIFEST, executable::NAME, "cells"].map(OsStr::new);
    entries.all(|entry| entry.is_ok_and(|entry| own_names.contains(&&*entry.file_name())))
}

/// A bundle being written beside its destination, which it replaces only once it is whole.
pub struct Staging {
    scratch: TempDir,
    destination: PathBuf,
    /// The SHA-256 of each file.
    files: BTreeMap<String, String>,
    /// A digest of each file that leaves out what differs between two builds of the same code.
    identities: BTreeMap<String, String>,
    /// The first shared file with each content.
    by_content: HashMap<Content, PathBuf>,
}

/// What two files must have in common for one to be a hard link to the other.
#[derive(PartialEq, Eq, Hash)]
struct Content {
    digest: String,
    mode: u32,
}

impl Staging {
    /// Begins a bundle in a scratch folder beside `destination`, which it replaces only once it is
    /// whole. It fails if `destination` holds anything but an earlier bundle.
    pub fn new(destination: &Path) -> Result<Self> {
        if destination.exists() && !is_replaceable(destination) {
            return Err(bad_input!(
                "{} holds files that are not a bundle's; move them, or name another folder",
                destination.display()
            ));
        }
        let destination = destination
            .canonicalize()
            .or_else(|_| std::path::absolute(destination))?;
        let folder = files::folder_of(&destination);
        fs_err::create_dir_all(folder)?;
        let scratch = tempfile::Builder::new()
            .prefix(".cuda-compare-")
            .tempdir_in(folder)
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self {
            scratch,
            destination,
            files: BTreeMap::new(),
            identities: BTreeMap::new(),
            by_content: HashMap::new(),
        })
    }

    /// The folder that holds the bundle until it is finished.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    /// Adds the file `source` under `name`, and returns its SHA-256. It is copied, since a link
    /// would let a change to the bundle reach the original.
    pub fn add(&mut self, name: &str, source: &Path) -> Result<String> {
        self.add_with(name, |path| fs_err::copy(source, path).map(drop))
    }

    /// Adds `text` under `name`, with the permissions of the file `original` that it stands for.
    /// Returns its SHA-256.
    pub fn add_text(&mut self, name: &str, text: &str, original: &Path) -> Result<String> {
        self.add_with(name, |path| {
            fs_err::write(path, text)?;
            fs_err::set_permissions(path, original.metadata()?.permissions())
        })
    }

    /// Has `write` make the file `name`, unless the bundle has it already. Returns its SHA-256. The
    /// manifest lists that, so that a damaged copy is noticed. A second digest, the file's
    /// identity, leaves out what differs between two builds of the same code.
    fn add_with(
        &mut self,
        name: &str,
        write: impl FnOnce(&Path) -> std::io::Result<()>,
    ) -> Result<String> {
        if let Some(digest) = self.files.get(name) {
            return Ok(digest.clone());
        }
        let path = self.root().join(name);
        fs_err::create_dir_all(files::folder_of(&path))?;
        write(&path)?;
        let digest = files::file_digest(&path)?;
        let identity = elf::loaded_digest(&path).unwrap_or(digest.clone());
        self.identities.insert(name.into(), identity);
        self.files.insert(name.into(), digest.clone());
        Ok(digest)
    }

    /// Makes a bundle smaller by turning a file into a hard link to an earlier one with the same
    /// content, since commits have most files in common. This is only for files that are copied
    /// before use: the dynamic loader would take two links to one file for the same library.
    pub fn share(&mut self, name: &str) -> Result<()> {
        let path = self.root().join(name);
        let content = Content {
            digest: self.files[name].clone(),
            mode: path.metadata()?.permissions().mode(),
        };
        let first = self
            .by_content
            .entry(content)
            .or_insert_with(|| path.clone());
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

    /// A digest of the file `name` that is the same for two builds of the same code.
    pub fn identity(&self, name: &str) -> Option<&String> {
        self.identities.get(name)
    }

    /// The names of the files in a folder of the bundle, at any depth, each with a digest that is
    /// the same for two builds of the same code. They show whether two cells built the same thing.
    pub fn identities_in(&self, folder: &str) -> impl Iterator<Item = (&String, &String)> {
        let start = format!("{folder}/");
        self.identities
            .range(start.clone()..)
            .take_while(move |(name, _)| name.starts_with(&start))
    }

    /// Adds the manifest and this executable, and moves the bundle to its destination. With the
    /// executable, a GPU machine needs nothing else installed to measure it.
    pub fn finish(self, mut manifest: Manifest) -> Result<Bundle> {
        let root = self.root();
        manifest.digest = self.build_digest(&manifest);
        manifest.files = self.files;
        manifest.save(&root.join(MANIFEST))?;
        let carried_executable = root.join(executable::NAME);
        fs_err::copy(executable::PATH, &carried_executable)?;
        fs_err::set_permissions(&carried_executable, Permissions::from_mode(0o755))?;
        files::replace_folder(&root, &self.destination, &self.scratch.path().join("old"))?;
        Ok(Bundle {
            root: fs_err::canonicalize(self.destination)?,
            manifest,
        })
    }

    /// The digest that tells one build from another: of its files, and of its Python environments.
    /// A result records it, so that `--resume` can refuse the rounds of another build.
    fn build_digest(&self, manifest: &Manifest) -> String {
        let mut pieces = Vec::new();
        // A file's identity is a digest that is equal for two builds of the same code.
        for (name, identity) in &self.identities {
            pieces.extend([name, identity]);
        }
        for program in &manifest.contents.programs {
            for installed in program.cells.values() {
                if let Some(python) = &installed.python {
                    // A layer is a set of installed packages, and its key is their digest.
                    pieces.extend(python.layers.iter().map(|layer| &layer.key));
                }
            }
        }
        files::digest(pieces)
    }
}
