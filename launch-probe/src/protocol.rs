//! What a worker is asked and what it answers: a line of JSON each way.
//!
//! Both ends are one executable, so this is neither stored nor versioned.

use std::path::PathBuf;

use cuda_shim::{Build, Output, Runtime, Turn};
use serde::{Deserialize, Serialize};

/// Each goes with the number of a library, and is answered with a `Result` of the named type and a [`cuda_shim::Fault`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// No answer. It puts another library in that one's place, and later answers tell if it did not load.
    Load(PathBuf),
    /// A `Vec` of [`cuda_shim::Benchmark`]. Needs no GPU.
    List,
    /// [`cuda_shim::Opened`]
    Open(String),
    /// [`cuda_shim::Sample`]
    Turn(Turn),
    /// A `Vec` of [`OutputDigest`], once the benchmark's own checks have passed.
    Check,
    /// `()`, after writing what a marked buffer holds to a file.
    SaveOutput { index: u32, path: PathBuf },
    /// A `Vec` of [`model::result::Launch`]. Only `Close` may follow.
    Launches,
    /// [`Identity`]
    Close,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputDigest {
    pub output: Output,
    pub digest: u64,
}

/// What a worker really ran.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    pub build: Build,
    pub runtime: Runtime,
}
