//! Reads the `totals` file that the tracer wrote in each of a program's processes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::Result;
use indexmap::IndexSet;
use itertools::Itertools;
use model::code::names;
use model::result::{Launch, PartKind, Shape};
use regex::Regex;

use super::timeline::{Process, Stretch, Timeline};
use super::{PartKey, Steps, Sum, Total, Trace, shape};

/// The line after which a process's work counts, where only a part of the run is measured.
const LIMITED: &str = "limited";
/// The most GPUs that one process can use.
const MOST_GPUS: usize = 64;

/// What follows the name of a call in some runtimes, as in `cudaGetDeviceProperties_v2_v12000`.
static CALL_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(_v\d+|_pt[sd][sz])+$").expect("the pattern is valid"));

/// Adds up the processes of one run into a trace.
pub struct Reader<'a> {
    /// The names to count kernels under, for those that this cell spells differently.
    renamed: &'a BTreeMap<String, String>,
    trace: Trace,
    /// Where the measured intervals of all processes lie.
    stretches: Vec<Stretch>,
    /// Each GPU's machine and UUID. Its index here is the number that all processes know it by.
    gpus: IndexSet<String>,
    /// The readable name for each symbol that was met, since those are dear to make.
    readable_names: BTreeMap<String, String>,
}

/// What the lines of one process's file have said so far, apart from its totals.
#[derive(Default)]
struct ProcessLog {
    /// The machine that it ran on. It is `None` until the tracer has found a CUPTI that works.
    machine: Option<String>,
    /// Why each CUPTI that was tried could not be used.
    errors: Vec<String>,
    /// The UUID of each GPU, by the process's own ordinal for it.
    gpu_uuids: BTreeMap<String, String>,
    /// Whether the lines have reached the part of the run that is measured.
    is_measuring: bool,
    /// Whether it is a server's process that has written out all its loads. It loses nothing by
    /// being killed then.
    is_settled: bool,
    /// Whether it is a server's process that has lived to see a measured load begin.
    has_served: bool,
    /// In a server's process, the time of its kernels in each phase before the first measured load.
    /// The last is that of the phase in hand.
    early_phases_ns: Vec<u64>,
    /// Whether a record in that part was lost, or cannot be read.
    is_lossy: bool,
    /// How many of CUPTI's buffers have been written out.
    buffers: u64,
    /// How many intervals those buffers held.
    intervals: u64,
    /// The intervals of each buffer that is measured, by their indices in the `busy` file.
    measured_intervals: Vec<Range<u64>>,
}

impl<'a> Reader<'a> {
    /// A reader that adds the files which the tracer wrote in a program's processes to `trace`.
    /// `renamed` gives the baseline's names for kernels that this cell names differently, so that
    /// they can be compared.
    pub fn new(trace: Trace, renamed: &'a BTreeMap<String, String>) -> Self {
        Self {
            renamed,
            trace,
            stretches: Vec::new(),
            gpus: IndexSet::new(),
            readable_names: BTreeMap::new(),
        }
    }

    /// Adds what the tracer wrote into one process's folder. If some of that process's work may be
    /// missing, the trace says why, so that its totals are not trusted.
    pub fn add_process(&mut self, folder: &Path) -> Result<()> {
        let mut log = ProcessLog {
            // If only a part of the run is measured, work counts only once a line says so.
            is_measuring: !self.trace.is_limited,
            ..ProcessLog::default()
        };
        for line in lines_of(folder) {
            self.add_line(&String::from_utf8_lossy(&line?), &mut log);
        }
        if let Some(doubt) = log.doubt(folder) {
            self.trace.doubt.get_or_insert(doubt);
        }
        if log.has_served {
            self.trace.measured_processes += 1;
            // The warm-up is the last phase that was settled before the first load began.
            let warm_up_ns = log.early_phases_ns.iter().nth_back(1).unwrap_or(&0);
            self.trace.warm_up_ns = self.trace.warm_up_ns.saturating_add(*warm_up_ns);
        }
        self.add_stretches(folder, log);
        Ok(())
    }

    /// Adds one line of the file that the tracer wrote in a process. Times of GPU work go to the
    /// trace, once the measured part of the run has begun. What shows whether the file is complete
    /// goes to that process's `log`.
    fn add_line(&mut self, line: &str, log: &mut ProcessLog) {
        let (kind, fields) = line.split_once('\t').unwrap_or((line, ""));
        match kind {
            "tracing" => log.machine = Some(fields.to_owned()),
            "error" => log.errors.push(fields.to_owned()),
            "gpu" => {
                if let Some((ordinal, uuid)) = fields.split_once('\t') {
                    log.gpu_uuids.insert(ordinal.to_owned(), uuid.to_owned());
                }
            }
            "doubt" => {
                self.trace.doubt.get_or_insert(explain_doubt(fields).into());
            }
            LIMITED => {
                log.is_measuring = true;
                // A server's process also writes this line as it starts, before any phase.
                log.has_served |= log.is_settled;
                log.is_settled = false;
            }
            "settled" => {
                log.is_measuring = false;
                log.is_settled = true;
                if !log.has_served {
                    log.early_phases_ns.push(0);
                }
            }
            "aside" => log.add_unmeasured_kernels(fields),
            "buffer" => log.add_buffer(fields),
            _ if !log.is_measuring => {}
            "tuning" => {
                let nanoseconds = fields.parse().unwrap_or(0);
                self.trace.autotuning_ns = self.trace.autotuning_ns.saturating_add(nanoseconds);
            }
            "steps" => log.is_lossy |= self.add_steps(fields).is_none(),
            "within" => log.is_lossy |= self.add_kernel_of_operator(fields).is_none(),
            "range" => log.is_lossy |= self.add_range(fields).is_none(),
            _ => log.is_lossy |= self.add_total(kind, fields).is_none(),
        }
    }

    /// Notes which ranges of a process's `busy` file hold the measured kernels and copies. They are
    /// merged later, to find how long each GPU was busy. So each GPU gets one number in all
    /// processes, whose own ordinals may differ.
    fn add_stretches(&mut self, folder: &Path, log: ProcessLog) {
        let machine = log.machine.unwrap_or_default();
        let mut gpus = Vec::new();
        for ordinal in 0..MOST_GPUS {
            let ordinal = ordinal.to_string();
            let id = log.gpu_uuids.get(&ordinal).unwrap_or(&ordinal);
            let (number, _) = self.gpus.insert_full(format!("{machine} {id}"));
            gpus.push(number);
        }
        let process = Rc::new(Process {
            file: folder.join("busy"),
            machine,
            gpus,
        });
        for intervals in log.measured_intervals {
            self.stretches.push(Stretch {
                process: process.clone(),
                intervals,
            });
        }
    }

    /// Adds the fields `NANOSECONDS DIGEST`, which describe the steps that a script has repeated.
    /// Returns `None` if they cannot be read.
    fn add_steps(&mut self, fields: &str) -> Option<()> {
        let (nanoseconds, digest) = fields.split_once('\t')?;
        self.trace.steps.push(Steps {
            quickest_ns: nanoseconds.parse().ok()?,
            launches_digest: digest.parse().ok()?,
        });
        Some(())
    }

    /// Adds the fields `NANOSECONDS KERNEL OPERATOR` of a line from the tracer, which give one
    /// kernel's time within a framework's operator, such as `aten::mm`. They show which kernels
    /// each cell chose for it. Returns `None` if they cannot be read.
    fn add_kernel_of_operator(&mut self, fields: &str) -> Option<()> {
        let (nanoseconds, symbol, range) = fields.splitn(3, '\t').collect_tuple()?;
        let kernel = self.readable_name(symbol);
        let operator = self.total_of(PartKind::Operator, operator_name(range)?);
        let sum = operator.kernels.entry(kernel).or_default();
        *sum = sum.saturating_add(nanoseconds.parse().ok()?);
        Some(())
    }

    /// Adds the fields `ENTRIES NANOSECONDS NAME OUTER_NAME...`, which give the work in a nest of
    /// NVTX ranges. Returns `None` if they cannot be read.
    ///
    /// The time counts in every range of the nest, but only once in one that lies within itself,
    /// and only in the innermost operator. The entries are those of the innermost range alone.
    fn add_range(&mut self, fields: &str) -> Option<()> {
        let (entries, nanoseconds, nest) = fields.splitn(3, '\t').collect_tuple()?;
        let entries = entries.parse().ok()?;
        let nanoseconds = nanoseconds.parse().ok()?;
        let innermost = nest.split('\t').next()?;

        let mut has_met_operator = false;
        let mut met_ranges = BTreeSet::new();
        for name in nest.split('\t') {
            let total = match operator_name(name) {
                Some(operator) if !has_met_operator => {
                    has_met_operator = true;
                    self.total_of(PartKind::Operator, operator)
                }
                None if met_ranges.insert(name) => self.total_of(PartKind::Range, name.into()),
                _ => continue,
            };
            let count = if name == innermost { entries } else { 0 };
            total.add(Shape::default(), Sum { count, nanoseconds });
        }
        Some(())
    }

    /// Adds the fields `COUNT NANOSECONDS GRID BLOCK SHARED_BYTES NAME` of a line whose `kind` is
    /// `kernel`, `copy` or `call`. Returns `None` if they cannot be read. They give how often it
    /// ran and for how long, which the tracer has summed for one shape of launch.
    fn add_total(&mut self, kind: &str, fields: &str) -> Option<()> {
        let (count, nanoseconds, grid, block, shared, name) =
            fields.splitn(6, '\t').collect_tuple()?;
        let sum = Sum {
            count: count.parse().ok().filter(|count| *count > 0)?,
            nanoseconds: nanoseconds.parse().ok()?,
        };
        let blocks = product_of_sides(grid)?;
        let launch = Launch {
            kernel: name.into(),
            threads: product_of_sides(block)?.try_into().ok()?,
            dynamic_shared_bytes: shared.parse().ok()?,
        };
        let total = match kind {
            "kernel" => {
                let readable = self.readable_name(name);
                // A kernel that this cell names differently is counted under the baseline's name.
                let name = self.renamed.get(&readable).cloned().unwrap_or(readable);
                let total = self.total_of(PartKind::Kernel, name);
                total.launch = Some(launch);
                total
            }
            "copy" => self.total_of(PartKind::Copy, name.into()),
            "call" => self.total_of(PartKind::Call, call_name(name)),
            _ => return None,
        };
        total.add_within_limit(shape(grid, block, shared), blocks, sum);
        Some(())
    }

    /// The trace's total for a part, which starts empty.
    fn total_of(&mut self, kind: PartKind, name: String) -> &mut Total {
        let key = PartKey::new(kind, name);
        self.trace.totals.entry(key).or_default()
    }

    /// The demangled name of a kernel's symbol.
    fn readable_name(&mut self, symbol: &str) -> String {
        self.readable_names
            .entry(symbol.into())
            .or_insert_with(|| names::readable(symbol))
            .clone()
    }

    /// Returns the trace of all the processes that were added, with its timeline of how long they
    /// kept the GPUs busy.
    pub fn finish(mut self) -> Trace {
        // A range that was entered before measuring began has no entries, and one with no work in
        // it has no time. Neither gives a time per entry.
        self.trace.totals.retain(|key, total| {
            let is_range = matches!(key.kind, PartKind::Range | PartKind::Operator);
            let sum = total.sum();
            !is_range || (sum.count > 0 && sum.nanoseconds > 0)
        });
        if let Ok(timeline) = Timeline::of(&self.stretches) {
            self.trace.timeline = timeline;
        } else {
            let doubt = "its trace is cut short; make room in TMPDIR";
            self.trace.doubt.get_or_insert(doubt.into());
        }
        self.trace
    }
}

impl ProcessLog {
    /// Adds the time of kernels that a server ran outside its measured loads, if none of those has
    /// begun yet.
    fn add_unmeasured_kernels(&mut self, nanoseconds: &str) {
        if !self.has_served
            && let Some(phase_ns) = self.early_phases_ns.last_mut()
            && let Ok(nanoseconds) = nanoseconds.parse()
        {
            *phase_ns = phase_ns.saturating_add(nanoseconds);
        }
    }

    /// Adds the fields `INTERVALS LOST_RECORDS`, which the tracer writes at the end of each of
    /// CUPTI's buffers. They say where that buffer's kernels and copies lie in the file of
    /// intervals, and whether the trace is incomplete.
    fn add_buffer(&mut self, fields: &str) {
        let numbers = fields
            .split('\t')
            .filter_map(|number| number.parse::<u64>().ok());
        let Some((intervals, lost_records)) = numbers.collect_tuple() else {
            return;
        };
        let end = self.intervals.saturating_add(intervals);
        if self.is_measuring {
            self.measured_intervals.push(self.intervals..end);
            self.is_lossy |= lost_records > 0;
        }
        self.intervals = end;
        self.buffers += 1;
    }

    /// Why work of the process with this folder may be missing, once all its lines have been read.
    /// A trace with such a doubt gives no totals, since they would read too low.
    fn doubt(&self, folder: &Path) -> Option<String> {
        let is_tracing = self.machine.is_some();
        // A CUPTI that was found and refused says more than those that are not there.
        let refusal = self
            .errors
            .iter()
            .find(|error| !error.contains("No such file"))
            .or(self.errors.first());
        // This file has a byte for each buffer that CUPTI took, whether or not it came back.
        let buffers_lent = folder.join("lent").metadata().map(|file| file.len()).ok();
        let is_complete = self.is_settled || buffers_lent == Some(self.buffers);

        if !is_tracing && let Some(refusal) = refusal {
            Some(format!("CUPTI cannot be used: {refusal}"))
        } else if !is_tracing || !is_complete {
            Some("a process was killed outright, before its last launches were counted".into())
        } else if self.is_lossy {
            Some("CUPTI dropped records or gave no times, so some launches are not counted".into())
        } else {
            None
        }
    }
}

/// Whether the process with this folder says that only a part of the run is measured.
pub fn is_limited(process: &Path) -> bool {
    lines_of(process)
        .flatten()
        .any(|line| line == LIMITED.as_bytes())
}

/// The lines of the `totals` file in a process's folder. If there is no such file, there are none.
fn lines_of(process: &Path) -> Box<dyn Iterator<Item = std::io::Result<Vec<u8>>>> {
    match std::fs::File::open(process.join("totals")) {
        Ok(file) => Box::new(BufReader::new(file).split(b'\n')),
        Err(_) => Box::new(std::iter::empty()),
    }
}

/// Why a trace may lack launches, in words for the report. `word` is the short code for that
/// reason, which the tracer wrote on a `doubt` line of its file.
fn explain_doubt(word: &str) -> &'static str {
    match word {
        "conditional" => {
            "CUPTI before 12.8 does not see into a graph's conditional nodes; add a newer toolkit"
        }
        "loads" => "a process could not learn when the load ran; TMPDIR must allow file locks",
        _ => "CUPTI stopped on a fatal error, so later launches are not counted",
    }
}

/// The name of the framework's operator that an NVTX range stands for, if it stands for one. It
/// includes the inputs' sizes, so that each size is judged by itself. The range `@aten::mm@[[8, 4],
/// [4, 2], []]` is the operator `aten::mm(8x4, 4x2)`.
fn operator_name(range: &str) -> Option<String> {
    let (name, sizes) = range.strip_prefix('@')?.rsplit_once('@')?;
    let shapes = sizes
        .split(['[', ']'])
        .map(|sides| sides.trim_matches([',', ' ']).replace(", ", "x"))
        .filter(|shape| !shape.is_empty())
        .join(", ");
    if shapes.is_empty() {
        Some(name.into())
    } else {
        Some(format!("{name}({shapes})"))
    }
}

/// The name of a runtime call as all toolkits share it, without the version that each gives it.
fn call_name(traced: &str) -> String {
    // From CUDA 13 on, `<<<>>>` goes through a twin of cudaLaunchKernel with underscores before it.
    let public = traced.trim_start_matches('_');
    CALL_VERSION.replace(public, "").into()
}

/// The size of a grid or a block from its sides, as in `64,64,1`, unless it overflows.
fn product_of_sides(sides: &str) -> Option<u64> {
    let mut product = 1_u64;
    for side in sides.split(',') {
        product = product.checked_mul(side.parse().ok()?)?;
    }
    Some(product)
}
