//! The sentences and figures that every format for people shares.

use std::hash::Hash;

use indexmap::IndexMap;
use itertools::Itertools;
use judge::{Answer, Comparison, Reading, Timing};
use model::quantity::{change, count};
use model::result::{BYTES, Ending, NANOSECONDS, Run};
use model::units;

/// What follows a comparison's name where it does not decide `--gate`.
pub fn role(comparison: &Comparison) -> &'static str {
    match comparison.gated {
        true => "",
        false if comparison.is_accepted() => " (accepted)",
        false => " (not gated)",
    }
}

/// How far the ratio is from 1, in either direction.
pub fn size(comparison: &Comparison) -> f64 {
    comparison.ratio().map_or(0.0, |ratio| ratio.ln().abs())
}

/// The GPU, the driver and the length of a run.
pub fn circumstances(run: &Run) -> Option<String> {
    let rounds = count(run.rounds as usize, "round");
    let Some(gpu) = &run.gpu else { return (run.rounds > 0).then_some(rounds) };
    let driver = run.machine.as_ref().and_then(|machine| machine.driver.as_ref());
    let driver = driver.map_or(String::new(), |version| format!(", driver {version}"));
    let shard = run.shard.map_or(String::new(), |shard| format!(", {}", shard.title()));
    Some(match run.ending {
        Ending::NotMeasured(_) => format!("{}{shard}; not measured", gpu.name),
        _ => format!("{}{shard}{driver}; {rounds} in {:.0} s", gpu.name, run.seconds),
    })
}

pub fn amount(value: f64, unit: &str) -> String {
    match unit {
        NANOSECONDS => units::time(value),
        BYTES => units::bytes(value),
        _ => format!("{} {unit}", units::scaled(value, &["", "k", "M", "G", "T"]).replace(' ', ""))
            .trim_end()
            .into(),
    }
}

pub fn interval(comparison: &Comparison) -> String {
    let ends = comparison.low().zip(comparison.high());
    ends.map_or(String::new(), |(low, high)| format!("[{}, {}]", change(low), change(high)))
}

pub fn percent(fraction: f64) -> String {
    let percent = 100.0 * fraction;
    if percent.abs() < 9.95 { format!("{percent:.1}%").replace(".0%", "%") } else { format!("{percent:.0}%") }
}

/// Half the width of a value's interval, as "±2%".
pub fn margin(value: f64, high: Option<f64>) -> String {
    high.map_or(String::new(), |high| format!("±{}", percent(high / value - 1.0)))
}

pub fn throughput(timing: &Timing) -> String {
    let bytes = timing.bytes_per_second.map(|rate| units::bytes(rate) + "/s");
    bytes.or(timing.items_per_second.map(|rate| amount(rate, "items/s"))).unwrap_or_default()
}

/// A derived answer with its uncertainty, or that the sweep has no crossing.
pub fn reading(answer: &Answer) -> String {
    let value = match (answer.reading, answer.value) {
        (Reading::Always, _) => return "whole sweep".into(),
        (_, None) => return "not in sweep".into(),
        (_, Some(value)) => value,
    };
    let show = |value: f64| match answer.unit {
        NANOSECONDS => units::time(value),
        "fraction" => format!("{:.0}%", 100.0 * value + 0.0).replace("-0%", "0%"),
        "factor" => format!("{value:.2}×"),
        _ if (9.95..9999.5).contains(&value) || value.fract() == 0.0 => format!("{value:.0}"),
        _ if value < 9.95 => format!("{value:.1}"),
        _ => amount(value, ""),
    };
    let end =
        |end: Option<f64>| end.map_or("…".into(), |end| show(end).trim_end_matches(['%', '×']).to_owned());
    let doubt = match (answer.low, answer.high) {
        (None, None) => String::new(),
        (Some(_), Some(_)) if answer.unit == NANOSECONDS => margin(value, answer.high),
        (low, high) if end(low) == end(high) => String::new(),
        (low, high) => format!("[{}, {}]", end(low), end(high)),
    };
    let rank = answer.rank.map_or(String::new(), |rank| format!("#{rank} "));
    format!("{rank}{} {doubt}", show(value)).trim_end().into()
}

/// Before, after, the change, its interval, and the threshold. What is unknown is empty.
pub fn figures(it: &Comparison) -> [String; 5] {
    let [before, after] =
        [it.values.baseline, it.values.cell].map(|value| Some(amount(value?, &it.values.unit)));
    [before, after, it.ratio().map(change), Some(interval(it)), it.threshold().map(percent)]
        .map(Option::unwrap_or_default)
}

pub fn pair_name(comparison: &Comparison) -> String {
    format!("{} → {}{}", comparison.baseline, comparison.cell, role(comparison))
}

/// "24", or "24 → 32".
pub fn step(old: Option<u32>, new: Option<u32>) -> String {
    [old, new].map(|it| it.map_or("?".into(), |it| it.to_string())).into_iter().dedup().join(" → ")
}

/// The items that share a key, in the order of their first items.
pub fn grouped<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> IndexMap<K, Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}
