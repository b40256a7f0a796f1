//! Imports nvbench's JSON. Its version field never changes, so each layout is told by what it
//! holds.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use model::files::{self, DATA_LIMIT};
use model::problem::Problem;
use serde_json::Value;

use crate::imported::{Imported, NS_PER_SECOND, NamedOutcome, Time, Times, Tool, known_times};

/// A sample file belongs to a summary if their means differ by less than this fraction.
const MEAN_TOLERANCE: f64 = 1e-4;

/// Where nvbench keeps one of our metrics among the summaries of a state.
struct Metric {
    /// Our name for the metric.
    name: &'static str,
    /// The start of its summaries' tags.
    tag_prefix: &'static str,
    /// The title of its mean, in files that have no tags.
    mean_title: Option<&'static str>,
    /// The tag of the summary that names its sample file.
    samples_tag: Option<&'static str>,
}

const METRICS: [Metric; 4] = [
    Metric {
        name: "device",
        tag_prefix: "nv/cold/time/gpu",
        mean_title: Some("Average GPU Time (Cold)"),
        samples_tag: Some("nv/json/bin:nv/cold/sample_times"),
    },
    Metric {
        name: "round_trip",
        tag_prefix: "nv/cold/time/cpu",
        mean_title: Some("Average CPU Time (Cold)"),
        samples_tag: None,
    },
    Metric {
        name: "batch_device",
        tag_prefix: "nv/batch/time/gpu",
        mean_title: Some("Average GPU Time (Batch)"),
        samples_tag: None,
    },
    Metric {
        name: "cpu",
        tag_prefix: "nv/cpu_only/time/cpu",
        mean_title: None,
        samples_tag: None,
    },
];

/// Imports nvbench's JSON. Each state, which is nvbench's word for one setting of a benchmark's
/// parameters, becomes a benchmark `NAME/STATE`. The files of samples that `--jsonbin` writes are
/// looked for below the folder of `path`.
pub fn parse(text: &str, path: &Path) -> Result<Imported> {
    let file: Value = serde_json::from_str(text)?;
    let mut sample_files = SampleFiles {
        folder: files::folder_of(path).canonicalize().ok(),
        bytes_left: DATA_LIMIT,
    };
    let benchmarks = file["benchmarks"]
        .as_array()
        .context("`benchmarks` is not a list")?;
    let mut found = Vec::new();
    for benchmark in benchmarks {
        let benchmark_name = benchmark["name"]
            .as_str()
            .context("a benchmark has no `name`")?;
        for state in entries(&benchmark["states"], "name") {
            let name = if state.name.is_empty() {
                benchmark_name.to_owned()
            } else {
                format!("{benchmark_name}/{}", state.name)
            };
            let outcome = outcome(state.value, &mut sample_files);
            found.push(NamedOutcome { name, outcome });
        }
    }
    let devices = entries(&file["devices"], "name");
    Ok(Imported {
        gpus: devices
            .iter()
            .map(|device| device.name.to_owned())
            .collect(),
        ..Imported::of_benchmarks(Tool::Nvbench, found)
    })
}

/// An item of one of nvbench's collections.
struct Entry<'a> {
    name: &'a str,
    value: &'a Value,
}

/// The items of a collection in any of nvbench's layouts: a list whose items hold their names under
/// `name_key`, an object keyed by name as in the files of 2021, or null for none.
fn entries<'a>(collection: &'a Value, name_key: &str) -> Vec<Entry<'a>> {
    match collection {
        Value::Array(items) => items
            .iter()
            .map(|value| Entry {
                name: value[name_key].as_str().unwrap_or_default(),
                value,
            })
            .collect(),
        Value::Object(items) => items
            .iter()
            .map(|(name, value)| Entry { name, value })
            .collect(),
        _ => Vec::new(),
    }
}

/// The first item of a collection that has this `name`. A list's items hold it under `name_key`.
fn find_entry<'a>(collection: &'a Value, name_key: &str, name: &str) -> Option<&'a Value> {
    let entry = entries(collection, name_key)
        .into_iter()
        .find(|entry| entry.name == name)?;
    Some(entry.value)
}

/// The value of one field of a state's summary with this tag.
fn summary_field<'a>(state: &'a Value, tag: &str, field: &str) -> Option<&'a Value> {
    let summary = find_entry(&state["summaries"], "tag", tag)?;
    let fields = summary.get("data").unwrap_or(summary);
    find_entry(fields, "name", field)?.get("value")
}

/// The time in nanoseconds of the statistic ("summary") with this tag, for one setting of a
/// benchmark's parameters ("state"). nvbench gives seconds, as a number or as a string.
fn summary_ns(state: &Value, tag: &str) -> Option<f64> {
    let seconds = match summary_field(state, tag, "value")? {
        Value::String(text) => text.parse().ok()?,
        number => number.as_f64()?,
    };
    Some(seconds * NS_PER_SECOND)
}

/// The time for each metric of an nvbench state, which is one setting of a benchmark's parameters,
/// or why it has none.
fn outcome(state: &Value, sample_files: &mut SampleFiles) -> Result<Times, Problem> {
    if state["is_skipped"] == true {
        let reason = state["skip_reason"].as_str().unwrap_or("it gave no reason");
        // nvbench records an exception as a skip.
        if reason.starts_with("Unexpected error") {
            return Err(Problem::failed(reason));
        }
        return Err(Problem::Skipped(reason.into()));
    }
    known_times(
        METRICS
            .iter()
            .map(|metric| (metric.name, best_time(state, metric, sample_files))),
    )
}

/// The one time that stands for a metric of an nvbench state (one setting of a benchmark's
/// parameters): the median that nvbench states, or else the median of the samples that `--jsonbin`
/// wrote, or else the mean.
fn best_time(state: &Value, metric: &Metric, sample_files: &mut SampleFiles) -> Option<Time> {
    let prefix = metric.tag_prefix;
    if let Some(median_ns) = summary_ns(state, &format!("{prefix}/median"))
        && let Some(median) = Time::median([median_ns])
    {
        return Some(median);
    }
    let mean_ns = match summary_ns(state, &format!("{prefix}/mean")) {
        Some(ns) => ns,
        // Older files have no tags, and know the mean only by its title.
        None => summary_ns(state, metric.mean_title?)?,
    };
    if let Some(tag) = metric.samples_tag
        && let Some(Value::String(filename)) = summary_field(state, tag, "filename")
        && let Some(median) = sample_files.median(filename, mean_ns)
    {
        return Some(median);
    }
    Time::mean(mean_ns)
}

/// Reads the files that `--jsonbin` writes into a folder beside the JSON. Each holds seconds as
/// little-endian `f32`, with no header.
struct SampleFiles {
    /// The canonical folder of the JSON, if it exists. Nothing outside it is read.
    folder: Option<PathBuf>,
    /// How much more may be read, over all the files.
    bytes_left: u64,
}

impl SampleFiles {
    /// The median of a file of samples from nvbench's `--jsonbin`, for a JSON that states only
    /// their mean. It is `None` unless the file is there and has that mean, since another run may
    /// have written over it.
    fn median(&mut self, filename: &str, expected_mean_ns: f64) -> Option<Time> {
        let bytes = self.read(Path::new(filename))?;
        let (floats, leftover_bytes) = bytes.as_chunks();
        let samples_ns = floats
            .iter()
            .map(|float| f64::from(f32::from_le_bytes(*float)) * NS_PER_SECOND);
        let mean_ns = samples_ns.clone().sum::<f64>() / floats.len() as f64;
        let has_expected_mean = (mean_ns / expected_mean_ns - 1.0).abs() < MEAN_TOLERANCE;
        if leftover_bytes.is_empty() && has_expected_mean {
            Time::median(samples_ns)
        } else {
            None
        }
    }

    /// The bytes of a file of samples that nvbench's JSON names, if it is a regular file. All such
    /// files share one allowance of bytes, so that a JSON cannot cause reading without end.
    fn read(&mut self, filename: &Path) -> Option<Vec<u8>> {
        let path = self.locate(filename)?;
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() {
            return None;
        }
        self.bytes_left = self.bytes_left.checked_sub(metadata.len())?;
        let mut bytes = Vec::new();
        let file = File::open(path).ok()?;
        file.take(metadata.len()).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// The real path of a file of samples that nvbench's JSON names. It is `None` if that leads out
    /// of the JSON's folder, so that a JSON from elsewhere cannot have any other file read.
    fn locate(&self, filename: &Path) -> Option<PathBuf> {
        let folder = self.folder.as_ref()?;
        // The name starts from wherever nvbench ran, so only its last two components count.
        let components = filename.components().collect_vec();
        let tail: PathBuf = components[components.len().saturating_sub(2)..]
            .iter()
            .collect();
        let path = folder.join(tail).canonicalize().ok()?;
        if path.starts_with(folder) {
            Some(path)
        } else {
            None
        }
    }
}
