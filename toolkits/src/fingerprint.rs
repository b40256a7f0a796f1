//! Cheap identities for compilers and libraries, which are too large to hash on every run.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha2::{Digest, Sha256};

/// How many bytes of the hash are kept.
const FINGERPRINT_BYTES: usize = 16;

/// A hash that changes with `text`, and with the path, size or modification time of any of `files`.
/// Cache entries are named after it, so a change to what is hashed makes them unreachable.
pub(crate) fn fingerprint(text: &str, files: impl IntoIterator<Item = impl AsRef<Path>>) -> String {
    let mut hash = Sha256::new_with_prefix(text);
    for file in files {
        let file = file.as_ref();
        let stamp = file
            .metadata()
            .ok()
            .map(|metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec()));
        hash.update(format!("\0{file:?}\0{stamp:?}"));
    }
    hex::encode(&hash.finalize()[..FINGERPRINT_BYTES])
}
