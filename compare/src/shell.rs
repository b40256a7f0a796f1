//! Writes commands for a shell.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use itertools::Itertools;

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

/// A plain command replaces the shell, so that a signal that ends it is seen as that, and not as an exit status.
pub fn in_place_of_shell(line: &str) -> String {
    let plain = !line.replace(">&", ">").contains(['&', '|', ';', '(', '\n'])
        && shlex::Shlex::new(line).next().is_some_and(|program| which::which(program).is_ok());
    format!("{}{line}", if plain { "exec " } else { "" })
}
