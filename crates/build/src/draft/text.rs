//! Writes single lines of a drafted matrix.

/// The line for a project whose top is the matrix's folder.
pub(super) const DEFAULT_SOURCE: &str = "source = \".\"  # built in a copy, never written to\n";
/// The line for a project that is taken to make one executable.
pub(super) const DEFAULT_RUN: &str =
    "run = \"{executable}\"  # add its arguments; aim for a second or two\n";
/// How the comment on a guess starts.
pub(super) const GUESS: &str = "# a guess";
/// How the comment starts that says what a draft lacks.
pub(super) const UNKNOWN: &str = "# not worked out";

/// The line `NAME = "VALUE"`.
pub(super) fn key(name: &str, value: &str) -> String {
    format!("{name} = {}\n", toml_string(value))
}

/// The line `NAME = "VALUE"  # COMMENT`.
pub(super) fn commented_key(name: &str, value: &str, comment: &str) -> String {
    format!("{name} = {}  # {}\n", toml_string(value), one_line(comment))
}

/// The line for a key whose value is a guess, with a `remark` on what was guessed.
pub(super) fn guessed_key(name: &str, value: &str, remark: &str) -> String {
    format!(
        "{name} = {}  {GUESS}: {}\n",
        toml_string(value),
        one_line(remark)
    )
}

/// The comment line that says `what` could not be worked out, and what to do about it.
pub(super) fn unknown(what: &str) -> String {
    format!("{UNKNOWN}: {}\n", one_line(what))
}

/// The comment line that stands in place of `run`, with the `reason`. A matrix without that key
/// still serves the commands that only build.
pub(super) fn unknown_run(reason: &str) -> String {
    unknown(&format!("`run`, which only timing needs; {reason}"))
}

/// The `source` line for a project whose top lies `levels` folders above the matrix.
pub(super) fn source_above(levels: usize, comment: &str) -> String {
    commented_key("source", &vec![".."; levels].join("/"), comment)
}

/// A string as TOML writes it.
fn toml_string(value: &str) -> String {
    toml::Value::from(value).to_string()
}

/// The text without control characters, so that a name from the project cannot end a comment.
pub(super) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
