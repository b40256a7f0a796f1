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
    let (mut profile, mut intervals) = (Profile::default(), Vec::new());
    for event in &file.trace_events {
        let kind = event.cat.to_lowercase();
        let is_kernel = kind == "kernel";
        if is_kernel || ["gpu_memcpy", "gpu_memset", "memcpy", "memset"].contains(&&*kind) {
            let Some((start, length)) = event.ts.as_f64().zip(event.dur.as_f64().filter(|it| *it >= 0.0))
            else {
                anyhow::bail!("`{}` has no time", event.name);
            };
            intervals.push((start, length, event.pid.to_string()));
            profile.add(is_kernel, &event.name, 1, 1e3 * length);
        }
    }
    ensure!(profile.has_kernels(), "it holds no kernel; profile with ProfilerActivity.CUDA");
    intervals.sort_by(|a, b| a.0.total_cmp(&b.0));
    // Times since 1970 leave no digits for a short kernel.
    let (origin, mut by_gpu) = (intervals[0].0, HashMap::<_, (f64, f64)>::new());
    for (start, length, gpu) in intervals {
        let ((busy, reached), end) = (by_gpu.entry(gpu).or_default(), start - origin + length);
        *busy += (end - reached.max(start - origin)).max(0.0);
        *reached = reached.max(end);
    }
    let longest = |read: fn(&(f64, f64)) -> f64| 1e3 * by_gpu.values().map(read).fold(0.0, f64::max);
    let gpus = file.device_properties.into_iter().map(|it| it.name).unique().collect();
    Ok(Imported { gpus, ..profile.with_totals(Tool::Torch, longest(|it| it.0), Some(longest(|it| it.1))) })
}
