//! Options that several commands share, in a group for each stage.

mod building;
mod comparing;
mod measuring;
mod reporting;

pub use building::{Building, has_own_code, parse_flag_set};
pub use comparing::{Comparing, Limiting};
pub use measuring::{FoundGpus, Measuring, check_one_gpu_for_search};
pub use reporting::{Reporting, TextOrJson};
