//! When the GPU ran anything of a program's, from the tracer's files. Memory does not grow with the launches.

use std::cell::RefCell;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use itertools::Itertools;

const INTERVAL_BYTES: u64 = 16;
const INTERVALS_PER_READ: u64 = 256;

/// A stretch of a file that holds intervals in the order of their starts.
#[derive(Debug)]
pub struct Stretch {
    pub file: Rc<PathBuf>,
    pub intervals: std::ops::Range<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timeline {
    /// With overlap counted once.
    pub busy_ns: u64,
    /// From the first start to the last end.
    pub span_ns: u64,
}

impl Timeline {
    pub fn of(stretches: &[Stretch]) -> io::Result<Self> {
        let failure = RefCell::new(None);
        let read = |stretch| {
            Stretch::pieces(stretch)
                .flat_map(|piece| piece.map_err(|it| failure.replace(Some(it))).unwrap_or_default())
        };
        let (mut timeline, mut first, mut reached) = (Self::default(), None, 0);
        for [start, end] in stretches.iter().map(read).kmerge() {
            timeline.busy_ns += end.saturating_sub(start.max(reached));
            reached = reached.max(end);
            timeline.span_ns = reached.saturating_sub(*first.get_or_insert(start));
        }
        failure.into_inner().map_or(Ok(timeline), Err)
    }
}

impl Stretch {
    /// The file is opened for each piece, since a program can have more processes than we may have files.
    fn pieces(&self) -> impl Iterator<Item = io::Result<Vec<[u64; 2]>>> {
        let pieces = self.intervals.clone().step_by(INTERVALS_PER_READ as usize).map(|first| {
            let mut bytes =
                vec![0; (INTERVALS_PER_READ.min(self.intervals.end - first) * INTERVAL_BYTES) as usize];
            std::fs::File::open(&*self.file)?
                .read_exact_at(&mut bytes, first.saturating_mul(INTERVAL_BYTES))?;
            let times = bytes.as_chunks().0.iter().map(|time| u64::from_ne_bytes(*time));
            Ok(times.tuples().map(|(start, end)| [start, end]).collect())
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
            let file = Rc::new(folder.path().join("busy"));
            let (mut bytes, mut stretches) = (Vec::new(), Vec::new());
            for buffer in &buffers {
                let first = bytes.len() as u64 / INTERVAL_BYTES;
                stretches.push(Stretch { file: file.clone(), intervals: first..first + buffer.len() as u64 });
                let times = buffer.iter().sorted().flat_map(|(start, length)| [*start, start + length]);
                bytes.extend(times.flat_map(u64::to_ne_bytes));
            }
            std::fs::write(&*file, &bytes).unwrap();
            let moments = buffers.iter().flatten().flat_map(|(start, length)| *start..start + length);
            let moments = moments.sorted().dedup().collect_vec();
            let expected = Timeline { busy_ns: moments.len() as u64, span_ns: moments[moments.len() - 1] + 1 - moments[0] };
            prop_assert_eq!(Timeline::of(&stretches).unwrap(), expected);

            std::fs::write(&*file, &bytes[1..]).unwrap();
            prop_assert!(Timeline::of(&stretches).is_err());
        }
    }
}
