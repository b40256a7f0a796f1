//! The machine code of kernels that no build made, taken as their programs load it.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::bundle::Manifest;
use model::cell::CellId;
use model::code::{Code, names};
use model::result::{PartKind, Run};
use toolkits::Store;

use crate::build::{self, LinkedFile};
use crate::experiment::Experiment;
use crate::measure::capture::{Order, Shelf};
use crate::replay;

const MOST_KERNELS: usize = 20;
/// Parts of the names of what compiles such kernels.
const COMPILERS: [&str; 5] = ["ptxas", "nvcc", "nvrtc", "triton", "nvjitlink"];

/// For those that moved, or whose compiler differs. It takes one more run in each cell. Also returns notes.
pub fn code(source: &Experiment, run: &Run, store: &Store) -> Result<(Code, Vec<String>)> {
    let Manifest { design, contents, .. } = &source.bundle.manifest;
    let order = |row: &str, cell: &CellId| Order::all(contents, run, row, cell).into_iter().next();
    let is_built =
        |name: &str| contents.code.builds.iter().flat_map(|it| &it.binary.kernels).any(|it| it.name == name);
    let is_wanted = |it: &Comparison| {
        let Some(Order { kernel, workload, .. }) =
            order(&it.benchmark, &it.cell).filter(|_| it.ratio().is_some())
        else {
            return false;
        };
        let [old, new] = [&it.baseline, &it.cell].map(|id| {
            let settings = design
                .cell(id)
                .into_iter()
                .flat_map(|it| &it.env)
                .chain(run.benchmarks[&workload].loaded.get(id).into_iter().flatten());
            settings
                .filter(|(name, _)| COMPILERS.iter().any(|it| name.to_lowercase().contains(it)))
                .collect_vec()
        });
        (matches!(it.verdict(), Verdict::Slower | Verdict::Faster) || old != new)
            && !is_built(&kernel)
            && names::library(&kernel).is_none()
    };
    let kernels = judge::look(design, contents, run)
        .into_iter()
        .filter(|it| it.part == Some(PartKind::Kernel) && !it.minor);
    let chosen =
        kernels.filter(is_wanted).sorted_by_key(Comparison::verdict).take(MOST_KERNELS).collect_vec();
    let Some(gpu) = run.gpu.as_ref().filter(|_| !chosen.is_empty()) else { return Ok(Default::default()) };

    let (shelf, mut files) = (Arc::new(Shelf::new(store.cache_dir())?), Vec::new());
    for cell in &design.cells {
        let rows = chosen
            .iter()
            .filter(|it| it.cell == cell.id || it.baseline == cell.id)
            .map(|it| &it.benchmark)
            .unique();
        let orders =
            rows.filter_map(|it| Some(Order { label: it.clone(), ..order(it, &cell.id)? })).collect_vec();
        files.extend(replay::loaded(source, cell, &orders, gpu, &shelf)?.into_iter().map(|(row, code)| {
            LinkedFile {
                library: row,
                cells: vec![cell.id.clone()],
                path: shelf.path().join(code.cubin.name),
                toolkit: None,
                cost: None,
            }
        }));
    }
    Ok(build::inspect(&files, design, false, store))
}
