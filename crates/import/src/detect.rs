//! Tells by a file's content which tool wrote it, and hands it to that tool's importer.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Error, Result};
use model::error::bad_input;
use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::imported::Imported;
use crate::{gbench, hyperfine, nsys, nvbench, pytest, torch};

const KNOWN_TOOLS: &str = "nvbench (--json), Google Benchmark (--benchmark_out), hyperfine \
    (--export-json), pytest-benchmark, the PyTorch profiler or Nsight Systems (cuda_gpu_kern_sum)";

/// The top-level keys that tell the JSON formats apart.
#[derive(Deserialize)]
struct Shape {
    format: Option<IgnoredAny>,
    /// Whether the key is there at all, since nvbench writes null for an empty list.
    #[serde(default, deserialize_with = "is_present")]
    devices: bool,
    benchmarks: Option<IgnoredAny>,
    results: Option<IgnoredAny>,
    context: Option<IgnoredAny>,
    machine_info: Option<IgnoredAny>,
    #[serde(rename = "traceEvents")]
    trace_events: Option<IgnoredAny>,
}

/// Deserialises any value, null too, as `true`, which records that its key was there.
fn is_present<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(value)?;
    Ok(true)
}

/// Whether this is the text of one of cuda-compare's own files.
pub fn is_own_format(text: &str) -> bool {
    serde_json::from_str::<Shape>(text).is_ok_and(|shape| shape.format.is_some())
}

/// Parses the text of a file from any of the known tools. `path` names the text in errors, and
/// nvbench's sample files are looked for below its folder.
pub fn parse(text: &str, path: &Path) -> Result<Imported> {
    match text.trim_start().chars().next() {
        None => Err(no_benchmarks(path)),
        Some('{') => parse_json(&with_null_for_bare_words(text), path),
        // Of the known tools, only Nsight Systems writes something other than JSON.
        Some(_) => match nsys::parse(text) {
            Some(Ok(imported)) => Ok(imported),
            Some(Err(error)) => Err(bad_input!("{}: {error}; make it again", path.display())),
            None => Err(unknown_tool(path)),
        },
    }
}

/// Parses a JSON file with the importer that its top-level keys point to.
fn parse_json(text: &str, path: &Path) -> Result<Imported> {
    let name = path.display();
    let shape: Shape = serde_json::from_str(text).map_err(|error| {
        bad_input!("{name} is cut short or damaged ({error}); copy or make it again")
    })?;
    if shape.format.is_some() {
        return Err(bad_input!(
            "{name} is cuda-compare's own; give a file from {KNOWN_TOOLS} here"
        ));
    }
    let has_benchmarks = shape.benchmarks.is_some();
    let parsed = if shape.devices && has_benchmarks {
        nvbench::parse(text, path)
    } else if shape.devices {
        return Err(no_benchmarks(path));
    } else if shape.trace_events.is_some() {
        torch::parse(text)
    } else if has_benchmarks && shape.machine_info.is_some() {
        pytest::parse(text)
    } else if has_benchmarks && (shape.context.is_some() || has_google_benchmark_rows(text)) {
        gbench::parse(text)
    } else if shape.results.is_some() {
        hyperfine::parse(text)
    } else {
        return Err(unknown_tool(path));
    };
    let imported = parsed.map_err(|error| {
        bad_input!("{name} is not as its tool would write it ({error}); make it again")
    })?;
    if imported.benchmarks.is_empty() {
        return Err(no_benchmarks(path));
    }
    Ok(imported)
}

fn no_benchmarks(path: &Path) -> Error {
    let name = path.display();
    bad_input!("{name} holds no benchmarks; check the filter of the run that wrote it")
}

fn unknown_tool(path: &Path) -> Error {
    bad_input!("{} is not a file from {KNOWN_TOOLS}", path.display())
}

/// Recognises a file of Google Benchmark's that has lost its `context`, by the keys of its rows or
/// by its empty list of rows.
fn has_google_benchmark_rows(text: &str) -> bool {
    static ROWS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:real_time|cpu_time|error_occurred)"\s*:|"benchmarks"\s*:\s*\[\s*\]"#)
            .expect("the pattern is valid")
    });
    ROWS.is_match(text)
}

/// Replaces `NaN` and `Infinity` with `null`, except inside strings. Google Benchmark writes these
/// words, which JSON lacks.
fn with_null_for_bare_words(text: &str) -> Cow<'_, str> {
    static STRING_OR_WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\]|\\.)*")|-?(?:NaN|Infinity|nan|inf)"#)
            .expect("the pattern is valid")
    });
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return text.into();
    }
    STRING_OR_WORD.replace_all(text, |found: &Captures| match found.get(1) {
        Some(string) => string.as_str().to_owned(),
        None => "null".to_owned(),
    })
}
