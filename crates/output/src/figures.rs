//! Reads the numbers that a program prints, to time it by.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// Matches a number with any marks that may group its digits or stand for a decimal point.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"-?[0-9]*\.?[0-9]+([.,'][0-9]+)*([eE][-+]?[0-9]+)?").expect("the pattern is valid")
});
/// Matches a whole text that is a number with commas between its thousands.
static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?$").expect("the pattern is valid")
});

/// A number that a program printed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub value: f64,
    /// Whether the number has one comma, which could be a decimal comma, as in 9,125.
    is_ambiguous: bool,
}

/// Widens a range of a line so that it takes in the whole of any number that it cuts. This shows
/// when a user's pattern has captured only a part of a printed number, such as the `06` of
/// `2.5e+06`.
pub fn whole_number(line: &str, captured: Range<usize>) -> Range<usize> {
    let from = line[..captured.start]
        .trim_end_matches(can_be_in_a_number)
        .len();
    let to = line.len()
        - line[captured.end..]
            .trim_start_matches(can_be_in_a_number)
            .len();
    let mut whole = captured.clone();
    for found in NUMBER.find_iter(&line[from..to]) {
        let number = from + found.start()..from + found.end();
        let overlaps = number.start < captured.end && captured.start < number.end;
        if overlaps
            && !is_row_of_numbers(found.as_str())
            && !only_adds_a_hyphen(line, &number, &captured)
        {
            whole = whole.start.min(number.start)..whole.end.max(number.end);
        }
    }
    whole
}

fn can_be_in_a_number(character: char) -> bool {
    character.is_ascii_digit() || ".,'eE+-".contains(character)
}

/// Whether a text of digits, commas and points is several numbers that commas separate, as in a row
/// of CSV, rather than one number.
fn is_row_of_numbers(text: &str) -> bool {
    let commas = text.matches(',').count();
    let points = text.matches('.').count();
    commas > 0 && (points > 1 || (commas > 1 && !GROUPED.is_match(text)))
}

/// Whether the range `number` of a line is just the range `captured` with a hyphen before it that
/// joins it to a word, as in `run-25`. Such a hyphen is no minus sign.
fn only_adds_a_hyphen(line: &str, number: &Range<usize>, captured: &Range<usize>) -> bool {
    let (before, from_number) = line.split_at(number.start);
    from_number.starts_with('-')
        && before.ends_with(char::is_alphanumeric)
        && *number == (captured.start.saturating_sub(1)..captured.end)
}

/// Reads the numbers by which a program times itself: the first group of every match of the user's
/// `pattern` in what it printed. The error says why one of them cannot be trusted.
pub fn read(pattern: &Regex, printed: &str) -> Result<Vec<Reading>, String> {
    let mut readings = Vec::new();
    for line in printed.lines() {
        for group in pattern
            .captures_iter(line)
            .filter_map(|groups| groups.get(1))
        {
            let text = group.as_str().trim();
            let whole = line[whole_number(line, group.range())].trim();
            if text != whole {
                return Err(format!(
                    "the pattern takes `{text}`, which is only a part of `{whole}`; widen its group, as in (\\S+)"
                ));
            }
            if let Some(reading) = parse_reading(text)? {
                readings.push(reading);
            }
        }
    }
    Ok(readings)
}

/// Parses a captured number, whose thousands may be grouped by commas. A word such as `n/a` gives
/// `None`, but a text that has digits and is no number is an error.
fn parse_reading(text: &str) -> Result<Option<Reading>, String> {
    let is_grouped = GROUPED.is_match(text);
    let plain = if is_grouped {
        text.replace(',', "")
    } else {
        text.into()
    };
    if let Ok(value) = plain.parse() {
        let is_ambiguous = is_grouped && text.matches([',', '.']).count() == 1;
        return Ok(Some(Reading {
            value,
            is_ambiguous,
        }));
    }
    if text.contains(|character: char| character.is_ascii_digit()) {
        return Err(format!(
            "`{text}` is not a plain number; print it with a decimal point (LC_ALL=C), and match only that"
        ));
    }
    Ok(None)
}

/// Refuses readings in which a comma is more likely a decimal comma than a grouping one. That is so
/// for 9,125 beside 20, since 9.125 is closer to 20, by ratio, than 9125 is.
pub fn check_commas<'a>(readings: impl Iterator<Item = &'a Reading>) -> Result<(), String> {
    let (ambiguous, plain): (Vec<&Reading>, Vec<_>) =
        readings.partition(|reading| reading.is_ambiguous);
    let least_ambiguous = ambiguous
        .iter()
        .map(|reading| reading.value)
        .reduce(f64::min);
    let greatest_plain = plain.iter().map(|reading| reading.value).reduce(f64::max);
    // The two ways to read a comma are a factor of 1000 apart, so its square root is halfway.
    if let Some(grouped) = least_ambiguous
        && let Some(plain) = greatest_plain
        && grouped > 1000f64.sqrt() * plain
    {
        return Err(format!(
            "a comma could make {grouped} or {} of one number, beside {plain}; print it with no comma (LC_ALL=C)",
            grouped / 1000.0
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers that a pattern captures, or why they are refused.
    fn values(pattern: &str, printed: &str) -> Result<Vec<f64>, String> {
        let readings = read(&Regex::new(pattern).unwrap(), printed)?;
        check_commas(readings.iter())?;
        Ok(readings.iter().map(|reading| reading.value).collect())
    }

    #[test]
    fn figures_are_read_from_every_matching_line() {
        let printed = "rate: 1,250.5\r\nno\nrate:  2e3\nrate: n/a\nrate: 1,000";
        assert_eq!(
            values(r"^rate: +(\S+)", printed).unwrap(),
            [1250.5, 2000.0, 1000.0]
        );
        assert_eq!(
            values(r"^Copy,\d+,\d+,([\d.]+)", "Copy,100,8,2.5,0.1").unwrap(),
            [2.5]
        );
        assert_eq!(values(r"run-(\d+) ms", "run-25 ms").unwrap(), [25.0]);
        assert_eq!(
            values(r"took ([\d.]+)s", "It took 2.5s. Done.").unwrap(),
            [2.5]
        );
    }

    #[test]
    fn a_part_of_a_number_or_a_decimal_comma_is_refused() {
        for (pattern, printed, complaint) in [
            (r"([\d.]+) us", "2.5e+06 us", "only a part of `2.5e+06`"),
            (r"([\d.]+) us", "1,250 us", "only a part of `1,250`"),
            (r"([\d.]+) ms", "9,5 ms", "only a part of `9,5`"),
            (r"took (\d+)", "took 1.9 s", "only a part of `1.9`"),
            (r"([\d.]+) ms", "t = -3.5 ms", "only a part of `-3.5`"),
            (r"(\S+) ms", "9,5 ms", "`9,5` is not a plain number"),
            (r"(\S+) ms", "9,125 ms\n20 ms", "9125 or 9.125"),
        ] {
            let error = values(pattern, printed).unwrap_err();
            assert!(error.contains(complaint), "{printed}: {error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn a_number_is_read_right_or_refused_however_it_is_printed(
            value in 1e-9..1e12f64,
            form in 0..4usize,
        ) {
            let forms = [
                format!("{value}"),
                format!("{value:e}"),
                format!("{value:E}"),
                format!("{value}").replace('.', ","),
            ];
            for pattern in [r"([\d.]+) us", r"(\d+) us", r"took (\d+)", r"(\S+) us"] {
                if let Ok(found) = values(pattern, &format!("took {} us", forms[form])) {
                    assert_eq!(found, [value]);
                }
            }
        }
    }
}
