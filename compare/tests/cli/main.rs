//! The executable, driven as users drive it.

mod bisecting;
mod accepting;
mod bundles;
mod diffing;
mod faults;
mod formats;
mod history;
mod measuring;
mod outputs;
mod page;
mod real_nvcc;
mod reporting;
mod shards;
mod repro;
mod schemas;
mod shards;
mod support;
mod tracing;
