//! The parent's end of a worker: this executable again, holding one cell's library.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use cuda_shim::{Fault, FaultKind};
use launch_probe::protocol::Request;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;

use crate::files;
use crate::interrupt::{self, POLL, interrupted};
use crate::problem::{Problem, ProblemKind};
use crate::quantity::Span;

/// Still this program after an upgrade has replaced its file.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";
pub const SUBCOMMAND: &str = "internal-worker";

pub fn this_program(subcommand: &str) -> Command {
    let mut command = Command::new(OWN_EXECUTABLE);
    // Out of reach of Ctrl-C, which would look like a crash.
    command.arg0(crate::bundle::EXECUTABLE).arg(subcommand).process_group(0);
    command
}

pub struct Launch<'a> {
    pub library: &'a Path,
    pub env: Vec<(OsString, OsString)>,
    /// For its turns.
    pub cpu: usize,
    /// How long it may take over one request.
    pub patience: Duration,
}

/// Killed when dropped.
pub struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    log: std::fs::File,
    patience: Duration,
}

impl Worker {
    pub fn start(launch: &Launch) -> std::io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(POLL))?;
        let log = tempfile::tempfile()?;
        let child = this_program(SUBCOMMAND)
            .arg(launch.cpu.to_string())
            .arg(launch.library)
            .envs(launch.env.iter().cloned())
            .stdin(OwnedFd::from(theirs))
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn()?;
        Ok(Self { child, socket: BufReader::new(ours), log, patience: launch.patience })
    }

    /// A worker that has died is noticed by [`Self::receive`].
    pub fn send(&mut self, request: &Request) {
        if let Ok(line) = serde_json::to_string(request) {
            let _ = self.socket.get_mut().write_all((line + "\n").as_bytes());
        }
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        let (mut line, started) = (Vec::new(), Instant::now());
        loop {
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => {
                    return serde_json::from_slice(&line).map_err(Fault::failed)?;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return Err(self.death()),
            }
            if interrupted() {
                return Err(Fault::failed("interrupted"));
            }
            if started.elapsed() > self.patience {
                let waited = Span(self.patience);
                return Err(Fault::failed(format!(
                    "hung: no answer in {waited}; if it is only slow, raise --timeout"
                )));
            }
        }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Fault> {
        self.send(request);
        self.receive()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The fault, with the last of what the worker printed.
    pub fn problem(&mut self, fault: Fault) -> Problem {
        let kind = match fault.kind {
            FaultKind::Skipped => ProblemKind::Skipped,
            FaultKind::Wrong => ProblemKind::Wrong,
            FaultKind::Failed | FaultKind::GateTimedOut | FaultKind::NoRoom => ProblemKind::Failed,
        };
        let log = if kind == ProblemKind::Skipped { String::new() } else { files::tail_of(&mut self.log) };
        Problem { kind, log, ..Problem::failed(fault.message) }
    }

    /// Does not wait, so that several workers can give up their contexts at once.
    pub fn kill(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
    }

    fn death(&mut self) -> Fault {
        // Its socket closes only as it exits, by which time its status is settled.
        self.kill();
        match self.child.wait().inspect(|status| interrupt::await_after(*status)) {
            Ok(status) => Fault::failed(format!("crashed ({status})")),
            Err(error) => Fault::failed(format!("crashed ({error})")),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Once it has been waited for, its number may be another process's.
        if let Ok(None) = self.child.try_wait() {
            self.kill();
            let _ = self.child.wait();
        }
    }
}
