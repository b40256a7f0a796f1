//! Reads what the tracer wrote in each of a program's processes. `cuda-shim/tracer/tracer.c` gives the format.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::Result;
use indexmap::IndexSet;
use itertools::Itertools;
use model::code::names;
use model::result::{Launch, PartKind};
use regex::Regex;

use super::timeline::{Process, Stretch, Timeline};

const LIMITED: &str = "limited";
/// In one process.
const MOST_GPUS: usize = 64;
/// Of one kernel. Further shapes are told apart only by the magnitude of their grids.
const MOST_SHAPES: usize = 1000;

#[derive(Debug, Default)]
pub struct Trace {
    /// By kind and readable name, summed over processes.
    pub totals: BTreeMap<(PartKind, String), Total>,
    pub timeline: Timeline,
    /// The work that a library launched only to time it, which is in no total.
    pub autotuning_ns: u64,
    /// Whether only a part of the run is measured.
    pub is_limited: bool,
    /// Why work may be missing from it.
    pub doubt: Option<String>,
}

#[derive(Debug, Default)]
pub struct Total {
    /// By shape, as in `<<<64x64,256>>>`. Other parts have one.
    pub shapes: BTreeMap<String, Sum>,
    pub launch: Option<Launch>,
    /// For an operator: the time of each of its kernels, by readable name.
    pub kernels: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub count: u64,
    pub nanoseconds: u64,
}

struct Reader<'a> {
    renamed: &'a BTreeMap<String, String>,
    trace: Trace,
    stretches: Vec<Stretch>,
    gpus: IndexSet<String>,
    /// Kernels' readable names, which are dear to make.
    names: BTreeMap<String, String>,
}

/// From sides as in `64,64,1`.
pub fn shape(grid: &str, block: &str, shared: &str) -> String {
    let sides = [grid, block].map(|sides| sides.trim_end_matches(",1").replace(',', "x"));
    format!("<<<{}>>>", sides.iter().map(String::as_str).chain((shared != "0").then_some(shared)).join(","))
}

/// `@aten::mm@[[8, 4], [4, 2], []]` is `aten::mm(8x4, 4x2)`.
fn operator(range: &str) -> Option<String> {
    let (name, sizes) = range.strip_prefix('@')?.rsplit_once('@')?;
    let shapes = sizes
        .split(['[', ']'])
        .map(|it| it.trim_matches([',', ' ']).replace(", ", "x"))
        .filter(|it| !it.is_empty());
    let shapes = shapes.collect_vec();
    Some(if shapes.is_empty() { name.into() } else { format!("{name}({})", shapes.join(", ")) })
}

fn lines_of(process: &Path) -> impl Iterator<Item = std::io::Result<Vec<u8>>> {
    let file = std::fs::File::open(process.join("totals"));
    file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'))
}

/// A job that has left only the rank that this tool itself runs as was not the program's.
fn missing_ranks(marks: &[String]) -> Option<String> {
    let ranks = marks.iter().filter_map(|it| it.split(' ').filter_map(|it| it.parse().ok()).collect_tuple());
    let is_ours = |rank: &usize, size: &usize| {
        let has = |name, value: &usize| std::env::var(name).is_ok_and(|it| it == value.to_string());
        has("SLURM_PROCID", rank) && has("SLURM_STEP_NUM_TASKS", size)
            || has("OMPI_COMM_WORLD_RANK", rank) && has("OMPI_COMM_WORLD_SIZE", size)
            || has("PMI_RANK", rank) && has("PMI_SIZE", size)
    };
    let by_size = ranks.map(|(rank, size): (usize, usize)| (size, rank)).into_group_map();
    let mut jobs = by_size.iter().filter(|(size, ranks)| ranks.iter().any(|rank| !is_ours(rank, size)));
    let (size, ranks) = jobs.find(|(size, ranks)| ranks.len() < **size)?;
    Some(format!(
        "only {} of {size} ranks were traced; name the launcher and the executable in `run` itself, and keep the \
         bundle and CUDA_COMPARE_CACHE where all machines see them",
        ranks.len()
    ))
}

impl Reader<'_> {
    fn add_process(&mut self, folder: &Path) -> Result<()> {
        let (mut errors, mut machine, mut is_lossy) = (Vec::new(), None, false);
        let (mut stretches, mut intervals, mut buffers, mut uuids) = (Vec::new(), 0_u64, 0, BTreeMap::new());
        let mut counts = !self.trace.is_limited;
        for line in lines_of(folder) {
            let line = String::from_utf8_lossy(&line?).into_owned();
            match line.split_once('\t').unwrap_or((&line, "")) {
                ("tracing", name) => machine = Some(name.to_owned()),
                ("error", text) => errors.push(text.to_owned()),
                ("gpu", fields) => {
                    uuids.extend(fields.split_once('\t').map(|(a, b)| (a.to_owned(), b.to_owned())))
                }
                ("doubt", why) => {
                    self.trace.doubt.get_or_insert(match why {
                        "conditional" => "CUPTI before 12.8 does not see into a graph's conditional nodes; add a newer toolkit",
                        _ => "CUPTI stopped on a fatal error, so later launches are not counted",
                    }.into());
                }
                (LIMITED, _) => counts = true,
                ("buffer", fields) => {
                    let numbers = fields.split('\t').filter_map(|count| count.parse::<u64>().ok());
                    let Some((count, lost)) = numbers.collect_tuple() else { continue };
                    let end = intervals.saturating_add(count);
                    stretches.extend(counts.then_some(intervals..end));
                    (intervals, buffers, is_lossy) = (end, buffers + 1, is_lossy || counts && lost > 0);
                }
                _ if !counts => {}
                ("tuning", nanoseconds) => {
                    self.trace.autotuning_ns =
                        self.trace.autotuning_ns.saturating_add(nanoseconds.parse().unwrap_or(0));
                }
                ("within", fields) => is_lossy |= self.add_within(fields).is_none(),
                ("range", fields) => is_lossy |= self.add_range(fields).is_none(),
                (kind, fields) => is_lossy |= self.add_total(kind, fields).is_none(),
            }
        }
        let (is_tracing, machine) = (machine.is_some(), machine.unwrap_or_default());
        let name = |ordinal: String| format!("{machine} {}", uuids.get(&ordinal).unwrap_or(&ordinal));
        let gpus = (0..MOST_GPUS).map(|it| self.gpus.insert_full(name(it.to_string())).0).collect();
        let process = Rc::new(Process { file: folder.join("busy"), machine, gpus });
        self.stretches
            .extend(stretches.into_iter().map(|intervals| Stretch { process: process.clone(), intervals }));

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

    fn add_within(&mut self, fields: &str) -> Option<()> {
        let (nanoseconds, kernel, range) = fields.splitn(3, '\t').collect_tuple()?;
        let kernel = self.names.entry(kernel.into()).or_insert_with(|| names::readable(kernel)).clone();
        let total = self.trace.totals.entry((PartKind::Operator, operator(range)?)).or_default();
        let sum = total.kernels.entry(kernel).or_default();
        *sum = sum.saturating_add(nanoseconds.parse().ok()?);
        Some(())
    }

    /// Work counts in every range around it, once in one that lies within itself, and in the innermost operator.
    fn add_range(&mut self, fields: &str) -> Option<()> {
        let (count, nanoseconds, names) = fields.splitn(3, '\t').collect_tuple()?;
        let (count, nanoseconds) = (count.parse().ok()?, nanoseconds.parse().ok()?);
        let innermost = names.split('\t').next()?;
        let ranges = names
            .split('\t')
            .filter(|it| operator(it).is_none())
            .map(|it| (it, PartKind::Range, it.to_owned()));
        let operator = names.split('\t').find_map(|it| Some((it, PartKind::Operator, operator(it)?)));
        for (name, kind, shown) in ranges.chain(operator).collect::<BTreeSet<_>>() {
            let total = self.trace.totals.entry((kind, shown)).or_default();
            let all = total.shapes.entry(String::new()).or_default();
            *all = all.plus(Sum { count: if name == innermost { count } else { 0 }, nanoseconds });
        }
        Some(())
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
        let mut shape = shape(grid, block, shared);
        if total.shapes.len() >= MOST_SHAPES && !total.shapes.contains_key(&shape) {
            shape = format!("<<<about 2^{} blocks>>>", blocks.max(1).ilog2());
        }
        let all = total.shapes.entry(shape).or_default();
        *all = all.plus(sum);
        Some(())
    }

    fn finish(mut self) -> Trace {
        // One that was entered before measuring began has no entries, and one with no work has no time.
        self.trace.totals.retain(|(kind, _), it| {
            !matches!(kind, PartKind::Range | PartKind::Operator)
                || it.sum().count > 0 && it.sum().nanoseconds > 0
        });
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
    /// Kernels that `renamed` has are counted under the names that it gives.
    pub fn read(folder: &Path, renamed: &BTreeMap<String, String>) -> Result<Self> {
        let entries: Vec<_> = fs_err::read_dir(folder)?.try_collect()?;
        let (processes, marks): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.path().is_dir());
        let marks = marks.iter().map(|it| it.file_name().to_string_lossy().into_owned()).collect_vec();
        let is_limited =
            processes.iter().any(|it| lines_of(&it.path()).flatten().any(|it| it == LIMITED.as_bytes()));
        let trace = Self { is_limited, doubt: missing_ranks(&marks), ..Self::default() };
        let (stretches, gpus, names) = Default::default();
        let mut reader = Reader { renamed, trace, stretches, gpus, names };
        processes.iter().try_for_each(|it| reader.add_process(&it.path()))?;
        Ok(reader.finish())
    }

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
            let busy = [1000 + 500 * index as u64, 6000, 0].map(u64::to_le_bytes).concat();
            std::fs::create_dir(&own).unwrap();
            for (name, bytes) in [("totals", totals.as_bytes()), ("lent", b"."), ("busy", &busy)] {
                std::fs::write(own.join(name), bytes).unwrap();
            }
        }
        let renamed = [("moved".into(), names::readable("_Z6advectIfEvPT_"))].into();
        Trace::read(folder.path(), &renamed).unwrap()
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
        assert_eq!(
            (trace.timeline, trace.doubt),
            (Timeline { busy_ns: 5000, kernel_ns: 5000, span_ns: 5000, gpus: 1 }, None)
        );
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
