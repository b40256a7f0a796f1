//! Where a replay must reserve and map memory, so that every allocation has its old address.

use std::ops::Range;

/// The driver gives a wanted address only to whole blocks of this size.
pub const RESERVATION: u64 = 32 << 20;
pub const MAPPING: u64 = 2 << 20;

/// The fewest spans of whole blocks that hold these places, in order.
pub fn cover(places: impl IntoIterator<Item = Range<u64>>, block: u64) -> Vec<Range<u64>> {
    let widened = |place: Range<u64>| place.start / block * block..place.end.next_multiple_of(block);
    let mut spans: Vec<_> = places.into_iter().map(widened).collect();
    spans.sort_by_key(|it| it.start);
    spans
        .dedup_by(|next, span| (next.start <= span.end).then(|| span.end = span.end.max(next.end)).is_some());
    spans
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn each_place_lies_in_one_mapping_and_each_mapping_in_one_reservation(
            places in prop::collection::vec((0..1_u64 << 29, 1..1_u64 << 25), 0..20),
        ) {
            let places: Vec<_> = places.into_iter().map(|(start, length)| start..start + length).collect();
            let [mapped, reserved] = [MAPPING, RESERVATION].map(|block| cover(places.clone(), block));
            let holds = |outer: &Range<u64>, inner: &Range<u64>| outer.start <= inner.start && inner.end <= outer.end;
            for (inner, outer, block) in [(&places, &mapped, MAPPING), (&mapped, &reserved, RESERVATION)] {
                prop_assert!(inner.iter().all(|it| outer.iter().filter(|span| holds(span, it)).count() == 1));
                prop_assert!(outer.is_sorted_by(|a, b| a.end < b.start));
                for start in outer.iter().flat_map(|it| it.clone().step_by(block as usize)) {
                    prop_assert!(start % block == 0 && inner.iter().any(|it| it.start < start + block && start < it.end));
                }
            }
        }
    }
}
