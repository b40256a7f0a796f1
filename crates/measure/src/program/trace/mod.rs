//! What the GPU did in one run of a program, from the files that the tracer wrote.
//! `cuda-shim/tracer/tracer.c` gives their format.
//!
//! A fuzz target includes this module by its path, so it uses nothing else of this crate.

mod memory;
mod pauses;
mod ranks;
mod reader;
mod timeline;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use model::result::{Launch, PartKind, Shape};

pub use memory::PeakMemory;
use reader::Reader;
use timeline::Timeline;

/// The most shapes that are kept of one kernel. Further shapes are told apart only by the magnitude
/// of their grids.
const MOST_SHAPES: usize = 1000;

/// What the GPU did in one run of a program.
#[derive(Debug, Default)]
pub struct Trace {
    /// The total of each part, summed over all processes.
    pub totals: BTreeMap<PartKey, Total>,
    pub timeline: Timeline,
    /// The peak over the whole run, even where only a part of it is timed.
    pub memory: PeakMemory,
    /// The steps that a script repeated, for each of its processes that had any.
    pub steps: Vec<Steps>,
    /// The work that a library launched only to time it, which is in no total.
    pub autotuning_ns: u64,
    /// For a server, how many of its processes held a GPU during its measured loads.
    pub measured_processes: u32,
    /// For a server, the time of the kernels in the load that warmed it up.
    pub warm_up_ns: u64,
    /// Whether only a part of the run is measured.
    pub is_limited: bool,
    /// Why work may be missing from the trace.
    pub doubt: Option<String>,
}

/// The steps that one of a script's processes repeated, as `tracer/steps.h` finds them.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    /// The host's time for them, with each part at its quickest.
    pub quickest_ns: u64,
    /// The digest of all that the process launched, in its order.
    pub launches_digest: u64,
}

/// Names one part of a program, such as a kernel, a copy or an NVTX range.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartKey {
    pub kind: PartKind,
    /// Its readable name.
    pub name: String,
}

/// All the launches or calls of one part.
#[derive(Debug, Default)]
pub struct Total {
    /// The sum for each shape, such as `<<<64x64,256>>>`. A part that is no kernel has only one.
    pub shapes: BTreeMap<Shape, Sum>,
    /// For a kernel, one of its launches.
    pub launch: Option<Launch>,
    /// For an operator, the nanoseconds of each of its kernels, by readable name.
    pub kernels: BTreeMap<String, u64>,
}

/// A number of launches or calls, and what they took together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub count: u64,
    pub nanoseconds: u64,
}

/// The shape of a launch, such as `<<<64x64,256>>>`. The grid and the block are given by their
/// sides, as in `64,64,1`, and `shared` is the bytes of dynamic shared memory.
pub fn shape(grid: &str, block: &str, shared: &str) -> Shape {
    let short = |sides: &str| sides.trim_end_matches(",1").replace(',', "x");
    let label = if shared == "0" {
        format!("<<<{},{}>>>", short(grid), short(block))
    } else {
        format!("<<<{},{},{shared}>>>", short(grid), short(block))
    };
    Shape {
        label,
        is_approximate: false,
    }
}

impl Trace {
    /// Reads all that the tracer wrote into `folder` in one run: what the GPU did in each of the
    /// program's processes. Kernels that `renamed` has are counted under the names that it gives,
    /// so that they match the baseline's.
    pub fn read(folder: &Path, renamed: &BTreeMap<String, String>) -> Result<Self> {
        // Each traced process has made a folder, and each rank of a job has left a file.
        let mut processes = Vec::new();
        let mut rank_marks = Vec::new();
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            if entry.path().is_dir() {
                processes.push(entry.path());
            } else {
                rank_marks.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        let empty = Self {
            // A process may say that only a part of the run is measured.
            is_limited: processes.iter().any(|process| reader::is_limited(process)),
            // Work may be missing if a rank of the job was not traced.
            doubt: ranks::doubt_about(&rank_marks),
            memory: PeakMemory::read(&processes),
            ..Self::default()
        };
        let mut reader = Reader::new(empty, renamed);
        for process in &processes {
            reader.add_process(process)?;
        }
        Ok(reader.finish())
    }

    /// Turns the totals of a run that did its work several times into those of one of its
    /// `repeats`. The parts keep their sums, from which the time of one launch follows exactly.
    pub fn average_over(&mut self, repeats: u32) {
        let repeats = u64::from(repeats);
        self.timeline.busy_ns /= repeats;
        self.timeline.kernel_ns /= repeats;
        self.timeline.span_ns /= repeats;
        self.autotuning_ns /= repeats;
    }

    /// How much of what this run's `span` leaves out as first uses is counted in the `other` run's.
    /// Where only a part of a run is measured, what is left out is no first use.
    pub fn first_uses_counted_by(&self, other: &Self) -> u64 {
        if self.is_limited || other.is_limited || other.doubt.is_some() {
            return 0;
        }
        pauses::counted_elsewhere_ns(&self.timeline.pauses, &other.timeline.pauses)
    }

    /// The readable names of the kernels that ran.
    pub fn kernels(&self) -> impl Iterator<Item = &String> {
        self.totals
            .keys()
            .filter(|key| key.kind == PartKind::Kernel)
            .map(|key| &key.name)
    }

    /// How many kernels and copies ran in all.
    pub fn launches(&self) -> u64 {
        self.totals
            .iter()
            .filter(|(key, _)| matches!(key.kind, PartKind::Kernel | PartKind::Copy))
            .fold(0, |sum, (_, total)| sum.saturating_add(total.sum().count))
    }

    /// Whether any kernel ran.
    pub fn has_kernels(&self) -> bool {
        self.kernels().next().is_some()
    }

    /// Whether the kernel with this readable name ran.
    pub fn has_kernel(&self, name: &str) -> bool {
        self.totals
            .contains_key(&PartKey::new(PartKind::Kernel, name))
    }
}

impl PartKey {
    pub fn new(kind: PartKind, name: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
        }
    }
}

impl Total {
    /// The part's launches or calls in all shapes together.
    pub fn sum(&self) -> Sum {
        self.shapes
            .values()
            .copied()
            .fold(Sum::default(), Sum::plus)
    }

    /// The part's shape, if it has exactly one.
    pub fn only_shape(&self) -> Option<&Shape> {
        self.shapes.keys().exactly_one().ok()
    }

    /// Adds launches or calls in one shape.
    fn add(&mut self, shape: Shape, sum: Sum) {
        let so_far = self.shapes.entry(shape).or_default();
        *so_far = so_far.plus(sum);
    }

    /// Adds launches in a shape whose grid has this many `blocks`. Once there are too many shapes,
    /// a new one is counted with all that have about as many blocks, so that memory stays bounded.
    fn add_within_limit(&mut self, mut shape: Shape, blocks: u64, sum: Sum) {
        if self.shapes.len() >= MOST_SHAPES && !self.shapes.contains_key(&shape) {
            shape = Shape {
                label: format!("<<<about 2^{} blocks>>>", blocks.max(1).ilog2()),
                is_approximate: true,
            };
        }
        self.add(shape, sum);
    }
}

impl Sum {
    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            nanoseconds: self.nanoseconds.saturating_add(other.nanoseconds),
        }
    }

    /// The mean time of one launch or call.
    pub fn each_ns(self) -> f64 {
        self.nanoseconds as f64 / self.count as f64
    }
}

#[cfg(test)]
mod tests {
    use model::code::names;
    use proptest::prelude::*;

    use super::*;

    /// The `totals` file of a sound process.
    const PROCESS: &str = "error\tfirst choice missing\ntracing\nkernel\t10\t5000\t8,2,1\t256,1,1\t0\t_Z6advectIfEvPT_\n\
                           call\t1\t7\t0,0,0\t0,0,0\t0\tcudaGetDeviceProperties_v2_v12000\nbuffer\t1\t0\n";

    /// Reads a trace of processes with these `totals` files, each with one interval of work.
    fn read(processes: &[&str]) -> Trace {
        let folder = tempfile::tempdir().unwrap();
        for (index, totals) in processes.iter().enumerate() {
            let own = folder.path().join(index.to_string());
            // The interval starts a little later in each process, and ends at 6000 ns in all.
            let busy = [1000 + 500 * index as u64, 6000, 0]
                .map(u64::to_le_bytes)
                .concat();
            std::fs::create_dir(&own).unwrap();
            std::fs::write(own.join("totals"), totals).unwrap();
            // The tracer writes a byte here for each buffer that it lends to CUPTI.
            std::fs::write(own.join("lent"), ".").unwrap();
            std::fs::write(own.join("busy"), busy).unwrap();
        }
        let renamed = [("moved".into(), names::readable("_Z6advectIfEvPT_"))].into();
        Trace::read(folder.path(), &renamed).unwrap()
    }

    #[test]
    fn processes_add_up_under_names_that_toolkits_share() {
        // The second process has another version of the API call, and another name for the kernel,
        // which `read` maps back.
        let other = PROCESS
            .replace("_v2_v12000", "_v3020")
            .replace("_Z6advectIfEvPT_", "moved");
        let trace = read(&[PROCESS, &other]);
        let totals = trace.totals.iter().map(|(key, total)| {
            (
                names::short(&key.name),
                total.sum().count,
                total.sum().nanoseconds,
            )
        });
        assert_eq!(
            totals.collect_vec(),
            [
                ("advect<float>".into(), 20, 10_000),
                ("cudaGetDeviceProperties".into(), 2, 14)
            ]
        );
        let kernel = trace.totals.values().next().unwrap();
        let shapes = kernel.shapes.keys().map(|shape| &shape.label);
        assert!(shapes.eq(["<<<8x2,256>>>"]));
        let timeline = Timeline {
            busy_ns: 5000,
            kernel_ns: 5000,
            span_ns: 5000,
            gaps_ns: 0,
            pauses: pauses::Pauses::default(),
            gpus: 1,
        };
        assert_eq!(trace.timeline, timeline);
        assert_eq!(trace.doubt, None);
    }

    #[test]
    fn ever_new_shapes_take_no_more_room_and_still_count() {
        let launches = (1..=20_000)
            .map(|grid| format!("kernel\t1\t9\t{grid},1,1\t32,1,1\t0\tk\n"))
            .join("");
        let trace = read(&[&format!("tracing\n{launches}buffer\t1\t0\n")]);
        let total = trace.totals.values().next().unwrap();
        // Past the limit, shapes share one entry for each power of two of their grid's size.
        assert!(total.shapes.len() < MOST_SHAPES + 10);
        assert_eq!(total.sum().count, 20_000);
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
