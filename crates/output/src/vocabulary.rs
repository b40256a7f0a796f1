//! The units and words that are known to be about time. Any that is missing here makes its number a result.

use std::sync::LazyLock;

use regex::Regex;

const TIME: &str =
    r"[nuµμm]?s|(?i:(?:nano|micro|milli|[nuµμm])?sec(?:ond)?s?|minutes?|mins|hours?|cycles|clocks)";
const SIZE: &str = r"(?i:[kmgt]i?b|[kmgt]?i?bytes?)";
/// What a program does, as against what it simulates: metres and joules are not here.
const WORK: &str = r"(?i:[kmgtp]?\s?(?:million\s|billion\s)?(?:i?b|bits?|i?bytes?|flops?|ops?|operations|it|iters?|iterations?
    |steps?|timesteps?|atom[-*\s]?steps?|epochs?|tok|tokens?|words?|samples?|examples?|im|imgs?|images?|frames?|pix|pixels?
    |voxels?|items?|elems?|elements?|keys?|pairs?|rows?|records?|req|requests?|quer(?:y|ies)|batch(?:es)?|seqs?|sequences?
    |updates?|lups?|cells?|zones?|points?|particles?|bodies|interactions?|edges?|nodes?|lookups?|hash(?:es)?|rays?|paths?
    |options?|events?|calls?|launches))";
const RATE: &str = r"(?i:[kmgtp]?flops?|[kmgtp]ops|[kmgt]?(?:bps|lups|teps|cups|ups)|fps|qps|[mg]hz)";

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

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A rate comes first, since its start may be a size.
fn any_unit() -> String {
    format!(r"(?x:{WORK}\s?(?:/|\sper[\s_])\s?(?:{TIME})|{RATE}|(?:{TIME})(?:/{WORK})?|{SIZE})")
}

static UNIT_AFTER: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"^\s*[(\[]?{}\b[)\]]?", any_unit())));
static UNIT_IN_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r"(?:^|[\s(\[,]){}(?:\s?(?:/|\sper\s)\s?[a-z]+)?[^\w/]*$", any_unit()))
});
/// Dates, times of day, and lengths of time in minutes and seconds.
pub static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xi) \b\d{4}[-/]\d\d[-/]\d\d(?:T|\b) | \d+:\d\d:\d\d(?:[.,]\d+)?Z? | \b\d\d:\d\d\b | \b(?:\d+h\s?)?\d+m\s?[\d.]+s\b
        | \b(?:(?:mon|tue|wed|thu|fri|sat|sun)\s+)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\s+\d\d?\b",
    )
});
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{Lu}?\p{Ll}+|\p{Lu}+"));

/// The length of the unit of time, of size or of work in a time that `text` starts with.
pub fn unit_after_number(text: &str) -> Option<usize> {
    let unit = UNIT_AFTER.find(text)?;
    // In `loss 2.3 ms = 4` and `2.3 tokens/s: 90`, the unit labels the number after it.
    let rest = text[unit.end()..].trim_start();
    let labels_next = rest
        .strip_prefix([':', '='])
        .is_some_and(|next| next.trim_start().starts_with(|letter: char| letter.is_ascii_digit()));
    (!labels_next || !unit.as_str().starts_with(char::is_whitespace)).then_some(unit.end())
}

pub fn is_only_a_unit(label: &str) -> bool {
    UNIT_AFTER.find(label).is_some_and(|unit| !label[unit.end()..].contains(char::is_alphanumeric))
}

/// Whether a label ends in such a unit, as `kernel_time_ms` and `Bandwidth (GB/s):` do.
pub fn ends_in_unit(label: &str) -> bool {
    let label = label.replace('_', " ");
    // A lone `s` is seconds only in brackets or after a word for a time. Otherwise it may be a variable.
    let is_lone_s = words(&label).last().is_some_and(|word| word == "s")
        && !label.contains('/')
        && !label.contains(" per ");
    UNIT_IN_LABEL.is_match(&label) && (!is_lone_s || label.contains(['(', '[']) || has_time_word(&label))
}

/// In lower case, and split where the case changes.
fn words(label: &str) -> impl Iterator<Item = String> {
    WORD.find_iter(label).map(|word| word.as_str().to_lowercase())
}

pub fn has_time_word(label: &str) -> bool {
    words(label).any(|word| TIME_WORDS.contains(&&*word))
}

pub fn ends_in_time_word(label: &str) -> bool {
    words(label).last().is_some_and(|word| TIME_WORDS.contains(&&*word))
}
