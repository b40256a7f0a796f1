//! Splits a large matrix into groups of cells that the GPU can hold at once.

/// The most cells in a group. Each cell's context takes about half a gigabyte of the GPU's memory.
const MOST_CELLS: usize = 9;

/// Puts the cells of `pairs` into groups that are small enough for the GPU to hold all their
/// contexts. Both cells of a pair share a group, so that they are timed side by side. Every group
/// starts with `anchor`, the cell that runs twice to show the noise, and other cells may be in
/// several groups too.
pub fn split<T: Copy + PartialEq>(
    anchor: T,
    pairs: impl IntoIterator<Item = [T; 2]>,
) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for pair in pairs {
        let best = groups
            .iter_mut()
            .filter(|group| group.len() + missing_from(group, pair).len() <= MOST_CELLS)
            .min_by_key(|group| missing_from(group, pair).len());
        if let Some(group) = best {
            group.extend(missing_from(group, pair));
        } else {
            let mut group = vec![anchor];
            group.extend(missing_from(&group, pair));
            groups.push(group);
        }
    }
    groups
}

/// The cells of `pair` that `group` lacks. A pair may have the same cell twice, which counts once.
fn missing_from<T: Copy + PartialEq>(group: &[T], pair: [T; 2]) -> Vec<T> {
    let mut cells = pair.to_vec();
    cells.retain(|cell| !group.contains(cell));
    cells.dedup();
    cells
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(model::testing::seeded())]

        /// Cells are split into groups that fit on the GPU together. Two that are compared must
        /// share a group, and every group starts with `a`, the cell that runs twice to show the
        /// noise.
        #[test]
        fn no_pair_is_parted(pairs in prop::collection::vec(["[a-t]", "[a-t]"], 1..60)) {
            let pairs = pairs
                .iter()
                .map(|[cell, baseline]| [cell.as_str(), baseline.as_str()])
                .collect_vec();
            let groups = split("a", pairs.clone());
            for group in &groups {
                prop_assert!(group[0] == "a");
                prop_assert!(group.len() <= MOST_CELLS);
                prop_assert!(group.iter().all_unique());
            }
            for pair in pairs {
                let [cell, baseline] = pair;
                let has_both = |group: &Vec<_>| group.contains(&cell) && group.contains(&baseline);
                prop_assert!(groups.iter().any(has_both));
            }
        }
    }
}
