//! The executable, driven as users drive it.

mod bisecting;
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
mod support;
mod tracing;
