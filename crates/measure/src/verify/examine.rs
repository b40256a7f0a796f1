//! Compares what two versions of a kernel make of one launch's input.

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use machine_code::{Ptx, Rounding};
use model::program::Check;
use model::result::{Buffer, Difference};

use super::allocations::MemoryKind;
use super::buffers::{self, Mismatch, Outcome, Results, Rules, Side, Trials};
use super::gpu::{Digests, Gpu, Obstacle};
use super::kernel::{Kernel, Launch};
use super::versions::{Snapshot, Version};
use crate::element::ElementType;

/// The most memory that is compared at a time.
const MOST_REGION_BYTES: usize = 128 << 20;

/// A launch that the baseline's program has just made, with its input kept.
pub struct Examiner<'a, 'g> {
    pub gpu: &'a mut Gpu<'g>,
    pub launch: &'a Launch,
    pub snapshot: Snapshot,
    /// The cell's version of the kernel.
    pub other: &'a Kernel,
    pub check: Option<Check>,
}

/// A stretch of memory whose elements are taken to have one type.
#[derive(Clone)]
pub struct Region {
    /// The index of its allocation in the snapshot.
    allocation: usize,
    place: Range<u64>,
    buffer: Buffer,
    /// The address from which the buffer's elements are counted.
    origin: u64,
    declared: Option<ElementType>,
}

/// What came of a launch in the region that says most about it.
pub struct Examined {
    pub outcome: Outcome,
    pub region: Region,
}

/// Runs versions of a kernel, and reads one region after each.
struct RegionTrials<'e, 'a, 'g> {
    examiner: &'e mut Examiner<'a, 'g>,
    region: &'e Region,
}

impl Region {
    /// Describes a mismatch in this region, after the kernel's launch with this `number`.
    pub fn difference(&self, mismatch: &Mismatch, number: u64) -> Difference {
        let offset = self.place.start - self.origin;
        mismatch.difference(number, self.buffer.clone(), offset)
    }
}

impl<'a> Examiner<'a, '_> {
    /// Makes the launch again with the cell's code, and compares the results. Returns `None` if
    /// they are identical. Otherwise the memory may be left with either result.
    pub fn compare(&mut self) -> Result<Option<Examined>> {
        self.snapshot.refresh(self.gpu)?;
        let of_baseline = self.snapshot.now.clone();
        self.run(Version::Other(self.other))?;
        let mut worst: Option<Examined> = None;
        for (index, region) in self.differing_regions(&of_baseline).into_iter().enumerate() {
            // A difference that comes only now and then must be read before anything runs again.
            if index > 0 {
                self.run(Version::Other(self.other))?;
            }
            let outcome = self.compare_region(&region)?;
            let is_worst = worst.as_ref().is_none_or(|so_far| {
                outcome.outweighs(&so_far.outcome, self.rules(&region).behaviour)
            });
            if is_worst {
                worst = Some(Examined { outcome, region });
            }
        }
        Ok(worst)
    }

    /// Leaves the memory as the program's own kernel does, so that the program can go on.
    pub fn put_right(&mut self) -> Result<()> {
        self.run(Version::Own)
    }

    /// Which side's result a side's `ptx` gives in a region, if the driver compiles it without
    /// optimising. It is `None` if it gives neither, or cannot be run.
    pub fn unoptimised_result(
        &mut self,
        side: Side,
        ptx: &Ptx,
        region: &Region,
    ) -> Result<Option<Side>> {
        let version = Version::Unoptimised(self.kernel_of(side), ptx);
        let Some(unoptimised) = self.result_if_possible(version, region)? else {
            return Ok(None);
        };
        let input = self.input(region)?;
        let results = Results {
            input: Some(&input),
            baseline: &self.result(self.version_of(Side::Baseline), region)?,
            cell: &self.result(self.version_of(Side::Cell), region)?,
        };
        Ok(buffers::side_that_gave(
            &unoptimised,
            results,
            &self.rules(region),
        ))
    }

    /// Compares the two results in a region, which must hold the cell's now.
    fn compare_region(&mut self, region: &Region) -> Result<Outcome> {
        let cell = self.gpu.link.read(&region.place)?;
        let baseline = self.result(Version::Own, region)?;
        let input = self.input(region)?;
        let results = Results {
            input: Some(&input),
            baseline: &baseline,
            cell: &cell,
        };
        let rules = self.rules(region);
        let mut trials = RegionTrials {
            examiner: self,
            region,
        };
        buffers::compare(results, &rules, &mut trials)
    }

    fn rules(&self, region: &Region) -> Rules {
        Rules {
            declared: region.declared,
            behaviour: self.launch.kernel().behaviour().or(self.other.behaviour()),
            check: self.check,
        }
    }

    fn kernel_of(&self, side: Side) -> &'a Kernel {
        match side {
            Side::Baseline => self.launch.kernel(),
            Side::Cell => self.other,
        }
    }

    fn version_of(&self, side: Side) -> Version<'a> {
        match side {
            Side::Baseline => Version::Own,
            Side::Cell => Version::Other(self.other),
        }
    }

    fn run(&mut self, version: Version) -> Result<()> {
        self.snapshot.run(self.gpu, self.launch, version)
    }

    fn input(&mut self, region: &Region) -> Result<Vec<u8>> {
        self.snapshot
            .read_input(self.gpu, region.allocation, &region.place)
    }

    /// What a region holds after a run of `version`.
    fn result(&mut self, version: Version, region: &Region) -> Result<Vec<u8>> {
        self.run(version)?;
        self.gpu.link.read(&region.place)
    }

    /// What a region holds after a run of `version`, or `None` if that cannot be run.
    fn result_if_possible(&mut self, version: Version, region: &Region) -> Result<Option<Vec<u8>>> {
        match self.result(version, region) {
            Err(error) if error.is::<Obstacle>() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The regions that hold all in which the memory now differs from the baseline's result.
    fn differing_regions(&self, of_baseline: &[Digests]) -> Vec<Region> {
        let mut regions = Vec::new();
        for (index, own) in self.snapshot.reached.iter().enumerate() {
            let place = &own.allocation.place;
            let stretches = of_baseline[index].differences(&self.snapshot.now[index], place);
            for buffer in self.buffers_in(index) {
                let overlaps = |stretch: &&Range<u64>| {
                    stretch.start < buffer.place.end && buffer.place.start < stretch.end
                };
                let within = stretches.iter().filter(overlaps).collect_vec();
                let (Some(first), Some(last)) = (within.first(), within.last()) else {
                    continue;
                };
                let end = last.end.min(buffer.place.end);
                for start in (first.start.max(buffer.place.start)..end).step_by(MOST_REGION_BYTES) {
                    regions.push(Region {
                        place: start..end.min(start + MOST_REGION_BYTES as u64),
                        ..buffer.clone()
                    });
                }
            }
        }
        regions
    }

    /// Cuts the allocation with this index wherever an argument points into it. A caching
    /// allocator puts many arrays of different types into one.
    fn buffers_in(&self, index: usize) -> Vec<Region> {
        let allocation = &self.snapshot.reached[index].allocation;
        let whole = Region {
            allocation: index,
            place: allocation.place.clone(),
            buffer: match &allocation.kind {
                MemoryKind::Variable(name) => Buffer::Variable(name.clone()),
                _ => Buffer::Allocation(allocation.bytes()),
            },
            origin: allocation.place.start,
            declared: None,
        };
        let kernel = self.launch.kernel();
        let words = self.launch.argument_words();
        let pointers = words.filter(|(_, word)| allocation.place.contains(word));
        let mut buffers = Vec::new();
        let mut current = whole.clone();
        // Where two arguments are the same, the later is more often the output, and replaces the
        // earlier.
        for (offset, pointer) in pointers.sorted_by_key(|(_, pointer)| *pointer) {
            let Some(parameter) = kernel.parameter_at(offset) else {
                continue;
            };
            current.place.end = pointer;
            buffers.push(current);
            current = Region {
                place: pointer..whole.place.end,
                buffer: Buffer::Argument(parameter + 1),
                origin: pointer,
                declared: kernel
                    .parameter_type(parameter)
                    .and_then(buffers::declared_type),
                ..whole
            };
        }
        buffers.push(current);
        buffers.retain(|buffer| !buffer.place.is_empty());
        buffers
    }
}

impl Trials for RegionTrials<'_, '_, '_> {
    fn run(&mut self, side: Side, rounding: Option<Rounding>) -> Result<Option<Vec<u8>>> {
        let version = match rounding {
            Some(rounding) => Version::Rounded(self.examiner.kernel_of(side), rounding),
            None => self.examiner.version_of(side),
        };
        self.examiner.result_if_possible(version, self.region)
    }
}
