//! The GPU, the CPU and the scratch folder that an experiment has to itself while it runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use environments::PythonEnvironment;
use launch_probe::driver;
use model::cell::Cell;
use model::cuda::Gpu;
use model::python::Interpreter;

use crate::experiment::Experiment;
use crate::machine::Monitor;
use crate::program::PythonEnvironments;
use crate::{drivers, lock};

const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";
const PTX_CACHE: &str = "CUDA_CACHE_PATH";
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// Where and how the rounds on one GPU are held.
pub struct Site<'a> {
    pub experiment: &'a Experiment,
    pub gpu: &'a Gpu,
    /// A folder for compiled PTX and saved outputs.
    pub scratch: &'a Path,
    pub monitor: &'a Monitor,
    /// The CPU that all turns run on, so that paired turns see the same host.
    pub cpu: usize,
    python_environments: PythonEnvironments,
}

/// Waits until no other run has the GPU, and does `work` with that GPU, a CPU to time on and a
/// scratch folder, so that runs do not disturb each other's times. Returns `None` if Ctrl-C ended
/// the wait.
pub fn with_site<T>(
    experiment: &Experiment,
    gpu: &Gpu,
    work: impl FnOnce(&Site) -> T,
) -> Result<Option<T>> {
    let Some(_gpu_lock) = lock::wait_for(gpu)? else {
        return Ok(None);
    };
    let scratch = tempfile::Builder::new().prefix("cuda-compare-").tempdir()?;
    for cell in &experiment.design().cells {
        drivers::make_links(scratch.path(), experiment.root(), cell)?;
    }
    let monitor = Monitor::new(gpu);
    let cpu_claim = lock::claim_cpu()?;
    let site = Site {
        experiment,
        gpu,
        scratch: scratch.path(),
        monitor: &monitor,
        cpu: cpu_claim.cpu,
        python_environments: PythonEnvironments::default(),
    };
    Ok(Some(work(&site)))
}

impl Site<'_> {
    /// The variables that a cell's code runs with, apart from those that choose the GPU and the
    /// driver.
    pub fn cell_env(&self, cell: &Cell) -> Vec<(String, OsString)> {
        let mut variables = vec![
            // If a 1 were inherited, the launch of the blocker, which holds the GPU, would wait.
            ("CUDA_LAUNCH_BLOCKING".into(), "0".into()),
        ];
        for (name, value) in &cell.env {
            // No cell may choose another GPU, by its number or by the order of the numbers.
            if name != DEVICE_ORDER && name != VISIBLE_DEVICES {
                variables.push((name.clone(), value.into()));
            }
        }
        variables.push((PTX_CACHE.into(), self.ptx_cache(cell).into()));
        variables
    }

    /// The Python environment that a cell's `interpreter` stands for on this machine.
    pub fn python(&self, interpreter: &Interpreter) -> Result<PythonEnvironment> {
        self.python_environments
            .locate(interpreter, self.experiment.root())
    }

    /// The folder for compiled PTX, unless a cell names another.
    pub fn usual_ptx_cache(&self) -> PathBuf {
        self.scratch.join("ptx")
    }

    /// The folder in which a cell's driver keeps the PTX that it has compiled.
    fn ptx_cache(&self, cell: &Cell) -> PathBuf {
        // The user's usual cache would decide what a cell pays, so only a named one is used.
        let folder = match cell.env.get(PTX_CACHE) {
            Some(named) => PathBuf::from(named),
            None => self.usual_ptx_cache(),
        };
        // What one driver has compiled must not serve another.
        match cell.driver {
            Some(_) => folder.join(cell.driver_name()),
            None => folder,
        }
    }

    /// The variables under which a process sees this site's GPU and no other.
    pub fn gpu_env(&self) -> [(String, OsString); 2] {
        only_gpu(self.gpu)
    }

    /// The cell in which captured launches are replayed. One process holds every version of a
    /// kernel, so it has the baseline's driver, and no cell's variables.
    pub fn replay_cell(&self) -> Cell {
        let design = self.experiment.design();
        match design.cell(&design.baseline) {
            Some(baseline) => Cell::default().under_driver_of(baseline),
            None => Cell::default(),
        }
    }

    /// All the variables for a process that runs a cell's code under its driver, on this site's
    /// GPU alone.
    pub fn env_for(&self, cell: &Cell) -> Vec<(OsString, OsString)> {
        self.cell_env(cell)
            .into_iter()
            .chain(drivers::library_path(self.scratch, cell))
            .chain(self.gpu_env())
            .map(|(name, value)| (name.into(), value))
            .collect()
    }
}

/// The variables under which a process sees this GPU and no other.
pub fn only_gpu(gpu: &Gpu) -> [(String, OsString); 2] {
    // The GPU's index holds only in this process's order, of which this is CUDA's default.
    let order = std::env::var_os(DEVICE_ORDER).unwrap_or("FASTEST_FIRST".into());
    let visible = driver::visible_alone(gpu);
    [
        (DEVICE_ORDER.into(), order),
        (VISIBLE_DEVICES.into(), visible.into()),
    ]
}
