//! Holds the generated code to the `[limits]` table.

use model::code::{Binary, Figures, Limits};
use model::quantity::{Percent, change};
use model::units;

use super::causes::spill_growth;

/// Each broken limit's key, and how it was broken.
pub fn broken_by_kernel(limits: &Limits, old: &Figures, new: &Figures) -> Vec<(&'static str, String)> {
    let spills = spill_growth(old, new).filter(|_| limits.new_spills == Some(false));
    let counts = [
        ("registers", limits.registers, old.registers, new.registers),
        ("instructions", limits.instructions, old.instructions, new.instructions),
    ];
    let grown = counts.into_iter().filter_map(|(key, limit, old, new)| {
        Some((key, format!("{key} {old} → {new}, {}", excess(limit?, old.into(), new.into())?)))
    });
    spills
        .map(|how| ("new_spills", format!("{how}, where no new spills are allowed")))
        .into_iter()
        .chain(grown)
        .collect()
}

/// A kernel that the baseline lacks may be any of the `gone` under a new name. It breaks a limit that it
/// breaks against them all. `Err` where the answer depends on which one it is.
pub fn broken_by_new_kernel(
    limits: &Limits,
    gone: &[&Figures],
    new: &Figures,
) -> Result<Vec<(&'static str, String)>, ()> {
    let spill_free = Figures { spill_bytes: Some(0), ..new.clone() };
    let olds = if gone.is_empty() { &[&spill_free][..] } else { gone };
    let broken = olds.iter().map(|old| broken_by_kernel(limits, old, new)).collect::<Vec<_>>();
    let always = |(key, _): &&(&str, String)| broken.iter().all(|all| all.iter().any(|it| it.0 == *key));
    let certain = broken[0].iter().filter(always).cloned().collect::<Vec<_>>();
    if certain.is_empty() && broken.iter().any(|it| !it.is_empty()) { Err(()) } else { Ok(certain) }
}

pub fn broken_by_binary(limits: &Limits, old: &Binary, new: &Binary) -> Option<(&'static str, String)> {
    let (old, new) = (old.bytes as f64, new.bytes as f64);
    let excess = excess(limits.size?, old, new)?;
    Some(("size", format!("size {} → {}, {excess}", units::bytes(old), units::bytes(new))))
}

fn excess(limit: Percent, old: f64, new: f64) -> Option<String> {
    // Growth of exactly the limit passes, whatever the rounding.
    (new > old * (1.0 + limit.0) + 1e-6).then(|| format!("{} where the limit is {limit}", change(new / old)))
}
