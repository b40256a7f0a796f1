//! Reading users' files within limits, and writing ours whole or not at all.

use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use launch_probe::units;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::bad_input;

/// The largest result, manifest or file of samples.
pub const DATA_LIMIT: u64 = 1_000_000_000;

/// UTF-8, or whatever a byte order mark says.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let unreadable = |error| bad_input!("{error}");
    let too_large = || bad_input!("{} is over the limit of {}", path.display(), units::bytes(limit as f64));
    let file = fs_err::File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    if size > limit {
        return Err(too_large());
    }
    // A pipe has no size to check beforehand.
    let mut bytes = Vec::with_capacity(size as usize);
    if file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > limit {
        return Err(too_large());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(bad_input!("{} is not UTF-8 text; save it as UTF-8", path.display())),
    }
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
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
        file.persist(&path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}; make room, or choose another place", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, |file| Ok(serde_json::to_writer(file, value)?))
}

/// What every stored format starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stamp {
    pub kind: String,
    pub schema: u32,
    /// The version of cuda-compare that wrote it.
    pub tool: String,
    /// Of all that follows this object. A file without one is read unchecked.
    #[serde(default, skip_serializing)]
    pub crc32: Option<u32>,
}

/// A format that users keep.
pub trait Stored: Serialize + DeserializeOwned {
    const KIND: &str;
    const SCHEMA: u32;

    fn stamp(&self) -> &Stamp;

    fn new_stamp() -> Stamp {
        Stamp {
            kind: Self::KIND.into(),
            schema: Self::SCHEMA,
            tool: env!("CARGO_PKG_VERSION").into(),
            crc32: None,
        }
    }

    fn save(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string(self)?;
        let (stamp, rest) = split_after_stamp(&text);
        write_whole(path, |file| Ok(write!(file, "{stamp},\"crc32\":{}}}{rest}", checksum(rest))?))
    }

    /// A file that was only laid out anew is whole, though its bytes differ.
    fn is_whole(&self, text: &str) -> bool {
        let fits =
            |text: &str| self.stamp().crc32.is_none_or(|sum| sum == checksum(split_after_stamp(text).1));
        fits(text) || serde_json::to_string(self).is_ok_and(|compact| fits(&compact))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stamped {
            format: Option<Stamp>,
        }
        let (name, kind) = (path.display(), Self::KIND);
        let damaged = |error| bad_input!("{name} is cut short or damaged ({error}); copy or make it again");
        let parsed = serde_json::from_str::<Self>(text);
        let stamp = match &parsed {
            Ok(parsed) => Some(parsed.stamp().clone()),
            Err(_) => serde_json::from_str::<Stamped>(text).map_err(damaged)?.format,
        };
        match stamp {
            Some(stamp) if stamp.kind == kind && stamp.schema > Self::SCHEMA => Err(bad_input!(
                "{name} was written by cuda-compare {} in schema {}, and this one reads up to {}; upgrade it",
                stamp.tool,
                stamp.schema,
                Self::SCHEMA
            )),
            Some(stamp) if stamp.kind == kind => match parsed.map_err(damaged)? {
                parsed if parsed.is_whole(text) => Ok(parsed),
                _ => Err(bad_input!(
                    "{name} has changed since it was written; copy or make it again. \
                     If you edited it yourself, remove its `crc32` key"
                )),
            },
            _ => Err(bad_input!("{name} is not a cuda-compare {kind}; `--help` says what the command reads")),
        }
    }
}

fn split_after_stamp(text: &str) -> (&str, &str) {
    text.split_once('}').unwrap_or((text, ""))
}

fn checksum(text: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum()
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

/// All that a command printed, or the last 16 MB of it.
pub fn read_log(log: &mut std::fs::File) -> String {
    last_of(log, 16_000_000)
}

fn last_of(log: &mut std::fs::File, length: u64) -> String {
    let mut bytes = Vec::new();
    let start = log.metadata().map_or(0, |file| file.len().saturating_sub(length));
    let _ = log.seek(SeekFrom::Start(start)).and_then(|_| log.take(length).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}
