//! The executable, driven as users drive it.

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
mod support;
mod tracing;
