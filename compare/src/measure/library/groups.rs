//! Splits a large matrix into groups of cells that the GPU can hold at once.

/// Each context takes about half a gigabyte.
const MOST_CELLS: usize = 9;

/// Every group starts with `anchor`, and both cells of each pair share a group.
pub fn split<T: Copy + PartialEq>(anchor: T, pairs: impl IntoIterator<Item = [T; 2]>) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for pair in pairs {
        let missing = |group: &[T]| {
            let mut cells: Vec<T> = pair.into_iter().filter(|cell| !group.contains(cell)).collect();
            cells.dedup();
            cells
        };
        let with_room = groups.iter_mut().filter(|group| group.len() + missing(group).len() <= MOST_CELLS);
        match with_room.min_by_key(|group| missing(group).len()) {
            Some(group) => group.extend(missing(group)),
            None => groups.push([vec![anchor], missing(&[anchor])].concat()),
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_pair_is_parted(pairs in prop::collection::vec(["[a-t]", "[a-t]"], 1..60)) {
            let pairs = pairs.iter().map(|[cell, baseline]| [&cell[..], &baseline[..]]).collect_vec();
            let groups = split("a", pairs.clone());
            for group in &groups {
                prop_assert!(group[0] == "a" && group.len() <= MOST_CELLS && group.iter().all_unique());
            }
            for pair in pairs {
                prop_assert!(groups.iter().any(|group| pair.iter().all(|cell| group.contains(cell))));
            }
        }
    }
}
