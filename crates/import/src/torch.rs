//! The PyTorch profiler's trace, from `export_chrome_trace`. Its times are in microseconds.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use crate::imported::{Imported, Profile, Tool};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(default)]
    device_properties: Vec<Device>,
    #[serde(borrow)]
    trace_events: Vec<Event<'a>>,
}

#[derive(Deserialize)]
struct Device {
    name: String,
}

/// Those that are no work on a GPU hold all kinds of things.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow)]
    cat: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    /// For work on a GPU, the GPU.
    pid: Value,
    ts: Value,
    dur: Value,
}

pub fn parse(text: &str) -> Result<Imported> {
    let file: File = serde_json::from_str(text)?;
    let (mut profile, mut work) = (Profile::default(), Vec::new());
    for event in &file.trace_events {
        let kind = event.cat.to_lowercase();
        let is_kernel = kind == "kernel";
        if is_kernel || ["gpu_memcpy", "gpu_memset", "memcpy", "memset"].contains(&&*kind) {
            let Some((start, length)) = event.ts.as_f64().zip(event.dur.as_f64().filter(|it| *it >= 0.0))
            else {
                anyhow::bail!("`{}` has no time", event.name);
            };
            work.push(Work { start, length, gpu: event.pid.to_string(), is_kernel });
            profile.add(is_kernel, &event.name, 1, 1e3 * length);
        }
    }
    ensure!(profile.has_kernels(), "it holds no kernel; profile with ProfilerActivity.CUDA");
    work.sort_by(|a, b| a.start.total_cmp(&b.start));
    // Times since 1970 leave no digits for a short kernel.
    let origin = work[0].start;
    work.iter_mut().for_each(|one| one.start -= origin);
    let totals = [
        ("gpu_time", busy_ns(work.iter())),
        ("kernel_time", busy_ns(work.iter().filter(|one| one.is_kernel))),
        ("span", 1e3 * work.iter().map(|one| one.start + one.length).fold(0.0, f64::max)),
    ];
    let gpus = file.device_properties.into_iter().map(|device| device.name).unique().collect();
    Ok(Imported { gpus, ..profile.with_totals(Tool::Torch, &totals) })
}

/// A kernel or a copy. Times are in µs.
struct Work {
    start: f64,
    length: f64,
    gpu: String,
    is_kernel: bool,
}

/// Of the busiest GPU, with overlap counted once. `work` comes in the order of its starts.
fn busy_ns<'a>(work: impl Iterator<Item = &'a Work>) -> f64 {
    let mut by_gpu = HashMap::<&str, (f64, f64)>::new();
    for Work { start, length, gpu, .. } in work {
        let (busy, reached) = by_gpu.entry(gpu).or_default();
        *busy += (start + length - reached.max(*start)).max(0.0);
        *reached = reached.max(start + length);
    }
    1e3 * by_gpu.values().map(|(busy, _)| *busy).fold(0.0, f64::max)
}
