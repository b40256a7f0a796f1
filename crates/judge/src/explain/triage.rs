//! Says which changed kernels are worth a GPU's time. None is ever called safe.

use model::code::{Kernel, Region};

use super::causes::CompiledKernel;
use super::findings::Triage;
use super::regions::{RegionPair, SAME_UNROLLING, pair_regions};

/// The share of a kernel's instructions or scheduled cycles that must be new, for the same work.
const NOTABLE_CHANGE: f64 = 0.05;
/// Outside a loop, fewer new instructions or cycles than this are no change.
const FEWEST_OUTSIDE_LOOPS: f64 = 8.0;
/// A change in unrolling or in loads in flight counts in a region with this share of its kernel.
const LEAST_RESHAPED_SHARE: f64 = 0.25;
/// The bytes in flight must fall to this share to count.
const NOTABLE_FALL_IN_FLIGHT: f64 = 0.75;
/// Each instruction of these classes can hold a warp up for far longer than it takes to issue.
const WAITING_CLASSES: [&str; 3] = ["convergence.warp", "convergence.region", "barrier"];
/// The waiting instructions of a region must change by this many to count.
const FEWEST_WAITS: f64 = 2.0;
/// They must also make up this share of the kernel's running.
const LEAST_COST_OF_WAITS: f64 = 0.01;

/// Says from its code alone whether a kernel has changed enough to be worth timing on a GPU.
/// `has_cause` is whether a known cause of slowdowns, such as spills, tells the two versions apart,
/// in either direction.
pub(super) fn of(old: CompiledKernel, new: CompiledKernel, has_cause: bool) -> Triage {
    if old.kernel.digest == new.kernel.digest {
        return Triage::Identical;
    }
    let old_warps = old.occupancy.map(|occupancy| occupancy.warps);
    let new_warps = new.occupancy.map(|occupancy| occupancy.warps);
    if has_cause
        || old_warps != new_warps
        || has_notable_region(old.kernel, new.kernel)
        || has_notable_region(new.kernel, old.kernel)
    {
        Triage::WorthTiming
    } else {
        Triage::TriviallyChanged
    }
}

/// Whether any loop of the kernel `bad`, or its code outside loops, differs enough from its
/// counterpart in `good` that it may be slower. The kernel is then listed as worth timing.
fn has_notable_region(good: &Kernel, bad: &Kernel) -> bool {
    pair_regions(good, bad).iter().any(|pair| {
        waits_differently(pair)
            || has_grown(pair, |region| region.instructions)
            || has_grown(pair, |region| region.cycles)
            || is_reshaped(pair)
    })
}

/// Whether a loop, or the code outside loops, has notably more or fewer instructions at which warps
/// wait for each other. Each can take long, so even a few make the kernel worth timing.
fn waits_differently(pair: &RegionPair) -> bool {
    WAITING_CLASSES.iter().any(|class| {
        let difference = pair.extra(class).abs();
        difference >= FEWEST_WAITS && pair.cost_of(difference) >= LEAST_COST_OF_WAITS
    })
}

/// Whether a loop, or the code outside loops, has grown in instructions or cycles, for the same
/// work, by enough to make its kernel worth timing.
fn has_grown(pair: &RegionPair, measure: fn(&Region) -> u32) -> bool {
    let new_share = 1.0 - pair.growth(measure).recip();
    let new_amount = new_share * f64::from(measure(&pair.bad));
    pair.share * new_share >= NOTABLE_CHANGE
        && (pair.is_loop() || new_amount >= FEWEST_OUTSIDE_LOOPS)
}

/// Whether a loop, or the code outside loops, that weighs much in its kernel is unrolled
/// differently or has fewer loads in flight. Either makes the kernel worth timing, even with no
/// more instructions.
fn is_reshaped(pair: &RegionPair) -> bool {
    let good_bytes = f64::from(pair.good.bytes_in_flight);
    let bad_bytes = f64::from(pair.bad.bytes_in_flight);
    let has_less_in_flight = good_bytes > 0.0 && bad_bytes <= NOTABLE_FALL_IN_FLIGHT * good_bytes;
    let is_unrolled_differently = !SAME_UNROLLING.contains(&pair.work_ratio);
    pair.share >= LEAST_RESHAPED_SHARE && (is_unrolled_differently || has_less_in_flight)
}
