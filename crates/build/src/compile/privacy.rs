//! Recognises files that would give away a secret or a private file if a bundle carried them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use model::{files, secrets};
use walkdir::WalkDir;

/// A larger file is data, and is not searched for secrets.
const MAX_TEXT_BYTES: u64 = 16_000_000;
/// A shorter value of a variable could turn up in a file by chance.
const MIN_SECRET_LENGTH: usize = 12;
/// Words in the names of variables that hold secrets.
const SECRET_WORDS: [&str; 5] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY"];

/// The files that a bundle must not carry, kept so that copies of them are found quickly.
pub(super) struct PrivateFiles {
    by_size: HashMap<u64, Vec<PathBuf>>,
}

impl PrivateFiles {
    /// Indexes these private files, and all that is in these folders, by size. A copy that a build
    /// makes of one can then be found quickly, and kept out of the bundle.
    pub(super) fn below(paths: impl Iterator<Item = PathBuf>) -> Self {
        let mut by_size: HashMap<u64, Vec<PathBuf>> = HashMap::new();
        for entry in paths.flat_map(WalkDir::new).flatten() {
            let size = file_size(entry.path());
            if size > 0 {
                by_size.entry(size).or_default().push(entry.into_path());
            }
        }
        Self { by_size }
    }

    /// Whether `file`, which a build made, has the content of one of the user's files that a bundle
    /// must not carry. Such a copy must stay out too. An empty file is no copy, and `except` is the
    /// file that the build wrote over, which it may well equal.
    pub(super) fn has_copy_at(&self, file: &Path, except: Option<&Path>) -> bool {
        let Some(same_size) = self.by_size.get(&file_size(file)) else {
            return false;
        };
        same_size
            .iter()
            .filter(|private| Some(private.as_path()) != except)
            .any(|private| files::file_digest(private).ok() == files::file_digest(file).ok())
    }
}

/// The size of a regular file, and 0 for anything else.
fn file_size(path: &Path) -> u64 {
    match path.metadata() {
        Ok(file) if file.is_file() => file.len(),
        _ => 0,
    }
}

/// The file's text with the passwords and tokens in its URLs masked. `None` if it is not text, or
/// has nothing to mask. A bundle that may leave this machine carries this text in place of the
/// file's.
pub(super) fn masked_text(path: &Path) -> Option<String> {
    if path.metadata().ok()?.len() > MAX_TEXT_BYTES {
        return None;
    }
    let bytes = std::fs::read(path).ok()?;
    // Text from Windows may be in UTF-16, or in a code page that the check for UTF-8 would fail.
    let text = files::read_text(path, MAX_TEXT_BYTES)
        .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
    // The text is owned only if something was masked, and a NUL marks a binary file.
    match secrets::mask(&text) {
        Cow::Owned(masked) if !text.contains('\0') => Some(masked),
        _ => None,
    }
}

/// Whether the file holds the value of a secret environment variable, or a URL with a password or a
/// token. A build's output that does is kept out of a bundle that may leave this machine.
pub(super) fn holds_a_secret(path: &Path) -> bool {
    let text = files::read_text(path, MAX_TEXT_BYTES).unwrap_or_default();
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && is_secret_variable(name, value)
            && text.contains(value)
        {
            return true;
        }
    }
    masked_text(path).is_some()
}

/// Whether a variable seems to hold a secret, and not just the path of one.
fn is_secret_variable(name: &str, value: &str) -> bool {
    name.split('_').any(|word| SECRET_WORDS.contains(&word))
        && value.len() >= MIN_SECRET_LENGTH
        && !value.starts_with('/')
}
