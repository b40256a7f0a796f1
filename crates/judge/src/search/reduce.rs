//! Searches for the fewest flags that show a change. A candidate here is a set of flags, written as
//! a number with a bit for each.

use anyhow::Result;
use itertools::Itertools;

use super::log::{Finding, Lead, Purpose, SearchLog};

/// The most flags that a search can be given.
pub const MOST_FLAGS: usize = 32;
/// The empty set, with which every other set is compared.
const NO_FLAGS: usize = 0;

/// The set that holds all of so many flags.
pub fn all_of(flag_count: usize) -> usize {
    (1 << flag_count) - 1
}

/// The sets of compiler flags, each as a bit mask, that `bisect --reduce` mostly asks about: no
/// flags, each flag alone, all but each one, and all. A bundle that is built to be measured on
/// another machine must hold them beforehand.
pub fn usual_sets(flag_count: usize) -> Vec<usize> {
    let all = all_of(flag_count);
    let mut sets = vec![NO_FLAGS];
    sets.extend((0..flag_count).map(only));
    sets.extend((0..flag_count).map(|flag| without(all, flag)));
    sets.push(all);
    sets.into_iter().unique().collect()
}

/// The set that holds just this flag.
fn only(flag: usize) -> usize {
    1 << flag
}

fn without(set: usize, flag: usize) -> usize {
    set & !only(flag)
}

/// Finds which of several compiler flags cause a change, for `bisect --reduce`. It returns the step
/// from no flags to a set, as a bit mask, that shows the change that all flags make together, and
/// from which no single flag can be dropped. It is `None` if no set is confirmed to change
/// anything.
pub fn reduce(log: &mut SearchLog, flag_count: usize) -> Result<Option<Lead>> {
    let all = all_of(flag_count);
    let whole = log.compare_one([NO_FLAGS, all], Purpose::Ends)?;
    if !whole.changed() {
        return Ok(None);
    }
    let shrinking_sets = match strongest_single_flag(log, flag_count, &whole)? {
        Some(single) => vec![all, single],
        None => drop_flags_in_turn(log, flag_count, &whole)?,
    };
    // A set that fresh rounds do not confirm gives way to the next larger one.
    for set in shrinking_sets.into_iter().rev() {
        let pair = [NO_FLAGS, set];
        let fresh = log.compare_one(pair, Purpose::Confirm)?;
        if fresh.shift == whole.shift {
            return Ok(Some(Lead {
                pair,
                finding: fresh,
            }));
        }
    }
    Ok(None)
}

/// Tries each compiler flag alone, in case one by itself explains the `whole` change that all make
/// together. Of those that do, it returns the bit mask of the one with the largest effect.
fn strongest_single_flag(
    log: &mut SearchLog,
    flag_count: usize,
    whole: &Finding,
) -> Result<Option<usize>> {
    // If there is only one flag, it has been compared already.
    let singles = (0..flag_count)
        .map(only)
        .filter(|set| *set != all_of(flag_count))
        .collect_vec();
    let pairs = singles
        .iter()
        .map(|single| [NO_FLAGS, *single])
        .collect_vec();
    let findings = log.compare(&pairs, Purpose::Survey)?;
    let strongest = singles
        .into_iter()
        .zip(findings)
        .filter(|(_, finding)| shows_change(finding, whole))
        .max_by(|(_, one), (_, other)| size(one).total_cmp(&size(other)));
    Ok(strongest.map(|(single, _)| single))
}

/// Looks for the few compiler flags that together cause a change, where no single one does. It
/// drops each flag in turn from the set of all, and leaves it out for good if the `whole` change
/// still shows. It returns the bit mask of each set that was kept on the way, the largest first, to
/// fall back on if the smallest is not confirmed.
fn drop_flags_in_turn(
    log: &mut SearchLog,
    flag_count: usize,
    whole: &Finding,
) -> Result<Vec<usize>> {
    let mut smallest = all_of(flag_count);
    let mut sets = vec![smallest];
    for flag in 0..flag_count {
        let fewer = without(smallest, flag);
        // Single flags have been tried already.
        if fewer.count_ones() <= 1 {
            continue;
        }
        if shows_change(&log.compare_one([NO_FLAGS, fewer], Purpose::Narrow)?, whole) {
            smallest = fewer;
            sets.push(fewer);
        }
    }
    Ok(sets)
}

/// Whether the finding on some flags shows at least half of the `whole` change. A flag with a small
/// effect of its own is not the cause of a large one.
fn shows_change(finding: &Finding, whole: &Finding) -> bool {
    finding.shift == whole.shift && size(finding) >= size(whole) / 2.0
}

/// The size of a change, as an absolute log ratio. A change that has no ratio, such as a command
/// that starts to fail, counts as the largest possible.
fn size(finding: &Finding) -> f64 {
    finding.ratio().map_or(f64::MAX, |ratio| ratio.ln().abs())
}
