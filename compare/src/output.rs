//! Writes to standard output or to the file that `-o` names.
//!
//! `-o` may replace only an empty file, or one of the kind that is being written.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use model::error::bad_input;
use model::{files, result, secrets};
use regex::RegexSet;

/// The last line of a report in text or Markdown, which nothing else tells from a user's own file.
const SIGNATURE: &str = "Written by cuda-compare.";
/// Files with these names count as reports without a signature, since `>` may have written them.
const REPORT_NAMES: [&str; 2] = ["report.txt", "report.md"];
/// Paths at and below these stand for a file that the process has open already.
const DESCRIPTOR_PATHS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

/// Checks that a result may be saved at `output`, if `-o` was given. Commands call this before they
/// begin their work.
pub fn check_for_result(output: Option<&Path>) -> Result<()> {
    match output {
        Some(path) => check_replaceable(path, "result", result::is_result_file),
        None => Ok(()),
    }
}

/// Checks that a report may be written to `output`, if `-o` was given, and that it would replace
/// none of the command's `inputs`. Commands call this before they begin their work.
pub fn check_for_report<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let Some(path) = output else {
        return Ok(());
    };
    if is_stream(path) {
        return Ok(());
    }
    let is_input = inputs.into_iter().any(|input| is_same_file(input, path));
    check_replaceable(path, "report", |path| !is_input && holds_report(path))
}

/// Writes a report to `output`, or to standard output if there is none. A file gets a signature
/// unless its start shows what it is, so that a later `-o` may replace it.
pub fn write_report(text: &str, output: Option<&Path>) -> Result<()> {
    let Some(path) = output else {
        return print(text);
    };
    check_for_report(output, [])?;
    if is_stream(path) {
        let mut stream = fs_err::OpenOptions::new()
            .append(true)
            .create(true)
            .open(path)?;
        stream.write_all(text.as_bytes())?;
        return Ok(());
    }
    let signature = if starts_as_report(text) {
        String::new()
    } else {
        format!("\n{SIGNATURE}\n")
    };
    files::write_whole(path, |file| Ok(write!(file, "{text}{signature}")?))
}

/// Checks that `path` can be written, and that any file there is empty or `is_of_kind`. `kind` is
/// the word for such a file in the error.
fn check_replaceable(path: &Path, kind: &str, is_of_kind: impl Fn(&Path) -> bool) -> Result<()> {
    if path.is_file() && !is_blank(path) && !is_of_kind(path) {
        return Err(bad_input!(
            "{} is not a {kind} that cuda-compare wrote, and -o would replace it; name another \
             file, or delete it first",
            path.display()
        ));
    }
    files::check_writable(path)
}

/// Whether the start of the file at `path` has nothing but white space.
fn is_blank(path: &Path) -> bool {
    files::head_of(path).is_some_and(|head| head.trim().is_empty())
}

/// Whether others write to `path` as well, so that a report is appended to it even if it is a file.
fn is_stream(path: &Path) -> bool {
    let is_descriptor = DESCRIPTOR_PATHS.iter().any(|start| path.starts_with(start));
    let is_job_summary =
        std::env::var_os("GITHUB_STEP_SUMMARY").is_some_and(|summary| path == summary);
    let is_device_or_pipe = path.exists() && !path.is_file() && !path.is_dir();
    is_descriptor || is_job_summary || is_device_or_pipe
}

/// Whether both paths exist, and are the same once links are resolved.
fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.canonicalize(), other.canonicalize()) {
        (Ok(one), Ok(other)) => one == other,
        _ => false,
    }
}

/// Whether the file at `path` is a report of ours, by its start, its signature or its name. `-o`
/// may replace such a file, but never one of the user's own.
fn holds_report(path: &Path) -> bool {
    if files::head_of(path).is_some_and(|head| starts_as_report(&head)) || is_signed(path) {
        return true;
    }
    let has_report_name = REPORT_NAMES.iter().any(|name| path.ends_with(name));
    has_report_name && !result::is_result_file(path)
}

/// Whether the last line of the file at `path` is the [`SIGNATURE`].
fn is_signed(path: &Path) -> bool {
    let Ok(mut file) = File::open(path) else {
        return false;
    };
    files::tail_of(&mut file).lines().last() == Some(SIGNATURE)
}

/// Whether `text` starts as our reports do in JSON, HTML, JUnit, CSV or Bencher's format. These
/// have no room for the closing line that marks other reports as ours, so this is how `-o` knows
/// that it may replace one.
fn starts_as_report(text: &str) -> bool {
    static STARTS: LazyLock<RegexSet> = LazyLock::new(|| {
        let json = r#"^\{\s*"schema":\s*[0-9]+,\s*"answer":"#;
        let html = r"^<!DOCTYPE html>.*?<title>cuda-compare";
        let junit = r#"^<\?xml[^>]*>\s*<testsuites name="cuda-compare""#;
        let csv = r"^benchmark,metric,.*,verdict\b";
        let bencher = r#"^\{(\}\s*$|\s*".*": \{\s*".*": \{\s*"value":)"#;
        RegexSet::new([json, html, junit, csv, bencher]).expect("the patterns are valid")
    });
    STARTS.is_match(text)
}

/// Writes `text` to standard output, with the secrets of its URLs masked. A reader that stops
/// early, as `head` does, is not an error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(secrets::mask(text).as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes `lines` to standard output as [`print()`] does, each with a line break.
pub fn print_lines(lines: Vec<String>) -> Result<()> {
    print(&(lines.join("\n") + "\n"))
}
