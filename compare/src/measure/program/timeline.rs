//! When the GPU ran anything of a program's, from the tracer's files. Memory does not grow with the launches.

use std::cell::RefCell;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use itertools::Itertools;

const INTERVAL_BYTES: usize = 24;
/// Set in the number of an interval's GPU.
const COPY_FLAG: u32 = 1 << 31;
const INTERVALS_PER_READ: u64 = 256;

#[derive(Debug)]
pub struct Process {
    pub file: PathBuf,
    /// Clocks agree only within one.
    pub machine: String,
    /// By its own ordinal: the number that all processes know a GPU by.
    pub gpus: Vec<usize>,
}

/// A stretch of a process's file that holds intervals in the order of their starts.
#[derive(Debug)]
pub struct Stretch {
    pub process: Rc<Process>,
    pub intervals: std::ops::Range<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timeline {
    /// Of the busiest GPU, with overlap counted once.
    pub busy_ns: u64,
    /// The same for kernels alone.
    pub kernel_ns: u64,
    /// From the first start to the last end, less the gaps between the windows that are measured.
    pub span_ns: u64,
    /// How many had work.
    pub gpus: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Interval {
    start: u64,
    end: u64,
    gpu: usize,
    window: u32,
    is_copy: bool,
}

/// The union of intervals that come in the order of their starts.
#[derive(Clone, Copy, Default)]
struct Cover {
    length: u64,
    reached: u64,
}

impl Cover {
    fn add(&mut self, start: u64, end: u64) {
        self.length += end.saturating_sub(start.max(self.reached));
        self.reached = self.reached.max(end);
    }
}

impl Timeline {
    pub fn of(stretches: &[Stretch]) -> io::Result<Self> {
        let failure = RefCell::new(None);
        let read = |stretch| {
            Stretch::pieces(stretch)
                .flat_map(|piece| piece.map_err(|it| failure.replace(Some(it))).unwrap_or_default())
        };
        let (mut busy, mut in_kernels, mut span_ns) = (Vec::<Cover>::new(), Vec::<Cover>::new(), 0);
        for own in stretches.iter().into_group_map_by(|it| &it.process.machine).into_values() {
            let (mut span, mut last_window) = (Cover::default(), None);
            for Interval { start, end, gpu, window, is_copy } in own.into_iter().map(read).kmerge() {
                busy.resize(busy.len().max(gpu + 1), Cover::default());
                in_kernels.resize(busy.len(), Cover::default());
                busy[gpu].add(start, end);
                if !is_copy {
                    in_kernels[gpu].add(start, end);
                }
                span.add(if last_window.replace(window) == Some(window) { span.reached } else { start }, end);
            }
            span_ns = span.length.max(span_ns);
        }
        let lengths = busy.iter().map(|it| it.length).filter(|it| *it > 0);
        let kernel_ns = in_kernels.iter().map(|cover| cover.length).max().unwrap_or(0);
        let timeline =
            Self { busy_ns: lengths.clone().max().unwrap_or(0), kernel_ns, span_ns, gpus: lengths.count() };
        failure.into_inner().map_or(Ok(timeline), Err)
    }
}

impl Stretch {
    /// The file is opened for each piece, since a program can have more processes than we may have files.
    fn pieces(&self) -> impl Iterator<Item = io::Result<Vec<Interval>>> {
        let pieces = self.intervals.clone().step_by(INTERVALS_PER_READ as usize).map(|first| {
            let mut bytes =
                vec![0; INTERVALS_PER_READ.min(self.intervals.end - first) as usize * INTERVAL_BYTES];
            std::fs::File::open(&self.process.file)?
                .read_exact_at(&mut bytes, first.saturating_mul(INTERVAL_BYTES as u64))?;
            let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            let interval = |(start, end, place): (u64, u64, u64)| {
                let (device, window) = (place as u32, (place >> 32) as u32);
                let gpu = *self
                    .process
                    .gpus
                    .get((device & !COPY_FLAG) as usize)
                    .ok_or(io::ErrorKind::InvalidData)?;
                Ok(Interval { start, end, gpu, window, is_copy: device & COPY_FLAG != 0 })
            };
            words.tuples().map(interval).collect()
        });
        pieces.take_while_inclusive(Result::is_ok)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..model::testing::seeded() })]

        #[test]
        fn overlap_counts_once_however_the_work_is_spread_over_buffers(
            buffers in prop::collection::vec(prop::collection::vec((1..20_000u64, 1..30u64), 1..600), 1..4),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("busy");
            let process = Rc::new(Process { file: file.clone(), machine: String::new(), gpus: vec![0] });
            let (mut bytes, mut stretches) = (Vec::new(), Vec::new());
            for buffer in &buffers {
                let first = (bytes.len() / INTERVAL_BYTES) as u64;
                stretches.push(Stretch { process: process.clone(), intervals: first..first + buffer.len() as u64 });
                let times = buffer.iter().sorted().flat_map(|(start, length)| [*start, start + length, (start % 2) * u64::from(COPY_FLAG)]);
                bytes.extend(times.flat_map(u64::to_le_bytes));
            }
            std::fs::write(&file, &bytes).unwrap();
            let moments = buffers.iter().flatten().flat_map(|(start, length)| *start..start + length);
            let moments = moments.sorted().dedup().collect_vec();
            let kernels = buffers.iter().flatten().filter(|(start, _)| start % 2 == 0);
            let kernel_ns = kernels.flat_map(|(start, length)| *start..start + length).unique().count() as u64;
            let expected = Timeline { busy_ns: moments.len() as u64, kernel_ns, span_ns: moments[moments.len() - 1] + 1 - moments[0], gpus: 1 };
            prop_assert_eq!(Timeline::of(&stretches).unwrap(), expected);

            std::fs::write(&file, &bytes[1..]).unwrap();
            prop_assert!(Timeline::of(&stretches).is_err());
        }
    }
}
