//! Reads users' files within limits, and writes ours whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::error::bad_input;
use crate::units;

/// The name of the matrix that a project keeps in its folder.
pub const MATRIX_NAME: &str = "matrix.toml";
/// The size in bytes of the largest result, manifest or file of samples.
pub const DATA_LIMIT: u64 = 1_000_000_000;
/// The most bytes of a command's output that are read.
pub const LONGEST_LOG: u64 = 16_000_000;

/// How much of a file's start is read to tell what kind of file it is.
const HEAD_BYTES: u64 = 1 << 14;
/// How much of a log's end is read to find the cause of a failure.
const TAIL_BYTES: u64 = 4000;
const DIGEST_BUFFER_BYTES: usize = 1 << 16;
/// The permissions of any new file, before the umask. A temporary file would be its owner's alone.
const ORDINARY_FILE_MODE: u32 = 0o666;

/// Opens a file that the user has named. Any failure counts as bad input.
pub fn open_input(path: &Path) -> Result<fs_err::File> {
    fs_err::File::open(path).map_err(|error| {
        if error.kind() != std::io::ErrorKind::NotFound {
            return bad_input!("{error}");
        }
        bad_input!(
            "there is no file {}; check the path. If it belongs to an option's list, join that \
             with commas, as in --toolkits 12.4,13.0",
            path.display()
        )
    })
}

/// Reads a user's file of at most `limit` bytes as UTF-8, or as whatever its byte order mark says.
/// Any failure counts as bad input.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let file = open_input(path)?;
    let metadata = file.metadata().map_err(|error| bad_input!("{error}"))?;
    if metadata.len() > limit {
        return Err(too_large(path, limit));
    }
    text_from(file, path, limit)
}

/// Reads text as [`read_text`] does, from a source that has no size to check beforehand. `path`
/// only names the source in errors. The limit thus also holds for a file that is decompressed as it
/// is read.
pub fn text_from(reader: impl Read, path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let length = reader
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| bad_input!("cannot read {}: {error}", path.display()))?;
    if length as u64 > limit {
        return Err(too_large(path, limit));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(bad_input!(
            "{} is not UTF-8 text; save it as UTF-8",
            path.display()
        ));
    }
    Ok(text.into_owned())
}

/// The error for a file that has more than `limit` bytes.
fn too_large(path: &Path, limit: u64) -> anyhow::Error {
    bad_input!(
        "{} is over the limit of {}",
        path.display(),
        units::bytes(limit as f64)
    )
}

/// The start of a file, as text. It is `None` if the file cannot be read, or is a pipe, which
/// reading would drain. It is enough to tell what kind of file this is, as before `-o` replaces
/// one.
pub fn head_of(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let file = File::open(path).ok()?;
    let mut bytes = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut bytes).ok()?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Some(text.into_owned())
}

/// The end of a log, which is where the cause of a failure is.
pub fn tail_of(log: &mut File) -> String {
    last_bytes_of(log, TAIL_BYTES).trim().to_owned()
}

/// All that a command printed to `log`, or the last [`LONGEST_LOG`] bytes of it.
pub fn read_log(log: &mut File) -> String {
    last_bytes_of(log, LONGEST_LOG)
}

/// The last `length` bytes of a log as text, or as much of them as can be read. A command may print
/// without limit, and the cause of a failure is at the end.
fn last_bytes_of(log: &mut File, length: u64) -> String {
    let size = log.metadata().map_or(0, |metadata| metadata.len());
    let start = size.saturating_sub(length);
    let mut bytes = Vec::new();
    if log.seek(SeekFrom::Start(start)).is_ok() {
        // What was read before an error is still worth having.
        let _ = log.take(length).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Reads a JSON file of a cache, where one that cannot be read is as good as none.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    serde_json::from_slice(&bytes).ok()
}

/// Writes `value` as compact JSON, whole or not at all.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, |file| Ok(serde_json::to_writer(file, value)?))
}

/// Lets `write` fill the file at `path`, so that a reader sees either the old file or all of the
/// new one. Missing folders are made.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // Replacing a device or a pipe would destroy it.
    let written = if path.exists() && !path.is_file() {
        write_in_place(path, write)
    } else {
        replace_file(path, write)
    };
    written.with_context(|| cannot_write(path))
}

/// Opens what is at `path` already, and lets `write` write to it.
fn write_in_place(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut file = fs_err::OpenOptions::new().write(true).open(path)?;
    write(&mut file)
}

/// Lets `write` fill a temporary file beside `path`, and then renames that to `path`. A crash or a
/// full disk thus never leaves half a file there.
fn replace_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // If the path is a link, its target is replaced and the link stays.
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let folder = folder_of(&path);
    fs_err::create_dir_all(folder)?;
    let temporary = tempfile::Builder::new()
        .permissions(Permissions::from_mode(ORDINARY_FILE_MODE))
        .tempfile_in(folder)?;
    let mut writer = BufWriter::new(temporary.as_file());
    write(&mut writer)?;
    writer.flush()?;
    drop(writer);
    temporary.as_file().sync_data()?;
    temporary.persist(&path)?;
    Ok(())
}

/// Moves the folder `new` to `place`. What was there goes to `aside`, and comes back if the move
/// fails. A new bundle thus takes the place of an old one without the risk of losing both.
pub fn replace_folder(new: &Path, place: &Path, aside: &Path) -> io::Result<()> {
    if place.exists() {
        fs_err::rename(place, aside)?;
    }
    let moved = fs_err::rename(new, place);
    if moved.is_err() {
        // The first error is the one to report.
        let _ = std::fs::rename(aside, place);
    }
    moved
}

/// Checks that a file can be written at `path`, so that long work is not begun for nothing. It
/// makes the file's folder.
pub fn check_writable(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Err(bad_input!("{} is a folder; name a file", path.display()));
    }
    let is_device_or_pipe = path.exists() && !path.is_file();
    if is_device_or_pipe {
        return Ok(());
    }
    let folder = folder_of(path);
    fs_err::create_dir_all(folder).with_context(|| cannot_write(path))?;
    tempfile::tempfile_in(folder).with_context(|| cannot_write(path))?;
    Ok(())
}

/// The message for any failure to write the file at `path`.
fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {}; make room, or choose another place",
        path.display()
    )
}

/// The SHA-256 of several pieces, in hexadecimal. Each piece counts with its length, so that moving
/// bytes from one piece to the next changes the digest.
pub fn digest<T: AsRef<[u8]>>(pieces: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for piece in pieces {
        hasher.update((piece.as_ref().len() as u64).to_le_bytes());
        hasher.update(piece);
    }
    hex::encode(hasher.finalize())
}

/// The SHA-256 of a file, as `sha256sum` prints it. Caches and bundles tell by it whether a file's
/// contents have changed.
pub fn file_digest(path: &Path) -> io::Result<String> {
    let mut file = fs_err::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; DIGEST_BUFFER_BYTES];
    loop {
        let length = file.read(&mut buffer)?;
        if length == 0 {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(&buffer[..length]);
    }
}

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The deepest folder that is, or holds, each of `folders`. Source files are named relative to it,
/// so that their names hold on another machine.
pub fn common_folder<'a>(mut folders: impl Iterator<Item = &'a Path>) -> Option<&'a Path> {
    let mut common = folders.next()?;
    for folder in folders {
        while !folder.starts_with(common) {
            common = common.parent()?;
        }
    }
    Some(common)
}

/// Resolves the `.` and `..` in `path` without asking the file system. It thus works for a path
/// that does not exist, and follows no links.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                plain.pop();
            }
            other => plain.push(other),
        }
    }
    plain
}
