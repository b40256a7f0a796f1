//! One run at a time on each GPU and timing CPU, among all users of the machine.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use host::{interrupt, progress};
use model::cuda::Gpu;

/// Where the lock files lie. It is not TMPDIR, which differs between users and between jobs.
const FOLDER: &str = "/tmp";

/// A CPU to time on, which other runs avoid until this is dropped.
pub struct CpuClaim {
    pub cpu: usize,
    /// It is `None` if the CPU is shared with another run.
    _lock: Option<File>,
}

/// Waits until no other run has the GPU, and locks it until the returned file is dropped. Returns
/// `None` if Ctrl-C ended the wait. Two runs on one GPU would spoil each other's times.
pub fn wait_for(gpu: &Gpu) -> Result<Option<File>> {
    let file = open_lock_file(FOLDER.as_ref(), &gpu.uuid)?;
    let mut has_told = false;
    while !interrupt::interrupted() {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the GPU"),
            Err(TryLockError::WouldBlock) if has_told => std::thread::sleep(interrupt::POLL),
            Err(TryLockError::WouldBlock) => {
                progress::say(format_args!(
                    "Waiting for another cuda-compare to finish with GPU {}",
                    gpu.index
                ));
                has_told = true;
            }
        }
    }
    Ok(None)
}

/// Claims one of the CPUs that this process may use, to time on.
pub fn claim_cpu() -> Result<CpuClaim> {
    Ok(claim_among(&launch_probe::allowed_cpus()?, FOLDER.as_ref()))
}

/// Claims the last of `cpus` that no other run has, since the first ones serve most interrupts. If
/// all are taken, the last one is shared. The lock files lie in `folder`.
fn claim_among(cpus: &[usize], folder: &Path) -> CpuClaim {
    for &cpu in cpus.iter().rev() {
        if let Ok(file) = open_lock_file(folder, &format!("cpu{cpu}"))
            && file.try_lock().is_ok()
        {
            return CpuClaim {
                cpu,
                _lock: Some(file),
            };
        }
    }
    CpuClaim {
        cpu: cpus[cpus.len() - 1],
        _lock: None,
    }
}

/// Opens the lock file for `name`, and makes it if need be. It does not lock it. All users of the
/// machine share these files, so that two runs do not time on the same GPU or CPU.
fn open_lock_file(folder: &Path, name: &str) -> Result<File> {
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
        let claim = || claim_among(&[2, 5], folder.path());
        let first = claim();
        let second = claim();
        let third = claim();
        assert_eq!((first.cpu, first._lock.is_some()), (5, true));
        assert_eq!((second.cpu, second._lock.is_some()), (2, true));
        assert_eq!((third.cpu, third._lock.is_some()), (5, false));
    }
}
