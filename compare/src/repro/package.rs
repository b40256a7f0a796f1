//! The files of a reproducer, in memory. Everything of the user's is scrubbed on its way in.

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
/// What `sha256sum` would print for the other files. It tells a reproducer from any other folder.
pub const DIGESTS: &str = "reproducer.sha256";
/// In the gzip header, where it tells a reproducer from any other archive.
pub const ARCHIVE_COMMENT: &[u8] = b"cuda-compare reproducer";
/// The start of 2000. tar warns of a time of 0.
const ARCHIVE_TIME: u64 = 946_684_800;

pub struct Package {
    scrubber: Scrubber,
    files: BTreeMap<String, Vec<u8>>,
    scrubbed: Vec<String>,
}

impl Package {
    pub(super) fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, files: BTreeMap::new(), scrubbed: Vec::new() }
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        self.scrubber.text(text)
    }

    /// False for a file that is not text, and so cannot be scrubbed, but would need to be.
    pub(super) fn can_hold(&self, bytes: &[u8]) -> bool {
        let is_clean = |text: &str| self.scrub(text) == text;
        as_text(bytes).is_some() || is_clean(&String::from_utf8_lossy(bytes))
    }

    pub(super) fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || name.contains(char::is_control) {
            return Err(bad_input!("a file cannot be packed under the name {name:?}; rename it"));
        }
        let clean = as_text(bytes).map_or(bytes.into(), |text| self.scrub(text).into_bytes());
        let clean_name = self.scrub(name);
        self.scrubbed.extend((clean != bytes || clean_name != name).then(|| clean_name.clone()));
        self.files.insert(clean_name, clean);
        Ok(())
    }

    /// For text that holds nothing of the user's, and for data that must stay as it is.
    pub(super) fn add_own(&mut self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.files.insert(name.into(), bytes.into());
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// The files in which something was replaced.
    pub(super) fn scrubbed(&self) -> &[String] {
        &self.scrubbed
    }

    fn with_digests(&self, mut each: impl FnMut(&str, &[u8], u32) -> Result<()>) -> Result<()> {
        let mut digests = String::new();
        for (name, bytes) in &self.files {
            digests += &format!("{}  {name}\n", hex::encode(Sha256::digest(bytes)));
            let is_program = bytes.starts_with(b"#!") || bytes.starts_with(b"\x7fELF");
            each(name, bytes, if is_program { 0o755 } else { 0o644 })?;
        }
        each(DIGESTS, digests.as_bytes(), 0o644)
    }

    pub(super) fn write_folder(&self, folder: &Path) -> Result<()> {
        self.with_digests(|name, bytes, mode| {
            let path = folder.join(name);
            fs_err::create_dir_all(files::folder_of(&path))?;
            fs_err::write(&path, bytes)?;
            Ok(fs_err::set_permissions(path, PermissionsExt::from_mode(mode))?)
        })
    }

    /// Its headers are made from nothing, so they hold no owner and no time of this machine.
    pub(super) fn write_archive(&self, top: &str, output: impl Write) -> Result<()> {
        let zipped = GzBuilder::new().comment(ARCHIVE_COMMENT).write(output, Compression::default());
        let (mut archive, top) = (tar::Builder::new(zipped), self.scrub(top));
        self.with_digests(|name, bytes, mode| {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(mode);
            header.set_mtime(ARCHIVE_TIME);
            header.set_uid(0);
            header.set_gid(0);
            Ok(archive.append_data(&mut header, Path::new(&top).join(name), bytes)?)
        })?;
        Ok(archive.into_inner()?.finish()?.flush()?)
    }
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}
