//! The rules that go by a kernel's own figures.

use itertools::Itertools;
use model::code::mix::CALL;
use model::code::{Figures, Kernel, names};
use model::quantity::some_of;

use super::{Compiled, Sign};
use crate::explain::findings::Kind;
use crate::explain::occupancy::{Occupancy, Resource};
use crate::explain::steps::Step;

/// How the names start of functions that are the toolkit's, which a user cannot have inlined.
const NOT_THE_USERS: [&str; 6] = ["__", "vprintf", "cnprt", "cuda", "malloc", "free"];
/// Occupancy must fall to this share to count.
const NOTABLE_FALL: f64 = 0.8;
/// Of a kernel's instructions, weighed by where they lie.
const NOTABLE_TRAFFIC: f64 = 0.015;
const SMALLEST_ARRAY: u32 = 16;
const LOCAL: [&str; 2] = ["load.local", "store.local"];

pub fn signs(steps: &[Step], good: Compiled, bad: Compiled, block_is_assumed: bool) -> Vec<Sign> {
    let signs = [
        warning(steps, good.kernel, bad.kernel),
        lost_inlining(good.kernel, bad),
        local_memory(steps, &good.kernel.figures, bad)
            .filter(|_| !passes_on_the_stack(good.kernel, bad.kernel)),
        occupancy(good, bad, block_is_assumed),
    ];
    signs.into_iter().flatten().collect()
}

/// Without ptxas's log, waits between the tensor instructions still show that they are serialised.
fn warning(steps: &[Step], good: &Kernel, bad: &Kernel) -> Option<Sign> {
    let said = bad.warnings.iter().find(|it| !good.warnings.contains(it));
    let waiting = steps
        .iter()
        .find(|it| it.more(&["wait"]) >= 2.0 && it.bad.count("wait") >= 0.9 * it.bad.count("tensor"));
    let serialised = |place: String, evidence: String| {
        Sign::new(
            Kind::SerialisedTensorWork,
            format!("tensor-core work is serialised{place} ({evidence})"),
            format!("tensor-core work is no longer serialised{place}"),
            "Leave the accumulators alone, and make no calls, between wgmma's fence and its wait.",
        )
    };
    let place = waiting.map(Step::place).unwrap_or_default();
    match (said, waiting) {
        (Some(said), _) if said.contains("serialized") => {
            Some(serialised(place, format!("ptxas warns: {said}")))
        }
        (Some(said), _) => {
            let [worse, better] = ["warns", "no longer warns"].map(|it| format!("ptxas {it}: {said}"));
            Some(Sign::new(Kind::PtxasWarning, worse, better, "Mend what it names."))
        }
        (_, step) => step.map(|it| {
            serialised(place, format!("waits {} → {}", it.good.count("wait"), it.bad.count("wait")))
        }),
    }
}

fn lost_inlining(good: &Kernel, bad: Compiled) -> Option<Sign> {
    let is_expected = |callee: &str| NOT_THE_USERS.iter().any(|start| callee.starts_with(start));
    let called = bad.kernel.callees.iter().filter(|it| !good.callees.contains(it) && !is_expected(it));
    let called = called.map(|it| names::short(it)).unique().collect_vec();
    let (few, many) = (good.figures.mix.total(CALL), bad.kernel.figures.mix.total(CALL));
    if called.is_empty() || many <= few {
        return None;
    }
    let (verb, called) = (if called.len() == 1 { "is" } else { "are" }, some_of(called));
    let (low, high) = (good.figures.registers, bad.kernel.figures.registers);
    let sign = Sign::new(
        Kind::LostInlining,
        format!("{called} {verb} no longer inlined (calls {few} → {many}, registers {low} → {high})"),
        format!("{called} {verb} now inlined (calls {many} → {few}, registers {high} → {low})"),
        "Try __forceinline__, with the definition in a header.",
    );
    let flag = bad.built.binary.separately_compiled.then(|| "-dlto".into());
    Some(sign.or_try(flag, "Link-time optimisation can inline across files"))
}

/// The figures that show more spilling in `new`, if they do.
pub fn spill_growth(old: &Figures, new: &Figures) -> Option<String> {
    let stores = |figures: &Figures| figures.mix.total("store.local");
    let grew = match (old.spill_bytes, new.spill_bytes) {
        (Some(old), Some(new)) => new > old,
        (_, Some(0)) => false,
        _ => stores(new) > stores(old) && new.stack_bytes > old.stack_bytes,
    };
    grew.then(|| spill_figures(old, new))
}

fn spill_figures(old: &Figures, new: &Figures) -> String {
    match old.spill_bytes.zip(new.spill_bytes) {
        Some((old, new)) => format!("spill stores {old} → {new} bytes"),
        None => {
            let [old, new] = [old, new].map(|figures| figures.mix.total("store.local"));
            format!("stores to the stack {old} → {new}, which may also be arrays")
        }
    }
}

/// As printf and launches from the device take their arguments.
fn passes_on_the_stack(good: &Kernel, bad: &Kernel) -> bool {
    let mut new = bad.callees.iter().filter(|it| !good.callees.contains(it));
    new.any(|it| ["vprintf", "cuda", "__cudaCDP"].iter().any(|start| it.starts_with(start)))
        && bad.figures.spill_bytes <= good.figures.spill_bytes
}

/// Spills, or an array that no longer stays in registers, where they are used often enough to matter.
fn local_memory(steps: &[Step], good: &Figures, bad: Compiled) -> Option<Sign> {
    let figures = &bad.kernel.figures;
    let growth = |of: fn(&Figures) -> Option<u32>| Some(of(figures)?.saturating_sub(of(good)?));
    let arrays = growth(|it| it.stack_bytes?.checked_sub(it.spill_bytes?));
    let is_array = arrays.is_some_and(|it| it >= SMALLEST_ARRAY && Some(it) > growth(|it| it.spill_bytes));
    // Unoptimised code reaches its arrays through generic addresses.
    let generic = ["load.generic", "store.generic"];
    let further = |it: &Step| it.more(&LOCAL) + if is_array { it.more(&generic).max(0.0) } else { 0.0 };
    let is_felt = |it: &&Step| further(it) >= if it.bad.depth > 0 { 0.9 } else { 4.0 };
    let felt = steps.iter().filter(is_felt).map(|it| (it.cost_of(further(it)), it)).collect_vec();
    let place = felt.iter().max_by(|a, b| a.0.total_cmp(&b.0))?.1.place();
    if felt.iter().map(|it| it.0).sum::<f64>() < NOTABLE_TRAFFIC {
        return None;
    }
    if let (true, Some((few, many))) = (is_array, good.stack_bytes.zip(figures.stack_bytes)) {
        return Some(Sign::new(
            Kind::LocalMemory,
            format!("an array{place} moved to local memory (stack {few} → {many} bytes, not for spills)"),
            format!("an array stays in registers (stack {many} → {few} bytes)"),
            "Index it only by constants, as with #pragma unroll on the loops over it.",
        ));
    }
    let word = if good.spill_bytes == Some(0) { "appeared" } else { "grew" };
    let sign = Sign::new(
        Kind::Spills,
        format!(
            "spills {word}{place} ({}, at {} registers)",
            spill_growth(good, figures)?,
            figures.registers
        ),
        format!("it spills less{place} ({})", spill_figures(figures, good)),
        match bad.kernel.most_threads {
            _ if figures.registers >= 255 => {
                "It has all the registers there are; try less unrolling, or fewer live values."
            }
            Some(_) => "Try looser __launch_bounds__, or less unrolling.",
            None => "Try __launch_bounds__(THREADS, 1), which allows more registers, or less unrolling.",
        },
    );
    let has_cap =
        bad.built.cell.is_some_and(|cell| cell.flags.iter().any(|flag| flag.contains("maxrregcount")));
    let is_capped = has_cap && bad.kernel.most_threads.is_none();
    Some(sign.or_try(is_capped.then(|| "-maxrregcount=255".into()), "The cap on registers may be too low"))
}

fn occupancy(good: Compiled, bad: Compiled, block_is_assumed: bool) -> Option<Sign> {
    let (high, low) = good.occupancy.zip(bad.occupancy)?;
    if low.warps >= high.warps || f64::from(low.warps) > NOTABLE_FALL * f64::from(high.warps) {
        return None;
    }
    let (before, after) = (&good.kernel.figures, &bad.kernel.figures);
    let by_registers = low.limited_by == Resource::Registers;
    let (resource, less, more) = match by_registers {
        true => ("registers", before.registers, after.registers),
        false => ("bytes of shared memory", before.shared_bytes, after.shared_bytes),
    };
    let assumed = if block_is_assumed { "assuming" } else { "in" };
    let told = |verb: &str, [from, to]: [u32; 2], [was, is]: [Occupancy; 2]| {
        format!(
            "occupancy {verb} ({resource} {from} → {to}, so {} → {} of {} warps fit, {assumed} blocks of {})",
            was.warps, is.warps, is.most_warps, is.threads
        )
    };
    let sign = Sign::new(
        Kind::Occupancy,
        told("fell", [less, more], [high, low]),
        told("rose", [more, less], [low, high]),
        "Try less shared memory for each block.",
    );
    // Registers are granted in eights, so the rest of the baseline's eight are free.
    let cap = less.clamp(24, 248).next_multiple_of(8);
    Some(match bad.kernel.most_threads {
        _ if !by_registers => sign,
        // ptxas lets these overrule the flag.
        Some(threads) => {
            let blocks = high.warps / threads.div_ceil(32).max(1);
            Sign {
                advice: format!("Ask for more blocks at once, with __launch_bounds__({threads}, {blocks})."),
                ..sign
            }
        }
        None => sign.or_try(
            Some(format!("-maxrregcount={cap}")),
            "Cap the registers with __launch_bounds__ or a flag",
        ),
    })
}
