//! Where a replay must reserve and map memory, so that every allocation has its old address.

use std::ops::Range;

/// The driver gives a wanted address only to whole blocks of this size.
pub const RESERVATION: u64 = 32 << 20;
/// Within a reservation, memory is mapped in whole blocks of this size.
pub const MAPPING: u64 = 2 << 20;

/// The fewest spans of whole, aligned blocks that hold these places, in order. A replay must give
/// each captured allocation its old address, and the driver reserves and maps memory only in such
/// blocks.
pub fn cover(places: impl IntoIterator<Item = Range<u64>>, block: u64) -> Vec<Range<u64>> {
    let mut widened: Vec<Range<u64>> = places
        .into_iter()
        .map(|place| place.start / block * block..place.end.next_multiple_of(block))
        .collect();
    widened.sort_by_key(|span| span.start);
    let mut spans: Vec<Range<u64>> = Vec::new();
    for next in widened {
        match spans.last_mut() {
            Some(last) if next.start <= last.end => last.end = last.end.max(next.end),
            _ => spans.push(next),
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Asserts that `spans` hold each of `places` once, lie apart, and have no block to spare.
    fn assert_covers(spans: &[Range<u64>], places: &[Range<u64>], block: u64) {
        for place in places {
            let holders = spans
                .iter()
                .filter(|span| span.start <= place.start && place.end <= span.end);
            assert_eq!(holders.count(), 1);
        }
        assert!(spans.is_sorted_by(|earlier, later| earlier.end < later.start));
        for span in spans {
            for start in span.clone().step_by(block as usize) {
                assert_eq!(start % block, 0);
                let overlaps =
                    |place: &Range<u64>| place.start < start + block && start < place.end;
                assert!(places.iter().any(overlaps));
            }
        }
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn each_place_lies_in_one_mapping_and_each_mapping_in_one_reservation(
            places in prop::collection::vec((0..1_u64 << 29, 1..1_u64 << 25), 0..20),
        ) {
            let places: Vec<_> = places
                .into_iter()
                .map(|(start, length)| start..start + length)
                .collect();
            let mapped = cover(places.clone(), MAPPING);
            let reserved = cover(places.clone(), RESERVATION);
            assert_covers(&mapped, &places, MAPPING);
            assert_covers(&reserved, &mapped, RESERVATION);
        }
    }
}
