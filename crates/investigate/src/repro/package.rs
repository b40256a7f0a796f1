//! The files of a reproducer, in memory. Everything of the user's is scrubbed on its way in.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::Result;
use flate2::{Compression, GzBuilder};
use model::error::bad_input;
use model::files;
use sha2::{Digest, Sha256};

use super::scrub::Scrubber;

pub const REPORT: &str = "REPORT.md";
/// The file that holds what `sha256sum` would print for the other files. It tells a reproducer from
/// any other folder.
pub const DIGESTS: &str = "reproducer.sha256";
/// The comment in the gzip header, which tells a reproducer from any other archive.
pub const ARCHIVE_COMMENT: &[u8] = b"cuda-compare reproducer";
/// The time of every file in the archive. It is the start of 2000, since tar warns of a time of 0.
const ARCHIVE_TIME: u64 = 946_684_800;
const EXECUTABLE_MODE: u32 = 0o755;
const PLAIN_MODE: u32 = 0o644;

/// The files of a reproducer, by their paths within it.
pub struct Package {
    scrubber: Scrubber,
    files: BTreeMap<String, Vec<u8>>,
    /// The names of the files in which something was replaced.
    scrubbed: Vec<String>,
}

/// One file, as it is written to a folder or an archive.
struct Entry<'a> {
    name: &'a str,
    bytes: Cow<'a, [u8]>,
    /// Its Unix permissions.
    mode: u32,
}

impl Package {
    /// A reproducer with no files yet. It is sent to others, so `scrubber` replaces names and home
    /// folders in each file of the user's that is added.
    pub(super) fn new(scrubber: Scrubber) -> Self {
        Self {
            scrubber,
            files: BTreeMap::new(),
            scrubbed: Vec::new(),
        }
    }

    /// The text as it would be packed, with names and home folders replaced.
    pub(super) fn scrub(&self, text: &str) -> String {
        self.scrubber.scrub(text)
    }

    /// Whether a file can go into a reproducer without telling who made it. Names and home folders
    /// can be replaced only in text, so any other file is safe only if it holds none.
    pub(super) fn can_hold(&self, bytes: &[u8]) -> bool {
        if as_text(bytes).is_some() {
            return true;
        }
        let lossy = String::from_utf8_lossy(bytes);
        self.scrub(&lossy) == lossy
    }

    /// Adds a file of the user's to the reproducer. That is sent to others, so user names, host
    /// names and home folders are replaced in the file's name, and in its content if that is text.
    /// A name that leads out of the reproducer, or has control characters, is an error.
    pub(super) fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let stays_inside = Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || name.contains(char::is_control) {
            return Err(bad_input!(
                "a file cannot be packed under the name {name:?}; rename it"
            ));
        }
        let clean_bytes = match as_text(bytes) {
            Some(text) => self.scrub(text).into_bytes(),
            None => bytes.to_vec(),
        };
        let clean_name = self.scrub(name);
        if clean_bytes != bytes || clean_name != name {
            self.scrubbed.push(clean_name.clone());
        }
        self.files.insert(clean_name, clean_bytes);
        Ok(())
    }

    /// Adds a file as it is: text that holds nothing of the user's, or data that must not change.
    pub(super) fn add_unscrubbed(&mut self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.files.insert(name.into(), bytes.into());
    }

    /// The paths of the files within the reproducer, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// The names of the files in which something was replaced.
    pub(super) fn scrubbed(&self) -> &[String] {
        &self.scrubbed
    }

    /// Every file to write, with the list of their digests last. Scripts and programs are
    /// executable. The list lets a later `repro` see that the folder is an unchanged reproducer,
    /// which it may replace.
    fn entries(&self) -> Vec<Entry<'_>> {
        let mut entries = Vec::new();
        let mut digests = String::new();
        for (name, bytes) in &self.files {
            digests += &format!("{}  {name}\n", hex::encode(Sha256::digest(bytes)));
            let is_program = bytes.starts_with(b"#!") || bytes.starts_with(b"\x7fELF");
            entries.push(Entry {
                name,
                bytes: Cow::Borrowed(bytes),
                mode: if is_program {
                    EXECUTABLE_MODE
                } else {
                    PLAIN_MODE
                },
            });
        }
        entries.push(Entry {
            name: DIGESTS,
            bytes: Cow::Owned(digests.into_bytes()),
            mode: PLAIN_MODE,
        });
        entries
    }

    /// Writes the files, and the list of their digests, below `folder`.
    pub(super) fn write_folder(&self, folder: &Path) -> Result<()> {
        for entry in self.entries() {
            let path = folder.join(entry.name);
            fs_err::create_dir_all(files::folder_of(&path))?;
            fs_err::write(&path, entry.bytes)?;
            fs_err::set_permissions(path, PermissionsExt::from_mode(entry.mode))?;
        }
        Ok(())
    }

    /// Writes the files as a `.tar.gz` that unpacks into the folder `top`. Its headers are made
    /// from nothing, so they hold no owner and no time of this machine.
    pub(super) fn write_archive(&self, top: &str, output: impl Write) -> Result<()> {
        let zipped = GzBuilder::new()
            .comment(ARCHIVE_COMMENT)
            .write(output, Compression::default());
        let mut archive = tar::Builder::new(zipped);
        let top = self.scrub(top);
        for entry in self.entries() {
            let mut header = tar::Header::new_gnu();
            header.set_size(entry.bytes.len() as u64);
            header.set_mode(entry.mode);
            header.set_mtime(ARCHIVE_TIME);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, Path::new(&top).join(entry.name), &*entry.bytes)?;
        }
        archive.into_inner()?.finish()?.flush()?;
        Ok(())
    }
}

/// The bytes as text, if they are UTF-8 with no NUL in it.
fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
}
