//! Standard output, and what `-o` may replace: an empty file, or one of the kind that is being written.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use model::error::bad_input;
use model::{files, result};
use regex::RegexSet;

/// Ends a file of text or Markdown, which nothing else tells from the user's own.
const SIGNATURE: &str = "Written by cuda-compare.";
/// These need no signature, so that `>` may have written them.
const REPORT_NAMES: [&str; 2] = ["report.txt", "report.md"];

/// To be called before the work begins.
pub fn check_for_result(output: Option<&Path>) -> Result<()> {
    output.map_or(Ok(()), |path| check(path, "result", result::is_at))
}

/// To be called before the work begins.
pub fn check_for_report<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let Some(path) = output.filter(|path| !is_stream(path)) else { return Ok(()) };
    let is_input = inputs.into_iter().any(|input| is_same_file(input, path));
    check(path, "report", |path| !is_input && holds_report(path))
}

pub fn write_report(text: &str, output: Option<&Path>) -> Result<()> {
    let Some(path) = output else { return print(text) };
    check_for_report(output, [])?;
    if is_stream(path) {
        return Ok(fs_err::OpenOptions::new()
            .append(true)
            .create(true)
            .open(path)?
            .write_all(text.as_bytes())?);
    }
    let signature = if starts_as_report(text) { String::new() } else { format!("\n{SIGNATURE}\n") };
    files::write_whole(path, |file| Ok(write!(file, "{text}{signature}")?))
}

fn check(path: &Path, kind: &str, is_of_kind: impl Fn(&Path) -> bool) -> Result<()> {
    let is_empty = || files::head_of(path).is_some_and(|head| head.trim().is_empty());
    if path.is_file() && !is_empty() && !is_of_kind(path) {
        return Err(bad_input!(
            "{} is not a {kind} that cuda-compare wrote, and -o would replace it; name another file, or \
             delete it first",
            path.display()
        ));
    }
    files::check_writable(path)
}

/// What others write to as well, so that a report is added to it even where it is a file.
fn is_stream(path: &Path) -> bool {
    let is_descriptor =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|it| path.starts_with(it));
    let is_job_summary = std::env::var_os("GITHUB_STEP_SUMMARY").is_some_and(|summary| path == summary);
    is_descriptor || is_job_summary || path.exists() && !path.is_file() && !path.is_dir()
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn holds_report(path: &Path) -> bool {
    let is_signed = |mut file| files::tail_of(&mut file).lines().last() == Some(SIGNATURE);
    files::head_of(path).is_some_and(|head| starts_as_report(&head))
        || std::fs::File::open(path).is_ok_and(is_signed)
        || REPORT_NAMES.iter().any(|name| path.ends_with(name)) && !result::is_at(path)
}

/// For the formats that have a shape of their own.
fn starts_as_report(text: &str) -> bool {
    static STARTS: LazyLock<RegexSet> = LazyLock::new(|| {
        let json = r#"^\{\s*"schema":\s*[0-9]+,\s*"answer":"#;
        let html = r"^<!DOCTYPE html>.*?<title>cuda-compare";
        let junit = r#"^<\?xml[^>]*>\s*<testsuites name="cuda-compare""#;
        let csv = r"^benchmark,metric,.*,verdict\b";
        let bmf = r#"^\{(\}\s*$|\s*".*": \{\s*".*": \{\s*"value":)"#;
        RegexSet::new([json, html, junit, csv, bmf]).expect("the patterns are valid")
    });
    STARTS.is_match(text)
}

/// A reader that stops early, as `head` does, is not an error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(model::secrets::mask(text).as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_lines(lines: Vec<String>) -> Result<()> {
    print(&(lines.join("\n") + "\n"))
}
