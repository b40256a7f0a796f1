//! One run per GPU at a time, among all users of the machine.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use launch_probe::driver::Gpu;

use crate::{progress, worker};

/// The GPU is this process's until the file is dropped. `None` if Ctrl-C ended the wait.
pub fn wait_for(gpu: &Gpu) -> Result<Option<File>> {
    // Not TMPDIR, which differs between users and between jobs.
    let path = Path::new("/tmp").join(format!("cuda-compare-{}.lock", gpu.uuid));
    // Whoever made the file, others can lock it as long as they can read it.
    if let Ok(made) = File::create_new(&path) {
        made.set_permissions(Permissions::from_mode(0o644))?;
    }
    let file =
        File::open(&path).with_context(|| format!("cannot open the GPU's lock, {}", path.display()))?;
    let mut told = false;
    while !worker::interrupted() {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the GPU"),
            Err(TryLockError::WouldBlock) if told => std::thread::sleep(worker::POLL),
            Err(TryLockError::WouldBlock) => {
                progress::say(format_args!(
                    "Waiting for another cuda-compare to finish with GPU {}",
                    gpu.index
                ));
                told = true;
            }
        }
    }
    Ok(None)
}
