//! Finds the memory that a launch can reach, and the parts of it that the launch changed.
//!
//! A fuzz target includes this file by its path, so it uses nothing else of this crate.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use model::units;

/// What an address on a GPU can be.
const ADDRESSES: Range<u64> = 1 << 32..1 << 56;
/// Allocations start on multiples of this, so one question about each such piece is enough.
const ALIGNMENT: u64 = 256;
/// Changes are looked for in pages of this many bytes.
const PAGE: usize = 4096;
/// The most ranges that the changes to one block are described by.
const MOST_RANGES: usize = 16;

/// A piece of the GPU's memory that was allocated as one.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub place: Range<u64>,
    /// Whether it is one of the mappings that a virtual-memory allocator joins into one buffer.
    pub is_mapping: bool,
}

/// A word in memory that could be a pointer.
pub struct Pointer {
    /// Where the word lies, in bytes from the start of what was searched.
    pub offset: usize,
    pub address: u64,
}

/// The GPU's memory in a process that is being captured.
pub trait Memory {
    /// The allocations that hold any of these addresses, which must be in order.
    fn allocations(&mut self, addresses: &[u64]) -> Result<Vec<Allocation>>;

    /// The bytes that lie at these addresses.
    fn read(&mut self, place: &Range<u64>) -> Result<Vec<u8>>;
}

/// The allocations that have been found so far.
#[derive(Default)]
struct Search {
    /// The end of each, by its start.
    ends: BTreeMap<u64, u64>,
    /// Those that have not been searched for pointers yet.
    unread: Vec<Allocation>,
    total_bytes: u64,
}

/// Each aligned word of `bytes` that could be a pointer. A kernel's arguments and memory come
/// without types, so this is how the allocations that it may use are found.
pub fn pointers(bytes: &[u8]) -> impl Iterator<Item = Pointer> {
    let (words, _) = bytes.as_chunks();
    words
        .iter()
        .enumerate()
        .map(|(index, word)| Pointer {
            offset: index * size_of::<u64>(),
            address: u64::from_le_bytes(*word),
        })
        .filter(|pointer| ADDRESSES.contains(&pointer.address))
}

/// Calls `found` with the place and the bytes of each allocation that the pointers in `roots` lead
/// to, at any depth. It fails if they are more than `most_bytes` together. With a kernel's
/// arguments and variables as roots, that is the memory to save for a replay.
pub fn follow(
    memory: &mut dyn Memory,
    roots: &[Vec<u8>],
    most_bytes: u64,
    mut found: impl FnMut(Range<u64>, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut search = Search::default();
    let mut addresses: Vec<u64> = roots
        .iter()
        .flat_map(|root| pointers(root))
        .map(|pointer| pointer.address)
        .collect();
    loop {
        search.look_up(addresses, memory)?;
        ensure!(
            search.total_bytes <= most_bytes,
            "it reaches over {} of memory, the most that is captured",
            units::bytes(most_bytes as f64)
        );
        let Some(Allocation { place, is_mapping }) = search.unread.pop() else {
            return Ok(());
        };
        let bytes = memory.read(&place)?;
        addresses = pointers(&bytes).map(|pointer| pointer.address).collect();
        if is_mapping {
            // The buffer may go on in the mappings on either side.
            addresses.extend([place.start - 1, place.end]);
        }
        found(place, &bytes)?;
    }
}

impl Search {
    /// Asks `memory` which allocations hold these addresses, and adds those that are new. They are
    /// then searched for pointers in their turn, until all that a launch can reach is known.
    fn look_up(&mut self, mut addresses: Vec<u64>, memory: &mut dyn Memory) -> Result<()> {
        addresses.sort_unstable();
        // Allocations start on multiples of `ALIGNMENT`, so one address in each such piece will do.
        addresses.dedup_by_key(|address| *address / ALIGNMENT);
        addresses.retain(|address| !self.has_found(*address));
        if addresses.is_empty() {
            return Ok(());
        }
        for allocation in memory.allocations(&addresses)? {
            let Range { start, end } = allocation.place;
            let is_new = self.ends.insert(start, end).is_none();
            if is_new {
                self.total_bytes = self.total_bytes.saturating_add(end - start);
                self.unread.push(allocation);
            }
        }
        Ok(())
    }

    /// Whether an address lies in an allocation that has been found.
    fn has_found(&self, address: u64) -> bool {
        let nearest_below = self.ends.range(..=address).next_back();
        nearest_below.is_some_and(|(_, end)| address < *end)
    }
}

/// A few ranges of offsets that hold every byte that differs between `before` and `after`. They are
/// the pages that differ, joined across ever wider gaps until there are few enough. A replay
/// restores these ranges between launches, so that each finds the same input.
pub fn changes(before: &[u8], after: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for (index, (old, new)) in before.chunks(PAGE).zip(after.chunks(PAGE)).enumerate() {
        if old != new {
            ranges.push(index * PAGE..index * PAGE + old.len());
        }
    }
    let mut gap = 0;
    loop {
        ranges = join_across(gap, ranges);
        if ranges.len() <= MOST_RANGES {
            return ranges;
        }
        gap = 2 * gap + PAGE;
    }
}

/// Joins those of these ranges, which are in order, that lie no more than `gap` apart.
fn join_across(gap: usize, ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    let mut joined: Vec<Range<usize>> = Vec::new();
    for next in ranges {
        match joined.last_mut() {
            Some(last) if next.start - last.end <= gap => last.end = next.end,
            _ => joined.push(next),
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    const START: u64 = 0x7f00_0000_0000;
    const SPACING: u64 = 512;

    /// Allocations that lie [`SPACING`] apart from [`START`] on. One that fills all the space up to
    /// the next is a mapping.
    struct Heap {
        /// The words that each holds.
        contents: Vec<Vec<u64>>,
    }

    impl Heap {
        /// The index of the allocation that holds an address, if one does.
        fn holder(&self, address: u64) -> Option<usize> {
            let distance = address.checked_sub(START)?;
            let index = (distance / SPACING) as usize;
            let length = 8 * self.contents.get(index)?.len() as u64;
            (distance % SPACING < length).then_some(index)
        }

        /// The addresses of the test's made-up allocation with this index. One that reaches up to
        /// the next stands for a mapping, which is one piece of a larger buffer.
        fn allocation(&self, index: usize) -> Allocation {
            let start = START + index as u64 * SPACING;
            let length = 8 * self.contents[index].len() as u64;
            Allocation {
                place: start..start + length,
                is_mapping: length == SPACING,
            }
        }
    }

    impl Memory for Heap {
        /// Stands in for the driver in tests, and gives the made-up allocation that holds each
        /// address.
        fn allocations(&mut self, addresses: &[u64]) -> Result<Vec<Allocation>> {
            assert!(addresses.is_sorted());
            Ok(addresses
                .iter()
                .filter_map(|address| self.holder(*address))
                .map(|index| self.allocation(index))
                .collect())
        }

        fn read(&mut self, place: &Range<u64>) -> Result<Vec<u8>> {
            Ok(bytes(&self.contents[self.holder(place.start).unwrap()]))
        }
    }

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// The indices of the allocations that [`follow`] finds from the words of `root`, in order.
    fn reached(heap: &mut Heap, root: &[u64], most_bytes: u64) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        follow(heap, &[bytes(root)], most_bytes, |place, _| {
            found.push(((place.start - START) / SPACING) as usize);
            Ok(())
        })?;
        found.sort_unstable();
        Ok(found)
    }

    /// A few words, each of which points in or near an allocation, is small, or is anything at all.
    fn words() -> impl Strategy<Value = Vec<u64>> {
        let near =
            (0..12_u64, 0..56_u64).prop_map(|(index, offset)| START + index * SPACING + offset);
        prop::collection::vec(prop_oneof![near, any::<u64>(), 0..9_u64], 1..7)
    }

    #[test]
    fn a_buffer_of_several_mappings_is_taken_whole_unless_it_is_too_large() {
        // Allocations 1 to 3 are adjacent mappings of 512 bytes, as a virtual-memory allocator
        // joins them into one buffer. A pointer into the middle one must capture all three.
        let mut heap = Heap {
            contents: vec![vec![0; 8], vec![0; 64], vec![0; 64], vec![0; 64]],
        };
        assert_eq!(
            reached(&mut heap, &[START + 2 * SPACING], 2000).unwrap(),
            [1, 2, 3]
        );
        let error = reached(&mut heap, &[START + 2 * SPACING], 1000).unwrap_err();
        assert!(
            error.to_string().contains("reaches over 1.00 kB"),
            "{error}"
        );
    }

    #[test]
    fn sizes_whose_sum_overflows_are_too_large() {
        struct Endless;
        impl Memory for Endless {
            /// Claims two allocations whose sizes together overflow 64 bits, whatever is asked.
            fn allocations(&mut self, _: &[u64]) -> Result<Vec<Allocation>> {
                let allocation = |place| Allocation {
                    place,
                    is_mapping: false,
                };
                Ok(vec![allocation(1..u64::MAX), allocation(2..4)])
            }

            fn read(&mut self, _: &Range<u64>) -> Result<Vec<u8>> {
                Ok(Vec::new())
            }
        }
        assert!(follow(&mut Endless, &[bytes(&[START])], 1000, |_, _| Ok(())).is_err());
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        /// A capture saves the memory that a kernel's arguments, here `root`, can reach. The search
        /// for it must agree with a naive walk over a made-up heap.
        #[test]
        fn all_that_pointers_lead_to_is_found_once_and_nothing_else(
            contents in prop::collection::vec(words(), 0..10),
            root in words(),
        ) {
            let mut heap = Heap { contents };
            let mut expected = BTreeSet::new();
            let mut unvisited = root.clone();
            while let Some(word) = unvisited.pop() {
                if let Some(index) = heap.holder(word)
                    && expected.insert(index)
                {
                    unvisited.extend(&heap.contents[index]);
                }
            }
            prop_assert_eq!(reached(&mut heap, &root, u64::MAX).unwrap(), Vec::from_iter(expected));
        }

        /// Between launches, a replay restores only the ranges of memory that the kernel changed.
        /// They must cover every change, be few, and be no larger than they need be.
        #[test]
        fn restoring_the_changes_gives_back_the_input(
            places in prop::collection::vec(0..400_001_usize, 0..40),
        ) {
            let before = vec![0; 400_001];
            let mut after = before.clone();
            for &place in &places {
                after[place] = 1;
            }
            let ranges = changes(&before, &after);
            let length: usize = ranges.iter().map(Range::len).sum();
            prop_assert!(ranges.len() <= MOST_RANGES);
            prop_assert!(places.len() > MOST_RANGES || length <= PAGE * places.len());
            for range in ranges {
                after[range].fill(0);
            }
            prop_assert!(before == after);
        }
    }
}
