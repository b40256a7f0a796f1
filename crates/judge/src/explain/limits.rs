//! Holds the generated code to the matrix's `[limits]` table.

use itertools::Itertools;
use model::code::{Binary, Figures, Limits};
use model::quantity::{Percent, change};
use model::units;

use super::causes::spill_growth;

/// Growth of exactly the limit passes, whatever the rounding.
const ROUNDING_SLACK: f64 = 1e-6;

/// A limit that a kernel or a binary has exceeded.
#[derive(Clone)]
pub(super) struct BrokenLimit {
    /// The key of the limit in `[limits]`.
    pub key: &'static str,
    /// The figures that exceed it, in words.
    pub how: String,
}

/// What can be said of a kernel that the baseline lacks.
pub(super) enum NewKernelCheck {
    /// It breaks these limits, which may be none, whichever kernel it stands in for.
    Breaks(Vec<BrokenLimit>),
    /// Whether it breaks a limit depends on which kernel it stands in for.
    Ambiguous,
}

/// The limits in the matrix's `[limits]` that a kernel breaks by changing from the figures `old` to
/// `new`. Each of them can fail the gate, even with no GPU.
pub(super) fn broken_by_kernel(limits: &Limits, old: &Figures, new: &Figures) -> Vec<BrokenLimit> {
    let mut broken = Vec::new();
    if limits.new_spills == Some(false)
        && let Some(growth) = spill_growth(old, new)
    {
        let how = format!("{growth}, where no new spills are allowed");
        broken.push(BrokenLimit {
            key: "new_spills",
            how,
        });
    }
    broken.extend(check_count(
        "registers",
        limits.registers,
        old.registers,
        new.registers,
    ));
    broken.extend(check_count(
        "instructions",
        limits.instructions,
        old.instructions,
        new.instructions,
    ));
    broken
}

/// Holds a kernel that the baseline lacks to the matrix's `[limits]`, so that renaming it cannot
/// get it past the gate. It may be any of the `gone` ones under a new name, so it breaks a limit
/// only if it does so against them all, and is ambiguous if only against some. With none gone, it
/// may not spill.
pub(super) fn check_new_kernel(
    limits: &Limits,
    gone: &[&Figures],
    new: &Figures,
) -> NewKernelCheck {
    if gone.is_empty() {
        let without_spills = Figures {
            spill_bytes: Some(0),
            ..new.clone()
        };
        return NewKernelCheck::Breaks(broken_by_kernel(limits, &without_spills, new));
    }
    let against_each = gone
        .iter()
        .map(|old| broken_by_kernel(limits, old, new))
        .collect_vec();
    let mut against_all = against_each[0].clone();
    for broken in &against_each {
        let keys = broken.iter().map(|limit| limit.key).collect_vec();
        against_all.retain(|limit| keys.contains(&limit.key));
    }
    if against_all.is_empty() && against_each.iter().any(|broken| !broken.is_empty()) {
        NewKernelCheck::Ambiguous
    } else {
        NewKernelCheck::Breaks(against_all)
    }
}

/// The breach of the `size` in the matrix's `[limits]`, for the gate to report, if a binary has
/// grown by more than that allows.
pub(super) fn broken_by_binary(limits: &Limits, old: &Binary, new: &Binary) -> Option<BrokenLimit> {
    let old_bytes = old.bytes as f64;
    let new_bytes = new.bytes as f64;
    let excess = describe_excess(limits.size?, old_bytes, new_bytes)?;
    let how = format!(
        "size {} → {}, {excess}",
        units::bytes(old_bytes),
        units::bytes(new_bytes)
    );
    Some(BrokenLimit { key: "size", how })
}

/// Holds a kernel's registers or instructions to the growth that the matrix's `[limits]` allows
/// under `key`. It returns the breach for the gate to report, if that limit is set and exceeded.
fn check_count(
    key: &'static str,
    limit: Option<Percent>,
    old: u32,
    new: u32,
) -> Option<BrokenLimit> {
    let excess = describe_excess(limit?, old.into(), new.into())?;
    Some(BrokenLimit {
        key,
        how: format!("{key} {old} → {new}, {excess}"),
    })
}

/// Words such as "+12.5% where the limit is 10%", or `None` if the growth is within the limit.
fn describe_excess(limit: Percent, old: f64, new: f64) -> Option<String> {
    if new > old * (1.0 + limit.0) + ROUNDING_SLACK {
        Some(format!("{} where the limit is {limit}", change(new / old)))
    } else {
        None
    }
}
