//! One run at a time on each GPU and timing CPU, among all users of the machine.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use launch_probe::driver::Gpu;

use crate::interrupt;
use crate::progress;

/// The GPU is this process's until the file is dropped. `None` if Ctrl-C ended the wait.
pub fn wait_for(gpu: &Gpu) -> Result<Option<File>> {
    let file = open(&gpu.uuid)?;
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

/// The last CPU that no other run has, since the first ones serve most interrupts. If all are taken, one is shared.
pub fn claim_cpu() -> Result<(usize, Option<File>)> {
    let cpus = launch_probe::allowed_cpus()?;
    let claim =
        |cpu: &usize| Some((*cpu, Some(open(&format!("cpu{cpu}")).ok().filter(|it| it.try_lock().is_ok())?)));
    Ok(cpus.iter().rev().find_map(claim).unwrap_or((cpus[cpus.len() - 1], None)))
}

fn open(name: &str) -> Result<File> {
    // Not TMPDIR, which differs between users and between jobs.
    let path = Path::new("/tmp").join(format!("cuda-compare-{name}.lock"));
    // Whoever made the file, others can lock it as long as they can read it.
    if let Ok(made) = File::create_new(&path) {
        made.set_permissions(Permissions::from_mode(0o644))?;
    }
    File::open(&path).with_context(|| format!("cannot open the lock {}", path.display()))
}
