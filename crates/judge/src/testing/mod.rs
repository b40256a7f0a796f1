//! Fixtures that the tests of this crate, and of the crates that use it, share.

#[cfg(test)]
mod recording;
pub mod results;
mod scene;

pub use crate::explain::occupancy::{multiprocessor, occupancy};
#[cfg(test)]
pub(crate) use recording::{COPIES, RECORDING, recorded_noise, resampled};
pub use scene::{Scene, kernel};
