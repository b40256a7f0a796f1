//! The executable, driven as users drive it.

mod accepting;
mod bisecting;
mod bundles;
mod calibrating;
mod diffing;
mod explaining;
mod faults;
mod formats;
mod history;
mod init;
mod measuring;
mod outputs;
mod page;
mod programs;
mod real_nvcc;
mod reporting;
mod repro;
mod resuming;
mod schemas;
mod setup;
mod shards;
mod slurm;
mod support;
mod tracing;
mod workflow;
