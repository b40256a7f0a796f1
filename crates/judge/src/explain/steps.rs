//! Sets each loop of a kernel beside its counterpart, so that the two can be compared for each unit of work.

use std::borrow::Cow;

use itertools::Itertools;
use model::code::{Kernel, Region};

/// How many passes a loop is taken to make. How deep it lies is all that is known.
const PASSES: f64 = 16.0;
/// Loops below this mostly make few passes.
const DEEPEST: u32 = 2;

pub struct Step<'a> {
    pub good: Cow<'a, Region>,
    pub bad: Cow<'a, Region>,
    /// The work in a pass of `bad`, in passes of `good`.
    pub units: f64,
    /// How much of its kernel's running `bad` is taken to be.
    pub share: f64,
    /// Whether the two kernels have the same nest of loops.
    pub is_aligned: bool,
}

/// Weightiest first.
pub fn steps<'a>(good: &'a Kernel, bad: &'a Kernel) -> Vec<Step<'a>> {
    let is_known = !good.regions.is_empty() && !bad.regions.is_empty();
    let [goods, bads] = [good, bad].map(|kernel| match is_known {
        true => kernel.regions.iter().map(Cow::Borrowed).collect_vec(),
        false => vec![Cow::Owned(as_one_region(kernel))],
    });
    let is_aligned = goods.iter().map(|it| it.depth).eq(bads.iter().map(|it| it.depth));
    let weight = |it: &Region| f64::from(it.instructions) * PASSES.powi(it.depth.min(DEEPEST) as i32);
    let whole = |measure: &dyn Fn(&Region) -> f64| bads.iter().map(|it| measure(it)).sum::<f64>().max(1.0);
    let (whole_weight, whole_length) = (whole(&weight), whole(&|it| it.instructions.into()));

    let step = |(place, bad): (usize, &Cow<'a, Region>)| {
        let fit = |(other, good): &(usize, &Cow<Region>)| {
            let apart = (*other as f64 / goods.len() as f64 - place as f64 / bads.len() as f64).abs();
            let length = (f64::from(good.instructions + 1) / f64::from(bad.instructions + 1)).ln().abs();
            good.likeness(bad) + 0.1 * f64::from(good.depth == bad.depth) - 0.05 * apart - 0.02 * length
        };
        let nearest = || goods.iter().enumerate().max_by(|a, b| fit(a).total_cmp(&fit(b))).map(|it| it.0);
        let good = goods[if is_aligned { place } else { nearest()? }].clone();
        // A long loop matters even beside a deeper one.
        let by_length = f64::from(bad.instructions) / whole_length * f64::from(bad.depth > 0);
        let share = (weight(bad) / whole_weight).max(by_length);
        let units = if goods.len() + bads.len() == 2 { 1.0 } else { units(&good, bad) };
        Some(Step { units, share, good, bad: bad.clone(), is_aligned })
    };
    bads.iter().enumerate().filter_map(step).sorted_by(|a, b| b.share.total_cmp(&a.share)).collect()
}

/// For a result that was stored before loops were recovered.
fn as_one_region(kernel: &Kernel) -> Region {
    let (figures, mut work) = (&kernel.figures, kernel.figures.mix.clone());
    if work.total("store.local") == 0 {
        work.0.insert("store.local.32".into(), figures.spill_bytes.unwrap_or(0) / 4);
    }
    Region { instructions: figures.instructions, cycles: figures.instructions, work, ..Region::default() }
}

/// Every measure of the work must have changed for it to be another amount, so the one that changed least counts.
fn units(good: &Region, bad: &Region) -> f64 {
    let [ours, theirs] = [good, bad].map(|it| it.output().all());
    let ratios = ours.into_iter().zip(theirs).filter(|(a, b)| *a > 0.0 && *b > 0.0).map(|(a, b)| b / a);
    let ratios = ratios.collect_vec();
    if ratios.is_empty() {
        // Only integers are worked on. Two instructions of a pass count the passes.
        let [before, after] = [good, bad].map(|it| (it.count("integer") - 2.0).max(1.0));
        return Some(after / before)
            .filter(|it| !(0.55..1.8).contains(it))
            .map_or(1.0, |it| it.log2().round().exp2());
    }
    // Unrolling also saves loads, so where all agree on the direction the surest measure says how far.
    match (ratios.iter().all(|it| *it < 0.7), ratios.iter().all(|it| *it > 1.4)) {
        (false, false) => {
            ratios.into_iter().min_by(|a, b| a.ln().abs().total_cmp(&b.ln().abs())).unwrap_or(1.0)
        }
        _ => ratios[0],
    }
}

impl Step<'_> {
    /// How many more of these classes a pass of `bad` has than the same work took in `good`.
    pub fn more(&self, classes: &[&str]) -> f64 {
        classes.iter().map(|it| self.bad.count(it) - self.units * self.good.count(it)).sum()
    }

    /// What these further instructions in a pass add to the whole kernel, as a fraction.
    pub fn cost_of(&self, instructions: f64) -> f64 {
        self.share * instructions / f64::from(self.bad.instructions.max(1))
    }

    /// Of some measure, for the same work.
    pub fn growth(&self, measure: fn(&Region) -> u32) -> f64 {
        f64::from(measure(&self.bad).max(1)) / (self.units * f64::from(measure(&self.good).max(1)))
    }

    pub fn is_same_work(&self) -> bool {
        self.good.likeness(&self.bad) >= 0.85
    }

    /// Empty outside loops.
    pub fn place(&self) -> String {
        let line = self.bad.line.as_ref().or(self.good.line.as_ref());
        match (self.bad.depth.max(self.good.depth), line) {
            (0, _) => String::new(),
            (_, Some(line)) => format!(" in the loop at {line}"),
            (1, None) => " in a loop".into(),
            (_, None) => " in an inner loop".into(),
        }
    }
}
