//! Finds each cell's own version of a captured kernel.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use model::cell::Cell;
use model::cuda::Gpu;

use super::capture::{self, CaptureRequest, CaptureStore, KernelVersion};
use super::code_units::code_units;
use super::job::Replay;
use super::proof::ProvedLaunch;
use super::script::Data;
use crate::experiment::Experiment;

/// Runs the requests' workloads in a cell, and returns the machine code of each request's kernel as
/// it was loaded there, by the request's label. A request whose kernel was not seen is left out.
/// This is how to get code that no build holds, such as a kernel that is compiled at run time.
pub fn loaded_code(
    source: &Experiment,
    cell: &Cell,
    requests: &[CaptureRequest],
    gpu: &Gpu,
    store: &Arc<CaptureStore>,
) -> Result<BTreeMap<String, KernelVersion>> {
    // Only the code is wanted, so the first launch will do.
    let requests = requests
        .iter()
        .map(|request| CaptureRequest {
            saves_memory: false,
            calls: 1,
            ..request.clone()
        })
        .collect_vec();
    let captures = capture::take(source, gpu, cell, &requests, store)?.captures;
    Ok(captures
        .into_iter()
        .filter_map(|(label, capture)| Some((label, capture.ok()?.code)))
        .collect())
}

/// For each captured launch, a replay in which every cell of `source` runs its own machine code for
/// the kernel, so that the cells are compared on the same input without running the program. Their
/// outputs may differ, as toolkits' do. A cell that lacks the kernel has no code in that replay.
pub fn replays_in_cells(
    launches: &[ProvedLaunch],
    source: &Experiment,
    gpu: &Gpu,
    data: Data,
) -> Result<Vec<Replay>> {
    // Each replay starts with no code, and gets that of each cell below.
    let mut replays = launches
        .iter()
        .map(|launch| launch.replay([], data))
        .collect_vec();
    let unbuilt = requests_for_unbuilt_kernels(launches, source);
    for cell in &source.design().cells {
        let code_units = code_units(source.contents(), &cell.id, gpu, |path| {
            source.root().join(path)
        });
        // The code of a kernel that no cell built is known only once the workload has loaded it.
        let mut loaded_codes = if unbuilt.is_empty() {
            BTreeMap::new()
        } else {
            let store = &launches[0].capture.store;
            loaded_code(source, cell, &unbuilt, gpu, store)?
        };
        for (launch, replay) in launches.iter().zip(&mut replays) {
            let mut code = loaded_codes.remove(&launch.request.label);
            if let Some(code_unit) = launch.code_unit_among(&code_units) {
                let store = &launch.capture.store;
                code = Some(KernelVersion::new(
                    &code_unit.unit.cubin,
                    &launch.request.kernel,
                    store,
                )?);
            }
            if let Some(code) = code {
                replay.codes.insert(cell.id.clone(), code);
            }
        }
    }
    Ok(replays)
}

/// The requests of those launches whose kernel is in no cell's build, such as one that is compiled
/// while the program runs. Each cell's version of those can be had only by running the workload
/// there.
fn requests_for_unbuilt_kernels(
    launches: &[ProvedLaunch],
    source: &Experiment,
) -> Vec<CaptureRequest> {
    let builds = &source.contents().code.builds;
    let built: HashSet<&String> = builds
        .iter()
        .flat_map(|build| &build.binary.kernels)
        .map(|kernel| &kernel.name)
        .collect();
    launches
        .iter()
        .filter(|launch| !built.contains(&launch.request.kernel))
        .map(|launch| launch.request.clone())
        .collect()
}
