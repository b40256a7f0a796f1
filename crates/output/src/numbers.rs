//! Judges one number of one line, from all the values that it took in the baseline and in the cell.

use itertools::Itertools;
use model::program::Check;

use crate::known::KnownValues;
use crate::line::{Label, Number};

/// With no `check` set, a number may move by this share, or by one in its last digit.
const USUAL_TOLERANCE: f64 = 1e-3;
/// A number that wobbles within the tolerance may also move by so many times its wobble.
const WOBBLES: f64 = 10.0;
/// A change in the last digit counts as rounding only if the number is at least this many times
/// what that digit is worth. So 1.0 against 0.9 is no rounding.
const LEAST_SIZE_FOR_ROUNDING: f64 = 50.0;
/// A little more than one last digit is allowed, since decimal fractions are not exact as floats.
const ROUNDING_MARGIN: f64 = 1.001;

/// A number as one run printed it.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    pub spelling: &'a str,
    pub number: Number,
}

/// What was found of one number. `run` is the index of the first of the cell's runs that shows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    Agrees,
    /// The number is a time, a size, a rate, a version or a setting.
    Excused,
    /// The number varies between the baseline's runs, and the cell's values are not far from those.
    Varies,
    /// The number varies between the baseline's runs, and the cell's values are far from those.
    MovedFar {
        run: usize,
    },
    /// The number is steady in the baseline, and differs in some of the cell's runs.
    DiffersAtTimes {
        run: usize,
    },
    /// The number differs in all of the cell's runs, or is a new NaN or infinity in any.
    Differs {
        run: usize,
    },
}

impl Finding {
    /// A rank by which the gravest of a line's findings is chosen. A higher one is graver.
    pub fn gravity(self) -> u8 {
        match self {
            Self::Agrees => 0,
            Self::Excused => 1,
            Self::Varies => 2,
            Self::MovedFar { .. } => 3,
            Self::DiffersAtTimes { .. } => 4,
            Self::Differs { .. } => 5,
        }
    }
}

/// Decides whether one number that a program prints shows a changed result, from its value in each
/// run of the baseline (`old`) and of the cell (`new`). Neither may be empty. `check` is the user's
/// tolerance, and `known_values` has the settings and versions that the cells are known to differ
/// in.
pub(crate) fn judge(
    old: &[Sample],
    new: &[Sample],
    check: Option<Check>,
    known_values: &KnownValues,
) -> Finding {
    let expected = old[0];
    if let Some(run) = new
        .iter()
        .position(|sample| is_new_nan_or_infinity(sample, old))
    {
        return Finding::Differs { run };
    }
    if old
        .iter()
        .chain(new)
        .all(|sample| sample.spelling == expected.spelling)
    {
        // A time or a size that is the same everywhere still does not count as a checked result.
        return if expected.number.label >= Label::Bytes {
            Finding::Excused
        } else {
            Finding::Agrees
        };
    }

    let is_setting_or_version = !varies(old)
        && new
            .iter()
            .all(|sample| known_values.has(expected.spelling, sample.spelling));
    if is_time_or_size(old, new) || is_setting_or_version {
        return Finding::Excused;
    }
    let is_steady = old
        .iter()
        .all(|sample| agree(sample, &expected, check, 0.0));
    if is_steady {
        judge_steady(old, new, check)
    } else {
        judge_varying(old, new, check)
    }
}

/// Whether a number is not printed the same in all of these runs.
fn varies(samples: &[Sample]) -> bool {
    !samples.iter().map(|sample| sample.spelling).all_equal()
}

/// Whether a printed number is a time, a size or a rate, and so may differ between cells without
/// being a wrong result. It goes by the weakest sign of that in any run. A unit is enough, but a
/// word such as `elapsed` counts only if the number has shown that it varies by itself.
fn is_time_or_size(old: &[Sample], new: &[Sample]) -> bool {
    let labels = old.iter().chain(new).map(|sample| sample.number.label);
    match labels.min().unwrap_or(Label::Other) {
        Label::Unit => true,
        // A steady zero may be a count of the bytes that differ.
        Label::Bytes => varies(old) || old[0].number.value != 0.0,
        Label::EndsInTimeWord => varies(old) || varies(new),
        Label::HasTimeWord => varies(old),
        Label::Other => false,
    }
}

/// Whether a sample is a NaN or an infinity that none of the baseline's runs has.
fn is_new_nan_or_infinity(sample: &Sample, old: &[Sample]) -> bool {
    let value = sample.number.value;
    let is_same = |other: f64| other == value || (other.is_nan() && value.is_nan());
    !value.is_finite() && !old.iter().any(|old| is_same(old.number.value))
}

/// Decides whether the cell prints the same value, in all its runs, some or none, for a number on
/// which the baseline's runs agree within the tolerance. Such a number is taken to be a result.
fn judge_steady(old: &[Sample], new: &[Sample], check: Option<Check>) -> Finding {
    let expected = old[0];
    // The cell may also be off by a multiple of what the baseline's own runs differ by.
    let wobble = old
        .iter()
        .map(|sample| (sample.number.value - expected.number.value).abs())
        .fold(0.0, f64::max);
    let differing_runs = new
        .iter()
        .positions(|sample| !agree(sample, &expected, check, WOBBLES * wobble))
        .collect_vec();
    match differing_runs.first() {
        None => Finding::Agrees,
        Some(&run) if differing_runs.len() == new.len() => Finding::Differs { run },
        Some(&run) => Finding::DiffersAtTimes { run },
    }
}

/// Judges a number that varies between the baseline's runs, by whether the cell's values lie far
/// outside the range of the baseline's. A printed value such as an unseeded loss cannot be checked
/// for equality, but a far move still puts the cell's result in doubt.
fn judge_varying(old: &[Sample], new: &[Sample], check: Option<Check>) -> Finding {
    let finite = old.iter().filter(|sample| sample.number.value.is_finite());
    let extremes = finite.minmax_by(|a, b| a.number.value.total_cmp(&b.number.value));
    let Some((least, most)) = extremes.into_option() else {
        return Finding::Varies;
    };
    // The range of a few runs may be narrow by chance, so fewer runs get a wider margin.
    let margin_in_ranges = match old.len() {
        ..4 => 100.0,
        4..8 => 10.0,
        _ => 3.0,
    };
    let margin = margin_in_ranges * (most.number.value - least.number.value);
    let is_far = |sample: &Sample| {
        let value = sample.number.value;
        let is_outside = value < least.number.value - margin || value > most.number.value + margin;
        is_outside && !agree(sample, least, check, 0.0) && !agree(sample, most, check, 0.0)
    };
    // One run may have stalled, so most of them must be far.
    let far_runs = new.iter().positions(is_far).collect_vec();
    if 2 * far_runs.len() > new.len() {
        Finding::MovedFar { run: far_runs[0] }
    } else {
        Finding::Varies
    }
}

/// Whether two printed numbers count as equal under `check`. With no `check`, they may differ by
/// the usual tolerance, by rounding, and by `slack` on top of those, unless both are whole numbers.
fn agree(one: &Sample, other: &Sample, check: Option<Check>, slack: f64) -> bool {
    let first = one.number.value;
    let second = other.number.value;
    if one.spelling == other.spelling || (first.is_nan() && second.is_nan()) {
        return true;
    }
    if !first.is_finite() || !second.is_finite() {
        return first == second;
    }
    let size = first.abs().max(second.abs());
    let distance = (first - second).abs();
    match check {
        Some(Check::Exact) => false,
        Some(Check::Within(tolerance)) => distance <= tolerance * size,
        // Whole numbers are counts, and may be too long for a float to tell apart. So they agree
        // only if they are printed the same, or are both zero.
        _ if is_whole(one.number) && is_whole(other.number) => first == 0.0 && second == 0.0,
        _ => distance <= USUAL_TOLERANCE * size + rounding(one.number, other.number, size) + slack,
    }
}

/// Whether a number is whole, and was printed without decimals.
fn is_whole(number: Number) -> bool {
    number.last_digit == 0.0 && number.value.fract() == 0.0
}

/// How far two numbers of about this size may be apart only because they were rounded for printing.
/// That is one in the finer of their last digits, unless that is much of the number.
fn rounding(one: Number, other: Number, size: f64) -> f64 {
    let finest_digit = [one.last_digit, other.last_digit]
        .into_iter()
        .filter(|digit| *digit > 0.0)
        .reduce(f64::min);
    match finest_digit {
        Some(digit) if LEAST_SIZE_FOR_ROUNDING * digit <= size => ROUNDING_MARGIN * digit,
        _ => 0.0,
    }
}
