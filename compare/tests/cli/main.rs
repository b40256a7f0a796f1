//! The executable, driven as users drive it.

mod bundles;
mod faults;
mod measuring;
mod outputs;
mod real_nvcc;
mod reporting;
mod support;
