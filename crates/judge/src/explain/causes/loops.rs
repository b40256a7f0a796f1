//! The rules that go by what a loop does for each unit of work. Code outside loops is one pass.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::code::Region;
use model::code::mix::{CALL, DOUBLE, FLOAT};
use model::quantity::change;

use super::{Compiled, Sign};
use crate::explain::findings::Kind;
use crate::explain::steps::Step;

/// A region with less of the kernel than this explains nothing by itself.
const LEAST_SHARE: f64 = 0.2;
/// The mean width of accesses, or the loads in flight, must fall to this share to count.
const NOTABLE_FALL: f64 = 0.7;
/// With no more particular cause, the same work must take this much more code.
const NOTABLE_GROWTH: f64 = 1.25;

/// Each kind is told once, of the weightiest step that shows it.
pub fn signs(steps: &[Step], good: Compiled, bad: Compiled) -> Vec<Sign> {
    let of_step = |step: &Step| {
        let math = precise_math(step);
        let unrolling = lost_unrolling(step);
        let width = |access| narrow(step, access, "global").or_else(|| narrow(step, access, "shared"));
        // Exact functions bring arithmetic and branches of their own, and a shorter pass or a split load less in flight.
        let arithmetic =
            math.is_none().then(|| [double_arithmetic(step), lost_fma(step)]).into_iter().flatten();
        let loads = width("load");
        let in_flight = (math.is_none() && unrolling.is_none() && loads.is_none())
            .then(|| loads_in_flight(step, good, bad));
        let others = [math, unrolling, loads, width("store"), in_flight.flatten()];
        arithmetic.chain(others).flatten().collect_vec()
    };
    let weighty = steps.iter().filter(|it| it.share >= LEAST_SHARE);
    weighty.flat_map(of_step).unique_by(|it| it.kind).collect()
}

/// `told` is given the two sides in the order of the telling.
fn sign(
    kind: Kind,
    step: &Step,
    [worse, better]: [&str; 2],
    told: impl Fn(&Region, &Region) -> String,
    advice: &str,
) -> Sign {
    let (place, (good, bad)) = (step.place(), (&*step.good, &*step.bad));
    let [worse, better] = [(worse, good, bad), (better, bad, good)]
        .map(|(what, from, to)| format!("{what}{place} ({})", told(from, to)));
    Sign::new(kind, worse, better, advice)
}

fn counts(from: &Region, to: &Region, class: &str) -> String {
    format!("{} → {}", from.count(class), to.count(class))
}

fn precise_math(step: &Step) -> Option<Sign> {
    let is_marked = step.more(&["precise"]) >= 0.5 * step.bad.count("precise").max(1.0);
    let had_fast = step.good.count("special") > 0.0;
    let told =
        |from: &Region, to: &Region| format!("instructions {} → {}", from.instructions, to.instructions);
    (is_marked && had_fast && (step.good.count("precise") == 0.0 || step.growth(|it| it.instructions) > 1.1))
        .then(|| {
            let words = ["precise math took the place of fast", "fast math took the place of precise"];
            let advice = "Where the accuracy allows, call __expf, __sinf, __fdividef and the like.";
            sign(Kind::PreciseMath, step, words, told, advice)
        })
}

fn double_arithmetic(step: &Step) -> Option<Sign> {
    // A kernel that means to use doubles may get more of them, but loses no floats by it.
    let is_new = step.good.count(DOUBLE) == 0.0 || step.more(&[FLOAT]) < 0.0;
    let crept =
        step.more(&[DOUBLE]) > 0.5 * step.bad.count(DOUBLE) && step.cost_of(step.more(&[DOUBLE])) >= 0.01;
    (is_new && crept).then(|| {
        let words = ["double arithmetic crept in", "there is less double arithmetic"];
        let advice = "Look for a literal without its f, or a math function that takes a double.";
        sign(
            Kind::DoubleArithmetic,
            step,
            words,
            |a, b| format!("{} instructions", counts(a, b, DOUBLE)),
            advice,
        )
    })
}

fn lost_fma(step: &Step) -> Option<Sign> {
    let (kind, letter) = [(FLOAT, 'F'), (DOUBLE, 'D')].into_iter().find(|(kind, _)| {
        let [fused, multiplied, added] =
            ["fma", "mul", "add"].map(|it| step.more(&[&format!("{kind}.{it}")]));
        let split = (-fused).min(multiplied).min(added);
        split >= if step.bad.depth > 0 { 0.9 } else { 4.0 } && step.cost_of(split) >= 0.03
    })?;
    let told = |from: &Region, to: &Region| {
        let class = |name: &str| {
            format!("{letter}{} {}", name.to_uppercase(), counts(from, to, &format!("{kind}.{name}")))
        };
        ["fma", "mul", "add"].map(class).join(", ")
    };
    let words =
        ["multiplications and additions are no longer fused", "multiplications and additions are now fused"];
    Some(sign(Kind::LostFma, step, words, told, "Write fma() or fmaf() where they are to be fused."))
}

fn lost_unrolling(step: &Step) -> Option<Sign> {
    let is_dearer =
        step.growth(|it| it.instructions) >= 1.08 || step.bad.bytes_in_flight < step.good.bytes_in_flight;
    if step.bad.depth == 0 || step.units > 0.55 || !step.is_same_work() || !is_dearer {
        return None;
    }
    let (times, growth, place) =
        (step.units.recip().round(), step.growth(|it| it.instructions), step.place());
    let name = place.strip_prefix(" in ").unwrap_or("a loop");
    let (lost, gained) = match step.good.depth < step.bad.depth {
        true => ("is no longer unrolled", "is now unrolled"),
        false => ("is unrolled less", "is unrolled more"),
    };
    Some(Sign::new(
        Kind::LostUnrolling,
        format!(
            "{name} {lost} (a pass does 1/{times} of the work, at {} instructions for the same work)",
            change(growth)
        ),
        format!(
            "{name} {gained} (a pass does {times} times the work, at {} instructions for the same work)",
            change(growth.recip())
        ),
        "Try #pragma unroll before that loop.",
    ))
}

fn narrow(step: &Step, access: &str, memory: &str) -> Option<Sign> {
    let spaces: &[&str] = if memory == "global" { &["global", "generic"] } else { &["shared"] };
    let widths = |region: &Region| region.work.widths(access, spaces);
    let number = |region: &Region| widths(region).values().sum::<u64>() as f64;
    let mean = |region: &Region| region.moved(access, spaces) / number(region);
    let further = number(&step.bad) - step.units * number(&step.good);
    let is_split = mean(&step.bad) <= NOTABLE_FALL * mean(&step.good) && step.cost_of(further) >= 0.02;
    let shown = |all: BTreeMap<u32, u64>| {
        all.iter().rev().map(|(bits, times)| format!("{times} × {bits}")).join(" + ")
    };
    let told = |from: &Region, to: &Region| format!("{} → {} bits", shown(widths(from)), shown(widths(to)));
    is_split.then(|| {
        let kind = if access == "load" { Kind::NarrowLoads } else { Kind::NarrowStores };
        let [worse, better] = ["lost their width", "got wider"].map(|it| format!("{memory} {access}s {it}"));
        let advice = format!("Try alignas on the type, or {access} through a vector type such as float4.");
        sign(kind, step, [&worse, &better], told, &advice)
    })
}

fn loads_in_flight(step: &Step, good: Compiled, bad: Compiled) -> Option<Sign> {
    let [many, few] = [&step.good, &step.bad].map(|it| f64::from(it.bytes_in_flight));
    if few == 0.0
        || few > NOTABLE_FALL * many
        || many - few < 12.0
        || step.units < 0.75
        || !step.is_same_work()
    {
        return None;
    }
    let registers = |region: &Region| {
        let side = if std::ptr::eq(region, &*step.good) { good } else { bad };
        side.kernel.figures.registers
    };
    let told = |from: &Region, to: &Region| {
        let (was, is) = (from.bytes_in_flight, to.bytes_in_flight);
        format!("{was} → {is} bytes for each thread, at {} → {} registers", registers(from), registers(to))
    };
    let advice = match registers(&step.bad) < registers(&step.good) {
        true => {
            "Allow more registers, as with __launch_bounds__(THREADS, 1), and mark the pointers __restrict__."
        }
        false => "Mark the pointers __restrict__, so that loads may pass stores.",
    };
    Some(sign(
        Kind::LoadsInFlight,
        step,
        ["fewer loads are in flight", "more loads are in flight"],
        told,
        advice,
    ))
}

/// What is left to say where no other rule applies.
pub fn more_instructions(steps: &[Step]) -> Option<Sign> {
    const CLASSES: [(&str, &str); 9] = [
        ("integer", "integer arithmetic"),
        ("move", "moves between registers"),
        ("conversion", "conversions"),
        (FLOAT, "float arithmetic"),
        (DOUBLE, "double arithmetic"),
        ("load.constant", "loads of constants"),
        ("load.global", "global loads"),
        ("load.shared", "shared loads"),
        ("branch", "branches"),
    ];
    let step = steps.iter().find(|it| {
        let (growth, length) = (it.growth(|it| it.instructions), f64::from(it.bad.instructions));
        let is_comparable = it.is_aligned && it.share >= 0.5
            || it.bad.depth > 0 && it.good.depth > 0 && it.share >= 0.5 && it.is_same_work();
        // A new call is other work, as a launch from the device is.
        is_comparable
            && it.bad.count(CALL) <= it.good.count(CALL)
            && growth >= NOTABLE_GROWTH
            && length - length / growth >= if it.bad.depth > 0 { 4.0 } else { 16.0 }
    })?;
    let most = CLASSES.into_iter().max_by(|a, b| step.more(&[a.0]).total_cmp(&step.more(&[b.0])))?.1;
    let most = if step.more(&["division"]) > 0.0 { "a division of integers" } else { most };
    let (growth, place) = (step.growth(|it| it.instructions), step.place());
    Some(Sign::new(
        Kind::MoreInstructions,
        format!("the same work takes more instructions{place} ({}, mostly {most})", change(growth)),
        format!("the same work takes fewer instructions{place} ({}, mostly {most})", change(growth.recip())),
        "The diff shows which.",
    ))
}
