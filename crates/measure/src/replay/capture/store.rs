//! The files of captures. They hold the user's data, so only the owner can read them, and not for
//! long.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use model::units;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_128;

/// The folder in the cache that holds all stores.
pub const FOLDER: &str = "captures";
/// The name of the replayer's executable, of which each store has a copy.
pub const REPLAYER: &str = "replayer";
/// The most that one store holds.
const MOST_BYTES: u64 = 16_000_000_000;

/// A folder of captured memory and code, which is removed when it is dropped.
pub struct CaptureStore {
    folder: TempDir,
    /// How much has been put into it.
    bytes: AtomicU64,
}

/// A file in a store. It is named for what it holds, so that launches share the memory that they
/// have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredFile {
    pub name: String,
    pub bytes: u64,
}

impl StoredFile {
    /// The name and the size that a file with this content has.
    fn of(content: &[u8]) -> Self {
        Self {
            name: format!("{:032x}", xxh3_128(content)),
            bytes: content.len() as u64,
        }
    }
}

impl CaptureStore {
    /// Makes a folder in the cache for captured launches, which holds only the executable that
    /// replays them so far. Only its owner can enter it, since captures hold the user's data.
    pub fn new(cache: &Path) -> Result<Self> {
        let private = std::fs::Permissions::from_mode(0o700);
        fs_err::create_dir_all(cache.join(FOLDER))?;
        let folder = tempfile::Builder::new()
            .permissions(private.clone())
            .tempdir_in(cache.join(FOLDER))?;
        fs_err::write(folder.path().join(REPLAYER), cuda_shim::REPLAYER)?;
        fs_err::set_permissions(folder.path().join(REPLAYER), private)?;
        Ok(Self {
            folder,
            bytes: AtomicU64::new(0),
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Saves `content`, unless the store has it already. It fails if the store would grow too
    /// large. Files are named for what they hold, so that captured launches share the memory that
    /// they have in common.
    pub fn put(&self, content: &[u8]) -> Result<StoredFile> {
        let stored = StoredFile::of(content);
        if !self.path().join(&stored.name).exists() {
            let total = self.bytes.fetch_add(stored.bytes, Ordering::Relaxed) + stored.bytes;
            let limit = units::bytes(MOST_BYTES as f64);
            ensure!(
                total <= MOST_BYTES,
                "the captures hold {limit} already; name fewer kernels with --only"
            );
            // Another thread may be saving the same content, so the file appears only once it is
            // whole.
            let file = tempfile::NamedTempFile::new_in(self.path())?;
            fs_err::write(file.path(), content)?;
            file.persist(self.path().join(&stored.name))?;
        }
        Ok(stored)
    }

    /// Reads a file of the store. It fails unless the file still holds what was saved.
    pub fn get(&self, stored: &StoredFile) -> Result<Vec<u8>> {
        match std::fs::read(self.path().join(&stored.name)) {
            Ok(content) if StoredFile::of(&content) == *stored => Ok(content),
            _ => bail!("its capture is damaged; check the disk that holds the cache"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_owner_can_read_it_and_nothing_stays() {
        let cache = tempfile::tempdir().unwrap();
        let store = CaptureStore::new(cache.path()).unwrap();
        let file = store.path().join(store.put(b"secret").unwrap().name);
        for path in [store.path(), &file] {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        }
        drop(store);
        assert_eq!(cache.path().join(FOLDER).read_dir().unwrap().count(), 0);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn a_damaged_file_is_refused(text in model::testing::damaged("what the kernel read")) {
            let cache = tempfile::tempdir().unwrap();
            let store = CaptureStore::new(cache.path()).unwrap();
            let stored = store.put(b"what the kernel read").unwrap();
            std::fs::write(store.path().join(&stored.name), &text).unwrap();
            prop_assert_eq!(store.get(&stored).is_ok(), text == "what the kernel read");
        }
    }
}
