//! The GPU, the CPU and the scratch folder that an experiment has to itself while it runs.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use launch_probe::driver;
use model::cell::Cell;
use model::cuda::Gpu;

use crate::experiment::Experiment;
use crate::lock;
use crate::machine::Monitor;

const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";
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
    let monitor = Monitor::new(gpu);
    let cpu_claim = lock::claim_cpu()?;
    let site = Site {
        experiment,
        gpu,
        scratch: scratch.path(),
        monitor: &monitor,
        cpu: cpu_claim.cpu,
    };
    Ok(Some(work(&site)))
}

impl Site<'_> {
    /// The variables that a cell's code runs with, apart from those that choose the GPU.
    pub fn cell_env(&self, cell: &Cell) -> Vec<(String, OsString)> {
        let mut variables = vec![
            // The user's own cache of compiled PTX would decide what a cell pays.
            ("CUDA_CACHE_PATH".into(), self.scratch.join("ptx").into()),
            // If a 1 were inherited, the launch of the blocker, which holds the GPU, would wait.
            ("CUDA_LAUNCH_BLOCKING".into(), "0".into()),
        ];
        for (name, value) in &cell.env {
            // No cell may choose another GPU, by its number or by the order of the numbers.
            if name != DEVICE_ORDER && name != VISIBLE_DEVICES {
                variables.push((name.clone(), value.into()));
            }
        }
        variables
    }

    /// The variables under which a process sees this site's GPU and no other.
    pub fn gpu_env(&self) -> [(String, OsString); 2] {
        // The GPU's index holds only in this process's order, of which this is CUDA's default.
        let order = std::env::var_os(DEVICE_ORDER).unwrap_or("FASTEST_FIRST".into());
        let visible = driver::visible_alone(self.gpu);
        [
            (DEVICE_ORDER.into(), order),
            (VISIBLE_DEVICES.into(), visible.into()),
        ]
    }

    /// All the variables for a process that runs a cell's code on this site's GPU alone.
    pub fn env_for(&self, cell: &Cell) -> Vec<(OsString, OsString)> {
        self.cell_env(cell)
            .into_iter()
            .chain(self.gpu_env())
            .map(|(name, value)| (name.into(), value))
            .collect()
    }
}
