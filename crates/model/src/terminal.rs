//! Makes users' text safe to print on a terminal, or in the log of a CI job.

use std::borrow::Cow;

use itertools::Itertools;

/// A CI runner takes this for the start of a command, wherever it stands in a line.
const RUNNER_COMMAND: &str = "##[";

/// Changes users' text so that it cannot drive the terminal, reorder a line, or pass for a command
/// to a CI runner.
pub fn printable(text: &str) -> Cow<'_, str> {
    let has_control = text.contains(|letter: char| letter.is_control() || is_bidi_control(letter));
    if !has_control && !text.contains(RUNNER_COMMAND) {
        return text.into();
    }
    let harmless = text
        .replace(char::is_control, " ")
        .replace(RUNNER_COMMAND, r"##\[");
    escape_bidi(&harmless, "").into()
}

/// Whether `letter` is one of the invisible characters that change the direction of text.
fn is_bidi_control(letter: char) -> bool {
    matches!(
        letter,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    )
}

/// Spells out the characters that change the direction of text, as in `\u{202e}`, so that the text
/// shows in its true order. Each such escape gets `prefix` in front, since within JSON its
/// backslash needs a second one.
pub fn escape_bidi(text: &str, prefix: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_bidi_control(letter) {
            shown.push_str(prefix);
            shown.extend(letter.escape_unicode());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// Escapes each line of `text` that GitHub's runners would obey as a command.
pub fn escape_runner_commands(text: &str) -> String {
    text.split('\n').map(escape_runner_command).join("\n")
}

/// Puts a backslash before the `::` that a line starts with, since GitHub's runners obey such a
/// line.
fn escape_runner_command(line: &str) -> String {
    if line.trim_start().starts_with("::") {
        line.replacen("::", r"\::", 1)
    } else {
        line.into()
    }
}
