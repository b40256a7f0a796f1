//! Judges one number of one line, from all the values that it took in the baseline and in the cell.

use itertools::Itertools;
use model::program::Check;

use crate::known::Differences;
use crate::labels::Label;
use crate::line::Number;

/// With no `check` set, a number may move by this share, or by one in its last digit.
const USUAL_TOLERANCE: f64 = 1e-3;
/// One that wobbles within the tolerance may also move by so many times its wobble.
const WOBBLES: f64 = 10.0;

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub spelling: &'a str,
    pub number: Number,
}

/// Where a variant has a number, that is the cell's run that shows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Agrees,
    /// It is a time, a size, a rate, a version or a setting.
    Excused,
    /// It varies between the baseline's runs, and the cell's values are not far from those.
    Varies,
    /// It varies, and the cell's values are far from the baseline's.
    MovedFar(usize),
    Differs(usize),
    /// Other runs of the cell agree.
    DiffersAtTimes(usize),
}

/// Neither side is empty.
pub fn judge(old: &[Sample], new: &[Sample], check: Option<Check>, differences: &Differences) -> Finding {
    let expected = old[0];
    if let Some(run) = new.iter().position(|sample| is_new_nan_or_infinity(sample, old)) {
        return Finding::Differs(run);
    }
    if old.iter().chain(new).all(|sample| sample.spelling == expected.spelling) {
        return if expected.number.label >= Label::Bytes { Finding::Excused } else { Finding::Agrees };
    }

    // A word of a label excuses only a number that has shown that it varies by itself.
    let varies = |samples: &[Sample]| !samples.iter().map(|sample| sample.spelling).all_equal();
    let label = old.iter().chain(new).map(|sample| sample.number.label).min().unwrap_or(Label::Other);
    let is_a_time = match label {
        Label::Unit => true,
        Label::Bytes => varies(old) || expected.number.value != 0.0,
        Label::EndsInTimeWord => varies(old) || varies(new),
        Label::HasTimeWord => varies(old),
        Label::Other => false,
    };
    let is_known =
        !varies(old) && new.iter().all(|sample| differences.has(expected.spelling, sample.spelling));
    if is_a_time || is_known {
        return Finding::Excused;
    }

    if !old.iter().all(|sample| agree(sample, &expected, check, 0.0)) {
        return judge_varying(old, new, check);
    }
    let wobble =
        old.iter().map(|sample| (sample.number.value - expected.number.value).abs()).fold(0.0, f64::max);
    let differing =
        new.iter().positions(|sample| !agree(sample, &expected, check, WOBBLES * wobble)).collect_vec();
    match differing.first() {
        None => Finding::Agrees,
        Some(&run) if differing.len() == new.len() => Finding::Differs(run),
        Some(&run) => Finding::DiffersAtTimes(run),
    }
}

fn is_new_nan_or_infinity(sample: &Sample, old: &[Sample]) -> bool {
    let value = sample.number.value;
    !value.is_finite()
        && !old.iter().any(|old| old.number.value == value || old.number.value.is_nan() && value.is_nan())
}

fn judge_varying(old: &[Sample], new: &[Sample], check: Option<Check>) -> Finding {
    let finite = old.iter().filter(|sample| sample.number.value.is_finite());
    let by_value = |a: &&Sample, b: &&Sample| a.number.value.total_cmp(&b.number.value);
    let Some((least, most)) = finite.minmax_by(by_value).into_option() else { return Finding::Varies };
    // The range of a few runs may be narrow by chance.
    let ranges = match old.len() {
        ..4 => 100.0,
        4..8 => 10.0,
        _ => 3.0,
    };
    let margin = ranges * (most.number.value - least.number.value);
    let is_far = |sample: &Sample| {
        let value = sample.number.value;
        let is_outside = value < least.number.value - margin || value > most.number.value + margin;
        is_outside && !agree(sample, least, check, 0.0) && !agree(sample, most, check, 0.0)
    };
    // One run may have stalled, so most of them must be far.
    let far = new.iter().positions(is_far).collect_vec();
    if 2 * far.len() > new.len() { Finding::MovedFar(far[0]) } else { Finding::Varies }
}

/// With no `check`, `slack` is allowed on top of the usual tolerance.
fn agree(one: &Sample, other: &Sample, check: Option<Check>, slack: f64) -> bool {
    let (a, b) = (one.number.value, other.number.value);
    if one.spelling == other.spelling || a.is_nan() && b.is_nan() {
        return true;
    }
    if !a.is_finite() || !b.is_finite() {
        return a == b;
    }
    let size = a.abs().max(b.abs());
    let digits = [one.number.last_digit, other.number.last_digit];
    match check {
        Some(Check::Exact) => false,
        Some(Check::Within(tolerance)) => (a - b).abs() <= tolerance * size,
        // Whole numbers are counts, and may be too long for a float to tell apart.
        _ if digits == [0.0, 0.0] && a.fract() == 0.0 && b.fract() == 0.0 => a == 0.0 && b == 0.0,
        _ => {
            // A last digit that is much of the number is no rounding, as with 1.0 against 0.9.
            let finest = digits.into_iter().filter(|digit| *digit > 0.0).reduce(f64::min);
            let rounding = finest.filter(|digit| 50.0 * digit <= size).map_or(0.0, |digit| 1.001 * digit);
            (a - b).abs() <= USUAL_TOLERANCE * size + rounding + slack
        }
    }
}
