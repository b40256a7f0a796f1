//! The flags that bring each cause about.

use model::quantity::some_of;

use super::{Built, Sign};
use crate::explain::findings::Kind;

/// Any of these can have any effect on a kernel.
const LESS_OPTIMISED: [&str; 6] =
    ["-Ofc=m", "-Ofast-compile=m", "ptxas=-O0", "ptxas=-O1", "ptxas -O0", "ptxas -O1"];

/// Parts of the flags that cause it, and of those that keep it away.
fn known(kind: Kind) -> [&'static [&'static str]; 2] {
    match kind {
        Kind::LostFma => [&["fmad=false", "fmad false"], &[]],
        Kind::PreciseMath => {
            [&["prec-div=true", "prec-sqrt=true"], &["use_fast_math", "prec-div=false", "prec-sqrt=false"]]
        }
        Kind::Spills | Kind::LoadsInFlight => [&["maxrregcount"], &[]],
        Kind::Occupancy => [&[], &["maxrregcount"]],
        Kind::LostInlining => {
            [&["-rdc=true", "-dc", "relocatable-device-code=true"], &["-dlto", "dlink-time-opt"]]
        }
        _ => [&[], &[]],
    }
}

/// Says so in its advice, if a flag that only one of the cells has explains it.
pub fn blame(mut sign: Sign, good: Built, bad: Built) -> Sign {
    let Some((good, bad)) = good.cell.zip(bad.cell) else { return sign };
    let [causing, preventing] = known(sign.kind);
    let sides = [(bad, good, [causing, &LESS_OPTIMISED].concat()), (good, bad, preventing.to_vec())];
    for (owner, other, parts) in sides {
        // A flag's value may be the next word.
        let spelt = owner.flags.iter().enumerate().filter(|(at, flag)| {
            let with_value = format!("{flag} {}", owner.flags.get(at + 1).map_or("", String::as_str));
            let is_it = |part: &&str| flag.contains(part) || part.contains(' ') && with_value.contains(part);
            parts.iter().any(is_it) && !other.flags.contains(flag)
        });
        let flags = some_of(spelt.map(|it| it.1));
        if !flags.is_empty() {
            let advice = if sign.try_flags.is_empty() { String::new() } else { format!(" {}", sign.advice) };
            sign.advice = format!("{flags}, which only {} has, explains that.{advice}", owner.id);
            break;
        }
    }
    sign
}
