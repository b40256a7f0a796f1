//! Lists and opens a cell's benchmarks by name, and adds a control that uses only the driver's API.

use std::path::Path;

use cuda_shim::{Benchmark, Cell, Fault, FaultKind, Opened};
use model::bundle::Process;
use model::probes::{DRIVER_LAUNCH, EMPTY_LAUNCH};

use crate::driver;

/// A loaded cell whose benchmarks can be opened by name.
pub struct Prober {
    pub cell: Cell,
    /// The benchmarks that are in the cell's library, in its order.
    cell_benchmarks: Vec<Benchmark>,
    has_varied_placement: bool,
}

impl Prober {
    /// Loads a cell's library and lists its benchmarks, which needs no GPU.
    pub fn load(path: &Path) -> Result<Self, Fault> {
        let cell = Cell::load(path)?;
        Ok(Self {
            cell_benchmarks: cell.benchmarks()?,
            cell,
            has_varied_placement: false,
        })
    }

    /// The cell's benchmarks. If one is the empty launch, it is followed by one that makes the same
    /// launch through the driver alone, to show how much of the cost is not the toolkit's.
    pub fn benchmarks(&self) -> Vec<Benchmark> {
        let mut all = self.cell_benchmarks.clone();
        if let Some(empty_launch) = self.index_of(EMPTY_LAUNCH)
            && self.index_of(DRIVER_LAUNCH).is_none()
        {
            let control = Benchmark {
                name: DRIVER_LAUNCH.into(),
                process: Process::Shared,
            };
            all.insert(empty_launch + 1, control);
        }
        all
    }

    /// Runs the set-up of the benchmark that has this name. One that the cell lacks is skipped.
    /// Before the first, it takes a random amount of GPU memory, so that where code and buffers lie
    /// does not bias the times.
    pub fn open(&mut self, name: &str) -> Result<Opened, Fault> {
        let index = self.index_of(name);
        // Varying the placement creates a context, which a benchmark that needs a process of its
        // own must not find.
        let shares_process =
            index.is_none_or(|index| self.cell_benchmarks[index].process == Process::Shared);
        if shares_process && !self.has_varied_placement {
            self.has_varied_placement = true;
            // What fails here fails again in the cell, which says why.
            let _ = driver::vary_placement();
        }
        match index {
            Some(index) => self.cell.open(index as u32),
            // This launch through the driver alone is in no cell's library, so it is made here.
            None if name == DRIVER_LAUNCH => self.cell.open_foreign(driver::empty_launch()),
            None => Err(Fault {
                kind: FaultKind::Skipped,
                message: "not in this cell's build".into(),
            }),
        }
    }

    /// The index by which the cell's library knows the benchmark that has this name.
    fn index_of(&self, name: &str) -> Option<usize> {
        self.cell_benchmarks
            .iter()
            .position(|benchmark| benchmark.name == name)
    }
}
