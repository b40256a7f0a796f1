//! One run at a time on each GPU and timing CPU, among all users of the machine.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use model::cuda::Gpu;

use crate::{interrupt, progress};

/// Not TMPDIR, which differs between users and between jobs.
const FOLDER: &str = "/tmp";

/// The GPU is this process's until the file is dropped. `None` if Ctrl-C ended the wait.
pub fn wait_for(gpu: &Gpu) -> Result<Option<File>> {
    let file = open(FOLDER.as_ref(), &gpu.uuid)?;
    let mut told = false;
    while !interrupt::interrupted() {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the GPU"),
            Err(TryLockError::WouldBlock) if told => std::thread::sleep(interrupt::POLL),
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

/// The last CPU that no other run has, since the first ones serve most interrupts. If all are
/// taken, one is shared.
pub fn claim_cpu() -> Result<(usize, Option<File>)> {
    Ok(claim_among(&launch_probe::allowed_cpus()?, FOLDER.as_ref()))
}

fn claim_among(cpus: &[usize], folder: &Path) -> (usize, Option<File>) {
    let lock = |cpu| open(folder, &format!("cpu{cpu}")).ok().filter(|file| file.try_lock().is_ok());
    let free = cpus.iter().rev().find_map(|cpu| Some((*cpu, Some(lock(cpu)?))));
    free.unwrap_or((cpus[cpus.len() - 1], None))
}

fn open(folder: &Path, name: &str) -> Result<File> {
    let path = folder.join(format!("cuda-compare-{name}.lock"));
    // Whoever made the file, others can lock it as long as they can read it.
    if let Ok(made) = File::create_new(&path) {
        made.set_permissions(Permissions::from_mode(0o644))?;
    }
    File::open(&path).with_context(|| format!("cannot open the lock {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_share_a_cpu_only_when_none_is_free() {
        let folder = tempfile::tempdir().unwrap();
        let claims = [(); 3].map(|()| claim_among(&[2, 5], folder.path()));
        assert_eq!(
            claims.each_ref().map(|(cpu, lock)| (*cpu, lock.is_some())),
            [(5, true), (2, true), (5, false)]
        );
    }
}
