//! Sets the tracer on one run of a program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::bundle::BuiltProgram;
use tempfile::TempDir;

use super::launch::Environment;
use super::trace::Trace;
use crate::bundle::Bundle;

/// Tried after the bundle's, which a driver may be too old for.
const INSTALLED_CUPTI: [&str; 5] = [
    "libcupti.so.13",
    "libcupti.so.12",
    "libcupti.so",
    "/usr/local/cuda/extras/CUPTI/lib64/libcupti.so",
    "/usr/local/cuda/lib64/libcupti.so",
];
const TRACER: &str = "libcuda-compare-tracer.so";

pub const CUPTI_VARIABLE: &str = "CUDA_COMPARE_CUPTI";

/// The libraries to try, a line each.
pub fn cupti_choices(Bundle { root, manifest }: &Bundle) -> String {
    let carried = manifest.cupti();
    carried
        .map(|path| root.join(path).display().to_string())
        .chain(INSTALLED_CUPTI.map(String::from))
        .join("\n")
}

pub struct Session {
    folder: TempDir,
    tracer: PathBuf,
}

impl Session {
    /// `scratch` must be on the library path.
    pub fn new(scratch: &Path) -> Result<Self> {
        let tracer = scratch.join(TRACER);
        if !tracer.exists() {
            fs_err::write(&tracer, cuda_shim::TRACER)?;
        }
        Ok(Self { folder: tempfile::tempdir_in(scratch)?, tracer })
    }

    pub fn environment(&self, bundle: &Bundle, program: Option<&BuiltProgram>) -> Environment {
        let values = [
            ("CUDA_INJECTION64_PATH", self.tracer.display().to_string()),
            ("NVTX_INJECTION64_PATH", self.tracer.display().to_string()),
            ("CUDA_COMPARE_TRACE", self.folder.path().display().to_string()),
            (CUPTI_VARIABLE, cupti_choices(bundle)),
        ];
        let values = values
            .into_iter()
            .chain(program.and_then(|it| it.range.clone()).map(|glob| ("CUDA_COMPARE_RANGE", glob)));
        // To meet _exit. By name, since a path here could hold no space.
        let entries = [("LD_PRELOAD", TRACER), ("ASAN_OPTIONS", "verify_asan_link_order=0")];
        Environment {
            values: values.map(|(name, value)| (name.into(), value)).collect(),
            entries: entries.map(|(name, entry)| (name, entry.into(), false)).into(),
            ..Environment::default()
        }
    }

    /// Kernels that `renamed` has are counted under the names that it gives.
    pub fn collect(self, renamed: &BTreeMap<String, String>) -> Result<Trace> {
        Trace::read(self.folder.path(), renamed)
    }
}
