//! Sets the tracer on a program, and reads what each of its processes wrote.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use cuda_shim::Launch;
use itertools::Itertools;
use regex::Regex;
use tempfile::TempDir;

use crate::bundle::BuiltProgram;
use crate::code::names;
use crate::measure::Bench;
use crate::result::PartKind;

/// Tried after the bundle's, which a driver may be too old for.
const INSTALLED_CUPTI: [&str; 5] = [
    "libcupti.so.13",
    "libcupti.so.12",
    "libcupti.so",
    "/usr/local/cuda/extras/CUPTI/lib64/libcupti.so",
    "/usr/local/cuda/lib64/libcupti.so",
];

pub struct Session {
    folder: TempDir,
    tracer: PathBuf,
    cupti: String,
}

#[derive(Debug, Default)]
pub struct Trace {
    /// By kind and readable name, summed over processes.
    pub totals: BTreeMap<(PartKind, String), Total>,
    dropped: u64,
    /// Processes that used CUDA and ended without running their exit handlers.
    unfinished: usize,
    /// Why a process could use no CUPTI.
    error: Option<String>,
}

#[derive(Debug, Default)]
pub struct Total {
    pub count: u64,
    pub nanoseconds: u64,
    pub launch: Option<Launch>,
}

impl Session {
    pub fn new(bench: &Bench, program: &BuiltProgram) -> Result<Self> {
        let tracer = bench.scratch.join("tracer.so");
        if !tracer.exists() {
            fs_err::write(&tracer, cuda_shim::TRACER)?;
        }
        let carried = program.cupti.iter().map(|path| bench.bundle.root.join(path).display().to_string());
        let cupti = carried.chain(INSTALLED_CUPTI.map(String::from)).join("\n");
        Ok(Self { folder: tempfile::tempdir_in(bench.scratch)?, tracer, cupti })
    }

    pub fn env(&self) -> [(OsString, OsString); 3] {
        [
            ("CUDA_INJECTION64_PATH".into(), self.tracer.clone().into()),
            ("CUDA_COMPARE_TRACE".into(), self.folder.path().into()),
            ("CUDA_COMPARE_CUPTI".into(), self.cupti.clone().into()),
        ]
    }

    /// Kernels that `renamed` has are counted under the names that it gives.
    pub fn collect(self, renamed: &BTreeMap<String, String>) -> Result<Trace> {
        let mut trace = Trace::default();
        for file in fs_err::read_dir(self.folder.path())? {
            trace.add_process(&String::from_utf8_lossy(&fs_err::read(file?.path())?), renamed);
        }
        Ok(trace)
    }
}

impl Trace {
    fn add_process(&mut self, text: &str, renamed: &BTreeMap<String, String>) {
        let errors = text.lines().filter_map(|line| line.strip_prefix("error\t")).collect_vec();
        match text.lines().last().and_then(|line| line.strip_prefix("end\t")?.parse::<u64>().ok()) {
            Some(dropped) => self.dropped = self.dropped.saturating_add(dropped),
            None if errors.len() >= INSTALLED_CUPTI.len() => {
                // One that was found and refused says more than those that are not there.
                let refusal = errors.iter().find(|error| !error.contains("No such file"));
                return self.error = Some(refusal.unwrap_or(&errors[0]).to_string());
            }
            None => return self.unfinished += 1,
        }
        for ((kind, name), one) in text.lines().filter_map(total) {
            let sum = self.totals.entry((kind, renamed.get(&name).cloned().unwrap_or(name))).or_default();
            sum.count = sum.count.saturating_add(one.count);
            sum.nanoseconds = sum.nanoseconds.saturating_add(one.nanoseconds);
            sum.launch = one.launch;
        }
    }

    pub fn unusable(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Why kernels may be missing from it.
    pub fn doubt(&self) -> Option<&'static str> {
        let unfinished =
            "a process ended without its exit handlers, as after _exit, so its kernels are not counted";
        let dropped = "CUPTI dropped records or gave no times, so some launches are not counted";
        (self.unfinished > 0).then_some(unfinished).or((self.dropped > 0).then_some(dropped))
    }

    pub fn has_kernels(&self) -> bool {
        self.totals.keys().any(|(kind, _)| *kind == PartKind::Kernel)
    }
}

fn total(line: &str) -> Option<((PartKind, String), Total)> {
    // Runtimes number the same call differently, as in cudaGetDeviceProperties_v2_v12000.
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(_v\d+|_pt[sd][sz])+$").expect("the pattern is valid"));
    let (kind, count, nanoseconds, threads, shared, name) = line.splitn(6, '\t').collect_tuple()?;
    let (key, launch) = match kind {
        "kernel" => {
            let launch = Launch {
                kernel: name.into(),
                threads: threads.parse().ok()?,
                dynamic_shared_bytes: shared.parse().ok()?,
            };
            ((PartKind::Kernel, names::readable(name)), Some(launch))
        }
        "copy" => ((PartKind::Copy, name.into()), None),
        // From CUDA 13 on, <<<>>> goes through an internal twin of cudaLaunchKernel.
        "call" => ((PartKind::Call, VERSION.replace(name.trim_start_matches('_'), "").into()), None),
        _ => return None,
    };
    Some((
        key,
        Total {
            count: count.parse().ok().filter(|count| *count > 0)?,
            nanoseconds: nanoseconds.parse().ok()?,
            launch,
        },
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PROCESS: &str = "error\tfirst choice missing\nkernel\t10\t5000\t256\t0\t_Z6advectIfEvPT_\n\
                           call\t1\t7\t0\t0\tcudaGetDeviceProperties_v2_v12000\nend\t0\n";

    #[test]
    fn processes_add_up_under_names_that_toolkits_share() {
        let mut trace = Trace::default();
        let renamed = [("moved".into(), names::readable("_Z6advectIfEvPT_"))].into();
        trace.add_process(PROCESS, &renamed);
        trace.add_process(
            &PROCESS.replace("_v2_v12000", "_v3020").replace("_Z6advectIfEvPT_", "moved"),
            &renamed,
        );
        let totals = trace
            .totals
            .iter()
            .map(|((_, name), total)| (names::short(name), total.count, total.nanoseconds));
        assert_eq!(
            totals.collect_vec(),
            [("advect<float>".into(), 20, 10_000), ("cudaGetDeviceProperties".into(), 2, 14)]
        );
        assert_eq!((trace.unusable(), trace.doubt()), (None, None));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_file_that_is_cut_short_is_never_taken_as_whole(length in 0..PROCESS.len() - 2) {
            let mut trace = Trace::default();
            trace.add_process(&PROCESS[..length], &BTreeMap::new());
            prop_assert!(trace.doubt().is_some() && trace.totals.is_empty());
        }

        #[test]
        fn no_damage_gives_a_total_without_calls(text in crate::testing::damaged(PROCESS)) {
            let mut trace = Trace::default();
            trace.add_process(&text, &BTreeMap::new());
            assert!(trace.totals.values().all(|total| total.count > 0));
        }
    }
}
