//! Reading users' files within limits, and writing ours whole or not at all.

use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::error::bad_input;
use crate::units;

/// The largest result, manifest or file of samples.
pub const DATA_LIMIT: u64 = 1_000_000_000;

/// UTF-8, or whatever a byte order mark says.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let file = fs_err::File::open(path).map_err(|error| bad_input!("{error}"))?;
    if file.metadata().map_err(|error| bad_input!("{error}"))?.len() > limit {
        return Err(too_large(path, limit));
    }
    text_from(file, path, limit)
}

fn too_large(path: &Path, limit: u64) -> anyhow::Error {
    bad_input!("{} is over the limit of {}", path.display(), units::bytes(limit as f64))
}

/// The same, for what has no size to check beforehand.
pub fn text_from(reader: impl Read, path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let read = reader.take(limit + 1).read_to_end(&mut bytes);
    if read.map_err(|error| bad_input!("cannot read {}: {error}", path.display()))? as u64 > limit {
        return Err(too_large(path, limit));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(bad_input!("{} is not UTF-8 text; save it as UTF-8", path.display())),
    }
}

/// The start of a file, as text. `None` if it cannot be read, or is a pipe, which reading would drain.
pub fn head_of(path: &Path) -> Option<String> {
    let (file, mut bytes) = (path.is_file().then(|| std::fs::File::open(path))?.ok()?, Vec::new());
    file.take(1 << 14).read_to_end(&mut bytes).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The deepest that is, or holds, each of them.
pub fn common_folder<'a>(mut folders: impl Iterator<Item = &'a Path> + Clone) -> Option<&'a Path> {
    folders.next()?.ancestors().find(|top| folders.clone().all(|it| it.starts_with(top)))
}

pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        // A device or a pipe is written to; replacing it would destroy it.
        if path.exists() && !path.is_file() {
            return write(&mut fs_err::OpenOptions::new().write(true).open(path)?);
        }
        let path = path.canonicalize().unwrap_or(path.to_owned());
        fs_err::create_dir_all(folder_of(&path))?;
        let as_any_file = std::fs::Permissions::from_mode(0o666);
        let file = tempfile::Builder::new().permissions(as_any_file).tempfile_in(folder_of(&path))?;
        let mut writer = BufWriter::new(file.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.as_file().sync_data()?;
        file.persist(&path)?;
        Ok(())
    };
    attempt().with_context(|| cannot_write(path))
}

/// Puts the folder `new` in place. What was there goes to `aside`, and comes back if that fails.
pub fn replace_folder(new: &Path, place: &Path, aside: &Path) -> std::io::Result<()> {
    if place.exists() {
        fs_err::rename(place, aside)?;
    }
    fs_err::rename(new, place).inspect_err(|_| drop(std::fs::rename(aside, place)))
}

/// So that long work is not begun for nothing.
pub fn check_writable(path: &Path) -> Result<()> {
    let attempt = || {
        fs_err::create_dir_all(folder_of(path))?;
        tempfile::tempfile_in(folder_of(path)).map(drop)
    };
    match path.exists() && !path.is_file() {
        true if path.is_dir() => Err(bad_input!("{} is a folder; name a file", path.display())),
        true => Ok(()),
        false => attempt().with_context(|| cannot_write(path)),
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}; make room, or choose another place", path.display())
}

/// For caches, where a file that cannot be read is as good as none.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, |file| Ok(serde_json::to_writer(file, value)?))
}

/// SHA-256 of several pieces, each of which counts with its length.
pub fn digest<T: AsRef<[u8]>>(pieces: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for piece in pieces {
        hasher.update((piece.as_ref().len() as u64).to_le_bytes());
        hasher.update(piece);
    }
    hex::encode(hasher.finalize())
}

/// What `sha256sum` prints.
pub fn file_digest(path: &Path) -> std::io::Result<String> {
    let mut file = fs_err::File::open(path)?;
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// The last of a log, which is where the cause is.
pub fn tail_of(log: &mut std::fs::File) -> String {
    last_of(log, 4000).trim().to_owned()
}

pub const LONGEST_LOG: u64 = 16_000_000;

/// All that a command printed, or the last [`LONGEST_LOG`] bytes of it.
pub fn read_log(log: &mut std::fs::File) -> String {
    last_of(log, LONGEST_LOG)
}

fn last_of(log: &mut std::fs::File, length: u64) -> String {
    let mut bytes = Vec::new();
    let start = log.metadata().map_or(0, |file| file.len().saturating_sub(length));
    let _ = log.seek(SeekFrom::Start(start)).and_then(|_| log.take(length).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}
