//! What every stage speaks of: axes, cells, metrics, samples, generated code, bundles and results, with
//! their stored formats and migrations. It uses no other crate of ours.
//!
//! Like all of cuda-compare's libraries it is internal: its interface can change in any release.

pub mod bundle;
pub mod cell;
pub mod code;
pub mod cuda;
pub mod design;
pub mod error;
pub mod files;
pub mod glob;
pub mod metric;
mod migration;
pub mod probes;
pub mod problem;
pub mod program;
pub mod provenance;
pub mod python;
pub mod quantity;
pub mod result;
pub mod secrets;
pub mod stored;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod units;
pub mod workload;
