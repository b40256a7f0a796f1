//! Which changed kernels are worth a GPU's time. None is ever called safe.

use model::code::Region;
use schemars::JsonSchema;
use serde::Serialize;

use super::causes::Compiled;
use super::steps::{Step, steps};

/// Of the kernel's instructions or scheduled cycles, for the same work.
const NOTABLE_CHANGE: f64 = 0.05;
/// Fewer instructions than this are no change, outside a loop.
const FEW: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Triage {
    WorthTiming,
    TriviallyChanged,
    Identical,
}

/// `has_sign` if a known cause tells the two apart, in either direction.
pub fn of(old: Compiled, new: Compiled, has_sign: bool) -> Triage {
    if old.kernel.digest == new.kernel.digest {
        return Triage::Identical;
    }
    let warps = |it: Compiled| it.occupancy.map(|it| it.warps);
    let is_moved = |(good, bad): (Compiled, Compiled)| steps(good.kernel, bad.kernel).iter().any(is_notable);
    match has_sign || warps(old) != warps(new) || [(old, new), (new, old)].into_iter().any(is_moved) {
        true => Triage::WorthTiming,
        false => Triage::TriviallyChanged,
    }
}

fn is_notable(step: &Step) -> bool {
    let grew = |measure: fn(&Region) -> u32| {
        let share = 1.0 - step.growth(measure).recip();
        step.share * share >= NOTABLE_CHANGE
            && (step.bad.depth > 0 || share * f64::from(measure(&step.bad)) >= FEW)
    };
    let in_flight = f64::from(step.bad.bytes_in_flight) <= 0.75 * f64::from(step.good.bytes_in_flight);
    let is_reshaped = !(0.7..1.4).contains(&step.units) || in_flight && step.good.bytes_in_flight > 0;
    // Each of these can hold a warp up for far longer than its one instruction.
    let waits = ["convergence.warp", "convergence.region", "barrier"].map(|it| step.more(&[it]).abs());
    let waits_otherwise = waits.into_iter().any(|it| it >= 2.0 && step.cost_of(it) >= 0.01);
    waits_otherwise || grew(|it| it.instructions) || grew(|it| it.cycles) || step.share >= 0.25 && is_reshaped
}
