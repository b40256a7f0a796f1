//! The supervisor: this executable again, as the parent of one command.
//!
//! The kernel hands it every orphan among the command's descendants, and tells it when cuda-compare dies. So it
//! can end them all, even those that left their process group.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{self as system, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Confinement;

pub const SUBCOMMAND: &str = "internal-supervise";

/// How long a command has to stop by itself. A container's client needs that to stop its container.
const GRACE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(2);
/// What a shell exits with when it cannot find a program.
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    /// The process of cuda-compare
    parent: i32,
    /// A saved confinement
    #[arg(long)]
    rules: Option<PathBuf>,
    program: OsString,
    arguments: Vec<OsString>,
}

/// Returns the command's exit status. If a signal ended the command, the same signal ends this process.
pub fn supervise(given: &Arguments) -> Result<u8> {
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    system::set_child_subreaper(Some(system::getpid()))?;
    system::set_parent_process_death_signal(Some(Signal::TERM))?;
    if Pid::as_raw(system::getppid()) != given.parent {
        // It died before the kernel was asked to tell.
        return die_of(SIGTERM);
    }
    if let Some(rules) = &given.rules {
        Confinement::load(rules)?.enforce()?;
    }
    let command = match Command::new(&given.program).args(&given.arguments).spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            eprintln!("error: cannot run {}: {error}; install it", given.program.display());
            return Ok(NOT_FOUND);
        }
    };

    loop {
        for signal in signals.wait() {
            if signal != SIGCHLD {
                ask_to_stop(command);
                kill_descendants();
                return die_of(signal);
            }
            if let Some(status) = reap(command) {
                kill_descendants();
                return match status.terminating_signal() {
                    Some(signal) => die_of(signal),
                    None => Ok(status.exit_status().map_or(u8::MAX, |code| code as u8)),
                };
            }
        }
    }
}

/// Collects every child that has ended, and returns the status of `command` if it is among them.
fn reap(command: Pid) -> Option<WaitStatus> {
    let mut found = None;
    while let Ok(Some((child, status))) = system::wait(WaitOptions::NOHANG) {
        if child == command {
            found = Some(status);
        }
    }
    found
}

fn ask_to_stop(command: Pid) {
    let _ = system::kill_process(command, Signal::TERM);
    let asked = Instant::now();
    while reap(command).is_none() && asked.elapsed() < GRACE {
        std::thread::sleep(POLL);
    }
}

/// Each child that dies leaves its own children to this process, so killing children again and again ends all.
fn kill_descendants() {
    loop {
        match system::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            // There are no children left.
            Err(_) => return,
        }
        let mut has_killed = false;
        for child in children() {
            has_killed |= system::kill_process(child, Signal::KILL).is_ok();
        }
        // Those that remain belong to another user.
        if !has_killed {
            return;
        }
        std::thread::sleep(POLL);
    }
}

fn children() -> Vec<Pid> {
    let own = std::process::id().to_string();
    let mut children = Vec::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(process) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let Ok(stat) = std::fs::read(entry.path().join("stat")) else { continue };
        // The line is `PID (NAME) STATE PARENT …`, and the name may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(1));
        if parent == Some(&own) {
            children.extend(Pid::from_raw(process));
        }
    }
    children
}

fn die_of(signal: i32) -> Result<u8> {
    // A core dump of the supervisor would only replace that of the command.
    let _ = system::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    Ok(128 + signal as u8)
}
