//! Writes commands for a shell.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use itertools::Itertools;
pub use model::text::quoted;

/// The program and the arguments of `command`, as one would type them in a shell.
pub fn shell_line(command: &Command) -> String {
    std::iter::once(command.get_program())
        .chain(command.get_args())
        .map(|word| quoted(&word.to_string_lossy()))
        .join(" ")
}

/// The value of a variable such as `PATH`, with `folders` put first. Empty entries are left out,
/// since they would mean the current folder. A child process that gets this value finds a toolkit's
/// or a bundle's files before the machine's own.
pub fn search_first(
    variable: &str,
    folders: impl IntoIterator<Item = PathBuf>,
) -> anyhow::Result<OsString> {
    let inherited = std::env::var_os(variable).unwrap_or_default();
    let entries = folders
        .into_iter()
        .chain(std::env::split_paths(&inherited))
        .filter(|folder| !folder.as_os_str().is_empty());
    Ok(std::env::join_paths(entries)?)
}

/// Puts `exec` before a shell line that runs just one program. The program then replaces the shell,
/// so that a signal that ends it is seen as a signal, and not as the shell's exit status.
pub fn in_place_of_shell(line: &str) -> String {
    // The `&` in a redirection such as `2>&1` joins no commands.
    let is_compound = line.replace(">&", ">").contains(['&', '|', ';', '(', '\n']);
    if is_compound {
        return line.to_owned();
    }
    // A line that starts with a shell builtin or an assignment has no program to `exec`.
    match shlex::Shlex::new(line).next() {
        Some(program) if which::which(&program).is_ok() => format!("exec {line}"),
        _ => line.to_owned(),
    }
}
