//! Tells warnings from other lines. Libraries add and drop them from release to release, so they are only listed.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::vocabulary::{CLOCK, pattern};

/// Of one warning of Python's.
const MOST_LINES: usize = 12;

/// As in `model.py:12: FutureWarning: …`.
static PYTHONS: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*\S.*:\d+: \w*Warning: |^\w+Warning: "));
/// The line of source that ends one.
static CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^  \S*warn\w*\("));
/// A logger's level, or glog's and PyTorch's prefix.
static LOGGERS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i:^\W*warn(?:ing)?\b|\bwarning:|\[warn(?:ing)?\])|\bWARN(?:ING)?\b|^\[?W\d{3,4} ")
});
static DEPRECATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\b(?:is|are|been|be) deprecated\b"));
/// In pytest's last line.
static COUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r", \d+ warnings?\b"));

#[derive(Clone, Copy, PartialEq)]
pub enum Warning {
    /// From Python's `warnings`, or of something deprecated. Its numbers are versions and lines of source.
    Notice,
    /// From a logger. Programs log results at that level too.
    Logged,
}

/// For each line, the kind of warning that it is or is a part of.
pub fn find(lines: &[&str]) -> Vec<Option<Warning>> {
    let mut kinds = vec![None; lines.len()];
    let mut index = 0;
    while let Some(line) = lines.get(index) {
        let (kind, length) = if line.starts_with('=') && line.contains(" warnings summary ") {
            (Some(Warning::Notice), 1 + length_of_pytests_section(&lines[index + 1..]))
        } else if PYTHONS.is_match(line) {
            (Some(Warning::Notice), 1 + length_of_pythons_rest(&lines[index + 1..]))
        } else if DEPRECATION.is_match(line) {
            (Some(Warning::Notice), 1)
        } else {
            let marker = LOGGERS.find(line).filter(|marker| !has_a_figure(&line[..marker.start()]));
            (marker.map(|_| Warning::Logged), 1)
        };
        kinds[index..index + length].fill(kind);
        index += length;
    }
    kinds
}

fn length_of_pytests_section(following: &[&str]) -> usize {
    let end = following.iter().position(|line| line.starts_with("-- Docs:") || line.starts_with('='));
    end.map_or(0, |end| end + usize::from(following[end].starts_with('-')))
}

fn length_of_pythons_rest(following: &[&str]) -> usize {
    let mut own = following.iter().take(MOST_LINES).take_while(|line| !PYTHONS.is_match(line));
    let has_source_line = own.clone().next().is_some_and(|next| next.starts_with("  "));
    own.position(|line| CALL.is_match(line)).map_or(usize::from(has_source_line), |call| call + 1)
}

/// Loggers name the line of source that they were called from, which moves from release to release.
pub fn without_source_lines(line: &str) -> String {
    static SOURCE_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\.\p{L}+):\d+"));
    SOURCE_LINE.replace_all(line, "$1").into_owned()
}

/// What comes before a warning is a logger's prefix, unless it has a number with a label, as in `checksum: 9 (WARNING)`.
fn has_a_figure(prefix: &str) -> bool {
    static BRACKETS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[[^\]]*\]"));
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{L}(?:\s*=\s*|:?\s+)[-+]?\.?\d"));
    FIGURE.is_match(&CLOCK.replace_all(&BRACKETS.replace_all(prefix, "-"), "-"))
}

/// Where a line says how many warnings there were.
pub fn counts_in(line: &str) -> impl Iterator<Item = Range<usize>> {
    COUNT.find_iter(line).map(|found| found.range())
}
