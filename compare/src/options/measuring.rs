//! The options that say on which GPUs to measure, and for how long.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use launch_probe::driver::{self, NoGpu};
use measure::Overrides;
use model::cuda::Gpu;
use model::error::bad_input;
use model::quantity::Span;

/// The options that choose the GPUs, the budget and the time-out.
#[derive(Args, Default)]
#[command(next_help_heading = "How to measure")]
pub struct Measuring {
    /// GPUs by number, or `all`; each is judged separately [default: the first, though a program sees all]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub device: Vec<String>,
    /// Stop starting rounds when this is spent, on each GPU [default: the matrix's, else 10m]
    #[arg(long, value_name = "5m")]
    pub budget: Option<Span>,
    /// Call a cell hung after waiting this long for it [default: the matrix's, else 1m; for a program 10m]
    #[arg(long, value_name = "1m")]
    pub timeout: Option<Span>,
}

/// The GPUs that a command is to use, on a machine that may have none.
pub struct FoundGpus {
    /// The GPUs that `--device` chooses. There are none on a machine without any.
    pub gpus: Vec<Gpu>,
    /// Why the machine has no GPU, if it has none.
    pub no_gpu: Option<NoGpu>,
}

impl Measuring {
    /// Asks the driver for the GPUs to measure on. It is no error if the machine has none.
    pub fn find_gpus(&self) -> Result<FoundGpus> {
        match driver::gpus() {
            Ok(all) => Ok(FoundGpus {
                gpus: self.choose(all)?,
                no_gpu: None,
            }),
            Err(no_gpu) => Ok(FoundGpus {
                gpus: Vec::new(),
                no_gpu: Some(no_gpu),
            }),
        }
    }

    /// Those of the machine's `gpus` that `--device` names, or else the first.
    pub fn choose(&self, gpus: Vec<Gpu>) -> Result<Vec<Gpu>> {
        let wants_all = self
            .device
            .iter()
            .any(|name| name.eq_ignore_ascii_case("all"));
        if wants_all {
            return Ok(gpus);
        }
        if self.device.is_empty() {
            return Ok(gpus.into_iter().take(1).collect());
        }
        let numbers = self.device.iter().unique();
        numbers.map(|number| gpu_numbered(number, &gpus)).collect()
    }

    /// The changes that these options make to an experiment.
    pub fn overrides(&self) -> Overrides {
        Overrides {
            budget: self.budget,
            timeout: self.timeout,
            // With `--device`, a program sees only the GPU that is measured.
            keeps_to_one_gpu: !self.device.is_empty(),
            ..Overrides::default()
        }
    }
}

/// The GPU with a `number` that the user typed. If there is none, the error lists the `gpus`.
fn gpu_numbered(number: &str, gpus: &[Gpu]) -> Result<Gpu> {
    let index = number.trim().parse::<u32>().ok();
    if let Some(gpu) = gpus.iter().find(|gpu| Some(gpu.index) == index) {
        return Ok(gpu.clone());
    }
    let known = gpus
        .iter()
        .map(|gpu| format!("{} ({})", gpu.index, gpu.name))
        .join(", ");
    Err(bad_input!(
        "there is no usable GPU `{number}`; choose from {known}, or `all`"
    ))
}

/// Refuses several GPUs, for the commands that search: `bisect` and `remedy`.
pub fn check_one_gpu_for_search(gpus: &[Gpu]) -> Result<()> {
    if gpus.len() > 1 {
        return Err(bad_input!(
            "a search runs on one GPU; name one with --device"
        ));
    }
    Ok(())
}
