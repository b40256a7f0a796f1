//! Writes single lines of a drafted matrix.

/// The line for a project whose top is the matrix's folder.
pub(super) const DEFAULT_SOURCE: &str = "source = \".\"  # built in a copy, never written to\n";
/// The line for a project that is taken to make one executable.
pub(super) const DEFAULT_RUN: &str =
    "run = \"{executable}\"  # add its arguments; aim for a second or two\n";

/// The line `NAME = "VALUE"`.
pub(super) fn key(name: &str, value: &str) -> String {
    format!("{name} = {}\n", toml::Value::from(value))
}

/// The line `NAME = "VALUE"  # COMMENT`.
pub(super) fn commented_key(name: &str, value: &str, comment: &str) -> String {
    format!("{name} = {}  # {comment}\n", toml::Value::from(value))
}

/// The `source` line for a project whose top lies `levels` folders above the matrix.
pub(super) fn source_above(levels: usize, comment: &str) -> String {
    commented_key("source", &vec![".."; levels].join("/"), comment)
}
