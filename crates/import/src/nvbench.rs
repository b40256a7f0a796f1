//! nvbench. Its version field never changes, so each layout is told by what it holds.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use model::files::{self, DATA_LIMIT};
use model::problem::Problem;
use serde_json::Value;

use crate::imported::{Imported, Time, Times, Tool, by_name, times};

struct Metric {
    name: &'static str,
    /// The start of its summaries' tags.
    tag: &'static str,
    /// The title of its mean, in files that have no tags.
    title: Option<&'static str>,
    /// The tag of the summary that names its sample file.
    samples: Option<&'static str>,
}

const METRICS: [Metric; 4] = [
    Metric {
        name: "device",
        tag: "nv/cold/time/gpu",
        title: Some("Average GPU Time (Cold)"),
        samples: Some("nv/json/bin:nv/cold/sample_times"),
    },
    Metric {
        name: "round_trip",
        tag: "nv/cold/time/cpu",
        title: Some("Average CPU Time (Cold)"),
        samples: None,
    },
    Metric {
        name: "batch_device",
        tag: "nv/batch/time/gpu",
        title: Some("Average GPU Time (Batch)"),
        samples: None,
    },
    Metric { name: "cpu", tag: "nv/cpu_only/time/cpu", title: None, samples: None },
];

pub fn parse(text: &str, path: &Path) -> Result<Imported> {
    let file: Value = serde_json::from_str(text)?;
    let mut samples =
        SampleFiles { folder: files::folder_of(path).canonicalize().ok(), bytes_left: DATA_LIMIT };
    let mut found = Vec::new();
    for benchmark in file["benchmarks"].as_array().context("`benchmarks` is not a list")? {
        let name = benchmark["name"].as_str().context("a benchmark has no `name`")?;
        for (state_name, state) in entries(&benchmark["states"], "name") {
            let name = if state_name.is_empty() { name.into() } else { format!("{name}/{state_name}") };
            found.push((name, outcome(state, &mut samples)));
        }
    }
    let gpus = entries(&file["devices"], "name").into_iter().map(|(name, _)| name.to_owned()).collect();
    Ok(Imported { gpus, ..Imported::new(Tool::Nvbench, by_name(found)) })
}

/// A list whose items hold their names under `key`, an object by name as in 2021, or null.
fn entries<'a>(collection: &'a Value, key: &str) -> Vec<(&'a str, &'a Value)> {
    match collection {
        Value::Array(items) => {
            items.iter().map(|item| (item[key].as_str().unwrap_or_default(), item)).collect()
        }
        Value::Object(items) => items.iter().map(|(name, item)| (name.as_str(), item)).collect(),
        _ => Vec::new(),
    }
}

fn field<'a>(state: &'a Value, tag: &str, name: &str) -> Option<&'a Value> {
    let (_, summary) = entries(&state["summaries"], "tag").into_iter().find(|it| it.0 == tag)?;
    let (_, field) =
        entries(summary.get("data").unwrap_or(summary), "name").into_iter().find(|it| it.0 == name)?;
    field.get("value")
}

fn nanoseconds(state: &Value, tag: &str) -> Option<f64> {
    let value = field(state, tag, "value")?;
    Some(value.as_f64().or_else(|| value.as_str()?.parse().ok())? * 1e9)
}

fn outcome(state: &Value, samples: &mut SampleFiles) -> Result<Times, Problem> {
    if state["is_skipped"] == true {
        let reason = state["skip_reason"].as_str().unwrap_or("it gave no reason");
        // nvbench records an exception as a skip.
        return Err(if reason.starts_with("Unexpected error") {
            Problem::failed(reason)
        } else {
            Problem::Skipped(reason.into())
        });
    }
    times(METRICS.iter().map(|metric| {
        let statistic = |name| nanoseconds(state, &format!("{}/{name}", metric.tag));
        let mean = statistic("mean").or_else(|| nanoseconds(state, metric.title?));
        let from_samples = || samples.median(field(state, metric.samples?, "filename")?.as_str()?, mean?);
        (metric.name, Time::median(statistic("median")).or_else(from_samples).or_else(|| Time::mean(mean?)))
    }))
}

/// Headerless little-endian float32 seconds, in a folder beside the JSON.
struct SampleFiles {
    folder: Option<PathBuf>,
    bytes_left: u64,
}

impl SampleFiles {
    /// `None` unless the file is there and has this mean: another run may have written over it.
    fn median(&mut self, name: &str, mean_ns: f64) -> Option<Time> {
        let bytes = self.read(Path::new(name))?;
        let (floats, rest) = bytes.as_chunks();
        let samples = floats.iter().map(|float| f64::from(f32::from_le_bytes(*float)) * 1e9);
        let mean = samples.clone().sum::<f64>() / floats.len() as f64;
        (rest.is_empty() && (mean / mean_ns - 1.0).abs() < 1e-4).then(|| Time::median(samples))?
    }

    fn read(&mut self, name: &Path) -> Option<Vec<u8>> {
        // The name starts from wherever nvbench ran, so only its last two parts count.
        let parts = name.components().collect_vec();
        let tail: PathBuf = parts[parts.len().saturating_sub(2)..].iter().collect();
        let folder = self.folder.as_ref()?;
        let path = folder.join(tail).canonicalize().ok().filter(|path| path.starts_with(folder))?;
        let size = path.metadata().ok().filter(|file| file.is_file())?.len();
        self.bytes_left = self.bytes_left.checked_sub(size)?;
        let mut bytes = Vec::new();
        std::fs::File::open(path).ok()?.take(size).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}
