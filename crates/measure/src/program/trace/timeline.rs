//! When the GPU ran anything of a program's, from the tracer's `busy` files. They are read a piece
//! at a time, so that memory does not grow with the launches.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use itertools::Itertools;

use super::pauses::{PauseLog, Pauses};

/// The size of one interval in a file: its start and end in 64 bits, and its GPU and window in 32.
const INTERVAL_BYTES: usize = 24;
/// This bit is set in the number of an interval's GPU if the interval is a copy.
const COPY_FLAG: u32 = 1 << 31;
const INTERVALS_PER_READ: u64 = 256;

/// A process that was traced.
#[derive(Debug)]
pub struct Process {
    /// Its file of intervals.
    pub file: PathBuf,
    /// The machine that it ran on. Clocks agree only within one machine.
    pub machine: String,
    /// For each of its own ordinals, the number that all processes know that GPU by.
    pub gpus: Vec<usize>,
}

/// A stretch of a process's file that holds intervals in the order of their starts.
#[derive(Debug)]
pub struct Stretch {
    pub process: Rc<Process>,
    /// The indices of those intervals in the file.
    pub intervals: Range<u64>,
}

/// How long a run kept the GPUs busy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// How long the busiest GPU had any work, with overlap counted once.
    pub busy_ns: u64,
    /// The same time for kernels alone, without copies.
    pub kernel_ns: u64,
    /// The time from the first start to the last end, less the gaps between measured windows.
    pub span_ns: u64,
    /// The idle time in those gaps. A script's first uses of kernels and operators make them too.
    pub gaps_ns: u64,
    /// The longest times in which no GPU had work, in those gaps or outside them.
    pub pauses: Pauses,
    /// How many GPUs had work.
    pub gpus: usize,
}

/// One kernel or copy on a GPU. Intervals are ordered by their starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Interval {
    start: u64,
    end: u64,
    gpu: usize,
    /// Which of the run's measured windows it lies in. Each process numbers them for itself.
    window: u32,
    is_copy: bool,
    /// Tells the process that launched it from the others.
    process: *const Process,
}

/// The union of intervals that come in the order of their starts.
#[derive(Clone, Copy, Default)]
struct Cover {
    length: u64,
    /// The latest end so far.
    reached: u64,
}

/// The time from a machine's first GPU work to its last, in two parts.
struct MachineSpan {
    span_ns: u64,
    /// The idle time between windows.
    gaps_ns: u64,
    pauses: Pauses,
}

/// The times at which one GPU had work.
#[derive(Clone, Copy, Default)]
struct GpuWork {
    all: Cover,
    kernels: Cover,
}

impl Cover {
    /// Adds an interval that starts no earlier than any before it.
    fn add(&mut self, start: u64, end: u64) {
        self.length += end.saturating_sub(start.max(self.reached));
        self.reached = self.reached.max(end);
    }
}

impl Timeline {
    /// Works out how long a run kept the GPUs busy, with overlap counted once. Each stretch is a
    /// part of a tracer's file that lists when kernels and copies started and ended. It fails if a
    /// file is cut short or damaged.
    pub fn of(stretches: &[Stretch]) -> io::Result<Self> {
        let by_machine = stretches
            .iter()
            .into_group_map_by(|stretch| &stretch.process.machine);
        let mut work_by_gpu = Vec::new();
        let mut timeline = Self::default();
        for stretches in by_machine.values() {
            let of_machine = add_machine(stretches, &mut work_by_gpu)?;
            if of_machine.span_ns >= timeline.span_ns {
                timeline.span_ns = of_machine.span_ns;
                timeline.pauses = of_machine.pauses;
            }
            timeline.gaps_ns = timeline.gaps_ns.max(of_machine.gaps_ns);
        }
        // With several GPUs, the busiest one counts.
        for work in work_by_gpu {
            timeline.busy_ns = timeline.busy_ns.max(work.all.length);
            timeline.kernel_ns = timeline.kernel_ns.max(work.kernels.length);
            if work.all.length > 0 {
                timeline.gpus += 1;
            }
        }
        Ok(timeline)
    }
}

/// Adds the times at which one machine ran kernels and copies to the work of its GPUs. Machines are
/// taken one by one, since their clocks do not agree. Returns the machine's span: the time from its
/// first start to its last end, less the gaps between the measured parts (windows) of the run.
fn add_machine(stretches: &[&Stretch], work_by_gpu: &mut Vec<GpuWork>) -> io::Result<MachineSpan> {
    let in_order = stretches
        .iter()
        .map(|stretch| stretch.read())
        .kmerge_by(comes_first);
    let mut span = Cover::default();
    let mut last_window = None;
    let mut last_window_by_process = HashMap::new();
    let mut first_start = None;
    let mut pauses = PauseLog::default();
    for interval in in_order {
        let interval = interval?;
        if work_by_gpu.len() <= interval.gpu {
            work_by_gpu.resize(interval.gpu + 1, GpuWork::default());
        }
        let work = &mut work_by_gpu[interval.gpu];
        work.all.add(interval.start, interval.end);
        if !interval.is_copy {
            work.kernels.add(interval.start, interval.end);
        }
        let last_own_window = last_window_by_process.insert(interval.process, interval.window);
        let is_within_window = [last_window, last_own_window].contains(&Some(interval.window));
        if first_start.is_some() {
            let idle_ns = interval.start.saturating_sub(span.reached);
            pauses.add_launch_after(idle_ns, !is_within_window);
        }
        if is_within_window {
            // Within a window, the idle time before an interval is part of the span.
            span.add(span.reached, interval.end);
        } else {
            span.add(interval.start, interval.end);
        }
        last_window = Some(interval.window);
        first_start.get_or_insert(interval.start);
    }
    let whole_ns = span.reached.saturating_sub(first_start.unwrap_or(0));
    Ok(MachineSpan {
        span_ns: span.length,
        gaps_ns: whole_ns.saturating_sub(span.length),
        pauses: pauses.finish(),
    })
}

/// Whether `one` goes before `other` when stretches are merged. An error goes before all else, so
/// that it is met at once.
fn comes_first(one: &io::Result<Interval>, other: &io::Result<Interval>) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => one < other,
        _ => one.is_err(),
    }
}

impl Stretch {
    /// The stretch's intervals, which are read from the file a piece at a time.
    fn read(&self) -> impl Iterator<Item = io::Result<Interval>> {
        let starts_of_pieces = self.intervals.clone().step_by(INTERVALS_PER_READ as usize);
        starts_of_pieces
            .map(|first| self.read_piece(first))
            .flatten_ok()
    }

    /// Reads the next few intervals (when a kernel or copy ran) of the tracer's file, from index
    /// `first` on, so that memory does not grow with the launches. The file is opened for each
    /// piece, since a program can have more processes than we may have open files.
    fn read_piece(&self, first: u64) -> io::Result<Vec<Interval>> {
        let count = INTERVALS_PER_READ.min(self.intervals.end - first) as usize;
        let mut bytes = vec![0; count * INTERVAL_BYTES];
        let offset = first.saturating_mul(INTERVAL_BYTES as u64);
        std::fs::File::open(&self.process.file)?.read_exact_at(&mut bytes, offset)?;

        let (words, _) = bytes.as_chunks();
        let words = words.iter().map(|word| u64::from_le_bytes(*word));
        let mut intervals = Vec::with_capacity(count);
        for (start, end, device_and_window) in words.tuples() {
            let device = device_and_window as u32;
            let gpu = self.process.gpus.get((device & !COPY_FLAG) as usize);
            intervals.push(Interval {
                start,
                end,
                gpu: *gpu.ok_or(io::ErrorKind::InvalidData)?,
                window: (device_and_window >> u32::BITS) as u32,
                is_copy: device & COPY_FLAG != 0,
                process: Rc::as_ptr(&self.process),
            });
        }
        Ok(intervals)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// The start and the length of each interval in one of CUPTI's buffers.
    type Buffer = Vec<(u64, u64)>;

    /// In these tests, the intervals with odd starts are copies.
    fn is_copy(start: u64) -> bool {
        start % 2 == 1
    }

    /// Writes made-up start and end times of kernels and copies to `file` as the tracer would, for
    /// a test to read back. Returns for each buffer the stretch of the file that holds it.
    fn write(buffers: &[Buffer], file: &Path) -> Vec<Stretch> {
        let process = Rc::new(Process {
            file: file.into(),
            machine: String::new(),
            gpus: vec![0],
        });
        let mut bytes = Vec::new();
        let mut stretches = Vec::new();
        for buffer in buffers {
            let first = (bytes.len() / INTERVAL_BYTES) as u64;
            stretches.push(Stretch {
                process: process.clone(),
                intervals: first..first + buffer.len() as u64,
            });
            for &(start, length) in buffer.iter().sorted() {
                let device = if is_copy(start) { COPY_FLAG } else { 0 };
                for word in [start, start + length, device.into()] {
                    bytes.extend(word.to_le_bytes());
                }
            }
        }
        std::fs::write(file, bytes).unwrap();
        stretches
    }

    /// The timeline of the buffers, found by counting each nanosecond. It is the slow but plain
    /// answer that `Timeline::of` is tested against.
    fn count_moments(buffers: &[Buffer]) -> Timeline {
        let mut busy = BTreeSet::new();
        let mut in_kernels = BTreeSet::new();
        for &(start, length) in buffers.iter().flatten() {
            busy.extend(start..start + length);
            if !is_copy(start) {
                in_kernels.extend(start..start + length);
            }
        }
        Timeline {
            busy_ns: busy.len() as u64,
            kernel_ns: in_kernels.len() as u64,
            span_ns: busy.last().unwrap() + 1 - busy.first().unwrap(),
            gaps_ns: 0,
            pauses: Pauses::default(),
            gpus: 1,
        }
    }

    /// Two ranks take turns, with 5 ns of work in every 10. One has had a first use that the other
    /// has not, so their windows have different numbers.
    #[test]
    fn idle_time_between_processes_counts_however_they_number_their_windows() {
        let folder = tempfile::tempdir().unwrap();
        let mut stretches = Vec::new();
        for (first_start, window) in [(0, 7u64), (10, 8)] {
            let file = folder.path().join(window.to_string());
            let starts = (first_start..200).step_by(20);
            let words = starts.flat_map(|start| [start, start + 5, window << u32::BITS]);
            std::fs::write(&file, words.flat_map(u64::to_le_bytes).collect_vec()).unwrap();
            let process = Rc::new(Process {
                file,
                machine: String::new(),
                gpus: vec![0],
            });
            stretches.push(Stretch {
                process,
                intervals: 0..10,
            });
        }
        let timeline = Timeline::of(&stretches).unwrap();
        // Only the wait before the second rank's first work is left out.
        assert_eq!((timeline.span_ns, timeline.gaps_ns), (190, 5));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..model::testing::seeded() })]

        /// Each buffer lists the start and length of some GPU work, as the tracer gets it from
        /// CUPTI. `count_moments` finds the busy time by counting every nanosecond.
        #[test]
        fn overlap_counts_once_however_the_work_is_spread_over_buffers(
            buffers in vec(vec((1..20_000u64, 1..30u64), 1..600), 1..4),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("busy");
            let stretches = write(&buffers, &file);
            prop_assert_eq!(Timeline::of(&stretches).unwrap(), count_moments(&buffers));

            // A file that has lost a byte must give an error, and not a wrong time.
            let bytes = std::fs::read(&file).unwrap();
            std::fs::write(&file, &bytes[1..]).unwrap();
            prop_assert!(Timeline::of(&stretches).is_err());
        }
    }
}
