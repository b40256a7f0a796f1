//! Finds the long pauses that one run's `span` leaves out, and another run's counts.
//!
//! A script's `span` leaves out the whole pause before a first use. But that pause may hold the
//! script's own work too, such as loading data. Where another cell has no first use at that place,
//! its `span` counts the same work, and the two could not be compared. So both must count it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use itertools::Itertools;

/// Shorter pauses are not kept.
const SHORTEST_NS: u64 = 1_000_000;
/// A run keeps this many of its longest pauses that count, and as many that are left out.
const MOST_OF_A_KIND: usize = 32;
/// Pauses of two runs may be at the same place if their positions are this near. That allows for
/// a cell that does the same work in more launches.
const NEAR: f64 = 0.2;
/// Two pauses of one kind may be the same if their lengths are within this factor.
const ALIKE: f64 = 2.0;

/// An odd number with mixed bits, for hashing.
const DIGEST_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// The pauses of one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pauses {
    /// The longest of each kind, with the longest first.
    longest: Vec<Pause>,
    /// A digest of the places of all that are left out, however short.
    left_out_digest: u64,
}

/// A time in which no GPU had work.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pause {
    nanoseconds: u64,
    /// The share of the run's kernels and copies that came before it.
    position: f64,
    /// Whether `span` leaves it out.
    is_left_out: bool,
}

/// Collects a run's longest pauses.
#[derive(Default)]
pub struct PauseLog {
    counted: Longest,
    left_out: Longest,
    left_out_digest: u64,
    /// How many kernels and copies there have been.
    launches: u64,
}

/// The length of each pause, and the number of launches before it. The shortest is on top.
type Longest = BinaryHeap<Reverse<(u64, u64)>>;

impl PauseLog {
    /// Notes the next kernel or copy, which came after a pause of so many `nanoseconds`.
    pub fn add_launch_after(&mut self, nanoseconds: u64, is_left_out: bool) {
        if nanoseconds >= SHORTEST_NS {
            let longest = if is_left_out {
                &mut self.left_out
            } else {
                &mut self.counted
            };
            longest.push(Reverse((nanoseconds, self.launches)));
            if longest.len() > MOST_OF_A_KIND {
                longest.pop();
            }
        }
        self.launches += 1;
        if is_left_out {
            self.left_out_digest =
                (self.left_out_digest ^ self.launches).wrapping_mul(DIGEST_FACTOR);
        }
    }

    /// The pauses that were kept. Their positions are known only now that all launches are counted.
    pub fn finish(self) -> Pauses {
        let mut pauses = Vec::new();
        for (longest, is_left_out) in [(self.counted, false), (self.left_out, true)] {
            for Reverse((nanoseconds, launches_before)) in longest.into_sorted_vec() {
                pauses.push(Pause {
                    nanoseconds,
                    position: launches_before as f64 / self.launches as f64,
                    is_left_out,
                });
            }
        }
        Pauses {
            longest: pauses,
            left_out_digest: self.left_out_digest,
        }
    }
}

impl Pause {
    fn is_near(&self, other: &Self) -> bool {
        (self.position - other.position).abs() <= NEAR
    }

    /// The longer of two pauses, as a multiple of the shorter.
    fn factor_from(&self, other: &Self) -> f64 {
        let longer = self.nanoseconds.max(other.nanoseconds);
        longer as f64 / self.nanoseconds.min(other.nanoseconds) as f64
    }
}

/// How much of the time that a run with the pauses `own` leaves out of its `span` is counted by a
/// run with the pauses `other`.
pub fn counted_elsewhere_ns(own: &Pauses, other: &Pauses) -> u64 {
    // Where both have their first uses at the same launches, any further match would be chance.
    if own.left_out_digest == other.left_out_digest {
        return 0;
    }
    let (own, mut other) = without_common_pauses(&own.longest, &other.longest);
    other.retain(|pause| !pause.is_left_out);
    let mut sum = 0_u64;
    for left_out in own.iter().filter(|pause| pause.is_left_out) {
        // A first use only adds to a pause, so the same one cannot be much longer without it.
        let is_same = |counted: &Pause| {
            counted.is_near(left_out)
                && (counted.nanoseconds <= left_out.nanoseconds
                    || counted.factor_from(left_out) <= ALIKE)
        };
        if let Some(index) = other.iter().position(is_same) {
            let counted = other.remove(index);
            sum = sum.saturating_add(counted.nanoseconds.min(left_out.nanoseconds));
        }
    }
    sum
}

/// The pauses of two runs, without those that both have and both treat alike.
fn without_common_pauses(one: &[Pause], other: &[Pause]) -> (Vec<Pause>, Vec<Pause>) {
    let mut candidates = Vec::new();
    for (index, pause) in one.iter().enumerate() {
        for (other_index, other_pause) in other.iter().enumerate() {
            let factor = pause.factor_from(other_pause);
            if pause.is_left_out == other_pause.is_left_out
                && pause.is_near(other_pause)
                && factor <= ALIKE
            {
                candidates.push((factor, index, other_index));
            }
        }
    }
    // Those that are most alike are paired first, and none is paired twice.
    candidates.sort_by(|left, right| left.0.total_cmp(&right.0));
    let mut paired = HashSet::new();
    let mut other_paired = HashSet::new();
    for (_, index, other_index) in candidates {
        if !paired.contains(&index) && !other_paired.contains(&other_index) {
            paired.insert(index);
            other_paired.insert(other_index);
        }
    }
    (without(one, &paired), without(other, &other_paired))
}

/// The `pauses` whose index is not among `indices`.
fn without(pauses: &[Pause], indices: &HashSet<usize>) -> Vec<Pause> {
    let numbered = pauses.iter().enumerate();
    numbered
        .filter(|(index, _)| !indices.contains(index))
        .map(|(_, pause)| *pause)
        .collect_vec()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const MS: u64 = 1_000_000;
    const COUNTED: bool = false;
    const LEFT_OUT: bool = true;

    /// The pauses of a run of 100 launches. Each is given as the launch that it comes before, its
    /// milliseconds, and whether it is left out.
    fn run_with(pauses: &[(u64, u64, bool)]) -> Pauses {
        let mut log = PauseLog::default();
        for launch in 0..100 {
            match pauses.iter().find(|pause| pause.0 == launch) {
                Some(&(_, ms, is_left_out)) => log.add_launch_after(ms * MS, is_left_out),
                None => log.add_launch_after(1000, COUNTED),
            }
        }
        log.finish()
    }

    #[test]
    fn only_the_part_of_a_first_use_that_another_run_waits_too_is_counted() {
        let own = run_with(&[(75, 300, LEFT_OUT), (80, 560, LEFT_OUT)]);
        let other = run_with(&[(70, 310, LEFT_OUT), (72, 500, COUNTED)]);
        assert_eq!(counted_elsewhere_ns(&own, &other), 500 * MS);
        assert_eq!(counted_elsewhere_ns(&other, &own), 0);
    }

    #[test]
    fn a_first_use_does_not_make_up_for_a_new_stall() {
        let stalled = run_with(&[(2, 400, LEFT_OUT), (10, 500, COUNTED)]);
        for own in [
            // The run that stalls has this first use too.
            (3, 500, LEFT_OUT),
            // This one is elsewhere in the run.
            (90, 500, LEFT_OUT),
            // This one is too short to hold the same work.
            (10, 50, LEFT_OUT),
        ] {
            assert_eq!(counted_elsewhere_ns(&run_with(&[own]), &stalled), 0);
        }
    }

    #[test]
    fn runs_with_first_uses_at_the_same_launches_keep_their_spans() {
        let own = run_with(&[(2, 500, LEFT_OUT)]);
        let other = run_with(&[(2, 100, LEFT_OUT), (10, 400, COUNTED)]);
        assert_eq!(counted_elsewhere_ns(&own, &other), 0);
    }

    #[test]
    fn a_pause_that_both_runs_count_is_not_counted_again() {
        let own = run_with(&[(50, 500, COUNTED), (55, 600, LEFT_OUT)]);
        let other = run_with(&[(50, 480, COUNTED)]);
        assert_eq!(counted_elsewhere_ns(&own, &other), 0);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_more_is_counted_than_one_run_leaves_out_and_the_other_counts(
            own in vec((0..100u64, 1..900u64, any::<bool>()), 0..90),
            other in vec((0..100u64, 1..900u64, any::<bool>()), 0..90),
        ) {
            let [own, other] = [run_with(&own), run_with(&other)];
            let sum = |pauses: &Pauses, is_left_out| -> u64 {
                let of_kind = pauses.longest.iter().filter(|pause| pause.is_left_out == is_left_out);
                of_kind.map(|pause| pause.nanoseconds).sum()
            };
            let most = sum(&own, LEFT_OUT).min(sum(&other, COUNTED));
            prop_assert!(counted_elsewhere_ns(&own, &other) <= most);
            prop_assert_eq!(counted_elsewhere_ns(&own, &own), 0);
        }
    }
}
