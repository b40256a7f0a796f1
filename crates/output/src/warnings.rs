//! Tells warnings from other lines. Libraries add and drop them from release to release, so they
//! are only listed.

use std::ops::Range;
use std::sync::LazyLock;

use model::text::pattern;
use regex::Regex;

use crate::vocabulary::CLOCK;

/// The most lines that one of Python's warnings is taken to have after its first.
const MOST_LINES: usize = 12;

/// Matches the first line of one of Python's warnings, as in `model.py:12: FutureWarning: …`.
static PYTHON_WARNING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*\S.*:\d+: \w*Warning: |^\w+Warning: "));
/// Matches the line of source that ends one of Python's warnings.
static WARN_CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^  \S*warn\w*\("));
/// Matches a logger's level for warnings, or glog's and PyTorch's prefix.
static LOGGER_MARK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i:^\W*warn(?:ing)?\b|\bwarning:|\[warn(?:ing)?\])|\bWARN(?:ING)?\b|^\[?W\d{3,4} ")
});
static DEPRECATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(?:is|are|been|be) deprecated\b"));
/// Matches the count of warnings in pytest's last line.
static COUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r", \d+ warnings?\b"));

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Warning {
    /// A warning from Python's `warnings`, or of something deprecated. Its numbers are versions and
    /// lines of source.
    Notice,
    /// A warning from a logger. Programs log results at that level too.
    Logged,
}

/// Says for each line what kind of warning it is or is a part of, if any. Libraries add and drop
/// warnings from release to release, so that alone does not make a program's output wrong.
pub(crate) fn classify(lines: &[&str]) -> Vec<Option<Warning>> {
    let mut kinds = vec![None; lines.len()];
    let mut index = 0;
    while let Some(line) = lines.get(index) {
        let following = &lines[index + 1..];
        if let Some(further_lines) = notice_continuation(line, following) {
            kinds[index..=index + further_lines].fill(Some(Warning::Notice));
            index += further_lines;
        } else if is_logged_warning(line) {
            kinds[index] = Some(Warning::Logged);
        }
        index += 1;
    }
    kinds
}

/// If a line of output starts a Python warning, pytest's summary of warnings or a notice of
/// deprecation, returns how many of the `following` lines belong to it too. All of them are set
/// apart from the program's results.
fn notice_continuation(line: &str, following: &[&str]) -> Option<usize> {
    if line.starts_with('=') && line.contains(" warnings summary ") {
        Some(rest_of_pytest_summary(following))
    } else if PYTHON_WARNING.is_match(line) {
        Some(rest_of_python_warning(following))
    } else if DEPRECATION.is_match(line) {
        Some(0)
    } else {
        None
    }
}

/// Whether a logger has marked a line as a warning. A mark that comes after a labelled number is
/// not a logger's, as in `checksum: 9 (WARNING)`.
fn is_logged_warning(line: &str) -> bool {
    LOGGER_MARK
        .find(line)
        .is_some_and(|mark| !has_labelled_number(&line[..mark.start()]))
}

/// How many of the lines after the heading of pytest's summary of warnings belong to it. It ends
/// with its link to the docs, or before the next heading. If there is neither, no lines belong to
/// it. Those lines are set apart from the program's results.
fn rest_of_pytest_summary(following: &[&str]) -> usize {
    for (index, line) in following.iter().enumerate() {
        if line.starts_with("-- Docs:") {
            return index + 1;
        }
        if line.starts_with('=') {
            return index;
        }
    }
    0
}

/// How many of the lines after the first of a Python warning belong to it. They run up to the
/// quoted call of `warn`, if that comes soon and before the next warning. Otherwise only an
/// indented line of source belongs to it. Those lines are set apart from the program's results.
fn rest_of_python_warning(following: &[&str]) -> usize {
    let mut length = 0;
    for (index, line) in following.iter().take(MOST_LINES).enumerate() {
        if PYTHON_WARNING.is_match(line) {
            break;
        }
        if WARN_CALL.is_match(line) {
            return index + 1;
        }
        if index == 0 && line.starts_with("  ") {
            length = 1;
        }
    }
    length
}

/// Removes the line number from each `FILE:LINE` in a line. Loggers name the line of source that
/// they were called from, which moves from release to release.
pub(crate) fn without_source_lines(line: &str) -> String {
    static SOURCE_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\.\p{L}+):\d+"));
    SOURCE_LINE.replace_all(line, "$1").into_owned()
}

/// Whether a text has a number with a label, as in `checksum: 9`. Dates, times and anything in
/// square brackets do not count, since a logger's prefix has those.
fn has_labelled_number(prefix: &str) -> bool {
    static BRACKETS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[[^\]]*\]"));
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{L}(?:\s*=\s*|:?\s+)[-+]?\.?\d"));
    let without_brackets = BRACKETS.replace_all(prefix, "-");
    FIGURE.is_match(&CLOCK.replace_all(&without_brackets, "-"))
}

/// The ranges of a line that say how many warnings there were.
pub(crate) fn counts_in(line: &str) -> impl Iterator<Item = Range<usize>> {
    COUNT.find_iter(line).map(|found| found.range())
}
