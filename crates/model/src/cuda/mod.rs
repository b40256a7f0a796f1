//! Releases, architectures and GPUs, and which suit which.

mod arch;
mod compatibility;
mod version;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use arch::{Arch, Target};
pub use compatibility::{Unsuitable, check_driver, known_archs, runs_on, target_for};
pub use version::{Version, parse_digits};

/// A GPU, as the driver describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    /// Its place among the GPUs that this process can see.
    pub index: u32,
    /// The name of its model, such as `NVIDIA H200`.
    pub name: String,
    /// The identifier that tells it from every other GPU.
    pub uuid: String,
    /// Its compute capability as one number: 90 for sm_90.
    pub sm: u32,
    /// How many streaming multiprocessors it has.
    pub multiprocessors: u32,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// Whether the GPU admits one process at a time.
    pub exclusive: bool,
    /// The newest CUDA that the driver knows, as `CUDART_VERSION` counts: 12040 for 12.4.
    pub driver_cuda: u32,
}
