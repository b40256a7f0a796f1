//! Small helpers for text, which every layer needs.

use regex::Regex;

/// Compiles a regular expression that is written in our own code, or made of escaped text.
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// One word for a shell, quoted only if it must be.
pub fn quoted(word: &str) -> String {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "-_=,./+:".contains(letter);
    if !word.is_empty() && word.chars().all(is_safe) {
        return word.to_owned();
    }
    match shlex::try_quote(word) {
        Ok(quoted) => quoted.into_owned(),
        // Quoting fails only for a NUL, which no argument can hold anyway.
        Err(_) => word.to_owned(),
    }
}
