//! Releases, architectures and GPUs, and which suit which.

mod arch;
mod compatibility;
mod version;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use arch::Arch;
pub use compatibility::{Target, Unsuitable, check_driver, known_archs, runs_on, target_for};
pub use version::{Version, parse_digits};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    /// Its place among the GPUs that this process can see.
    pub index: u32,
    pub name: String,
    pub uuid: String,
    /// 90 for sm_90.
    pub sm: u32,
    pub multiprocessors: u32,
    pub memory_bytes: u64,
    /// Whether the GPU admits one process at a time.
    pub exclusive: bool,
    /// The newest CUDA that the driver knows, as `CUDART_VERSION` counts.
    pub driver_cuda: u32,
}
