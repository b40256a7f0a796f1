//! The rules that go by a kernel as a whole: its warnings, its calls and its occupancy.

use itertools::Itertools;
use model::code::mix::CALL;
use model::code::{Kernel, names};
use model::quantity::some_of;

use super::{BlockSize, CompiledKernel, Sign};
use crate::explain::findings::CauseKind;
use crate::explain::occupancy::{Occupancy, Resource, THREADS_PER_WARP};
use crate::explain::regions::RegionPair;

/// The names of the toolkit's own functions start with these. A user cannot have them inlined.
const TOOLKIT_PREFIXES: [&str; 6] = ["__", "vprintf", "cnprt", "cuda", "malloc", "free"];
/// Occupancy must fall to this share to count.
const NOTABLE_FALL: f64 = 0.8;
/// A thread's registers are granted in multiples of this.
const REGISTER_GRAIN: u32 = 8;
/// No cap on registers is suggested that is lower than this.
const LOWEST_CAP: u32 = 24;
/// No cap on registers is suggested that is higher than this.
const HIGHEST_CAP: u32 = 248;

/// Reports as a likely cause of a slowdown that ptxas has a new warning on a kernel's speed, or
/// that its tensor-core work has been serialised. Without ptxas's log, waits between the tensor
/// instructions of a loop still show the latter.
pub(super) fn ptxas_warning(regions: &[RegionPair], good: &Kernel, bad: &Kernel) -> Option<Sign> {
    let waiting = regions
        .iter()
        .find(|pair| waits_for_each_tensor_instruction(pair));
    let place = waiting.map(RegionPair::place).unwrap_or_default();
    let Some(warning) = bad
        .warnings
        .iter()
        .find(|warning| !good.warnings.contains(warning))
    else {
        let pair = waiting?;
        let waits = format!(
            "waits {} → {}",
            pair.good.count("wait"),
            pair.bad.count("wait")
        );
        return Some(serialised_tensor_work(&place, &waits));
    };
    let evidence = format!("ptxas warns: {warning}");
    if warning.contains("serialized") {
        return Some(serialised_tensor_work(&place, &evidence));
    }
    let better = format!("ptxas no longer warns: {warning}");
    Some(Sign::new(
        CauseKind::PtxasWarning,
        evidence,
        better,
        "Mend what it names.",
    ))
}

/// Whether a loop, or the code outside loops, has gained waits and now has about one for each of
/// its tensor instructions. That shows that ptxas serialised them, even without its warning.
fn waits_for_each_tensor_instruction(pair: &RegionPair) -> bool {
    const FEWEST_NEW_WAITS: f64 = 2.0;
    const LEAST_WAITS_PER_INSTRUCTION: f64 = 0.9;

    pair.extra("wait") >= FEWEST_NEW_WAITS
        && pair.bad.count("wait") >= LEAST_WAITS_PER_INSTRUCTION * pair.bad.count("tensor")
}

/// Words the finding that tensor-core instructions no longer overlap, for a loss and for a gain,
/// with advice. `place` is the phrase that names their loop, if any.
fn serialised_tensor_work(place: &str, evidence: &str) -> Sign {
    Sign::new(
        CauseKind::SerialisedTensorWork,
        format!("tensor-core work is serialised{place} ({evidence})"),
        format!("tensor-core work is no longer serialised{place}"),
        "Leave the accumulators alone, and make no calls, between wgmma's fence and its wait.",
    )
}

/// Reports lost inlining as a likely cause of a slowdown, if `bad` makes more calls than `good`,
/// and to functions of the user's that `good` does not call.
pub(super) fn lost_inlining(good: &Kernel, bad: CompiledKernel) -> Option<Sign> {
    let new_callees = bad
        .kernel
        .callees
        .iter()
        .filter(|callee| !good.callees.contains(callee) && !is_toolkit_function(callee))
        .map(|callee| names::short(callee))
        .unique()
        .collect_vec();
    let good_calls = good.figures.mix.total(CALL);
    let bad_calls = bad.kernel.figures.mix.total(CALL);
    if new_callees.is_empty() || bad_calls <= good_calls {
        return None;
    }
    let verb = if new_callees.len() == 1 { "is" } else { "are" };
    let callees = some_of(new_callees);
    let good_registers = good.figures.registers;
    let bad_registers = bad.kernel.figures.registers;
    let mut sign = Sign::new(
        CauseKind::LostInlining,
        format!(
            "{callees} {verb} no longer inlined \
             (calls {good_calls} → {bad_calls}, registers {good_registers} → {bad_registers})"
        ),
        format!(
            "{callees} {verb} now inlined \
             (calls {bad_calls} → {good_calls}, registers {bad_registers} → {good_registers})"
        ),
        "Try __forceinline__, with the definition in a header.",
    );
    if bad.build.binary.separately_compiled {
        sign.suggest_flag("-dlto", "Link-time optimisation can inline across files");
    }
    Some(sign)
}

fn is_toolkit_function(name: &str) -> bool {
    TOOLKIT_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Reports as a likely cause of a slowdown that notably fewer warps of `bad` than of `good` fit on
/// a multiprocessor, with advice on the resource that now limits them.
pub(super) fn lost_occupancy(
    good: CompiledKernel,
    bad: CompiledKernel,
    block_size: BlockSize,
) -> Option<Sign> {
    let high = good.occupancy?;
    let low = bad.occupancy?;
    if low.warps >= high.warps || f64::from(low.warps) > NOTABLE_FALL * f64::from(high.warps) {
        return None;
    }
    let good_figures = &good.kernel.figures;
    let bad_figures = &bad.kernel.figures;
    let is_limited_by_registers = low.limited_by == Resource::Registers;
    let (resource, less, more) = if is_limited_by_registers {
        ("registers", good_figures.registers, bad_figures.registers)
    } else {
        (
            "bytes of shared memory",
            good_figures.shared_bytes,
            bad_figures.shared_bytes,
        )
    };
    let fall = describe_warps(high, low, block_size);
    let rise = describe_warps(low, high, block_size);
    let mut sign = Sign::new(
        CauseKind::Occupancy,
        format!("occupancy fell ({resource} {less} → {more}, so {fall})"),
        format!("occupancy rose ({resource} {more} → {less}, so {rise})"),
        "Try less shared memory for each block.",
    );
    if is_limited_by_registers {
        advise_on_registers(&mut sign, good.kernel, high, bad.kernel);
    }
    Some(sign)
}

/// Describes a change in occupancy, as in "32 → 8 of 64 warps fit, in blocks of 128".
fn describe_warps(from: Occupancy, to: Occupancy, block_size: BlockSize) -> String {
    let preposition = match block_size {
        BlockSize::SeenInLaunch => "in",
        BlockSize::Assumed => "assuming",
    };
    format!(
        "{} → {} of {} warps fit, {preposition} blocks of {}",
        from.warps, to.warps, to.most_warps, to.threads
    )
}

/// Tells the user how to win back lost occupancy, by holding the kernel `bad` to the registers of
/// `good`. The advice is written into `sign`, the finding that reports the loss.
fn advise_on_registers(sign: &mut Sign, good: &Kernel, good_occupancy: Occupancy, bad: &Kernel) {
    // ptxas lets launch bounds overrule the flag, so a kernel that has them must change them.
    if let Some(threads) = bad.most_threads {
        let blocks = good_occupancy.warps / threads.div_ceil(THREADS_PER_WARP).max(1);
        sign.advice =
            format!("Ask for more blocks at once, with __launch_bounds__({threads}, {blocks}).");
        return;
    }
    // Registers are granted in eights, so the rest of the good version's last eight are free.
    let cap = good
        .figures
        .registers
        .clamp(LOWEST_CAP, HIGHEST_CAP)
        .next_multiple_of(REGISTER_GRAIN);
    sign.suggest_flag(
        &format!("-maxrregcount={cap}"),
        "Cap the registers with __launch_bounds__ or a flag",
    );
}
