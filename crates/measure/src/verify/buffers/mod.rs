//! Decides whether two versions of a kernel left materially different results in a buffer.
//!
//! A tolerance alone cannot tell. A sum that cancels, or a count of iterations, can change by any
//! amount through rounding alone. So where results differ by more than the tolerance, each version
//! is run again as it is, and with all its arithmetic rounding down, and up. An element may differ
//! between the versions by a few times what that moves it.

mod ruler;
#[cfg(test)]
mod tests;

use anyhow::Result;
use machine_code::{Behaviour, Rounding};
use model::result::{Buffer, Difference};

use crate::element::ElementType;
use ruler::{Ruler, WORD_BYTES, word_at};
pub use ruler::{Rules, declared_type};

/// How often each version is run again, to see whether it repeats itself.
const REPEATS: usize = 3;
/// An element may differ by this many times what other rounding or another run moves it.
const SPREAD_FACTOR: f64 = 4.0;
/// A kernel that does not repeat is wrong only by this many times its largest movement.
const UNSTEADY_FACTOR: f64 = 16.0;
/// Some unstable elements stay put by luck. One is allowed for this many that were seen to move.
const MOVED_PER_LUCKY: usize = 4;
/// Arithmetic in 16 bits cannot be made to round otherwise. So of the words that differ, one in
/// this many may be off by up to as many tolerances.
const NARROW_TAIL: usize = 8;

/// Small values are looked into if at least this many, and one in so many of those that differ, are
/// far out.
const LEAST_SMALL_VALUES: usize = 32;
const DIFFERING_PER_SMALL_VALUE: usize = 8;

/// One of the two versions of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Baseline,
    Cell,
}

/// Gives what a buffer holds after further runs from the same input.
pub trait Trials {
    /// The buffer after one more run of a side's code, as it is or with other `rounding`. It is
    /// `None` if that cannot be had.
    fn run(&mut self, side: Side, rounding: Option<Rounding>) -> Result<Option<Vec<u8>>>;
}

/// What a buffer held around one launch.
#[derive(Clone, Copy)]
pub struct Results<'a> {
    /// What it held before, if that is known.
    pub input: Option<&'a [u8]>,
    pub baseline: &'a [u8],
    pub cell: &'a [u8],
}

/// How two versions' results compare.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Identical,
    /// They differ by rounding, and at most by this fraction.
    Rounding(f64),
    /// Two runs of this side's code differ in this way.
    Unrepeatable(Side, Mismatch),
    /// They hold the same elements in another order, which atomics decide.
    Reordered(Mismatch),
    Material(Mismatch),
}

/// The first element in which two buffers differ by more than is allowed.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    /// Where it starts in the buffer.
    pub offset: usize,
    pub element_type: ElementType,
    pub expected: String,
    pub actual: String,
    /// How many elements differ by more than the tolerance.
    pub differing: u64,
    /// Those as a share of the elements that the launch changed.
    pub share: f64,
}

/// A comparison of results that differ by more than the tolerance.
struct Inquiry<'a> {
    results: Results<'a>,
    rules: &'a Rules,
    ruler: Ruler,
    /// For each word, the furthest that any trial has moved it, in tolerances.
    spread: Vec<f32>,
}

impl Outcome {
    /// The first element that differs, unless the results are the same but for rounding.
    pub fn mismatch(&self) -> Option<&Mismatch> {
        match self {
            Self::Identical | Self::Rounding(_) => None,
            Self::Unrepeatable(_, mismatch)
            | Self::Reordered(mismatch)
            | Self::Material(mismatch) => Some(mismatch),
        }
    }

    /// Whether this says more than `other` about a kernel that behaves in this way, where both were
    /// found in it.
    pub fn outweighs(&self, other: &Self, behaviour: Behaviour) -> bool {
        // Atomics that only add move nothing but their own sums. A race, or an order that atomics
        // decide, can change anything, and may also give the same results several times running.
        let only_adds = behaviour.only_adds_atomically();
        let weight = |outcome: &Self| match outcome {
            Self::Identical => 0.0,
            Self::Rounding(size) => 1.0 + size,
            Self::Unrepeatable(..) if only_adds => 3.0,
            Self::Material(_) => 4.0,
            Self::Unrepeatable(..) | Self::Reordered(_) => 5.0,
        };
        weight(self) > weight(other)
    }
}

impl Mismatch {
    /// Describes it for a result. The bytes that were compared start `offset` bytes into `buffer`.
    pub fn difference(&self, launch: u64, buffer: Buffer, offset: u64) -> Difference {
        Difference {
            launch,
            buffer,
            element: (offset + self.offset as u64) / self.element_type.bytes as u64,
            element_type: self.element_type.name(),
            expected: self.expected.clone(),
            actual: self.actual.clone(),
            differing: self.differing,
        }
    }
}

/// Compares the results of two versions of a kernel. `trials` is asked for more only if they differ
/// by more than the tolerance.
pub fn compare(results: Results, rules: &Rules, trials: &mut dyn Trials) -> Result<Outcome> {
    if results.baseline == results.cell {
        return Ok(Outcome::Identical);
    }
    let mut ruler = Ruler::new(results.input, results.baseline, results.cell, rules);
    let mut size: f64 = 0.0;
    let mut is_within_tolerance = true;
    for (expected, actual) in words(results.baseline, results.cell) {
        let distance = ruler.distance(expected, actual);
        is_within_tolerance &= distance.tolerances <= 1.0;
        // A change of sign, or to NaN, is given as a difference of the whole value.
        size = size.max(distance.relative.min(1.0));
    }
    if is_within_tolerance {
        ruler = ruler.purely_relative();
        if !has_small_values_far_out(results, rules, &ruler) {
            return Ok(Outcome::Rounding(size));
        }
    }
    let inquiry = Inquiry {
        spread: vec![0.0; results.baseline.len().div_ceil(WORD_BYTES)],
        results,
        rules,
        ruler,
    };
    Ok(inquiry.decide(trials)?.unwrap_or(Outcome::Rounding(size)))
}

/// Whether many of the words that differ do so only in values that are small beside the rest, and
/// by much of their own size. Rounding does that to the few that are near zero by chance. But an
/// array of structs may have a field of another magnitude, which a typical value must not excuse.
fn has_small_values_far_out(results: Results, rules: &Rules, relative_ruler: &Ruler) -> bool {
    if !rules.behaviour.has_only_plain_rounding() || rules.own_tolerance().is_some() {
        return false;
    }
    let mut differing = 0;
    let mut far = 0;
    for (expected, actual) in words(results.baseline, results.cell) {
        differing += usize::from(expected != actual);
        far += usize::from(relative_ruler.distance(expected, actual).tolerances > 1.0);
    }
    far >= LEAST_SMALL_VALUES && far * DIFFERING_PER_SMALL_VALUE >= differing
}

/// Which of two different `results` a `third` one is, within the tolerance. It is `None` if it is
/// neither, or could be either: blame must not rest on the order in which the sides are tried.
pub fn side_that_gave(third: &[u8], results: Results, rules: &Rules) -> Option<Side> {
    if third == results.baseline {
        return Some(Side::Baseline);
    }
    if third == results.cell {
        return Some(Side::Cell);
    }
    let agrees_with = |expected: &[u8]| {
        let ruler = Ruler::new(results.input, expected, third, rules);
        words(expected, third).all(|(one, other)| ruler.distance(one, other).tolerances <= 1.0)
    };
    match (agrees_with(results.baseline), agrees_with(results.cell)) {
        (true, false) => Some(Side::Baseline),
        (false, true) => Some(Side::Cell),
        _ => None,
    }
}

fn words<'a>(one: &'a [u8], other: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    one.chunks(WORD_BYTES).zip(other.chunks(WORD_BYTES))
}

impl Inquiry<'_> {
    /// Runs the trials, and says what they show. It is `None` if rounding explains the difference.
    fn decide(mut self, trials: &mut dyn Trials) -> Result<Option<Outcome>> {
        let behaviour = self.rules.behaviour;
        let mut unsteady = self.repeat(Side::Baseline, trials)?;
        // Without atomics, a cell that alone does not repeat has something wrong with it.
        if unsteady.is_none() && behaviour.has_atomics {
            unsteady = self.repeat(Side::Cell, trials)?;
        }
        if let Some(outcome) = unsteady {
            let limit = UNSTEADY_FACTOR * self.largest_spread();
            let gross = self.all_beyond(|_| limit).next();
            let material = gross.filter(|_| behaviour.only_adds_atomically());
            return Ok(Some(material.map_or(outcome, |word| self.material(word))));
        }

        // A tolerance that the user has set is taken at its word.
        if self.rules.own_tolerance().is_none() && behaviour.computes_floats {
            for side in [Side::Baseline, Side::Cell] {
                for rounding in [Rounding::Down, Rounding::Up] {
                    if let Some(moved) = trials.run(side, Some(rounding))? {
                        self.widen_spread(side, &moved);
                    }
                }
            }
        }
        let Some(word) = self.first_unexplained() else {
            return Ok(None);
        };
        if behaviour.reads_atomics && self.is_reordered() {
            let Results { baseline, cell, .. } = self.results;
            return Ok(Some(Outcome::Reordered(
                self.mismatch(word, baseline, cell),
            )));
        }
        Ok(Some(self.material(word)))
    }

    fn result_of(&self, side: Side) -> &[u8] {
        match side {
            Side::Baseline => self.results.baseline,
            Side::Cell => self.results.cell,
        }
    }

    /// Runs a side's code again a few times. Returns how it differs from itself, if it does by more
    /// than the tolerance.
    fn repeat(&mut self, side: Side, trials: &mut dyn Trials) -> Result<Option<Outcome>> {
        let mut outcome = None;
        for _ in 0..REPEATS {
            let Some(again) = trials.run(side, None)? else {
                break;
            };
            self.widen_spread(side, &again);
            let first = self.result_of(side);
            let is_far = |(one, other)| self.ruler.distance(one, other).tolerances > 1.0;
            if outcome.is_none()
                && let Some(word) = words(first, &again).position(is_far)
            {
                outcome = Some(Outcome::Unrepeatable(
                    side,
                    self.mismatch(word, first, &again),
                ));
            }
        }
        Ok(outcome)
    }

    /// Notes how far a trial has moved each word from that side's first result.
    fn widen_spread(&mut self, side: Side, moved: &[u8]) {
        let mut spread = std::mem::take(&mut self.spread);
        for (own, (first, again)) in spread.iter_mut().zip(words(self.result_of(side), moved)) {
            *own = own.max(self.ruler.distance(first, again).tolerances as f32);
        }
        self.spread = spread;
    }

    fn largest_spread(&self) -> f64 {
        self.spread.iter().copied().fold(0.0, f32::max).into()
    }

    /// How far apart the two results are in each word, in tolerances.
    fn distances(&self) -> impl Iterator<Item = f64> {
        let all = words(self.results.baseline, self.results.cell);
        all.map(|(expected, actual)| self.ruler.distance(expected, actual).tolerances)
    }

    /// The words in which the results differ by more than both the tolerance and `limit`.
    fn all_beyond(&self, limit: impl Fn(usize) -> f64) -> impl Iterator<Item = usize> {
        let far = self.distances().enumerate();
        far.filter(move |(word, distance)| *distance > 1.0 && *distance > limit(*word))
            .map(|(word, _)| word)
    }

    /// The first word whose difference the trials do not explain, if those are more than luck
    /// allows.
    fn first_unexplained(&self) -> Option<usize> {
        let mut lucky_limit = SPREAD_FACTOR * self.largest_spread();
        let moved = self.spread.iter().filter(|own| **own > 1.0).count();
        let mut most_lucky = moved / MOVED_PER_LUCKY;
        if self.rules.behaviour.computes_halves && self.rules.own_tolerance().is_none() {
            let differing = self.distances().filter(|distance| *distance > 0.0).count();
            lucky_limit = lucky_limit.max(NARROW_TAIL as f64);
            most_lucky += differing / NARROW_TAIL;
        }
        let own_limit = |word: usize| SPREAD_FACTOR * f64::from(self.spread[word]);
        if self.all_beyond(own_limit).count() > most_lucky {
            return self.all_beyond(own_limit).next();
        }
        self.all_beyond(|_| lucky_limit).next()
    }

    /// Whether the two results have the same elements, in another order.
    fn is_reordered(&self) -> bool {
        let sorted = |bytes| {
            let size = self.ruler.element_type().bytes;
            let mut elements: Vec<&[u8]> = <[u8]>::chunks(bytes, size).collect();
            elements.sort_unstable();
            elements
        };
        sorted(self.results.baseline) == sorted(self.results.cell)
    }

    fn material(&self, word: usize) -> Outcome {
        Outcome::Material(self.mismatch(word, self.results.baseline, self.results.cell))
    }

    /// Describes how `actual` differs from `expected`, starting from the word with this index.
    fn mismatch(&self, word: usize, expected: &[u8], actual: &[u8]) -> Mismatch {
        let mut element_type = self.ruler.element_type();
        if word_at(expected, word).len() < element_type.bytes {
            element_type = ElementType::BYTE;
        }
        let size = element_type.bytes;
        let is_far =
            |(one, other): &(&[u8], &[u8])| self.ruler.distance(one, other).tolerances > 1.0;
        let elements = || expected.chunks_exact(size).zip(actual.chunks_exact(size));
        let first_in_word = word * WORD_BYTES / size;
        let mut in_word = elements().skip(first_in_word).take(WORD_BYTES / size);
        let index = first_in_word + in_word.position(|both| is_far(&both)).unwrap_or(0);
        let differing = elements().filter(is_far).count().max(1);
        let changed = match self.results.input {
            Some(input) => {
                let both = input.chunks(size).zip(expected.chunks(size));
                both.filter(|(before, after)| before != after).count()
            }
            None => expected.len() / size,
        };
        let text = |bytes: &[u8]| element_type.to_text(&bytes[index * size..][..size]);
        Mismatch {
            offset: index * size,
            element_type,
            expected: text(expected),
            actual: text(actual),
            differing: differing as u64,
            share: differing as f64 / changed.max(1) as f64,
        }
    }
}
