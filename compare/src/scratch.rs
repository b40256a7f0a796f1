//! Folders in the cache that last as long as one piece of work.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::files;
use tempfile::TempDir;

use crate::shell::quoted;

/// It is removed when dropped, and only then unlocked. Only its owner can enter it, since it may hold secrets.
pub struct Scratch {
    folder: TempDir,
    _lock: Option<File>,
}

impl Scratch {
    pub fn new(cache: &Path) -> Result<Self> {
        Ok(Self { folder: private().tempdir_in(parent_folder(cache)?)?, _lock: None })
    }

    /// The same `purpose` always gets the same path, and waits until no other run has it. Compilers write paths
    /// into what they make, so only then does the same source give the same binary.
    pub fn reserved(cache: &Path, purpose: &str) -> Result<Self> {
        let parent = parent_folder(cache)?;
        let name = &files::digest([purpose])[..16];
        let lock = fs_err::File::create(parent.join(format!("{name}.lock")))?.into_file();
        while lock.try_lock().is_err_and(|error| matches!(error, std::fs::TryLockError::WouldBlock)) {
            anyhow::ensure!(!crate::interrupt::interrupted(), "interrupted");
            std::thread::sleep(crate::interrupt::POLL);
        }
        // A run that was killed may have left it behind.
        let _ = std::fs::remove_dir_all(parent.join(name));
        Ok(Self { folder: private().prefix(name).rand_bytes(0).tempdir_in(parent)?, _lock: Some(lock) })
    }

    /// It holds no links.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn private<'a>() -> tempfile::Builder<'a, 'a> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("work-").permissions(PermissionsExt::from_mode(0o700));
    builder
}

/// The path is written into build files and variables, which cannot take a space, a colon or a comma. Where the
/// cache's path has one, a folder in `TMPDIR` stands in.
fn parent_folder(cache: &Path) -> Result<PathBuf> {
    let is_plain = |path: &Path| {
        path.to_str().is_some_and(|text| quoted(text) == text && !text.contains([':', ',', '=']))
    };
    let in_cache = cache.join("builds/scratch");
    fs_err::create_dir_all(&in_cache).context("set CUDA_COMPARE_CACHE to a folder that you can write")?;
    let in_cache = fs_err::canonicalize(in_cache)?;
    if is_plain(&in_cache) {
        return Ok(in_cache);
    }
    let temporary = Some(std::env::temp_dir()).filter(|folder| is_plain(folder)).unwrap_or("/tmp".into());
    let user = rustix::process::getuid().as_raw();
    let folder = temporary.join(format!("cuda-compare-{user}"));
    let _ = std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700).create(&folder);
    let owner = std::os::unix::fs::MetadataExt::uid(&fs_err::symlink_metadata(&folder)?);
    anyhow::ensure!(
        owner == user,
        "{} belongs to another user; set TMPDIR to a folder of your own",
        folder.display()
    );
    Ok(fs_err::canonicalize(folder)?)
}
