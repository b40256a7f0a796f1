//! Commands for a shell: quoting them, and running them so that none is left behind.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use itertools::Itertools;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::executable;

pub const SHELL_SUBCOMMAND: &str = "internal-shell";

/// One word for a shell, quoted only if it must be.
pub fn quoted(word: &str) -> String {
    let plain = word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_=,./+:".contains(letter));
    let quoted = shlex::try_quote(word).ok().filter(|_| !plain || word.is_empty());
    quoted.map_or(word.to_owned(), |quoted| quoted.into_owned())
}

pub fn shell_line(command: &Command) -> String {
    [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| quoted(&word.to_string_lossy()))
        .join(" ")
}

/// The value of a variable such as `PATH`, with `folders` put first. An empty entry would mean the current folder.
pub fn search_first(variable: &str, folders: impl IntoIterator<Item = PathBuf>) -> anyhow::Result<OsString> {
    let inherited = std::env::var_os(variable).unwrap_or_default();
    let all = folders.into_iter().chain(std::env::split_paths(&inherited));
    Ok(std::env::join_paths(all.filter(|folder| !folder.as_os_str().is_empty()))?)
}

/// A shell command that dies with this process, however that ends.
pub fn tethered_shell(line: &str) -> Command {
    let mut command = executable::command(SHELL_SUBCOMMAND);
    command.args(["--", line]);
    command
}

/// The other end of [`tethered_shell`]. Returns only if it fails.
pub fn become_shell(line: &str) -> std::io::Error {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    Command::new("sh").args(["-c", &in_place_of_shell(line)]).exec()
}

/// The tether does not pass to children, so a plain command replaces the shell.
pub fn in_place_of_shell(line: &str) -> String {
    let plain = !line.replace(">&", ">").contains(['&', '|', ';', '(', '\n'])
        && shlex::Shlex::new(line).next().is_some_and(|program| which::which(program).is_ok());
    format!("{}{line}", if plain { "exec " } else { "" })
}
