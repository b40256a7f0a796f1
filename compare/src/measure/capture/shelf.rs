//! The files of captures. They hold the user's data, so only the owner can read them, and not for long.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use model::units;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_128;

/// In the cache.
pub const FOLDER: &str = "captures";
pub const REPLAYER: &str = "replayer";
const MOST_BYTES: u64 = 16_000_000_000;

/// Removed when dropped.
pub struct Shelf {
    folder: TempDir,
    bytes: AtomicU64,
}

/// Named for what it holds, so that launches share the memory that they have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stored {
    pub name: String,
    pub bytes: u64,
}

impl Stored {
    pub fn of(content: &[u8]) -> Self {
        Self { name: format!("{:032x}", xxh3_128(content)), bytes: content.len() as u64 }
    }
}

impl Shelf {
    pub fn new(cache: &Path) -> Result<Self> {
        let private = std::fs::Permissions::from_mode(0o700);
        fs_err::create_dir_all(cache.join(FOLDER))?;
        let folder = tempfile::Builder::new().permissions(private.clone()).tempdir_in(cache.join(FOLDER))?;
        fs_err::write(folder.path().join(REPLAYER), cuda_shim::REPLAYER)?;
        fs_err::set_permissions(folder.path().join(REPLAYER), private)?;
        Ok(Self { folder, bytes: AtomicU64::new(0) })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn put(&self, content: &[u8]) -> Result<Stored> {
        let stored = Stored::of(content);
        if !self.path().join(&stored.name).exists() {
            let total = self.bytes.fetch_add(stored.bytes, Ordering::Relaxed) + stored.bytes;
            let limit = units::bytes(MOST_BYTES as f64);
            ensure!(total <= MOST_BYTES, "the captures hold {limit} already; name fewer kernels with --only");
            let file = tempfile::NamedTempFile::new_in(self.path())?;
            fs_err::write(file.path(), content)?;
            file.persist(self.path().join(&stored.name))?;
        }
        Ok(stored)
    }

    pub fn get(&self, stored: &Stored) -> Result<Vec<u8>> {
        let content =
            std::fs::read(self.path().join(&stored.name)).ok().filter(|it| Stored::of(it) == *stored);
        content.ok_or_else(|| anyhow::anyhow!("its capture is damaged; check the disk that holds the cache"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_owner_can_read_it_and_nothing_stays() {
        let cache = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(cache.path()).unwrap();
        let file = shelf.path().join(shelf.put(b"secret").unwrap().name);
        for path in [shelf.path(), &file] {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        }
        drop(shelf);
        assert_eq!(cache.path().join(FOLDER).read_dir().unwrap().count(), 0);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn a_damaged_file_is_refused(text in model::testing::damaged("what the kernel read")) {
            let cache = tempfile::tempdir().unwrap();
            let shelf = Shelf::new(cache.path()).unwrap();
            let stored = shelf.put(b"what the kernel read").unwrap();
            std::fs::write(shelf.path().join(&stored.name), &text).unwrap();
            prop_assert_eq!(shelf.get(&stored).is_ok(), text == "what the kernel read");
        }
    }
}
