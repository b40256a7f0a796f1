//! Captures launches, and proves that each can be replayed: its own code must give the captured
//! output again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use host::progress::say;
use itertools::Itertools;
use model::cell::{Cell, CellId};
use model::code::Kernel;
use model::cuda::Gpu;
use model::design::Design;
use model::metric::Metric;
use model::problem::Problem;
use model::result::{Benchmark, Run};

use super::capture::{self, Capture, CaptureRequest, CaptureStore, KernelVersion};
use super::code_units::CodeUnit;
use super::job::Replay;
use super::runner::time_and_judge;
use super::script::Data;
use crate::experiment::Experiment;

/// A launch whose own code gave the captured output again.
#[derive(Clone)]
pub struct ProvedLaunch {
    pub request: CaptureRequest,
    pub capture: Arc<Capture>,
    /// What one replay with its own code took.
    pub replayed_ns: f64,
}

/// What came of capturing launches in one cell.
pub struct Launches {
    /// For each request's label, the launch, or else why it cannot be replayed.
    pub proved: HashMap<String, Result<ProvedLaunch, String>>,
    /// For each kernel's name, the most threads in a block of any of its launches.
    pub most_threads: HashMap<String, u32>,
}

/// A launch that has been captured, and not yet replayed.
struct Unproved<'a> {
    request: &'a CaptureRequest,
    capture: Arc<Capture>,
}

impl ProvedLaunch {
    /// Describes a timing of this captured launch without its program, in which each cell in
    /// `codes` runs its own version of the kernel. `data` says whether the memory is as captured or
    /// made up, and whether the output is checked.
    pub fn replay(
        &self,
        codes: impl IntoIterator<Item = (CellId, KernelVersion)>,
        data: Data,
    ) -> Replay {
        Replay {
            name: self.request.label.clone(),
            capture: self.capture.clone(),
            codes: codes.into_iter().collect(),
            data,
            each_ns: Some(self.replayed_ns),
        }
    }

    /// Among a cell's loadable units of machine code, the one of this launch's workload that holds
    /// its kernel, and so has that cell's version to replay. If several have a kernel of that name,
    /// it is the one with the very code that was captured, or else the first.
    pub fn code_unit_among<'a>(&self, code_units: &'a [CodeUnit]) -> Option<&'a CodeUnit> {
        let mut first = None;
        for code_unit in code_units {
            if code_unit.workload == self.request.workload
                && let Some(entry) = code_unit.unit.cubin.entry(&self.request.kernel)
            {
                if entry.digest == self.capture.code.digest {
                    return Some(code_unit);
                }
                first.get_or_insert(code_unit);
            }
        }
        first
    }
}

/// Captures the launches that `requests` name in a cell, and replays each with its own code to
/// prove that it can be replayed. The captured files lie in `cache` for as long as they are used.
/// Only a launch that gives its captured output again is fit for timing other versions of the
/// kernel.
pub fn capture_and_prove(
    source: &Experiment,
    cell: &Cell,
    requests: &[CaptureRequest],
    gpu: &Gpu,
    cache: &Path,
) -> Result<Launches> {
    say(format_args!("Capturing launches in {}", cell.id));
    let store = Arc::new(CaptureStore::new(cache)?);
    let mut taken = capture::take(source, gpu, cell, requests, &store)?;

    let mut proved = HashMap::new();
    let mut unproved = Vec::new();
    for request in requests {
        let captured = taken.captures.remove(&request.label);
        let outcome = match kernel_of(source, cell, request).and_then(obstacle) {
            Some(obstacle) => Err(obstacle.into()),
            None => captured.unwrap_or(Err("it was not captured".into())),
        };
        match outcome {
            Ok(capture) => unproved.push(Unproved {
                request,
                capture: Arc::new(capture),
            }),
            Err(reason) => {
                proved.insert(request.label.clone(), Err(reason));
            }
        }
    }

    let run = replay_with_own_code(source, cell, &unproved, gpu)?;
    for Unproved { request, capture } in unproved {
        let kernel = kernel_of(source, cell, request);
        let time = replayed_ns(&run.benchmarks[&request.label], &cell.id, kernel);
        let outcome = time.map(|replayed_ns| ProvedLaunch {
            request: request.clone(),
            capture,
            replayed_ns,
        });
        proved.insert(request.label.clone(), outcome);
    }
    Ok(Launches {
        proved,
        most_threads: taken.most_threads,
    })
}

/// For each of these `rows` (benchmarks) of a run, captures the launch that takes most of its time
/// in `cell`, so that it can be timed without its program. Each row gives a launch that is proved
/// to replay faithfully, or else the reason why it cannot be replayed.
pub fn capture_typical(
    source: &Experiment,
    run: &Run,
    rows: &[&str],
    cell: &Cell,
    gpu: &Gpu,
    cache: &Path,
) -> Result<Vec<Result<ProvedLaunch, String>>> {
    let mut requests = Vec::new();
    for &row in rows {
        let heaviest_first = CaptureRequest::all(source.contents(), run, row, &cell.id);
        if let Some(request) = heaviest_first.into_iter().next() {
            let label = row.to_owned();
            requests.push(CaptureRequest { label, ..request });
        }
    }
    let mut proved = capture_and_prove(source, cell, &requests, gpu, cache)?.proved;
    let did_not_run = || Err(format!("it did not run in {}", cell.id));
    Ok(rows
        .iter()
        .map(|row| proved.remove(*row).unwrap_or_else(did_not_run))
        .collect())
}

/// What is known of the generated code of the kernel that `request` is to capture, if the cell
/// built it. It shows whether the kernel can be captured, and why a replay's output may differ.
fn kernel_of<'a>(
    source: &'a Experiment,
    cell: &Cell,
    request: &CaptureRequest,
) -> Option<&'a Kernel> {
    let builds = source.contents().code.builds_of(&cell.id);
    builds
        .flat_map(|build| &build.binary.kernels)
        .find(|kernel| kernel.name == request.kernel)
}

/// Why a kernel cannot be captured, if it uses anything but the memory that pointers reach.
fn obstacle(kernel: &Kernel) -> Option<&'static str> {
    if kernel.figures.mix.total("texture") > 0 {
        Some("it uses textures or surfaces, which cannot be captured")
    } else if kernel.launches_work() {
        Some("it launches kernels, which cannot be captured")
    } else {
        None
    }
}

/// Holds one round in which each launch runs the code that was captured with it, and has its output
/// checked. The run has a benchmark for each request's label. An output that differs shows that the
/// capture cannot be trusted.
fn replay_with_own_code(
    source: &Experiment,
    cell: &Cell,
    launches: &[Unproved],
    gpu: &Gpu,
) -> Result<Run> {
    if launches.is_empty() {
        return Ok(Run::default());
    }
    let replays = launches
        .iter()
        .map(|launch| Replay {
            name: launch.request.label.clone(),
            capture: launch.capture.clone(),
            codes: [(cell.id.clone(), launch.capture.code.clone())].into(),
            data: Data::Checked,
            each_ns: launch.request.each_ns(),
        })
        .collect_vec();
    let design = Design::of(vec![cell.clone()]);
    Ok(time_and_judge(source, design, &replays, Some(1), gpu)?.run)
}

/// The time that a launch took when it was `replayed` with its own code, or else why that replay
/// proves nothing. What is known of the `kernel` helps to say why an output differed.
fn replayed_ns(
    replayed: &Benchmark,
    cell: &CellId,
    kernel: Option<&Kernel>,
) -> Result<f64, String> {
    let reason = match replayed.problems.get(cell) {
        Some(Problem::Wrong { reason, .. }) => {
            let has_atomics = kernel.is_some_and(|kernel| kernel.figures.mix.total("atomic") > 0);
            let cause = if has_atomics {
                "its atomics may land in any order"
            } else {
                "its threads may race, or read the clock"
            };
            return Err(format!("replayed with its own code, {reason}; {cause}"));
        }
        Some(problem) => problem.reason(),
        None => {
            let series = replayed.metrics.get(&Metric::Device);
            if let Some(mean) = series.and_then(|series| series.mean(cell)) {
                return Ok(mean.value);
            }
            "it was not timed".into()
        }
    };
    Err(format!("its own code could not be replayed: {reason}"))
}
