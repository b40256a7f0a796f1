//! The vocabulary that every stage shares: axes, cells, metrics, samples, generated code, bundles
//! and results, with their stored formats and migrations. It uses no other crate of ours.
//!
//! The main terms build on each other:
//!
//! - A [cell](cell::Cell) is one way to build and run the code, such as one toolkit with one set of
//!   flags. It has a value on each [axis](axis::Axis).
//! - A [design](design::Design) lists the cells, and the [pairs](design::Pair) that are compared.
//! - A [workload](workload::Workload) is built for each cell, and holds benchmarks. A
//!   [bundle](bundle::Manifest) is a folder of those builds.
//! - A [run](result::Run) measures a bundle on one GPU, in rounds. In a round, every cell starts
//!   afresh and takes turns with the others. Each turn gives a sample of a
//!   [metric](metric::Metric).
//! - A [result](result::Record) stores the runs, and all reports are made from it.
//!
//! Like all of cuda-compare's libraries it is internal: its interface can change in any release.

pub mod axis;
pub mod blocker;
pub mod bundle;
pub mod cell;
pub mod code;
mod code_file;
pub mod cuda;
pub mod design;
pub mod driver;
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
pub mod server;
pub mod stored;
pub mod terminal;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
pub mod units;
pub mod workload;
