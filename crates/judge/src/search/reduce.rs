//! The search for the fewest flags that show a change: a pure function of the answers that it is
//! given. A candidate is a set of flags, with a bit for each.

use anyhow::Result;
use itertools::Itertools;

use super::inquiry::{Finding, Inquiry, Purpose};
use super::row::Lead;

pub const MOST_FLAGS: usize = 32;
pub const NO_FLAGS: usize = 0;

pub fn all_of(flags: usize) -> usize {
    (1 << flags) - 1
}

/// The sets that most searches ask about, for a bundle that must hold them beforehand.
pub fn usual_sets(flags: usize) -> Vec<usize> {
    let singles = (0..flags).map(|flag| 1 << flag);
    let all_but_one = singles.clone().map(|single| all_of(flags) ^ single);
    [NO_FLAGS].into_iter().chain(singles).chain(all_but_one).chain([all_of(flags)]).unique().collect()
}

/// From no flags to a set that shows the change, and from which no single flag can be dropped.
pub fn reduce(inquiry: &mut Inquiry, flags: usize) -> Result<Option<Lead>> {
    let all = all_of(flags);
    let whole = inquiry.compare(&[[NO_FLAGS, all]], Purpose::Ends)?[0];
    if !whole.changed() {
        return Ok(None);
    }
    // A flag with a small effect of its own is not the cause of a large one.
    let size = |finding: &Finding| finding.ratio().map_or(f64::MAX, |ratio| ratio.ln().abs());
    let shows = |finding: &Finding| finding.shift == whole.shift && size(finding) >= size(&whole) / 2.0;

    let singles = (0..flags).map(|flag| [NO_FLAGS, 1 << flag]).filter(|pair| pair[1] != all).collect_vec();
    let alone = singles.iter().zip(inquiry.compare(&singles, Purpose::Survey)?).filter(|it| shows(&it.1));
    let mut shrinking = vec![all];
    match alone.max_by(|a, b| size(&a.1).total_cmp(&size(&b.1))) {
        Some(([_, single], _)) => shrinking.push(*single),
        None => {
            for flag in 0..flags {
                let fewer = shrinking[shrinking.len() - 1] & !(1 << flag);
                if fewer.count_ones() > 1
                    && shows(&inquiry.compare(&[[NO_FLAGS, fewer]], Purpose::Narrow)?[0])
                {
                    shrinking.push(fewer);
                }
            }
        }
    }
    for pair in shrinking.into_iter().rev().map(|set| [NO_FLAGS, set]) {
        let fresh = inquiry.compare(&[pair], Purpose::Confirm)?[0];
        if fresh.shift == whole.shift {
            return Ok(Some((pair, fresh)));
        }
    }
    Ok(None)
}
