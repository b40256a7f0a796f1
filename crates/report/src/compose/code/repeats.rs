//! Saying a finding once where several cells have it.

use std::hash::Hash;

use itertools::Itertools;
use model::cell::CellId;
use model::quantity::some_of;

use crate::grouping::grouped;

/// A finding that stands for all those that say the same.
pub struct Merged<T> {
    pub first: T,
    /// A sentence that names the cells of the others, if there are any.
    pub elsewhere: Option<String>,
}

/// Keeps the first of the findings that have the same `gist`, and notes the cells of the others. A
/// report then says once what is true of several cells.
pub fn merge_repeats<T, K: Hash + Eq>(
    findings: impl IntoIterator<Item = T>,
    gist: impl Fn(&T) -> K,
    cell_of: impl Fn(&T) -> &CellId,
) -> Vec<Merged<T>> {
    let mut merged = Vec::new();
    for mut group in grouped(findings, gist).into_values() {
        let first = group.remove(0);
        let other_cells = some_of(group.iter().map(&cell_of).unique());
        let elsewhere = if other_cells.is_empty() {
            None
        } else {
            Some(format!("So too in {other_cells}."))
        };
        merged.push(Merged { first, elsewhere });
    }
    merged
}
