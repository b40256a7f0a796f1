//! On binaries that real toolkits build.

mod reading;
pub mod workshop;
