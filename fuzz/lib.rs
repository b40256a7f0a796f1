//! Gives the fuzz targets a folder to write their inputs to.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The folder for this process's inputs. `ci/fuzz` removes it, with the rest of its TMPDIR.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());

/// Writes a file under [`FOLDER`], and returns its path.
pub fn file(name: impl AsRef<Path>, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}
