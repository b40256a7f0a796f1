//! Other tools' results, recognised by their content. Samples taken back to back are not independent,
//! so a file gives one value for each metric: the median where it can be had, else the mean.

mod gbench;
mod hyperfine;
mod nvbench;
pub mod sides;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use regex::Regex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use walkdir::WalkDir;

use crate::error::bad_input;
use crate::files;
use crate::problem::Problem;

const KNOWN: &str = "nvbench (--json), Google Benchmark (--benchmark_out) or hyperfine (--export-json)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Nvbench,
    GoogleBenchmark,
    Hyperfine,
}

/// One run of another tool.
#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub tool: Tool,
    /// The models that the file names, if any.
    pub gpus: Vec<String>,
    /// Each benchmark's times, or why it has none. Never empty.
    pub benchmarks: Benchmarks,
}

pub type Benchmarks = IndexMap<String, Result<Times, Problem>>;
/// By metric.
pub type Times = IndexMap<&'static str, Time>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time {
    /// Above zero, and finite even as an `f32`.
    pub ns: f64,
    /// Otherwise it is a mean.
    pub is_median: bool,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvbench => "nvbench",
            Self::GoogleBenchmark => "Google Benchmark",
            Self::Hyperfine => "hyperfine",
        }
    }
}

/// The top-level keys that tell the formats apart.
#[derive(Deserialize)]
struct Shape {
    format: Option<IgnoredAny>,
    /// nvbench writes null for an empty list.
    #[serde(default, deserialize_with = "is_present")]
    devices: bool,
    benchmarks: Option<IgnoredAny>,
    results: Option<IgnoredAny>,
}

fn is_present<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(value).map(|_| true)
}

/// Whether this is one of cuda-compare's own files.
pub fn is_ours(text: &str) -> bool {
    serde_json::from_str::<Shape>(text).is_ok_and(|shape| shape.format.is_some())
}

pub fn read(path: &Path) -> Result<Imported> {
    parse(&files::read_text(path, files::DATA_LIMIT)?, path)
}

/// `path` names the text in errors, and nvbench's sample files are looked for below its folder.
pub fn parse(text: &str, path: &Path) -> Result<Imported> {
    let name = path.display();
    let nothing = || bad_input!("{name} holds no benchmarks; check the filter of the run that wrote it");
    let unknown = || bad_input!("{name} is not a file from {KNOWN}");
    match text.trim_start().chars().next() {
        None => return Err(nothing()),
        Some('{') => {}
        Some(_) => return Err(unknown()),
    }
    let text = with_null_for_bare_words(text);
    let damaged = |error| bad_input!("{name} is cut short or damaged ({error}); copy or make it again");
    let imported = match serde_json::from_str(&text).map_err(damaged)? {
        Shape { format: Some(_), .. } => {
            return Err(bad_input!("{name} is cuda-compare's own; give a file from {KNOWN} here"));
        }
        Shape { devices: true, benchmarks: Some(_), .. } => nvbench::parse(&text, path),
        Shape { devices: true, .. } => return Err(nothing()),
        Shape { benchmarks: Some(_), .. } => gbench::parse(&text),
        Shape { results: Some(_), .. } => hyperfine::parse(&text),
        _ => return Err(unknown()),
    };
    let imported = imported
        .map_err(|error| bad_input!("{name} is not as {KNOWN} would write it ({error}); make it again"))?;
    if imported.benchmarks.is_empty() { Err(nothing()) } else { Ok(imported) }
}

/// Google Benchmark writes `NaN` and `Infinity`, which JSON lacks.
fn with_null_for_bare_words(text: &str) -> Cow<'_, str> {
    static STRING_OR_WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\]|\\.)*")|-?(?:NaN|Infinity|nan|inf)"#).expect("the pattern is valid")
    });
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return text.into();
    }
    STRING_OR_WORD.replace_all(text, |found: &regex::Captures| {
        found.get(1).map_or("null", |string| string.as_str()).to_owned()
    })
}

/// The JSON files in a folder and in `depth` levels below it, by name. Hidden ones are left out.
pub fn json_files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).min_depth(1).max_depth(depth + 1).sort_by_file_name().into_iter();
    let visible = entries.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_json =
        |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) && path.is_file();
    let found: Result<_, _> = visible.map_ok(|entry| entry.into_path()).filter_ok(is_json).collect();
    found.map_err(|error| bad_input!("{error}; name a folder that can be read"))
}

impl Time {
    fn is_usable(ns: f64) -> bool {
        ns > 0.0 && (ns as f32).is_normal()
    }

    fn mean(ns: f64) -> Option<Self> {
        Self::is_usable(ns).then_some(Self { ns, is_median: false })
    }

    /// A time of zero counts, as the least of them; a median of zero is no measurement.
    fn median(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut samples: Vec<f64> = samples.into_iter().filter(|ns| ns.is_finite()).collect();
        samples.sort_unstable_by(f64::total_cmp);
        let ns = samples.get(samples.len() / 2)?.midpoint(samples[(samples.len() - 1) / 2]);
        Self::is_usable(ns).then_some(Self { ns, is_median: true })
    }
}

fn times(metrics: impl IntoIterator<Item = (&'static str, Option<Time>)>) -> Result<Times, Problem> {
    let times: Times = metrics.into_iter().filter_map(|(metric, time)| Some((metric, time?))).collect();
    if times.is_empty() { Err(Problem::failed("the file has no time above zero for it")) } else { Ok(times) }
}

/// Benchmarks that share a name are told apart by their order: `a`, `a #2`.
fn by_name(found: impl IntoIterator<Item = (String, Result<Times, Problem>)>) -> Benchmarks {
    let (mut benchmarks, mut uses) = (Benchmarks::new(), IndexMap::<String, usize>::new());
    for (name, outcome) in found {
        let (mut unique, uses) = (name.clone(), uses.entry(name.clone()).or_insert(1));
        while benchmarks.contains_key(&unique) {
            *uses += 1;
            unique = format!("{name} #{uses}");
        }
        benchmarks.insert(unique, outcome);
    }
    benchmarks
}
