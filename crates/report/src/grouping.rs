//! Grouping that keeps the order of the items, so that a report is the same every time.

use std::hash::Hash;

use indexmap::IndexMap;

/// Groups the items that share a key. The groups come in the order of their first items, and none
/// is empty.
pub fn grouped<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> IndexMap<K, Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}
