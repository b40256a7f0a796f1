//! Sets the tracer on a program, and reads what each of its processes wrote.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use model::bundle::BuiltProgram;
use model::code::names;
use model::result::{Launch, PartKind};
use regex::Regex;
use tempfile::TempDir;

use super::timeline::{Stretch, Timeline};
use crate::measure::round::Site;

/// Tried after the bundle's, which a driver may be too old for.
const INSTALLED_CUPTI: [&str; 5] = [
    "libcupti.so.13",
    "libcupti.so.12",
    "libcupti.so",
    "/usr/local/cuda/extras/CUPTI/lib64/libcupti.so",
    "/usr/local/cuda/lib64/libcupti.so",
];
const TRACER: &str = "libcuda-compare-tracer.so";
/// Of one kernel. Further shapes are told apart only by the magnitude of their grids.
const MOST_SHAPES: usize = 1000;

pub struct Session {
    folder: TempDir,
    tracer: PathBuf,
    cupti: String,
}

#[derive(Debug, Default)]
pub struct Trace {
    /// By kind and readable name, summed over processes.
    pub totals: BTreeMap<(PartKind, String), Total>,
    pub timeline: Timeline,
    /// Why work may be missing from it.
    pub doubt: Option<String>,
}

#[derive(Debug, Default)]
pub struct Total {
    /// By shape, as in `<<<64x64,256>>>`. Copies and calls have one.
    pub shapes: BTreeMap<String, Sum>,
    pub launch: Option<Launch>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub count: u64,
    pub nanoseconds: u64,
}

impl Session {
    pub fn new(site: &Site, program: &BuiltProgram) -> Result<Self> {
        let tracer = site.scratch.join(TRACER);
        if !tracer.exists() {
            fs_err::write(&tracer, cuda_shim::TRACER)?;
        }
        let carried = program
            .cupti
            .iter()
            .chain(&program.older_cupti)
            .map(|path| site.bundle.root.join(path).display().to_string());
        let cupti = carried.chain(INSTALLED_CUPTI.map(String::from)).join("\n");
        Ok(Self { folder: tempfile::tempdir_in(site.scratch)?, tracer, cupti })
    }

    /// `own` is the cell's environment. The tracer's folder must be on the library path.
    pub fn env(&self, own: &BTreeMap<String, String>) -> [(OsString, OsString); 5] {
        let with = |name: &str, addition: &str| {
            let given = own.get(name).cloned().or_else(|| std::env::var(name).ok());
            (name.into(), given.iter().map(String::as_str).chain([addition]).join(":").into())
        };
        [
            ("CUDA_INJECTION64_PATH".into(), self.tracer.clone().into()),
            ("CUDA_COMPARE_TRACE".into(), self.folder.path().into()),
            ("CUDA_COMPARE_CUPTI".into(), self.cupti.clone().into()),
            // To meet _exit. By name, since a path here could hold no space.
            with("LD_PRELOAD", TRACER),
            with("ASAN_OPTIONS", "verify_asan_link_order=0"),
        ]
    }

    /// Kernels that `renamed` has are counted under the names that it gives.
    pub fn collect(self, renamed: &BTreeMap<String, String>) -> Result<Trace> {
        let mut reader =
            Reader { renamed, trace: Trace::default(), stretches: Vec::new(), names: BTreeMap::new() };
        for process in fs_err::read_dir(self.folder.path())? {
            reader.add_process(&process?.path())?;
        }
        Ok(reader.finish())
    }
}

struct Reader<'a> {
    renamed: &'a BTreeMap<String, String>,
    trace: Trace,
    stretches: Vec<Stretch>,
    /// Kernels' readable names, which are dear to make.
    names: BTreeMap<String, String>,
}

impl Reader<'_> {
    fn add_process(&mut self, folder: &Path) -> Result<()> {
        let (mut errors, mut is_tracing, mut is_lossy) = (Vec::new(), false, false);
        let (busy, mut intervals, mut buffers) = (Rc::new(folder.join("busy")), 0_u64, 0);
        let lines = std::fs::File::open(folder.join("totals")).into_iter();
        for line in lines.flat_map(|file| BufReader::new(file).split(b'\n')) {
            let line = String::from_utf8_lossy(&line?).into_owned();
            match line.split_once('\t').unwrap_or((&line, "")) {
                ("tracing", _) => is_tracing = true,
                ("error", text) => errors.push(text.to_owned()),
                ("buffer", counts) => {
                    let counts = counts.split('\t').filter_map(|count| count.parse::<u64>().ok());
                    let Some((count, lost)) = counts.collect_tuple() else { continue };
                    let end = intervals.saturating_add(count);
                    self.stretches.push(Stretch { file: busy.clone(), intervals: intervals..end });
                    (intervals, buffers, is_lossy) = (end, buffers + 1, is_lossy || lost > 0);
                }
                (kind, fields) => is_lossy |= self.add_total(kind, fields).is_none(),
            }
        }
        let lent = folder.join("lent").metadata().map(|file| file.len()).ok();
        // One that was found and refused says more than those that are not there.
        let refusal = errors.iter().find(|error| !error.contains("No such file")).or(errors.first());
        let doubt = match refusal {
            Some(refusal) if !is_tracing => format!("CUPTI cannot be used: {refusal}"),
            _ if !is_tracing || lent != Some(buffers) => {
                "a process was killed outright, before its last launches were counted".into()
            }
            _ if is_lossy => {
                "CUPTI dropped records or gave no times, so some launches are not counted".into()
            }
            _ => return Ok(()),
        };
        self.trace.doubt.get_or_insert(doubt);
        Ok(())
    }

    fn add_total(&mut self, kind: &str, fields: &str) -> Option<()> {
        // Runtimes number the same call differently, as in cudaGetDeviceProperties_v2_v12000.
        static VERSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(_v\d+|_pt[sd][sz])+$").expect("the pattern is valid"));
        let (count, nanoseconds, grid, block, shared, name) = fields.splitn(6, '\t').collect_tuple()?;
        let sum =
            Sum { count: count.parse().ok().filter(|it| *it > 0)?, nanoseconds: nanoseconds.parse().ok()? };
        let key = match kind {
            "kernel" => {
                let readable = self.names.entry(name.into()).or_insert_with(|| names::readable(name));
                (PartKind::Kernel, self.renamed.get(readable).unwrap_or(readable).clone())
            }
            "copy" => (PartKind::Copy, name.into()),
            // From CUDA 13 on, <<<>>> goes through an internal twin of cudaLaunchKernel.
            "call" => (PartKind::Call, VERSION.replace(name.trim_start_matches('_'), "").into()),
            _ => return None,
        };
        let size =
            |sides: &str| sides.split(',').try_fold(1_u64, |size, it| size.checked_mul(it.parse().ok()?));
        let (blocks, threads, dynamic_shared_bytes) = (size(grid)?, size(block)?, shared.parse().ok()?);
        let launch = Launch { kernel: name.into(), threads: threads.try_into().ok()?, dynamic_shared_bytes };

        let total = self.trace.totals.entry(key).or_default();
        total.launch = (kind == "kernel").then_some(launch);
        let sides = [grid, block].map(|sides| sides.trim_end_matches(",1").replace(',', "x"));
        let mut shape = format!(
            "<<<{}>>>",
            sides.iter().map(String::as_str).chain((shared != "0").then_some(shared)).join(",")
        );
        if total.shapes.len() >= MOST_SHAPES && !total.shapes.contains_key(&shape) {
            shape = format!("<<<about 2^{} blocks>>>", blocks.max(1).ilog2());
        }
        let all = total.shapes.entry(shape).or_default();
        *all = all.plus(sum);
        Some(())
    }

    fn finish(mut self) -> Trace {
        match Timeline::of(&self.stretches) {
            Ok(timeline) => self.trace.timeline = timeline,
            Err(_) => {
                _ = self.trace.doubt.get_or_insert("its trace is cut short; make room in TMPDIR".into())
            }
        }
        self.trace
    }
}

impl Trace {
    pub fn has_kernels(&self) -> bool {
        self.totals.keys().any(|(kind, _)| *kind == PartKind::Kernel)
    }
}

impl Total {
    pub fn sum(&self) -> Sum {
        self.shapes.values().copied().fold(Sum::default(), Sum::plus)
    }
}

impl Sum {
    fn plus(self, other: Self) -> Self {
        let nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        Self { count: self.count.saturating_add(other.count), nanoseconds }
    }

    pub fn each(self) -> f64 {
        self.nanoseconds as f64 / self.count as f64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PROCESS: &str = "error\tfirst choice missing\ntracing\nkernel\t10\t5000\t8,2,1\t256,1,1\t0\t_Z6advectIfEvPT_\n\
                           call\t1\t7\t0,0,0\t0,0,0\t0\tcudaGetDeviceProperties_v2_v12000\nbuffer\t1\t0\n";

    fn read(processes: &[&str]) -> Trace {
        let folder = tempfile::tempdir().unwrap();
        for (index, totals) in processes.iter().enumerate() {
            let own = folder.path().join(index.to_string());
            let busy = [1000 + 500 * index as u64, 6000].map(u64::to_ne_bytes).concat();
            std::fs::create_dir(&own).unwrap();
            for (name, bytes) in [("totals", totals.as_bytes()), ("lent", b"."), ("busy", &busy)] {
                std::fs::write(own.join(name), bytes).unwrap();
            }
        }
        let renamed = [("moved".into(), names::readable("_Z6advectIfEvPT_"))].into();
        Session { folder, tracer: PathBuf::new(), cupti: String::new() }.collect(&renamed).unwrap()
    }

    #[test]
    fn processes_add_up_under_names_that_toolkits_share() {
        let other = PROCESS.replace("_v2_v12000", "_v3020").replace("_Z6advectIfEvPT_", "moved");
        let trace = read(&[PROCESS, &other]);
        let totals = trace
            .totals
            .iter()
            .map(|((_, name), it)| (names::short(name), it.sum().count, it.sum().nanoseconds));
        assert_eq!(
            totals.collect_vec(),
            [("advect<float>".into(), 20, 10_000), ("cudaGetDeviceProperties".into(), 2, 14)]
        );
        assert!(trace.totals.values().next().unwrap().shapes.keys().eq(["<<<8x2,256>>>"]));
        assert_eq!((trace.timeline, trace.doubt), (Timeline { busy_ns: 5000, span_ns: 5000 }, None));
    }

    #[test]
    fn ever_new_shapes_take_no_more_room_and_still_count() {
        let launches = (1..=20_000).map(|grid| format!("kernel\t1\t9\t{grid},1,1\t32,1,1\t0\tk\n")).join("");
        let trace = read(&[&format!("tracing\n{launches}buffer\t1\t0\n")]);
        let total = trace.totals.values().next().unwrap();
        assert!(total.shapes.len() < MOST_SHAPES + 10 && total.sum().count == 20_000);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn a_file_that_is_cut_short_is_never_taken_as_whole(length in 0..PROCESS.len() - 1) {
            prop_assert!(read(&[&PROCESS[..length]]).doubt.is_some());
        }

        #[test]
        fn no_damage_gives_a_total_without_calls(text in model::testing::damaged(PROCESS)) {
            assert!(read(&[&text]).totals.values().all(|total| total.sum().count > 0));
        }
    }
}
