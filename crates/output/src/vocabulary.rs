//! The units and words that are known to be about time. Any that is missing here makes its number a
//! result.

use std::sync::LazyLock;

use model::text::pattern;
use regex::Regex;

/// A pattern for the units of time.
const TIME: &str =
    r"[nuµμm]?s|(?i:(?:nano|micro|milli|[nuµμm])?sec(?:ond)?s?|minutes?|mins|hours?|cycles|clocks)";
/// A pattern for the units of size.
const SIZE: &str = r"(?i:[kmgt]i?b|[kmgt]?i?bytes?)";
/// A pattern for the units of work that a program does, as against what it simulates. So metres and
/// joules are not here.
const WORK: &str = r"(?i:[kmgtp]?\s?(?:million\s|billion\s)?(?:i?b|bits?|i?bytes?|flops?|ops?|operations|it|iters?|iterations?
    |steps?|timesteps?|atom[-*\s]?steps?|epochs?|tok|tokens?|words?|samples?|examples?|im|imgs?|images?|frames?|pix|pixels?
    |voxels?|items?|elems?|elements?|keys?|pairs?|rows?|records?|req|requests?|quer(?:y|ies)|batch(?:es)?|seqs?|sequences?
    |updates?|lups?|cells?|zones?|points?|particles?|bodies|interactions?|edges?|nodes?|lookups?|hash(?:es)?|rays?|paths?
    |options?|events?|calls?|launches))";
/// A pattern for the units of work in a time that have a name of their own.
const RATE: &str =
    r"(?i:[kmgtp]?flops?|[kmgtp]ops|[kmgt]?(?:bps|lups|teps|cups|ups)|fps|qps|[mg]hz)";

/// The words that mark a label as that of a time or a throughput.
const TIME_WORDS: [&str; 24] = [
    "time",
    "times",
    "timing",
    "timings",
    "timestamp",
    "runtime",
    "walltime",
    "wall",
    "elapsed",
    "duration",
    "latency",
    "took",
    "takes",
    "eta",
    "throughput",
    "bandwidth",
    "bw",
    "speedup",
    "flops",
    "gflops",
    "tflops",
    "mfu",
    "faster",
    "slower",
];

/// A pattern for any unit of time, of size or of work in a time. A rate comes first, since its
/// start may be a size.
fn any_unit() -> String {
    format!(r"(?x:{WORK}\s?(?:/|\sper[\s_])\s?(?:{TIME})|{RATE}|(?:{TIME})(?:/{WORK})?|{SIZE})")
}

/// Matches a unit at the start of a text, which may be in brackets.
static UNIT_AFTER: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^\s*[(\[]?{}\b[)\]]?", any_unit())));
/// Matches a unit at the end of a label.
static UNIT_IN_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?:^|[\s(\[,]){}(?:\s?(?:/|\sper\s)\s?[a-z]+)?[^\w/]*$",
        any_unit()
    ))
});
/// Matches dates, times of day, and lengths of time in minutes and seconds.
pub(crate) static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xi) \b\d{4}[-/]\d\d[-/]\d\d(?:T|\b) | \d+:\d\d:\d\d(?:[.,]\d+)?Z? | \b\d\d:\d\d\b | \b(?:\d+h\s?)?\d+m\s?[\d.]+s\b
        | \b(?:(?:mon|tue|wed|thu|fri|sat|sun)\s+)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\s+\d\d?\b",
    )
});
/// Matches one word of a label, which ends where the case changes, as in `stepTime`.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{Lu}?\p{Ll}+|\p{Lu}+"));

/// The length of the unit of time, of size or of work in a time that the text after a number starts
/// with, if that unit belongs to the number. A printed number with such a unit is a measurement,
/// and not a result that must agree between cells.
pub(crate) fn unit_after_number(text: &str) -> Option<usize> {
    let unit = UNIT_AFTER.find(text)?;
    // In `loss 2.3 ms = 4` and `2.3 tokens/s: 90`, the unit labels the number after it.
    let stands_apart = unit.as_str().starts_with(char::is_whitespace);
    if stands_apart
        && let Some(value) = text[unit.end()..].trim_start().strip_prefix([':', '='])
        && value
            .trim_start()
            .starts_with(|character: char| character.is_ascii_digit())
    {
        return None;
    }
    Some(unit.end())
}

/// Whether a label starts with a unit, and has no other letters or digits.
pub(crate) fn is_only_a_unit(label: &str) -> bool {
    UNIT_AFTER
        .find(label)
        .is_some_and(|unit| !label[unit.end()..].contains(char::is_alphanumeric))
}

/// Whether a label ends in a unit of time, size or rate, as `kernel_time_ms` and `Bandwidth
/// (GB/s):` do. The number after such a label is a measurement, and not a result that must agree
/// between cells.
pub(crate) fn ends_in_unit(label: &str) -> bool {
    let label = label.replace('_', " ");
    // A lone `s` is seconds only in brackets or after a word for a time. Otherwise it may be a
    // variable.
    let is_lone_s = words(&label).last().is_some_and(|word| word == "s")
        && !label.contains('/')
        && !label.contains(" per ");
    UNIT_IN_LABEL.is_match(&label)
        && (!is_lone_s || label.contains(['(', '[']) || has_time_word(&label))
}

/// The words of a label in lower case. A change of case also separates words, as in `stepTime`.
fn words(label: &str) -> impl Iterator<Item = String> {
    WORD.find_iter(label)
        .map(|word| word.as_str().to_lowercase())
}

/// Whether any word of a label is one for a time or a throughput.
pub(crate) fn has_time_word(label: &str) -> bool {
    words(label).any(|word| TIME_WORDS.contains(&&*word))
}

/// Whether the last word of a label is one for a time or a throughput.
pub(crate) fn ends_in_time_word(label: &str) -> bool {
    words(label)
        .last()
        .is_some_and(|word| TIME_WORDS.contains(&&*word))
}
